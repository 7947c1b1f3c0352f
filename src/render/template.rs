//! Fills in the templates of pages and pictures, so that every text stays text.

use std::io;

use minijinja::{Environment, Value, escape_formatter};

use super::text::{percent, printable, shortened};

/// Fills in `template`. Each text is escaped for HTML and XML, and cut after `max_chars` characters.
pub fn render(template: &str, context: Value, max_chars: usize) -> io::Result<String> {
    let mut environment = Environment::new();
    environment.add_filter("percent", percent);
    // HTML escaping leaves control characters alone, so the formatter spells them out first.
    environment.set_formatter(move |out, state, value| {
        let text = value.as_str().filter(|_| !value.is_safe());
        let text = text.map(|text| printable(&shortened(text, max_chars)).into());
        escape_formatter(out, state, text.as_ref().unwrap_or(value))
    });
    // The name's ending turns the escaping on.
    environment.render_named_str("template.html", template, context).map_err(io::Error::other)
}
