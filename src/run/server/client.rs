//! Makes unmeasured calls to one server. An interrupt ends each wait.

use std::fs;
use std::net::{SocketAddr, ToSocketAddrs};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use http::Method;

use crate::engine::LoopConfig;
use crate::net::{Route, Secrets, Target, TlsClient, Tunnel};
use crate::record::{Failure, FailureKind, Instant, Nanos};
use crate::run::error::RunError;
use crate::run::plan::Plan;
use crate::sys;
use crate::sys::background_task::BackgroundTask;
use crate::wire::request::HeadTemplate;

const READY_RETRY: Nanos = Nanos::from_millis(500);

/// The body of a reply, or why there is none.
pub type Answer = Result<Vec<u8>, Failure>;

/// A request without a body, which any thread can make.
pub struct Call {
    route: Route,
    head: HeadTemplate,
    connect_timeout: Nanos,
    timeout: Nanos,
    secrets: Secrets,
}

impl Call {
    /// Sends the request and blocks until it is answered. A failure's message holds no secret.
    pub fn make(&self) -> Answer {
        let answer = self.route.call(&self.head, self.connect_timeout, self.timeout);
        answer.map_err(|failure| without_secrets(failure, &self.secrets))
    }
}

/// One server of a run, with its resolved addresses and its TLS settings.
pub struct ServerClient<'a> {
    pub target: &'a Target,
    pub plan: &'a Plan,
    pub interrupt: &'a Arc<AtomicBool>,
    tls: Option<TlsClient>,
    addresses: Vec<SocketAddr>,
    /// How long the ready check may still take.
    ready_time_left: Option<Nanos>,
}

impl<'a> ServerClient<'a> {
    pub fn new(
        plan: &'a Plan,
        target: &'a Target,
        interrupt: &'a Arc<AtomicBool>,
    ) -> Result<Self, RunError> {
        let tls = target.is_tls.then(|| TlsClient::new(&target.host, &plan.trust)).transpose()?;
        let ready_time_left = plan.load.ready_timeout;
        Ok(Self { target, plan, interrupt, tls, addresses: Vec::new(), ready_time_left })
    }

    /// Returns what an event loop needs to reach the server. The first call resolves its name.
    pub fn loop_config(&mut self) -> Result<LoopConfig, Failure> {
        let (target, Plan { dialect, policy, times_answer, .. }) = (self.target, self.plan);
        if self.addresses.is_empty() {
            let proxy = target.proxy.as_ref().map(|proxy| (proxy.host.clone(), proxy.port));
            let first_hop = proxy.unwrap_or((target.host.clone(), target.port));
            self.addresses = self.unless_interrupted(move || {
                let found = first_hop.to_socket_addrs().map(Iterator::collect);
                found.map_err(|error| Failure::new(FailureKind::Connect, error))
            })?;
        }
        let (host, port) = (&target.host, target.port);
        let authority =
            if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") };
        let proxy = target.proxy.as_ref().filter(|_| target.is_tls);
        let route = Route {
            tunnel: proxy.map(|proxy| Tunnel::new(&authority, proxy.authorization().as_deref())),
            addresses: self.addresses.clone(),
            tls: self.tls.clone(),
        };
        let group_header = self.plan.group_header.as_deref().map(Arc::from);
        Ok(LoopConfig {
            route,
            dialect,
            policy: *policy,
            group_header,
            times_answer: *times_answer,
        })
    }

    /// Prepares a call that can be made later, on any thread.
    pub fn prepare_call(
        &mut self,
        method: &Method,
        path: &str,
        timeout: Nanos,
    ) -> Result<Call, Failure> {
        Ok(Call {
            route: self.loop_config()?.route,
            head: self.target.head(method, path),
            connect_timeout: self.plan.policy.timeouts.connect,
            timeout,
            secrets: self.plan.secrets.clone(),
        })
    }

    /// Makes a call, and waits for its answer or an interrupt.
    pub fn call(&mut self, method: &Method, path: &str, timeout: Nanos) -> Answer {
        let call = self.prepare_call(method, path, timeout)?;
        self.unless_interrupted(move || call.make())
    }

    pub fn is_interrupted(&self) -> bool {
        self.interrupt.load(Relaxed)
    }

    /// Does blocking work on another thread. An interrupt is returned as a failure, so callers check
    /// [`Self::is_interrupted`] before they report one.
    fn unless_interrupted<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T, Failure> + Send + 'static,
    ) -> Result<T, Failure> {
        let task = BackgroundTask::start("call", work);
        let task = task.map_err(|error| Failure::new(FailureKind::Client, error))?;
        let done = task.wait(self.interrupt, Nanos::ZERO);
        done.unwrap_or_else(|| Err(Failure::new(FailureKind::Client, "interrupted")))
    }

    /// Makes one attempt or, with a ready check, repeats it until it succeeds or the time is up.
    /// `attempt` is given the time that is left. A TLS failure is not retried, since waiting does
    /// not mend a certificate.
    pub fn retry_until_ready<T>(
        &mut self,
        mut attempt: impl FnMut(&mut Self, Nanos) -> Result<Result<T, Failure>, RunError>,
    ) -> Result<Result<T, Failure>, RunError> {
        let deadline = self.ready_time_left.map_or(Instant::NEVER, |left| sys::now() + left);
        loop {
            let result = attempt(self, (deadline - sys::now()).max(READY_RETRY))?;
            if self.is_interrupted() {
                return Err(RunError::Interrupted);
            }
            let left = deadline - sys::now();
            self.ready_time_left = self.ready_time_left.map(|_| left);
            let result = result.map_err(|failure| without_secrets(failure, &self.plan.secrets));
            match (result, self.plan.load.ready_timeout) {
                (Err(failure), Some(waited)) if left == Nanos::ZERO => {
                    let origin = self.target.origin();
                    return Err(RunError::NotReady { origin, waited, failure });
                }
                (Err(failure), Some(_)) if failure.kind() != FailureKind::Tls => {
                    std::thread::sleep(READY_RETRY.min(left).into());
                }
                (result, _) => return Ok(result),
            }
        }
    }
}

/// Resolves the name of one of the plan's servers, and returns the way to it.
pub fn route_to(
    plan: &Plan,
    target: &Target,
    interrupt: &Arc<AtomicBool>,
) -> Result<Route, RunError> {
    let config = ServerClient::new(plan, target, interrupt)?.loop_config();
    let unreachable = |failure| RunError::Unreachable { origin: target.origin(), failure };
    Ok(config.map_err(unreachable)?.route)
}

/// Masks the secrets in a failure's message.
pub fn without_secrets(failure: Failure, secrets: &Secrets) -> Failure {
    Failure { message: secrets.clean_message(&failure.message), ..failure }
}

/// Tells one machine's loopback server from another's, since both have the same address. Returns
/// the host name, or the rank if that is unknown. Returns `None` for a server that is not on loopback.
pub fn machine_of(target: &Target, plan: &Plan) -> Option<Result<Vec<u8>, Option<usize>>> {
    let rank = plan.shard.map(|shard| shard.rank);
    target.is_loopback().then(|| fs::read("/proc/sys/kernel/hostname").map_err(|_| rank))
}
