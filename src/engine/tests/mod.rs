//! The real loop, pool and connection, on virtual time and against scripted peers.
//!
//! [`script`] says what a peer does, [`world`] is the machine and the network, and [`bench`] runs a
//! phase there and checks what must hold of every run.

mod bench;
mod connections;
mod faults;
mod lazy_reads;
mod load;
mod network;
mod property;
mod refills;
mod ring;
mod script;
mod sessions;
mod stamps;
mod stopping;
mod world;

pub use self::bench::{POLICY, config, heavy, ms};
