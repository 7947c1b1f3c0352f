//! The values of the `random-mm` flags, which vLLM writes as Python literals.

use std::fmt;

use crate::record::values;
use crate::workload::Bucket;

const MAX_SIDE: u16 = 16_384;

#[derive(Clone)]
pub struct Buckets(pub Vec<Bucket>);

impl Default for Buckets {
    fn default() -> Self {
        let sizes = [(256, 256), (720, 1280)];
        Self(sizes.map(|(height, width)| Bucket { height, width, weight: 0.5 }).into())
    }
}

impl fmt::Display for Buckets {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let entry =
            |Bucket { height, width, weight }: &Bucket| format!("({height}, {width}, 1): {weight}");
        write!(f, "{{{}}}", self.0.iter().map(entry).collect::<Vec<_>>().join(", "))
    }
}

pub fn buckets(text: &str) -> Result<Buckets, String> {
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
        match frames {
            _ if bucket.weight == 0.0 => {}
            1 => buckets.push(bucket),
            _ => {
                return Err(
                    "video is not supported; give sizes of one frame, which are images".to_owned()
                );
            }
        }
    }
    Ok(Buckets(buckets))
}

/// Reads `256,256,1):0.5`.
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

#[derive(Clone, Copy)]
pub struct MostImages(pub u16);

/// Limits on other media need no heed, since none is sent.
pub fn limit(text: &str) -> Result<MostImages, String> {
    let limits = values::json_object(&text.replace('\'', "\"")).ok();
    let limit = limits.and_then(|limits| limits.get("image")?.as_u64()?.try_into().ok());
    limit
        .map(MostImages)
        .ok_or_else(|| r#"give the most images in a request, such as '{"image": 3}'"#.to_owned())
}
