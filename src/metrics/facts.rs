//! What a run was: all that its figures and its report depend on, besides the records.
//!
//! The first line of a record file holds this, so its fields are part of that format.

use serde::{Deserialize, Serialize};

use super::audit::NoPackets;
use super::limits::GoodputLimits;
use super::selection::Selection;
use super::server::Monitored;
use crate::net::Secrets;
use crate::net::redaction::{
    mask_description, mask_named, mask_urls, masked_settings, secrets_in, unsent,
};
use crate::record::{Nanos, Note, Pace, ReplyKind, Shard, command_line, stored_notes};

/// The description of a run: its settings, and what was found out while planning it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Facts {
    /// The version of tokenwire that measured the run.
    pub version: String,
    /// A command line that repeats the run, with secrets masked.
    pub command: Option<String>,
    /// The settings of `command`, as a config file would have them.
    pub spec: Option<serde_json::Map<String, serde_json::Value>>,
    pub label: Option<String>,
    pub metadata: Vec<(String, String)>,
    /// The scheme, host and port of each server.
    pub targets: Vec<String>,
    /// The reply header whose value each record holds as its `group`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub group_header: Option<String>,
    /// The name of the dialect.
    pub backend: String,
    /// Whether prompts are sent as chat messages, to which the server adds a template.
    pub takes_messages: bool,
    pub output: ReplyKind,
    /// Whether replies were not streamed.
    pub whole_replies: bool,
    pub ignore_eos: bool,
    pub model_id: String,
    /// The tokenizer's name. Without a tokenizer, prompt lengths are approximate.
    pub tokenizer_id: Option<String>,
    pub dataset: String,
    /// Whether some prompts are random words.
    pub has_random_text: bool,
    /// Whether samples may be conversations or other sessions.
    pub is_multi_turn: bool,
    /// Whether those sessions are replayed from a recording.
    pub replays_sessions: bool,
    /// Whether the dataset says what each prompt repeats of earlier ones. A prompt without a
    /// repeated prefix is then known to be new.
    pub knows_repeats: bool,
    /// The most requests that any one sample has.
    pub most_requests: u64,
    /// The preset whose rules the run followed.
    pub scenario: Option<String>,
    /// The longest that sessions waited while nothing was in flight. Idle time beyond this was
    /// skipped.
    #[serde(rename = "longest_idle_ns")]
    pub longest_idle: Option<Nanos>,
    /// The classes of a mix. It is empty for any other workload.
    pub classes: Vec<Class>,
    pub seed: u64,
    pub text_seed: u64,
    /// The value of `--num-prompts`, or its default where that applies.
    pub num_prompts: Option<i64>,
    /// How many requests, or sessions, there are to send, if that is known.
    pub requests: Option<u64>,
    /// How many different prompts there are, if they can repeat.
    pub distinct_prompts: Option<u64>,
    pub pace: Pace,
    /// The shape of the gamma distribution of gaps between arrivals, or `None` for even spacing.
    pub burstiness: Option<f64>,
    #[serde(rename = "duration_ns")]
    pub duration: Option<Nanos>,
    /// When the first request is due, counted from the start of the schedule.
    #[serde(rename = "first_due_ns")]
    pub first_due: Nanos,
    pub max_concurrency: Option<usize>,
    /// Whether the run took over the slots of its warm-up one by one, without draining them first.
    pub warmup_overlap: bool,
    pub connections: Option<usize>,
    pub pool_capacity: usize,
    pub threads: usize,
    pub busy_poll: bool,
    pub kernel_stamps: bool,
    pub packet_stamps: bool,
    /// Why `--clock auto` did without packets, if it did.
    pub no_packets: Option<NoPackets>,
    pub quick_ack: bool,
    pub retries: u32,
    /// What comes before a request's index in its `x-request-id`. It is `None` if the user set that
    /// header, and in files of the first release.
    pub request_id_prefix: Option<String>,
    /// This process's rank, if several shared the run. `requests` and `pool_capacity` then describe
    /// this rank alone.
    pub shard: Option<Shard>,
    /// The pair that this run is a block of, if `tokenwire ab` made it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pair: Option<Pair>,
    /// A digest of the workload, which is the same for all ranks of one run.
    pub workload_digest: Option<String>,
    /// The start of the schedule on the monotonic clock. Only a record file needs it.
    #[serde(rename = "monotonic_start_ns")]
    pub monotonic_start: Nanos,
    /// The metrics pages that the run was to read. Files of the first release lack this, and have
    /// neither telemetry samples nor a last line that ends the run.
    pub monitored: Option<Monitored>,
    pub selection: Selection,
    /// The notes from planning the run.
    #[serde(flatten, with = "stored_notes")]
    pub notes: Vec<Note>,
}

/// Names one pair of blocks. Its two blocks, one for each side, sent the same workload.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Pair {
    /// A name that is the same for all pairs of one `ab`, and for no others.
    pub study: String,
    /// The pairs are numbered from 1, in the order in which they ran.
    pub number: u64,
}

/// One kind of request in a mix.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Class {
    pub name: String,
    pub weight: f64,
    pub dataset: String,
    pub model_id: String,
    /// The class's own goodput limits. Without them, the run's limits apply.
    pub goodput: Option<GoodputLimits>,
}

impl Facts {
    /// The goodput limits for the requests of a class. If only other classes have limits, this one
    /// gets an empty set, which every success meets.
    pub fn limits_of(&self, class: u8) -> Option<GoodputLimits> {
        let own = self.classes.get(usize::from(class)).and_then(|class| class.goodput);
        own.or(self.selection.goodput).or_else(|| self.has_limits().then(GoodputLimits::default))
    }

    /// Whether the run or any of its classes has goodput limits.
    pub fn has_limits(&self) -> bool {
        self.selection.goodput.is_some() || self.classes.iter().any(|class| class.goodput.is_some())
    }

    /// How many requests will be measured, if that is known. With conversations or sessions it is not,
    /// since `requests` then counts those.
    pub fn expected_requests(&self) -> Option<u64> {
        self.requests.filter(|_| !self.is_multi_turn)
    }

    /// Whether requests are due at set times, and not as slots become free.
    pub fn is_scheduled(&self) -> bool {
        self.pace.is_scheduled()
    }

    /// Whether only the size of the connection pool limits the concurrency. A wait for a slot is
    /// then the client's fault, and not something that the user asked for.
    pub fn pool_is_the_limit(&self) -> bool {
        self.max_concurrency.is_none()
    }

    /// The `x-request-id` of the request with this index, or only the index if the id is unknown.
    pub fn request_id(&self, index: u64) -> String {
        format!("{}{index}", self.request_id_prefix.as_deref().unwrap_or_default())
    }

    /// What [`Self::request_id`] gives, as the title of a column.
    pub fn request_id_title(&self) -> &'static str {
        if self.request_id_prefix.is_some() { "x-request-id" } else { "Request number" }
    }

    pub fn uses_tls(&self) -> bool {
        self.targets.iter().any(|origin| origin.starts_with("https:"))
    }
}

/// Masks the secrets in `facts`, whether the run was just planned or read from a file.
///
/// Returns `known` together with the secrets that `facts` held, since the run's error messages may
/// repeat them.
pub fn mask_facts(facts: &mut Facts, known: &Secrets) -> Secrets {
    let mut all = facts.spec.as_ref().map(secrets_in).unwrap_or_default().merged(known);
    let none = Secrets::default();
    for (name, value) in &mut facts.metadata {
        *value = unsent(&none, &mut all, |own| mask_named(name, value, own));
    }
    if let Some(label) = &mut facts.label {
        *label = unsent(&none, &mut all, |own| mask_description(label, own));
    }
    let models = facts.classes.iter_mut().map(|class| &mut class.model_id);
    for name in models.chain([&mut facts.model_id]).chain(&mut facts.tokenizer_id) {
        *name = mask_urls(name, &mut all);
    }
    if let Some(prefix) = &mut facts.request_id_prefix {
        *prefix = mask_urls(prefix, &mut all);
    }
    let descriptions = facts.label.iter_mut().chain(&mut facts.request_id_prefix);
    for text in facts.metadata.iter_mut().map(|(_, value)| value).chain(descriptions) {
        *text = all.clean_description(std::mem::take(text));
    }
    if let Some(spec) = &mut facts.spec {
        let masked = masked_settings(spec.clone(), &all);
        if masked != *spec {
            facts.command = Some(command_line("run", &masked));
            *spec = masked;
        }
    }
    for note in &mut facts.notes {
        note.text = all.clean_description(mask_urls(&note.text, &mut Secrets::default()));
    }
    all
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::metrics::records::ReadNote;

    #[test]
    fn a_note_keeps_its_words_and_its_kind() {
        let note = Note::from(ReadNote::UnknownSettings);
        let written = json!(Facts { notes: vec![note.clone()], ..Facts::default() });
        let released = json!({ "notes": written["notes"] });
        for (run, kind) in [(written, "unknown_settings"), (released, "recorded")] {
            let read = &Facts::deserialize(run).unwrap().notes[0];
            assert_eq!((read.to_string(), read.kind.as_str()), (note.to_string(), kind));
        }
    }
}
