//! Checks the settings of `ab`, and owns its files.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use super::Question;
use super::blocks::{Blocks, State, shared_workload};
use super::schedule::{Budget, Load};
use crate::analysis::Invocation;
use crate::analysis::compare::{self, Comparison, Sources, is_set_by_the_rate};
use crate::net::{Secrets, masked_url, redaction};
use crate::record::{self, Concern, Given, Notable};
use crate::render::files::Paths;
use crate::run::config::{Config, Configurable};
use crate::run::plan::{Plan, with_label};
use crate::run::{self, Listener, preview_text};
use crate::studies::clashes::refuse_clashes;
use crate::studies::ending::{claim_exports, early_end, publish, stamp};
use crate::studies::point_files::{PointFiles, move_aside};
use crate::studies::runner::FirstNotes;
use crate::studies::{Command, StudyConfig, StudyError};
use crate::sys;

/// The concurrency if no flag sets the load. A block cannot hold the thousand requests that `run` sends at once.
const USUAL_CONCURRENCY: usize = 8;

#[derive(Clone, Copy, Debug, strum::AsRefStr, thiserror::Error)]
#[strum(serialize_all = "snake_case")]
enum AbNote {
    #[error(
        "No flag sets the load, so {USUAL_CONCURRENCY} requests run at once. Give --max-concurrency or --request-rate."
    )]
    UsualConcurrency,
}

impl Notable for AbNote {}

/// An `ab` whose settings have been checked.
pub struct Ab {
    /// The settings that each side's blocks start from, and a plan of each.
    configs: [Config; 2],
    samples: [Plan; 2],
    question: Question,
    note: Option<AbNote>,
}

impl Ab {
    pub fn new(given: &StudyConfig) -> Result<Self, StudyError> {
        refuse_clashes(given)?;
        let (own, mut common) = (&given.own.ab, given.run.clone());
        let load = &mut common.load;
        let requests = load.num_prompts.take().and_then(|count| count.try_into().ok());
        let budget = Budget { time: load.duration.take(), requests };
        let has_load = load.max_concurrency.or(load.multi_turn_concurrency).is_some()
            || load.request_rate.is_some_and(f64::is_finite);
        if !has_load {
            load.max_concurrency = Some(USUAL_CONCURRENCY);
        }
        // The ramps of every block are left out anyway.
        load.warmup_overlap = false;
        common.report.leave_out_files();
        common.recording.disable_tqdm = true;

        let configs = own.sides(&common);
        let samples = [Plan::new(&configs[0])?, Plan::new(&configs[1])?];
        let clash = |flag, instead| Err(StudyError::Clash { flag, command: Command::Ab, instead });
        let load = match (samples[0].load.pace.rate(), samples[0].load.max_concurrency) {
            _ if samples[0].dataset.properties.is_timed => {
                return clash("self-timed", "It sets the load itself; add --no-self-timed");
            }
            (Some(rate), limit) => Load::Rate(rate, limit.map(|it| it as u64)),
            (None, slots) => Load::Slots(slots.unwrap_or(USUAL_CONCURRENCY) as u64),
        };
        if own.simultaneous && own.are_sides_alike() {
            return clash(
                "simultaneous",
                "A and B are the same server, which would get both loads",
            );
        }
        let tolerances = own.max_regression.clone();
        if matches!(load, Load::Rate(..))
            && tolerances.iter().any(|it| is_set_by_the_rate(it.figure))
        {
            let instead = "The rate would set the throughput that --max-regression limits; give --max-concurrency alone";
            return clash("request-rate", instead);
        }
        let question = Question { load, budget, tolerances, seed: samples[0].seeds.shape };
        Ok(Self {
            configs,
            samples,
            question,
            note: (!has_load).then_some(AbNote::UsualConcurrency),
        })
    }

    pub fn secrets(&self) -> Secrets {
        self.samples[0].secrets.clone().merged(&self.samples[1].secrets)
    }

    /// Shows what each side would get, for `--dry-run`.
    fn preview(&self, listener: &dyn Listener) -> Result<(), StudyError> {
        let first_notes = FirstNotes::to(listener);
        for (config, name) in self.configs.iter().zip(compare::SIDE_NAMES) {
            let mut config = config.clone();
            config.load.num_prompts = Some(self.question.load.warm_up().cast_signed());
            let plan =
                Plan { shared_workload: Some(shared_workload(&config)?), ..Plan::new(&config)? };
            let text = preview_text::text(&plan, &run::preview(&plan, &first_notes)?);
            listener.handle_answer(&format_args!("The warm-up of {name}:\n{text}\n"));
        }
        listener.handle_answer(
            &"Blocks of such requests follow. Their size depends on the servers' speed.\n",
        );
        Ok(())
    }

    pub fn run(
        self,
        given: &StudyConfig,
        interrupt: &Arc<AtomicBool>,
        listener: &dyn Listener,
    ) -> Result<(), StudyError> {
        if given.run.recording.dry_run {
            return self.preview(listener);
        }
        let (began, study, report) = (sys::now(), stamp(), &given.run.report);
        let mut paths = Paths::new(interrupt).reading(self.samples.iter().flat_map(run::inputs));
        let json =
            given.own.output.json.clone().or(report.result_path(&format!("ab-{study}.json")));
        let exports = claim_exports(&mut paths, &json, report)?;
        let folders = record_folders(&given.run, &study);
        let records = [0, 1].map(|side| Some(folders.as_ref()?[side].join("records.jsonl")));
        let earlier = PointFiles::at(records.iter().flatten()).existing("pair");
        for folder in move_aside(&Vec::from_iter(earlier.into_iter().map(|(_, path)| path)))? {
            listener
                .handle_progress(&format_args!("Moved earlier records to {}.", folder.display()));
        }
        self.note.iter().for_each(|note| listener.handle_note(&(*note).into()));

        let tolerances = &self.question.tolerances;
        let mut blocks = Blocks {
            configs: &self.configs,
            workloads: [shared_workload(&self.configs[0])?, shared_workload(&self.configs[1])?],
            tolerances,
            records,
            study,
            paths: &paths,
            is_simultaneous: given.own.ab.simultaneous,
            first_notes: FirstNotes::to(listener),
            began,
            state: State::default(),
        };
        let mut sides = <[compare::Side; 2]>::default();
        let ended = self.question.answer(&mut blocks, &mut sides, listener);
        if sides[0].runs().next().is_none() {
            return ended;
        }
        let names = folders.map(|both| both.map(|folder| folder.display().to_string()));
        if let Some([a, b]) = &names {
            listener.handle_progress(&format_args!("Saved the records to {a} and {b}"));
        }
        let has_success = sides.iter().all(compare::Side::has_success);
        let urls = given.own.ab.urls.each_ref().map(|url| masked_url(url));
        let comparison = Comparison::of(sides, tolerances)?;
        let mut findings =
            compare::findings(&comparison, Sources { names: urls.clone(), records: names });
        findings.kind = "ab";
        findings.verdict.extend(early_end(&ended));
        findings.verdict.extend((!has_success && tolerances.is_empty()).then(|| Concern {
            text: "no request of one side succeeded, so there is nothing to compare.".to_owned(),
            ..Concern::no_success()
        }));
        let spec = redaction::masked_settings(given.given(), &self.secrets());
        let command = Some(command_line(&urls, &spec));
        findings.invocation = Invocation { command, spec: Some(spec), partial: ended.is_err() };
        publish(&findings, exports, listener)?;
        ended?;
        Ok(run::check_verdict(&findings.verdict, &self.samples[0].output)?)
    }
}

/// The folders of each side's records. A device such as `/dev/null` asks for none.
fn record_folders(config: &Config, study: &str) -> Option<[PathBuf; 2]> {
    let folder = match &config.recording.records {
        Some(path) if with_label(path, "name") == *path => return None,
        // A config file that also serves `run` names a file.
        Some(path) if path.extension().is_some_and(|it| it == "jsonl") => path.with_extension(""),
        Some(path) => path.clone(),
        None => {
            config.report.result_dir.as_deref().unwrap_or(Path::new("")).join(format!("ab-{study}"))
        }
    };
    Some(["a", "b"].map(|side| folder.join(side)))
}

fn command_line(urls: &[String; 2], spec: &Given) -> String {
    let [a, b] = urls.each_ref().map(|url| shlex::try_quote(url).unwrap_or_default());
    record::command_line(format_args!("ab {a} {b}"), spec)
}
