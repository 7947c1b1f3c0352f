//! Which fields of the body a refusal names, and what it has against them.

/// What a server has against a field.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum Problem {
    Refused,
    Missing,
    /// These two are of the output limit.
    TooHigh,
    TooLow,
    /// It knows `stream`, but will not stream.
    MustBeOff,
}

/// The fields with which the dialects limit the output.
pub const LIMIT_FIELDS: [&str; 7] = [
    "max_tokens",
    "max_completion_tokens",
    "max_output_tokens",
    "max_new_tokens",
    "n_predict",
    "num_predict",
    "sampling_param_max_tokens",
];
/// So much of a message is sure to outlast its cut to a readable length.
const KEPT_BYTES: usize = 500;
/// No body has more fields to object to.
const MAX_REJECTED_FIELDS: usize = 32;

/// Fields that a run can do without, whatever the server has against them.
const OPTIONAL_FIELDS: [&str; 21] = [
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
/// Fields that it cannot do without.
const REQUIRED_FIELDS: &str =
    "model prompt prompts messages input inputs text text_input query documents content role";
/// What errors say of themselves, and values.
const ERROR_WORDS: &str = "type message msg loc ctx url path detail errors issues reason code status \
    success name field fields key keys param parameter value request json http https warning invalid \
    true false null none extra_forbidden";
const ERROR_CODES: [&str; 5] =
    ["invalid_", "unknown_", "unrecognized_", "unsupported_", "missing_"];
/// A path to a field may begin with these.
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
/// What follows these is what the server would take.
const SUGGESTION_PHRASES: [&str; 7] =
    [", expected", ". use ", ", use ", "did you mean", ". allowed", ". supported", ". valid"];
/// From here on, LiteLLM speaks of its own settings.
const LITELLM_ADVICE: &str = "to drop these";
/// After a field's name, these lead to its value.
const BEFORE_VALUES: [&str; 5] = ["value", "support", "got", "be", "to"];
const QUOTES: [char; 4] = ['\'', '"', '`', '\\'];

/// Each field that `message` objects to, once.
pub fn rejected_fields(message: &str) -> Vec<(&str, Problem)> {
    if let Some(listed) = parse_summary(message) {
        return listed;
    }
    let message = up_to(message, &[LITELLM_ADVICE]);
    let is_unknown = has_any(message, &UNKNOWN_PHRASES);
    let is_refusal = is_unknown || has_any(message, &UNSUPPORTED_PHRASES);
    let mentions_fields = has_any(message, &FIELD_SYNONYMS);
    let mut found = Vec::<(&str, Problem)>::new();
    for complaint in
        message.split(['\n', ';']).map(|complaint| up_to(complaint, &SUGGESTION_PHRASES))
    {
        let says = |phrases: &[&str]| has_any(complaint, phrases);
        let is_missing = says(&MISSING_PHRASES) && !says(&UNKNOWN_PHRASES);
        let usual = if is_missing { Problem::Missing } else { Problem::Refused };
        let range =
            [(&TOO_LOW_PHRASES[..], Problem::TooLow), (&TOO_HIGH_PHRASES, Problem::TooHigh)]
                .into_iter()
                .find_map(|(phrases, problem)| says(phrases).then_some(problem))
                .filter(|_| !says(&UNKNOWN_PHRASES));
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
                _ if LIMIT_FIELDS.contains(&name) => range.or(is_refusal.then_some(usual)),
                _ if OPTIONAL_FIELDS.contains(&name) => {
                    (stands_out || is_compound || is_refusal).then_some(usual)
                }
                _ => (stands_out && (is_refusal || is_missing) && (mentions_fields || is_compound))
                    .then_some(usual),
            };
            if found.len() < MAX_REJECTED_FIELDS && found.iter().all(|(known, _)| *known != name) {
                found.extend(problem.map(|problem| (name, problem)));
            }
        }
        // Where a field is refused only in a stream, it is the field that goes.
        if speaks_of_streaming && found.len() == before && found.iter().all(|it| it.0 != "stream") {
            found.push(("stream", Problem::MustBeOff));
        }
    }
    found
}

/// Opens a long `message` with its objections, if its cut would lose some.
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

fn up_to<'a>(text: &'a str, phrases: &[&str]) -> &'a str {
    let lower = text.to_ascii_lowercase();
    let end = phrases.iter().filter_map(|phrase| lower.find(phrase)).min();
    &text[..end.unwrap_or(text.len())]
}

/// Each word that could name a field, and whether it stands out as one: in quotes or brackets, in a
/// list of its own, or as a compound after a word such as "parameter".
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
            // A model's name and a value are quoted like a field's.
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
    // Beside a name in quotes, a bare word before a colon is the part of the server that speaks.
    listed.into_iter().filter(|_| quoted).for_each(|nth| found[nth].1 = false);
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
    let is_excluded =
        REQUIRED_FIELDS.split(' ').chain(ERROR_WORDS.split(' ')).any(|word| word == name)
            || ERROR_CODES.iter().any(|code| name.starts_with(code))
            || name.ends_with("error");
    (is_name && !is_excluded).then_some(name)
}
