//! Throughput per GPU, and the money and energy that a token costs.
//!
//! Each figure charges the whole cost to one kind of token: output, input, or both together.

use super::figure::{Figure, Total};

/// Output, input and all tokens per second, in that order.
pub type TokenRates = [Option<f64>; 3];
type FigureList = Vec<(Figure, Option<f64>)>;

const PER_GPU: [Total; 3] =
    [Total::OutputThroughputPerGpu, Total::InputThroughputPerGpu, Total::TokenThroughputPerGpu];
const COST: [Total; 3] = [
    Total::CostPerMillionOutputTokens,
    Total::CostPerMillionInputTokens,
    Total::CostPerMillionTotalTokens,
];
const JOULES: [Total; 3] =
    [Total::JoulesPerOutputToken, Total::JoulesPerInputToken, Total::JoulesPerTotalToken];

/// The server's hardware, as the user states it.
#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Serialize, serde::Deserialize)]
pub struct Hardware {
    pub gpus: Option<u32>,
    /// The price of one GPU for an hour, in any currency.
    pub hour_price: Option<f64>,
}

impl Hardware {
    /// Fills the fields that are `None` from `other`.
    pub fn or(self, other: Self) -> Self {
        Self { gpus: self.gpus.or(other.gpus), hour_price: self.hour_price.or(other.hour_price) }
    }
}

/// The tokens per second that one user sees, from the median TPOT in milliseconds.
pub fn speed_per_user(median_tpot: f64) -> Option<f64> {
    Some(1e3 / median_tpot).filter(|speed| speed.is_finite())
}

/// The throughputs per GPU and, with a price, the costs per million tokens. There are none without
/// a number of GPUs.
pub fn cost_figures(Hardware { gpus, hour_price }: Hardware, rates: TokenRates) -> FigureList {
    let Some(gpus) = gpus.map(f64::from) else { return Vec::new() };
    let mut all = vec![(Figure::Total(Total::Gpus), Some(gpus))];
    all.extend(by_rate(PER_GPU, rates, |rate| Some(rate / gpus)));
    if let Some(price) = hour_price {
        all.push((Figure::Total(Total::GpuHourPrice), Some(price)));
        all.extend(by_rate(COST, rates, |rate| Some(price * gpus * 1e6 / (3600.0 * rate))));
    }
    all
}

/// The GPUs' power and, if `rates` are given, the joules per token. Without `watts` the figures have
/// no values.
pub fn energy_figures(watts: Option<f64>, rates: Option<TokenRates>) -> FigureList {
    let joules = rates.into_iter().flat_map(|rates| by_rate(JOULES, rates, |it| Some(watts? / it)));
    [(Figure::Total(Total::GpuWatts), watts)].into_iter().chain(joules).collect()
}

/// Applies the formula `of` to each of the three rates, and names the results.
fn by_rate(names: [Total; 3], rates: TokenRates, of: impl Fn(f64) -> Option<f64>) -> FigureList {
    let values = rates.map(|rate| rate.and_then(&of).filter(|value| value.is_finite()));
    names.map(Figure::Total).into_iter().zip(values).collect()
}
