use std::sync::Arc;

use serde_json::{Value, json};

use super::Session;
use super::ideal_cache::IdealCache;
use super::player::Play;
use super::script::{AfterFailure, Context, Gate, Part, Quote, Script, Step, ToolCallRef};
use crate::protocol::{DIALECTS, Message};
use crate::record::{
    EscapedText, Failure, FailureClass, FailureKind, Instant, Nanos, Outcome, Reply, Tokens,
    ToolCall,
};
use crate::wire::request::{Body, HeadTemplate};
use crate::workload::renderer::{Label, Renderer};

/// A message that counts one token for each byte.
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

fn escaped(text: &str) -> EscapedText {
    crate::protocol::Text::new(text).runs.concat().into()
}

fn call([id, name, arguments]: [&str; 3]) -> ToolCall {
    ToolCall {
        id: escaped(id),
        name: escaped(name),
        arguments: escaped(arguments),
        is_object: false,
    }
}

/// Plays a script in which two tool calls were recorded and the server sends `reply`. Returns the
/// calls in the next prompt, and checks that the results have their ids.
fn calls_after(reply: &Reply) -> Vec<[String; 3]> {
    let old = |id| json!({"id": id, "function": {"name": "old", "arguments": "{}"}});
    let calls = Some(Arc::new(json!({"role": "assistant", "tool_calls": [old("x"), old("y")]})));
    let results = [(0, "x"), (1, "y")].map(|(nth, id)| Part::ToolResult {
        message: Arc::new(json!({"role": "tool", "tool_call_id": id, "content": "42"})),
        tokens: Tokens(1),
        call: ToolCallRef { step: 0, nth, among: 2 },
    });
    let parts =
        [&[Part::Reply(Quote { step: 0, tokens: Tokens(1), calls })], &results[..]].concat();
    let mut session = session(script(vec![opening(vec![said("user", "q")]), after(0, 1, parts)]));
    session.handle_end(0, &Outcome::Success, reply, Instant::default());
    let sent = messages(&session, 1);
    let fields = |(nth, call): (usize, &Value)| {
        assert_eq!(sent[2 + nth]["tool_call_id"], call["id"]);
        [&call["id"], &call["function"]["name"], &call["function"]["arguments"]]
            .map(|text| text.as_str().unwrap().to_owned())
    };
    sent[1]["tool_calls"].as_array().unwrap().iter().enumerate().map(fields).collect()
}

#[test]
fn sound_live_calls_replace_recorded_ones_and_results_follow_their_ids() {
    let first = ["a", "f", r#"{"n":1}"#];
    let recorded = [["x", "old", "{}"], ["y", "old", "{}"]];
    let under_recorded_ids = [["x", "f", first[2]], ["y", "g", "{}"]];
    for (rest, finish, expected) in [
        (vec![["b", "g", "{}"], ["c", "", "{"]], "length", [first, ["b", "g", "{}"]]),
        (vec![["b", "g", ""]], "tool_calls", [first, ["b", "g", "{}"]]),
        (vec![["", "g", "{}"]], "tool_calls", under_recorded_ids),
        (vec![["a", "g", "{}"]], "tool_calls", under_recorded_ids),
        (vec![], "tool_calls", recorded),
        (vec![["b", "g", r#"{"n":"7</arg>"#]], "tool_calls", recorded),
        (vec![["b", "g", "[1]"]], "tool_calls", recorded),
        (vec![["b", "g", ""]], "length", recorded),
        (vec![["b", "", "{}"]], "tool_calls", recorded),
        (vec![["b", "g<|channel|>", "{}"]], "tool_calls", recorded),
    ] {
        let calls = [first].iter().chain(&rest).copied().map(call).collect();
        let reply = Reply { calls, finish_reason: Some(finish.into()), ..Reply::default() };
        assert_eq!(calls_after(&reply), expected, "{rest:?}");
    }
}

#[test]
fn a_tool_call_that_the_server_cannot_parse_does_not_end_the_session() {
    for (status, message, goes_on) in [
        (500, "Failed to parse tool call arguments as JSON", true),
        (400, "Failed to call a function. Please adjust your prompt.", true),
        (400, "the prompt and its tool calls exceed the context", false),
        (500, "out of memory", false),
    ] {
        let recorded = json!({"role": "assistant", "tool_calls": [{"id": "x"}]});
        let quote = Quote { step: 0, tokens: Tokens(1), calls: Some(Arc::new(recorded.clone())) };
        let fields = json!({"tool_choice": "required"}).as_object().cloned().map(Arc::new);
        let first = Step { fields, ..opening(vec![said("user", "q")]) };
        let steps = vec![first, after(0, 1, vec![Part::Reply(quote)])];
        let mut session =
            session(Script { after_failure: AfterFailure::EndSession, ..script(steps) });
        let failed = Outcome::Failure(Failure::status(status, message.to_owned()));
        session.handle_end(0, &failed, &Reply::default(), Instant::default());
        let next = session.poll_due().map(|(step, _)| messages(&session, step)[1].take());
        assert_eq!(next, goes_on.then_some(recorded), "{message}");
    }
}

#[test]
fn a_reply_without_an_answer_leaves_a_turn_as_long_as_what_was_generated() {
    for (answer, other, turn, tokens, repeated) in [
        ("yes", "hm hm hm ", "yes", 1, 2),
        ("", "hm hm hm hm", "hm hm hm hm", 4, 1),
        ("\n\n", "hm hm hm hm", "hm hm hm hm", 4, 1),
        ("", "", "the the the the", 4, 1),
    ] {
        let parts = vec![Part::Reply(Quote { step: 0, tokens: Tokens(4), calls: None })];
        let steps = vec![opening(vec![said("user", "q")]), after(0, 1, parts)];
        let mut session = session(IdealCache::default().marked(script(steps)));
        let mut reply =
            Reply { answer: escaped(answer), other_text: escaped(other), ..Reply::default() };
        reply.usage.output = Some(Tokens(4));
        session.handle_end(0, &Outcome::Success, &reply, Instant::default());
        assert_eq!(messages(&session, 1)[1]["content"], turn);
        let request = session.play().unmade_request(1);
        let cached = request.tags.prefix.unwrap().repeated;
        assert_eq!((request.asked.input.0, cached.0), (1 + tokens, repeated), "{turn}");
    }
}

#[test]
fn a_failure_ends_as_much_of_a_session_as_its_script_says() {
    let failure = |status, message: &str| {
        let class = FailureClass { kind: FailureKind::Status, status: Some(status) };
        Outcome::Failure(Failure { class, message: message.to_owned() })
    };
    let (broken, too_long) = (failure(500, ""), failure(400, "maximum context length"));
    // The steps are a parent, two requests of its sub-agent, and the parent's next request, which
    // waits for the sub-agent.
    let next = |step| Step { gate: Gate::after(step, Nanos::ZERO), ..Step::default() };
    let mut steps = vec![Step::default(), next(0), next(1), next(0)];
    steps[3].gate.joins.push(2);
    for (after_failure, failing, outcome, expected) in [
        (AfterFailure::EndSession, 1, &broken, vec![0, 1]),
        (AfterFailure::EndDependents, 1, &broken, vec![0, 1]),
        (AfterFailure::GoOn, 1, &too_long, vec![0, 1, 2, 3]),
        (AfterFailure::GoOn, 1, &Outcome::Cancelled, vec![0, 1]),
        (AfterFailure::GoOnUnlessTooLong, 0, &broken, vec![0, 1, 2, 3]),
        (AfterFailure::GoOnUnlessTooLong, 0, &too_long, vec![0]),
        (AfterFailure::GoOnUnlessTooLong, 1, &too_long, vec![0, 1, 3]),
    ] {
        let mut session = session(Script { after_failure, ..script(steps.clone()) });
        let (mut sent, mut due) = (Vec::new(), Some(0));
        while let Some(step) = due {
            let outcome = if step == failing { outcome } else { &Outcome::Success };
            session.handle_end(step, outcome, &Reply::default(), Instant::default());
            sent.push(step);
            due = session.poll_due().map(|(step, _)| step);
        }
        assert_eq!(sent, expected, "{after_failure:?} {outcome:?}");
        assert!(session.is_over() && session.take_unsent() == 4 - sent.len() as u64);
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
