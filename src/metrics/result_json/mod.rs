//! The result file: one JSON object with the figures of a run. `docs/formats.md` lists its keys.
//!
//! The object has vLLM's keys in vLLM's order, then tokenwire's further figures, and last the
//! `tokenwire` object. The reader also takes vLLM's and SGLang's results, and must keep opening the
//! results of every earlier release. `other_tools` reads the results of GuideLLM and AIPerf.
//!
//! To add a key, add a field to the struct that is serialized there: one in `sections` or
//! `run_section`, or a struct of figures such as `Audit`. A new [`Figure`] gets its key without any
//! change here.
//!
//! [`Figure`]: super::Figure

mod columns;
mod detailed;
mod document;
mod other_tools;
mod python_json;
mod read;
mod run_section;
mod sections;
mod stream;
#[cfg(test)]
mod tests;
mod values;
mod write;

#[cfg(test)]
pub use self::columns::Columns;
pub use self::detailed::{Detailed, DetailedRequest, read_detailed};
pub use self::document::JsonObject;
pub use self::read::{read_objects, read_result};
pub use self::values::{Count, OrInfinite, origins};
pub use self::write::ResultJson;
