//! The `custom_audio` dataset: one WAV file, a folder of them, or a file of rows that name them.

use std::collections::HashMap;
use std::convert::identity;
use std::fs::File;
use std::io::Read;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};

use clap::Args;
use rand::seq::SliceRandom;
use serde::Serialize;

use super::{Dataset, FlagError, ImpliedBackend, Properties, Setup, inputs};
use crate::protocol::{Clip, Input, Prompt, compression_of};
use crate::record::values::{self, OutputLength, write};
use crate::record::{Lengths, Nanos, Tokens};
use crate::workload::files::{Drawn, Order, Pool, Row, Source, Wav, rows_wanted, unreadable};
use crate::workload::memory_budget::{self, GrowthCheck};
use crate::workload::{DatasetError, Demand, Purpose, Sample, Workload, WorkloadNote};

const AUDIO: &[&str] = &["audio", "audio_filepath", "audio_path"];
const OUTPUT: &[&str] = &["output_tokens"];
const ROW_OUTPUT: Tokens = Tokens(256);
const RULE: &str = "a clip must last from --asr-min-audio-len-sec to --asr-max-audio-len-sec";

/// The flags of `custom_audio`.
#[derive(Clone, Default, Args, Serialize)]
#[command(next_help_heading = "Dataset custom_audio")]
pub struct CustomAudioFlags {
    /// Leave out files that are shorter
    #[arg(long, value_name = "SECONDS", value_parser = values::seconds_or_zero)]
    #[serde(serialize_with = "write::seconds")]
    pub asr_min_audio_len_sec: Option<Nanos>,
    /// Leave out files that are longer
    #[arg(long, value_name = "SECONDS", value_parser = values::seconds)]
    #[serde(serialize_with = "write::seconds")]
    pub asr_max_audio_len_sec: Option<Nanos>,
}

#[derive(Clone, Debug)]
pub struct CustomAudio {
    path: PathBuf,
    /// The lengths of the clips that are used.
    spans: RangeInclusive<Nanos>,
    output: Option<OutputLength>,
    order: Order,
}

impl Dataset for CustomAudio {
    fn names() -> &'static [&'static str] {
        &["custom_audio"]
    }

    fn implied_backend(_: &str, _: Option<&Path>) -> Result<Option<ImpliedBackend>, DatasetError> {
        Ok(ImpliedBackend::named("openai-audio"))
    }

    fn new(setup: &mut Setup) -> Result<Self, FlagError> {
        let flags = &mut setup.flags.custom_audio;
        let shortest = flags.asr_min_audio_len_sec.take().unwrap_or(Nanos::ZERO);
        Ok(Self {
            spans: shortest..=flags.asr_max_audio_len_sec.take().unwrap_or(Nanos::MAX),
            path: setup.take_path()?,
            output: setup.take_custom_output_len(),
            order: setup.take_order(true),
        })
    }

    fn properties(&self) -> Properties {
        Properties { ignores_fresh_text: true, ..Properties::default() }
    }

    fn check_input(&self, input: Input) -> Result<(), DatasetError> {
        inputs::check_audio(input)
    }

    fn load(&self, demand: Demand<'_>) -> Result<Workload, DatasetError> {
        let mut reader =
            Reader { spec: self, clips: HashMap::new(), growth: GrowthCheck::default() };
        let mut pool = if self.path.is_dir() {
            reader.pool_of_files(files_in(&self.path)?, demand)?
        } else if is_sound(&self.path) {
            reader.pool_of_files(vec![self.path.clone()], demand)?
        } else {
            let source = Source::file(&self.path, AUDIO);
            Pool::draw(source, self.order, demand, RULE, |row| reader.sample_of_row(row))?
        };
        let spans = || pool.items.iter().filter_map(|it| Some(it.prompt.clip_length()?.span()));
        let spans = spans().min().unwrap_or_default()..=spans().max().unwrap_or_default();
        pool.notes.push(WorkloadNote::Clips { spans, are_noise: false });
        Ok(pool.workload(self.order, demand, identity))
    }
}

/// Makes samples of WAV files.
struct Reader<'a> {
    spec: &'a CustomAudio,
    /// The files that have been read. Each is held once, however many rows name it.
    clips: HashMap<PathBuf, Clip>,
    growth: GrowthCheck,
}

impl Reader<'_> {
    /// Returns `None` for a clip that is too short or too long.
    fn sample(&mut self, path: &Path, output: Tokens) -> Result<Option<Sample>, DatasetError> {
        let sample =
            |clip| Sample::new(Prompt::Audio(clip), Lengths { input: Tokens::ZERO, output });
        if let Some(clip) = self.clips.get(path) {
            return Ok(Some(sample(clip.clone())));
        }
        let error = |cause| DatasetError::Wav { path: path.display().to_string(), cause };
        let wav = Wav::open(path).map_err(error)?;
        if !self.spec.spans.contains(&wav.span) {
            return Ok(None);
        }
        let need = 2.0 * wav.bytes as f64;
        memory_budget::check(need, path.display(), "Lower --asr-max-audio-len-sec")?;
        self.growth.add(wav.bytes as usize, self.clips.len(), size_of::<Sample>())?;
        let clip = wav.read().map_err(error)?;
        self.clips.insert(path.to_owned(), clip.clone());
        Ok(Some(sample(clip)))
    }

    /// Makes a sample of each file. It has no output limit unless one is given, since a transcript that
    /// is cut short would make the server look faster.
    fn pool_of_files(
        &mut self,
        mut files: Vec<PathBuf>,
        demand: Demand<'_>,
    ) -> Result<Pool<Sample>, DatasetError> {
        let output = if let Some(OutputLength::Fixed(limit)) = self.spec.output {
            limit
        } else {
            Tokens::ZERO
        };
        if self.spec.order.shuffle {
            files.shuffle(&mut demand.seeds.rng(Purpose::Rows));
        }
        let (mut items, mut tried) = (Vec::new(), 0);
        for file in &files {
            if items.len() < rows_wanted(demand.wanted) {
                tried += 1;
                items.extend(self.sample(file, output)?);
            }
        }
        let path = self.spec.path.display().to_string();
        Pool::of(Drawn { items, tried, total: files.len() as u64, note: None }, path, demand, RULE)
    }

    fn sample_of_row(&mut self, row: &Row) -> Result<Option<Sample>, DatasetError> {
        let output = match self.spec.output {
            None => ROW_OUTPUT,
            Some(OutputLength::Fixed(limit)) => limit,
            Some(OutputLength::OfRow) => row.tokens(OUTPUT)?,
        };
        let audio = row.require(AUDIO)?;
        let named = audio.as_str().or(audio["path"].as_str());
        let named =
            Path::new(named.ok_or_else(|| row.wrong(AUDIO, "the path of a WAV file"))?.trim());
        // As in vLLM, the working folder comes first. Then the folder of the rows is tried.
        let beside =
            self.spec.path.parent().map(|folder| folder.join(named)).filter(|_| !named.exists());
        let path = beside.as_deref().unwrap_or(named);
        self.sample(path, output).map_err(|it| row.place.error(it.to_string()))
    }
}

/// Whether the file is audio in any format, and not a file of rows.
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

/// Lists the WAV files at any depth, sorted by path. Hidden files and links to folders are left out.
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
        return Err(DatasetError::NoWavFiles(top.display().to_string()));
    }
    Ok(files)
}
