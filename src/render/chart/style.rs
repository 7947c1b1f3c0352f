//! The colour, marker and dashes of each series. Pages and pictures both use them.

use serde::Serialize;

use super::{Look, Paint};

/// Each is legible on both a light and a dark page.
const COLOURS: [[u8; 3]; 12] = [
    [30, 130, 200],
    [217, 110, 0],
    [0, 158, 115],
    [180, 90, 175],
    [176, 142, 0],
    [20, 170, 190],
    [230, 85, 135],
    [125, 105, 240],
    [110, 160, 30],
    [165, 110, 75],
    [95, 135, 150],
    [215, 60, 215],
];
const GREY: [u8; 3] = [133, 142, 155];
const RED: [u8; 3] = [226, 55, 55];
/// Six markers and five kinds of dashes give 30 pairs, so that lines differ without their colours too.
const MARKERS: [Marker; 6] =
    [Marker::Circle, Marker::Up, Marker::Square, Marker::Diamond, Marker::Down, Marker::Right];
/// The lengths in pixels of a dash and of the gap after it.
const DASHES: [&[u32]; 5] = [&[], &[9, 4], &[2, 3], &[16, 4], &[5, 5]];
const GUIDE_DASHES: &[u32] = &[4, 4];

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct Style {
    pub colour: [u8; 3],
    pub marker: Marker,
    pub dashes: &'static [u32],
}

/// The shape of a point. `Up`, `Down` and `Right` are triangles.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Marker {
    Circle,
    Up,
    Square,
    Diamond,
    Down,
    Right,
}

impl Style {
    /// `used` is the number of styles that the chart's earlier series took.
    pub(super) fn of(look: Look, paint: Paint, used: usize) -> Self {
        let plain = |colour| Self { colour, marker: Marker::Circle, dashes: &[] };
        match (look, paint) {
            (Look::Guide, Paint::Red) => Self { dashes: GUIDE_DASHES, ..plain(RED) },
            (Look::Guide, _) => Self { dashes: GUIDE_DASHES, ..plain(GREY) },
            (_, Paint::Grey) => plain(GREY),
            (_, Paint::Red) => plain(RED),
            (Look::Spans | Look::Bands, Paint::Next) => plain(COLOURS[used % COLOURS.len()]),
            (_, Paint::Next) => Self {
                colour: COLOURS[used % COLOURS.len()],
                marker: MARKERS[used % MARKERS.len()],
                dashes: DASHES[used % DASHES.len()],
            },
        }
    }

    /// The corners of the marker in pixels, around its centre and with y growing downwards.
    pub fn corners(self) -> Vec<(i32, i32)> {
        match self.marker {
            Marker::Circle => {
                vec![(-2, -4), (2, -4), (4, -2), (4, 2), (2, 4), (-2, 4), (-4, 2), (-4, -2)]
            }
            Marker::Up => vec![(0, -5), (5, 4), (-5, 4)],
            Marker::Square => vec![(-4, -4), (4, -4), (4, 4), (-4, 4)],
            Marker::Diamond => vec![(0, -5), (5, 0), (0, 5), (-5, 0)],
            Marker::Down => vec![(0, 5), (5, -4), (-5, -4)],
            Marker::Right => vec![(5, 0), (-4, 5), (-4, -5)],
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn twelve_lines_differ_in_colour_and_also_without_it() {
        let styles = Vec::from_iter((0..12).map(|used| Style::of(Look::Line, Paint::Next, used)));
        for (nth, a) in styles.iter().enumerate() {
            for b in &styles[..nth] {
                assert!(a.colour != b.colour && (a.marker, a.dashes) != (b.marker, b.dashes));
            }
        }
    }
}
