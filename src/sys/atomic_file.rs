//! Writes a file so that readers see either the old content or all of the new.

use std::fs::{self, File, Metadata, Permissions, TryLockError};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use tempfile::NamedTempFile;

/// As many as Linux follows.
const MOST_LINKS: usize = 40;
const LOCK_RETRY: Duration = Duration::from_millis(20);
/// An append holds its lock for less time than these take, and a growing file for longer.
const LOCK_TRIES: usize = 50;

/// A file's whole content, on disk beside its place but not yet in it.
pub struct Draft(NamedTempFile);

impl Draft {
    pub fn beside(
        path: &Path,
        write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> io::Result<Self> {
        let folder = path.parent().filter(|parent| !parent.as_os_str().is_empty());
        let earlier = path.metadata().ok();
        // The umask narrows the mode of a new file. A replacement is private until it has its own.
        let mode = if earlier.is_some() { 0o600 } else { 0o666 };
        let file = tempfile::Builder::new()
            .permissions(Permissions::from_mode(mode))
            .tempfile_in(folder.unwrap_or(Path::new(".")))?;
        earlier.iter().for_each(|earlier| copy_access(earlier, file.as_file()));
        write_buffered(file.as_file(), write)?;
        Ok(Self(file))
    }

    /// Comes back if the name is taken. Of several processes, only one gets a name.
    pub fn place_if_free(self, path: &Path) -> io::Result<Option<Self>> {
        match self.0.persist_noclobber(path) {
            Ok(_) => Ok(None),
            Err(failed) if failed.error.kind() == ErrorKind::AlreadyExists => {
                Ok(Some(Self(failed.file)))
            }
            // Some file systems have neither hard links nor an exclusive rename.
            Err(failed) if take_name(path)? => Ok(failed.file.persist(path).map(|_| None)?),
            Err(failed) => Ok(Some(Self(failed.file))),
        }
    }
}

/// Gives `file` the owner, group and mode of the file that it replaces, as far as this process may.
/// Some file systems have none of these, so a refusal is no error, and leaves the file private.
fn copy_access(earlier: &Metadata, file: &File) {
    let has_group = fchown(file, None, Some(earlier.gid())).is_ok();
    // Another group must not get the rights of the earlier one.
    let mask = if has_group { 0o777 } else { 0o707 };
    let _ = file.set_permissions(Permissions::from_mode(earlier.mode() & mask));
    let _ = fchown(file, Some(earlier.uid()), None);
}

/// Makes an empty file with the access of an `earlier` one. Its owner can write it in any case.
pub fn create_like(path: &Path, earlier: &Metadata) -> io::Result<()> {
    let file = File::options().write(true).create_new(true).mode(0o600).open(path)?;
    copy_access(earlier, &file);
    file.set_permissions(Permissions::from_mode(file.metadata()?.mode() | 0o200))
}

/// Makes an empty file, unless the name is taken.
pub fn take_name(path: &Path) -> io::Result<bool> {
    match File::create_new(path) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
        made => made.map(|_| true),
    }
}

pub fn replace(
    path: &Path,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    if is_stream(path) {
        return write_buffered(&open_stream(path)?, write);
    }
    let path = resolved(path);
    Draft::beside(&path, write)?.0.persist(path)?;
    Ok(())
}

/// A line that cannot be added whole is taken out again, so that the earlier ones stay readable.
pub fn append(path: &Path, line: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<()> {
    let file = File::options().create(true).append(true).open(path)?;
    if !await_lock(|| file.try_lock()) {
        return Err(io::Error::other("another process is writing it"));
    }
    let length = file.metadata()?.len();
    let separator = if length == 0 || ends_a_line(path, length - 1) { "" } else { "\n" };
    let written =
        write_buffered(&file, |out| out.write_all(separator.as_bytes()).and_then(|()| line(out)));
    written.inspect_err(|_| drop(file.set_len(length)))
}

fn ends_a_line(path: &Path, offset: u64) -> bool {
    let mut byte = [0];
    File::open(path).and_then(|file| file.read_exact_at(&mut byte, offset)).is_ok()
        && byte == *b"\n"
}

/// Whether another writer keeps `path` locked.
pub fn is_locked(path: &Path) -> bool {
    path.is_file() && File::open(path).is_ok_and(|file| !await_lock(|| file.try_lock_shared()))
}

/// A file system without locks grants them all.
fn await_lock(lock: impl Fn() -> Result<(), TryLockError>) -> bool {
    (0..LOCK_TRIES).any(|_| {
        let is_held = matches!(lock(), Err(TryLockError::WouldBlock));
        if is_held {
            std::thread::sleep(LOCK_RETRY);
        }
        !is_held
    })
}

/// Fails if [`replace`] would, short of a full disk. Leaves nothing behind.
pub fn check(path: &Path) -> io::Result<()> {
    match path {
        _ if path.is_dir() => Err(ErrorKind::IsADirectory.into()),
        _ if is_stream(path) => Ok(()),
        _ => Draft::beside(&resolved(path), |_| Ok(())).map(drop),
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

/// A name for a file that this process already has open.
pub fn is_descriptor(path: &Path) -> bool {
    ["/dev/fd", "/proc/self/fd", "/dev/stdout", "/dev/stderr"].iter().any(|at| path.starts_with(at))
}

/// A pipe or a device must be written, and not emptied or renamed over.
pub fn is_stream(path: &Path) -> bool {
    is_descriptor(path) || (path.exists() && !path.is_file() && !path.is_dir())
}

/// For a named pipe, this waits for a reader.
pub fn open_stream(path: &Path) -> io::Result<File> {
    // Opened anew, a redirected stream would have two positions, and overwrite itself.
    match path.to_str() {
        Some("/dev/stdout" | "/dev/fd/1") => Ok(io::stdout().as_fd().try_clone_to_owned()?.into()),
        Some("/dev/stderr" | "/dev/fd/2") => Ok(io::stderr().as_fd().try_clone_to_owned()?.into()),
        _ => File::options().append(true).open(path),
    }
}

/// Where `path` leads, through every link, whether or not that place and its folders exist yet.
pub fn resolved(path: &Path) -> PathBuf {
    fn follow(mut place: PathBuf, rest: &Path, links_left: &mut usize) -> PathBuf {
        for part in rest.components() {
            match part {
                Component::CurDir => continue,
                Component::ParentDir => _ = place.pop(),
                _ => place.push(part),
            }
            if let Some(target) = fs::read_link(&place).ok().filter(|_| *links_left > 0) {
                *links_left -= 1;
                place.pop();
                place = follow(place, &target, links_left);
            }
        }
        place
    }
    let whole = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
    follow(PathBuf::new(), &whole, &mut { MOST_LINKS })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_replacement_keeps_the_mode_of_the_earlier_file() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("result.json");
        for mode in [0o600, 0o640, 0o666] {
            fs::write(&path, "old").unwrap();
            fs::set_permissions(&path, Permissions::from_mode(mode)).unwrap();
            replace(&path, |out| out.write_all(b"new")).unwrap();
            assert_eq!(fs::read_to_string(&path).unwrap(), "new");
            assert_eq!(path.metadata().unwrap().mode() & 0o777, mode);
        }
    }
}
