//! The order of the folders in `src`, as `docs/code.md` gives it.

use std::fs;
use std::path::{Path, PathBuf};

const ROOT: &str = env!("CARGO_MANIFEST_DIR");

/// The first column of the table of folders.
fn folders() -> Vec<String> {
    let page = fs::read_to_string(Path::new(ROOT).join("docs/code.md")).unwrap();
    let table = page.lines().skip_while(|line| !line.starts_with("| Folder")).skip(2);
    table.map_while(|row| Some(row.strip_prefix("| `")?.split_once('`')?.0.to_owned())).collect()
}

fn sources(folder: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(folder).unwrap().map(|entry| entry.unwrap().path());
    entries.flat_map(|path| if path.is_dir() { sources(&path) } else { vec![path] }).collect()
}

/// The folders that a file names, outside its tests. `depth` is how many `super::`
/// reach the crate's root.
fn used_by(source: &str, depth: usize) -> Vec<String> {
    let code = source.split("#[cfg(test)]\nmod tests {").next().unwrap();
    let lines = code.lines().filter(|line| !line.trim_start().starts_with("//"));
    let code = lines.collect::<String>().replace(&"super::".repeat(depth), "crate::");
    let name = |rest: &str| rest.chars().take_while(|c| c.is_alphanumeric() || *c == '_').collect();
    code.split("crate::").skip(1).map(name).collect()
}

#[test]
fn a_folder_uses_only_those_before_it() {
    let (folders, src) = (folders(), Path::new(ROOT).join("src"));
    let mut faults = Vec::new();
    for path in sources(&src) {
        let file = path.strip_prefix(&src).unwrap().to_str().unwrap();
        if ["lib.rs", "main.rs"].contains(&file) {
            continue;
        }
        let Some(rank) = folders.iter().position(|name| file.starts_with(&format!("{name}/")))
        else {
            faults.push(format!("{file} is in no folder of the table"));
            continue;
        };
        if file.ends_with(".rs") && !file.contains("/tests/") {
            let depth = file.matches('/').count() + usize::from(!file.ends_with("/mod.rs"));
            let used = used_by(&fs::read_to_string(&path).unwrap(), depth);
            let later = used.iter().filter(|name| !folders[..=rank].contains(name));
            faults.extend(later.map(|name| format!("{file} uses `{name}`")));
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

#[test]
fn every_way_to_name_another_folder_is_seen() {
    let source = "use crate::run::Plan; // crate::api\nsuper::super::mock::f(); use crate::{a, b};\n\
        #[cfg(test)]\nmod tests { use crate::study; }";
    let used = used_by(source, 2);
    assert!(["run", "mock", ""].iter().all(|name| used.contains(&(*name).to_owned())));
    assert!(!used.contains(&"study".to_owned()));
}
