//! Least squares for costs, none of which can be negative.

const REWEIGHTINGS: usize = 4;
const SWEEPS: usize = 5000;
/// An observation that exceeds this many times its fit was a stall, and is left out.
const OUTLIER: f64 = 3.0;

/// One observation. It has the amount of each kind of work, and the time that all of it took.
pub struct Row<const N: usize> {
    pub work: [f64; N],
    pub time: f64,
    /// A further time that is known already, and whose noise is in `time` too.
    pub other_time: f64,
}

/// Returns the cost of each kind of work. Errors count relative to the time, since noise grows with it.
pub fn fit<const N: usize>(rows: &[Row<N>]) -> [f64; N] {
    let mut weights =
        Vec::from_iter(rows.iter().map(|row| (row.time + row.other_time).max(1e-3).recip()));
    let mut costs = [0.0; N];
    for _ in 0..REWEIGHTINGS {
        costs = solve(rows, &weights);
        for (row, weight) in rows.iter().zip(&mut weights) {
            let expected = (row.fitted(costs) + row.other_time).max(1e-3);
            *weight = if row.time + row.other_time < OUTLIER * expected {
                expected.powi(-2)
            } else {
                0.0
            };
        }
    }
    costs
}

impl<const N: usize> Row<N> {
    pub fn fitted(&self, costs: [f64; N]) -> f64 {
        self.work.iter().zip(costs).map(|(work, cost)| work * cost).sum()
    }
}

/// Coordinate descent on the normal equations, which keeps each cost at zero or above.
fn solve<const N: usize>(rows: &[Row<N>], weights: &[f64]) -> [f64; N] {
    let (mut products, mut with_time) = ([[0.0; N]; N], [0.0; N]);
    for (row, weight) in rows.iter().zip(weights) {
        for (nth, own) in row.work.iter().enumerate() {
            with_time[nth] += weight * own * row.time;
            products[nth]
                .iter_mut()
                .zip(row.work)
                .for_each(|(sum, other)| *sum += weight * own * other);
        }
    }
    let mut costs = [0.0; N];
    for nth in (0..N).cycle().take(N * SWEEPS).filter(|nth| products[*nth][*nth] > 0.0) {
        let fitted: f64 =
            products[nth].iter().zip(costs).map(|(product, cost)| product * cost).sum();
        costs[nth] = (costs[nth] + (with_time[nth] - fitted) / products[nth][nth]).max(0.0);
    }
    costs
}
