//! Suggests what the user can try after a failed request.

use std::borrow::Cow;

use super::is_limit_field;
use super::rejection::{Problem, rejected_fields};
use crate::record::{FailureClass, FailureKind};

/// Returns advice for a failure whose own message gives none.
pub fn hint_for(class: FailureClass, message: &str) -> Option<Cow<'static, str>> {
    if let Some(hint) = field_hint(message).filter(|_| matches!(class.status, Some(400 | 422))) {
        return Some(hint.into());
    }
    Some(Cow::Borrowed(match class.status.filter(|_| class.kind == FailureKind::Status) {
        _ if class.is_overflow(message) => "Lower --input-len or --output-len",
        Some(300..=399) => "Redirects are not followed: give --base-url the final address",
        Some(401 | 403) => {
            "Check --api-key or OPENAI_API_KEY, or ANTHROPIC_API_KEY for Anthropic's API"
        }
        Some(404 | 405) => "Check --model, --backend and --endpoint",
        Some(429 | 503) => "Lower --request-rate or --max-concurrency, or allow --retries",
        _ if class.kind == FailureKind::Connect => "Check that the server is running",
        _ => return None,
    }))
}

/// Suggests flags for a rejection whose message names fields of the request body. The flags come at
/// the very end of the hint, so that they are easy to copy.
fn field_hint(message: &str) -> Option<String> {
    let all = rejected_fields(message);
    let with =
        |wanted| all.iter().filter(move |(_, found)| *found == wanted).map(|(name, _)| *name);
    let mut sentences = Vec::new();
    if with(Problem::TooHigh).next().is_some() {
        let counts_input = ["context", "input", "prompt"].iter().any(|word| message.contains(word));
        let flags = if counts_input { "--input-len or --output-len" } else { "--output-len" };
        sentences.push(format!("Lower {flags}"));
    }
    sentences.extend(with(Problem::TooLow).next().map(|name| match name {
        "max_output_tokens" => "Raise --output-len to 16 or more".to_owned(),
        _ => "Raise --output-len".to_owned(),
    }));
    let mut removed: Vec<_> = with(Problem::Refused).collect();
    let must_not_stream = removed.contains(&"stream") || with(Problem::MustBeOff).next().is_some();
    let mut flags = Vec::new();
    // Many servers name only one rejected field at a time. `--no-ignore-eos` removes all the
    // optional defaults at once, which saves further attempts.
    if must_not_stream || !removed.is_empty() {
        flags.push("--no-ignore-eos".to_owned());
    }
    // A body has only one of these fields. A message that has both names the rejected field first,
    // and then its replacement.
    let names = ["max_tokens", "max_completion_tokens"];
    if let Some(refused) = removed.iter().find(|name| names.contains(name)) {
        flags.push(format!("--max-tokens-field {}", names[usize::from(*refused == names[0])]));
    }
    flags.extend(must_not_stream.then(|| "--non-streaming".to_owned()));
    removed.retain(|name| *name != "ignore_eos" && !names.contains(name));
    if let Some(limit) = removed.iter().find(|name| is_limit_field(name)) {
        sentences.push(format!(
            "Without {limit} the replies have no limit, and --output-len has no effect"
        ));
    }
    // The field may come from the user or the dataset, and then only `--without-fields` removes it.
    if !removed.is_empty() {
        flags.push(format!("--without-fields {}", removed.join(" ")));
    }
    flags.extend(with(Problem::Missing).map(|name| {
        format!("--extra-body.{name} {}", if name == "voice" { "alloy" } else { "VALUE" })
    }));
    sentences.extend((!flags.is_empty()).then(|| format!("Try {}", flags.join(" "))));
    (!sentences.is_empty()).then(|| sentences.join(". "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_fields_at_fault_are_named() {
        for (message, flags) in [
            ("ignore_eos is no use here", ""),
            (r#"json: unknown field "ignore_eos""#, ""),
            (r#"decoder: unknown field "mine""#, " --without-fields mine"),
            ("Unknown parameter 'ignore_eos': it is missing from the schema", ""),
            ("#: extraneous key [mine] is not permitted", " --without-fields mine"),
            ("unknown fields [mine, yours]", " --without-fields mine yours"),
            ("parameter my_own is not supported", " --without-fields my_own"),
            (
                "Extra inputs are not permitted, field: 'mine', value: 'low'",
                " --without-fields mine",
            ),
            (
                "mine\n Extra inputs are not permitted [type=x_y, input_value='low']",
                " --without-fields mine",
            ),
            (
                "no such parameters: ['mine'] are unsupported. To drop these, set\n`drop_params: true`",
                " --without-fields mine",
            ),
            ("Unsupported value: 'stream' does not support true", " --non-streaming"),
            ("stream: Your organization must be verified", " --non-streaming"),
            ("Streaming is not supported", " --non-streaming"),
            ("Unknown parameter: 'stream'", " --non-streaming --without-fields stream"),
            ("logprobs is not supported with streaming", " --without-fields logprobs"),
            (
                "stream_options.include_usage: Extra inputs are not permitted",
                " --without-fields stream_options",
            ),
            ("`temperature` must be strictly positive", " --without-fields temperature"),
            (
                "property top_k should not exist; property seed should not exist",
                " --without-fields top_k seed",
            ),
            (
                "1 validation error for Request\nmine\n  Extra inputs are not permitted",
                " --without-fields mine",
            ),
            ("Unsupported parameter 'mine' for model 'other'", " --without-fields mine"),
            ("unknown field `mine`, expected `top_p` or `stream`", " --without-fields mine"),
            (
                "Unsupported parameter: 'max_tokens'. Use 'max_completion_tokens' instead.",
                " --max-tokens-field max_completion_tokens",
            ),
            (
                "mine: Extra inputs are not permitted; voice: Field required",
                " --without-fields mine --extra-body.voice alloy",
            ),
        ] {
            assert_eq!(
                field_hint(message),
                Some(format!("Try --no-ignore-eos{flags}")),
                "{message}"
            );
        }
    }

    #[test]
    fn a_limit_out_of_range_is_not_renamed_and_none_goes_unsaid() {
        for (message, advice) in [
            ("max_tokens above 2 is not allowed", "Lower --output-len"),
            ("'max_tokens' is too large for the context", "Lower --input-len or --output-len"),
            ("max_tokens must be greater than 4", "Raise --output-len"),
            (
                "'max_output_tokens': integer below minimum value",
                "Raise --output-len to 16 or more",
            ),
            (
                "Unsupported parameter: max_output_tokens",
                "Without max_output_tokens the replies have no limit, and --output-len has no effect. \
                 Try --no-ignore-eos --without-fields max_output_tokens",
            ),
        ] {
            assert_eq!(field_hint(message).as_deref(), Some(advice), "{message}");
        }
    }

    #[test]
    fn the_advice_outlasts_the_cut_of_a_long_message() {
        let complaint = |name| {
            format!("{name}\n  Extra inputs are not permitted\n  {}\n", "See it. ".repeat(30))
        };
        let body = ["top_k", "min_p", "mine", "stream_options"].map(complaint).concat();
        let failure = crate::protocol::errors::status_failure(400, body.as_bytes());
        let cut = crate::net::Secrets::default().clean_message(&failure.message);
        let advice = "Try --no-ignore-eos --without-fields top_k min_p mine stream_options";
        assert!(cut.len() < body.len());
        assert_eq!(field_hint(&cut).as_deref(), Some(advice));
    }

    #[test]
    fn other_refusals_get_no_such_advice() {
        for message in [
            "upstream said: the stream of tokens broke",
            "The model `small_one` is not supported",
            "messages.0.user.name: Extra inputs are not permitted",
            "messages: Field required",
            "Unexpected token 'x' in JSON",
            "The prompt was flagged: the store at room temperature",
            "invalid_request_error: unknown key",
            "",
        ] {
            assert_eq!(field_hint(message), None, "{message}");
        }
    }
}
