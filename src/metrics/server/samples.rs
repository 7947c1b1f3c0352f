//! Samples of the servers' Prometheus metrics and of the GPUs' energy, as a run took them.
//!
//! Record files hold these types, so their fields are part of that format.

use std::collections::BTreeMap;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::record::{Failure, Nanos};

/// The time between two readings of a server's page. A sample that follows a longer gap weighs as
/// many periods as the gap had.
pub const SERVER_PERIOD: Nanos = Nanos::from_millis(500);

/// The pages that a run was asked to read.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Monitored {
    pub servers: Vec<PageAddress>,
    /// Whether the user did not ask for the servers' metrics, which are then read only before and
    /// after the run.
    pub servers_are_implied: bool,
    /// The DCGM exporters that report the GPUs' energy.
    pub exporters: Vec<PageAddress>,
    /// The indexes or UUIDs of the GPUs that count. Empty means all of them.
    pub gpu_ids: Vec<String>,
}

/// Identifies a metrics page without giving away any secret in its URL.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct PageAddress {
    /// The scheme, host and port, for messages.
    pub origin: String,
    /// A digest of the whole address, which is the same on every rank that reads the page.
    pub id: String,
}

/// The samples of one process, or the part of them that one line of a record file carries.
#[derive(Clone, Debug, Default)]
pub struct Telemetry {
    pub server: Vec<ServerSample>,
    pub gpu: Vec<GpuSample>,
}

/// Nanoseconds from the start of the schedule, negative before it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Offset(pub i64);

impl Offset {
    pub fn seconds_since(self, earlier: Self) -> f64 {
        self.0.saturating_sub(earlier.0) as f64 / 1e9
    }
}

/// One reading of every server's page.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ServerSample {
    #[serde(rename = "at_ns")]
    pub at: Offset,
    pub phase: SamplePhase,
    /// The pages in the order of [`Monitored::servers`]. It is empty if there is an `error`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub pages: Vec<ServerPage>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<MetricsTrouble>,
}

/// When a sample was taken, relative to the measured requests.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SamplePhase {
    Before,
    During,
    After,
}

/// Why a page of metrics is missing or of no use. A sample in a record file holds this as its `error`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, thiserror::Error)]
#[serde(tag = "kind", rename_all = "snake_case")]
pub enum MetricsTrouble {
    #[error("{origin} gave {failure}")]
    Failed { origin: String, failure: Failure },
    #[error("it has no metric of vLLM, llama.cpp, SGLang, TGI, TensorRT-LLM or Dynamo")]
    NoKnownMetric,
    #[error("there is none from before the run")]
    FirstSampleMissing,
    #[error("the last one did not come in time for the result")]
    LastSampleLate,
    /// The records end before the run did.
    #[error("the records hold none from after the run")]
    LastSampleMissing,
    /// This machine could not set up TLS or start the sampling thread.
    #[error("{cause}")]
    Local { cause: String },
}

/// The values of one page, under names that are the same for every kind of server.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ServerPage(pub BTreeMap<ServerSeries, f64>);

/// A value on a server's page. Its name in snake case is its key in a record file.
///
/// The order matters: [`Self::is_counter`] holds from `InputTokens` on.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, strum::IntoStaticStr, strum::EnumString,
)]
#[strum(serialize_all = "snake_case")]
pub enum ServerSeries {
    /// When the server's process began, in Unix seconds. It tells replicas and restarts apart.
    StartTime,
    Waiting,
    Running,
    CacheUsage,
    /// This gauge and the next cover the latest speculative steps, as means over the workers that
    /// have drafted.
    RecentAcceptanceRate,
    RecentAcceptanceLength,
    // All from here on are counters.
    InputTokens,
    OutputTokens,
    PrefixQueries,
    PrefixHits,
    /// The tokens that vLLM asked its KV connector for, because its own cache lacked them.
    ExternalPrefixQueries,
    ExternalPrefixHits,
    CachedTokens,
    ReusedBlocks,
    MissedBlocks,
    Preemptions,
    QueueTimeSum,
    QueueTimeCount,
    TtftSum,
    TtftCount,
    E2elSum,
    E2elCount,
    Drafts,
    DraftTokens,
    AcceptedTokens,
    /// Steps of speculative decoding, each of which gives one token or more.
    Verifications,
    /// The accepted tokens at one position of a draft. The series is named like `accepted_at_0`.
    AcceptedAt(u8),
}

impl ServerSeries {
    pub fn is_counter(self) -> bool {
        self >= Self::InputTokens
    }

    fn name(self) -> String {
        match self {
            Self::AcceptedAt(position) => format!("accepted_at_{position}"),
            _ => <&str>::from(self).to_owned(),
        }
    }

    fn named(name: &str) -> Option<Self> {
        match name.strip_prefix("accepted_at_") {
            Some(position) => position.parse().ok().map(Self::AcceptedAt),
            None => name.parse().ok(),
        }
    }
}

impl ServerPage {
    pub fn get(&self, series: ServerSeries) -> Option<f64> {
        self.0.get(&series).copied()
    }

    pub fn counters(&self) -> impl Iterator<Item = (ServerSeries, f64)> {
        self.0.iter().map(|(series, value)| (*series, *value)).filter(|it| it.0.is_counter())
    }

    /// Whether the page had any metric of an inference server.
    pub fn is_known(&self) -> bool {
        self.0.keys().any(|series| *series != ServerSeries::StartTime)
    }
}

impl Serialize for ServerPage {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_map(self.0.iter().map(|(series, value)| (series.name(), value)))
    }
}

/// Skips unknown names, which a later release may have added.
impl<'de> Deserialize<'de> for ServerPage {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        let values = BTreeMap::<String, f64>::deserialize(input)?.into_iter();
        let known = values.filter_map(|(name, value)| Some((ServerSeries::named(&name)?, value)));
        Ok(Self(known.collect()))
    }
}

/// One reading of one DCGM exporter's page.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct GpuSample {
    #[serde(rename = "at_ns")]
    pub at: Offset,
    /// The exporter's index in [`Monitored::exporters`].
    pub exporter: usize,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub gpus: Vec<GpuReading>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<MetricsTrouble>,
}

/// The values of one GPU on an exporter's page.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct GpuReading {
    pub index: Box<str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub uuid: Option<Box<str>>,
    /// The host name. It is kept only for a GPU without a UUID, to tell it from another machine's.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub host: Option<Box<str>>,
    /// The energy counter, or `None` if the exporter's value is blank.
    pub joules: Option<f64>,
    /// The power gauge, or `None` if the exporter's value is blank.
    pub watts: Option<f64>,
}

impl GpuReading {
    /// Whether `id` is the GPU's index or its UUID.
    pub fn is_called(&self, id: &str) -> bool {
        *self.index == *id || self.uuid.as_deref() == Some(id)
    }
}
