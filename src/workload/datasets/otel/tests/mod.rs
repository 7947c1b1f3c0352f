use std::io::Write;

use serde_json::{Value, json};

use super::load;
use crate::protocol::Input;
use crate::record::Tokens;
use crate::workload::messages::Api;
use crate::workload::sessions::{Part, Pauses, ReplaySpec, Script};
use crate::workload::{Demand, Seeds, Wanted, WorkloadNote};

const LONG: &str = "chatcmpl-4f1c9a7be02d4c55";

/// Loads a file of these rows, and returns its sessions and its notes.
fn sessions(rows: &[Value]) -> (Vec<Script>, Vec<WorkloadNote>) {
    first_sessions(rows, Wanted::All)
}

fn first_sessions(rows: &[Value], wanted: Wanted) -> (Vec<Script>, Vec<WorkloadNote>) {
    let mut file = tempfile::NamedTempFile::new().unwrap();
    write!(file, "{}", json!(rows)).unwrap();
    let spec = ReplaySpec {
        path: file.path().to_owned(),
        pauses: Pauses { speed: 1.0, longest: None },
        context_limit: None,
        output: None,
        may_repeat: false,
    };
    let demand = Demand {
        wanted,
        tokenizer: None,
        seeds: Seeds { shape: 0, text: 0 },
        input: Input::Messages,
        api: Api::Chat,
        fresh_text: false,
    };
    let workload = load(&spec, demand).unwrap();
    (workload.samples.map(|sample| *sample.script.unwrap()).collect(), workload.notes)
}

fn session(spans: &[Value]) -> (Script, Vec<WorkloadNote>) {
    let (mut scripts, notes) = sessions(&[json!({ "spans": spans })]);
    (scripts.remove(0), notes)
}

/// A span of a chat call. `ids` are its own id and its parent's, and its reply is derived from
/// `question`.
fn span(ids: [&str; 2], [start, end]: [u64; 2], question: &str) -> Value {
    let attributes = json!({
        "gen_ai.operation.name": "chat",
        "gen_ai.input.messages": [{"role": "user", "content": question}],
        "gen_ai.output.text": format!("On {question}"),
    });
    json!({"span_id": ids[0], "parent_span_id": ids[1], "start_time": start, "end_time": end, "attributes": attributes})
}

fn with(mut span: Value, name: &str, value: Value) -> Value {
    span["attributes"][format!("gen_ai.{name}")] = value;
    span
}

fn with_id(span: Value) -> Value {
    with(span, "response.id", json!("reply-1"))
}

#[test]
fn a_call_is_sent_once_however_many_spans_record_it() {
    let between = json!({"span_id": "http", "parent_span_id": "a"});
    let nameless = || span(["", ""], [0, 9], "q");
    let answered = |own, parent, id: &str, reply: &str| {
        let span = with(span([own, parent], [0, 9], "q"), "response.id", json!(id));
        with(span, "output.text", json!(reply))
    };
    let in_context = |mut span: Value| {
        span["context"] = json!({"span_id": span["span_id"].take()});
        span
    };
    for (case, spans, calls) in [
        (
            "one response id",
            vec![with_id(span(["a", ""], [0, 9], "q")), with_id(span(["b", ""], [1, 8], "q"))],
            1,
        ),
        ("nested", vec![span(["b", "a"], [1, 8], "q"), span(["a", ""], [0, 9], "q")], 1),
        (
            "nested twice",
            vec![
                span(["a", ""], [0, 9], "q"),
                span(["c", "b"], [2, 7], "q"),
                span(["b", "a"], [1, 8], "q"),
            ],
            1,
        ),
        (
            "through another span",
            vec![span(["a", ""], [0, 9], "q"), between, span(["b", "http"], [1, 8], "q")],
            1,
        ),
        ("exported twice", vec![span(["a", ""], [0, 9], "q"); 2], 1),
        ("parallel samples without ids", vec![nameless(), nameless()], 2),
        (
            "a span id that comes again",
            vec![span(["a", ""], [0, 4], "q"), span(["a", ""], [5, 9], "q")],
            2,
        ),
        (
            "nested, with the ids in a context",
            vec![
                in_context(span(["a", ""], [0, 9], "q")),
                in_context(span(["b", "a"], [1, 8], "q")),
            ],
            1,
        ),
        (
            "samples under a fixed id",
            vec![answered("a", "", "id", "Yes"), answered("b", "", "id", "No")],
            2,
        ),
        (
            "a reply that one span cut short",
            vec![answered("a", "", "id", "Yes, it"), answered("b", "", "id", "Yes, it is")],
            1,
        ),
        (
            "a reply that a framework rewrote",
            vec![answered("a", "", LONG, "Yes"), answered("b", "", LONG, "true")],
            1,
        ),
        (
            "a second opinion inside",
            vec![answered("a", "", "one", "Yes"), answered("b", "a", "two", "No")],
            2,
        ),
        (
            "one id on clocks that differ",
            vec![
                with_id(span(["a", ""], [0, 4], "q")),
                with(
                    with_id(span(["b", ""], [5, 9], "q")),
                    "system_instructions",
                    json!("Be brief"),
                ),
            ],
            1,
        ),
        (
            "a wrapper of two steps",
            vec![
                span(["a", ""], [0, 9], "q"),
                span(["b", "a"], [1, 4], "q"),
                span(["c", "a"], [5, 8], "r"),
            ],
            2,
        ),
        (
            "parallel samples",
            vec![span(["a", "root"], [0, 9], "q"), span(["b", "root"], [0, 9], "q")],
            2,
        ),
        (
            "another call inside",
            vec![span(["a", ""], [0, 9], "q"), span(["b", "a"], [1, 8], "r")],
            2,
        ),
        (
            "nested after its end",
            vec![span(["a", ""], [0, 4], "q"), span(["b", "a"], [5, 9], "q")],
            2,
        ),
        (
            "an id that comes again",
            vec![with_id(span(["a", ""], [0, 4], "q")), with_id(span(["b", ""], [5, 9], "r"))],
            2,
        ),
        (
            "a cycle of parents",
            vec![span(["a", "b"], [0, 9], "q"), span(["b", "a"], [0, 9], "q")],
            1,
        ),
    ] {
        assert_eq!(session(&spans).0.steps.len(), calls, "{case}");
    }
}

#[test]
fn rows_share_a_call_only_by_a_response_id_or_by_the_ids_of_trace_and_span() {
    let row = |trace: Option<&str>, span: Value| json!({"trace_id": trace, "spans": [span]});
    let [q, r] = ["q", "r"].map(|question| span(["a", ""], [0, 9], question));
    for (traces, spans, count) in [
        ([Some("t"), Some("u")], [with_id(q.clone()), with_id(q.clone())], 1),
        ([Some("t"), Some("t")], [q.clone(), q.clone()], 1),
        ([Some("t"), Some("u")], [with_id(q.clone()), with_id(r.clone())], 2),
        ([Some("t"), Some("t")], [q.clone(), r.clone()], 2),
        ([Some("t"), Some("u")], [q.clone(), q.clone()], 2),
        ([None, None], [q.clone(), q.clone()], 2),
    ] {
        let rows = Vec::from_iter(traces.into_iter().zip(spans).map(|(id, span)| row(id, span)));
        assert_eq!(sessions(&rows).0.len(), count, "{rows:?}");
    }
    // A trace that holds only duplicates does not count towards the sessions wanted.
    let rows = [("t", with_id(q.clone())), ("u", with_id(q)), ("v", r)];
    let (scripts, _) =
        first_sessions(&rows.map(|(id, span)| row(Some(id), span)), Wanted::Count(2));
    assert_eq!(Vec::from_iter(scripts.iter().filter_map(|it| it.name.as_deref())), ["t", "v"]);
}

#[test]
fn two_libraries_records_side_by_side_are_one_call_and_one_librarys_are_samples() {
    for (tracers, calls) in [("fs", 1), ("ss", 2), ("fsfs", 2), ("ffss", 2)] {
        let scope = |(nth, tracer): (usize, char)| {
            let span = span([&nth.to_string(), "root"], [0, 9], "q");
            json!({"scope": {"name": tracer}, "spans": [span]})
        };
        let scopes = Vec::from_iter(tracers.chars().enumerate().map(scope));
        let (scripts, _) = sessions(&[json!({"resourceSpans": [{"scopeSpans": scopes}]})]);
        assert_eq!(scripts[0].steps.len(), calls, "{tracers}");
    }
}

#[test]
fn of_two_records_the_fuller_prompt_is_sent_with_the_others_usage_and_conversation() {
    let outer = with(span(["a", ""], [0, 9], "q"), "usage.output_tokens", json!(77));
    let outer = with(outer, "conversation.id", json!("talk"));
    let inner = with(span(["b", "a"], [1, 8], "q"), "system_instructions", json!("Be brief"));
    let exported = [inner, outer].map(|mut span| {
        span["traceId"] = "t".into();
        json!({"resourceSpans": [{"scopeSpans": [{"spans": [span]}]}]})
    });
    let (scripts, notes) = sessions(&exported);
    let [Script { name, steps, .. }] = &scripts[..] else { panic!("{scripts:?}") };
    assert_eq!((name.as_deref(), steps.len()), (Some("talk"), 1));
    assert_eq!((steps[0].parts.len(), steps[0].output), (2, Tokens(77)));
    assert_eq!(notes, [WorkloadNote::SpansRepeatCalls { count: 1 }]);
}

#[test]
fn every_operation_that_generates_is_a_call() {
    let operations = ["chat", "generate_content", "text_completion", "invoke_agent", "embeddings"];
    let spans = operations.map(|it| with(span([it, ""], [0, 9], it), "operation.name", json!(it)));
    assert_eq!(session(&spans).0.steps.len(), 3);
}

#[test]
fn what_a_span_lacks_of_its_request_is_told() {
    let file = json!([{"role": "user", "parts": [{"type": "file", "file_id": "f"}, {"type": "text", "content": "What now"}]}]);
    let asked = with(span(["a", ""], [0, 9], ""), "input.messages", file);
    let (_, notes) = session(&[with(asked, "usage.input_tokens", json!(3000))]);
    let omitted = WorkloadNote::PartsOmitted { requests: 1, kinds: vec!["file".to_owned()] };
    let short = WorkloadNote::SpansLackInput { count: 1, recorded: Tokens(3000), held: Tokens(2) };
    assert_eq!(notes, [omitted, short]);
    let templated = with(span(["a", ""], [0, 9], "q"), "usage.input_tokens", json!(40));
    assert_eq!(session(&[templated]).1, []);
}

#[test]
fn another_vendors_tool_call_is_forced_and_followed_like_openais() {
    let anthropic = (
        json!({"role": "assistant", "content": [{"type": "tool_use", "id": "a", "name": "f", "input": {}}]}),
        json!({"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "cache_control": {}}]}),
        json!([{"name": "f", "input_schema": {"type": "object"}}]),
    );
    let gemini = (
        json!({"role": "model", "parts": [{"functionCall": {"name": "f"}}]}),
        json!({"role": "user", "parts": [{"functionResponse": {"name": "f", "response": {}}}]}),
        json!([{"functionDeclarations": [{"name": "f"}]}]),
    );
    for (call, result, tools) in [anthropic, gemini] {
        let mut first = with(span(["a", ""], [0, 4], "q"), "output.messages", json!([call]));
        first = with(with(first, "output.text", Value::Null), "tool.definitions", tools);
        let marked = json!({"role": "user", "content": [{"type": "text", "text": "q", "cache_control": {}}]});
        let second =
            with(span(["b", ""], [5, 9], ""), "input.messages", json!([marked, call, result]));
        let steps = session(&[first, second]).0.steps;
        assert_eq!(steps[0].fields.as_ref().unwrap()["tool_choice"]["function"]["name"], "f");
        assert!(
            matches!(steps[1].parts[..], [Part::Reply(_), Part::ToolResult { .. }]),
            "{steps:?}"
        );
    }
}

#[test]
fn a_result_keeps_its_recorded_id_where_its_call_stays_recorded() {
    let calling = |ids: &[&str]| {
        let call = |id| json!({"id": id, "function": {"name": "f", "arguments": "{"}});
        json!({"role": "assistant", "tool_calls": Value::from_iter(ids.iter().map(call))})
    };
    let first = with(span(["a", ""], [0, 4], "q"), "output.text", json!([calling(&["x", "y"])]));
    let history = json!([calling(&["x"]), {"role": "tool", "tool_call_id": "x", "content": ""}]);
    let second = with(span(["b", ""], [5, 9], ""), "input.messages", history);
    let parts = session(&[first, second]).0.steps.remove(1).parts;
    let [Part::Said(crate::protocol::Message::Json(call), _), Part::Said(..)] = &parts[..] else {
        panic!("{parts:?}")
    };
    assert_eq!(call["tool_calls"][0]["function"]["arguments"], r#"{"input":"{"}"#);
}

#[test]
fn an_agents_span_is_no_call_whatever_its_name() {
    let mut agent = with(span(["a", ""], [1, 2], "Plan"), "operation.name", json!("invoke_agent"));
    agent["name"] = json!("chat assistant");
    assert_eq!(session(&[agent, span(["b", ""], [3, 4], "Hi")]).0.steps.len(), 1);
}
