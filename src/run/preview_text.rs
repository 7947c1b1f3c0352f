//! The console output of `--dry-run`.

use memchr::memmem;
use serde_json::Value;

use super::plan::Plan;
use super::preview::Preview;
use crate::net::redaction::{mask_description, mask_json, mask_named};
use crate::net::{Secrets, masked_url};
use crate::protocol::Input;
use crate::record::Tokens;
use crate::render::{Table, percent};

const SHOWN_BODY_CHARS: usize = 8000;
/// The headers whose values are shown. Those of other headers may be secret.
const PLAIN_HEADERS: [&str; 3] = ["content-type", "content-length", "x-request-id"];

pub fn text(plan: &Plan, preview: &Preview) -> String {
    let mut table = Table::default();
    table.title(" Dry Run: Nothing Was Sent ", '=');
    plan.targets.iter().for_each(|target| table.row("Server:", target.origin()));
    if preview.sessions > 0 {
        table.row("Sessions:", preview.sessions);
    }
    if preview.sub_agents > 0 {
        table.row("Sub-agents:", preview.sub_agents);
    }
    table.row("Requests:", preview.requests);
    if preview.is_cut {
        table.line("Those are only the first; the run may send more.");
    }
    for (class, count) in plan.classes.iter().zip(&preview.of_classes) {
        table.row(&format!("Drawn from the class {}:", class.name), count);
    }
    table.row("Total input tokens:", preview.totals.input);
    table.row("Total output tokens:", preview.totals.output);
    if preview.sessions > 0 || preview.repeated > Tokens::ZERO {
        let share = preview.repeated.as_f64() / preview.totals.input.as_f64().max(1.0);
        table.row("Ideal cached share:", percent(share));
    }
    if let Some(last_due) = preview.last_due {
        table.number("Last request due (s):", Some(last_due.as_secs_f64()));
    }
    for (name, lengths) in [("input", &preview.input_lengths), ("output", &preview.output_lengths)]
    {
        let extremes =
            ["Min", "P99", "Max"].into_iter().zip(lengths.percentiles.iter().map(|p| p.1));
        for (statistic, value) in
            [("Mean", lengths.mean), ("Median", lengths.median)].into_iter().chain(extremes)
        {
            table.number(&format!("{statistic} {name} length (tokens):"), value);
        }
    }

    add_first_request(&mut table, plan, &preview.first_request);
    table.into_text()
}

/// Adds the request as it would be sent, but with secrets masked and a long body shortened.
fn add_first_request(table: &mut Table, plan: &Plan, request: &[u8]) {
    table.title("First Request", '-');
    let request = without_audio(request);
    let (head, body) = request.split_once("\r\n\r\n").unwrap_or_default();
    let mut lines = head.lines();
    let request_line = lines.next().unwrap_or_default().split(' ').map(masked_url);
    table.line(plan.secrets.clean_text(Vec::from_iter(request_line).join(" ")));
    for (name, value) in lines.filter_map(|line| line.split_once(": ")) {
        let is_plain =
            PLAIN_HEADERS.contains(&name) || plan.session_header.as_deref() == Some(name);
        let shown = mask_description(if is_plain { value } else { "…" }, &mut Secrets::default());
        table.line(format_args!("{name}: {}", plan.secrets.clean_text(shown)));
    }
    table.line("");
    let masked = serde_json::from_str(body).ok().and_then(|whole: Value| {
        let mut masked = whole.clone();
        mask_json(&mut masked, &mut Secrets::default());
        (masked != whole).then(|| masked.to_string())
    });
    let body = plan.secrets.clean_text(masked.unwrap_or(body.to_owned()));
    if plan.dialect.input == Input::Audio {
        masked_form(&body).for_each(|line| table.line(line));
        return;
    }
    match body.char_indices().nth(SHOWN_BODY_CHARS) {
        None => table.line(&body),
        Some((cut, _)) => {
            let tail = body.floor_char_boundary(body.len() - 400).max(cut);
            table.line(format_args!("{} … {}", &body[..cut], &body[tail..]));
        }
    }
}

/// Returns the lines of a multipart form, with each field's value masked by the field's name.
fn masked_form(body: &str) -> impl Iterator<Item = String> {
    let (delimiter, mut field) = (body.lines().next().unwrap_or_default(), "");
    body.lines().map(move |line| {
        if let Some(name) = line.strip_prefix("Content-Disposition: form-data; name=") {
            field = name;
        } else if !line.is_empty() && !line.starts_with(delimiter) {
            return mask_named(field, line, &mut Secrets::default());
        }
        line.to_owned()
    })
}

/// Returns the request as text. An audio file, which is a form's last part, is replaced by its size.
fn without_audio(request: &[u8]) -> String {
    const FILE_HEAD: &[u8] = b"Content-Type: audio/wav\r\n\r\n";
    let start = memmem::find(request, FILE_HEAD).map(|at| at + FILE_HEAD.len());
    let text = String::from_utf8_lossy;
    match start.zip(memmem::rfind(request, b"\r\n--")).filter(|(start, end)| start <= end) {
        Some((start, end)) => {
            let (before, after) = (text(&request[..start]), text(&request[end..]));
            format!("{before}({} bytes of WAV){after}", end - start)
        }
        None => text(request).into_owned(),
    }
}
