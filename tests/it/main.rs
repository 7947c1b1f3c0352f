//! Tests of the whole program, against servers on loopback that they start themselves.

#![allow(clippy::unwrap_used, reason = "a helper's panic is a test's failure")]

mod allocations;
mod audit;
mod captures;
mod connections;
mod datasets;
mod dialects;
mod errors;
mod load;
mod output;
mod real_server;
mod requests;
mod support;
mod tls;
