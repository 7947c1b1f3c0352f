//! A file of lines that continues in a rescue file in the temporary folder once its own disk is full.

use std::fs::File;
use std::io::{self, ErrorKind, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use super::error::OutputError;
use super::output_file::rescue_file;

pub struct OverflowingFile {
    file: File,
    path: PathBuf,
    /// How many bytes the file has taken, and how many of those are whole lines.
    written: u64,
    whole_lines: u64,
    overflow: Option<Overflow>,
}

/// The state after a write to the file itself has failed.
struct Overflow {
    cause: io::Error,
    /// The rescue file, which holds the later bytes at their final offsets. The earlier bytes are copied in
    /// at the end, so that the run need not wait for that. `None` once this file has failed too.
    rescue: Option<NamedTempFile>,
}

impl OverflowingFile {
    pub fn new(file: File, path: &Path) -> Self {
        Self { file, path: path.to_owned(), written: 0, whole_lines: 0, overflow: None }
    }

    pub fn has_content(&self) -> bool {
        self.file.metadata().is_ok_and(|data| data.len() > 0)
    }

    /// Removes an earlier run's content, before the first write.
    pub fn clear(&self) -> io::Result<()> {
        self.file.set_len(0)
    }

    pub fn has_overflowed(&self) -> bool {
        self.overflow.is_some()
    }

    /// Makes the next write replace the last `bytes`, which end the last line.
    pub fn rewind(&mut self, bytes: usize) -> io::Result<()> {
        let back = SeekFrom::Current(-(bytes as i64));
        let position = match &mut self.overflow {
            None => self.file.seek(back)?,
            Some(Overflow { rescue: Some(rescue), .. }) => rescue.seek(back)?,
            Some(Overflow { rescue: None, .. }) => return Ok(()),
        };
        self.written = self.written.min(position);
        Ok(())
    }

    /// Fails if the file overflowed. The rescue file is then completed, and the file itself is cut after
    /// its last whole line.
    pub fn finish(self) -> Result<(), OutputError> {
        let Self { file, path, written, whole_lines, overflow } = self;
        let Some(Overflow { cause, rescue }) = overflow else { return Ok(()) };
        let complete = |mut rescue: NamedTempFile| {
            rescue.rewind()?;
            match io::copy(&mut File::open(&path)?.take(written), &mut rescue)? {
                copied if copied == written => Ok(rescue.keep()?.1),
                _ => Err(io::Error::from(ErrorKind::UnexpectedEof)),
            }
        };
        let rescue = rescue.and_then(|rescue| complete(rescue).ok());
        // Readers skip a last line that is cut, so a failure here loses nothing.
        let _ = file.set_len(whole_lines);
        Err(OutputError::CutShort { path, cause, rescue })
    }

    fn start_rescue(&self) -> io::Result<NamedTempFile> {
        let mut rescue = rescue_file(&self.path)?;
        rescue.seek(SeekFrom::Start(self.written))?;
        Ok(rescue)
    }
}

/// A write never fails; [`OverflowingFile::finish`] tells what became of the bytes.
impl Write for OverflowingFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if let Some(Overflow { rescue, .. }) = &mut self.overflow {
            rescue.take_if(|rescue| rescue.write_all(bytes).is_err());
            return Ok(bytes.len());
        }
        match self.file.write(bytes) {
            Ok(len) => {
                let line_end = memchr::memrchr(b'\n', &bytes[..len]);
                self.whole_lines =
                    line_end.map_or(self.whole_lines, |at| self.written + at as u64 + 1);
                self.written += len as u64;
                Ok(len)
            }
            Err(error) if error.kind() == ErrorKind::Interrupted => self.write(bytes),
            Err(cause) => {
                self.overflow = Some(Overflow { cause, rescue: self.start_rescue().ok() });
                self.write(bytes)
            }
        }
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn a_full_disk_leaves_whole_lines_and_a_whole_copy() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("r.jsonl");
        let mut file = OverflowingFile::new(File::create(&path).unwrap(), &path);
        file.write_all(b"one\ntwo\nth").unwrap();
        // A handle that cannot write stands in for the full disk.
        let writable = std::mem::replace(&mut file.file, File::open(&path).unwrap());
        file.write_all(b"ree\n").unwrap();
        file.file = writable;
        file.write_all(b"for\n").unwrap();
        file.rewind(2).unwrap();
        file.write_all(b"ur\n").unwrap();

        let Err(OutputError::CutShort { rescue: Some(rescue), .. }) = file.finish() else {
            panic!("no copy was kept");
        };
        assert_eq!(fs::read_to_string(&rescue).unwrap(), "one\ntwo\nthree\nfour\n");
        assert_eq!(fs::read_to_string(&path).unwrap(), "one\ntwo\n");
        fs::remove_file(rescue).unwrap();
    }
}
