//! Reads a server's `/v1/models`: to find the model of a run, and to notice that it has changed.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use http::Method;
use serde_json::Value;

use super::client::{Answer, ServerClient};
use super::model_choice::ModelList;
use crate::net::Secrets;
use crate::net::redaction::mask_urls;
use crate::record::{Failure, FailureKind, Nanos, Tokens, digest};
use crate::run::error::RunError;
use crate::run::plan::{FlagNote, Plan};

/// The time limit for the list when a run depends on it, and when a study merely checks it.
const LOOKUP_TIMEOUT: Nanos = Nanos::from_secs(30);
const CHECK_TIMEOUT: Nanos = Nanos::from_secs(5);
/// The model's name in a dry run, and with an API that has no names.
const UNNAMED: &str = "unknown";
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

/// The model that a run measures.
pub struct Served {
    /// The name that requests send.
    pub name: String,
    /// The name by which its tokenizer is found, and which its results show.
    pub model_id: String,
}

fn fetch_list(server: &mut ServerClient<'_>, timeout: Nanos) -> Answer {
    server.call(&Method::GET, &server.target.api_path("/v1/models"), timeout)
}

/// Returns the model that a run of `plan` would measure, with the id that its result would show.
pub fn served(plan: &Plan, interrupt: &Arc<AtomicBool>) -> Result<Served, RunError> {
    let (served, _) = find_model(&mut ServerClient::new(plan, &plan.targets[0], interrupt)?)?;
    Ok(Served { model_id: mask_urls(&served.model_id, &mut Secrets::default()), ..served })
}

/// The most tokens that a request may have, if the server's list says so, as those of vLLM, SGLang and
/// llama.cpp do. Of several models the least counts, unless the plan names one of them.
pub fn context_length(plan: &Plan, interrupt: &Arc<AtomicBool>) -> Option<Tokens> {
    let mut server = ServerClient::new(plan, plan.targets.first()?, interrupt).ok()?;
    let list: Value = serde_json::from_slice(&fetch_list(&mut server, CHECK_TIMEOUT).ok()?).ok()?;
    let (models, name) =
        (list["data"].as_array()?, plan.served_model_name.as_ref().or(plan.model.as_ref()));
    let length =
        |model: &Value| model["max_model_len"].as_u64().or(model["meta"]["n_ctx"].as_u64());
    let named = models.iter().find(|model| model["id"].as_str() == name.map(String::as_str));
    named.and_then(length).or(models.iter().filter_map(length).min()).map(Tokens)
}

/// Returns the model that the user named, or else chooses one from the server's list. A note comes
/// with it if there were several to choose from, or none that suits the backend.
pub fn find_model(server: &mut ServerClient<'_>) -> Result<(Served, Option<FlagNote>), RunError> {
    let plan = server.plan;
    let served = |name: &String, model_id: &String| Served {
        name: plan.served_model_name.as_ref().unwrap_or(name).clone(),
        model_id: model_id.clone(),
    };
    let is_unknowable = plan.output.recording.dry_run || !plan.dialect.names_model;
    if let Some(model) = plan.model.clone().or(is_unknowable.then(|| UNNAMED.to_owned())) {
        return Ok((served(&model, &model), None));
    }
    let choose = |body: Vec<u8>| {
        let list = serde_json::from_slice::<ModelList>(&body).ok()?;
        Some((list.choose(plan.dialect)?.clone(), list))
    };
    let none = || Failure::new(FailureKind::Malformed, "the reply lists no model");
    let listed = server.retry_until_ready(|server, time_left| {
        let body = fetch_list(server, time_left.min(LOOKUP_TIMEOUT));
        Ok(body.and_then(|body| choose(body).ok_or_else(none)))
    })?;
    let origin = server.target.origin();
    let (model, list) = match listed {
        Ok(listed) => listed,
        Err(failure) if matches!(failure.kind(), FailureKind::Connect | FailureKind::Tls) => {
            return Err(RunError::Unreachable { origin, failure });
        }
        Err(failure) => return Err(RunError::NoModel { origin, failure }),
    };
    let is_doubtful = plan.served_model_name.is_none()
        && (list.has_others_than(&model) || model.is_unsuited_to(plan.dialect));
    let (name, listed) = (model.id.clone(), list.data.len());
    // A hosted API lists all that it sells, in no useful order, and bills for a wrong guess.
    if is_doubtful && server.target.vendor().is_some() && listed > 1 {
        return Err(RunError::SeveralModels { origin, listed, example: name });
    }
    let note =
        (is_doubtful && plan.adapters.is_none()).then_some(FlagNote::ModelChosen { name, listed });
    Ok((served(&model.id, model.root.as_ref().unwrap_or(&model.id)), note))
}

/// The entries of `/v1/models` that concern a run, from each of its servers in turn. A study compares
/// them over time, since a server that restarts can give the same name to another model.
pub struct ListedModels(Vec<Value>);

impl ListedModels {
    /// Asks every server, and waits as long as the run's ready check would. Returns `None` unless
    /// all have a list. `name` is the model that the run chose, if the user named none.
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
            let mut server = ServerClient::new(plan, target, interrupt)?;
            let Some(mut entries) = entries_of(&mut server)? else {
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

    /// Returns a digest of every lasting field, such as the weights' path, the context length and the size.
    pub fn digest(&self) -> u64 {
        digest(Vec::from_iter(self.0.iter().map(Value::to_string)))
    }

    /// Returns the name of the weights behind each entry, or else its id.
    pub fn names(&self) -> Vec<&str> {
        self.0.iter().filter_map(|it| it["root"].as_str().or(it["id"].as_str())).collect()
    }
}

/// Returns the list's entries, or `None` if the server is up but has no list.
fn entries_of(server: &mut ServerClient<'_>) -> Result<Option<Vec<Value>>, RunError> {
    let is_down = |failure: &Failure| failure.kind() == FailureKind::Connect;
    let answer = server.retry_until_ready(|server, _| {
        Ok(match fetch_list(server, CHECK_TIMEOUT) {
            Err(failure) if is_down(&failure) || failure.class.status == Some(503) => Err(failure),
            answer => Ok(answer.unwrap_or_default()),
        })
    });
    let body = match answer {
        Ok(Ok(body)) => body,
        Ok(Err(failure)) if is_down(&failure) => {
            return Err(RunError::Unreachable { origin: server.target.origin(), failure });
        }
        Ok(Err(_)) => return Ok(None),
        Err(RunError::NotReady { failure, .. }) if !is_down(&failure) => return Ok(None),
        Err(error) => return Err(error),
    };
    let mut list = serde_json::from_slice::<Value>(&body).unwrap_or_default();
    let entries = list.get_mut("data").and_then(Value::as_array_mut);
    Ok(entries.map(std::mem::take).filter(|entries| !entries.is_empty()))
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
