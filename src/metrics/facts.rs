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
use crate::record::{Nanos, Note, Pace, ReplyKind, Shard, command_line};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Facts {
    /// Of the program that measured.
    pub version: String,
    /// Repeats the run. It holds no secret.
    pub command: Option<String>,
    /// The same, as a config file would have it.
    pub spec: Option<serde_json::Map<String, serde_json::Value>>,
    pub label: Option<String>,
    pub metadata: Vec<(String, String)>,
    pub targets: Vec<String>,
    pub backend: String,
    pub takes_messages: bool,
    pub output: ReplyKind,
    pub whole_replies: bool,
    pub ignore_eos: bool,
    pub model_id: String,
    /// Absent when there is no tokenizer, which makes prompt lengths approximate.
    pub tokenizer_id: Option<String>,
    pub dataset: String,
    /// Samples may be conversations or other sessions.
    pub is_multi_turn: bool,
    /// Those are recorded ones.
    pub replays_sessions: bool,
    /// The dataset says what each prompt repeats, so that no repeat means none.
    pub knows_repeats: bool,
    /// No sample has more requests.
    pub most_requests: u64,
    /// The preset whose rules it was played by.
    pub scenario: Option<String>,
    /// With nothing in flight, sessions waited no longer than this.
    #[serde(rename = "longest_idle_ns")]
    pub longest_idle: Option<Nanos>,
    /// Empty unless the workload is a mix.
    pub classes: Vec<Class>,
    pub seed: u64,
    pub text_seed: u64,
    /// The flag's value, or its default where that applies.
    pub num_prompts: Option<i64>,
    /// How many requests, or sessions, there are to send, if that is known.
    pub requests: Option<u64>,
    /// How many different prompts there are, if they can repeat.
    pub distinct_prompts: Option<u64>,
    pub pace: Pace,
    /// Absent for even spacing.
    pub burstiness: Option<f64>,
    #[serde(rename = "duration_ns")]
    pub duration: Option<Nanos>,
    /// When the first request is due, counted from the start of the schedule.
    #[serde(rename = "first_due_ns")]
    pub first_due: Nanos,
    pub max_concurrency: Option<usize>,
    /// The run took over the slots of its warm-up one by one.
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
    /// Present when several processes shared the run. `requests` and `pool_capacity` are then its own.
    pub shard: Option<Shard>,
    /// The same for all of those.
    pub workload_digest: Option<String>,
    /// The start of the schedule on the monotonic clock. Only a record file needs it.
    #[serde(rename = "monotonic_start_ns")]
    pub monotonic_start: Nanos,
    /// Absent in the files of the first release, which have neither samples nor an ending.
    pub monitored: Option<Monitored>,
    pub selection: Selection,
    pub notes: Vec<Note>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Class {
    pub name: String,
    pub weight: f64,
    pub dataset: String,
    pub model_id: String,
    /// Absent where the run's limits hold.
    pub goodput: Option<GoodputLimits>,
}

impl Facts {
    /// The goodput limits of a class's requests. Where only other classes have any, it has no limit to miss.
    pub fn limits_of(&self, class: u8) -> Option<GoodputLimits> {
        let own = self.classes.get(usize::from(class)).and_then(|class| class.goodput);
        own.or(self.selection.goodput).or_else(|| self.has_limits().then(GoodputLimits::default))
    }

    pub fn has_limits(&self) -> bool {
        self.selection.goodput.is_some() || self.classes.iter().any(|class| class.goodput.is_some())
    }

    /// Requests are due at set times, and not as slots free.
    pub fn is_scheduled(&self) -> bool {
        self.pace.is_scheduled()
    }

    /// Waiting for a slot means waiting for the pool, which is the client's doing.
    pub fn pool_is_the_limit(&self) -> bool {
        self.max_concurrency.is_none()
    }

    pub fn uses_tls(&self) -> bool {
        self.targets.iter().any(|origin| origin.starts_with("https:"))
    }
}

/// Masks all that describes a run, whether it was just planned or read from a file. Returns `known`
/// and the secrets that `facts` held, which the run's error messages may repeat.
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
    for text in facts.metadata.iter_mut().map(|(_, value)| value).chain(&mut facts.label) {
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
