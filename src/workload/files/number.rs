//! Reads numbers as spreadsheets write them, with a decimal point or a decimal comma, and perhaps with
//! separators between the thousands.

/// The characters that separate thousands whichever the decimal mark is.
const SEPARATORS: [char; 5] = [' ', '\u{a0}', '\u{202f}', '\'', '’'];

/// The numbers that `text` may stand for: first with a decimal point, then with a decimal comma.
/// `1,200` gives 1200 and 1.2, but `1,5` gives only 1.5.
pub fn readings(text: &str) -> impl Iterator<Item = f64> {
    [('.', ','), (',', '.')].into_iter().filter_map(|marks| read(text.trim(), marks))
}

/// Reads a token count. `1,200` is 1200, since a count has no decimals. `4.000` is refused, since
/// programs also write four that way.
pub fn count(text: &str) -> Option<f64> {
    unless_ambiguous(text, '.')
}

/// Reads a timestamp. `1.250` is 1.25, and `1,250` is refused. So is `1.250,5`, because it shows that
/// a `1.250` in the same column would be misread.
pub fn timestamp(text: &str) -> Option<f64> {
    unless_ambiguous(text, ',').filter(|_| text.matches(['.', ',']).count() <= 1)
}

/// Gives the first reading, unless `text` holds `doubtful_mark` and its readings differ.
fn unless_ambiguous(text: &str, doubtful_mark: char) -> Option<f64> {
    let mut all = readings(text);
    all.next().filter(|first| !text.contains(doubtful_mark) || all.all(|other| other == *first))
}

fn read(text: &str, (decimal_mark, thousands_mark): (char, char)) -> Option<f64> {
    let (whole, decimals) = text.split_at(text.find(decimal_mark).unwrap_or(text.len()));
    let groups = || whole.split(|c| c == thousands_mark || SEPARATORS.contains(&c));
    let first = groups().next()?.trim_start_matches(['-', '+']);
    let can_lead = (1..=3).contains(&first.len()) && !first.starts_with('0');
    let is_thousand = |group: &str| group.len() == 3 && group.bytes().all(|b| b.is_ascii_digit());
    if !groups().skip(1).all(|group| can_lead && is_thousand(group)) {
        return None;
    }
    (String::from_iter(groups()) + &decimals.replace(decimal_mark, ".")).parse().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_is_read_unless_its_separator_leaves_doubt() {
        for (text, as_count, as_timestamp) in [
            ("1200", Some(1200.0), Some(1200.0)),
            ("1.2e3", Some(1200.0), Some(1200.0)),
            ("1\u{a0}200,5", Some(1200.5), Some(1200.5)),
            ("1'200.5", Some(1200.5), Some(1200.5)),
            ("1,200", Some(1200.0), None),
            ("1.200", None, Some(1.2)),
            ("0,200", Some(0.2), Some(0.2)),
            ("1200,000", Some(1200.0), Some(1200.0)),
            ("1,200,000", Some(1.2e6), None),
            ("1.200,5", Some(1200.5), None),
            ("12 00", None, None),
        ] {
            assert_eq!([count(text), timestamp(text)], [as_count, as_timestamp], "{text}");
        }
    }
}
