//! A user's own WAV files: one, a folder of them, or those that the rows of vLLM's `custom_audio` name.

use std::collections::HashMap;
use std::convert::identity;
use std::fs::File;
use std::io::Read;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use rand::seq::SliceRandom;

use crate::protocol::{Clip, Prompt, compression_of};
use crate::record::values::OutputLength;
use crate::record::{Lengths, Nanos, Tokens};
use crate::workload::error::DatasetError;
use crate::workload::files::{
    Drawn, Order, Pool, Row, Source, Wav, WavError, rows_wanted, unreadable,
};
use crate::workload::memory_budget::{self, Growth};
use crate::workload::note::WorkloadNote;
use crate::workload::{Demand, Purpose, Sample, Workload};

const AUDIO: &[&str] = &["audio", "audio_filepath", "audio_path"];
const OUTPUT: &[&str] = &["output_tokens"];
const ROW_OUTPUT: Tokens = Tokens(256);
const RULE: &str = "a clip must last from --asr-min-audio-len-sec to --asr-max-audio-len-sec";

#[derive(Clone, Debug)]
pub struct CustomAudioSpec {
    pub path: PathBuf,
    pub spans: RangeInclusive<Nanos>,
    pub output: Option<OutputLength>,
    pub order: Order,
}

pub fn load(spec: &CustomAudioSpec, demand: Demand<'_>) -> Result<Workload, DatasetError> {
    let mut shelf = Shelf { spans: &spec.spans, clips: HashMap::new(), growth: Growth::default() };
    let mut pool = if spec.path.is_dir() {
        of_files(files_in(&spec.path)?, spec, &mut shelf, demand)?
    } else if is_sound(&spec.path) {
        of_files(vec![spec.path.clone()], spec, &mut shelf, demand)?
    } else {
        Pool::draw(Source::file(&spec.path, AUDIO), spec.order, demand, RULE, |row| {
            of_row(row, spec, &mut shelf)
        })?
    };
    let spans = || pool.items.iter().filter_map(|it| Some(it.prompt.clip_length()?.span()));
    let spans = spans().min().unwrap_or_default()..=spans().max().unwrap_or_default();
    pool.notes.push(WorkloadNote::Clips { spans, are_noise: false });
    Ok(pool.workload(spec.order, demand, identity))
}

/// The files that have been read. Each is held once, however many rows name it.
struct Shelf<'a> {
    spans: &'a RangeInclusive<Nanos>,
    clips: HashMap<PathBuf, Clip>,
    growth: Growth,
}

impl Shelf<'_> {
    /// Nothing for a clip that is too short or too long.
    fn sample(&mut self, path: &Path, output: Tokens) -> Result<Option<Sample>, DatasetError> {
        let sample =
            |clip| Sample::new(Prompt::Audio(clip), Lengths { input: Tokens::ZERO, output });
        if let Some(clip) = self.clips.get(path) {
            return Ok(Some(sample(clip.clone())));
        }
        let error = |cause: WavError| DatasetError::Wav { path: path.display().to_string(), cause };
        let wav = Wav::open(path).map_err(error)?;
        if !self.spans.contains(&wav.span) {
            return Ok(None);
        }
        memory_budget::check(
            2.0 * wav.bytes as f64,
            path.display(),
            "Lower --asr-max-audio-len-sec",
        )?;
        self.growth.add(wav.bytes as usize, self.clips.len(), size_of::<Sample>())?;
        let clip = wav.read().map_err(error)?;
        self.clips.insert(path.to_owned(), clip.clone());
        Ok(Some(sample(clip)))
    }
}

/// Whether it is audio of any kind, and so no file of rows.
fn is_sound(path: &Path) -> bool {
    let mut start = Vec::new();
    let is_read = path.is_file()
        && File::open(path).and_then(|file| file.take(16).read_to_end(&mut start)).is_ok();
    is_read
        && (start.starts_with(b"RIFF") || compression_of(&start).is_some() || is_named_wav(path))
}

fn is_named_wav(path: &Path) -> bool {
    path.extension().is_some_and(|ending| ending.eq_ignore_ascii_case("wav"))
}

/// At any depth, in the order of their paths. Hidden files, and links to folders, are left out.
fn files_in(top: &Path) -> Result<Vec<PathBuf>, DatasetError> {
    let (mut folders, mut files) = (vec![top.to_owned()], Vec::new());
    while let Some(folder) = folders.pop() {
        for entry in folder.read_dir().map_err(|cause| unreadable(&folder, cause))? {
            let entry = entry.map_err(|cause| unreadable(&folder, cause))?;
            match entry.path() {
                _ if entry.file_name().as_encoded_bytes().starts_with(b".") => {}
                path if entry.file_type().is_ok_and(|kind| kind.is_dir()) => folders.push(path),
                path if is_named_wav(&path) => files.push(path),
                _ => {}
            }
        }
    }
    files.sort();
    if files.is_empty() {
        Err(DatasetError::NoWavFiles(top.display().to_string()))
    } else {
        Ok(files)
    }
}

/// Without a limit unless one is given, since a transcript that is cut short flatters the server.
fn of_files(
    mut files: Vec<PathBuf>,
    spec: &CustomAudioSpec,
    shelf: &mut Shelf<'_>,
    demand: Demand<'_>,
) -> Result<Pool<Sample>, DatasetError> {
    let output =
        if let Some(OutputLength::Fixed(limit)) = spec.output { limit } else { Tokens::ZERO };
    if spec.order.shuffle {
        files.shuffle(&mut demand.seeds.rng(Purpose::Rows));
    }
    let (mut items, mut tried) = (Vec::new(), 0);
    for file in &files {
        if items.len() < rows_wanted(demand.wanted) {
            tried += 1;
            items.extend(shelf.sample(file, output)?);
        }
    }
    let path = spec.path.display().to_string();
    Pool::of(Drawn { items, tried, total: files.len() as u64, note: None }, path, demand, RULE)
}

fn of_row(
    row: &Row,
    spec: &CustomAudioSpec,
    shelf: &mut Shelf<'_>,
) -> Result<Option<Sample>, DatasetError> {
    let output = match spec.output {
        None => ROW_OUTPUT,
        Some(OutputLength::Fixed(limit)) => limit,
        Some(OutputLength::OfRow) => row.tokens(OUTPUT)?,
    };
    let audio = row.require(AUDIO)?;
    let named = audio.as_str().or(audio["path"].as_str());
    let named = Path::new(named.ok_or_else(|| row.wrong(AUDIO, "the path of a WAV file"))?.trim());
    // vLLM looks in the working folder.
    let beside = spec.path.parent().map(|folder| folder.join(named)).filter(|_| !named.exists());
    shelf
        .sample(beside.as_deref().unwrap_or(named), output)
        .map_err(|it| row.place.error(it.to_string()))
}
