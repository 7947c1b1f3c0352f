//! What is asked of the server around a run: its address, its model, its readiness.
//! An interrupt ends each of these waits.

use std::borrow::Cow;
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use http::Method;

use super::clock::PacketClock;
use super::error::RunError;
use super::loops::Loops;
use super::model_choice::ModelList;
use super::plan::{FlagNote, Plan};
use super::socket_limit::Capacity;
use crate::engine::{Control, LoopConfig};
use crate::net::redaction::mask_urls;
use crate::net::{Route, Secrets, Target, TlsClient, Tunnel};
use crate::protocol::{Input, hint_for};
use crate::record::{ClipLength, Failure, FailureKind, Instant, Lengths, Nanos, Slice, Tokens};
use crate::sys;
use crate::sys::background_task::BackgroundTask;
use crate::wire::request::HeadTemplate;
use crate::workload::{Renderer, Seeds, Words, fillers, with_clips};

const LOOKUP_PATIENCE: Nanos = Nanos::from_secs(30);
const READY_RETRY: Nanos = Nanos::from_millis(500);
const UNNAMED: &str = "unknown";
/// The Responses API refuses a lower output limit.
const PROBE: Lengths = Lengths { input: Tokens(8), output: Tokens(16) };
const PROBE_CLIP: Nanos = Nanos::from_secs(1);

pub struct Served {
    /// What requests call the model.
    pub name: String,
    /// What names its tokenizer and its results.
    pub model_id: String,
}

pub type Answer = Result<Vec<u8>, Failure>;

/// A request without a body, which any thread can make.
pub struct Call {
    route: Route,
    head: HeadTemplate,
    connect_limit: Nanos,
    patience: Nanos,
    secrets: Secrets,
}

impl Call {
    /// Blocks. A failure's message has no secret.
    pub fn make(&self) -> Answer {
        let answer = self.route.call(&self.head, self.connect_limit, self.patience);
        answer.map_err(|failure| cleaned(failure, &self.secrets))
    }
}

pub struct Server<'a> {
    pub target: &'a Target,
    plan: &'a Plan,
    interrupt: &'a Arc<AtomicBool>,
    tls: Option<TlsClient>,
    addresses: Vec<SocketAddr>,
    /// How long the ready check may still take.
    patience: Option<Nanos>,
    /// Names the model, if [`Self::find_model`] had several to choose from or none that suits.
    pub model_note: Option<FlagNote>,
}

/// The model that a run of `plan` would measure, with the id that its result would show.
pub fn served(plan: &Plan, interrupt: &Arc<AtomicBool>) -> Result<Served, RunError> {
    let served = Server::new(plan, &plan.targets[0], interrupt)?.find_model()?;
    Ok(Served { model_id: mask_urls(&served.model_id, &mut Secrets::default()), ..served })
}

impl<'a> Server<'a> {
    pub fn new(
        plan: &'a Plan,
        target: &'a Target,
        interrupt: &'a Arc<AtomicBool>,
    ) -> Result<Self, RunError> {
        let tls = target.is_tls.then(|| TlsClient::new(&target.host, &plan.trust)).transpose()?;
        Ok(Self {
            target,
            plan,
            interrupt,
            tls,
            addresses: Vec::new(),
            patience: plan.load.ready_timeout,
            model_note: None,
        })
    }

    pub fn config(&mut self) -> Result<LoopConfig, Failure> {
        let (target, Plan { dialect, policy, .. }) = (self.target, self.plan);
        if self.addresses.is_empty() {
            let first_hop = target
                .proxy
                .as_ref()
                .map_or((&target.host, target.port), |proxy| (&proxy.host, proxy.port));
            let first_hop = (first_hop.0.clone(), first_hop.1);
            self.addresses = self.unless_interrupted(move || {
                let found = first_hop.to_socket_addrs().map(Iterator::collect);
                found.map_err(|error| Failure::new(FailureKind::Connect, error))
            })?;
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
        Ok(LoopConfig { route, dialect, policy: *policy })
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
        let none = || Failure::new(FailureKind::Malformed, "the reply lists no model");
        let listed = self.persist(|server, patience| {
            let body = server.call(&Method::GET, &path, patience.min(LOOKUP_PATIENCE));
            let read = |body: Vec<u8>| {
                let list = serde_json::from_slice::<ModelList>(&body).ok()?;
                Some((list.choose(plan.dialect)?.clone(), list))
            };
            Ok(body.and_then(|body| read(body).ok_or_else(none)))
        })?;
        let origin = self.target.origin();
        let (model, list) = match listed {
            Ok(listed) => listed,
            Err(failure) if matches!(failure.kind(), FailureKind::Connect | FailureKind::Tls) => {
                return Err(RunError::Unreachable { origin, failure });
            }
            Err(failure) => return Err(RunError::NoModel { origin, failure }),
        };
        let is_doubtful = list.has_others_than(&model) || model.is_unsuited_to(plan.dialect);
        if is_doubtful && plan.served_model_name.is_none() {
            let (name, listed) = (model.id.clone(), list.data.len());
            // A hosted API lists all that it sells, in no useful order, and bills for a wrong guess.
            if self.target.vendor().is_some() && listed > 1 {
                return Err(RunError::SeveralModels { origin, listed, example: name });
            }
            self.model_note =
                plan.adapters.is_none().then_some(FlagNote::ModelChosen { name, listed });
        }
        Ok(served(&model.id, model.root.as_ref().unwrap_or(&model.id)))
    }

    pub fn head(&self) -> HeadTemplate {
        self.target.head(&Method::POST, &self.target.endpoint)
    }

    /// If the user asked for a ready check, sends a small request until one succeeds.
    pub fn await_generation(&mut self, renderer: &Renderer) -> Result<(), RunError> {
        if self.patience.is_none() || self.plan.output.dry_run {
            return Ok(());
        }
        log::debug!("waiting until the server is ready");
        let seeds = Seeds { text: !self.plan.seeds.text, ..self.plan.seeds };
        let clip =
            (self.plan.dialect.input == Input::Audio).then(|| ClipLength::nearest(PROBE_CLIP));
        let mut samples = with_clips(fillers(Words::of(None)?, PROBE, seeds), clip, seeds);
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
            let probe = renderer.clone().requests(samples.by_ref(), 1, None);
            let control = Control::new(Arc::clone(server.interrupt));
            let (loops, clock) = (&server.plan.loops, &mut PacketClock::unwanted());
            Ok(match Loops::connect(&[config], loops, Capacity::ONE, clock, &control)? {
                Ok(mut loops) => {
                    loops.send_unmeasured(probe, 1, server.interrupt)?.pop().map_or(Ok(()), Err)
                }
                Err((_, failure)) => Err(failure),
            })
        })?;
        probed.map_err(|failure| RunError::Unreachable { origin: self.target.origin(), failure })
    }

    pub fn plan_call(
        &mut self,
        method: &Method,
        path: &str,
        patience: Nanos,
    ) -> Result<Call, Failure> {
        Ok(Call {
            route: self.config()?.route,
            head: self.target.head(method, path),
            connect_limit: self.plan.policy.timeouts.connect,
            patience,
            secrets: self.plan.secrets.clone(),
        })
    }

    pub fn call(&mut self, method: &Method, path: &str, patience: Nanos) -> Answer {
        let call = self.plan_call(method, path, patience)?;
        self.unless_interrupted(move || call.make())
    }

    pub fn is_interrupted(&self) -> bool {
        self.interrupt.load(Relaxed)
    }

    /// An interrupt comes back as a failure, so callers ask [`Self::is_interrupted`] before they tell one.
    fn unless_interrupted<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Failure> {
        let background_task = BackgroundTask::start("call", work);
        let background_task =
            background_task.map_err(|error| Failure::new(FailureKind::Client, error))?;
        let done = background_task.wait(self.interrupt, Nanos::ZERO);
        done.unwrap_or_else(|| Err(Failure::new(FailureKind::Client, "interrupted")))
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
            if self.is_interrupted() {
                return Err(RunError::Interrupted);
            }
            let left = deadline - sys::now();
            self.patience = self.patience.map(|_| left);
            match (
                result.map_err(|failure| cleaned(failure, &self.plan.secrets)),
                self.plan.load.ready_timeout,
            ) {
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
}

pub fn cleaned(failure: Failure, secrets: &Secrets) -> Failure {
    Failure { message: secrets.clean_message(&failure.message), ..failure }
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
        Some(401 | 403) => {
            "Give a key with --api-key or OPENAI_API_KEY, or ANTHROPIC_API_KEY for Anthropic's API"
        }
        _ => "Check --base-url, or name the model with --model",
    }
}
