//! Rebuilds each request's token events from the arrays of a detailed result.
//!
//! Every client saves a request's TTFT and its gaps, but each has its own idea of what a gap lies
//! between. This file undoes those differences, so that each event that is left is one that had tokens.

use std::io::Read;
use std::path::Path;

use super::columns::Columns;
use super::document::JsonObject;
use super::read::read_last;
use crate::metrics::read_error::{ReadError, unreadable};
use crate::metrics::result::RunResult;
use crate::record::{Nanos, Tokens};
use crate::sys::text_file;

/// Two events came together if the gap between them is below this share of the reply's time per token.
const TOGETHER_SHARE: f64 = 0.1;
/// Rounding moves the sum of a reply's gaps by less than this.
const ROUNDING: Nanos = Nanos::from_millis(1);

/// A result with the token events of its requests.
pub struct Detailed {
    /// Its `started` is zero, because a result's date is in a local time whose zone is not saved.
    pub result: RunResult,
    pub requests: Vec<DetailedRequest>,
    /// Without start times, which SGLang does not save, every request starts at zero, and the times of
    /// two requests cannot be compared. They cannot be derived either: the client's own delay between
    /// two requests is unknown, and soon adds up to more than a step.
    pub has_start_times: bool,
    /// The number of results in the file, of which this is the last.
    pub results_in_file: usize,
}

/// One request. Its times count from the start of the run's first request.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DetailedRequest {
    pub index: u64,
    pub start: Nanos,
    /// When each token event arrived, in order. It is empty if the request failed or was not streamed.
    pub events: Vec<Nanos>,
    pub input: Tokens,
    pub output: Tokens,
    pub cached: Option<Tokens>,
    pub is_success: bool,
}

/// Reads the last result in a file that vLLM or tokenwire wrote with `--save-detailed`, or SGLang with
/// `--output-details`.
pub fn read_detailed(path: &Path) -> Result<Detailed, ReadError> {
    read_detailed_text(text_file::open_text(path).map_err(unreadable(path))?, path)
}

/// Does the work of [`read_detailed`]. `path` is used only in error messages.
pub fn read_detailed_text(text: impl Read, path: &Path) -> Result<Detailed, ReadError> {
    let (document, results_in_file) = read_last(text, path)?;
    let (client, columns) = (Client::of(&document), &document.columns);
    let has_start_times = !columns.starts.is_empty();
    let requests = check(columns, client).map(|()| requests(columns, client));
    // A file that is no result at all, or is too new, is refused for that reason first.
    let result = document.into_result(path)?;
    let requests = requests.map_err(|cause| ReadError::bad_result(path, cause))?;
    Ok(Detailed { result, requests, has_start_times, results_in_file })
}

/// The program that wrote a result, which decides what its gaps mean.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Client {
    Tokenwire,
    /// It stamps the events that have text. In the server's native API, it then spreads the gap before
    /// an event evenly over the event's tokens.
    Sglang {
        spreads_gaps: bool,
    },
    /// It stamps every event that has a choice, even one that has only a role or a finish reason.
    Vllm {
        is_chat: bool,
    },
}

impl Client {
    fn of(document: &JsonObject) -> Self {
        let apis = ["backend", "endpoint_type"].map(|key| document.value::<String>(key));
        if !document.keys["tokenwire"].is_null() {
            Self::Tokenwire
        } else if document.keys.get("total_output_tokens_retokenized").is_some() {
            Self::Sglang { spreads_gaps: matches!(&*apis[0], "sglang" | "sglang-native") }
        } else {
            Self::Vllm { is_chat: apis.iter().any(|api| api.ends_with("-chat")) }
        }
    }
}

/// Returns why the arrays cannot give each request's events, if they cannot.
fn check(columns: &Columns, client: Client) -> Result<(), &'static str> {
    let count = columns.gap_counts.len();
    let needed = [columns.ttfts.len(), columns.inputs.len(), columns.outputs.len()];
    let optional = [columns.starts.len(), columns.has_error.len(), columns.cached.len()];
    let outlasts_request = |((gaps, ttft), e2el): ((&[Nanos], &Nanos), &Nanos)| {
        *ttft + gaps.iter().copied().sum() > *e2el + ROUNDING
    };
    let mut times = columns.gap_lists().zip(&columns.ttfts).zip(&columns.e2els);
    if columns.has_impossible_time {
        Err("some of its requests' times are negative or infinite")
    } else if count == 0 {
        Err("it lacks the token times that --save-detailed adds (in SGLang, --output-details)")
    } else if needed != [count; 3] || optional.iter().any(|len| ![0, count].contains(len)) {
        Err("its lists, such as `ttfts` and `itls`, do not all have one item for each request")
    } else if client == Client::Tokenwire && times.any(outlasts_request) {
        Err("its requests have several choices each, whose tokens only --records keeps apart")
    } else {
        Ok(())
    }
}

fn requests(columns: &Columns, client: Client) -> Vec<DetailedRequest> {
    let succeeded = |nth: usize| {
        columns.has_error.get(nth) != Some(&true) && columns.outputs[nth] > Tokens::ZERO
    };
    // A request that was never sent has zero in place of a start.
    let starts = columns.starts.iter().enumerate();
    let sent = starts.filter(|(nth, start)| **start > Nanos::ZERO || succeeded(*nth));
    let origin = sent.map(|(_, start)| *start).min().unwrap_or_default();
    let spreads_gaps = client == Client::Sglang { spreads_gaps: true };
    let request = |(nth, gaps): (usize, &[Nanos])| {
        let start = columns.starts.get(nth).map_or(Nanos::ZERO, |start| *start - origin);
        let (ttft, is_success) = (columns.ttfts[nth], succeeded(nth));
        let has_events = is_success && (ttft > Nanos::ZERO || !gaps.is_empty());
        DetailedRequest {
            index: nth as u64,
            start,
            events: if has_events {
                arrivals(start + ttft, gaps, spreads_gaps)
            } else {
                Vec::new()
            },
            input: columns.inputs[nth],
            output: columns.outputs[nth],
            cached: columns.cached.get(nth).copied().flatten(),
            is_success,
        }
    };
    let mut requests = Vec::from_iter(columns.gap_lists().enumerate().map(request));
    if let Client::Vllm { is_chat } = client {
        drop_events_without_tokens(&mut requests, is_chat);
    }
    requests
}

/// Adds the gaps up to arrival times. If the client `spreads_gaps`, neighbours that are equal to the
/// nanosecond are the parts of one gap.
fn arrivals(first: Nanos, gaps: &[Nanos], spreads_gaps: bool) -> Vec<Nanos> {
    let (mut events, mut at) = (Vec::with_capacity(gaps.len() + 1), first);
    events.push(first);
    for parts in gaps.chunk_by(|a, b| spreads_gaps && a == b) {
        at += parts.iter().copied().sum();
        events.push(at);
    }
    events
}

/// Drops each reply's first event if it had only the role, and its last if it had only the finish reason.
///
/// The file does not say which of the two the server sends. A server treats all replies alike, so most
/// of the replies decide, by two signs: they have more events than tokens, and such an event usually
/// comes together with its neighbour.
fn drop_events_without_tokens(requests: &mut [DetailedRequest], is_chat: bool) {
    let replies = || requests.iter().filter(|it| it.events.len() > 1);
    let most = |has_sign: &dyn Fn(&DetailedRequest) -> bool| {
        replies().filter(|it| has_sign(it)).count() * 2 > replies().count()
    };
    let has_surplus = |least| most(&|it| Tokens::of(it.events.len()) >= it.output + Tokens(least));
    let opens_together = most(&|it| came_together(it, 0));
    let closes_together = most(&|it| came_together(it, it.events.len() - 2));
    let has_role = match (has_surplus(2), has_surplus(1)) {
        (true, _) => true,
        // Some servers send the role at once, long before the first token.
        (_, true) => opens_together || (is_chat && !closes_together),
        // Where events have several tokens each, their number shows nothing.
        _ => opens_together && is_chat,
    };
    let has_finish = has_surplus(1 + u64::from(has_role)) || (closes_together && !has_surplus(0));
    for DetailedRequest { events, .. } in requests {
        if has_role && events.len() > 1 {
            events.remove(0);
        }
        if has_finish && events.len() > 1 {
            events.pop();
        }
    }
}

/// Whether the `nth` event and the next came together. There must be such a next event.
fn came_together(request: &DetailedRequest, nth: usize) -> bool {
    let (events, last) = (&request.events, request.events.len() - 1);
    let per_token = (events[last] - events[0]) / request.output.0.max(last as u64);
    events[nth + 1] - events[nth] < per_token.times(TOGETHER_SHARE)
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    /// Reads a result of one request with `output` tokens, after `more` has replaced some of its keys.
    fn read(output: u64, gaps_ms: &[f64], more: Value) -> Result<Detailed, ReadError> {
        let gaps = Vec::from_iter(gaps_ms.iter().map(|ms| ms / 1e3));
        let mut result = json!({
            "completed": 1, "input_lens": [7], "output_lens": [output], "ttfts": [0.05], "itls": [gaps],
        });
        more.as_object().unwrap().iter().for_each(|(key, value)| result[key] = value.clone());
        read_detailed_text(result.to_string().as_bytes(), Path::new("result.json"))
    }

    fn millis(request: &DetailedRequest) -> Vec<u64> {
        request.events.iter().map(|at| at.as_millis_f64().round() as u64).collect()
    }

    #[test]
    fn vllms_events_without_tokens_are_dropped() {
        let cases: [(&str, u64, &[f64], &[u64]); 11] = [
            ("openai", 3, &[20.0, 20.0], &[50, 70, 90]),
            // This client has left the role out itself.
            ("openai-chat", 3, &[20.0, 20.0], &[50, 70, 90]),
            ("openai-chat", 3, &[1.0, 20.0, 20.0], &[51, 71, 91]),
            ("openai-chat", 3, &[40.0, 20.0, 20.0], &[90, 110, 130]),
            ("openai-chat", 3, &[20.0, 20.0, 1.0], &[50, 70, 90]),
            ("openai-chat", 3, &[1.0, 20.0, 20.0, 1.0], &[51, 71, 91]),
            ("openai", 3, &[20.0, 20.0, 5.0], &[50, 70, 90]),
            // With speculative decoding, there are fewer events than tokens.
            ("openai-chat", 9, &[0.1, 20.0, 20.0, 0.1], &[50, 70, 90]),
            ("openai-chat", 9, &[20.0, 20.0], &[50, 70, 90]),
            // With a stream interval of 20, the last token comes soon after the event before it.
            ("openai", 42, &[200.0, 200.0, 10.0], &[50, 250, 450, 460]),
            // A proxy has sent the tokens in pairs.
            ("openai", 4, &[0.0, 40.0, 0.0], &[50, 50, 90, 90]),
        ];
        for (backend, output, gaps, expected) in cases {
            let read = read(output, gaps, json!({ "backend": backend })).unwrap();
            assert_eq!(millis(&read.requests[0]), expected, "{backend} {output} {gaps:?}");
        }
    }

    #[test]
    fn sglangs_spread_gaps_become_one_event_and_it_has_no_start_times() {
        let read = |backend| {
            let more = json!({"backend": backend, "total_output_tokens_retokenized": 5, "cached_tokens": [4]});
            read(5, &[7.0, 7.0, 7.0, 20.0], more).unwrap()
        };
        let native = read("sglang");
        assert_eq!(millis(&native.requests[0]), [50, 71, 91]);
        assert_eq!((native.has_start_times, native.requests[0].cached), (false, Some(Tokens(4))));
        assert_eq!(millis(&read("sglang-oai").requests[0]), [50, 57, 64, 71, 91]);
    }

    #[test]
    fn times_count_from_the_first_request_that_was_sent_and_failures_have_no_events() {
        let more = json!({
            "tokenwire": {}, "input_lens": [7, 8, 9], "output_lens": [0, 3, 0], "ttfts": [0, 0.05, 0.01],
            "itls": [[], [0, 0.02], [0.01]], "start_times": [0, 900.5, 900.25], "errors": ["a", "", "b"],
        });
        let Detailed { requests, has_start_times, .. } = read(0, &[], more).unwrap();
        assert!(has_start_times);
        assert_eq!(
            Vec::from_iter(requests.iter().map(millis)),
            [vec![], vec![300, 300, 320], vec![]]
        );
        let DetailedRequest { index, start, input, is_success, .. } = requests[1];
        assert_eq!(
            (index, start, input, is_success),
            (1, Nanos::from_millis(250), Tokens(8), true)
        );
        assert!(!requests[0].is_success && !requests[2].is_success);
    }

    #[test]
    fn a_result_that_cannot_give_events_is_refused_with_the_reason() {
        for (more, words) in [
            (json!({"itls": null}), "--save-detailed"),
            (json!({"ttfts": []}), "one item for each request"),
            (json!({"start_times": [1, 2]}), "one item for each request"),
            (json!({"ttfts": [-1]}), "negative"),
            (json!({"tokenwire": {}, "latencies": [0.07]}), "several choices"),
            (json!({"completed": null, "itls": null}), "`completed`"),
        ] {
            let error = read(4, &[20.0, 20.0], more).err().unwrap().to_string();
            assert!(error.contains(words), "{error}");
        }
    }
}
