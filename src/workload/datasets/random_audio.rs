//! The `random-audio` dataset: clips of quiet noise. No two are alike, so no cache can help.

use std::io::Cursor;
use std::path::Path;

use clap::Args;
use hound::{SampleFormat, WavSpec, WavWriter};
use rand::RngExt;
use serde::Serialize;

use super::random_lengths::DEFAULT_OUTPUT;
use super::{
    Dataset, DatasetFlags, FlagError, ImpliedBackend, Properties, Setup, inputs, take_value,
};
use crate::protocol::{Clip, Input, Prompt};
use crate::record::values::{self, write};
use crate::record::{ClipLength, Lengths, Nanos, Tokens};
use crate::workload::memory_budget::{self, COPIES};
use crate::workload::{
    DatasetError, Demand, Purpose, Ranges, Rng, Sample, Seeds, Workload, WorkloadNote,
};

/// The format that speech models take, so that the server need not resample.
const FORMAT: WavSpec = WavSpec {
    channels: 1,
    sample_rate: 16_000,
    bits_per_sample: 16,
    sample_format: SampleFormat::Int,
};
/// Keeps the noise 24 dB below full scale.
const QUIETER_BITS: u32 = 4;

/// The flags of `random-audio`.
#[derive(Clone, Default, Args, Serialize)]
#[command(next_help_heading = "Dataset random-audio")]
pub struct RandomAudioFlags {
    /// The length of a generated clip
    #[arg(long, value_name = "SECONDS", default_value = "10", value_parser = values::clip_seconds)]
    #[serde(serialize_with = "write::seconds")]
    pub random_audio_len_sec: Option<Nanos>,
}

#[derive(Clone, Copy, Debug)]
pub struct RandomAudio {
    length: ClipLength,
    output: Tokens,
}

impl Dataset for RandomAudio {
    fn names() -> &'static [&'static str] {
        &["random-audio"]
    }

    fn implied_backend(_: &str, _: Option<&Path>) -> Result<Option<ImpliedBackend>, DatasetError> {
        Ok(ImpliedBackend::named("openai-audio"))
    }

    fn new(setup: &mut Setup) -> Result<Self, FlagError> {
        let DatasetFlags { common, random, random_audio: flags, .. } = &mut setup.flags;
        let length = ClipLength::nearest(take_value(&mut flags.random_audio_len_sec));
        let output = common.take_output_len_or(&mut random.random_output_len);
        Ok(Self { length, output: output.unwrap_or(DEFAULT_OUTPUT) })
    }

    fn properties(&self) -> Properties {
        Properties { ignores_fresh_text: true, ..Properties::default() }
    }

    fn check_input(&self, input: Input) -> Result<(), DatasetError> {
        inputs::check_audio(input)
    }

    fn load(&self, demand: Demand<'_>) -> Result<Workload, DatasetError> {
        let (length, mut rng) = (self.length, demand.seeds.rng(Purpose::Text));
        let what = format_args!("making clips of {}", length.span());
        let need = f64::from(frames(length)) * 2.0 * COPIES;
        memory_budget::check(need, what, "Lower --random-audio-len-sec")?;
        let lengths = Lengths { input: Tokens::ZERO, output: self.output };
        let samples = std::iter::repeat_with(move || Sample::new(noise(length, &mut rng), lengths));
        let notes =
            vec![WorkloadNote::Clips { spans: length.span()..=length.span(), are_noise: true }];
        Ok(Workload { notes, ..Workload::endless(samples, Ranges::fixed(lengths)) })
    }
}

/// Replaces the text of unmeasured requests with a clip of `length`, if that is given.
pub fn with_clips(
    fillers: impl Iterator<Item = Sample> + Send,
    length: Option<ClipLength>,
    seeds: Seeds,
) -> impl Iterator<Item = Sample> + Send {
    let mut rng = seeds.rng(Purpose::Fillers);
    fillers.map(move |sample| match length {
        Some(length) => Sample { prompt: noise(length, &mut rng), ..sample },
        None => sample,
    })
}

fn frames(length: ClipLength) -> u32 {
    // A WAV file holds 4 GiB at most.
    ((length.span().as_secs_f64() * f64::from(FORMAT.sample_rate)).round() as u32).min(1 << 30)
}

fn noise(length: ClipLength, rng: &mut Rng) -> Prompt {
    let frames = frames(length);
    let mut file = Cursor::new(Vec::with_capacity(frames as usize * 2 + 64));
    // A plain format and an in-memory writer leave nothing that can fail.
    let _ = WavWriter::new(&mut file, FORMAT).and_then(|mut wav| {
        let mut samples = wav.get_i16_writer(frames);
        (0..frames).for_each(|_| samples.write_sample(rng.random::<i16>() >> QUIETER_BITS));
        samples.flush()?;
        wav.finalize()
    });
    Prompt::Audio(Clip { wav: file.into_inner().into(), length })
}
