use std::io::Write;

use serde_json::{Value, json};

use super::Source;
use super::draw::Draw;
use super::row::Row;
use super::timestamp::{Timestamp, offsets};
use crate::workload::DatasetError;

fn rows(file: &[u8]) -> Result<Vec<Row>, DatasetError> {
    let mut saved = tempfile::NamedTempFile::new().unwrap();
    saved.write_all(file).unwrap();
    let (path, mut rows) = (saved.path().to_owned(), Vec::new());
    Source::file(&path, &["size"]).scan(&mut |build| build().map(|row| rows.push(row)))?;
    Ok(rows)
}

/// Each row's line number and its value of `size`.
fn sizes(file: &str) -> Result<Vec<(u64, u64)>, String> {
    let size = |row: &Row| Ok((row.place.number, row.tokens(&["size"])?.0));
    let sizes = rows(file.as_bytes()).and_then(|rows| rows.iter().map(size).collect());
    sizes.map_err(|error| error.to_string())
}

#[test]
fn every_layout_gives_the_same_rows_with_their_own_lines() {
    for (file, lines) in [
        ("a,size\nx,7\ny,1200", [2, 3]),
        ("```csv\na,size\nx,7\ny,1200\n```\n", [3, 4]),
        ("\u{feff}My trace\r\n\r\nA; SIZE\r\nx;7,0\r\n\r\n;\r\n\"y\r\nz\";1 200\r\n", [4, 7]),
        ("a\tSize\rx\t7\ra\tSize\ry\t\"1,200\"\r", [2, 4]),
        ("\n{\"size\":7}\r\n\r\n{\"Size\":\"1200\"}", [2, 4]),
        ("[\n{\"a\":\"}\\\"\",\n\"size\":7.0},\n{\"size\":1.2e3}]", [2, 4]),
    ] {
        assert_eq!(sizes(file), Ok(vec![(lines[0], 7), (lines[1], 1200)]), "{file}");
    }
}

#[test]
fn a_broken_or_unclear_row_is_named_with_its_line() {
    for (file, words) in [
        ("a,size\nx,1\ny,1.200\n", "line 3: \"size\" is \"1.200\""),
        ("a,size\nx,-1\n", "line 2: \"size\""),
        ("a,size\nx,1,200\n", "line 2: the row has 3 cells"),
        ("a,size\nx,1\n\"y,2\nz,3\n", "line 3: a quote is never closed"),
        ("a,b\n1,2", "names a column size"),
        ("{\"size\":1}\n{\"size\":2\n{\"size\":3}\n", "line 2: the row is not valid JSON"),
        ("[{\"size\":1},\n", "the array never ends"),
        ("# rows\n{\"a\":1}", "line 2: JSON begins here"),
        ("PAR1 and no more", "Parquet"),
    ] {
        let error = sizes(file).unwrap_err();
        assert!(error.contains(words), "{file}: {error}");
    }
}

#[test]
fn a_spreadsheets_totals_are_left_out_and_a_row_that_only_reads_so_is_not() {
    for (more, expected) in [
        ("Total,30", Ok(vec![10, 20])),
        ("\nGrand total:,30.0\nAverage,15\nMedian,15\n", Ok(vec![10, 20])),
        ("c,3\nMean,11.0", Ok(vec![10, 20, 3])),
        ("c,1170\nSumme,1.200", Ok(vec![10, 20, 1170])),
        (",30", Ok(vec![10, 20])),
        ("Subtotal,30\nc,5\nSubtotal,5\nTotal,35", Ok(vec![10, 20, 5])),
        ("Total,30\na,size\nc,1\nd,4\nTotal,5", Ok(vec![10, 20, 1, 4])),
        ("Total,20", Ok(vec![10, 20, 20])),
        ("Total,99\nMax,20\nc,1", Ok(vec![10, 20, 99, 20, 1])),
        ("Sum 2+2,30", Ok(vec![10, 20, 30])),
        ("Sum these up,30", Ok(vec![10, 20, 30])),
        ("Gesamtsumme,30", Ok(vec![10, 20])),
        ("Sous-total,30\nc,5\nRunning total,35", Ok(vec![10, 20, 5])),
        ("Total recall,31", Ok(vec![10, 20, 31])),
        ("What is the total?,30", Ok(vec![10, 20, 30])),
        ("Total recall,30\nc,1", Ok(vec![10, 20, 30, 1])),
        ("Total for March,30", Err("line 4: the row may be a total")),
        ("Overall,30", Err("line 4: the row may be a total")),
        ("Total,99", Err("line 4: the row may be a total")),
        ("Total,", Err("line 4: the row may be a total")),
        ("Max,20", Err("line 4: the row may be a total")),
        ("Total,30\nc,1", Err("line 4: the row may be a total")),
    ] {
        let read = sizes(&format!("a,size\nx,10\ny,20\n{more}"));
        match expected {
            Ok(all) => {
                assert_eq!(Vec::from_iter(read.unwrap().iter().map(|it| it.1)), all, "{more}")
            }
            Err(words) => assert!(read.as_ref().is_err_and(|it| it.contains(words)), "{read:?}"),
        }
    }
    for [x, y, total] in [["33%", "67%", "100%"], ["$1.50", "$2.00", "$3.50"], ["5", "9", "7"]] {
        let file = format!("a,size,b\nx,10,{x}\ny,20,{y}\nTotal,30,{total}");
        assert_eq!(sizes(&file).map(|rows| rows.len()), Ok(2), "{total}");
    }
    assert_eq!(rows(b"size\nx\nTotal").unwrap().len(), 2);
    assert_eq!(sizes("time,size,b\n0,1,x\n1,2,y\nTotal,3,").unwrap().len(), 2);
}

#[test]
fn spaces_in_a_cell_are_kept_unless_the_header_is_padded_too() {
    for (file, text) in [("size,text\n1, a", " a"), ("size, text\n1, a", "a")] {
        assert_eq!(rows(file.as_bytes()).unwrap()[0].text(&["text"]).unwrap(), text);
    }
}

#[test]
fn only_a_surrogate_without_its_partner_is_replaced() {
    let read = rows(br#"{"a": "\uD83D\uDE00 \\ud83d \ud83d\ud83d\ude00 \ude00"}"#).unwrap();
    assert_eq!(read[0].text(&["a"]).unwrap(), "😀 \\ud83d \u{fffd}😀 \u{fffd}");
}

fn seconds_between(times: [&str; 2]) -> Result<f64, DatasetError> {
    let file = Value::from_iter(times.map(|time| json!({"time": time}))).to_string();
    let timestamps = rows(file.as_bytes())?.into_iter().map(|row| Timestamp::of(&row, &["time"]));
    Ok(offsets(&timestamps.collect::<Result<Vec<_>, _>>()?)?[1])
}

#[test]
fn dates_are_read_in_any_spelling_that_leaves_no_doubt() {
    for times in [
        ["2023-11-30 23:59:59.5", "2023-12-01T00:00:01Z"],
        ["2023-12-01T01:59:59.5+02:00", "2023/12/01 00:00:01 UTC"],
        ["11/30/2023 11:59:59.5 PM", "12/1/2023 12:00:01 AM"],
        ["30.11.2023 23:59:59,5", "01.12.2023 00:00:01"],
        ["30 Nov 2023 23:59:59.5", "December 1st, 2023 0:00:01"],
        ["01/02/2024 10:00:00", "01/02/2024 10:00:01.5"],
        ["Thu, 30 Nov 2023 23:59:59.5 GMT", "1-Dec-23 2:00:01 GMT+2"],
        ["Nov 30, 2023 at 6:29:59.5\u{202f}pm -0530", "2023-Dec-01 05:30:01 +05:30"],
        ["30/11/23 23:59:58.5", "1-12-2023 0:00"],
        ["11/30/23 23:59:58.5", "12/1/2023 12:00 AM"],
        ["13/03/24 23:59:58.5", "14/03/24 0:00"],
        ["13-Mar-24 23:59:58.5", "14-Mar-24 0:00"],
        ["24-03-01 10:00:00", "24-03-01 10:00:01.5"],
        ["3", "4,5"],
    ] {
        assert_eq!(seconds_between(times).unwrap(), 1.5, "{times:?}");
    }
    for (times, words) in [
        (["01/02/2024 10:00", "01/03/2024 10:00"], "day or month"),
        (["24-03-01 23:59", "24-03-02 00:00"], "two digits"),
        (["23/12/31 23:59", "24/01/01 00:00"], "two digits"),
        (["24.03.31 23:59", "24.04.01 00:00"], "two digits"),
        (["24-Mar-01 23:59", "24-Mar-02 00:00"], "two digits"),
        (["24-03-01 23:59", "2024-03-02 00:00"], "two digits"),
        (["2024-01-02 10:00", "12"], "mix"),
        (["1", "soon"], "\"soon\""),
        (["1", "1,250"], "\"1,250\""),
        (["2024-01-02 10:00", "2024-02-30 10:00"], "2024-02-30"),
        (["2024-01-02 10:00", "2024-01-02 10:00 CET"], "CET"),
    ] {
        assert!(seconds_between(times).unwrap_err().to_string().contains(words), "{times:?}");
    }
}

/// Draws `wanted` usable rows from 3,000. Returns their sizes, how many rows were tried, and how
/// many were converted.
fn draw(
    wanted: usize,
    padding: usize,
    usable: fn(u64) -> Result<bool, ()>,
) -> Option<(Vec<u64>, u64, u64)> {
    let mut saved = tempfile::NamedTempFile::new().unwrap();
    let rows = (0..3000).map(|size| {
        format!(
            "{{\"size\":{size},\"a\":\"{}\"}}",
            " ".repeat(if size % 8 == 0 { padding } else { 0 })
        )
    });
    saved.write_all(String::from_iter(rows).as_bytes()).unwrap();
    let (path, mut converted) = (saved.path().to_owned(), 0);
    let shuffle = Some(rand::SeedableRng::seed_from_u64(1));
    let drawn = Draw { source: Source::file(&path, &[]), shuffle, wanted }.items(&mut |row| {
        let size = row.tokens(&["size"])?.0;
        converted += 1;
        Ok(usable(size).map_err(|()| row.place.error("broken"))?.then_some(size))
    });
    drawn.ok().map(|drawn| (drawn.items, drawn.tried, converted))
}

#[test]
fn the_rows_drawn_are_the_first_usable_ones_of_one_order_however_rare_or_large() {
    let (order, ..) = draw(usize::MAX, 0, |_| Ok(true)).unwrap();
    assert_eq!(draw(5, 0, |_| Ok(true)), Some((order[..5].to_vec(), 5, 5)));
    let rare = || order.iter().copied().zip(1..).filter(|(size, _)| size % 100 == 0);
    for (wanted, padding) in [(1, 0), (10, 0), (10, 200_000), (30, 0), (31, 0)] {
        let (sizes, tried, _) = draw(wanted, padding, |size| Ok(size % 100 == 0)).unwrap();
        assert_eq!(sizes, Vec::from_iter(rare().take(wanted).map(|(size, _)| size)));
        assert_eq!(tried, rare().nth(wanted - 1).map_or(3000, |(_, place)| place));
    }
    let before = rare().position(|(size, _)| size == 0).unwrap();
    let broken = |size| if size == 0 { Err(()) } else { Ok(size % 100 == 0) };
    assert!(draw(before, 0, broken).is_some() && draw(before + 1, 0, broken).is_none());
}

proptest::proptest! {
    #[test]
    fn no_text_makes_a_reader_panic(text in r#"(size|[\[\]{}",;:\\\n\r 0-9/.+é-]|\\ud83d|pm){0,40}"#) {
        for file in [format!("size,b\n{text}"), format!("{{\"size\":{text}")] {
            proptest::prop_assert!(sizes(&file).err().is_none_or(|error| error.contains("line ")));
        }
        proptest::prop_assert!(seconds_between([&text, &text]).ok().is_none_or(|gap| gap == 0.0));
    }
}
