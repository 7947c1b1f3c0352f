//! DeepSpeed-MII, which answers whole, at any path.

use serde::Deserialize;

use super::body::Fields;
use super::delta::{Channel, Delta, Few};
use super::json::{self, Raw};
use super::vocabulary::{Feature, Vocabulary};
use super::{Ask, Dialect, Format, Input, Output, openai};

pub static DIALECT: Dialect = Dialect {
    names: &["deepspeed-mii"],
    endpoint: "/v1/completions",
    path_suffix: "",
    input: Input::Text,
    output: Output::Text,
    key_header: None,
    headers: &[],
    names_model: false,
    siblings: &[],
    vocabulary: Vocabulary {
        same: &["temperature", "top_p", "top_k"],
        limit: Some("max_tokens"),
        features: &[Feature::IgnoreEos, Feature::WholeReplies],
        ..Vocabulary::NO_SETTINGS
    },
    format: Format::Events,
    write_fields,
    decode,
};

fn write_fields(fields: &mut Fields<'_>, ask: &Ask<'_>) {
    fields.prompt("prompt", ask.prompt);
    fields.value("max_tokens", &ask.limit);
    fields.raw("temperature", "0.01");
    fields.raw("top_p", "1.0");
    fields.ignore_eos();
}

#[derive(Deserialize)]
struct Whole<'a> {
    #[serde(borrow)]
    text: Option<Few<Raw<'a>>>,
}

/// Its later versions answer in OpenAI's form.
fn decode(data: &str) -> Result<Delta<'_>, serde_json::Error> {
    let mut delta = openai::decode(data)?;
    if !delta.has_choice && !delta.is_end {
        let whole: Whole<'_> = json::object(data)?;
        let first = whole.text.and_then(|texts| *texts.iter().next()?);
        delta.add_text(Channel::Answer, json::text(first)?);
    }
    Ok(delta)
}
