//! A tokenizer's chat template, rendered as the `transformers` library does.

use minijinja::syntax::SyntaxConfig;
use minijinja::value::{Kwargs, Serde};
use minijinja::{Environment, Error, ErrorKind};
use serde_json::{Map, Value};

use super::files::read_text;
use super::{DatasetError, Tokenizer};

const SPECIAL_TOKENS: [&str; 4] = ["bos_token", "eos_token", "unk_token", "pad_token"];
/// Ends a template that loops without end; real ones take a few hundred steps a message.
const MAX_STEPS: u64 = 50_000_000;

pub struct ChatTemplate {
    environment: Environment<'static>,
    special_tokens: Map<String, Value>,
}

impl ChatTemplate {
    pub fn of(tokenizer: &Tokenizer) -> Result<Option<Self>, DatasetError> {
        let read = |file: &str| -> Result<_, DatasetError> {
            let text = tokenizer.companion(file)?.map(|path| read_text(&path)).transpose();
            text.map_err(|error| failed(format!("{file}: {error}")))
        };
        let config = read("tokenizer_config.json")?.map(|json| serde_json::from_str(&json));
        let config =
            config.transpose().map_err(|e| failed(format!("tokenizer_config.json: {e}")))?;
        let config: Value = config.unwrap_or_default();
        let named = config["chat_template"].as_array().into_iter().flatten();
        let default = named.filter(|entry| entry["name"] == "default").map(|e| &e["template"]);
        let in_config = default.chain([&config["chat_template"]]).find_map(Value::as_str);
        let source = match (read("chat_template.jinja"), in_config) {
            (Ok(Some(source)), _) => source,
            // A cached configuration is enough when the hub cannot be asked for the other file.
            (Ok(None) | Err(DatasetError::Tokenizer(_)), Some(source)) => source.to_owned(),
            (Ok(None), None) => return Ok(None),
            (Err(error), _) => return Err(error),
        };
        let special_tokens = SPECIAL_TOKENS.into_iter().filter_map(|name| {
            let token = config[name].as_str().or(config[name]["content"].as_str())?;
            Some((name.to_owned(), token.into()))
        });
        let environment = environment(&source).map_err(failed)?;
        Ok(Some(Self { environment, special_tokens: special_tokens.collect() }))
    }

    /// The conversation, up to where the assistant's next reply begins.
    pub fn render(
        &self,
        messages: &[Value],
        tools: Option<&Value>,
        variables: Map<String, Value>,
    ) -> Result<String, DatasetError> {
        let mut context = self.special_tokens.clone();
        context.insert("messages".to_owned(), messages.into());
        context.insert("tools".to_owned(), tools.cloned().unwrap_or_default());
        context.insert("add_generation_prompt".to_owned(), true.into());
        context.extend(variables);
        let template = self.environment.get_template("chat").map_err(failed)?;
        template.render(Serde(&context)).map_err(failed)
    }
}

fn failed(cause: impl ToString) -> DatasetError {
    DatasetError::Template(cause.to_string())
}

fn environment(source: &str) -> Result<Environment<'static>, Error> {
    let mut environment = Environment::new();
    environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build()?);
    environment.set_fuel(Some(MAX_STEPS));
    environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
    environment.add_function("raise_exception", |words: String| Err::<String, _>(invalid(words)));
    environment.add_function("strftime_now", |format: String| {
        jiff::fmt::strtime::format(&format, &jiff::ZonedDateTime::now()).map_err(invalid)
    });
    environment.add_filter("tojson", to_json);
    // `generation` blocks only mark text for training.
    let mut source = source.replace("\r\n", "\n");
    for (tag, plain) in [("generation", "if true"), ("endgeneration", "endif")] {
        for open in ["{% ", "{%- "] {
            source = source.replace(&format!("{open}{tag} "), &format!("{open}{plain} "));
        }
    }
    environment.add_template_owned("chat", source)?;
    Ok(environment)
}

fn invalid(cause: impl ToString) -> Error {
    Error::new(ErrorKind::InvalidOperation, cause.to_string())
}

/// Python's spacing and no HTML escapes, since either would change the prompt's tokens.
fn to_json(value: &minijinja::Value, options: Kwargs) -> Result<String, Error> {
    let pretty = serde_json::to_string_pretty(value).map_err(invalid)?;
    let indent = options.get::<Option<u8>>("indent")?;
    let mut json = String::new();
    for line in pretty.lines() {
        let content = line.trim_start_matches(' ');
        let depth = (line.len() - content.len()) / 2;
        match indent {
            Some(width) if !json.is_empty() => {
                json.push('\n');
                json += &" ".repeat(depth * usize::from(width));
            }
            None if json.ends_with(',') => json.push(' '),
            _ => {}
        }
        json += content;
    }
    Ok(json)
}
