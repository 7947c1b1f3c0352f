//! What is asked of the server around a run: its address, its model, its readiness, its profiler.

use std::borrow::Cow;
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::Arc;

use http::Method;
use serde::Deserialize;

use super::RunError;
use super::loops::Loops;
use crate::engine::{Config, Control};
use crate::formats::hint_for;
use crate::model::{Failure, FailureKind, Instant, Lengths, Nanos, Slice, Tokens};
use crate::net::{Route, Target, TlsClient, Tunnel};
use crate::run::plan::Plan;
use crate::sys;
use crate::wire::request::HeadTemplate;
use crate::workload::{Renderer, Seeds, Words, fillers};

const LOOKUP_PATIENCE: Nanos = Nanos::from_secs(30);
/// Stopping a profiler writes its whole trace before the server answers.
const PROFILER_PATIENCE: Nanos = Nanos::from_secs(1800);
const READY_RETRY: Nanos = Nanos::from_millis(500);
const UNNAMED: &str = "unknown";
/// The Responses API refuses a lower output limit.
const PROBE: Lengths = Lengths { input: Tokens(8), output: Tokens(16) };

pub struct Served {
    /// What requests call the model.
    pub name: String,
    /// What names its tokenizer and its results.
    pub model_id: String,
}

#[derive(Deserialize)]
struct ModelList {
    data: Vec<Model>,
}

#[derive(Deserialize)]
struct Model {
    id: String,
    root: Option<String>,
}

pub struct Server<'a> {
    pub target: &'a Target,
    plan: &'a Plan,
    tls: Option<TlsClient>,
    addresses: Vec<SocketAddr>,
    /// How long the ready check may still take.
    patience: Option<Nanos>,
}

impl<'a> Server<'a> {
    pub fn new(plan: &'a Plan, target: &'a Target) -> Result<Self, RunError> {
        let tls = target.is_tls.then(|| TlsClient::new(&target.host, &plan.trust)).transpose()?;
        Ok(Self { target, plan, tls, addresses: Vec::new(), patience: plan.load.ready_timeout })
    }

    pub fn config(&mut self) -> Result<Config, Failure> {
        let (target, Plan { dialect, policy, .. }) = (self.target, self.plan);
        if self.addresses.is_empty() {
            let first_hop = target
                .proxy
                .as_ref()
                .map_or((&target.host, target.port), |proxy| (&proxy.host, proxy.port));
            let found = (first_hop.0.as_str(), first_hop.1).to_socket_addrs();
            self.addresses =
                found.map_err(|error| Failure::new(FailureKind::Connect, error))?.collect();
        }
        let host = if target.host.contains(':') {
            format!("[{}]", target.host)
        } else {
            target.host.clone()
        };
        let proxy = target.proxy.as_ref().filter(|_| target.is_tls);
        let route = Route {
            tunnel: proxy.map(|proxy| {
                Tunnel::new(&format!("{host}:{}", target.port), proxy.authorization().as_deref())
            }),
            addresses: self.addresses.clone(),
            tls: self.tls.clone(),
        };
        Ok(Config { route, dialect, policy: *policy })
    }

    pub fn find_model(&mut self) -> Result<Served, RunError> {
        let plan = self.plan;
        let served = |name: &String, model_id: &String| Served {
            name: plan.served_model_name.as_ref().unwrap_or(name).clone(),
            model_id: model_id.clone(),
        };
        let is_unknowable = plan.output.dry_run || !plan.dialect.names_model;
        if let Some(model) = plan.model.clone().or(is_unknowable.then(|| UNNAMED.to_owned())) {
            return Ok(served(&model, &model));
        }
        let path = self.target.usual_path("/v1/models");
        let model = self.persist(|server, patience| {
            let body = server.call(&Method::GET, &path, patience.min(LOOKUP_PATIENCE));
            let first = |body: Vec<u8>| {
                serde_json::from_slice::<ModelList>(&body).ok()?.data.into_iter().next()
            };
            let none = || Failure::new(FailureKind::Malformed, "the reply lists no model");
            Ok(body.and_then(|body| first(body).ok_or_else(none)))
        })?;
        let origin = self.target.origin();
        match model {
            Ok(Model { id, root }) => Ok(served(&id, root.as_ref().unwrap_or(&id))),
            Err(failure) if matches!(failure.kind(), FailureKind::Connect | FailureKind::Tls) => {
                Err(RunError::Unreachable { origin, failure })
            }
            Err(failure) => Err(RunError::NoModel { origin, failure }),
        }
    }

    pub fn head(&self) -> HeadTemplate {
        self.target.head(&Method::POST, &self.target.endpoint)
    }

    /// If the user asked for a ready check, sends a small request until one succeeds.
    pub fn await_generation(&mut self, renderer: &Renderer) -> Result<(), RunError> {
        if self.patience.is_none() || self.plan.output.dry_run {
            return Ok(());
        }
        let seeds = Seeds { text: !self.plan.seeds.text, ..self.plan.seeds };
        let mut samples = fillers(Words::of(None)?, PROBE, seeds);
        let renderer = Renderer {
            heads: vec![self.head()],
            slice: Slice::WHOLE,
            ..renderer.labelled("ready")
        };
        let probed = self.persist(|server, patience| {
            let mut config = match server.config() {
                Ok(config) => config,
                Err(failure) => return Ok(Err(failure)),
            };
            let timeouts = &mut config.policy.timeouts;
            (timeouts.connect, timeouts.total) =
                (timeouts.connect.min(patience), timeouts.total.min(patience));
            let never = Arc::default();
            let probe = renderer.clone().requests(samples.by_ref(), 1, None);
            let control = Control::new(Arc::clone(&never));
            Ok(match Loops::connect(&[config], &server.plan.loops, 1, &control)? {
                Ok(mut loops) => loops.send_unmeasured(probe, 1, &never)?.pop().map_or(Ok(()), Err),
                Err((_, failure)) => Err(failure),
            })
        })?;
        probed.map_err(|failure| RunError::Unreachable { origin: self.target.origin(), failure })
    }

    /// Returns a note if the server would not do it.
    pub fn switch_profiler(&mut self, path: &str) -> Option<String> {
        let failure =
            self.call(&Method::POST, &self.target.root_path(path), PROFILER_PATIENCE).err()?;
        let failure = self.cleaned(failure);
        Some(format!("{path} failed ({failure}). Start the server with its profiler enabled."))
    }

    pub fn call(
        &mut self,
        method: &Method,
        path: &str,
        patience: Nanos,
    ) -> Result<Vec<u8>, Failure> {
        let head = self.target.head(method, path);
        self.config()?.route.call(&head, self.plan.policy.timeouts.connect, patience)
    }

    /// Makes one attempt, or under a ready check as many as its time allows. A TLS failure ends it
    /// at once, since waiting does not mend a certificate.
    fn persist<T>(
        &mut self,
        mut attempt: impl FnMut(&mut Self, Nanos) -> Result<Result<T, Failure>, RunError>,
    ) -> Result<Result<T, Failure>, RunError> {
        let deadline = self.patience.map_or(Instant::NEVER, |patience| sys::now() + patience);
        loop {
            let result = attempt(self, (deadline - sys::now()).max(READY_RETRY))?;
            let left = deadline - sys::now();
            self.patience = self.patience.map(|_| left);
            match (result.map_err(|failure| self.cleaned(failure)), self.plan.load.ready_timeout) {
                (Err(failure), Some(waited)) if left == Nanos::ZERO => {
                    return Err(RunError::NotReady {
                        origin: self.target.origin(),
                        waited,
                        failure,
                    });
                }
                (Err(failure), Some(_)) if failure.kind() != FailureKind::Tls => {
                    std::thread::sleep(READY_RETRY.min(left).into());
                }
                (result, _) => return Ok(result),
            }
        }
    }

    pub fn cleaned(&self, failure: Failure) -> Failure {
        Failure { message: self.plan.secrets.clean_message(&failure.message), ..failure }
    }
}

pub fn remedy(failure: &Failure) -> &'static str {
    match failure.kind() {
        // These carry their own.
        FailureKind::Tls => "",
        FailureKind::Client => ". Raise `ulimit -n` or net.ipv4.ip_local_port_range",
        _ => {
            ". Check that the server is running, and --base-url or --host and --port; --ready-check-timeout-sec waits for it"
        }
    }
}

pub fn ready_remedy(failure: &Failure) -> Cow<'static, str> {
    let is_refusal = matches!(failure.class.status, Some(400 | 422));
    hint_for(failure.class, &failure.message)
        .filter(|_| is_refusal)
        .unwrap_or("Check the server, or raise --ready-check-timeout-sec".into())
}

pub fn lookup_remedy(failure: &Failure) -> &'static str {
    match failure.class.status {
        Some(401 | 403) => "Give a key with --api-key or OPENAI_API_KEY",
        _ => "Check --base-url, or name the model with --model",
    }
}
