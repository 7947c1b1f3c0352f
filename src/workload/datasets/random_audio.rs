//! Clips of quiet noise, no two alike, so that no cache of a server's has met them.

use std::io::Cursor;

use hound::{SampleFormat, WavSpec, WavWriter};
use rand::RngExt;

use crate::protocol::{Clip, Prompt};
use crate::record::{ClipLength, Lengths, Tokens};
use crate::workload::error::DatasetError;
use crate::workload::memory_budget::{self, COPIES};
use crate::workload::note::WorkloadNote;
use crate::workload::ranges::Ranges;
use crate::workload::{Demand, Purpose, Rng, Sample, Seeds, Workload};

/// What speech models take, so that the server need not resample.
const FORMAT: WavSpec = WavSpec {
    channels: 1,
    sample_rate: 16_000,
    bits_per_sample: 16,
    sample_format: SampleFormat::Int,
};
/// Keeps the noise 24 dB below full scale.
const QUIETER_BITS: u32 = 4;

#[derive(Clone, Copy, Debug)]
pub struct RandomAudioSpec {
    pub length: ClipLength,
    pub output: Tokens,
}

pub fn load(spec: &RandomAudioSpec, demand: Demand<'_>) -> Result<Workload, DatasetError> {
    let (length, mut rng) = (spec.length, demand.seeds.rng(Purpose::Text));
    let what = format_args!("making clips of {}", length.span());
    memory_budget::check(
        f64::from(frames(length)) * 2.0 * COPIES,
        what,
        "Lower --random-audio-len-sec",
    )?;
    let lengths = Lengths { input: Tokens::ZERO, output: spec.output };
    let samples = std::iter::repeat_with(move || Sample::new(noise(length, &mut rng), lengths));
    let notes = vec![WorkloadNote::Clips { spans: length.span()..=length.span(), are_noise: true }];
    Ok(Workload { notes, ..Workload::endless(samples, Ranges::fixed(lengths)) })
}

/// Gives requests that are not measured a clip in place of their text, if there is a `length`.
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
