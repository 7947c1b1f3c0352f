//! Empties the servers' prefix caches, each in the way that its kind of server has.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use http::Method;
use serde_json::Value;

use super::client::{ServerClient, machine_of};
use crate::net::{Secrets, Target};
use crate::record::{Nanos, digest};
use crate::run::note::{FlushRefusal as Refusal, RunNote};
use crate::run::plan::Plan;
use crate::run::rendezvous::{Rendezvous, RendezvousError};
use crate::sys;

/// How long SGLang or llama.cpp may take to become idle, unless `--flush-cache-timeout` is given.
const DEFAULT_TIMEOUT: Nanos = Nanos::from_secs(60);
/// vLLM cannot be asked to wait, so the call is repeated for this long. It frees the warm-up's blocks within a few steps.
const VLLM_TIMEOUT: Nanos = Nanos::from_secs(2);
const VLLM_RETRY: Nanos = Nanos::from_millis(250);
/// The time for the flush itself, once the server is idle.
const ANSWER_TIMEOUT: Nanos = Nanos::from_secs(30);
const QUOTED_CHARS: usize = 80;

/// Flushes the servers if `--flush-cache` was given. Returns a note for each server that kept its cache.
pub fn flush_caches(
    plan: &Plan,
    servers: &mut [ServerClient<'_>],
    peers: Option<&mut Rendezvous>,
    interrupt: &AtomicBool,
) -> Result<Vec<RunNote>, RendezvousError> {
    if !plan.load.flushes_cache {
        return Ok(Vec::new());
    }
    let identities: Vec<_> = plan.targets.iter().map(|target| identity(target, plan)).collect();
    let mut pending = match peers {
        Some(peers) => peers.share_out(identities.clone(), interrupt)?,
        None => identities.clone(),
    };
    let mut notes = Vec::new();
    for (server, identity) in servers.iter_mut().zip(identities) {
        if !pending.contains(&identity) || interrupt.load(Relaxed) {
            continue;
        }
        pending.retain(|other| *other != identity);
        log::debug!("flushing a cache");
        let origin = server.target.origin();
        let flushed = match plan.shard.and(plan.start_at) {
            Some(start) if start.0 <= sys::wall_time().0 => Err(Refusal::TooLate),
            _ => Flusher { server, timeout: plan.load.flush_timeout }.flush(),
        };
        let refusal = flushed.err().filter(|_| !interrupt.load(Relaxed));
        notes.extend(refusal.map(|refusal| RunNote::CacheNotFlushed { origin, refusal }));
    }
    Ok(notes)
}

/// Returns an id of the server that is the same on every rank, so that only one rank flushes it.
fn identity(target: &Target, plan: &Plan) -> u64 {
    digest((target.origin(), target.root_path(""), machine_of(target, plan)))
}

/// Flushes one server by trying the calls of SGLang, vLLM and llama.cpp in turn.
struct Flusher<'a, 'b> {
    server: &'a mut ServerClient<'b>,
    timeout: Option<Nanos>,
}

impl Flusher<'_, '_> {
    fn flush(mut self) -> Result<(), Refusal> {
        let ways = [Self::flush_sglang, Self::flush_vllm, Self::flush_llama_cpp];
        let mut unconfirmed = None;
        for way in ways {
            match way(&mut self) {
                Err(Refusal::NoReset) => {}
                Err(refusal @ Refusal::Unconfirmed { .. }) => {
                    _ = unconfirmed.get_or_insert(refusal)
                }
                answer => return answer,
            }
        }
        Err(unconfirmed.unwrap_or(Refusal::NoReset))
    }

    /// The first try has no query, which routers and older versions may not know.
    fn flush_sglang(&mut self) -> Result<(), Refusal> {
        let timeout = self.timeout.unwrap_or(DEFAULT_TIMEOUT);
        match self.post("/flush_cache", Nanos::ZERO) {
            Err(Refusal::Failed { failure, .. })
                if failure.class.status == Some(400) && timeout > Nanos::ZERO =>
            {
                self.post(&format!("/flush_cache?timeout={}", timeout.as_secs_f64()), timeout)
            }
            answer => answer,
        }?;
        self.clear_sglang_storage()
    }

    /// `/flush_cache` spares the storage tier of a hierarchical cache. A server without such a cache
    /// answers with status 400, and an older one has only the second path.
    fn clear_sglang_storage(&mut self) -> Result<(), Refusal> {
        let timeout = self.timeout.unwrap_or(DEFAULT_TIMEOUT);
        for path in ["/hicache/storage-backend/clear", "/clear_hicache_storage_backend"] {
            match self.post(path, timeout) {
                Err(Refusal::NoReset) => {}
                Err(Refusal::Failed { failure, .. }) if failure.class.status == Some(400) => break,
                // SGLang answers with a sentence, and only its status tells whether it succeeded.
                Err(Refusal::Unconfirmed { .. }) => break,
                answer => return answer,
            }
        }
        Ok(())
    }

    /// Without `reset_external`, vLLM keeps what a connector has offloaded to the host or to LMCache.
    fn flush_vllm(&mut self) -> Result<(), Refusal> {
        let deadline = sys::now() + self.timeout.unwrap_or(VLLM_TIMEOUT);
        loop {
            match self.post("/reset_prefix_cache?reset_external=true", Nanos::ZERO) {
                Err(Refusal::Held { .. })
                    if sys::now() < deadline && !self.server.is_interrupted() =>
                {
                    std::thread::sleep(VLLM_RETRY.into());
                }
                answer => return answer,
            }
        }
    }

    /// Erases each slot's cache. A busy slot answers once it is free.
    fn flush_llama_cpp(&mut self) -> Result<(), Refusal> {
        let listed = self.get("/slots").and_then(|slots| Some(slots.as_array()?.len() as u64));
        // `--no-slots` hides the list.
        let count = listed.or_else(|| self.get("/props")?["total_slots"].as_u64());
        let timeout = self.timeout.unwrap_or(DEFAULT_TIMEOUT);
        let interrupt = self.server.interrupt;
        (0..count.filter(|count| *count > 0).ok_or(Refusal::NoReset)?)
            .take_while(|_| !interrupt.load(Relaxed))
            .try_for_each(|slot| self.post(&format!("/slots/{slot}?action=erase"), timeout))
    }

    fn get(&mut self, path: &str) -> Option<Value> {
        let path = self.server.target.root_path(path);
        serde_json::from_slice(&self.server.call(&Method::GET, &path, ANSWER_TIMEOUT).ok()?).ok()
    }

    /// Posts to a path that flushes. The server may take `wait` to become idle first.
    fn post(&mut self, path: &str, wait: Nanos) -> Result<(), Refusal> {
        let whole_path = self.server.target.root_path(path);
        let path = path.to_owned();
        match self.server.call(&Method::POST, &whole_path, wait + ANSWER_TIMEOUT) {
            Ok(body) => {
                read_answer(path, &String::from_utf8_lossy(&body), &self.server.plan.secrets)
            }
            Err(failure) => match failure.class.status {
                Some(204) => Ok(()),
                Some(206 | 207) => Err(Refusal::Partial { path }),
                Some(200..300) => Err(Refusal::Unconfirmed { path, answer: failure.to_string() }),
                Some(404 | 405) => Err(Refusal::NoReset),
                _ => Err(Refusal::Failed { path, failure }),
            },
        }
    }
}

/// Status 200 alone proves nothing: web front ends and some servers give it for every path.
/// SGLang says "Cache flushed.", its router and llama.cpp send JSON, and vLLM JSON or nothing.
fn read_answer(path: String, body: &str, secrets: &Secrets) -> Result<(), Refusal> {
    let is_confirmed = match serde_json::from_str(body) {
        Ok(Value::Object(fields)) => {
            let has = |name| fields.get(name).is_some_and(is_truthy);
            let word = |name| fields.get(name).and_then(Value::as_str).map(str::to_lowercase);
            let status = word("status");
            if fields.get("success") == Some(&Value::Bool(false)) && !has("error") {
                return Err(Refusal::Held { path });
            } else if has("failed") || status.as_ref().is_some_and(|it| it.contains("partial")) {
                return Err(Refusal::Partial { path });
            }
            let confirms = |name| word(name).is_some_and(|text| is_confirmation(&text));
            let is_denied =
                has("error") || has("errors") || (status.is_some() && !confirms("status"));
            let is_affirmed = has("success")
                || fields.contains_key("n_erased")
                || ["status", "message"].into_iter().any(confirms);
            !is_denied && (is_affirmed || fields.is_empty())
        }
        Ok(Value::String(text)) => is_confirmation(&text),
        Ok(Value::Null | Value::Bool(true)) => true,
        _ => body.trim().is_empty() || is_confirmation(body),
    };
    let answer = || secrets.clean_message(body.trim()).chars().take(QUOTED_CHARS).collect();
    if is_confirmed { Ok(()) } else { Err(Refusal::Unconfirmed { path, answer: answer() }) }
}

/// Whether a JSON value is set: not null, false, zero or empty.
fn is_truthy(value: &Value) -> bool {
    let is_empty = value.as_array().is_some_and(Vec::is_empty) || *value == "" || *value == 0;
    !(value.is_null() || *value == false || is_empty)
}

fn is_confirmation(text: &str) -> bool {
    let text = text.trim().to_lowercase();
    ["ok", "success", "flushed"].contains(&text.trim_end_matches('.'))
        || ["cache flushed", "successfully "].iter().any(|start| text.starts_with(start))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_an_answer_that_confirms_it_is_a_flush() {
        let read = |body| read_answer(String::new(), body, &Secrets::default());
        for body in [
            "",
            "{}",
            "Cache flushed.\nPlease check backend logs for more details.",
            r#"{"success":true}"#,
            r#"{"id_slot":0,"n_erased":0}"#,
            r#"{"status":"success","failed":[],"error":null}"#,
        ] {
            assert_eq!(read(body), Ok(()), "{body}");
        }
        for body in [
            "<html>Cache flushed</html>",
            "Welcome",
            "[]",
            r#"{"error":"Unexpected endpoint or method."}"#,
            r#"{"object":"error","message":"no"}"#,
            r#"{"detail":"Not Found"}"#,
            r#"{"status":"error"}"#,
        ] {
            assert!(matches!(read(body), Err(Refusal::Unconfirmed { .. })), "{body}");
        }
        assert!(matches!(read(r#"{"status":"partial_success"}"#), Err(Refusal::Partial { .. })));
        assert!(matches!(read(r#"{"success":false}"#), Err(Refusal::Held { .. })));
    }
}
