//! Tests on simulated replicas, where each stream's true engine is known.

mod fleet;
mod imbalance;
mod split;
