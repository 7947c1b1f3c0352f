//! The `random-mm` dataset: random text, followed by JPEG images of noise. No two images are alike,
//! so a server's image cache cannot help.

use std::fmt;
use std::ops::RangeInclusive;
use std::sync::Arc;

use base64::Engine;
use clap::Args;
use jpeg_encoder::{ColorType, Encoder};
use rand::distr::weighted::WeightedIndex;
use rand::{Rng as _, RngExt};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::random::Random;
use super::random_lengths::RandomLengths;
use super::{Dataset, FlagError, Properties, Setup, inputs, take_value};
use crate::protocol::{Input, Message, Prompt};
use crate::record::Tokens;
use crate::record::values::{self, Tag, write};
use crate::workload::memory_budget::{self, COPIES};
use crate::workload::ranges::Spread;
use crate::workload::{DatasetError, Demand, Purpose, Rng, Words, Workload};

/// The JPEG quality. It is Pillow's default, which vLLM's images have.
const QUALITY: u8 = 75;
/// The size of noise at that quality, in base64.
const URL_BYTES_PER_PIXEL: f64 = 0.85;
/// The size of a JPEG's tables, and of the JSON around the image.
const BYTES_PER_IMAGE: f64 = 1500.0;
const MAX_SIDE: u16 = 16_384;

/// The flags of `random-mm`, besides those of generated text.
#[derive(Clone, Default, Args, Serialize)]
#[command(next_help_heading = "Datasets random, random-mm and random-rerank")]
pub struct ImageFlags {
    /// The mean number of images in a request
    #[arg(long, value_name = "N", default_value = "1", value_parser = values::whole::<u16>)]
    pub random_mm_base_items_per_request: Option<u16>,
    /// Draws the number of images within this share of its mean
    #[arg(long, value_name = "RATIO", default_value = "0", value_parser = values::share)]
    pub random_mm_num_mm_items_range_ratio: Option<f64>,
    /// The most images in a request
    #[arg(long, value_name = "JSON", default_value = "{'image':255}")]
    #[arg(value_parser = image_limit, group = Tag::Json)]
    pub random_mm_limit_mm_per_prompt: Option<ImageLimit>,
    /// (height, width, 1) and its weight
    #[arg(long, value_name = "SIZES", default_value = "{(256, 256, 1): 0.5, (720, 1280, 1): 0.5}")]
    #[arg(value_parser = buckets, group = Tag::Json)]
    #[serde(serialize_with = "write::text")]
    pub random_mm_bucket_config: Option<Buckets>,
}

#[derive(Clone, Debug)]
pub struct RandomImages {
    text: Random,
    /// The mean number of images in a request.
    mean_count: u64,
    range_ratio: f64,
    /// The most images in a request.
    most: u64,
    buckets: Vec<Bucket>,
}

impl RandomImages {
    /// Returns how many images a request may have, before `most` is applied.
    fn counts(&self) -> RangeInclusive<u64> {
        Spread::Around.range(Tokens(self.mean_count), self.range_ratio, 0)
    }
}

impl Dataset for RandomImages {
    fn names() -> &'static [&'static str] {
        &["random-mm"]
    }

    fn new(setup: &mut Setup) -> Result<Self, FlagError> {
        let text = Random::plain(RandomLengths::new(setup)?);
        setup.flags.common.enable_multimodal_chat = false;
        let flags = &mut setup.flags.random_mm;
        let dataset = Self {
            text,
            mean_count: take_value(&mut flags.random_mm_base_items_per_request).into(),
            range_ratio: take_value(&mut flags.random_mm_num_mm_items_range_ratio),
            most: take_value(&mut flags.random_mm_limit_mm_per_prompt).image.into(),
            buckets: take_value(&mut flags.random_mm_bucket_config).0,
        };
        let (least, most) = (*dataset.counts().start(), dataset.most);
        if dataset.buckets.is_empty() {
            Err(FlagError::new("no image size has any weight. Check --random-mm-bucket-config"))
        } else if least > most {
            Err(FlagError::new(format!(
                "each request is to have at least {least} images, but \
                 --random-mm-limit-mm-per-prompt allows {most}. Raise it"
            )))
        } else {
            Ok(dataset)
        }
    }

    fn properties(&self) -> Properties {
        self.text.properties()
    }

    fn check_input(&self, input: Input) -> Result<(), DatasetError> {
        match input {
            Input::Messages | Input::Audio => inputs::check_text(input),
            _ => inputs::refuse("the images of random-mm", "Use --backend openai-chat"),
        }
    }

    fn load(&self, demand: Demand<'_>) -> Result<Workload, DatasetError> {
        let sizes = WeightedIndex::new(self.buckets.iter().map(|bucket| bucket.weight))
            .map_err(|error| DatasetError::Image(error.to_string()))?;
        let counts = self.counts();
        let counts = self.most.min(*counts.start())..=self.most.min(*counts.end());
        let [mut shape, mut pixels] =
            [Purpose::ImageSizes, Purpose::Pixels].map(|p| demand.seeds.rng(p));
        let (buckets, texts) = (self.buckets.clone(), self.text.load(demand)?);
        let drawn = buckets.iter().filter(|_| *counts.end() > 0);
        let area =
            drawn.map(|size| f64::from(size.height) * f64::from(size.width)).fold(0.0, f64::max);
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
}

/// Returns an image as a data URL. Encoding fails only for a side of zero, which the flag refuses.
fn noise(&Bucket { height, width, .. }: &Bucket, rng: &mut Rng) -> Option<String> {
    let (mut pixels, mut jpeg) =
        (vec![0; usize::from(height) * usize::from(width) * 3], Vec::new());
    rng.fill_bytes(&mut pixels);
    Encoder::new(&mut jpeg, QUALITY).encode(&pixels, width, height, ColorType::Rgb).ok()?;
    let mut url = "data:image/jpeg;base64,".to_owned();
    base64::engine::general_purpose::STANDARD.encode_string(jpeg, &mut url);
    Some(url)
}

/// An image size, and how often it is drawn relative to the others.
#[derive(Clone, Copy, Debug)]
struct Bucket {
    height: u16,
    width: u16,
    weight: f64,
}

/// The value of `--random-mm-bucket-config`, which vLLM writes as a Python literal. Sizes without
/// any weight are left out.
#[derive(Clone, Default)]
pub struct Buckets(Vec<Bucket>);

impl fmt::Display for Buckets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let entry =
            |Bucket { height, width, weight }: &Bucket| format!("({height}, {width}, 1): {weight}");
        write!(f, "{{{}}}", self.0.iter().map(entry).collect::<Vec<_>>().join(", "))
    }
}

fn buckets(text: &str) -> Result<Buckets, String> {
    let expected = || {
        format!(
            "give sizes of 1 to {MAX_SIDE} pixels and their weights, such as '{{(256, 256, 1): 0.7, (720, 1280, 1): 0.3}}'"
        )
    };
    let plain: String =
        text.chars().filter(|c| !c.is_whitespace() && !"{}\"'".contains(*c)).collect();
    let entries = plain.strip_prefix('(').ok_or_else(expected)?.trim_end_matches(',').split(",(");
    let mut buckets = Vec::new();
    for entry in entries {
        let (bucket, frames) = bucket(entry).ok_or_else(expected)?;
        if bucket.weight > 0.0 && frames > 1 {
            return Err("video is not supported; give sizes of one frame, which are images".into());
        }
        buckets.extend((bucket.weight > 0.0).then_some(bucket));
    }
    Ok(Buckets(buckets))
}

/// Parses an entry such as `256,256,1):0.5` into its bucket and its number of frames.
fn bucket(entry: &str) -> Option<(Bucket, u16)> {
    let (size, weight) = entry.split_once("):")?;
    let number = |text: &str| text.parse().ok().filter(|number| (1..=MAX_SIDE).contains(number));
    let [height, width, frames] = size.split(',').map(number).collect::<Option<Vec<_>>>()?[..]
    else {
        return None;
    };
    let weight = weight.parse().ok().filter(|weight| (0.0..1e12).contains(weight))?;
    Some((Bucket { height, width, weight }, frames))
}

/// The value of `--random-mm-limit-mm-per-prompt`. Limits on other media are dropped, since only
/// images are sent.
#[derive(Clone, Copy, Default, Deserialize, Serialize)]
pub struct ImageLimit {
    image: u16,
}

fn image_limit(text: &str) -> Result<ImageLimit, String> {
    let limits = values::json_object(&text.replace('\'', "\"")).ok();
    let limit = limits.and_then(|limits| serde_json::from_value(limits.into()).ok());
    limit.ok_or_else(|| r#"give the most images in a request, such as '{"image": 3}'"#.to_owned())
}
