//! The file that holds a failing stream, for `--replay`.

use std::io::Read;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::stream::Stream;
use crate::record::{Nanos, digest};
use crate::render::SCHEMA;
use crate::render::files::{Earlier, OutputError, Paths, Written};
use crate::studies::StudyError;
use crate::sys::text_file::open_text;

const MAX_FILE_BYTES: u64 = 32 << 20;
const MAX_DURATION: Nanos = Nanos::from_secs(20);

#[derive(Serialize, Deserialize)]
struct SavedStream {
    schema: u32,
    stream: Stream,
}

/// Fails if no stream could be saved in `folder`, so that this is known before any is found.
pub fn check_folder(folder: &Path, paths: &Paths) -> Result<(), OutputError> {
    paths
        .clone()
        .claim(folder.join("conform-00000000.json"), "--result-dir", Earlier::Replaced)
        .map(drop)
}

/// The file is named after its content, so that finding a stream again makes no second file.
pub fn save(stream: &Stream, folder: &Path, paths: &Paths) -> Result<Written, OutputError> {
    let saved = SavedStream { schema: SCHEMA, stream: stream.clone() };
    let name = format!("conform-{:08x}.json", digest(format!("{stream:?}")) as u32);
    let file = paths.clone().claim(folder.join(name), "--result-dir", Earlier::Replaced)?;
    file.write(|out| Ok(serde_json::to_writer_pretty(out, &saved)?))
}

pub fn read(path: &Path) -> Result<Stream, StudyError> {
    let unusable = |cause: &dyn ToString| StudyError::NoSavedStream {
        path: PathBuf::from(path),
        cause: cause.to_string(),
    };
    let mut text = Vec::new();
    let read =
        open_text(path).and_then(|file| file.take(MAX_FILE_BYTES + 1).read_to_end(&mut text));
    if read.map_err(|error| unusable(&error))? as u64 > MAX_FILE_BYTES {
        return Err(unusable(&format!("it has over {} MiB", MAX_FILE_BYTES >> 20)));
    }
    let SavedStream { schema, stream } =
        serde_json::from_slice(&text).map_err(|error| unusable(&error))?;
    if schema > SCHEMA {
        return Err(unusable(&"a later release of tokenwire wrote it"));
    }
    if stream.writes(false).iter().map(|write| write.pause()).sum::<Nanos>() > MAX_DURATION {
        return Err(unusable(&format!("it would take over {MAX_DURATION} to play")));
    }
    Ok(stream)
}
