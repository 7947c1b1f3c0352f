//! The samples on a page of Prometheus metrics. Lines that are not samples are skipped.

pub struct Sample<'a> {
    pub name: &'a str,
    labels: &'a str,
    pub value: f64,
}

impl Sample<'_> {
    /// The value of a label that holds neither a comma nor a quote.
    pub fn label(&self, name: &str) -> Option<&str> {
        let quoted = self
            .labels
            .split(',')
            .find_map(|pair| pair.trim().strip_prefix(name)?.strip_prefix('='))?;
        Some(quoted.trim_matches('"'))
    }
}

pub fn samples(page: &str) -> impl Iterator<Item = Sample<'_>> {
    page.lines().map(str::trim).filter(|line| !line.starts_with('#')).filter_map(|line| {
        let (name, rest) = line.split_at(line.find(['{', ' ', '\t'])?);
        let (labels, rest) = match rest.trim_start().strip_prefix('{') {
            Some(inside) => split_at_closing_brace(inside)?,
            None => ("", rest),
        };
        let value =
            rest.split_whitespace().next()?.parse().ok().filter(|value: &f64| value.is_finite())?;
        Some(Sample { name, labels, value })
    })
}

fn split_at_closing_brace(text: &str) -> Option<(&str, &str)> {
    let (mut is_quoted, mut is_escaped) = (false, false);
    text.split_once(|c| {
        let was_escaped = std::mem::take(&mut is_escaped);
        is_escaped = c == '\\' && !was_escaped;
        is_quoted ^= c == '"' && !was_escaped;
        c == '}' && !is_quoted
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_values_past_awkward_labels_and_before_timestamps() {
        let page = "# HELP a 1\r\na:b 1.5e3 99\r\nc{m=\"x\\\"} 7\",position=\"2\"} 4 # {id=\"e\"} 9\nd NaN\n<html>\n";
        let found: Vec<_> = samples(page)
            .map(|s| (s.name, s.label("position").map(str::to_owned), s.value))
            .collect();
        assert_eq!(found, [("a:b", None, 1500.0), ("c", Some("2".to_owned()), 4.0)]);
    }
}
