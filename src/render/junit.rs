//! Test results as JUnit XML, which CI systems show.

use std::io::{self, Write};

use minijinja::context;
use minijinja::value::Serde;
use serde::Serialize;

use super::template;

const MAX_CHARS: usize = 8000;
const TEMPLATE: &str = r#"<?xml version="1.0" encoding="UTF-8"?>
<testsuites>
<testsuite name="{{ name }}" tests="{{ cases|length }}" failures="{{ cases|selectattr('result', 'eq', 'failure')|list|length }}" errors="0" skipped="{{ cases|selectattr('result', 'eq', 'skipped')|list|length }}">
{%- for case in cases %}
<testcase classname="{{ name }}" name="{{ case.name }}" time="{{ case.seconds }}">
  {%- if case.result == "failure" %}<failure message="{{ case.message }}">{% for line in case.details %}{{ line }}
{% endfor %}</failure>
  {%- elif case.result == "skipped" %}<skipped message="{{ case.message }}"/>
  {%- elif case.message %}<system-out>{{ case.message }}</system-out>
  {%- endif -%}
</testcase>
{%- endfor %}
</testsuite>
</testsuites>"#;

#[derive(Serialize)]
pub struct TestCase {
    pub name: String,
    pub seconds: f64,
    pub result: TestResult,
    pub message: String,
    /// The lines that explain a failure.
    pub details: Vec<String>,
}

#[derive(Clone, Copy, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum TestResult {
    Success,
    Failure,
    Skipped,
}

pub fn write_junit(name: &str, cases: &[TestCase], out: &mut dyn Write) -> io::Result<()> {
    let context = context! { name, cases => Serde(cases) };
    out.write_all(template::render(TEMPLATE, context, MAX_CHARS)?.as_bytes())
}
