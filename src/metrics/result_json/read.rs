//! Reads a result that vLLM, SGLang or any release of tokenwire wrote.

use std::io::Read;
use std::path::Path;

use super::document::{JsonObject, no_result};
use super::run_section::RunSection;
use super::stream::JsonObjects;
use crate::metrics::read_error::{ReadError, unreadable};
use crate::metrics::result::RunResult;
use crate::sys::text_file;

/// Returns the file's last result, and the number of results in the file.
pub fn read_result(path: &Path) -> Result<(RunResult, usize), ReadError> {
    read_text(text_file::open_text(path).map_err(unreadable(path))?, path)
}

/// Does the work of [`read_result`]. `path` is used only in error messages.
pub fn read_text(text: impl Read, path: &Path) -> Result<(RunResult, usize), ReadError> {
    let (last, count) = read_last(text, path)?;
    Ok((last.into_result(path)?, count))
}

/// Returns the last object of a file of results, and the number of objects in the file.
pub fn read_last(text: impl Read, path: &Path) -> Result<(JsonObject, usize), ReadError> {
    let JsonObjects { last, count, .. } = parse(text, path, false)?;
    if last.part("tokenwire").fields::<RunSection>().study.is_some() {
        let cause = "it holds a study's findings, whose runs are in the folder beside it";
        return Err(ReadError::bad_result(path, cause));
    }
    if last.other_tools_results(path)?.is_some() {
        return Err(ReadError::WithoutTokenTimes { path: path.to_owned() });
    }
    Ok((last, count))
}

/// Returns every result and every study's findings in the file.
pub fn read_objects(path: &Path) -> Result<Vec<JsonObject>, ReadError> {
    let text = text_file::open_text(path).map_err(unreadable(path))?;
    let JsonObjects { earlier, last, .. } = parse(text, path, true)?;
    Ok(earlier.into_iter().chain([last]).collect())
}

/// All documents but the last are dropped, unless `keeps_earlier` is set.
fn parse(text: impl Read, path: &Path, keeps_earlier: bool) -> Result<JsonObjects, ReadError> {
    JsonObjects::read(text, keeps_earlier).map_err(|error| match error.is_io() {
        true => unreadable(path)(error.into()),
        false => no_result(path, &error.to_string()),
    })
}
