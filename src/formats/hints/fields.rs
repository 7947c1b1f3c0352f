//! The flags that cure a refusal which names fields of the body.

/// Fields that a run can do without, whatever the server has against them.
const OPTIONAL: [&str; 21] = [
    "ignore_eos",
    "min_length",
    "min_tokens",
    "end_id",
    "stream_options",
    "truncate_prompt_tokens",
    "accumulate_tokens",
    "stream_format",
    "store",
    "logprobs",
    "best_of",
    "do_sample",
    "temperature",
    "top_p",
    "top_k",
    "min_p",
    "frequency_penalty",
    "presence_penalty",
    "repetition_penalty",
    "repeat_penalty",
    "seed",
];
/// Fields that it cannot do without, and words of the error itself.
const NEVER_ADVISED: [&str; 18] = [
    "model",
    "prompt",
    "messages",
    "input",
    "inputs",
    "text",
    "text_input",
    "query",
    "documents",
    "content",
    "role",
    "type",
    "message",
    "detail",
    "param",
    "code",
    "status",
    "extra_forbidden",
];
/// A path to a field may begin with these.
const CONTAINERS: [&str; 4] = ["body", "parameters", "options", "sampling_params"];
const REFUSING: [&str; 11] = [
    "unknown",
    "unexpected",
    "unrecogni",
    "unsupported",
    "unused",
    "not support",
    "not permitted",
    "not allowed",
    "forbidden",
    "should not exist",
    "deprecated",
];
const MISSING: [&str; 3] = ["missing", "field required", "is required"];
const OF_FIELDS: [&str; 7] = ["field", "param", "argument", "key", "propert", "inputs", "option"];
/// What follows these is what the server would take.
const SUGGESTING: [&str; 7] =
    [", expected", ". use ", ", use ", "did you mean", ". allowed", ". supported", ". valid"];
const QUOTES: [char; 4] = ['\'', '"', '`', '\\'];

pub fn cure(message: &str) -> Option<String> {
    let (mut refused, mut missing) = (Vec::new(), Vec::new());
    let (is_refusal, is_of_fields) = (has_any(message, &REFUSING), has_any(message, &OF_FIELDS));
    for complaint in message.split(['\n', ';']).map(without_suggestion) {
        let is_missing = has_any(complaint, &MISSING);
        for (name, stands_out) in names(complaint) {
            let is_compound = name.contains('_');
            let is_field = match name {
                "max_tokens" | "max_completion_tokens" => is_refusal,
                _ if OPTIONAL.contains(&name) => stands_out || is_compound || is_refusal,
                _ => stands_out && (is_refusal || is_missing) && (is_of_fields || is_compound),
            };
            let list = if is_missing { &mut missing } else { &mut refused };
            if is_field && !list.contains(&name) {
                list.push(name);
            }
        }
    }
    let additions = missing.iter().map(|name| {
        format!("--extra-body.{name} {}", if *name == "voice" { "alloy" } else { "VALUE" })
    });
    let flags: Vec<_> = removals(&refused).into_iter().chain(additions).collect();
    (!flags.is_empty()).then(|| flags.join(" "))
}

/// Many servers name one field at a time, so all that were sent unasked go with the first. Any field
/// may also be the user's or the dataset's, which only `--without-fields` removes.
fn removals(refused: &[&str]) -> Option<String> {
    let mut flags = refused.first().map(|_| "--no-ignore-eos".to_owned())?;
    let other_limit = |name: &str| match name {
        "max_tokens" => Some("max_completion_tokens"),
        "max_completion_tokens" => Some("max_tokens"),
        _ => None,
    };
    if let Some(other) = refused.iter().find_map(|name| other_limit(name)) {
        flags += &format!(" --max-tokens-field {other}");
    }
    if refused.contains(&"stream") {
        flags += " --non-streaming";
    }
    let rest = refused.iter().filter(|name| **name != "ignore_eos" && other_limit(name).is_none());
    let rest: Vec<_> = rest.copied().collect();
    if !rest.is_empty() {
        flags += &format!(" --without-fields {}", rest.join(" "));
    }
    Some(flags)
}

fn has_any(text: &str, phrases: &[&str]) -> bool {
    let text = text.to_ascii_lowercase();
    phrases.iter().any(|phrase| text.contains(phrase))
}

fn without_suggestion(complaint: &str) -> &str {
    let lower = complaint.to_ascii_lowercase();
    let end = SUGGESTING.iter().filter_map(|phrase| lower.find(phrase)).min();
    &complaint[..end.unwrap_or(complaint.len())]
}

/// Each word that could name a field, and whether it is in quotes or in a list of its own.
fn names(complaint: &str) -> Vec<(&str, bool)> {
    let is_of_path = |c: char| c.is_alphanumeric() || matches!(c, '_' | '.' | '-' | '/');
    let (mut found, mut previous) = (Vec::new(), "");
    for part in complaint.split(':') {
        let is_list = part.split(',').all(|item| item.split_whitespace().count() == 1);
        let mut is_quoted = false;
        for piece in part.split_inclusive(|c| !is_of_path(c)) {
            let path = piece.trim_end_matches(|c| !is_of_path(c));
            let stands_out = is_list || (is_quoted && piece.ends_with(QUOTES));
            is_quoted = piece.ends_with(QUOTES);
            // A model's name is quoted like a field's.
            if !path.is_empty() && std::mem::replace(&mut previous, path) != "model" {
                found.extend(field_of(path).map(|name| (name, stands_out)));
            }
        }
    }
    found
}

/// The field that holds `path`, such as `stream_options` for `body.stream_options.include_usage`.
fn field_of(path: &str) -> Option<&str> {
    let name = path.split('.').find(|segment| !CONTAINERS.contains(segment))?;
    if matches!(name, "include_usage" | "continuous_usage_stats") {
        return Some("stream_options");
    }
    let is_name = name.starts_with(|c: char| c.is_ascii_lowercase())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    (is_name && !NEVER_ADVISED.contains(&name) && !name.ends_with("error")).then_some(name)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_fields_at_fault_are_named() {
        for (message, flags) in [
            ("ignore_eos is no use here", ""),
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
            assert_eq!(cure(message), Some(format!("--no-ignore-eos{flags}")), "{message}");
        }
    }

    #[test]
    fn other_refusals_get_no_such_advice() {
        for message in [
            "'max_tokens' or 'max_completion_tokens' is too large for the context",
            "The model `small_one` is not supported",
            "messages.0.user.name: Extra inputs are not permitted",
            "messages: Field required",
            "Unexpected token 'x' in JSON",
            "The prompt was flagged: the store at room temperature",
            "invalid_request_error: unknown key",
            "",
        ] {
            assert_eq!(cure(message), None, "{message}");
        }
    }
}
