//! Reads a WAV file. It is sent unchanged, so only its header is parsed, to learn its duration.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek};
use std::path::Path;

use bytes::Bytes;
use hound::WavReader;

use crate::protocol::Clip;
use crate::record::{ClipLength, Nanos};
use crate::workload::error::WavError;

/// An open WAV file whose header has been read.
pub struct Wav {
    file: BufReader<File>,
    /// The file's size.
    pub bytes: u64,
    /// The sound's duration.
    pub span: Nanos,
}

impl Wav {
    pub fn open(path: &Path) -> Result<Self, WavError> {
        // Opening a pipe would wait for its writer.
        let about = path.metadata()?;
        if !about.is_file() {
            return Err(io::Error::other("it is no regular file").into());
        }
        let reader = WavReader::new(BufReader::new(File::open(path)?)).map_err(WavError::Format)?;
        let (format, frames, samples) = (reader.spec(), reader.duration(), reader.len());
        let mut file = reader.into_inner();
        let sound_bytes = u64::from(samples) * u64::from(format.bits_per_sample.div_ceil(8));
        if file.stream_position()? + sound_bytes > about.len() {
            return Err(WavError::CutShort);
        }
        if frames == 0 || format.sample_rate == 0 {
            return Err(WavError::Empty);
        }
        let span = Nanos::from_secs(frames.into()) / u64::from(format.sample_rate);
        Ok(Self { file, bytes: about.len(), span })
    }

    pub fn read(mut self) -> Result<Clip, WavError> {
        let mut wav = Vec::with_capacity(self.bytes as usize);
        self.file.rewind()?;
        self.file.take(self.bytes).read_to_end(&mut wav)?;
        let clip = Clip { wav: Bytes::from(wav), length: ClipLength::nearest(self.span) };
        clip.fits_in_form().then_some(clip).ok_or(WavError::HoldsBoundary)
    }
}
