//! Replaces a file so that readers see either the old content or all of the new.

use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use tempfile::NamedTempFile;

pub fn replace(
    path: &Path,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    if is_special(path) {
        return write_buffered(&File::options().append(true).open(path)?, write);
    }
    let path = fs::canonicalize(path).unwrap_or_else(|_| path.to_owned());
    let draft = draft_beside(&path)?;
    write_buffered(draft.as_file(), write)?;
    draft.persist(path).map(drop).map_err(|error| error.error)
}

/// Fails if [`replace`] would, short of a full disk. Leaves nothing behind.
pub fn check(path: &Path) -> io::Result<()> {
    match path {
        _ if path.is_dir() => Err(io::ErrorKind::IsADirectory.into()),
        _ if is_special(path) => Ok(()),
        _ => draft_beside(path).map(drop),
    }
}

pub fn write_buffered(
    file: &File,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    let mut out = BufWriter::with_capacity(64 << 10, file);
    write(&mut out)?;
    out.flush()
}

/// A pipe or a device, such as `/dev/stdout`, must be written and not renamed over.
fn is_special(path: &Path) -> bool {
    path.starts_with("/dev/fd")
        || path.starts_with("/dev/stdout")
        || (path.exists() && !path.is_file())
}

fn draft_beside(path: &Path) -> io::Result<NamedTempFile> {
    let folder = path.parent().filter(|parent| !parent.as_os_str().is_empty());
    // The umask narrows this, as for any new file.
    tempfile::Builder::new()
        .permissions(Permissions::from_mode(0o666))
        .tempfile_in(folder.unwrap_or(Path::new(".")))
}
