//! The calls to a server that are not measured: finding its model, waiting until it is ready,
//! flushing its cache, profiling it, and reading its metrics.

mod client;
mod default_read;
mod flush;
mod model_choice;
mod model_list;
mod page_call;
mod power;
mod profiler;
mod ready_check;
mod sampler;

pub use self::client::{ServerClient, route_to, without_secrets};
pub use self::default_read::DefaultRead;
pub use self::flush::flush_caches;
pub use self::model_list::{ListedModels, Served, context_length, find_model, served};
pub use self::page_call::monitored;
pub use self::power::meter_power;
pub use self::profiler::Profilers;
pub use self::ready_check::await_ready;
pub use self::sampler::Sampler;
