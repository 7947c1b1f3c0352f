//! Reads and writes config files. They are TOML, with the flags' names as keys, and their paths are
//! relative to the file.

use std::collections::HashMap;
use std::ffi::OsString;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use serde_json::Value as Json;
use toml::{Table, Value};

use super::error::ConfigError;
use super::schema::Setting;
use super::{Configurable, refused, relations};
use crate::record::values::Tag;
use crate::record::{CLASS, Given};
use crate::sys::text_file;

const MAX_BYTES: u64 = 16 << 20;
/// A value with one of these endings is a file, and never a name on the hub.
const FILE_ENDINGS: [&str; 7] = [".json", ".jsonl", ".csv", ".tsv", ".txt", ".parquet", ".gz"];

/// Reads a config file into `target`. Its settings override those that `target` has.
pub fn read(target: &mut impl Configurable, path: &Path) -> Result<(), ConfigError> {
    let text = text_file::open_text(path)
        .and_then(|file| io::read_to_string(file.take(MAX_BYTES + 1)))
        .map_err(|error| ConfigError::Unreadable(error.to_string()));
    // A pipe lies in no folder of the user's, so its paths are relative to the working folder.
    let is_stream = path.starts_with("/dev/fd") || path == "/dev/stdin" || !path.is_file();
    let folder = path.parent().filter(|_| !is_stream).unwrap_or(Path::new(""));
    target.run_config().files.push(path.to_owned());
    text.and_then(|text| read_toml(target, &text, folder))
        .map_err(|cause| ConfigError::InFile { path: path.to_owned(), cause: cause.into() })
}

/// Reads the text of a config file whose paths are relative to `folder`.
pub fn read_toml(
    target: &mut impl Configurable,
    text: &str,
    folder: &Path,
) -> Result<(), ConfigError> {
    if text.len() as u64 > MAX_BYTES {
        return Err(ConfigError::Unreadable(format!("it is over {} MiB", MAX_BYTES >> 20)));
    }
    // The parser's full message quotes the line, which may hold an API key.
    let table: Table = text.parse().map_err(|error: toml::de::Error| {
        let before = text.as_bytes().iter().take(error.span().unwrap_or_default().start);
        let line = 1 + before.filter(|byte| **byte == b'\n').count();
        ConfigError::Unreadable(format!("line {line}: {}", error.message()))
    })?;
    read_table(target, &table, folder)
}

pub fn read_table(
    target: &mut impl Configurable,
    table: &Table,
    folder: &Path,
) -> Result<(), ConfigError> {
    let settings: Vec<_> = table.keys().flat_map(|key| target.setting(key)).collect();
    target.run_config().make_way_for(&settings)?;
    let (earlier, mut seen) = (target.given(), HashMap::new());
    for (key, value) in table {
        let flag = format!("--{}", key.replace('_', "-"));
        if refused::can_be_dropped(&flag, &text_of(value))? {
            continue;
        }
        let setting = target.setting(key)?;
        let opposite = opposite_in(table, setting).filter(|_| value.as_bool() == Some(true));
        if let Some(other) = seen.insert(setting.name.as_str(), key).or(opposite) {
            return Err(ConfigError::Twice(other.clone(), key.clone()));
        }
        let values = match (earlier.get(&setting.name), value) {
            (Some(fields), Value::Table(_)) if setting.has(Tag::Json) => {
                vec![merged(fields.clone(), json_of(value)).to_string().into()]
            }
            _ if setting.name == CLASS => class_values(target, setting, value, folder)?,
            _ => flag_values(setting, value, folder)?,
        };
        target.apply(setting, &values)?;
        if value.as_bool() != Some(false) {
            target.run_config().foreign_flags.notice(&flag, &text_of(value));
        }
    }
    if seen.contains_key("result-filename") && folder != "" {
        target.run_config().report.result_dir.get_or_insert(folder.to_owned());
    }
    Ok(())
}

/// Returns the key in `table` that turns on an opposite of the switch `setting`.
fn opposite_in<'a>(table: &'a Table, setting: &Setting) -> Option<&'a String> {
    let is_opposite =
        |key: &str| relations::opposites(&setting.name).any(|it| it == key.replace('_', "-"));
    let mut turned_on = table.iter().filter(|(_, value)| value.as_bool() == Some(true));
    turned_on.find_map(|(key, _)| is_opposite(key).then_some(key))
}

/// Converts a TOML value to the values that the setting's flag would be given.
fn flag_values(
    setting: &Setting,
    value: &Value,
    folder: &Path,
) -> Result<Vec<OsString>, ConfigError> {
    let refuse = |expected: &str| Err(setting.refusal(None, expected));
    // As a number, the text `1.10` would turn into `1.1`.
    let is_text = setting.holds::<String>() || setting.has(Tag::KeyEqualsValue);
    let fields = value.as_table().into_iter().flat_map(Table::values);
    if is_text && fields.chain([value]).any(Value::is_float) {
        return refuse("put it in quotes");
    }
    let joined = |pairs: &Table, joint: &str| -> Vec<String> {
        pairs.iter().map(|(key, value)| [key, joint, &text_of(value)].concat()).collect()
    };
    let texts = match value {
        Value::Boolean(is_on) if !setting.is_switch() => match setting.bare_value() {
            Some(bare) => return Ok(Vec::from_iter(is_on.then_some(bare))),
            None => return refuse("give a value, or remove the key; it is no switch"),
        },
        Value::Table(pairs) if setting.has(Tag::KeyEqualsValue) => joined(pairs, "="),
        Value::Table(pairs) if setting.has(Tag::KeyColonValue) => joined(pairs, ":"),
        Value::Table(_) if setting.has(Tag::Json) => vec![text_of(value)],
        Value::Array(items) if setting.is_list() => items.iter().map(text_of).collect(),
        Value::Array(items) if setting.is_axis() || setting.has(Tag::CommaSeparated) => {
            vec![Vec::from_iter(items.iter().map(text_of)).join(",")]
        }
        Value::Array(_) | Value::Table(_) => {
            return refuse("give one value, not a list or a table");
        }
        _ => vec![text_of(value)],
    };
    Ok(texts.iter().map(|text| resolve_path(setting, text, folder).into()).collect())
}

/// Converts each `[[class]]` table to the JSON that `--class` takes, with its paths resolved.
fn class_values(
    target: &impl Configurable,
    setting: &Setting,
    value: &Value,
    folder: &Path,
) -> Result<Vec<OsString>, ConfigError> {
    let classes = value.as_array().filter(|classes| classes.iter().all(Value::is_table));
    let classes =
        classes.ok_or_else(|| setting.refusal(None, "write each class as a [[class]] table"))?;
    let as_json = |class: &Value| {
        let Json::Object(keys) = json_of(class) else { return OsString::new() };
        Json::from(resolve_paths(target, &keys, folder)).to_string().into()
    };
    Ok(classes.iter().map(as_json).collect())
}

/// Joins each relative path among the settings to `folder`, also within classes.
fn resolve_paths(target: &impl Configurable, given: &Given, folder: &Path) -> Given {
    let resolved = |(name, json): (&String, &Json)| {
        let json = match (target.setting(name), json) {
            (Ok(setting), Json::String(text)) => {
                resolve_path(setting, text, folder).to_string_lossy().as_ref().into()
            }
            (_, Json::Array(classes)) if name == CLASS => {
                let tables = classes.iter().filter_map(Json::as_object);
                tables.map(|class| resolve_paths(target, class, folder)).collect()
            }
            _ => json.clone(),
        };
        (name.clone(), json)
    };
    given.iter().map(resolved).collect()
}

/// If the setting is a path, expands `~` in `text` and joins it to `folder`. Other text is kept.
fn resolve_path(setting: &Setting, text: &str, folder: &Path) -> PathBuf {
    if text.is_empty() || !(setting.holds::<PathBuf>() || setting.has(Tag::MayBeOnHub)) {
        return text.into();
    }
    let expanded = shellexpand::tilde_with_context(text, || std::env::var("HOME").ok());
    if setting.has(Tag::InResultDir) {
        return (*expanded).into();
    }
    let path = folder.join(&*expanded);
    let looks_like_hub_name = !text.starts_with(['.', '/', '~'])
        && text.matches('/').count() < 2
        && !FILE_ENDINGS.iter().any(|ending| text.ends_with(ending));
    let is_on_hub = setting.has(Tag::MayBeOnHub) && looks_like_hub_name && !path.exists();
    if is_on_hub { text.into() } else { path }
}

/// Merges two JSON objects field by field, at any depth. Where either is no object, `later` wins.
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

/// Returns the text of a config file that can be saved anywhere, because paths that were relative
/// to `folder` are written in full. `target` says which of the `given` settings are paths.
pub fn write(target: &impl Configurable, given: &Given, folder: &Path) -> String {
    let mut table = table_of(&resolve_paths(target, given, folder));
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
