//! `/v1/completions`.

use super::{chat, openai};
use crate::protocol::{Ask, Dialect, Feature, FieldWriter, LimitField, Parameters};

pub static DIALECT: Dialect = Dialect {
    names: &["openai", "vllm", "lmdeploy", "scalellm", "sglang-oai", "openai-comp"],
    endpoint: "/v1/completions",
    path_suffix: "completions",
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
    ..Dialect::new(write_fields, openai::decode)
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
