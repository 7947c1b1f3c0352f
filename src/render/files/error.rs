//! Why an output file cannot be written.

use std::io;
use std::path::PathBuf;

/// The flags that choose the result file's path, for error messages.
pub const RESULT_FLAGS: &str = "--result-dir and --result-filename";

/// Why an output failed. `flags` names the flags that chose the path, and `rescue` is the file in the
/// temporary folder that got the content instead.
#[derive(Debug, thiserror::Error)]
pub enum OutputError {
    #[error(
        "{} is named for two purposes{}, and one would overwrite the other. Give each a file of its own",
        path.display(),
        if path == other { String::new() } else { format!(" (see {})", other.display()) }
    )]
    Clash { path: PathBuf, other: PathBuf },
    #[error("another run is writing {}. Wait for it, or change {flags}", path.display())]
    InUse { path: PathBuf, flags: &'static str },
    #[error("interrupted while waiting for a pipe's reader")]
    Interrupted,
    #[error("cannot write {}: {cause}. What its reader missed is in {}", path.display(), rescue.display())]
    Undelivered { path: PathBuf, cause: io::Error, rescue: PathBuf },
    #[error("cannot write {}: {cause}. Check {flags}", path.display())]
    Unwritable { path: PathBuf, cause: io::Error, flags: &'static str },
    #[error("cannot write {}: {cause}. The result is in {} instead", path.display(), rescue.display())]
    Rescued { path: PathBuf, cause: io::Error, rescue: PathBuf },
    #[error(
        "{} was cut short: {cause}. {}", path.display(),
        rescue.as_ref().map_or(
            "It lacks the later requests, and the temporary folder had no room for them either. Free some space".to_owned(),
            |rescue| format!("A whole copy is in {}", rescue.display())
        )
    )]
    CutShort { path: PathBuf, cause: io::Error, rescue: Option<PathBuf> },
    #[error("{}", Vec::from_iter(.0.iter().map(Self::to_string)).join(". Also, "))]
    Several(Vec<Self>),
}

impl OutputError {
    /// Fails with every one of `errors`, so that no lost file hides another.
    pub fn check_all(errors: impl IntoIterator<Item = Self>) -> Result<(), Self> {
        match <[Self; 1]>::try_from(Vec::from_iter(errors)) {
            Ok([only]) => Err(only),
            Err(all) if all.is_empty() => Ok(()),
            Err(all) => Err(Self::Several(all)),
        }
    }

    /// Whether the given paths conflict with each other or with another run, which is a usage error.
    pub fn is_clash(&self) -> bool {
        matches!(self, Self::Clash { .. } | Self::InUse { .. })
    }
}
