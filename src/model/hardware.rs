//! What a server runs on, and what that takes.

/// As the user says.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Hardware {
    pub gpus: Option<u32>,
    /// Of one GPU, in any currency.
    pub hour_price: Option<f64>,
}

impl Hardware {
    /// What this leaves open is taken from `other`.
    pub fn or(self, other: Self) -> Self {
        Self { gpus: self.gpus.or(other.gpus), hour_price: self.hour_price.or(other.hour_price) }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Energy {
    pub gpus: usize,
    /// The mean of all of them together.
    pub watts: f64,
    /// The share of the run that was measured.
    pub cover: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum EnergyTrouble {
    NoGpu,
    Blank,
    TooFewReadings,
    /// One address answered for several machines, and not often enough for each.
    SeveralExporters,
}
