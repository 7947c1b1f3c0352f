//! vLLM's datasets that tokenwire does not have, and their flags, each with the nearest thing.

use clap::Args;
use serde::Serialize;

use super::{DatasetUsageError, given};

pub const AUDIO: &str =
    "Audio goes only as parts of \"messages\", with --dataset-name custom and a chat backend";
pub const IMAGES: &str =
    "Put image_url parts in \"messages\" for --dataset-name custom, or use random-mm";
pub const BENCHES: &str = "--dataset-name hf --dataset-path FILE reads such rows, with --hf-output-len; \
    filter the file for one category";

/// By how a flag's name begins.
const ALTERNATIVES: [(&str, &str); 7] = [
    ("--custom", IMAGES),
    ("--spec", BENCHES),
    ("--speed", BENCHES),
    ("--asr", AUDIO),
    ("--blazedit", "Write the rows that you want as prompts, for --dataset-name custom"),
    ("--bfcl", "Write the rows that you want with messages and tools, for --dataset-name custom"),
    ("--multi-turn", "--random-prefix-len gives all conversations a shared start"),
];

#[derive(Args, Serialize)]
pub struct RefusedFlags {
    #[arg(long, hide = true)]
    custom_ensure_client_side_data: bool,
    #[arg(long, hide = true, num_args = 1..)]
    bfcl_categories: Option<Vec<String>>,
    #[arg(long, hide = true)]
    spec_bench_output_len: Option<String>,
    #[arg(long, hide = true)]
    spec_bench_category: Option<String>,
    #[arg(long, hide = true)]
    speed_bench_dataset_subset: Option<String>,
    #[arg(long, hide = true)]
    speed_bench_output_len: Option<String>,
    #[arg(long, hide = true)]
    speed_bench_category: Option<String>,
    #[arg(long, hide = true)]
    blazedit_min_distance: Option<String>,
    #[arg(long, hide = true)]
    blazedit_max_distance: Option<String>,
    #[arg(long, hide = true)]
    asr_min_audio_len_sec: Option<String>,
    #[arg(long, hide = true)]
    asr_max_audio_len_sec: Option<String>,
    #[arg(long, hide = true)]
    multi_turn_prefix_global_ratio: Option<String>,
    #[arg(long, hide = true)]
    multi_turn_prefix_conversation_ratio: Option<String>,
}

impl RefusedFlags {
    pub fn check(&self) -> Result<(), DatasetUsageError> {
        let refusal = |what: String| {
            let (_, instead) =
                ALTERNATIVES.into_iter().find(|(start, _)| what.starts_with(start))?;
            Some(DatasetUsageError::Refused { what, instead })
        };
        given(self).into_iter().find_map(refusal).map_or(Ok(()), Err)
    }
}
