//! A document as Markdown, to paste into a pull request. It has no charts, and every text is escaped.

use std::io::{self, Write};

use super::text::printable;
use super::{Document, Grid};

pub fn write(document: &Document, out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "### {}\n", escaped(&document.title))?;
    writeln!(out, "**{}**\n", escaped(&document.answer.text))?;
    for (name, value) in document.headlines.iter().filter(|it| !document.answer.repeats(&it.1)) {
        writeln!(out, "- **{}:** {}", escaped(name), escaped(value))?;
    }
    writeln!(out, "- **Verdict:** {}", escaped(&document.verdict.text))?;
    for card in &document.cards {
        writeln!(out, "\n**{}**\n", escaped(&card.title.text))?;
        card.lines.iter().try_for_each(|(name, it)| writeln!(out, "- {name}: {}", escaped(it)))?;
        card.table.iter().try_for_each(|table| write_table(out, table))?;
    }
    document.tables.iter().try_for_each(|table| write_table(out, table))?;
    if !document.warnings.is_empty() || !document.notes.is_empty() {
        writeln!(out)?;
    }
    document.warnings.iter().try_for_each(|text| writeln!(out, "- Warning: {}", escaped(text)))?;
    document.notes.iter().try_for_each(|text| writeln!(out, "- {}", escaped(text)))?;
    let Some(command) = &document.command else { return Ok(()) };
    // The fence must be longer than any run of backticks inside the command.
    let longest_ticks = command.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest_ticks.max(2) + 1);
    writeln!(out, "\n{fence}sh\n{}\n{fence}", printable(command))
}

fn write_table(out: &mut dyn Write, table: &Grid) -> io::Result<()> {
    if !table.title.is_empty() {
        writeln!(out, "\n**{}.** {}", escaped(&table.title), escaped(&table.legend))?;
    }
    let titles = Vec::from_iter(table.columns.iter().map(|title| escaped(&title.full)));
    writeln!(out, "\n| {} |", titles.join(" | "))?;
    writeln!(out, "|:--{}|", "|--:".repeat(titles.len().saturating_sub(1)))?;
    table.rows.iter().try_for_each(|row| {
        writeln!(out, "| {} |", Vec::from_iter(row.cells.iter().map(|it| escaped(it))).join(" | "))
    })
}

/// Escapes text that stands inside a line of Markdown.
fn escaped(text: &str) -> String {
    let (text, mut safe) = (Vec::from_iter(printable(text).chars()), String::new());
    for (nth, &c) in text.iter().enumerate() {
        let (before, after) = (&text[..nth], &text[nth + 1..]);
        let is_in_word =
            [before.last(), after.first()].iter().all(|it| it.is_some_and(|c| c.is_alphanumeric()));
        match c {
            '<' => safe += "&lt;",
            '>' => safe += "&gt;",
            '&' => safe += "&amp;",
            '_' if is_in_word => safe.push(c),
            '\\' | '`' | '*' | '_' | '[' | ']' | '|' | '~' | '$' => safe.extend(['\\', c]),
            // GitHub makes mentions and links of these even if they are escaped. An invisible word
            // joiner prevents that.
            '@' | '#' => safe += &format!("{c}&#8288;"),
            ':' if after.starts_with(&['/', '/']) => safe += ":&#8288;",
            '.' if before.ends_with(&['w'; 3]) => safe += "&#8288;.",
            _ => safe.push(c),
        }
    }
    safe
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::render::{Statement, Tone};

    #[test]
    fn every_text_stays_text() {
        let text = || "a_b|\n<i>*[x](http://y)*_`@z".to_owned();
        let page = Document {
            title: text(),
            answer: Statement::new(Tone::Plain, text()),
            verdict: Statement::new(Tone::Bad, text()),
            headlines: vec![(text(), text())],
            tables: vec![Grid::new([text(), text()], [vec![text(); 2]]).titled(text(), text())],
            notes: vec![text()],
            command: Some("x ``` y\nz".to_owned()),
            ..Document::default()
        };
        let mut written = Vec::new();
        page.write_markdown(&mut written).unwrap();
        let written = String::from_utf8(written).unwrap();
        let safe = r"a_b\| &lt;i&gt;\*\[x\](http:&#8288;//y)\*\_\`@&#8288;z";
        assert_eq!(written.matches(safe).count(), 12, "{written}");
        assert!(
            written.contains(" |\n|:--|--:|\n| ")
                && written.ends_with("\n````sh\nx ``` y z\n````\n")
        );
    }
}
