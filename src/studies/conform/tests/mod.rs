//! The cases and the judge, without sockets. `tests/it/conforming.rs` plays them through real subjects.

use std::collections::BTreeSet;

use rand::SeedableRng;
use rand::rngs::Xoshiro256PlusPlus;

use super::answer::{Answer, Content, End, OptionalKey, ToolCall, Usage, WireView};
use super::api::{Api, ERROR_MESSAGE, ErrorForm, Finish, Part, USAGE};
use super::cases::{self, plain};
use super::fuzz::draw;
use super::gateway::Reply;
use super::judge::{Outcome, Reason, judge};
use super::script::Script;
use super::stream::{Ending, Stream};
use crate::protocol::{Arrival, Dialect, ReplyReader};
use crate::record::{Failure, FailureKind, Tokens};

const APIS: [Api; 3] = [Api::Chat, Api::Messages, Api::Responses];

/// The streams of all cases, and some random ones, each with a name.
fn streams(api: Api) -> Vec<(String, Stream)> {
    let mut all = Vec::new();
    for case in cases::all(api) {
        all.extend(case.procedure.scripts().iter().map(|it| (case.id.clone(), it.to_stream())));
    }
    let mut rng = Xoshiro256PlusPlus::seed_from_u64(0);
    let scripts =
        (0..300).map(|_| draw::script(api, true, &mut rng)).filter(|it| !may_be_cumulative(it));
    all.extend(scripts.zip(0..).map(|(script, nth)| (format!("random {nth}"), script.to_stream())));
    all.retain(|(_, stream)| stream.expected.end != End::HungUp);
    all
}

/// Some servers repeat all the text in each event, so tokenwire must guess where a token begins with the
/// text before it. `protocol/reader/channel_text.rs` has the rules, and tests of its own.
fn may_be_cumulative(script: &Script) -> bool {
    let [mut text, mut reasoning] = [String::new(), String::new()];
    script.steps.iter().any(|step| {
        let (so_far, token) = match &step.part {
            Part::Text(token) => (&mut text, token),
            Part::Reasoning(token) => (&mut reasoning, token),
            _ => return false,
        };
        let repeats = !so_far.is_empty() && token.starts_with(so_far.as_str());
        *so_far += token;
        repeats
    })
}

/// What tokenwire's own client makes of a stream.
fn own_answer(stream: &Stream) -> Answer {
    let mut reader =
        ReplyReader::new(Dialect::named(&stream.api.to_string()).unwrap(), Tokens::ZERO);
    for write in stream.writes(false) {
        reader.handle_bytes(&write.bytes, Arrival::default());
    }
    let is_cut = stream.delivery.ending != Ending::Clean;
    let (reply, failure) =
        reader.conclude(is_cut.then(|| Failure::new(FailureKind::Truncated, "cut")));
    let call = |it: &crate::record::ToolCall| ToolCall {
        name: it.name.unescape(),
        arguments: it.arguments(),
    };
    let usage = reply.usage.input.zip(reply.usage.output);
    // A record names the reason for an incomplete response, and keeps reasoning together with the calls.
    let finish = reply.finish_reason.map(|it| it.replace("max_output_tokens", "incomplete"));
    let other_text = reply.other_text.unescape();
    let content = Content {
        text: reply.answer.unescape(),
        finish,
        usage: usage
            .map(|(input, output)| Usage { input_tokens: input.0, output_tokens: output.0 }),
        reasoning: other_text
            .chars()
            .take(stream.expected.content.reasoning.chars().count())
            .collect(),
        tool_calls: reply.calls.iter().map(call).collect(),
    };
    Answer { content, error: failure.map(|it| it.message), ..Answer::default() }
}

#[test]
fn tokenwires_own_client_passes_every_case_and_random_streams() {
    let mut faults = Vec::new();
    for api in APIS {
        for (name, stream) in streams(api) {
            let answer = own_answer(&stream);
            faults.extend(
                judge(&stream.expected, &answer)
                    .map(|reason| format!("{api} {name}: {reason}: {answer:?}")),
            );
        }
    }
    assert!(faults.is_empty(), "{faults:#?}");
}

#[test]
fn a_gateway_that_changes_no_byte_passes_every_case_and_random_streams() {
    for api in APIS {
        for (name, stream) in streams(api) {
            let mut reply = Reply::new(api);
            stream.writes(false).iter().for_each(|write| reply.handle_bytes(&write.bytes).unwrap());
            let answer =
                reply.into_answer((stream.delivery.ending != Ending::Clean).then(String::new));
            assert_eq!(judge(&stream.expected, &answer), None, "{api} {name}: {answer:?}");
        }
    }
}

#[test]
fn the_cases_are_many_and_each_has_an_id_and_a_stream_of_its_own() {
    for api in APIS {
        let all = cases::all(api);
        assert_eq!(BTreeSet::from_iter(all.iter().map(|case| &case.id)).len(), all.len());
        assert!(all.iter().filter(|case| !case.procedure.needs_gateway()).count() >= 100);
        let control = plain(api).to_stream();
        for case in all.iter().skip(1).filter(|case| !case.id.starts_with("usage/")) {
            assert_ne!(case.procedure.scripts()[0].to_stream(), control, "{api} {}", case.id);
        }
    }
}

#[test]
fn a_stream_is_saved_with_its_very_bytes() {
    for (name, stream) in streams(Api::Chat).into_iter().filter(|(_, it)| it.body_bytes() < 10_000)
    {
        let saved = serde_json::to_string(&stream).unwrap();
        assert_eq!(serde_json::from_str::<Stream>(&saved).unwrap(), stream, "{name}");
    }
}

#[test]
fn each_harm_has_its_reason() {
    let api = Api::Chat;
    let begun = || Script::unfinished(api, [Part::text("ab")]);
    let whole = || begun().then([Part::Finish(Finish::Stop), Part::Usage(USAGE), Part::End]);
    let (cut, failed) =
        (|| begun().ending(Ending::Close), || begun().then([Part::Error(ErrorForm::Usual)]));
    let wire =
        |has_end_marker| Some(WireView { has_end_marker, is_whole: true, ..WireView::default() });
    let reason = |script: Script, change: &dyn Fn(&mut Answer)| {
        let expected = script.to_stream().expected;
        let mut answer = Answer { content: expected.content.clone(), ..Answer::default() };
        change(&mut answer);
        judge(&expected, &answer)
    };
    let error = |text: &str| Some(text.to_owned());
    for (found, expected) in [
        (reason(whole(), &|_| {}), None),
        (reason(whole(), &|it| it.content.text = "b".to_owned()), Some(Reason::LostText(1))),
        (reason(whole(), &|it| it.content.text = "abb".to_owned()), Some(Reason::ChangedText(3))),
        (reason(whole(), &|it| it.content.finish = None), Some(Reason::WrongFinish)),
        (reason(whole(), &|it| it.content.usage = None), Some(Reason::WrongUsage)),
        (
            reason(whole(), &|it| it.missing_keys = vec![OptionalKey::Usage]),
            Some(Reason::NotReported(OptionalKey::Usage)),
        ),
        (reason(whole(), &|it| it.wire = wire(false)), Some(Reason::MissingEnd)),
        (
            reason(whole(), &|it| it.error = error("x")),
            Some(Reason::HealthyStreamFailed("x".to_owned())),
        ),
        (reason(begun(), &|_| {}), Some(Reason::SilentStop)),
        (reason(begun(), &|it| it.wire = wire(false)), None),
        (reason(begun(), &|it| it.wire = wire(true)), Some(Reason::InventedEnd)),
        (reason(begun(), &|it| it.content.finish = error("stop")), Some(Reason::InventedEnd)),
        (reason(cut(), &|it| it.wire = wire(false)), Some(Reason::HiddenCut)),
        (reason(cut(), &|it| (it.content.text, it.error) = (String::new(), error("x"))), None),
        (
            reason(cut(), &|it| {
                (it.content.finish, it.error, it.wire) = (error("stop"), error("x"), wire(false))
            }),
            Some(Reason::InventedEnd),
        ),
        (
            reason(whole(), &|it| {
                it.wire = wire(true).map(|it| WireView { lacks_call_id: true, ..it })
            }),
            Some(Reason::WrongToolCalls),
        ),
        (reason(failed(), &|_| {}), Some(Reason::LostError)),
        (reason(failed(), &|it| it.error = error("x")), Some(Reason::LostMessage)),
        (reason(failed(), &|it| it.error = error(ERROR_MESSAGE)), None),
    ] {
        assert_eq!(found, expected);
    }
    assert_eq!(
        [Reason::SilentStop, Reason::HiddenCut].map(|it| it.outcome()),
        [Outcome::Warn, Outcome::Fail]
    );
}
