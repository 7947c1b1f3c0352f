use std::sync::Arc;

use serde_json::{Value, json};

use super::*;
use crate::api::{DIALECTS, Message};
use crate::model::{Nanos, Tokens, ToolCall};
use crate::wire::request::{Body, HeadTemplate};
use crate::workload::{Label, Renderer};

/// A token for each byte.
fn said(role: &str, text: &str) -> Part {
    let message = Arc::new(json!({ "role": role, "content": text }));
    Part::Said(Message::Json(message), Tokens::of(text.len()))
}

fn opening(parts: Vec<Part>) -> Step {
    Step { parts, ..Step::default() }
}

fn after(step: usize, kept: usize, parts: Vec<Part>) -> Step {
    let context = Some(Context { step, parts: kept });
    Step { gate: Gate::after(step, Nanos::ZERO), context, ..opening(parts) }
}

fn script(steps: Vec<Step>) -> Script {
    Script { steps, ..Script::default() }
}

fn session(script: Script) -> Session {
    let heads = vec![HeadTemplate::new(&http::Method::POST, "/", &Default::default())];
    let renderer = Renderer { heads, ..Renderer::plain(DIALECTS[0]) };
    let mut session = Session::new(Play::new(renderer.into(), script, Label::default()));
    session.begin(Instant::default());
    session.handle_start(0, Instant::default());
    session
}

fn messages(session: &Session, step: usize) -> Value {
    let request = session.play().request(step, &mut Body::default()).payload.to_vec();
    let request = String::from_utf8(request).unwrap();
    serde_json::from_str::<Value>(request.split_once("\r\n\r\n").unwrap().1).unwrap()["messages"]
        .take()
}

#[test]
fn a_prompt_keeps_just_so_much_of_an_earlier_one() {
    let user = |texts: &[&str]| texts.iter().map(|text| said("user", text)).collect();
    let steps = vec![
        opening(user(&["a", "bb"])),
        after(0, 2, user(&["ccc", "dddd"])),
        after(1, 3, user(&["e"])),
        after(2, 1, user(&["ff"])),
    ];
    let session = session(script(steps));
    let texts = |step| {
        let all = messages(&session, step);
        all.as_array().unwrap().iter().map(|it| it["content"].as_str().unwrap()).collect::<String>()
    };
    assert_eq!([1, 2, 3].map(texts), ["abbcccdddd", "abbccce", "aff"]);
    let lengths = session.script().expected_lengths();
    assert_eq!(Vec::from_iter(lengths.iter().map(|it| it.0.input.0)), [3, 10, 7, 3]);
}

#[test]
fn live_tool_calls_replace_recorded_ones_and_results_follow_their_ids() {
    let recorded = json!({"role": "assistant", "tool_calls": [{"id": "old"}]});
    let calls = Some(Arc::new(recorded.clone()));
    let result = Part::ToolResult {
        message: Arc::new(json!({"role": "tool", "tool_call_id": "old", "content": "42"})),
        tokens: Tokens(1),
        call: CallPlace { step: 0, nth: 0, among: 1 },
    };
    let parts = vec![Part::Reply(Quote { step: 0, tokens: Tokens(1), calls }), result];
    let call = |id: &str| {
        let [id, name, arguments] =
            [id, "f", r#"{\"a\":1}"#].map(|it| it.as_bytes().to_vec().into());
        ToolCall { id, name, arguments, is_object: false }
    };
    let function = json!({"name": "f", "arguments": "{\"a\":1}"});
    let live = json!({"role": "assistant", "content": null,
        "tool_calls": [{"id": "new", "type": "function", "function": function}]});
    for (calls, expected, id) in
        [(vec![call("new"), call("more")], live, "new"), (vec![], recorded, "old")]
    {
        let mut session =
            session(script(vec![opening(vec![said("user", "q")]), after(0, 1, parts.clone())]));
        session.handle_end(0, Some(&Reply { calls, ..Reply::default() }), Instant::default());
        let sent = messages(&session, 1);
        assert_eq!((&sent[1], &sent[2]["tool_call_id"]), (&expected, &json!(id)));
    }
}

#[test]
fn a_script_may_end_wholly_at_a_failure() {
    let steps = vec![Step::default(), Step::default(), after(1, 0, Vec::new())];
    for (ends_at_failure, unsent) in [(false, 0), (true, 2)] {
        let mut session = session(Script { ends_at_failure, ..script(steps.clone()) });
        session.handle_end(0, None, Instant::default());
        assert_eq!((session.take_unsent(), session.is_over()), (unsent, ends_at_failure));
        assert_eq!(session.poll_due().is_none(), ends_at_failure);
    }
}

#[test]
fn the_width_is_what_can_be_in_flight_at_once() {
    let next = |step| Step { gate: Gate::after(step, Nanos::ZERO), ..Step::default() };
    assert_eq!(script(vec![Step::default(), next(0), next(1)]).width(), 1);
    assert_eq!(script(vec![Step::default(), next(0), next(0), next(0), next(3)]).width(), 3);
}

#[test]
fn an_ideal_cache_holds_what_any_earlier_prompt_began_with() {
    let mut cache = IdealCache::default();
    let mut repeats = |system: &str, question: &str, tools: Option<&str>| {
        let reply = Part::Reply(Quote { step: 0, tokens: Tokens(100), calls: None });
        let mut script = script(vec![
            opening(vec![said("system", system), said("user", question)]),
            after(0, 2, vec![reply, said("user", "more")]),
        ]);
        let fields =
            tools.map(|tools| Arc::new(json!({"tools": tools}).as_object().unwrap().clone()));
        script.steps.iter_mut().for_each(|step| step.fields.clone_from(&fields));
        Vec::from_iter(
            cache.marked(script).expected_lengths().into_iter().map(|(_, repeated)| repeated.0),
        )
    };
    assert_eq!(repeats("0123456789", "why", None), [0, 113]);
    assert_eq!(repeats("0123456789", "what", None), [12, 114]);
    assert_eq!(repeats("01234xxxxx", "why", None), [5, 113]);
    // The same prompt again, but never the same reply.
    assert_eq!(repeats("0123456789", "why", None), [13, 113]);
    assert_eq!(repeats("0123456789", "why", Some("other")), [0, 113]);
}
