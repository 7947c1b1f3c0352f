//! Studies of many runs. They run plans and read summaries, and never reach into the engine.

pub mod calibration;
