//! Finds out from a server's error message which fields of the request body it rejects, and why.
//!
//! Servers word these messages in many ways, so this is a heuristic. Its result is used only for
//! hints.

use super::{ALL_SAMPLING, is_limit_field};

/// Why a server rejects a field.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum Problem {
    /// The server does not know the field, or does not accept its value.
    Refused,
    /// The server requires the field.
    Missing,
    /// The output limit is too high.
    TooHigh,
    /// The output limit is too low.
    TooLow,
    /// The server knows `stream`, but refuses to stream.
    MustBeOff,
}

/// Long messages are truncated before they are stored. At least this many bytes survive.
const KEPT_BYTES: usize = 500;
/// The most rejected fields that are collected from one message.
const MAX_REJECTED_FIELDS: usize = 32;

/// Fields that a run can do without, whatever the server's reason for rejecting them. The sampling
/// parameters are optional too.
const OPTIONAL_FIELDS: [&str; 14] = [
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
    "repeat_penalty",
    "seed",
];
/// Fields that a run cannot do without, so that a hint never suggests removing them.
const REQUIRED_FIELDS: &str =
    "model prompt prompts messages input inputs text text_input query documents content role";
/// Words that look like field names, but are part of an error's own structure, or are values.
const ERROR_WORDS: &str = "type message msg loc ctx url path detail errors issues reason code status \
    success name field fields key keys param parameter value request json http https warning invalid \
    true false null none extra_forbidden";
/// The prefixes of error codes such as `invalid_request`, which also look like field names.
const ERROR_CODES: [&str; 5] =
    ["invalid_", "unknown_", "unrecognized_", "unsupported_", "missing_"];
/// The objects with which a path to a field may begin, as in `body.top_k`.
const CONTAINERS: [&str; 4] = ["body", "parameters", "options", "sampling_params"];
const UNKNOWN_PHRASES: [&str; 8] = [
    "unknown",
    "unexpected",
    "unrecogni",
    "unused",
    "extra inputs",
    "extra fields",
    "extraneous",
    "should not exist",
];
const UNSUPPORTED_PHRASES: [&str; 6] =
    ["unsupported", "not support", "not permitted", "not allowed", "forbidden", "deprecated"];
const TOO_HIGH_PHRASES: [&str; 12] = [
    "above",
    " over ",
    "exceed",
    "too large",
    "too high",
    "too big",
    "at most",
    "maximum",
    "be less",
    "<",
    "greater than",
    "more than",
];
const TOO_LOW_PHRASES: [&str; 6] =
    ["below", "too small", "at least", "minimum", "be greater", ">="];
const MISSING_PHRASES: [&str; 3] = ["missing", "field required", "is required"];
const FIELD_SYNONYMS: [&str; 7] =
    ["field", "param", "argument", "key", "propert", "inputs", "option"];
/// The text after one of these phrases names what the server would accept, so it is skipped.
const SUGGESTION_PHRASES: [&str; 7] =
    [", expected", ". use ", ", use ", "did you mean", ". allowed", ". supported", ". valid"];
/// After this phrase, LiteLLM's message is about LiteLLM's own settings.
const LITELLM_ADVICE: &str = "to drop these";
/// After a field's name, each of these words introduces a value, as in "'stream' does not support
/// true".
const BEFORE_VALUES: [&str; 5] = ["value", "support", "got", "be", "to"];
const QUOTES: [char; 4] = ['\'', '"', '`', '\\'];

/// Lists each field that `message` rejects, once.
pub fn rejected_fields(message: &str) -> Vec<(&str, Problem)> {
    if let Some(listed) = parse_summary(message) {
        return listed;
    }
    let message = up_to(message, &[LITELLM_ADVICE]);
    let is_unknown = has_any(message, &UNKNOWN_PHRASES);
    let is_refusal = is_unknown || has_any(message, &UNSUPPORTED_PHRASES);
    let mentions_fields = has_any(message, &FIELD_SYNONYMS);
    let mut found = Vec::<(&str, Problem)>::new();
    for complaint in message.split(['\n', ';']) {
        let complaint = up_to(complaint, &SUGGESTION_PHRASES);
        let says = |phrases: &[&str]| has_any(complaint, phrases);
        let is_missing = says(&MISSING_PHRASES) && !says(&UNKNOWN_PHRASES);
        let usual = if is_missing { Problem::Missing } else { Problem::Refused };
        let range = says(&TOO_LOW_PHRASES).then_some(Problem::TooLow);
        let range = range.or(says(&TOO_HIGH_PHRASES).then_some(Problem::TooHigh));
        let range = range.filter(|_| !says(&UNKNOWN_PHRASES));
        let (before, mut speaks_of_streaming) =
            (found.len(), says(&["streaming"]) && says(&UNSUPPORTED_PHRASES));
        for (name, stands_out) in candidate_names(complaint) {
            let is_compound = name.contains('_');
            let problem = match name {
                "stream" if stands_out && is_unknown => Some(Problem::Refused),
                "stream" | "streaming" => {
                    speaks_of_streaming |=
                        stands_out || says(&UNSUPPORTED_PHRASES) || says(&["false"]);
                    None
                }
                _ if is_limit_field(name) => range.or(is_refusal.then_some(usual)),
                _ if OPTIONAL_FIELDS.contains(&name) || ALL_SAMPLING.contains(&name) => {
                    (stands_out || is_compound || is_refusal).then_some(usual)
                }
                _ => (stands_out && (is_refusal || is_missing) && (mentions_fields || is_compound))
                    .then_some(usual),
            };
            if found.len() < MAX_REJECTED_FIELDS && found.iter().all(|(known, _)| *known != name) {
                found.extend(problem.map(|problem| (name, problem)));
            }
        }
        // If the complaint names another field, as in "logprobs is not supported with streaming",
        // that field is at fault and streaming can stay.
        if speaks_of_streaming && found.len() == before && found.iter().all(|it| it.0 != "stream") {
            found.push(("stream", Problem::MustBeOff));
        }
    }
    found
}

/// Puts a summary such as `[top_k refused, voice missing]` in front of a long `message`, if
/// truncating the message would lose some of the rejected fields.
pub fn with_summary_first(message: String) -> String {
    let (all, kept) =
        (rejected_fields(&message), &message[..message.floor_char_boundary(KEPT_BYTES)]);
    if all.is_empty() || kept.len() == message.len() || all == rejected_fields(kept) {
        return message;
    }
    let mut list = String::new();
    for item in all.iter().map(|(name, problem)| format!("{name} {problem}, ")) {
        if list.len() + item.len() < KEPT_BYTES {
            list += &item;
        }
    }
    format!("[{}] {message}", list.trim_end_matches(", "))
}

/// Reads the summary that [`with_summary_first`] wrote.
fn parse_summary(message: &str) -> Option<Vec<(&str, Problem)>> {
    let (list, _) = message.strip_prefix('[')?.split_once("] ")?;
    let item = |item| {
        let (name, problem) = str::split_once(item, ' ')?;
        Some((field_of(name)?, problem.parse().ok()?))
    };
    list.split(", ").map(item).collect()
}

fn has_any(text: &str, phrases: &[&str]) -> bool {
    let text = text.to_ascii_lowercase();
    phrases.iter().any(|phrase| text.contains(phrase))
}

/// Returns the part of `text` before the first of `phrases`, ignoring case.
fn up_to<'a>(text: &'a str, phrases: &[&str]) -> &'a str {
    let lower = text.to_ascii_lowercase();
    let end = phrases.iter().filter_map(|phrase| lower.find(phrase)).min();
    &text[..end.unwrap_or(text.len())]
}

/// Lists each word that could name a field, and whether it stands out as a name. A word stands out
/// in quotes or brackets, in a list of single words, or if it has an underscore and follows a word
/// such as "parameter".
fn candidate_names(complaint: &str) -> Vec<(&str, bool)> {
    let is_path_char = |c: char| c.is_alphanumeric() || matches!(c, '_' | '.' | '-' | '/');
    let (mut quoted, mut listed, mut found) = (false, Vec::new(), Vec::<(&str, bool)>::new());
    let (mut previous, mut has_field) = ("", false);
    for part in complaint.split(':') {
        let is_list = part.split(',').all(|item| item.split_whitespace().count() == 1);
        let (mut is_quoted, mut is_bracketed) = (false, false);
        for piece in part.split_inclusive(|c| !is_path_char(c)) {
            let path = piece.trim_end_matches(|c| !is_path_char(c));
            let is_enclosed = (is_quoted && piece.ends_with(QUOTES))
                || (is_bracketed && piece.ends_with([']', ',', ' ']));
            is_quoted = piece.ends_with(QUOTES);
            is_bracketed = piece.ends_with('[') || (is_bracketed && piece.ends_with([',', ' ']));
            if path.is_empty() {
                continue;
            }
            let before = std::mem::replace(&mut previous, path);
            // Model names and values are quoted just as field names are, so they are recognised by
            // the word before them.
            let is_value = matches!(before, "model" | "input_value")
                || (has_field && BEFORE_VALUES.contains(&before));
            let Some(name) = field_of(path).filter(|_| !is_value) else { continue };
            let is_compound = name.contains('_');
            let is_introduced =
                is_compound && has_any(before, &FIELD_SYNONYMS) && !piece.ends_with('=');
            if is_list && !is_enclosed && !is_compound && name != "stream" {
                listed.push(found.len());
            }
            quoted |= is_enclosed;
            has_field |= is_enclosed || is_introduced;
            found.push((name, is_list || is_enclosed || is_introduced));
        }
    }
    // If some name is quoted, a bare word before a colon only names the part of the server that
    // complains, like `json` in `json: unknown field "x"`.
    listed.into_iter().filter(|_| quoted).for_each(|nth| found[nth].1 = false);
    found
}

/// Returns the field that `path` lies in, such as `stream_options` for
/// `body.stream_options.include_usage`. Returns `None` for a word that cannot be a removable field.
fn field_of(path: &str) -> Option<&str> {
    let name = path.split('.').find(|segment| !CONTAINERS.contains(segment))?;
    if matches!(name, "include_usage" | "continuous_usage_stats") {
        return Some("stream_options");
    }
    let is_name = name.starts_with(|c: char| c.is_ascii_lowercase())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_');
    let is_excluded =
        REQUIRED_FIELDS.split(' ').chain(ERROR_WORDS.split(' ')).any(|word| word == name)
            || ERROR_CODES.iter().any(|code| name.starts_with(code))
            || name.ends_with("error");
    (is_name && !is_excluded).then_some(name)
}
