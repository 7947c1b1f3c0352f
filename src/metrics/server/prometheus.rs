//! Parses Prometheus's text format.

/// One line of a page, such as `name{label="value"} 1.5`.
pub struct Sample<'a> {
    pub name: &'a str,
    labels: &'a str,
    pub value: f64,
}

impl<'a> Sample<'a> {
    /// Each label's name and value. Escapes in a value are left as they are.
    pub fn labels(&self) -> impl Iterator<Item = (&'a str, &'a str)> + use<'a> {
        self.labels.split(unquoted(',')).filter_map(|pair| {
            let (name, value) = pair.split_once('=')?;
            Some((name.trim(), value.trim().strip_prefix('"')?.strip_suffix('"')?))
        })
    }

    /// The value of the label `name`. As in Prometheus, an empty label counts as absent.
    pub fn label(&self, name: &str) -> Option<&'a str> {
        self.labels().find(|label| label.0 == name && !label.1.is_empty()).map(|label| label.1)
    }
}

/// The samples on `page`. Other lines, and values that are not finite, are skipped.
pub fn samples(page: &str) -> impl Iterator<Item = Sample<'_>> {
    page.lines().map(str::trim).filter(|line| !line.starts_with('#')).filter_map(|line| {
        let (name, rest) = line.split_at(line.find(['{', ' ', '\t'])?);
        let (labels, rest) = match rest.trim_start().strip_prefix('{') {
            Some(inside) => inside.split_once(unquoted('}'))?,
            None => ("", rest),
        };
        let value =
            rest.split_whitespace().next()?.parse().ok().filter(|value: &f64| value.is_finite())?;
        Some(Sample { name, labels, value })
    })
}

/// A pattern for `split` that matches `mark` outside quotes. It must be shown a text's characters
/// in order.
fn unquoted(mark: char) -> impl FnMut(char) -> bool {
    let (mut is_quoted, mut is_escaped) = (false, false);
    move |c| {
        let was_escaped = std::mem::take(&mut is_escaped);
        is_escaped = c == '\\' && !was_escaped;
        is_quoted ^= c == '"' && !was_escaped;
        c == mark && !is_quoted
    }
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

    #[test]
    fn a_value_may_hold_commas_and_what_looks_like_a_label() {
        let sample = samples(r#"a{m="x,stage=\"1\"", stage = "0",p="",} 1"#).next().unwrap();
        assert_eq!((sample.label("stage"), sample.label("p")), (Some("0"), None));
        assert_eq!(sample.labels().next(), Some(("m", r#"x,stage=\"1\""#)));
    }
}
