//! `/v1/completions`.

use super::vocabulary::{Feature, Vocabulary};
use super::{chat, openai};
use crate::protocol::body::{Fields, LimitField};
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
    vocabulary: Vocabulary {
        features: &[
            Feature::IgnoreEos,
            Feature::Logprobs,
            Feature::LimitField,
            Feature::WholeReplies,
        ],
        ..openai::VOCABULARY
    },
    format: Format::Events,
    write_fields,
    decode: openai::decode,
};

fn write_fields(fields: &mut Fields<'_>, ask: &Ask<'_>) {
    let options = fields.options;
    fields.value("model", &ask.model);
    fields.prompt("prompt", ask.prompt);
    fields.raw("repetition_penalty", "1.0");
    openai::write_limit(fields, LimitField::MaxTokens, ask);
    if options.logprobs.is_some() || options.keeps_customs() {
        fields.value("logprobs", &options.logprobs);
    }
    openai::write_streaming(fields, r#"{"include_usage":true}"#);
}
