//! Renders a tokenizer's chat template as the `transformers` library does.

mod tojson;

use std::collections::BTreeMap;

use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Serde, ValueKind};
use minijinja::{Environment, Error, ErrorKind};
use serde_json::{Map, Value};

use super::{CONFIG_FILE, TEMPLATE_FILE, TOOL_TEMPLATE_FILE, Tokenizer, TokenizerError};
use crate::protocol::arguments as tool_arguments;
use crate::sys::text_file::read_text;

const SPECIAL_TOKENS: [&str; 7] =
    ["bos_token", "eos_token", "unk_token", "sep_token", "pad_token", "cls_token", "mask_token"];
const DEFAULT: &str = "default";
const TOOL_USE: &str = "tool_use";
/// Stops a template that loops forever. Real templates take a few hundred steps for each message.
const MAX_STEPS: u64 = 50_000_000;

/// The source text of each template, by its name.
type Sources = BTreeMap<&'static str, String>;

pub struct ChatTemplate {
    environment: Environment<'static>,
    special_tokens: Map<String, Value>,
    /// Whether there is a separate template for requests with tools.
    has_tool_use: bool,
}

impl ChatTemplate {
    /// Loads the tokenizer's templates, in the order of precedence that `docs/hub.md` gives.
    /// Returns `None` if it has none.
    pub fn of(tokenizer: &Tokenizer) -> Result<Option<Self>, TokenizerError> {
        let read = |file: &str| -> Result<_, TokenizerError> {
            let text = tokenizer.origin.file(file)?.map(|path| read_text(&path)).transpose();
            text.map_err(|error| failed(format!("{file}: {error}")))
        };
        let config = read(CONFIG_FILE)?.map(|json| serde_json::from_str(&json));
        let config = config.transpose().map_err(|e| failed(format!("{CONFIG_FILE}: {e}")))?;
        let config: Value = config.unwrap_or_default();
        let mut sources = in_config(&config);
        let mut files = Sources::new();
        for (name, file) in [(DEFAULT, TEMPLATE_FILE), (TOOL_USE, TOOL_TEMPLATE_FILE)] {
            match read(file) {
                Ok(source) => files.extend(source.map(|source| (name, source))),
                // If the hub cannot be asked for this file, a template that is already at hand will
                // do.
                Err(TokenizerError::Hub { .. }) if !sources.is_empty() || !files.is_empty() => {}
                Err(error) => return Err(error),
            }
        }
        if files.contains_key(DEFAULT) {
            sources.clear();
        }
        sources.extend(files);
        if sources.is_empty() {
            return Ok(None);
        }
        let special_tokens = SPECIAL_TOKENS.into_iter().filter_map(|name| {
            let token = config[name].as_str().or(config[name]["content"].as_str())?;
            Some((name.to_owned(), token.into()))
        });
        let has_tool_use = sources.contains_key(TOOL_USE);
        let environment = environment(sources).map_err(failed)?;
        Ok(Some(Self { environment, special_tokens: special_tokens.collect(), has_tool_use }))
    }

    /// Renders a conversation, up to where the assistant's next reply begins.
    pub fn render(
        &self,
        messages: &[Value],
        tools: Option<&Value>,
        variables: Map<String, Value>,
    ) -> Result<String, TokenizerError> {
        let mut context = self.special_tokens.clone();
        context.insert("messages".to_owned(), messages.iter().map(as_served).collect());
        context.insert("tools".to_owned(), tools.cloned().unwrap_or_default());
        context.insert("documents".to_owned(), Value::Null);
        context.insert("add_generation_prompt".to_owned(), true.into());
        context.extend(variables);
        let has_tools = context.get("tools").is_some_and(|tools| !tools.is_null());
        let name = if has_tools && self.has_tool_use { TOOL_USE } else { DEFAULT };
        let template = self.environment.get_template(name).map_err(failed)?;
        template.render(Serde(&context)).map_err(failed)
    }
}

/// The templates in `tokenizer_config.json`, which holds either one template or a list of named
/// ones.
fn in_config(config: &Value) -> Sources {
    let given = &config["chat_template"];
    let named = |name| {
        let entry = given.as_array().and_then(|list| list.iter().find(|e| e["name"] == name));
        let source = entry.map(|entry| &entry["template"]).or((name == DEFAULT).then_some(given));
        Some((name, source?.as_str()?.to_owned()))
    };
    [DEFAULT, TOOL_USE].into_iter().filter_map(named).collect()
}

/// Prepares a message as vLLM does for a template, which expects content that is not null, and tool
/// arguments that are parsed.
fn as_served(message: &Value) -> Value {
    let Value::Object(mut message) = message.clone() else { return message.clone() };
    if message.get("content").is_none_or(Value::is_null) {
        message.insert("content".to_owned(), "".into());
    }
    match message.get_mut("tool_calls").and_then(Value::as_array_mut) {
        Some(calls) if calls.is_empty() => drop(message.shift_remove("tool_calls")),
        Some(calls) => {
            for call in calls.iter_mut().filter(|call| call["function"].is_object()) {
                call["function"]["arguments"] = tool_arguments(call);
            }
        }
        None => {}
    }
    message.into()
}

fn failed(cause: impl ToString) -> TokenizerError {
    TokenizerError::Template(cause.to_string())
}

fn environment(sources: Sources) -> Result<Environment<'static>, Error> {
    let mut environment = Environment::new();
    environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
    environment.set_fuel(Some(MAX_STEPS));
    environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    environment.add_function("raise_exception", |words: String| Err::<String, _>(invalid(words)));
    environment.add_function("strftime_now", |format: String| {
        jiff::fmt::strtime::format(&format, &jiff::ZonedDateTime::now()).map_err(invalid)
    });
    environment.add_filter("tojson", tojson::filter);
    // Python cannot iterate over `None`, and can index strings and dictionaries.
    environment.add_test("iterable", |value: &minijinja::Value| {
        !value.is_none() && value.try_iter().is_ok()
    });
    environment.add_test("sequence", |value: &minijinja::Value| {
        use ValueKind::{Map, Seq, String, Undefined};
        matches!(value.kind(), Map | Seq | String | Undefined)
    });
    // A template is compiled on first use, so that an error in one does not stop rows that need
    // only the other.
    environment.set_loader(move |name| {
        Ok(sources.get(name).map(|source| without_generation_tags(source)))
    });
    Ok(environment)
}

/// Replaces `{% generation %}` blocks with `{% if true %}`. They only mark text for training, and
/// minijinja does not know them.
fn without_generation_tags(source: &str) -> String {
    let mut source = source.replace("\r\n", "\n");
    for (tag, neutral) in [("generation", "if true"), ("endgeneration", "endif")] {
        for open in ["{% ", "{%- "] {
            source = source.replace(&format!("{open}{tag} "), &format!("{open}{neutral} "));
        }
    }
    source
}

fn invalid(cause: impl ToString) -> Error {
    Error::new(ErrorKind::InvalidOperation, cause.to_string())
}
