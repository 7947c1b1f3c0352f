//! What only a related tool has. A command line that holds any of it was written for that tool, and
//! without `--flavor` its other flags may not mean what its author meant.

use crate::run::plan::{FlagNote, Tool};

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

/// Without their dashes.
pub fn flags() -> impl Iterator<Item = &'static str> {
    FLAGS.into_iter().flat_map(|(_, flags)| flags.split(' '))
}

/// What a command line has of related tools, as it was spelled there.
#[derive(Clone, Debug, Default)]
pub struct Borrowed(Vec<(Tool, String)>);

impl Borrowed {
    pub fn notice(&mut self, flag: &str, value: &str) {
        self.0.extend(owned(flag, value).filter(|item| !self.0.contains(item)));
    }

    /// For a run without `--flavor`.
    pub fn notes(&self) -> impl Iterator<Item = FlagNote> {
        FLAGS.into_iter().filter_map(|(tool, _)| {
            let own = self.0.iter().filter(|(owner, _)| *owner == tool);
            let flags: Vec<_> = own.map(|(_, name)| name.clone()).collect();
            (!flags.is_empty()).then_some(FlagNote::OtherToolsFlags { tool, flags })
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
