use super::MAX_BYTES;
use crate::render::{
    Axis, Breakdown, Card, Chart, Document, Flag, Grid, GridRow, Point, Series, Statement, Tone,
};

/// A document that has `text` in every place, with `count` of everything that can be many.
fn document(text: &str, count: usize) -> Document {
    let text = || text.to_owned();
    let statement = || Statement::new(Tone::Bad, text());
    let point = |x| Point::new(x as f64, 1.0).labelled(text()).with(text(), text());
    let series = Series::line(text(), (0..count).map(point));
    let chart =
        Chart::new(text(), Axis::new(text()), Axis::new(text()), vec![series; count.min(99)]);
    let table = Grid::new([text()], vec![vec![text()]; count]).titled(text(), text());
    Document {
        title: text(),
        answer: statement(),
        verdict: statement(),
        warnings: vec![text(); count],
        cards: vec![Card { title: statement(), lines: vec![("Name", text())], table: None }; count],
        headlines: vec![(text(), text()); count],
        breakdowns: vec![Breakdown { title: "Time", parts: vec![(text(), 0.5, Tone::Bad)] }],
        lead_charts: vec![chart.captioned(text())],
        tables: vec![table],
        sections: vec![("Nothing drawn", vec![Chart::default()])],
        notes: vec![text(); count],
        command: Some(text()),
        console: text(),
    }
}

fn html(document: &Document) -> String {
    let mut html = Vec::new();
    document.write_html(&mut html).unwrap();
    String::from_utf8(html).unwrap()
}

#[test]
fn every_text_stays_text_in_the_page_and_in_its_data() {
    let html = html(&document("</script><x>\"{{ 1 }}\u{1b}", 1));
    assert_eq!(html.matches("script&gt;&lt;x&gt;&quot;{{ 1 }}\\u{1b}").count(), 24);
    assert_eq!(html.matches(r#"\u003c/script>\u003cx>\"{{ 1 }}\\u{1b}"#).count(), 8);
    assert!(!html.contains("<x>") && !html.contains('\u{1b}') && !html.contains("Nothing drawn"));
}

#[test]
fn a_huge_document_fits_and_keeps_what_was_chosen_and_says_what_it_left_out() {
    let mut document = document(&"<".repeat(300), 1100);
    let chosen = Point::new(0.5, 1.0).labelled("the needle").flagged(Flag::Chosen("the knee"));
    document.lead_charts[0].series[70].points.insert(555, chosen);
    let cells = vec!["the chosen row".to_owned()];
    document.tables[0].rows.push(GridRow { cells, tone: Tone::Chosen, moment: None });
    let html = html(&document);
    assert!(html.len() < MAX_BYTES, "{}", html.len());
    for words in ["the needle", "the chosen row", "more rows", "more notes", "lines are left out"] {
        assert!(html.contains(words), "{words}");
    }
}

#[test]
fn only_a_page_with_charts_has_scripts_and_their_licences() {
    let with_charts = document("text", 1);
    let without = Document { lead_charts: Vec::new(), ..with_charts.clone() };
    for words in ["<script>", "Permission is hereby granted"] {
        assert!(html(&with_charts).contains(words) && !html(&without).contains(words));
    }
}
