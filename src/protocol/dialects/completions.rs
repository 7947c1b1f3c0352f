//! `/v1/completions`.

use super::parameters::{Feature, Parameters};
use super::{chat, openai};
use crate::protocol::body::{FieldWriter, LimitField};
use crate::protocol::prompt::{Ask, Input};
use crate::protocol::{Dialect, Format};
use crate::record::ReplyKind;

pub static DIALECT: Dialect = Dialect {
    names: &["openai", "vllm", "lmdeploy", "scalellm", "sglang-oai", "openai-comp"],
    endpoint: "/v1/completions",
    path_suffix: "completions",
    input: Input::Text,
    output: ReplyKind::Text,
    key_header: None,
    headers: &[],
    names_model: true,
    siblings: &[&chat::DIALECT],
    parameters: Parameters {
        features: &[
            Feature::IgnoreEos,
            Feature::Logprobs,
            Feature::LimitField,
            Feature::WholeReplies,
        ],
        ..openai::PARAMETERS
    },
    format: Format::Events,
    write_fields,
    decode: openai::decode,
};

fn write_fields(fields: &mut FieldWriter<'_>, ask: &Ask<'_>) {
    let options = fields.options;
    fields.value("model", &ask.model);
    fields.prompt("prompt", ask.prompt);
    fields.raw("repetition_penalty", "1.0");
    openai::write_limit(fields, LimitField::MaxTokens, ask);
    if options.logprobs.is_some() || options.sends_optional_defaults() {
        fields.value("logprobs", &options.logprobs);
    }
    openai::write_streaming(fields, r#"{"include_usage":true}"#);
}
