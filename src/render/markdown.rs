//! A document as Markdown, to paste into a pull request. It has no charts, and every text is escaped.

use std::io::{self, Write};

use super::Document;
use super::text::printable;

pub fn write(document: &Document, out: &mut dyn Write) -> io::Result<()> {
    writeln!(out, "### {}\n", escaped(&document.title))?;
    for (name, value) in &document.headlines {
        writeln!(out, "- **{}:** {}", escaped(name), escaped(value))?;
    }
    writeln!(out, "- **Verdict:** {}\n", escaped(&document.verdict))?;
    write_table(out, &document.table)?;
    for part in &document.parts {
        writeln!(out, "\n**{}.** {}\n", part.title, part.legend)?;
        write_table(out, &part.rows)?;
    }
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

/// The first row holds the titles.
fn write_table(out: &mut dyn Write, rows: &[Vec<String>]) -> io::Result<()> {
    for (nth, row) in rows.iter().enumerate() {
        writeln!(out, "| {} |", Vec::from_iter(row.iter().map(|cell| escaped(cell))).join(" | "))?;
        if nth == 0 {
            writeln!(out, "|:--{}|", "|--:".repeat(row.len().saturating_sub(1)))?;
        }
    }
    Ok(())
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

    #[test]
    fn every_text_stays_text() {
        let text = || "a_b|\n<i>*[x](http://y)*_`@z".to_owned();
        let page = Document {
            title: text(),
            verdict: text(),
            headlines: vec![(text(), text())],
            table: vec![vec![text(); 2]; 2],
            notes: vec![text()],
            command: Some("x ``` y\nz".to_owned()),
            ..Document::default()
        };
        let mut written = Vec::new();
        page.write_markdown(&mut written).unwrap();
        let written = String::from_utf8(written).unwrap();
        let safe = r"a_b\| &lt;i&gt;\*\[x\](http:&#8288;//y)\*\_\`@&#8288;z";
        assert_eq!(written.matches(safe).count(), 9, "{written}");
        assert!(
            written.contains(" |\n|:--|--:|\n| ")
                && written.ends_with("\n````sh\nx ``` y z\n````\n")
        );
    }
}
