//! The `random-mm` dataset: random text, followed by JPEG images of noise. No two images are alike,
//! so a server's image cache cannot help.

use std::ops::RangeInclusive;
use std::sync::Arc;

use base64::Engine;
use jpeg_encoder::{ColorType, Encoder};
use rand::distr::weighted::WeightedIndex;
use rand::{Rng as _, RngExt};
use serde_json::{Value, json};

use super::random::{self, RandomSpec};
use crate::protocol::{Message, Prompt};
use crate::record::Tokens;
use crate::workload::error::DatasetError;
use crate::workload::memory_budget::{self, COPIES};
use crate::workload::ranges::Spread;
use crate::workload::synthetic::Words;
use crate::workload::{Demand, Purpose, Rng, Workload};

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Bucket {
    pub height: u16,
    pub width: u16,
    pub weight: f64,
}

/// Pillow's default, which vLLM's images have.
const QUALITY: u8 = 75;
/// Of noise at that quality, in base64.
const URL_BYTES_PER_PIXEL: f64 = 0.85;
/// A JPEG's tables, and the JSON around it.
const BYTES_PER_IMAGE: f64 = 1500.0;

#[derive(Clone, Debug)]
pub struct ImageSpec {
    pub mean_count: u64,
    pub range_ratio: f64,
    pub most: u64,
    pub buckets: Vec<Bucket>,
}

impl ImageSpec {
    /// How many images a request may have, before the limit.
    pub fn counts(&self) -> RangeInclusive<u64> {
        Spread::Around.range(Tokens(self.mean_count), self.range_ratio, 0)
    }
}

pub fn load(
    text: &RandomSpec,
    spec: &ImageSpec,
    demand: Demand<'_>,
) -> Result<Workload, DatasetError> {
    let sizes = WeightedIndex::new(spec.buckets.iter().map(|bucket| bucket.weight))
        .map_err(|error| DatasetError::Image(error.to_string()))?;
    let counts = spec.counts();
    let counts = spec.most.min(*counts.start())..=spec.most.min(*counts.end());
    let [mut shape, mut pixels] =
        [Purpose::ImageSizes, Purpose::Pixels].map(|p| demand.seeds.rng(p));
    let (buckets, texts) = (spec.buckets.clone(), random::load(text, demand)?);
    let drawn = buckets.iter().filter(|bucket| bucket.weight > 0.0 && *counts.end() > 0);
    let area = drawn.map(|size| f64::from(size.height) * f64::from(size.width)).fold(0.0, f64::max);
    let (count, tokens) = (*counts.end(), texts.ranges.most.input);
    let request = count as f64 * (area * URL_BYTES_PER_PIXEL + BYTES_PER_IMAGE)
        + tokens.as_f64() * Words::of(demand.tokenizer)?.mean_bytes();
    memory_budget::check(
        request * COPIES + area * 3.0,
        format_args!(
            "{} and {count} images of {area} pixels",
            memory_budget::prompts(tokens.as_f64())
        ),
        "Lower --random-mm-base-items-per-request, the sizes in --random-mm-bucket-config, or --random-input-len",
    )?;
    let samples = texts.samples.map_while(move |mut sample| {
        let Prompt::Text(text) = &sample.prompt else { return None };
        // Synthetic words need no unescaping.
        let words = String::from_utf8(text.runs.concat()).ok()?;
        let mut content = vec![json!({"type": "text", "text": words})];
        for _ in 0..shape.random_range(counts.clone()) {
            let mut part = json!({"type": "image_url"});
            part["image_url"]["url"] =
                noise(buckets.get(shape.sample(&sizes))?, &mut pixels)?.into();
            content.push(part);
        }
        let mut message = json!({"role": "user"});
        message["content"] = Value::Array(content);
        sample.prompt = Prompt::Messages(vec![Message::Json(Arc::new(message))]);
        Some(sample)
    });
    Ok(Workload { samples: Box::new(samples), ..texts })
}

/// A data URL. Encoding fails only for a side of zero, which the flag refuses.
fn noise(&Bucket { height, width, .. }: &Bucket, rng: &mut Rng) -> Option<String> {
    let (mut pixels, mut jpeg) =
        (vec![0; usize::from(height) * usize::from(width) * 3], Vec::new());
    rng.fill_bytes(&mut pixels);
    Encoder::new(&mut jpeg, QUALITY).encode(&pixels, width, height, ColorType::Rgb).ok()?;
    let mut url = "data:image/jpeg;base64,".to_owned();
    base64::engine::general_purpose::STANDARD.encode_string(jpeg, &mut url);
    Some(url)
}
