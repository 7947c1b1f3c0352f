//! Chooses the files of a subset and a split, by the rules of Hugging Face's `datasets` library.
//! The data set's card decides if it lists files, and otherwise the files' names do.

use std::collections::{BTreeMap, BTreeSet};

use globset::GlobBuilder;
use serde_json::Value;

use super::SubsetAndSplit;
use crate::workload::{DatasetError, WorkloadNote};

/// Each file ending and its format. If two endings are equally common, the earlier one wins.
const FORMATS: [(&str, &str); 6] = [
    (".parquet", "Parquet"),
    (".jsonl", "JSON"),
    (".json", "JSON"),
    (".csv", "CSV"),
    (".tsv", "CSV"),
    (".ndjson", "JSON"),
];
/// Only gzip can be read. The other endings are listed so that such a file causes an error instead
/// of being silently skipped.
const COMPRESSIONS: [&str; 6] = [".gz", ".zst", ".zstd", ".bz2", ".xz", ".lz4"];
/// Formats that the `datasets` library reads and tokenwire does not.
const UNREAD: [&str; 5] = [".arrow", ".txt", ".xml", ".tar", ".zip"];
const NOT_ROWS: [&str; 5] =
    ["dataset_info.json", "dataset_infos.json", "dataset_dict.json", "state.json", "config.json"];
const SPLIT_WORDS: [(&str, &[&str]); 3] = [
    ("train", &["train", "training"]),
    ("validation", &["validation", "valid", "val", "dev"]),
    ("test", &["test", "testing", "eval", "evaluation"]),
];
const DEFAULT_SUBSET: &str = "default";
const DEFAULT_SPLIT: &str = "train";

/// A file's whole name, and its name within the subset's folder.
type File<'a> = (&'a str, &'a str);

pub fn is_hidden(name: &str) -> bool {
    name.split('/').any(|part| part.starts_with('.') || part.starts_with("__"))
}

/// The index in [`FORMATS`] of a file's ending.
pub fn format_of(name: &str) -> Option<usize> {
    FORMATS.iter().position(|(ending, _)| has_ending(name, ending))
}

fn has_ending(name: &str, ending: &str) -> bool {
    let name = name.to_lowercase();
    COMPRESSIONS.iter().find_map(|end| name.strip_suffix(end)).unwrap_or(&name).ends_with(ending)
}

/// Chooses among the file `names` of the data set at `location`. Returns the chosen names, and
/// notes on the choice.
pub fn choose<'a>(
    location: &str,
    mut names: Vec<&'a str>,
    card: &Value,
    part: &SubsetAndSplit,
) -> Result<(Vec<&'a str>, Vec<WorkloadNote>), DatasetError> {
    let is_rows = |name: &str| !NOT_ROWS.contains(&name.rsplit('/').next().unwrap_or(name));
    names.retain(|name| !is_hidden(name) && is_rows(name));
    let mut unread = names.clone();
    unread.retain(|name| UNREAD.iter().any(|ending| has_ending(name, ending)));
    names.retain(|name| format_of(name).is_some());
    if names.is_empty() {
        return Err(DatasetError::NoFiles(location.to_owned()));
    }
    let mut choice = Choice { location, part, named: BTreeSet::new(), notes: Vec::new() };
    let (folder, entries) = match one_or_many(&card["configs"]) {
        [] => (choice.folder(&names)?, &[][..]),
        configs => {
            let config = choice.config(configs)?;
            (name_or(&config["data_dir"], ""), one_or_many(&config["data_files"]))
        }
    };
    let files = within(&names, &folder);
    if files.is_empty() {
        return Err(choice.unmatched(&[&folder]));
    }
    let chosen = match entries {
        [] => choice.by_names(&files)?,
        entries => choice.by_card(&files, entries)?,
    };
    let unread = within(&unread, &folder).into_iter().map(|(name, _)| name).collect();
    Ok((choice.in_one_format(chosen, unread), choice.notes))
}

/// The state of one call of [`choose`].
struct Choice<'a> {
    location: &'a str,
    part: &'a SubsetAndSplit,
    /// Files that the card names without a glob. They are read whatever their format.
    named: BTreeSet<String>,
    notes: Vec<WorkloadNote>,
}

impl Choice<'_> {
    /// Keeps the files of the most common format, and notes the others. The `unread` files are
    /// noted too, unless there are fewer of them than of the chosen files.
    fn in_one_format<'a>(
        &mut self,
        names: BTreeSet<&'a str>,
        unread: Vec<&'a str>,
    ) -> Vec<&'a str> {
        let count = |at: &usize| names.iter().filter(|name| format_of(name) == Some(*at)).count();
        let read = FORMATS[(0..FORMATS.len()).rev().max_by_key(count).unwrap_or_default()].1;
        let is_read = |name: &&str| {
            self.named.contains(*name) || format_of(name).is_some_and(|at| FORMATS[at].1 == read)
        };
        let (chosen, mut others): (Vec<_>, Vec<_>) = names.into_iter().partition(is_read);
        if unread.len() >= chosen.len() {
            others.extend(unread);
        }
        if let Some(first) = others.iter().min() {
            let (count, first) = (others.len(), (*first).to_owned());
            self.notes.push(WorkloadNote::FilesInOtherFormats { count, first, read });
        }
        chosen
    }

    /// Chooses a subset among the card's `configs`.
    fn config<'c>(&mut self, configs: &'c [Value]) -> Result<&'c Value, DatasetError> {
        let name = |config: &Value| name_or(&config["config_name"], DEFAULT_SUBSET);
        let marked = configs
            .iter()
            .find(|config| config["default"] == true || config["default"] == "yes")
            .map(name);
        let usual = [marked.as_deref().unwrap_or(DEFAULT_SUBSET), "main"];
        let subsets = configs.iter().map(|config| (name(config), config)).collect();
        self.pick("subset", subsets, self.part.subset.as_deref(), &usual)
    }

    /// Chooses the folder to read. A data set without a card has one subset, but `--hf-subset` may
    /// narrow it to a folder.
    fn folder(&mut self, names: &[&str]) -> Result<String, DatasetError> {
        let Some(given) = self.part.subset.as_deref() else { return Ok(String::new()) };
        let folders = names.iter().filter_map(|name| {
            let rest = name.strip_prefix("data/").unwrap_or(name);
            let (folder, file) = rest.split_once('/')?;
            Some((folder.to_owned(), name.strip_suffix(file)?.to_owned()))
        });
        let subsets = folders.chain([(DEFAULT_SUBSET.to_owned(), String::new())]).collect();
        self.pick("subset", subsets, Some(given), &[])
    }

    /// Chooses a split by the files' names. The first rule that matches any file decides, and the
    /// files that it does not match are left out.
    fn by_names<'a>(&mut self, files: &[File<'a>]) -> Result<BTreeSet<&'a str>, DatasetError> {
        let rules: [fn(&str) -> Vec<&str>; 4] = [
            |name| Vec::from_iter(split_of_shard(name)),
            |name| splits_named_in(name.rsplit_once('/').unwrap_or_default().0),
            |name| splits_named_in(name.rsplit('/').next().unwrap_or_default()),
            |_| vec![DEFAULT_SPLIT],
        ];
        let mut splits = BTreeMap::<_, BTreeSet<_>>::new();
        let deciding = rules.iter().find(|rule| files.iter().any(|file| !rule(file.1).is_empty()));
        let mut unplaced = BTreeSet::new();
        for &(name, inner) in files {
            let found = deciding.map(|rule| rule(inner)).unwrap_or_default();
            unplaced.extend(found.is_empty().then_some(name));
            for split in found {
                splits.entry(split.to_owned()).or_default().insert(name);
            }
        }
        if let Some(first) = unplaced.first() {
            let (count, first) = (unplaced.len(), (*first).to_owned());
            self.notes.push(WorkloadNote::FilesInNoSplit { count, first });
        }
        self.split(splits)
    }

    /// Chooses a split among the `entries` of a card's `data_files`.
    fn by_card<'a>(
        &mut self,
        files: &[File<'a>],
        entries: &[Value],
    ) -> Result<BTreeSet<&'a str>, DatasetError> {
        let mut splits = BTreeMap::<_, Vec<_>>::new();
        for entry in entries {
            let patterns = one_or_many(entry.get("path").unwrap_or(entry)).iter();
            let split = splits.entry(name_or(&entry["split"], DEFAULT_SPLIT)).or_default();
            split.extend(patterns.filter_map(Value::as_str));
        }
        let (patterns, mut chosen) = (self.split(splits)?, BTreeSet::new());
        for pattern in &patterns {
            let found =
                matching(pattern, files).map_err(|error| self.card_mismatch(error.to_string()))?;
            // One of several globs may match nothing, but a file that is named outright must exist.
            if !pattern.contains(['*', '?', '[']) {
                let name = found.first().ok_or_else(|| self.unmatched(&[pattern]))?;
                self.named.insert((*name).to_owned());
            }
            chosen.extend(found);
        }
        if chosen.is_empty() { Err(self.unmatched(&patterns)) } else { Ok(chosen) }
    }

    fn split<T>(&mut self, splits: BTreeMap<String, T>) -> Result<T, DatasetError> {
        self.pick("split", splits, self.part.split.as_deref(), &[DEFAULT_SPLIT])
    }

    /// Picks a subset or a split from those `present`: the one that the user has `given`, or the
    /// only one, or the first of `usual` that exists.
    fn pick<T>(
        &mut self,
        kind: &'static str,
        mut present: BTreeMap<String, T>,
        given: Option<&str>,
        usual: &[&str],
    ) -> Result<T, DatasetError> {
        let choices = Vec::from_iter(present.keys().cloned());
        let (found, problem) = match given {
            Some(name) => (present.remove_entry(name), format!("no {kind} {name}")),
            None if present.len() == 1 => (present.pop_first(), String::new()),
            None => (
                usual.iter().find_map(|name| present.remove_entry(*name)),
                format!("several {kind}s"),
            ),
        };
        let Some((name, found)) = found else {
            let (name, choices) = (self.location.to_owned(), choices.join(", "));
            return Err(DatasetError::Choice { name, problem, kind, choices });
        };
        if given.is_none() && !present.is_empty() {
            self.notes.push(WorkloadNote::PartChosen { kind, name, choices });
        }
        Ok(found)
    }

    fn unmatched(&self, patterns: &[&str]) -> DatasetError {
        self.card_mismatch(format!("no Parquet, JSON or CSV file matches {patterns:?}"))
    }

    fn card_mismatch(&self, cause: String) -> DatasetError {
        let path = self.location.to_owned();
        DatasetError::Invalid { path, format: "what its card describes", cause }
    }
}

/// A card's field may hold a single value or a list. This gives a list either way.
fn one_or_many(value: &Value) -> &[Value] {
    match value {
        Value::Array(list) => list,
        Value::Null => &[],
        one => std::slice::from_ref(one),
    }
}

/// A name in a card, or `usual` if there is none. YAML reads a name such as 2024 as a number.
fn name_or(value: &Value, usual: &str) -> String {
    value
        .as_number()
        .map_or_else(|| value.as_str().unwrap_or(usual).to_owned(), ToString::to_string)
}

fn parts(path: &str) -> impl Iterator<Item = &str> {
    path.split('/').filter(|part| !["", "."].contains(part))
}

fn within<'a>(names: &[&'a str], folder: &str) -> Vec<File<'a>> {
    let prefix: String = parts(folder).flat_map(|part| [part, "/"]).collect();
    names.iter().filter_map(|&name| Some((name, name.strip_prefix(&prefix)?))).collect()
}

/// The files that match a glob. Only `**` matches across a slash, even in `**.csv`, and braces have
/// no special meaning.
fn matching<'a>(pattern: &str, files: &[File<'a>]) -> Result<Vec<&'a str>, globset::Error> {
    let part = |part: &str| match part.strip_prefix("**") {
        Some(rest) if !rest.is_empty() => format!("**/*{rest}"),
        _ => part.to_owned(),
    };
    let glob = Vec::from_iter(parts(pattern).map(part)).join("/");
    let glob = GlobBuilder::new(&glob.replace('{', "[{]").replace('}', "[}]"))
        .literal_separator(true)
        .backslash_escape(false)
        .allow_unclosed_class(true)
        .build()?;
    // A set is used because it reports a pattern that is too large, where a single matcher panics.
    let glob = globset::GlobSet::new([glob])?;
    Ok(files.iter().filter(|file| glob.is_match(file.1)).map(|file| file.0).collect())
}

/// The split in a shard's name, such as `test_a` in `data/test_a-00000-of-00002.parquet`.
fn split_of_shard(name: &str) -> Option<&str> {
    let is_number = |digits: &str| digits.len() == 5 && digits.bytes().all(|b| b.is_ascii_digit());
    let file = name.strip_prefix("data/").filter(|file| !file.contains('/'))?;
    let (start, end) = file.split_once("-of-")?;
    let (split, index) = start.rsplit_once('-')?;
    (is_number(index) && is_number(end.get(..5)?)).then_some(split)
}

fn splits_named_in(text: &str) -> Vec<&'static str> {
    let words = || text.split(|c: char| c.is_ascii_digit() || "/-._ ".contains(c));
    let named = SPLIT_WORDS.iter().filter(|(_, known)| words().any(|word| known.contains(&word)));
    named.map(|(split, _)| *split).collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn chosen(names: &str, card: &Value, subset: Option<&str>, split: Option<&str>) -> String {
        let part = SubsetAndSplit { subset: subset.map(Into::into), split: split.map(Into::into) };
        let chosen = choose("set", names.split(' ').collect(), card, &part);
        chosen.map_or_else(|error| error.to_string(), |(names, _)| names.join(" "))
    }

    #[test]
    fn the_first_rule_that_places_a_file_decides() {
        let shards = "data/hard-00001-of-00002-ab.parquet data/hard-00000-of-00002.parquet";
        for (names, split, expected) in [
            (
                &*format!("{shards} train/a.csv"),
                None,
                "data/hard-00000-of-00002.parquet data/hard-00001-of-00002-ab.parquet",
            ),
            (
                "x/hard-00000-of-00001.csv data/hard-0-of-1.csv",
                Some("train"),
                "data/hard-0-of-1.csv x/hard-00000-of-00001.csv",
            ),
            ("x/my_dev2/a.csv val.csv", Some("validation"), "x/my_dev2/a.csv"),
            (
                "pretrain.csv Train.csv a-train1.csv train_test.csv",
                None,
                "a-train1.csv train_test.csv",
            ),
            ("train.csv train_test.csv", Some("test"), "train_test.csv"),
            ("a.csv a.jsonl dataset_info.json .git/train.json", None, "a.jsonl"),
        ] {
            assert_eq!(chosen(names, &Value::Null, None, split), expected);
        }
    }

    #[test]
    fn without_a_card_a_subset_that_is_asked_for_is_a_folder() {
        let chosen =
            |subset| chosen("main/train.csv data/hard/train.csv", &Value::Null, subset, None);
        assert_eq!(chosen(None), "data/hard/train.csv main/train.csv");
        assert_eq!(chosen(Some("main")), "main/train.csv");
        assert_eq!(chosen(Some("hard")), "data/hard/train.csv");
        assert_eq!(
            chosen(Some("easy")),
            "set has no subset easy. Choose with --hf-subset from: default, hard, main"
        );
    }

    #[test]
    fn a_card_wins_over_names() {
        let card = json!({"configs": [
            {"config_name": "a", "data_files": "**/*.csv"},
            {"config_name": "b", "default": true, "data_files": [{"split": "hard", "path": ["x/*-1.jsonl"]}]},
            {"config_name": 2024, "data_dir": "./x/y/"},
            {"config_name": "gone", "data_dir": "z"},
        ]});
        let names = "x/train-1.jsonl x/y/train-1.jsonl x/train-2.jsonl test.csv x/y/z.csv";
        assert_eq!(chosen(names, &card, None, Some("hard")), "x/train-1.jsonl");
        assert_eq!(chosen(names, &card, Some("a"), None), "test.csv x/y/z.csv");
        assert_eq!(chosen(names, &card, Some("2024"), None), "x/y/train-1.jsonl");
        assert!(chosen(names, &card, Some("gone"), None).contains(r#"matches ["z"]"#));
        assert!(chosen("data.arrow", &card, None, None).contains("no Parquet"));
    }

    #[test]
    fn the_most_common_format_is_read_with_what_the_card_names_and_the_rest_is_noted() {
        let listing = |files| json!({"configs": [{"data_files": files}]});
        for (names, card, expected, left_out) in [
            ("a.jsonl b.json", listing(json!(["a.jsonl", "b.json"])), "a.jsonl b.json", ""),
            ("a.jsonl b.csv", listing(json!(["a.jsonl", "b.csv"])), "a.jsonl b.csv", ""),
            ("a.jsonl b.csv", listing(json!("*")), "a.jsonl", "b.csv"),
            ("a.csv b.csv c.tsv stats.json", Value::Null, "a.csv b.csv c.tsv", "stats.json"),
            ("a.json a.parquet", Value::Null, "a.parquet", "a.json"),
            ("a.jsonl b.jsonl.zst c.ndjson x.txt", Value::Null, "a.jsonl b.jsonl.zst c.ndjson", ""),
            ("a.arrow b.arrow stats.json", Value::Null, "stats.json", "a.arrow"),
        ] {
            let names = names.split(' ').collect();
            let (chosen, notes) = choose("set", names, &card, &SubsetAndSplit::default()).unwrap();
            let noted = match &notes[..] {
                [WorkloadNote::FilesInOtherFormats { first, .. }] => first,
                _ => "",
            };
            assert_eq!((&*chosen.join(" "), noted), (expected, left_out));
        }
    }

    #[test]
    fn patterns_are_globs() {
        for (patterns, expected) in [
            (json!("./a?.csv"), "a1.csv ab.csv"),
            (json!("a[!0-9].csv"), "ab.csv"),
            (json!("*/*.csv"), "a/b.csv"),
            (json!("a/**"), "a/b.csv a/b/c.csv"),
            (json!("**c.csv"), "a/b/c.csv"),
            (json!(["{a,b}.csv", "[.csv", "none*"]), "[.csv {a,b}.csv"),
            (json!(["a1.csv", "a2.csv"]), r#"matches ["a2.csv"]"#),
            (json!("[9-0].csv"), "invalid range"),
        ] {
            let card = json!({"configs": [{"data_files": patterns}]});
            let found =
                chosen("a1.csv ab.csv a/b.csv a/b/c.csv {a,b}.csv [.csv", &card, None, None);
            let is_error = found.starts_with("set is not");
            assert!(found == expected || (is_error && found.contains(expected)), "{found}");
        }
    }
}
