//! Collects the metrics beyond the main latencies: decode speed, tool calls, the server's timings
//! and audio.

use std::collections::BTreeMap;

use super::distribution::Distribution;
use crate::metrics::metric::Metric;
use crate::metrics::request::RequestFigures;
use crate::record::{Nanos, Record};

/// The samples of the metrics that rows do not hold.
#[derive(Default)]
pub struct ExtraSamples {
    /// The samples of each metric, in that metric's unit.
    samples: BTreeMap<Metric, Vec<f64>>,
    /// Nearly every reply has a decode speed, so these are kept in 4 bytes each.
    decode_speeds: Vec<f32>,
}

impl ExtraSamples {
    pub fn add(&mut self, record: &Record, figures: &RequestFigures) {
        self.decode_speeds.extend(figures.decode_speed.map(|speed| speed as f32));
        let (server, audio) = (record.reply.server_timings, figures.audio);
        let sound = audio.and_then(|audio| audio.sound);
        for (metric, sample) in [
            (Metric::FirstToolCall, figures.first_tool_call.map(Nanos::as_millis_f64)),
            (Metric::LastToolArgument, figures.last_tool_argument.map(Nanos::as_millis_f64)),
            (Metric::ServerQueueTime, server.queue.map(Nanos::as_millis_f64)),
            (Metric::ServerTtft, server.ttft.map(Nanos::as_millis_f64)),
            (Metric::ServerE2el, server.e2el.map(Nanos::as_millis_f64)),
            (Metric::AudioTtfp, audio.map(|audio| audio.ttfp.as_millis_f64())),
            (Metric::AudioRtf, audio.and_then(|audio| audio.real_time_factor())),
            (Metric::AudioDuration, sound.map(|sound| sound.duration.as_secs_f64())),
            (Metric::AudioUnderrun, sound.map(|sound| sound.underrun.as_secs_f64())),
        ] {
            if let Some(sample) = sample {
                self.samples.entry(metric).or_default().push(sample);
            }
        }
    }

    pub fn has(&self, metric: Metric) -> bool {
        self.samples.contains_key(&metric)
    }

    pub fn distribution(&self, metric: Metric, percents: &[f64]) -> Distribution<f64> {
        let samples = match metric {
            Metric::DecodeSpeed => self.decode_speeds.iter().copied().map(f64::from).collect(),
            _ => self.samples.get(&metric).cloned().unwrap_or_default(),
        };
        Distribution::of_numbers(samples, percents)
    }
}
