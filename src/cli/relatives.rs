//! What only a related tool has. A command line that holds any of it was written for that tool, and
//! without `--flavor` its other flags may not mean what its author meant.

use std::ffi::OsString;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Tool {
    Sglang,
    InferenceX,
    OldVllm,
}

const FLAGS: [(Tool, &str); 3] = [
    (
        Tool::Sglang,
        "apply-chat-template disable-ignore-eos disable-stream extra-request-body flush-cache \
         flush-cache-timeout output-details output-file pd-separated sharegpt-context-len tag \
         warmup-requests gsp-fast-prepare gsp-group-distribution gsp-num-groups gsp-num-turns \
         gsp-ordered gsp-output-len gsp-prompts-per-group gsp-question-len gsp-range-ratio \
         gsp-system-prompt-len gsp-zipf-alpha",
    ),
    (Tool::InferenceX, "random-num-workers use-chat-template"),
    (Tool::OldVllm, "endpoint-type"),
];

const SGLANG_VALUES: [(&str, &str); 2] = [
    ("--backend", "sglang-native sglang-oai sglang-oai-chat vllm-chat"),
    ("--dataset-name", "generated-shared-prefix random-ids"),
];

/// Their flag, and the one of ours that does the same.
const SYNONYMS: [(&str, &str); 3] = [
    ("--disable-stream", "--non-streaming"),
    ("--extra-request-body", "--extra-body"),
    ("--output-details", "--save-detailed"),
];

/// Without their dashes.
pub fn flags() -> impl Iterator<Item = &'static str> {
    FLAGS.into_iter().flat_map(|(_, flags)| flags.split(' '))
}

/// What a command line has of related tools, as it was spelled there.
#[derive(Clone, Debug, Default)]
pub struct Borrowed(Vec<(Tool, String)>);

impl Borrowed {
    /// Also puts our flags in the place of their synonyms.
    pub fn find(arguments: &mut [OsString]) -> Self {
        let mut found = Vec::new();
        let mut rest = arguments;
        while let [argument, later @ ..] = rest {
            let text = argument.to_str().unwrap_or_default();
            let (flag, attached) = text.split_at(text.find('=').unwrap_or(text.len()));
            let value = attached.strip_prefix('=').or_else(|| later.first()?.to_str());
            let item = owned(flag, value.unwrap_or_default());
            found.extend(item.filter(|item| !found.contains(item)));
            if let Some((_, ours)) = SYNONYMS.iter().find(|(theirs, _)| *theirs == flag) {
                *argument = [ours, attached].concat().into();
            }
            rest = later;
        }
        Self(found)
    }

    /// For a run without `--flavor`.
    pub fn notes(&self) -> impl Iterator<Item = String> {
        FLAGS.into_iter().filter_map(|(tool, _)| {
            let own = self.0.iter().filter(|(owner, _)| *owner == tool);
            let names = own.map(|(_, name)| name.as_str()).collect::<Vec<_>>().join(", ");
            let (origin, remedy) = match tool {
                Tool::Sglang => ("SGLang", "--flavor sglang gives them SGLang's"),
                Tool::InferenceX => ("InferenceX", "--flavor inferencex gives them InferenceX's"),
                Tool::OldVllm => {
                    ("older vLLM", "--flavor inferencex reads the ratio as vLLM did up to 0.9.0")
                }
            };
            (!names.is_empty()).then(|| {
                format!(
                    "This command has {names} from {origin}, but its other flags, such as \
                     --random-range-ratio, have the meanings and defaults of today's vLLM. {remedy}."
                )
            })
        })
    }
}

fn owned(flag: &str, value: &str) -> Option<(Tool, String)> {
    let lists = |list: &str, wanted: &str| list.split(' ').any(|item| item == wanted);
    let name = flag.strip_prefix("--")?;
    let by_name = FLAGS.iter().find(|(_, flags)| lists(flags, name));
    let by_value = SGLANG_VALUES.iter().any(|(own, values)| *own == flag && lists(values, value));
    (by_name.map(|(tool, _)| (*tool, flag.to_owned())))
        .or_else(|| by_value.then(|| (Tool::Sglang, format!("{flag} {value}"))))
}
