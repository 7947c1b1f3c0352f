//! Finds the files of one split of a data set: by its card if that lists them, or else by their names.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use serde_json::Value;

use super::DatasetError;
use super::files::{read_text, unreadable};
use super::hub::{self, HubError, Repository};

/// A data set may hold its rows in several formats. The first that it has is read.
const FORMATS: [&str; 5] = [".parquet", ".jsonl", ".json", ".csv", ".tsv"];
const NOT_ROWS: [&str; 5] =
    ["dataset_info.json", "dataset_infos.json", "dataset_dict.json", "state.json", "config.json"];
const SPLIT_WORDS: [(&str, &[&str]); 3] = [
    ("train", &["train", "training"]),
    ("validation", &["validation", "valid", "val", "dev"]),
    ("test", &["test", "testing", "eval", "evaluation"]),
];
const DEFAULT_SUBSET: &str = "default";
const DEFAULT_SPLIT: &str = "train";
/// Also ends a loop of links.
const MAX_DEPTH: usize = 6;

#[derive(Clone, Debug, Default)]
pub struct Part {
    pub subset: Option<String>,
    pub split: Option<String>,
}

struct DataFile<'a> {
    name: &'a str,
    subset: &'a str,
    split: &'a str,
}

/// Local paths, downloaded if need be, and notes on what was chosen.
pub fn find(location: &str, part: &Part) -> Result<(Vec<PathBuf>, Vec<String>), DatasetError> {
    let path = Path::new(location);
    if path.is_dir() {
        return in_folder(path, location, part);
    }
    if path.exists() || !hub::is_repository_name(location) || format_of(location).is_some() {
        fs::metadata(path).map_err(|cause| unreadable(path, cause))?;
        let note = "--hf-subset and --hf-split have no effect, since --dataset-path is one file.";
        let notes = part.subset.as_ref().or(part.split.as_ref()).map(|_| note.to_owned());
        return Ok((vec![path.to_owned()], Vec::from_iter(notes)));
    }
    let repository = Repository::dataset(location);
    let failed = |cause| DatasetError::Hub { name: location.to_owned(), cause };
    let info = match (repository.info(), repository.snapshots().find(|folder| folder.is_dir())) {
        (Err(HubError::Offline | HubError::Network(_)), Some(cached)) => {
            let (paths, mut notes) = in_folder(&cached, location, part)?;
            notes.push(format!(
                "The hub was not reached, so only the cached files of {location} are read."
            ));
            return Ok((paths, notes));
        }
        (info, _) => info.map_err(failed)?,
    };
    let names = items(&info["siblings"]).iter().filter_map(|file| file["rfilename"].as_str());
    let (chosen, notes) = choose(location, names.collect(), &info["cardData"], part)?;
    let paths = chosen.into_iter().map(|name| repository.fetch(name).map_err(failed));
    Ok((paths.collect::<Result<_, _>>()?, notes))
}

fn in_folder(
    folder: &Path,
    location: &str,
    part: &Part,
) -> Result<(Vec<PathBuf>, Vec<String>), DatasetError> {
    let mut names = Vec::new();
    list(folder, "", &mut names)?;
    let readme = read_text(&folder.join("README.md")).unwrap_or_default();
    let header = readme.strip_prefix("---").and_then(|rest| rest.split("\n---").next());
    let card = header.and_then(|yaml| serde_yaml_ng::from_str(yaml).ok()).unwrap_or_default();
    let (chosen, notes) =
        choose(location, names.iter().map(String::as_str).collect(), &card, part)?;
    Ok((chosen.into_iter().map(|name| folder.join(name)).collect(), notes))
}

fn list(root: &Path, within: &str, names: &mut Vec<String>) -> Result<(), DatasetError> {
    let folder = root.join(within);
    for entry in fs::read_dir(&folder).map_err(|cause| unreadable(&folder, cause))? {
        let entry = entry.map_err(|cause| unreadable(&folder, cause))?;
        let name = format!("{within}{}", entry.file_name().to_string_lossy());
        if !entry.path().is_dir() {
            names.push(name);
        } else if !is_hidden(&name) && within.matches('/').count() < MAX_DEPTH {
            list(root, &format!("{name}/"), names)?;
        }
    }
    Ok(())
}

fn is_hidden(name: &str) -> bool {
    name.split('/').any(|part| part.starts_with('.') || part.starts_with("__"))
}

/// Its place in [`FORMATS`].
fn format_of(name: &str) -> Option<usize> {
    let name = name.to_lowercase();
    FORMATS.iter().position(|format| name.trim_end_matches(".gz").ends_with(format))
}

fn choose<'a>(
    location: &str,
    mut names: Vec<&'a str>,
    card: &'a Value,
    part: &Part,
) -> Result<(Vec<&'a str>, Vec<String>), DatasetError> {
    let is_rows = |name: &str| !NOT_ROWS.contains(&name.rsplit('/').next().unwrap_or(name));
    names.retain(|name| format_of(name).is_some() && !is_hidden(name) && is_rows(name));
    names.sort_unstable();
    let mut files = by_card(&names, card);
    if files.is_empty() {
        files = names.into_iter().map(by_name).collect();
    }
    if files.is_empty() {
        return Err(DatasetError::NoFiles(location.to_owned()));
    }
    let marked = items(&card["configs"]).iter().find(|config| config["default"] == true);
    let usual = marked.and_then(|config| config["config_name"].as_str()).unwrap_or(DEFAULT_SUBSET);
    let mut notes = Vec::new();
    let subsets = files.iter().map(|file| file.subset).collect();
    let subset =
        pick(location, "subset", subsets, part.subset.as_deref(), &[usual, "main"], &mut notes)?;
    files.retain(|file| file.subset == subset);
    let splits = files.iter().map(|file| file.split).collect();
    let split =
        pick(location, "split", splits, part.split.as_deref(), &[DEFAULT_SPLIT], &mut notes)?;
    files.retain(|file| file.split == split);
    let format = files.iter().filter_map(|file| format_of(file.name)).min();
    let names = files.into_iter().map(|file| file.name).filter(|name| format_of(name) == format);
    Ok((Vec::from_iter(names.collect::<BTreeSet<_>>()), notes))
}

fn pick<'a>(
    location: &str,
    kind: &'static str,
    present: BTreeSet<&'a str>,
    given: Option<&str>,
    usual: &[&str],
    notes: &mut Vec<String>,
) -> Result<&'a str, DatasetError> {
    let (found, problem) = match given {
        Some(name) => (present.get(name), format!("no {kind} {name}")),
        None if present.len() == 1 => (present.first(), String::new()),
        None => (usual.iter().find_map(|name| present.get(*name)), format!("several {kind}s")),
    };
    let choices = Vec::from_iter(present.iter().copied()).join(", ");
    let Some(found) = found else {
        return Err(DatasetError::Choice { name: location.to_owned(), problem, kind, choices });
    };
    if given.is_none() && present.len() > 1 {
        notes.push(format!("The {kind} {found} is used; --hf-{kind} chooses from {choices}."));
    }
    Ok(found)
}

/// A card gives one thing, or a list of them.
fn items(value: &Value) -> &[Value] {
    match value {
        Value::Array(list) => list,
        Value::Null => &[],
        one => std::slice::from_ref(one),
    }
}

fn by_card<'a>(names: &[&'a str], card: &'a Value) -> Vec<DataFile<'a>> {
    let mut files = Vec::new();
    for config in items(&card["configs"]) {
        let subset = config["config_name"].as_str().unwrap_or(DEFAULT_SUBSET);
        let folder =
            config["data_dir"].as_str().map(|name| format!("{}/", name.trim_end_matches('/')));
        let within = names.iter().filter_map(|&name| {
            Some((name, name.strip_prefix(folder.as_deref().unwrap_or_default())?))
        });
        if config["data_files"].is_null() {
            files.extend(within.clone().map(|(name, _)| DataFile { subset, ..by_name(name) }));
        }
        for entry in items(&config["data_files"]) {
            let split = entry["split"].as_str().unwrap_or(DEFAULT_SPLIT);
            for pattern in
                items(entry.get("path").unwrap_or(entry)).iter().filter_map(Value::as_str)
            {
                let matching = within.clone().filter(|(_, rest)| matches(pattern, rest));
                files.extend(matching.map(|(name, _)| DataFile { name, subset, split }));
            }
        }
    }
    files
}

/// `*` stands for any text, which may hold a slash only if the pattern has `**`.
fn matches(pattern: &str, name: &str) -> bool {
    let pattern = pattern.trim_start_matches("./");
    if !pattern.contains("**") && pattern.matches('/').count() != name.matches('/').count() {
        return false;
    }
    let pattern = pattern.replace("**/", "*");
    let mut pieces = pattern.split('*');
    let rest = pieces.next().and_then(|first| name.strip_prefix(first));
    let Some(last) = pieces.next_back() else { return rest == Some("") };
    let rest = rest.and_then(|rest| rest.strip_suffix(last));
    rest.and_then(|rest| pieces.try_fold(rest, |rest, piece| Some(rest.split_once(piece)?.1)))
        .is_some()
}

/// Reads names such as `main/test-00000-of-00002.parquet` and `data/dev.jsonl`.
fn by_name(name: &str) -> DataFile<'_> {
    let split_named =
        |word: &str| SPLIT_WORDS.iter().find(|(_, words)| words.contains(&word)).map(|s| s.0);
    let (folders, file) = name.rsplit_once('/').unwrap_or(("", name));
    let shard = file.split_once("-of-").and_then(|(start, _)| Some(start.rsplit_once('-')?.0));
    let split = shard.or_else(|| name.rsplit(|c: char| !c.is_alphabetic()).find_map(split_named));
    let is_subset = |folder: &&str| !["", "data"].contains(folder) && split_named(folder).is_none();
    let subset = folders.split('/').find(is_subset).unwrap_or(DEFAULT_SUBSET);
    DataFile { name, subset, split: split.unwrap_or(DEFAULT_SPLIT) }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn chosen(names: &str, card: &Value, subset: Option<&str>, split: Option<&str>) -> String {
        let part = Part { subset: subset.map(Into::into), split: split.map(Into::into) };
        let chosen = choose("set", names.split(' ').collect(), card, &part);
        chosen.map_or_else(|error| error.to_string(), |(names, _)| names.join(" "))
    }

    #[test]
    fn names_show_the_subset_and_the_split() {
        let names = "main/train.jsonl main/test_a-00001-of-00002.parquet hard/dev.csv \
            main/test_a-00000-of-00002.parquet main/train.csv main/dataset_info.json .git/a.json";
        let chosen = |subset, split| chosen(names, &Value::Null, subset, split);
        assert_eq!(chosen(None, None), "main/train.jsonl");
        assert_eq!(
            chosen(None, Some("test_a")),
            "main/test_a-00000-of-00002.parquet main/test_a-00001-of-00002.parquet"
        );
        assert_eq!(chosen(Some("hard"), Some("validation")), "hard/dev.csv");
        assert_eq!(
            chosen(Some("easy"), None),
            "set has no subset easy. Choose with --hf-subset from: hard, main"
        );
    }

    #[test]
    fn a_card_wins_over_names() {
        let card = json!({"configs": [
            {"config_name": "a", "data_files": "**/*.csv"},
            {"config_name": "b", "default": true, "data_files": [{"split": "hard", "path": ["x/*-1.jsonl"]}]},
        ]});
        let names = "x/train-1.jsonl x/y/train-1.jsonl x/train-2.jsonl test.csv x/y/z.csv";
        assert_eq!(chosen(names, &card, None, Some("hard")), "x/train-1.jsonl");
        assert_eq!(chosen(names, &card, Some("a"), None), "test.csv x/y/z.csv");
        assert!(chosen("data.arrow", &card, None, None).contains("no Parquet"));
    }
}
