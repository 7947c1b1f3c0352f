//! What the tokens took: GPUs, money and energy. Each figure charges all of it to one kind of token.

use super::figure::{Figure, Total};
use super::server::{Energy, Hardware};
use super::summary::Summary;

type Rates = [Option<f64>; 3];
type Figures = Vec<(Figure, Option<f64>)>;

const PER_GPU: [Total; 3] =
    [Total::OutputThroughputPerGpu, Total::InputThroughputPerGpu, Total::TokenThroughputPerGpu];
const COST: [Total; 3] = [
    Total::CostPerMillionOutputTokens,
    Total::CostPerMillionInputTokens,
    Total::CostPerMillionTotalTokens,
];
const JOULES: [Total; 3] =
    [Total::JoulesPerOutputToken, Total::JoulesPerInputToken, Total::JoulesPerTotalToken];

/// Tokens a second, from the median TPOT in ms.
pub fn speed_per_user(median_tpot: f64) -> Option<f64> {
    Some(1e3 / median_tpot).filter(|speed| speed.is_finite())
}

/// `rates` are of output, input and all tokens. There are no figures without a number of GPUs.
pub fn cost_figures(Hardware { gpus, hour_price }: Hardware, rates: Rates) -> Figures {
    let Some(gpus) = gpus.map(f64::from) else { return Vec::new() };
    let mut all = vec![(Figure::Total(Total::Gpus), Some(gpus))];
    all.extend(by_rate(PER_GPU, rates, |rate| Some(rate / gpus)));
    if let Some(price) = hour_price {
        all.push((Figure::Total(Total::GpuHourPrice), Some(price)));
        all.extend(by_rate(COST, rates, |rate| Some(price * gpus * 1e6 / (3600.0 * rate))));
    }
    all
}

fn by_rate(names: [Total; 3], rates: Rates, of: impl Fn(f64) -> Option<f64>) -> Figures {
    let values = rates.map(|rate| rate.and_then(&of).filter(|value| value.is_finite()));
    names.map(Figure::Total).into_iter().zip(values).collect()
}

impl Summary {
    pub(super) fn token_rates(&self) -> Rates {
        let (output, input) = (self.counts.output_tokens, self.counts.input_tokens);
        [output, input, output + input].map(|tokens| self.per_second(tokens.as_f64()))
    }

    /// Without `energy` the figures have no values.
    pub fn add_energy(&mut self, energy: Option<Energy>) {
        let watts = energy.map(|energy| energy.watts);
        let joules = by_rate(JOULES, self.token_rates(), |rate| Some(watts? / rate));
        self.figures.push((Figure::Total(Total::GpuWatts), watts));
        self.figures.extend(joules);
    }
}
