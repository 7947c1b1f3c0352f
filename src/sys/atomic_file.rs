//! Writes a file so that readers see either the old content or all of the new.

use std::fs::{self, File, Metadata, Permissions, TryLockError};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, PermissionsExt, fchown};
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use tempfile::NamedTempFile;

/// The most symbolic links to follow in one path, which is also the limit of Linux.
const MAX_LINKS: usize = 40;
const LOCK_RETRY: Duration = Duration::from_millis(20);
/// The tries take a second in all. That outlasts the lock of an append, but not that of a file which a run
/// is still writing.
const LOCK_TRIES: usize = 50;

/// A file's whole content in a temporary file, ready to be renamed to its final path.
pub struct StagedFile(NamedTempFile);

impl StagedFile {
    /// Writes the content into the folder of `path`, with the access rights of any file that is there now.
    pub fn beside(
        path: &Path,
        write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
    ) -> io::Result<Self> {
        let folder = path.parent().filter(|parent| !parent.as_os_str().is_empty());
        let earlier = path.metadata().ok();
        // The umask narrows the mode of a new file. A replacement is private until it gets the old file's mode.
        let mode = if earlier.is_some() { 0o600 } else { 0o666 };
        let file = tempfile::Builder::new()
            .permissions(Permissions::from_mode(mode))
            .tempfile_in(folder.unwrap_or(Path::new(".")))?;
        earlier.iter().for_each(|earlier| copy_access(earlier, file.as_file()));
        write_buffered(file.as_file(), write)?;
        Ok(Self(file))
    }

    /// Renames the file to `path`, or returns it if that name is taken. If several processes try one name,
    /// only one of them gets it.
    pub fn persist_if_absent(self, path: &Path) -> io::Result<Option<Self>> {
        match self.0.persist_noclobber(path) {
            Ok(_) => Ok(None),
            Err(failed) if failed.error.kind() == ErrorKind::AlreadyExists => {
                Ok(Some(Self(failed.file)))
            }
            // Some file systems have neither hard links nor an exclusive rename.
            Err(failed) if create_if_absent(path)? => {
                Ok(failed.file.persist(path).map(|_| None)?)
            }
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

/// Creates an empty file with the owner, group and mode of an `earlier` one, but always writable by its owner.
pub fn create_like(path: &Path, earlier: &Metadata) -> io::Result<()> {
    let file = File::options().write(true).create_new(true).mode(0o600).open(path)?;
    copy_access(earlier, &file);
    file.set_permissions(Permissions::from_mode(file.metadata()?.mode() | 0o200))
}

/// Creates an empty file. Returns false if the name is taken.
pub fn create_if_absent(path: &Path) -> io::Result<bool> {
    match File::create_new(path) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
        made => made.map(|_| true),
    }
}

/// Replaces the file at `path` atomically, following symbolic links. A pipe or a device is simply written.
pub fn replace(
    path: &Path,
    write: impl FnOnce(&mut dyn Write) -> io::Result<()>,
) -> io::Result<()> {
    if is_stream(path) {
        return write_buffered(&open_stream(path)?, write);
    }
    let path = resolved(path);
    StagedFile::beside(&path, write)?.0.persist(path)?;
    Ok(())
}

/// Appends a line while holding a lock. A line that cannot be written whole is removed again, so that the
/// earlier ones stay readable.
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

/// Tries for a second to take a lock, and returns whether it did. On a file system without locks, this
/// always succeeds.
fn await_lock(lock: impl Fn() -> Result<(), TryLockError>) -> bool {
    (0..LOCK_TRIES).any(|_| {
        let is_held = matches!(lock(), Err(TryLockError::WouldBlock));
        if is_held {
            std::thread::sleep(LOCK_RETRY);
        }
        !is_held
    })
}

/// Fails if [`replace`] would fail for any reason other than a full disk. It leaves no file behind.
pub fn check(path: &Path) -> io::Result<()> {
    match path {
        _ if path.is_dir() => Err(ErrorKind::IsADirectory.into()),
        _ if is_stream(path) => Ok(()),
        _ => StagedFile::beside(&resolved(path), |_| Ok(())).map(drop),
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

/// Whether `path` names a file descriptor of this process, as `/dev/stdout` does.
pub fn is_descriptor(path: &Path) -> bool {
    ["/dev/fd", "/proc/self/fd", "/dev/stdout", "/dev/stderr"].iter().any(|at| path.starts_with(at))
}

/// Whether `path` is a pipe, a device or a descriptor, which must not be truncated or renamed over.
pub fn is_stream(path: &Path) -> bool {
    // The file is looked at once. Another writer may rename it between two looks, and it would then seem
    // to exist without being a file.
    is_descriptor(path) || path.metadata().is_ok_and(|it| !it.is_file() && !it.is_dir())
}

/// Opens a pipe or a device for writing. For a named pipe, this waits for a reader.
pub fn open_stream(path: &Path) -> io::Result<File> {
    // If standard output is redirected to a file, opening it again would give a second file position, and
    // the two writers would overwrite each other.
    match path.to_str() {
        Some("/dev/stdout" | "/dev/fd/1") => Ok(io::stdout().as_fd().try_clone_to_owned()?.into()),
        Some("/dev/stderr" | "/dev/fd/2") => Ok(io::stderr().as_fd().try_clone_to_owned()?.into()),
        _ => File::options().append(true).open(path),
    }
}

/// Returns the absolute path with all symbolic links resolved. Unlike `fs::canonicalize`, this also works
/// if the file or its folders do not exist yet.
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
    follow(PathBuf::new(), &whole, &mut { MAX_LINKS })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_that_is_being_renamed_is_never_taken_for_a_stream() {
        let folder = tempfile::tempdir().unwrap();
        let [path, aside] = ["r.json", "r-1.json"].map(|name| folder.path().join(name));
        fs::write(&path, "").unwrap();
        std::thread::scope(|scope| {
            let renaming = scope.spawn(|| {
                for _ in 0..5_000 {
                    fs::rename(&path, &aside).and_then(|()| fs::rename(&aside, &path)).unwrap();
                }
            });
            while !renaming.is_finished() {
                assert!(!is_stream(&path));
            }
        });
    }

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
