//! The settings of `tokenwire calibrate`.

use std::path::PathBuf;

use clap::Args;

use crate::record::{Nanos, values};

/// How far the load rises, and how small the error must stay.
#[derive(Args)]
pub struct CalibrateSettings {
    /// The most streams to try
    #[arg(long, value_name = "N", default_value = "8192", value_parser = values::size)]
    pub max_streams: usize,
    /// How long each load is held
    #[arg(long, value_name = "SECONDS", default_value = "2", value_parser = values::seconds)]
    pub duration: Nanos,
    /// The P99 error up to which a load counts as measured faithfully
    #[arg(long, value_name = "MICROSECONDS", default_value = "100", value_parser = values::count)]
    tolerance_us: u64,
    /// Write a page with charts, which needs no network
    #[arg(long, value_name = "FILE")]
    pub html: Option<PathBuf>,
}

impl CalibrateSettings {
    pub fn tolerance(&self) -> Nanos {
        Nanos::from_micros(self.tolerance_us)
    }
}
