//! The probe's choice of loads, against a simulated server in virtual time.

use super::probe::{LENGTH_RANGE, ProbeLoad, Prober, probe};
use crate::metrics::{Figure, Metric, RunResult, Statistic};
use crate::record::{Nanos, Tokens};
use crate::studies::StudyError;

const BUDGET: f64 = 114.0;

/// Its times are in seconds. A request fails if it is too long, or if too many run at once.
struct Server {
    step: f64,
    per_stream: f64,
    per_prompt_token: f64,
    context: f64,
    most_streams: usize,
    spent: f64,
    loads: Vec<ProbeLoad>,
    failed_runs: usize,
}

fn gpu() -> Server {
    Server {
        step: 0.01,
        per_stream: 1e-4,
        per_prompt_token: 3e-5,
        context: f64::INFINITY,
        most_streams: usize::MAX,
        spent: 0.0,
        loads: Vec::new(),
        failed_runs: 0,
    }
}

fn longest(load: &ProbeLoad) -> f64 {
    load.prefix.as_f64() + (load.input + load.output).as_f64() * (1.0 + LENGTH_RANGE)
}

impl Prober for Server {
    fn send(&mut self, load: ProbeLoad) -> Result<Option<RunResult>, StudyError> {
        let (mut result, streams) = (RunResult::default(), load.concurrency as f64);
        let length = if load.duration.is_some() { longest(&load) } else { load.input.as_f64() };
        if length > self.context || load.concurrency > self.most_streams {
            (result.summary.counts.failed, self.failed_runs) = (5, self.failed_runs + 1);
            return Ok(Some(result));
        }
        let ttft = self.step + self.per_prompt_token * (load.input + load.prefix).as_f64();
        let tpot = self.step + self.per_stream * streams;
        let e2el = streams * (ttft - self.step) + tpot * load.output.as_f64();
        self.spent += e2el + load.duration.unwrap_or_default().as_secs_f64();
        self.loads.extend(load.duration.map(|_| load));
        result.summary.counts.completed = 100;
        let figure = |(metric, seconds): (Metric, f64)| {
            (Figure::Of(metric, Statistic::Mean), Some(seconds * 1e3))
        };
        result.summary.figures =
            [(Metric::Ttft, ttft), (Metric::Tpot, tpot), (Metric::E2el, e2el)].map(figure).into();
        Ok(Some(result))
    }

    fn time_left(&self) -> Nanos {
        Nanos::from_secs_f64((BUDGET - self.spent).max(0.0))
    }
}

fn probed(mut server: Server, context: Option<Tokens>) -> Server {
    probe(&mut server, context, Tokens::ZERO).unwrap();
    assert!((BUDGET / 2.0..BUDGET).contains(&server.spent), "{} s", server.spent);
    server
}

fn highest(server: &Server) -> usize {
    server.loads.iter().map(|load| load.concurrency).max().unwrap()
}

#[test]
fn a_probe_fits_its_time_on_a_gpu_and_on_a_slow_cpu() {
    assert_eq!(highest(&probed(gpu(), None)), 256);
    let cpu =
        probed(Server { step: 0.05, per_stream: 0.06, per_prompt_token: 0.01, ..gpu() }, None);
    assert!((4..64).contains(&highest(&cpu)), "{:?}", cpu.loads);
}

#[test]
fn a_probe_stays_within_the_context_length_whether_or_not_it_is_told() {
    let told = probed(Server { context: 2048.0, ..gpu() }, Some(Tokens(2048)));
    assert_eq!(told.failed_runs, 0);
    assert!(told.loads.iter().any(|load| longest(load) > 1500.0));
    let untold = probed(Server { context: 1500.0, ..gpu() }, None);
    assert_eq!((untold.failed_runs, highest(&untold)), (2, 256));
}

#[test]
fn a_probe_backs_off_when_requests_fail() {
    let server = probed(Server { most_streams: 20, ..gpu() }, None);
    assert!(server.failed_runs <= 2 && highest(&server) == 16, "{}", server.failed_runs);
}
