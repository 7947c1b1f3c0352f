//! Reads AIPerf's `random_pool`. Each request merges one random row from each file.

use rand::seq::IndexedRandom;

use super::Loader;
use super::content::{Content, FIELDS};
use crate::record::{Lengths, Tokens};
use crate::workload::files::{self, Source};
use crate::workload::memory_budget::GrowthCheck;
use crate::workload::sessions::{Part, Script, Step};
use crate::workload::{DatasetError, Purpose, Ranges, Reuse, Sample, Workload};

/// The ideal cache stores every distinct prompt, and merging several files makes a great many. So
/// the cache is then cleared after this many.
const MAX_REMEMBERED_PROMPTS: u64 = 100_000;

pub(super) fn load(loader: &mut Loader<'_>) -> Result<Workload, DatasetError> {
    let Loader { spec, demand, .. } = *loader;
    let (path, part_builder, input) =
        (&spec.replay.path, loader.part_builder.clone(), demand.input);
    let paths = if path.is_dir() { files::json_files_in(path)? } else { vec![path.clone()] };
    let (mut pools, mut growth, extras) =
        (Vec::new(), GrowthCheck::default(), part_builder.extras(Default::default())?);
    let (mut least, mut most) = (extras.overhead, extras.overhead);
    let mut notes = Vec::new();
    for path in &paths {
        let (mut pool, mut lengths) = (Vec::new(), Vec::new());
        let of_file = Source::file(path, FIELDS).scan(&mut |build| {
            let row = build()?;
            loader.note_unused(&row, &[FIELDS, &["type"]]);
            let content = Content::of(&row, input)?;
            let parts = content.clone().parts("user", &part_builder, input)?;
            lengths.push(parts.iter().map(Part::tokens).sum::<Tokens>());
            let bytes = row.bytes() + content.media.iter().map(files::bytes_of).sum::<usize>();
            pool.push((content, parts));
            growth.add(2 * bytes, pool.len(), size_of::<Content>())
        })?;
        notes.extend(of_file);
        let rule = "a pool needs at least one row";
        let empty = || DatasetError::NoRows { path: path.display().to_string(), rows: 0, rule };
        least += lengths.iter().copied().min().ok_or_else(empty)?;
        most += lengths.into_iter().max().unwrap_or_default();
        pools.push(pool);
    }
    let (output, mut rng) =
        (spec.replay.output.unwrap_or_default(), demand.seeds.rng(Purpose::Rows));
    let ranges =
        Ranges { least: Lengths { input: least, output }, most: Lengths { input: most, output } };
    let samples = (0_u64..).map_while(move |number| {
        let drawn = Vec::from_iter(pools.iter().filter_map(|pool| pool.choose(&mut rng)));
        let parts = match drawn[..] {
            [(_, parts)] => parts.clone(),
            _ => {
                let texts = drawn.iter().flat_map(|(it, _)| it.texts.clone()).collect();
                let media = drawn.iter().flat_map(|(it, _)| it.media.clone()).collect();
                Content { texts, media }.parts("user", &part_builder, input).ok()?
            }
        };
        let starts_anew = number % MAX_REMEMBERED_PROMPTS == 0 && pools.len() > 1;
        let reuse = if starts_anew { Reuse::MessagesAfresh } else { Reuse::Messages };
        let steps = vec![Step::new(parts, output, extras.clone())];
        Some(Sample { reuse, ..Sample::playing(Script { steps, ..Script::default() }) })
    });
    Ok(Workload { notes, ..Workload::endless(samples, ranges) })
}
