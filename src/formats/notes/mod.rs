//! The words of notes, and how they are kept in files.

mod figures;
mod findings;
mod flags;
mod reading;
mod run;
mod shard_flaw;
mod workload;

pub(super) use self::figures::counted;
