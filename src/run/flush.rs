//! Empties the servers' prefix caches, each in the way that its kind of server has.

use std::fs;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use http::Method;
use serde_json::Value;

use super::discover::Server;
use super::{MeetingError, Peers};
use crate::model::digest;
use crate::model::{Failure, Nanos};
use crate::net::Target;
use crate::run::plan::Plan;
use crate::sys;

const USUAL_PATIENCE: Nanos = Nanos::from_secs(60);
/// vLLM cannot be asked to wait. It frees the warm-up's blocks within a few steps.
const VLLM_PATIENCE: Nanos = Nanos::from_secs(2);
const VLLM_RETRY: Nanos = Nanos::from_millis(250);
/// The time for the flush itself, once the server is idle.
const ANSWER_PATIENCE: Nanos = Nanos::from_secs(30);

#[derive(Debug, thiserror::Error)]
enum Refusal {
    #[error(
        "it has no /flush_cache, /reset_prefix_cache or /slots. vLLM needs VLLM_SERVER_DEV_MODE=1; restart any other server"
    )]
    NoReset,
    #[error("{path} gave {failure}")]
    Failed { path: String, failure: Failure },
    #[error(
        "{0} answered \"success\": false, so requests still hold it. Stop other clients, or raise --flush-cache-timeout"
    )]
    Held(String),
    #[error("the other ranks had already started. Give a later --start-at")]
    TooLate,
}

/// Does what `--flush-cache` asks. Returns a note for each server that kept its cache.
pub fn flush_caches(
    plan: &Plan,
    servers: &mut [Server<'_>],
    rendezvous: Option<&mut Box<dyn Peers>>,
    interrupt: &AtomicBool,
) -> Result<Vec<String>, MeetingError> {
    let Some(flush) = plan.load.flush else { return Ok(Vec::new()) };
    let identities: Vec<_> = plan.targets.iter().map(|target| identity(target, plan)).collect();
    let mut pending = match rendezvous {
        Some(rendezvous) => rendezvous.share_out(identities.clone(), interrupt)?,
        None => identities.clone(),
    };
    let mut notes = Vec::new();
    for (server, identity) in servers.iter_mut().zip(identities) {
        if !pending.contains(&identity) || interrupt.load(Relaxed) {
            continue;
        }
        pending.retain(|other| *other != identity);
        let origin = server.target.origin();
        let flushed = match plan.shard.and(plan.start_at) {
            Some(start) if start.0 <= sys::wall_time().0 => Err(Refusal::TooLate),
            _ => Flusher { server, patience: flush.patience, interrupt }.flush(),
        };
        notes.extend(flushed.err().map(|refusal| {
            let refusal = refusal.to_string();
            format!("The cache of {origin} was not flushed: {}.", refusal.trim_end_matches('.'))
        }));
    }
    Ok(notes)
}

/// The same for one server on every rank. A loopback address is another server on each machine, and
/// where the machine's name is unknown, a flush too many is the lesser harm.
fn identity(target: &Target, plan: &Plan) -> u64 {
    let machine = target.is_loopback().then(|| {
        fs::read("/proc/sys/kernel/hostname").map_err(|_| plan.shard.map(|shard| shard.rank))
    });
    digest((target.origin(), target.root_path(""), machine))
}

struct Flusher<'a, 'b> {
    server: &'a mut Server<'b>,
    patience: Option<Nanos>,
    interrupt: &'a AtomicBool,
}

impl Flusher<'_, '_> {
    fn flush(mut self) -> Result<(), Refusal> {
        let ways = [Self::flush_sglang, Self::flush_vllm, Self::flush_llama_cpp];
        let mut answers = ways.into_iter().map(|way| way(&mut self));
        answers
            .find(|answer| !matches!(answer, Err(Refusal::NoReset)))
            .unwrap_or(Err(Refusal::NoReset))
    }

    /// The first try has no query, which routers and older versions may not know.
    fn flush_sglang(&mut self) -> Result<(), Refusal> {
        let patience = self.patience.unwrap_or(USUAL_PATIENCE);
        match self.post("/flush_cache", Nanos::ZERO) {
            Err(Refusal::Failed { failure, .. })
                if failure.class.status == Some(400) && patience > Nanos::ZERO =>
            {
                self.post(&format!("/flush_cache?timeout={}", patience.as_secs_f64()), patience)
            }
            answer => answer,
        }
    }

    fn flush_vllm(&mut self) -> Result<(), Refusal> {
        let deadline = sys::now() + self.patience.unwrap_or(VLLM_PATIENCE);
        loop {
            match self.post("/reset_prefix_cache", Nanos::ZERO) {
                Err(Refusal::Held(_)) if sys::now() < deadline && !self.interrupt.load(Relaxed) => {
                    std::thread::sleep(VLLM_RETRY.into());
                }
                answer => return answer,
            }
        }
    }

    /// A busy slot answers once it is free.
    fn flush_llama_cpp(&mut self) -> Result<(), Refusal> {
        let listed = self.get("/slots").and_then(|slots| Some(slots.as_array()?.len() as u64));
        // `--no-slots` hides the list.
        let count = listed.or_else(|| self.get("/props")?["total_slots"].as_u64());
        let patience = self.patience.unwrap_or(USUAL_PATIENCE);
        let interrupt = self.interrupt;
        (0..count.filter(|count| *count > 0).ok_or(Refusal::NoReset)?)
            .take_while(|_| !interrupt.load(Relaxed))
            .try_for_each(|slot| self.post(&format!("/slots/{slot}?action=erase"), patience))
    }

    fn get(&mut self, path: &str) -> Option<Value> {
        let path = self.server.target.root_path(path);
        serde_json::from_slice(&self.server.call(&Method::GET, &path, ANSWER_PATIENCE).ok()?).ok()
    }

    /// The server may take `wait` to fall idle.
    fn post(&mut self, path: &str, wait: Nanos) -> Result<(), Refusal> {
        let whole_path = self.server.target.root_path(path);
        let is_declined = |body: &[u8]| {
            serde_json::from_slice(body).is_ok_and(|answer: Value| answer["success"] == false)
        };
        match self.server.call(&Method::POST, &whole_path, wait + ANSWER_PATIENCE) {
            Ok(body) if is_declined(&body) => Err(Refusal::Held(path.to_owned())),
            Ok(_) => Ok(()),
            Err(failure) => match failure.class.status {
                Some(200..300) => Ok(()),
                Some(404 | 405) => Err(Refusal::NoReset),
                _ => Err(Refusal::Failed {
                    path: path.to_owned(),
                    failure: self.server.cleaned(failure),
                }),
            },
        }
    }
}
