//! A spec as a TOML file. Keys are the flags' names, and paths are relative to the file.

use std::collections::HashMap;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use serde_json::Value as Json;
use toml::{Table, Value};

use super::table::{Arity, Place, Setting};
use super::{Command, Config, SpecError, all_settings, refused};
use crate::record::{CLASS, Given};
use crate::sys::text_file;
const MAX_BYTES: u64 = 16 << 20;
/// No name on the hub ends so.
const FILE_ENDINGS: [&str; 7] = [".json", ".jsonl", ".csv", ".tsv", ".txt", ".parquet", ".gz"];

/// The names of the values that have commas in them, that are text, and that may be JSON.
const LISTS: [&str; 3] = ["LIST", "NAMES", "CPUS"];
const TEXTS: [&str; 4] = ["TEXT", "NAME", "KEY=VALUE", "NAME=VALUE"];
const TABLES: [&str; 3] = ["JSON", "RATIO", "SIZES"];

impl Config {
    /// Lays the file's settings over these.
    pub fn read(&mut self, command: Command, path: &Path) -> Result<(), SpecError> {
        let text = text_file::open_text(path)
            .and_then(|file| io::read_to_string(file.take(MAX_BYTES + 1)))
            .map_err(|error| SpecError::Unreadable(error.to_string()));
        // A pipe is in no folder of the user's.
        let is_stream = path.starts_with("/dev/fd") || path == "/dev/stdin" || !path.is_file();
        let folder = path.parent().filter(|_| !is_stream).unwrap_or(Path::new(""));
        self.files.push(path.to_owned());
        text.and_then(|text| self.read_toml(command, &text, folder))
            .map_err(|cause| SpecError::InFile { path: path.to_owned(), cause: cause.into() })
    }

    pub fn read_toml(
        &mut self,
        command: Command,
        text: &str,
        folder: &Path,
    ) -> Result<(), SpecError> {
        if text.len() as u64 > MAX_BYTES {
            return Err(SpecError::Unreadable(format!("it is over {} MiB", MAX_BYTES >> 20)));
        }
        // The error's own text quotes the line, which may hold a key.
        let table: Table = text.parse().map_err(|error: toml::de::Error| {
            let before = text.as_bytes().iter().take(error.span().unwrap_or_default().start);
            let line = 1 + before.filter(|byte| **byte == b'\n').count();
            SpecError::Unreadable(format!("line {line}: {}", error.message()))
        })?;
        self.read_table(command, &table, folder)
    }

    pub fn read_table(
        &mut self,
        command: Command,
        table: &Table,
        folder: &Path,
    ) -> Result<(), SpecError> {
        self.yield_to(&Vec::from_iter(table.keys().filter_map(|key| command.setting(key).ok())))?;
        let (earlier, mut keys) = (self.given(), HashMap::new());
        for (key, value) in table {
            let flag = format!("--{}", key.replace('_', "-"));
            if refused::is_idle(&flag, &text_of(value))? {
                continue;
            }
            let setting = command.setting(key)?;
            let opposite = setting.opposite.filter(|_| value.as_bool() == Some(true));
            let twin = table.iter().find(|(other, value)| {
                opposite == Some(&other.replace('_', "-")) && value.as_bool() == Some(true)
            });
            if let Some(other) = keys.insert(&setting.name, key).or(twin.map(|(other, _)| other)) {
                return Err(SpecError::Twice(other.clone(), key.clone()));
            }
            let texts = match (earlier.get(&setting.name), value) {
                (Some(fields), Value::Table(_)) if setting.value_name == "JSON" => {
                    vec![merged(fields.clone(), json_of(value)).to_string()]
                }
                _ if setting.name == CLASS => class_texts(setting, value, folder)?,
                _ => texts(setting, value)?,
            };
            let texts = texts.iter().map(|text| placed(setting, text, folder));
            self.set(command, setting, &texts.collect::<Vec<_>>())?;
            if value.as_bool() != Some(false) {
                self.borrowed.notice(&flag, &text_of(value));
            }
        }
        let names_result = keys.keys().any(|name| *name == "result-filename");
        if names_result && folder != "" {
            self.report.result_dir.get_or_insert(folder.to_owned());
        }
        Ok(())
    }
}

/// The values that its flag would be given.
fn texts(setting: &'static Setting, value: &Value) -> Result<Vec<String>, SpecError> {
    let items = || value.as_array().into_iter().flatten().map(text_of).collect::<Vec<_>>();
    let refuse = |expected: &str| {
        Err(SpecError::Value { name: &setting.name, value: None, expected: expected.to_owned() })
    };
    // `1.10` would become `1.1`.
    let is_text = TEXTS.contains(&setting.value_name);
    let pairs = value.as_table().into_iter().flat_map(Table::values);
    if is_text && pairs.chain([value]).any(Value::is_float) {
        return refuse("put it in quotes");
    }
    Ok(match (value, setting.bare, setting.pairs) {
        (Value::Boolean(is_on), Some(bare), _) => Vec::from_iter(is_on.then(|| bare.to_owned())),
        (Value::Boolean(_), ..) if setting.arity != Arity::Switch => {
            return refuse("give a value, or remove the key; it is no switch");
        }
        (Value::Table(pairs), _, Some(joint)) => {
            pairs.iter().map(|(key, value)| [key, joint, &text_of(value)].concat()).collect()
        }
        (Value::Array(_), ..) if matches!(setting.arity, Arity::Several | Arity::AnyNumber) => {
            items()
        }
        (Value::Array(_), ..) if setting.is_axis() || LISTS.contains(&setting.value_name) => {
            vec![items().join(",")]
        }
        (Value::Table(_), ..) if TABLES.contains(&setting.value_name) => vec![text_of(value)],
        (Value::Array(_) | Value::Table(_), ..) => {
            return refuse("give one value, not a list or a table");
        }
        _ => vec![text_of(value)],
    })
}

/// Each `[[class]]` as its flag takes it, with the paths in it as they are meant in `folder`.
fn class_texts(
    setting: &'static Setting,
    value: &Value,
    folder: &Path,
) -> Result<Vec<String>, SpecError> {
    let classes = value.as_array().filter(|classes| classes.iter().all(Value::is_table));
    let expected = "write each class as a [[class]] table".to_owned();
    let classes = classes.ok_or(SpecError::Value { name: &setting.name, value: None, expected })?;
    let text = |class: &Value| {
        let Json::Object(keys) = json_of(class) else { return String::new() };
        Json::from(with_paths_in(&keys, folder)).to_string()
    };
    Ok(classes.iter().map(text).collect())
}

fn with_paths_in(given: &Given, folder: &Path) -> Given {
    let whole = |(name, json): (&String, &Json)| {
        let setting = all_settings().find(|setting| setting.name == name.replace('_', "-"));
        let json = match (setting, json) {
            (Some(setting), Json::String(text)) => {
                placed(setting, text, folder).to_string_lossy().as_ref().into()
            }
            (_, Json::Array(classes)) if name == CLASS => {
                let tables = classes.iter().filter_map(Json::as_object);
                tables.map(|class| with_paths_in(class, folder)).collect()
            }
            _ => json.clone(),
        };
        (name.clone(), json)
    };
    given.iter().map(whole).collect()
}

pub fn merged(earlier: Json, later: Json) -> Json {
    let (Json::Object(mut fields), Json::Object(changes)) = (earlier, &later) else { return later };
    for (name, change) in changes {
        let field = fields.entry(name).or_insert(Json::Null);
        *field = merged(field.take(), change.clone());
    }
    fields.into()
}

fn text_of(value: &Value) -> String {
    match (value, json_of(value)) {
        (Value::Float(number), _) => number.to_string(),
        (_, Json::String(text)) => text,
        (_, json) => json.to_string(),
    }
}

fn json_of(value: &Value) -> Json {
    match value {
        Value::Datetime(date) => date.to_string().into(),
        Value::Array(items) => items.iter().map(json_of).collect(),
        Value::Table(table) => table.iter().map(|(key, value)| (key, json_of(value))).collect(),
        plain => serde_json::to_value(plain).unwrap_or_default(),
    }
}

/// `text` as it is meant in `folder`.
fn placed(setting: &Setting, text: &str, folder: &Path) -> PathBuf {
    let whole = shellexpand::tilde_with_context(text, || std::env::var("HOME").ok());
    let path = folder.join(&*whole);
    let may_be_on_hub = !text.starts_with(['.', '/', '~'])
        && text.matches('/').count() < 2
        && !FILE_ENDINGS.iter().any(|ending| text.ends_with(ending));
    match setting.place {
        Place::Anywhere => text.into(),
        Place::AmongResults => (*whole).into(),
        _ if text.is_empty() => text.into(),
        Place::PathOrHubName if may_be_on_hub && !path.exists() => text.into(),
        Place::Path | Place::PathOrHubName => path,
    }
}

/// A file that may be saved anywhere: paths that were relative to `folder` are written whole.
pub fn write(given: &Given, folder: &Path) -> String {
    let mut table = table_of(&with_paths_in(given, folder));
    if given.contains_key("result-filename") && folder != "" {
        table.entry("result-dir").or_insert(folder.to_string_lossy().as_ref().into());
    }
    table.to_string()
}

/// TOML has no null, and no whole number past 63 bits, so a value with either is written as text.
fn toml_of(json: &Json) -> Value {
    match json {
        Json::Array(items) => Value::Array(items.iter().map(item_of).collect()),
        _ => Value::try_from(json)
            .ok()
            .filter(|value| json_of(value) == *json)
            .unwrap_or_else(|| json.to_string().into()),
    }
}

/// An object in a list is a class, whose keys are written one by one.
fn item_of(json: &Json) -> Value {
    json.as_object().map_or_else(|| toml_of(json), |class| table_of(class).into())
}

pub fn table_of(given: &Given) -> Table {
    given.iter().map(|(name, json)| (name.clone(), toml_of(json))).collect()
}
