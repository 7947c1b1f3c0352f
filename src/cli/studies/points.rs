//! Runs a study's points as `tokenwire run` would, keeps their results, and writes its findings.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use crate::cli::Error;
use crate::cli::terminal::{interrupt_flag, show, tell, tell_notes, tell_saved};
use crate::cli::words::Words;
use crate::formats::{Earlier, Findings, OutputFile, Paths, read_result, vllm_date};
use crate::metrics::Observer;
use crate::model::{Figure, Metric, Note, Statistic};
use crate::model::{Stop, digest};
use crate::run::plan::Plan;
use crate::run::{self, Caller, Listener, RunError, Verdict};
use crate::spec::{Output, Save};
use crate::study::{Measured, Point, Runner, findings};
use crate::sys;

/// These write a file for each point, whose name goes before the extension.
const FILES_OF_POINTS: [&str; 2] = ["records", "hdr-log"];

pub(super) struct Points {
    /// Without the flags that name the study's own files.
    words: Words,
    output: Output,
    command: String,
    html: Option<OutputFile>,
    /// The JSON and the CSV. Without them no point is kept either.
    tables: Option<[OutputFile; 2]>,
    /// Begins the name of each point's file. A point whose file is whole is not run again.
    pub stamp: String,
    /// Which figures each result must hold.
    figures: Vec<Figure>,
    /// Given by the user, who then wants the same text from the same command.
    text_seed: Option<u64>,
    serial: u64,
    interrupt: Arc<AtomicBool>,
    pub paths: Paths,
    told: Told,
    verdict: Verdict,
}

/// Tells each note once.
#[derive(Default)]
struct Told(HashSet<String>);

impl Listener for Told {
    fn handle_note(&mut self, note: &Note) {
        tell_notes(self.0.insert(note.to_string()).then_some(note));
    }
}

/// A study as the user gave it.
pub struct Given {
    pub name: &'static str,
    /// The flags of `run`.
    pub run: Words,
    /// Those and the study's own.
    pub all: Words,
}

impl Points {
    /// `words` is a sample point. Checks every file that the study will write.
    pub fn open(given: &Given, mut words: Words, always_saves: bool) -> Result<Self, Error> {
        super::refuse(
            &words,
            &["dry-run"],
            given.name,
            "Try one of its points with `tokenwire run --dry-run`",
        )?;
        super::refuse(
            &words,
            &["distributed", "shard", "start-at"],
            given.name,
            "Start `tokenwire run` on each machine, once for each point",
        )?;
        let saves =
            ["save-result", "append-result", "save-detailed", "result-dir", "result-filename"];
        if always_saves || saves.iter().any(|flag| words.has(flag)) {
            words.switch_on("save-result");
        }
        let plan = words.plan()?;
        run::check_paths(&plan, &Paths::default())?;
        let interrupt = interrupt_flag()?;
        let mut paths = Paths::new(&interrupt).reading(run::inputs(&plan));
        let tables = plan.output.save.as_ref().map(|save| {
            let json = save
                .folder
                .join(save.file_name.clone().unwrap_or(format!("{}.json", given.name).into()));
            let csv = Some(json.with_extension("csv"))
                .filter(|csv| *csv != json)
                .unwrap_or(json.with_added_extension("csv"));
            let earlier =
                if save.file_name.is_some() { Earlier::Replaced } else { Earlier::MovedAside };
            Ok::<_, Error>([
                paths
                    .claim_result(json, if save.append { Earlier::AppendedTo } else { earlier })?,
                paths.claim_result(csv, earlier)?,
            ])
        });
        let tables = tables.transpose()?;
        let html = paths.claim_given(plan.output.html.as_ref(), "--html")?;
        // The points write this one, and the first of them may not be kept.
        plan.output
            .collection
            .iter()
            .try_for_each(|lines| paths.clone().add_output(&lines.path))?;
        for flag in saves.into_iter().chain(["html"]).filter(|flag| *flag != "save-detailed") {
            words.take(flag);
        }
        words.switch_on("fresh-text");
        let p99 = |metric| Figure::Of(metric, Statistic::Percentile(99.0));
        Ok(Self {
            text_seed: (words.has("seed") || words.has("text-seed")).then_some(plan.seeds.text),
            words,
            command: given.all.command(given.name, &plan.secrets),
            html,
            tables,
            stamp: format!("{}-{:04x}", vllm_date(sys::wall_time()), rand::random::<u16>()),
            figures: if always_saves {
                [Metric::Ttft, Metric::Tpot, Metric::E2el].map(p99).into()
            } else {
                Vec::new()
            },
            output: plan.output,
            serial: 0,
            interrupt,
            paths,
            told: Told::default(),
            verdict: Verdict::default(),
        })
    }

    /// Takes up the study of `stamp`. A point that was cut short has had its text cached.
    pub fn resume(&mut self, stamp: String) {
        (self.stamp, self.text_seed) = (stamp, None);
    }

    /// Where the points' results go.
    pub fn folder(&self) -> Option<PathBuf> {
        let [json, _] = self.tables.as_ref()?;
        Some(json.path.with_file_name(format!("{}-points", json.path.file_stem()?.display())))
    }

    pub fn plan(&self, point: &Point) -> Result<Plan, Error> {
        let mut words = self.words.clone();
        point.settings.iter().for_each(|(flag, value)| words.set(flag, value));
        if let Some(seed) = self.text_seed {
            words.set("text-seed", (digest((seed, self.serial)) as u32).to_string());
        }
        for flag in FILES_OF_POINTS {
            match &point.name {
                Some(name) => words.add_to_file_name(flag, name),
                None => drop(words.take(flag)),
            }
        }
        if point.name.is_none() {
            words.take("output-file");
        }
        let detailed = words.take("save-detailed").is_some();
        let mut plan = words.plan()?;
        let file_name =
            point.name.as_ref().map(|name| format!("{}-{name}.json", self.stamp).into());
        plan.output.save = self.folder().filter(|_| file_name.is_some()).map(|folder| Save {
            folder,
            file_name,
            detailed,
            append: false,
        });
        plan.output.collection.iter_mut().for_each(|collection| collection.detailed = detailed);
        self.figures.iter().for_each(|figure| plan.selection.include(*figure));
        Ok(plan)
    }

    /// Writes the findings even if the study `ended` badly.
    pub fn finish(self, mut findings: Findings, ended: Result<(), Error>) -> Result<(), Error> {
        if findings.is_empty() {
            return ended;
        }
        (findings.command, findings.is_partial) = (Some(self.command), ended.is_err());
        findings.keep_notes(|note| !self.told.0.iter().any(|told| note.ends_with(told)));
        let tables = self.tables.into_iter().flat_map(|[json, csv]| {
            [json.write(|out| findings.write_json(out)), csv.write(|out| findings.write_csv(out))]
        });
        let written: Vec<_> = tables
            .chain(self.html.map(|html| html.write(|out| findings.page().write(out))))
            .collect();
        show(&findings);
        written.iter().flatten().for_each(|path| tell_saved("the findings", path));
        written.into_iter().try_for_each(|file| file.map(drop))?;
        ended?;
        let is_client_limited = findings.is_client_limited();
        Ok(Verdict { is_client_limited, ..self.verdict }.conclude(&self.output)?)
    }

    fn run(&mut self, plan: &Plan, observer: &mut dyn Observer) -> Result<Measured, Error> {
        let caller = Caller {
            interrupt: Arc::clone(&self.interrupt),
            listener: Some(&mut self.told),
            observer: Some(observer),
            peers: None,
            paths: Some(&self.paths),
        };
        let finished = run::run(plan, caller)?;
        // A point that the server refuses is a finding, unless it is the first.
        if !(self.verdict.has_success && matches!(finished.result.stop, Some(Stop::Hopeless(_)))) {
            finished.check_stop()?;
        }
        Ok(Measured {
            file: finished.result_file().map(PathBuf::from),
            result: finished.result.without_requests(),
        })
    }
}

impl Runner for Points {
    type Error = Error;

    fn measure(&mut self, point: &Point, observer: &mut dyn Observer) -> Result<Measured, Error> {
        if self.interrupt.load(Relaxed) {
            return Err(RunError::Interrupted.into());
        }
        self.serial += 1;
        let plan = self.plan(point)?;
        let earlier = plan.output.save.as_ref().and_then(finished);
        let when = if earlier.is_some() { ", measured earlier" } else { "" };
        let measured = earlier.map_or_else(|| self.run(&plan, observer), Ok)?;
        if let Some(name) = &point.name {
            let flags = findings::flags(&point.settings);
            tell(format_args!("{name} ({flags}){when}: {}", findings::progress(&measured.result)));
            self.verdict.add(&measured.result, &self.output.assertions, Some(name));
        }
        Ok(measured)
    }
}

fn finished(save: &Save) -> Option<Measured> {
    let file = save.folder.join(save.file_name.as_ref()?);
    let (result, _) = read_result(&file).ok().filter(|(result, _)| !result.is_partial())?;
    let result = result.without_requests();
    Some(Measured { result, file: Some(file) })
}
