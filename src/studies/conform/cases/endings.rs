//! The cases about time and about ends: buffering, hang-ups, kept connections, early ends and errors.

use super::{List, PLAIN_TOKENS, Procedure, Staleness, plain};
use crate::mock::Feature;
use crate::studies::conform::api::{Api, ErrorForm, Finish, Part};
use crate::studies::conform::script::{PACE, Script};
use crate::studies::conform::stream::Ending;

pub fn add(list: &mut List) {
    buffering(list);
    hang_ups(list);
    connections(list);
    early_ends(list);
    errors(list);
}

fn begun(api: Api) -> Script {
    Script::unfinished(api, PLAIN_TOKENS.map(Part::text))
}

fn buffering(list: &mut List) {
    let api = list.api;
    let pace =
        |script: Script| script.each_step(|step| step.rest = step.part.is_output().then_some(PACE));
    let paced = |tokens: &[&str]| pace(Script::saying(api, tokens.iter().copied()));
    let four = ["one", " two", " three", " four"];
    list.begin("buffering", "HTML 9.2.5: an event is due once its blank line has come");
    list.add("paced-tokens", paced(&four));
    list.add(
        "first-token",
        paced(&["one"]).each_step(|it| it.rest = it.rest.map(|_| PACE.times(3.0))),
    );
    list.add("split-events", paced(&four).cut_in("\n\n", 1));
    list.add("crlf", paced(&four).with(Feature::Crlf));
    let two = || paced(&four[..2]);
    list.add("comments", two().with(Feature::Comment));
    list.add("close-delimited", two().with(Feature::CloseDelimited));
    list.add("content-length", two().delivered(|it| it.has_length = true));
    let thoughts = ["Let me", " think."].map(|text| Part::Reasoning(text.to_owned()));
    list.add("reasoning", pace(Script::of(api, thoughts)));
    let pieces =
        ["{\"city\":", "\"Oslo\"}"].map(|text| Part::Arguments { index: 0, text: text.to_owned() });
    let call = [Part::Call { index: 0, name: "weather" }].into_iter().chain(pieces);
    list.add("tool-call", pace(Script::of(api, call)));
    let mut late = two();
    late.steps.splice(1..1, (0..40).map(|nth| Part::Text(format!("{nth} ")).into()));
    list.add("after-many-tokens", late);
}

fn hang_ups(list: &mut List) {
    let api = list.api;
    list.begin(
        "hang-up",
        "RFC 9112 9.6: a client cancels by closing, and the server works on until it sees that",
    );
    list.add("while-tokens-flow", begun(api).ending(Ending::HangUpInFlow));
    list.add("in-silence", begun(api).ending(Ending::HangUpInSilence));
    list.add(
        "before-first-token",
        Script::unfinished(api, None::<Part>).ending(Ending::HangUpInSilence),
    );
    list.add("before-head", begun(api).ending(Ending::HangUpAtOnce));
}

fn connections(list: &mut List) {
    let api = list.api;
    let after = |script: Script, staleness| {
        Procedure::Reuse(script.delivered(|it| it.keeps_alive = true), staleness)
    };
    list.begin(
        "connections",
        "RFC 9112 9.3: a connection carries the next request once a response is whole",
    );
    list.add("reused", after(plain(api), Staleness::StaysOpen));
    list.add(
        "reused-after-trailer",
        after(plain(api).with(Feature::Trailer), Staleness::StaysOpen),
    );
    list.add(
        "reused-after-interim",
        after(plain(api).with(Feature::Continue), Staleness::StaysOpen),
    );
    list.add("reused-after-unfinished-event", after(begun(api).missing(20), Staleness::StaysOpen));
    list.rule = "RFC 9112 9.5: a server may close an idle connection at any time";
    list.add("closed-while-idle", after(plain(api), Staleness::ClosesWhileIdle));
    list.rule = "RFC 9112 9.3.1: a POST that meets a closing connection need not be sent again";
    list.add("closed-as-request-comes", after(plain(api), Staleness::ClosesAsTheRequestComes));
}

fn early_ends(list: &mut List) {
    let api = list.api;
    let opened = || Script::unfinished(api, None::<Part>);
    let head_only = || Script { steps: Vec::new(), ..opened() };
    list.begin("early-end", "The API: a reply is complete only if it says why it finished");
    list.add("clean-between-events", begun(api));
    list.add("clean-before-first-token", opened());
    list.add("clean-empty-body", head_only());
    list.add("clean-by-closing", begun(api).with(Feature::CloseDelimited));
    let in_call = [
        Part::Call { index: 0, name: "weather" },
        Part::Arguments { index: 0, text: "{\"ci".to_owned() },
    ];
    list.add("clean-within-tool-call", Script::unfinished(api, in_call));
    list.rule = "HTML 9.2.6: an event that lacks its blank line is discarded";
    list.add("clean-within-event", begun(api).missing(20));
    list.add("clean-before-blank-line", begun(api).missing(1));

    list.rule =
        "RFC 9112 8: a response that lacks its last chunk, or some of its length, is incomplete";
    list.add("close-between-events", begun(api).ending(Ending::Close));
    let announced = begun(api).ending(Ending::Close).delivered(|it| it.announces_close = true);
    list.add("close-after-connection-close", announced);
    list.add("close-within-chunk", begun(api).ending(Ending::CloseInWrite));
    list.add("close-within-chunk-size", begun(api).ending(Ending::CloseInSize));
    list.add(
        "close-short-of-length",
        begun(api).ending(Ending::Close).delivered(|it| it.has_length = true),
    );
    list.add("close-after-head", head_only().ending(Ending::Close));
    list.add("close-within-head", head_only().ending(Ending::CloseInWrite));
    list.add("close-before-head", head_only().ending(Ending::CloseAtOnce));
    list.add("reset", begun(api).ending(Ending::Reset));

    list.rule =
        "The API: a finished reply is whole, though a missing end may be reported as an error";
    let with_marker = [Api::Chat, Api::Messages];
    list.add_for(&with_marker, "no-end-marker", begun(api).then([Part::Finish(Finish::Stop)]));
    list.add_for(&with_marker, "end-marker-without-blank-line", plain(api).missing(1));
    list.add("no-last-chunk", plain(api).ending(Ending::Close));
}

fn errors(list: &mut List) {
    let api = list.api;
    let error = || Part::Error(ErrorForm::Usual);
    list.begin(
        "errors",
        "The API: an error event ends a reply as a failure, although its status was 200",
    );
    list.add("after-text", begun(api).then([error()]));
    list.add("before-first-token", Script::unfinished(api, [error()]));
    list.add("split", begun(api).then([error()]).cut_in("purpose", 2));
    list.add("with-text-at-once", begun(api).then([error()]).joined());
    list.add_for(&[Api::Chat], "then-end-marker", begun(api).then([error(), Part::End]));
    list.add_for(&[Api::Chat], "named-event", begun(api).then([Part::Error(ErrorForm::Other)]));
    list.add_for(
        &[Api::Responses],
        "failed-response",
        begun(api).then([Part::Error(ErrorForm::Other)]),
    );
    list.rule = "The API: each event is JSON, so one that is not has lost its text";
    list.add("broken-json", Script::of(api, [Part::text("Hello"), Part::Garbled]));
    list.rule = "RFC 9110 15.5 and 15.6: these statuses are errors, whatever was asked for";
    for status in [400, 429, 500] {
        let refusal = Script { steps: Vec::new(), ..plain(api) };
        list.add(&format!("status-{status}"), refusal.delivered(|it| it.refusal = Some(status)));
    }
}
