//! Samples the servers' Prometheus metrics on a thread of its own, while a run goes on.

use std::thread;
use std::time::Duration;

use crossbeam_channel::{Receiver, RecvTimeoutError};
use http::Method;

use super::discover::Server;
use crate::metrics::{ServerFigures, ServerWatch};
use crate::model::Nanos;
use crate::run::plan::Plan;

const PERIOD: Duration = Duration::from_millis(500);
const PATIENCE: Nanos = Nanos::from_secs(10);

/// Trouble with the metrics never costs the run.
#[derive(Default)]
pub struct Sampled {
    pub figures: Option<ServerFigures>,
    pub trouble: Option<String>,
}

impl Sampled {
    fn unread(cause: &str) -> Self {
        let trouble = format!(
            "The server's metrics were not read: {cause}. Give --server-metrics their URL; llama.cpp needs --metrics."
        );
        Self { figures: None, trouble: Some(trouble) }
    }
}

pub struct Sampler<'a> {
    sources: Vec<(Server<'a>, &'a str)>,
    /// Absent when nothing is to be sampled.
    watch: Option<Result<ServerWatch, String>>,
}

impl<'a> Sampler<'a> {
    /// Reads the counters as they stand before the run.
    pub fn begin(plan: &'a Plan) -> Self {
        let sources = plan
            .server_metrics
            .iter()
            .map(|(target, path)| Server::new(plan, target).map(|server| (server, path.as_str())));
        let mut sampler = match sources.collect() {
            Ok(sources) => Self { sources, watch: None },
            Err(error) => return Self { sources: Vec::new(), watch: Some(Err(error.to_string())) },
        };
        if !sampler.sources.is_empty() {
            sampler.watch = Some(sampler.pages().map(|pages| ServerWatch::begin(&pages)));
        }
        sampler
    }

    pub fn during<T>(mut self, run: impl FnOnce() -> T) -> (T, Sampled) {
        let watch = match self.watch.take() {
            None => return (run(), Sampled::default()),
            Some(Ok(watch)) => watch,
            Some(Err(cause)) => return (run(), Sampled::unread(&cause)),
        };
        let (running, ended) = crossbeam_channel::bounded(0);
        thread::scope(|scope| {
            let sampling = thread::Builder::new()
                .name("sampler".to_owned())
                .spawn_scoped(scope, move || self.sample(watch, &ended));
            let ran = run();
            drop(running);
            let sampled = sampling.ok().and_then(|thread| thread.join().ok());
            let trouble = || Some("The thread for the server's metrics failed.".to_owned());
            (ran, sampled.unwrap_or_else(|| Sampled { figures: None, trouble: trouble() }))
        })
    }

    fn sample(mut self, mut watch: ServerWatch, ended: &Receiver<()>) -> Sampled {
        let mut missed = None;
        while ended.recv_timeout(PERIOD) == Err(RecvTimeoutError::Timeout) {
            match self.pages() {
                Ok(pages) => watch.handle_pages(&pages),
                Err(cause) => missed = Some(cause),
            }
        }
        let last = self.pages();
        let figures = watch.conclude(last.as_deref().ok());
        if figures.is_none() {
            let unknown = "it has no metric of vLLM, llama.cpp, SGLang or TGI";
            return Sampled::unread(last.err().as_deref().unwrap_or(unknown));
        }
        let trouble = last
            .err()
            .or(missed)
            .map(|cause| format!("Some samples of the server's metrics are missing: {cause}."));
        Sampled { figures, trouble }
    }

    fn pages(&mut self) -> Result<Vec<String>, String> {
        let page = |(server, path): &mut (Server<'_>, &str)| match server.call(
            &Method::GET,
            path,
            PATIENCE,
        ) {
            Ok(body) => Ok(String::from_utf8_lossy(&body).into_owned()),
            Err(failure) => {
                Err(format!("{} gave {}", server.target.origin(), server.cleaned(failure)))
            }
        };
        self.sources.iter_mut().map(page).collect()
    }
}
