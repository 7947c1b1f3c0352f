//! Recognises the files that other tools write beside their results, so that an error can name the result.

use std::io::Read;
use std::path::Path;

use crate::metrics::read_error::ReadError;
use crate::sys::text_file;

/// The length of the longest opening that is looked for, with some room.
const OPENING_BYTES: u64 = 64;

/// The error for `path`, which holds no result, if it is such a file. The user may have chosen the
/// file's name, so its first words count too.
pub fn side_file_error(path: &Path) -> Option<ReadError> {
    let (name, mut opening) = (path.file_name()?.to_str()?, Vec::new());
    // Opening a pipe for the second time could wait for ever.
    let text = path.is_file().then(|| text_file::open_text(path))?.ok()?;
    text.take(OPENING_BYTES).read_to_end(&mut opening).ok()?;
    let opens_with = |words: &str| opening.starts_with(words.as_bytes());
    let (tool, result) = if name.contains("_aiperf.json") || name.contains("_genai_perf.json") {
        return None;
    } else if name == "profile_export.json" || name.ends_with("_genai_perf.csv") {
        ("GenAI-Perf", "profile_export_genai_perf.json")
    } else if name.starts_with("profile_export")
        || name.starts_with("server_metrics_export")
        || ["Metric,avg,", r#"{"metadata":{"session_num""#].into_iter().any(opens_with)
    {
        ("AIPerf", "profile_export_aiperf.json")
    } else if ["benchmarks.csv", "benchmarks.html", "benchmarks.yaml"].contains(&name)
        || opens_with("Run Info,")
    {
        ("GuideLLM", "benchmarks.json")
    } else {
        return None;
    };
    Some(ReadError::SideFile { path: path.to_owned(), tool, result })
}
