//! Recognises the flags that only a related benchmark tool has. A command line that holds one was
//! written for that tool, so without `--flavor` its other flags may not mean what its author meant.

/// A related benchmark tool.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display)]
pub enum Tool {
    #[strum(to_string = "SGLang")]
    Sglang,
    InferenceX,
    #[strum(to_string = "older vLLM")]
    OldVllm,
}

impl Tool {
    /// Says how to give a command's flags the meanings that they have in this tool.
    pub fn remedy(self) -> &'static str {
        match self {
            Self::Sglang => "--flavor sglang gives them SGLang's",
            Self::InferenceX => "--flavor inferencex gives them InferenceX's",
            Self::OldVllm => "--flavor inferencex reads the ratio as vLLM did up to 0.9.0",
        }
    }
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

/// Flags that vLLM has too, with the values that only SGLang has.
const SGLANG_VALUES: [(&str, &str); 2] = [
    ("--backend", "sglang-native sglang-oai sglang-oai-chat vllm-chat"),
    ("--dataset-name", "generated-shared-prefix random-ids"),
];

/// The flags of related tools that a command holds, as they were spelled.
#[derive(Clone, Debug, Default)]
pub struct ForeignFlags(Vec<(Tool, String)>);

impl ForeignFlags {
    /// Remembers the flag if only a related tool has it, or its value.
    pub fn notice(&mut self, flag: &str, value: &str) {
        self.0.extend(owner_of(flag, value).filter(|item| !self.0.contains(item)));
    }

    /// Returns each tool of which the command has flags, with those flags.
    pub fn by_tool(&self) -> impl Iterator<Item = (Tool, Vec<String>)> {
        FLAGS.into_iter().filter_map(|(tool, _)| {
            let own = self.0.iter().filter(|(owner, _)| *owner == tool);
            let flags: Vec<_> = own.map(|(_, name)| name.clone()).collect();
            (!flags.is_empty()).then_some((tool, flags))
        })
    }
}

fn owner_of(flag: &str, value: &str) -> Option<(Tool, String)> {
    let lists = |list: &str, wanted: &str| list.split(' ').any(|item| item == wanted);
    let name = flag.strip_prefix("--")?;
    let by_name = FLAGS.iter().find(|(_, flags)| lists(flags, name));
    let by_value = SGLANG_VALUES.iter().any(|(own, values)| *own == flag && lists(values, value));
    (by_name.map(|(tool, _)| (*tool, flag.to_owned())))
        .or_else(|| by_value.then(|| (Tool::Sglang, format!("{flag} {value}"))))
}
