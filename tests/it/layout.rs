//! The rules for the shape of `src` that `docs/code.md` states.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use regex::Regex;

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// The first column of the table of folders.
fn folders() -> Vec<String> {
    let page = fs::read_to_string(Path::new(ROOT).join("docs/code.md")).unwrap();
    let table = page.lines().skip_while(|line| !line.starts_with("| Folder")).skip(2);
    table.map_while(|row| Some(row.strip_prefix("| `")?.split_once('`')?.0.to_owned())).collect()
}

fn files_in(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { files_in(&path) } else { vec![path] }).collect()
}

/// The text of each Rust file, by its path below `src`.
fn sources() -> BTreeMap<String, String> {
    let src = Path::new(ROOT).join("src");
    let rust = files_in(&src).into_iter().filter(|it| it.extension().is_some_and(|it| it == "rs"));
    let name = |path: &Path| path.strip_prefix(&src).unwrap().to_str().unwrap().to_owned();
    rust.map(|path| (name(&path), fs::read_to_string(&path).unwrap())).collect()
}

/// A file's code on one line, without its comments and its tests.
fn code_of(source: &str) -> String {
    let code = source.split("\nmod tests {").next().unwrap();
    code.lines().filter(|line| !line.trim_start().starts_with("//")).collect()
}

/// The top folders that a file names. `depth` is how many `super::` reach the crate's root.
fn folders_used_by(source: &str, depth: usize) -> Vec<String> {
    let code = code_of(source).replace(&"super::".repeat(depth), "crate::");
    let name = |rest: &str| rest.chars().take_while(|c| c.is_alphanumeric() || *c == '_').collect();
    code.split("crate::").skip(1).map(name).collect()
}

#[test]
fn a_folder_uses_only_those_before_it() {
    let (folders, mut faults) = (folders(), Vec::new());
    for (file, source) in sources().into_iter().filter(|(file, _)| file.contains('/')) {
        let Some(rank) = folders.iter().position(|name| file.starts_with(&format!("{name}/")))
        else {
            faults.push(format!("{file} is in no folder of the table"));
            continue;
        };
        if !file.contains("/tests/") {
            let depth = file.matches('/').count() + usize::from(!file.ends_with("/mod.rs"));
            let used = folders_used_by(&source, depth);
            let later = used.iter().filter(|name| !folders[..=rank].contains(name));
            faults.extend(later.map(|name| format!("{file} uses `{name}`")));
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

#[test]
fn every_way_to_name_another_folder_is_seen() {
    let source = "use crate::run::Plan; // crate::net\nsuper::super::mock::f(); use crate::{a, b};\n\
        #[cfg(test)]\nmod tests { use crate::studies; }";
    let used = folders_used_by(source, 2);
    assert!(["run", "mock", ""].iter().all(|name| used.contains(&(*name).to_owned())));
    assert!(!used.contains(&"studies".to_owned()));
}

/// The words that follow `prefix` in `code`: one word, or all the words of a list in braces.
fn words_after(prefix: &str, code: &str) -> Vec<String> {
    let mut words = Vec::new();
    for rest in code.split(prefix).skip(1) {
        let is_word = |c: char| c.is_alphanumeric() || c == '_';
        let end = if rest.starts_with('{') { rest.find(';') } else { rest.find(|c| !is_word(c)) };
        words.extend(rest[..end.unwrap_or(rest.len())].split(|c| !is_word(c)).map(str::to_owned));
    }
    words.retain(|word| !word.is_empty() && word != "self");
    words
}

/// The pairs of files in one folder that import each other, directly or through their `mod.rs`.
fn mutual_imports(sources: &BTreeMap<String, String>) -> Vec<(String, String)> {
    let child_import = Regex::new(r"use self::(\w+)::").unwrap();
    let mut imports = BTreeSet::new();
    for (file, source) in sources.iter().filter(|(file, _)| !file.contains("/tests/")) {
        let Some((folder, _)) = file.rsplit_once('/').filter(|it| it.1 != "mod.rs") else {
            continue;
        };
        let parent = code_of(&sources[&format!("{folder}/mod.rs")]);
        let mut homes = BTreeMap::new();
        for found in child_import.captures_iter(&parent) {
            let child = found[1].to_owned();
            homes.extend(words_after(&found[0], &parent).into_iter().map(|it| (it, child.clone())));
        }
        let own_path = format!("crate::{}::", folder.replace('/', "::"));
        for word in words_after("super::", &code_of(source).replace(&own_path, "super::")) {
            let sibling = homes.get(&word).unwrap_or(&word);
            imports.insert((file.clone(), format!("{folder}/{sibling}.rs")));
        }
    }
    let is_mutual = |(a, b): &&(String, String)| a < b && imports.contains(&(b.clone(), a.clone()));
    imports.iter().filter(is_mutual).cloned().collect()
}

#[test]
fn no_two_sibling_files_import_each_other() {
    assert_eq!(mutual_imports(&sources()), []);
}

#[test]
fn an_import_through_the_parent_is_seen_too() {
    let files = [
        ("x/mod.rs", "pub use self::a::{A, Other};"),
        ("x/a.rs", "use super::b::B; use super::c;"),
        ("x/b.rs", "use super::{A, Shared};"),
        ("x/c.rs", "use crate::x::b::B;\n#[cfg(test)]\nmod tests { use super::a::A; }"),
    ];
    let sources = files.map(|(file, source)| (file.to_owned(), source.to_owned())).into();
    assert_eq!(mutual_imports(&sources), [("x/a.rs".to_owned(), "x/b.rs".to_owned())]);
}

#[test]
fn unit_tests_are_in_a_child_module_named_tests() {
    let is_misplaced = |(file, source): &(String, String)| {
        let has_stray_test =
            code_of(source).contains("#[test]") || source.contains("pub mod tests");
        file.ends_with("tests.rs") || (has_stray_test && !file.contains("/tests/"))
    };
    let misplaced = Vec::from_iter(sources().into_iter().filter(is_misplaced).map(|it| it.0));
    assert!(misplaced.is_empty(), "{misplaced:?}");
}
