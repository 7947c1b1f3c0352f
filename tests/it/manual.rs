//! Checks that the manual's tables are well formed and that its links are not broken.

use std::fs;
use std::path::{Path, PathBuf};

/// The path and the text of each page.
fn pages() -> Vec<(PathBuf, String)> {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let all = fs::read_dir(root.join("docs")).unwrap().map(|entry| entry.unwrap().path());
    let pages = all.filter(|path| path.extension().is_some_and(|it| it == "md"));
    pages
        .chain(["README.md", "CONTRIBUTING.md"].map(|name| root.join(name)))
        .map(|path| (path.clone(), fs::read_to_string(path).unwrap()))
        .collect()
}

#[test]
fn every_row_of_a_table_has_all_its_cells() {
    let cells = |line: &str| line.replace("\\|", "").matches('|').count();
    for (path, text) in pages() {
        let lines = Vec::from_iter(text.lines());
        for table in lines
            .split(|line| line.is_empty())
            .filter(|it| it.iter().any(|line| line.starts_with('|')))
        {
            let is_whole = |line: &str| line.starts_with('|') && cells(line) == cells(table[0]);
            let stray = table.iter().find(|line| !is_whole(line));
            assert!(stray.is_none() && table[1].starts_with("|--"), "{path:?}: {stray:?}");
        }
    }
}

#[test]
fn every_link_leads_to_a_file_and_a_heading() {
    let anchor = |heading: &str| {
        let words = heading.trim_start_matches('#').trim().to_lowercase().replace(' ', "-");
        words.replace(|c: char| !c.is_alphanumeric() && !"-_".contains(c), "")
    };
    for (path, text) in pages() {
        let links = text.split("](").skip(1).filter_map(|rest| Some(rest.split_once(')')?.0));
        for link in links.filter(|link| !link.contains("://")) {
            let (file, heading) = link.split_once('#').unwrap_or((link, ""));
            let target =
                if file.is_empty() { path.clone() } else { path.parent().unwrap().join(file) };
            let has_heading =
                |page: String| page.lines().any(|it| it.starts_with('#') && anchor(it) == heading);
            let leads = target.exists()
                && (heading.is_empty() || fs::read_to_string(target).is_ok_and(has_heading));
            assert!(leads, "{path:?}: {link}");
        }
    }
}
