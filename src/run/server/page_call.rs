//! The request for a page of Prometheus metrics, from a server or a DCGM exporter.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use http::Method;

use super::client::{Call, ServerClient, machine_of};
use crate::metrics::{MetricsTrouble, Monitored, PageAddress};
use crate::net::Target;
use crate::record::{Nanos, digest};
use crate::run::plan::Plan;

const TIMEOUT: Nanos = Nanos::from_secs(10);

/// The request for a page of metrics.
pub struct PageCall {
    origin: String,
    call: Call,
}

impl PageCall {
    pub fn new(
        plan: &Plan,
        target: &Target,
        path: &str,
        interrupt: &Arc<AtomicBool>,
    ) -> Result<Self, MetricsTrouble> {
        let mut server = ServerClient::new(plan, target, interrupt).map_err(local)?;
        match server.prepare_call(&Method::GET, path, TIMEOUT) {
            Ok(call) => Ok(Self { origin: target.origin(), call }),
            Err(failure) => Err(MetricsTrouble::Failed { origin: target.origin(), failure }),
        }
    }

    pub fn make(&self) -> Result<String, MetricsTrouble> {
        match self.call.make() {
            Ok(body) => Ok(String::from_utf8_lossy(&body).into_owned()),
            Err(failure) => Err(MetricsTrouble::Failed { origin: self.origin.clone(), failure }),
        }
    }
}

/// Lists the pages that a run of `plan` reads. Each has an id that is the same on every rank that
/// reads that page.
pub fn monitored(plan: &Plan) -> Monitored {
    let address = |(target, path): &(Target, String)| {
        let host = target.host.to_ascii_lowercase();
        let host = if host == "localhost" { "127.0.0.1" } else { &host };
        let id = format!("{:016x}", digest((host, target.port, path, machine_of(target, plan))));
        PageAddress { origin: target.origin(), id }
    };
    Monitored {
        servers: plan.server_metrics.iter().map(address).collect(),
        servers_are_implied: plan.server_metrics_are_implied,
        exporters: plan.gpu_metrics.iter().map(address).collect(),
        gpu_ids: plan.output.recording.gpu_ids.clone(),
    }
}

/// Wraps a fault of the client itself, such as a thread that could not start.
pub fn local(cause: impl ToString) -> MetricsTrouble {
    MetricsTrouble::Local { cause: cause.to_string() }
}
