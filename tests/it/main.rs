//! Tests of the whole program, against servers on loopback that they start themselves.

#![allow(clippy::unwrap_used, reason = "a helper's panic is a test's failure")]

mod agent_files;
mod agent_traces;
mod allocations;
mod audit;
mod captures;
mod chaos;
mod classes;
mod comparing;
mod compatibility;
mod config;
mod connections;
mod conversations;
mod datasets;
mod datasets_hub;
mod datasets_templates;
mod deciding;
mod dialects;
mod distributed;
mod errors;
mod explaining;
mod faults;
mod figures;
mod files;
mod first_steps;
mod flavors;
mod fuzzing;
mod header_groups;
mod layout;
mod library;
mod limits;
mod load;
mod machine;
mod manual;
mod mixes;
#[cfg(all(target_os = "linux", not(feature = "portable")))]
mod network;
mod openai_batch;
mod output;
mod properties;
mod proxies;
mod real_server;
mod replies;
mod reports;
mod requests;
mod samples;
mod server_metrics;
mod spec_bench;
mod strict;
mod studies;
mod support;
mod tls;
mod transcription;
mod verdicts;
mod warm_up;
