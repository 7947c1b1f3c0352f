//! Turns records into a [`RunResult`], and reads and writes record and result files.
//!
//! The [`Aggregator`] computes each request's own figures (`request`) and folds them into a
//! [`Summary`], with its distributions (`latency`) and its self-audit (`audit`). `result` adds the
//! server's own metrics (`server`), the notes and the verdict. Only successful requests enter a
//! latency or a throughput. `docs/figures.md` defines every figure.

mod aggregator;
mod audit;
mod cost;
mod counts;
mod facts;
mod figure;
mod groups;
mod header_values;
mod highlights;
mod latency;
pub mod limits;
mod metric;
pub mod names;
mod observer;
mod read_error;
mod records;
mod report;
mod reported_figures;
mod request;
mod result;
mod result_json;
mod rows;
mod selection;
mod server;
mod sessions;
pub mod settings;
mod summary;
#[cfg(test)]
mod tests;

pub use self::aggregator::{Aggregator, AggregatorInputs, Modalities};
pub use self::audit::{Cause, Clock, DELAYED_ACK, NoPackets, Shortfall};
pub use self::cost::{Hardware, cost_figures, speed_per_user};
pub use self::counts::Counts;
#[cfg(test)]
pub use self::counts::FailureGroup;
pub use self::facts::{Class, Facts, Pair, mask_facts};
pub use self::figure::{Figure, Statistic, Total};
pub use self::latency::{
    Backlog, Distribution, Estimate, NORMAL_99, ProgressSnapshot, RecentRequests, Samples,
    normal_bound, student_bound,
};
pub use self::limits::GoodputLimits;
pub use self::metric::Metric;
pub use self::observer::{Observer, ObserverPair};
pub use self::read_error::ReadError;
pub use self::records::{
    ReadNote, RecordLine, RecordReader, RecordWriter, RunEnd, ShardFlaw, Shards, holds_records,
};
pub use self::report::Report;
pub use self::request::{FASTEST_TOKEN, PcmFormat, RequestFigures, gaps};
pub use self::result::note::FigureNote;
pub use self::result::{Rank, RunResult, Source, Stop, verdict_of_runs};
#[cfg(test)]
pub use self::result_json::Columns;
pub use self::result_json::{
    Count, Detailed, DetailedRequest, JsonObject, OrInfinite, origins, read_detailed, read_objects,
    read_result,
};
pub use self::rows::Row;
pub use self::selection::Selection;
#[cfg(test)]
pub use self::server::ServerFigures;
pub use self::server::{
    Backoff, GpuReading, GpuSample, MetricsTrouble, Monitored, PageAddress, SERVER_PERIOD,
    SamplePhase, ServerPage, ServerSample, Telemetry, TelemetryLog, read_gpu_page,
    read_server_page,
};
pub use self::summary::Summary;
