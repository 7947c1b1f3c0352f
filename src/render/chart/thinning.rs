//! Picks the points of a long series that tell the most.

use super::Point;

/// Cuts `all` into `most / 2` stretches, and returns the indexes of the lowest and the highest item of
/// each, in order. The first and the last item stay too, so that a line keeps its length.
pub fn extremes<T>(all: &[T], most: usize, value: impl Fn(&T) -> f64) -> Vec<usize> {
    if all.len() <= most {
        return (0..all.len()).collect();
    }
    let width = all.len().div_ceil((most / 2).max(1));
    let order = |a: &usize, b: &usize| value(&all[*a]).total_cmp(&value(&all[*b]));
    let mut kept = vec![0, all.len() - 1];
    for from in (0..all.len()).step_by(width) {
        let stretch = from..all.len().min(from + width);
        kept.extend(stretch.clone().min_by(order).into_iter().chain(stretch.max_by(order)));
    }
    kept.sort_unstable();
    kept.dedup();
    kept
}

/// Keeps the extremes of `points`, by their height or else their length, and those that are chosen.
pub fn telling_points(points: &[Point], most: usize) -> Vec<Point> {
    let mut kept = extremes(points, most, |it| it.until.map_or(it.y, |until| until - it.x));
    kept.extend((0..points.len()).filter(|nth| points[*nth].is_chosen()).take(most));
    kept.sort_unstable();
    kept.dedup();
    kept.into_iter().map(|nth| points[nth].clone()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::render::Flag;

    #[test]
    fn a_single_peak_a_single_dip_and_the_chosen_point_stay() {
        let mut points = Vec::from_iter((0..100_000).map(|x| Point::new(x.into(), 5.0)));
        (points[31_337].y, points[77_777].y) = (9.0, 1.0);
        points[50_123].flag = Some(Flag::Chosen("the knee"));
        let kept = Vec::from_iter(telling_points(&points, 100).iter().map(|it| it.x));
        assert!(kept.len() <= 103 && kept.is_sorted());
        assert!([0.0, 31_337.0, 50_123.0, 77_777.0, 99_999.0].iter().all(|x| kept.contains(x)));
    }
}
