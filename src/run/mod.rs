//! One run, from a [`Plan`] to a [`Summary`]: the only code that joins workload, engine and metrics.

mod capacity;
mod discover;
mod loops;
mod side;

use std::io;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use self::capacity::Capacity;
use self::discover::{Served, Server};
use self::loops::{Loops, Stretch};
use crate::engine::{Control, StampKeeper, TrustError};
use crate::failure::Failure;
use crate::metrics::{Aggregator, Observer, Setting, Summary};
use crate::plan::{Plan, TokenizerChoice};
use crate::record::{Lengths, Record};
use crate::sys;
use crate::units::{Nanos, Tokens};
use crate::wire::request::HeadTemplate;
use crate::workload::{
    Arrivals, DatasetError, Demand, Renderer, Tokenizer, TokenizerError, Wanted, Words, Workload,
    fillers,
};

#[derive(Debug, thiserror::Error)]
pub enum RunError {
    #[error("cannot reach {origin}: {}{}", .failure.message, discover::remedy(.failure))]
    Unreachable { origin: String, failure: Failure },
    #[error("cannot find out which model {origin} serves ({failure}). {}", discover::lookup_remedy(.failure))]
    NoModel { origin: String, failure: Failure },
    #[error(
        "{origin} was not ready within {waited}; its last failure was {failure}. Check the server, or raise --ready-check-timeout-sec"
    )]
    NotReady { origin: String, waited: Nanos, failure: Failure },
    #[error(
        "{wanted} connections need more open files than the limit of {limit} allows. Raise it with `ulimit -n`, or lower {flag}"
    )]
    FileLimit { wanted: usize, limit: usize, flag: &'static str },
    #[error(
        "{wanted} connections need more local ports than the {ports} that there are. Widen net.ipv4.ip_local_port_range, or lower {flag}"
    )]
    PortLimit { wanted: usize, ports: usize, flag: &'static str },
    #[error(transparent)]
    Trust(#[from] TrustError),
    #[error(transparent)]
    Tokenizer(#[from] TokenizerError),
    #[error(transparent)]
    Dataset(#[from] DatasetError),
    #[error("the event loop cannot work: {0}")]
    System(#[from] io::Error),
}

/// Why a run did not send all that it should have.
#[derive(Clone, Debug)]
pub enum Stop {
    Interrupted,
    /// Not one connection could be made.
    Unreachable(Failure),
    /// The first requests all failed in this way.
    Hopeless(Failure),
    /// A system call of the loop failed.
    Broken(String),
}

/// What a run found out about itself before it began.
#[derive(Clone, Debug)]
pub struct Facts {
    pub model_id: String,
    /// Absent when there is no tokenizer, which makes prompt lengths approximate.
    pub tokenizer_id: Option<String>,
    /// How many requests there are to send, if that is known.
    pub requests: Option<u64>,
    /// How many different prompts there are, if they can repeat.
    pub distinct_prompts: Option<u64>,
    pub shared_prefix: Tokens,
    pub pool_capacity: usize,
    pub notes: Vec<String>,
}

pub struct Outcome {
    pub facts: Facts,
    pub summary: Summary,
    pub stop: Option<Stop>,
    /// What went wrong around the measured requests.
    pub notes: Vec<String>,
}

/// A run whose server is known and whose dataset is loaded.
pub struct Run<'a> {
    pub facts: Facts,
    plan: &'a Plan,
    server: Server<'a>,
    renderer: Renderer,
    tokenizer: Option<Tokenizer>,
    workload: Workload,
    capacity: Capacity,
}

impl<'a> Run<'a> {
    /// Does all that can fail for a reason the user must mend, and waits for the server if asked.
    pub fn prepare(plan: &'a Plan) -> Result<Self, RunError> {
        let load = &plan.load;
        let by_rate = load.rate.zip(load.duration).map(|(rate, span)| rate.requests_in(span));
        let mut requests = load.requests.into_iter().chain(by_rate).min();
        let capacity = Capacity::reserve(load, requests, plan.loops.count)?;
        let mut server = Server::new(plan)?;
        let Served { name, model_id } = server.find_model()?;

        let mut notes = plan.notes.clone();
        let (tokenizer_id, tokenizer) =
            find_tokenizer(&plan.tokenizer, &model_id, &mut notes)?.unzip();
        let mut workload = plan.dataset.load(Demand {
            wanted: requests.map_or(Wanted::OpenEnded, Wanted::Count),
            tokenizer: tokenizer.as_ref(),
            seeds: plan.seeds,
            input: plan.dialect.input,
        })?;
        notes.append(&mut workload.notes);
        if let Some(distinct) = workload.distinct.filter(|_| !workload.may_repeat)
            && requests.is_none_or(|wanted| wanted > distinct)
        {
            notes.push(format!(
                "With --no-oversample, the rows drawn give only {distinct} requests."
            ));
            requests = Some(distinct);
        }

        let headers = &plan.target.headers;
        let renderer = Renderer {
            head: HeadTemplate::new(&http::Method::POST, &plan.path, headers),
            dialect: plan.dialect,
            model: name,
            options: plan.body.clone(),
            id_prefix: (!headers.contains_key("x-request-id"))
                .then(|| plan.request_id_prefix.clone()),
        };
        server.await_generation(&renderer)?;
        let facts = Facts {
            model_id,
            tokenizer_id,
            requests,
            distinct_prompts: workload.distinct,
            shared_prefix: Tokens::ZERO,
            pool_capacity: capacity.sockets,
            notes,
        };
        Ok(Self { facts, plan, server, renderer, tokenizer, workload, capacity })
    }

    /// Warms up and measures. Setting `interrupt` ends the run early, with what it has.
    pub fn execute(
        self,
        observer: &mut dyn Observer,
        interrupt: &Arc<AtomicBool>,
    ) -> Result<Outcome, RunError> {
        let Self { facts, plan, mut server, renderer, tokenizer, workload, capacity } = self;
        let load = &plan.load;
        let keeper = plan.policy.kernel_stamps.then(StampKeeper::start).and_then(Result::ok);
        let (control, mut notes) = (Control::new(Arc::clone(interrupt)), Vec::new());
        let mut samples = workload.samples.peekable();
        let first_lengths = samples.peek().map(|sample| sample.lengths).unwrap_or_default();
        let count = facts.requests.unwrap_or(u64::MAX);
        let arrivals =
            load.rate.map(|rate| Arrivals::new(rate, load.burstiness, count, plan.seeds));

        let count_tokens = |text: &str| tokenizer.as_ref()?.count(text).ok();
        let setting = Setting {
            selection: &plan.selection,
            count_tokens: &count_tokens,
            secrets: &plan.target.secrets,
            is_scheduled: load.rate.is_some(),
            first_due: arrivals.clone().and_then(|mut due| due.next()).unwrap_or_default(),
            pool_is_the_limit: load.max_concurrency.is_none(),
            expects_kernel_stamps: keeper.as_ref().is_some_and(|keeper| keeper.is_stamping),
            keeps_details: plan.output.save.as_ref().is_some_and(|save| save.detailed),
        };
        // Without a rate or a concurrency limit, every request is due at the start.
        let is_closed_loop = load.rate.is_none() && load.max_concurrency.is_some();
        let requests = renderer.clone().requests(samples, count, arrivals).map(|mut request| {
            request.due_after = request.due_after.or((!is_closed_loop).then_some(Nanos::ZERO));
            request
        });

        let reached = match server.config() {
            Ok(config) => Loops::connect(&config, &plan.loops, capacity.sockets, &control)?,
            Err(failure) => Err(failure),
        };
        let mut loops = match reached {
            Ok(loops) => loops,
            Err(failure) => {
                let summary = unreached(setting, first_lengths, &failure, observer);
                return Ok(Outcome {
                    facts,
                    summary,
                    stop: Some(Stop::Unreachable(failure)),
                    notes,
                });
            }
        };
        if load.warmups > 0 {
            let words = Words::of(tokenizer.as_ref()).or_else(|_| Words::of(None))?;
            let samples = fillers(words, first_lengths, plan.seeds);
            let warmups = renderer.labelled("warmup").requests(samples, load.warmups, None);
            let failures = loops.send_unmeasured(warmups, load.warmups, interrupt)?;
            notes.extend(failures.first().map(|first| {
                let first = plan.target.secrets.clean_message(&first.to_string());
                format!("{} warm-up requests failed, the first with {first}", failures.len())
            }));
        }
        notes.extend(load.profile.then(|| server.switch_profiler("/start_profile")).flatten());

        let stretch =
            Stretch { ahead: capacity.ahead, spares: capacity.spares, duration: load.duration };
        let (aggregator, stats, breakdown) =
            loops.run(requests, stretch, &control, |origin, records| {
                let mut aggregator = Aggregator::new(setting, origin);
                aggregator.drain(records, observer);
                aggregator
            })?;
        drop(loops);
        notes.extend(load.profile.then(|| server.switch_profiler("/stop_profile")).flatten());

        let summary = aggregator.conclude(&stats);
        let was_cut_short = summary.counts.failed < count;
        let hopeless = control.gave_up_on().filter(|_| was_cut_short).map(|failure| {
            let message = plan.target.secrets.clean_message(&failure.message);
            Stop::Hopeless(Failure { message, ..failure.clone() })
        });
        let stop = (breakdown.map(|error| Stop::Broken(error.to_string())))
            .or(control.is_interrupted().then_some(Stop::Interrupted))
            .or(hopeless);
        Ok(Outcome { facts, summary, stop, notes })
    }
}

/// The summary of a run whose first request found no server.
fn unreached(
    setting: Setting<'_>,
    asked: Lengths,
    failure: &Failure,
    observer: &mut dyn Observer,
) -> Summary {
    let now = sys::now();
    let mut record =
        Record { asked, end: now, failure: Some(failure.clone()), ..Record::default() };
    record.sending.due = now;
    let mut aggregator = Aggregator::new(setting, now);
    observer.handle_start(now);
    aggregator.add(record, observer);
    observer.handle_pause();
    aggregator.conclude(&Default::default())
}

fn find_tokenizer(
    choice: &TokenizerChoice,
    model: &str,
    notes: &mut Vec<String>,
) -> Result<Option<(String, Tokenizer)>, TokenizerError> {
    let load =
        |name: &str| Tokenizer::load(name).map(|tokenizer| Some((name.to_owned(), tokenizer)));
    let why = match choice {
        TokenizerChoice::Named(name) => return load(name),
        TokenizerChoice::OfModel if Tokenizer::may_exist_for(model) => match load(model) {
            Err(error) => format!(" The model's own could not be used: {error}."),
            found => return found,
        },
        TokenizerChoice::OfModel | TokenizerChoice::None => String::new(),
    };
    notes.push(format!(
        "There is no tokenizer, so prompt lengths are approximate and counts come from the server's \
         usage; --tokenizer makes lengths exact.{why}"
    ));
    Ok(None)
}
