//! What the servers say about the models that a run names. A study compares this over time, since
//! one name can be given to another model when a server restarts.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use http::Method;
use serde_json::Value;

use super::discover::Server;
use super::error::RunError;
use super::plan::Plan;
use crate::record::{FailureKind, Nanos, digest};
use crate::sys;

const PATIENCE: Nanos = Nanos::from_secs(5);
const READY_RETRY: Nanos = Nanos::from_millis(500);
/// A field whose name has one of these words changes with each call or restart, or with the load.
const VOLATILE_WORDS: [&str; 16] = [
    "created",
    "at",
    "time",
    "timestamp",
    "date",
    "modified",
    "updated",
    "expires",
    "uptime",
    "permission",
    "permissions",
    "status",
    "state",
    "loaded",
    "pid",
    "instance",
];

/// The entries of `/v1/models` that concern a run, from each of its servers in turn.
pub struct ListedModels(Vec<Value>);

impl ListedModels {
    /// `name` is the model that the run found for itself, if it did. Absent unless every server
    /// has such a list. This waits as long as the run's ready check would.
    pub fn ask(
        plan: &Plan,
        name: Option<&str>,
        interrupt: &Arc<AtomicBool>,
    ) -> Result<Option<Self>, RunError> {
        let plans = || [plan].into_iter().chain(plan.classes.iter().map(|class| &class.plan));
        let adapters = plans().flat_map(|it| &it.adapters).flat_map(|it| &it.names);
        let given = plans().flat_map(|it| it.model.iter().chain(&it.served_model_name));
        let names = Vec::from_iter(given.chain(adapters).map(String::as_str).chain(name));
        let is_named = |entry: &Value| entry["id"].as_str().is_some_and(|id| names.contains(&id));
        let mut all = Vec::new();
        for target in &plan.targets {
            let mut server = Server::new(plan, target, interrupt)?;
            let Some(mut entries) = list(&mut server, plan.load.ready_timeout)? else {
                return Ok(None);
            };
            // A server such as llama.cpp answers to any name, with the one model that it lists.
            if entries.iter().any(is_named) {
                entries.retain(is_named);
            }
            entries.iter_mut().for_each(drop_volatile);
            entries.sort_by_cached_key(Value::to_string);
            all.extend(entries);
        }
        Ok(Some(Self(all)))
    }

    /// Covers every lasting field, such as the weights' path, the context length and the size.
    pub fn digest(&self) -> u64 {
        digest(Vec::from_iter(self.0.iter().map(Value::to_string)))
    }

    /// The weights that each entry stands for, or else its id.
    pub fn names(&self) -> Vec<&str> {
        self.0.iter().filter_map(|it| it["root"].as_str().or(it["id"].as_str())).collect()
    }
}

fn list(
    server: &mut Server<'_>,
    ready_timeout: Option<Nanos>,
) -> Result<Option<Vec<Value>>, RunError> {
    let (path, origin) = (server.target.usual_path("/v1/models"), server.target.origin());
    let deadline = sys::now() + ready_timeout.unwrap_or_default();
    loop {
        let answer = server.call(&Method::GET, &path, PATIENCE);
        if server.is_interrupted() {
            return Err(RunError::Interrupted);
        }
        let failure = match answer {
            Ok(body) => {
                let mut list = serde_json::from_slice::<Value>(&body).unwrap_or_default();
                let entries = list.get_mut("data").and_then(Value::as_array_mut);
                return Ok(entries.map(std::mem::take).filter(|entries| !entries.is_empty()));
            }
            Err(failure) => failure,
        };
        let is_down = failure.kind() == FailureKind::Connect;
        let is_starting = is_down || failure.class.status == Some(503);
        match ready_timeout {
            Some(_) if is_starting && sys::now() < deadline => {
                std::thread::sleep(READY_RETRY.into())
            }
            Some(waited) if is_down => return Err(RunError::NotReady { origin, waited, failure }),
            None if is_down => return Err(RunError::Unreachable { origin, failure }),
            _ => return Ok(None),
        }
    }
}

fn drop_volatile(value: &mut Value) {
    let Value::Object(fields) = value else { return };
    fields.retain(|name, _| !name.split(['_', '-']).any(|word| VOLATILE_WORDS.contains(&word)));
    fields.sort_keys();
    fields.values_mut().for_each(drop_volatile);
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_restart_keeps_a_models_identity_and_other_weights_change_it() {
        let identity = |nth: u64, root: &str, size: u64| {
            let mut entry = json!({
                "id": "m", "root": root, "created": nth, "permission": [{ "id": nth }],
                "meta": { "size": size, "loaded_at": nth },
            });
            drop_volatile(&mut entry);
            ListedModels(vec![entry]).digest()
        };
        assert_eq!(identity(1, "a", 7), identity(2, "a", 7));
        assert_ne!(identity(1, "a", 7), identity(1, "b", 7));
        assert_ne!(identity(1, "a", 7), identity(1, "a", 8));
    }
}
