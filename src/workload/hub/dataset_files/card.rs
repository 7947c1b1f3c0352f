//! Reads a data set's card: the YAML header of its README. The header is found as the hub's own
//! library finds it.

use std::io::{ErrorKind, Read};
use std::path::Path;

use serde_json::{Map, Value};

use crate::sys::text_file::{open_text, parse_yaml};
use crate::workload::DatasetError;
use crate::workload::files::unreadable;

/// Reads the card in `folder`, or gives null if there is none.
pub fn read(folder: &Path) -> Result<Value, DatasetError> {
    let (path, mut bytes) = (folder.join("README.md"), Vec::new());
    match open_text(&path).and_then(|mut text| text.read_to_end(&mut bytes)) {
        Err(cause) if cause.kind() != ErrorKind::NotFound => return Err(unreadable(&path, cause)),
        _ => {}
    }
    let card = parse(&String::from_utf8_lossy(&bytes));
    card.map_err(|cause| DatasetError::Card { path: path.display().to_string(), cause })
}

fn parse(readme: &str) -> Result<Value, String> {
    let readme = readme.replace("\r\n", "\n").replace('\r', "\n");
    let lines = Vec::from_iter(readme.lines().map(str::trim_end));
    let start = lines.iter().position(|line| !line.is_empty());
    let Some(start) = start.filter(|start| lines[*start].trim_start() == "---") else {
        return Ok(Value::Null);
    };
    let body = &lines[start + 1..];
    let Some(end) = body.iter().position(|line| *line == "---") else {
        // If no `configs` follow, the opening `---` may be just a horizontal rule.
        if body.iter().any(|line| line.starts_with("configs:")) {
            return Err("no line of --- ends it".to_owned());
        }
        return Ok(Value::Null);
    };
    // The blank lines make an error's line number match the file's.
    let yaml = "\n".repeat(start + 1) + &body[..end].join("\n");
    Ok(parse_yaml::<Option<Map<_, _>>>(&yaml)?.into())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_card_is_found_however_it_is_spaced_and_a_broken_one_is_an_error() {
        for readme in [
            "---\nconfigs: [no, 2023_10]\n---",
            "\r\n ---\r\nconfigs: [no, 2023_10]\r\n--- \r\n# Title\r\n---\r\n",
            "---\rconfigs: []\rconfigs: [no, 2023_10]\r---\r",
        ] {
            assert_eq!(parse(readme), Ok(json!({"configs": ["no", "2023_10"]})), "{readme}");
        }
        for readme in ["", "# Title\n---\na: b: c\n---", "---\n---", "---\nWords: a: b"] {
            assert_eq!(parse(readme), Ok(Value::Null), "{readme}");
        }
        for (readme, cause) in
            [("\n---\nname: a: b\n---", "line 3"), ("---\nconfigs: []", "ends it")]
        {
            assert!(parse(readme).unwrap_err().contains(cause), "{:?}", parse(readme));
        }
    }
}
