//! The cases in which a whole reply says something unusual.

use serde_json::json;

use super::{List, PLAIN_TOKENS, Procedure, plain};
use crate::mock::Feature;
use crate::record::Nanos;
use crate::studies::conform::answer::Usage;
use crate::studies::conform::api::{Api, Event, Finish, Part, USAGE};
use crate::studies::conform::script::{Script, Step};

const CHAT: &[Api] = &[Api::Chat];
/// A test cannot wait for minutes, so this finds only a read timeout of about a second.
const SILENCE: Nanos = Nanos::from_millis(1200);
const WAVE: &str = "\u{1f30a}";

pub fn add(list: &mut List) {
    unicode(list);
    text(list);
    sizes(list);
    events(list);
    usage(list);
    reasoning(list);
    tool_calls(list);
}

fn unicode(list: &mut List) {
    let api = list.api;
    let around = |text| Script::saying(api, ["a ", text, " b"]);
    list.begin("unicode", "HTML 9.2.5: the stream as a whole is UTF-8");
    list.add("whole-characters", Script::saying(api, ["caf\u{e9}", " \u{65e5}\u{672c}", WAVE]));
    list.add("split-2-bytes", around("\u{e9}").cut_in("\u{e9}", 1));
    list.add("split-3-bytes", around("\u{65e5}").cut_in("\u{65e5}", 2));
    list.add("split-4-bytes", around(WAVE).cut_in(WAVE, 2));
    list.add("split-at-each-byte", (1..4).fold(around(WAVE), |it, at| it.cut_in(WAVE, at)));
    list.add("combining-mark", Script::saying(api, ["cafe", "\u{301}", " \u{212b}"]));
    list.add("replacement-character", around("\u{fffd}"));
    list.rule = "HTML 9.2.5: only CR and LF end a line";
    list.add("line-separator", around("x\u{2028}y\u{2029}z"));
    list.add("next-line", around("x\u{85}y"));
    list.rule = "RFC 8259 7: any character may be escaped, and one beyond U+FFFF as a pair";
    list.add("escaped", around("\u{e9}\u{65e5}").with(Feature::EscapedText));
    list.add("surrogate-pair", around(WAVE).with(Feature::EscapedText));
    list.add("split-escape", around(WAVE).with(Feature::EscapedText).cut_in("\\ud83c", 6));
}

fn text(list: &mut List) {
    let cases: [(&str, &[&str]); 10] = [
        ("end-marker", &["a", "[DONE]", "b"]),
        ("data-field", &["a", "data: {}", "\n\ndata: [DONE]\n\n", "b"]),
        ("error-word", &["a", "{\"error\": {\"message\": \"no\"}}", " error", "b"]),
        ("line-breaks", &["a\n", "\n\n", "\r\n", "\rb"]),
        ("white-space", &["  a", " ", "\t", "b  "]),
        ("quotes", &["\"", "\\", "\\\"}]}", "\\n"]),
        ("control-characters", &["a", "\0", "\u{1b}[0m\u{b}\u{c}\u{1e}", "b"]),
        ("markup", &["<b>", "&amp;", "%s %41 $1 {{x}}", "</b>"]),
        ("repeated-token", &["a", " ha", " ha", " ha", " ha", "b"]),
        ("empty-token", &["a", "", "b"]),
    ];
    let api = list.api;
    list.begin("text", "The API: the text is its deltas, joined as they are");
    for (name, tokens) in cases {
        list.add(name, Script::saying(api, tokens.iter().copied()));
    }
    let own_text = |nth: usize| {
        let tokens = (0..6).map(|place| Part::Text(format!(" stream {nth} token {place}")));
        Script::of(api, tokens).cut_every(60)
    };
    let scripts = (0..8).map(own_text).collect();
    list.add("concurrent-streams", Procedure::Together { scripts, rounds: 1 });
}

fn sizes(list: &mut List) {
    let api = list.api;
    let long = |bytes: usize| {
        let digits = String::from_iter((0..bytes / 8).map(|nth| format!("{nth:07} ")));
        Script::saying(api, ["a", &digits, "b"])
    };
    let many = |count: usize| Script::of(api, (0..count).map(|nth| Part::Text(format!(" {nth}"))));
    list.begin("sizes", "HTML 9.2.5: neither a line nor a stream has a limit on its length");
    // Each size lies just beyond a common size of a buffer.
    for (name, kibibytes) in [("4-kib", 4), ("16-kib", 16), ("64-kib", 64), ("1-mib", 1024)] {
        list.add(&format!("event-of-{name}"), long(kibibytes << 10));
    }
    list.add("event-in-many-pieces", long(128 << 10).cut_every(1400));
    let mut padded = plain(api);
    padded.steps[2].padding = 100 << 10;
    list.add("long-unknown-field", padded);
    list.add("many-events", many(300));
    list.add("many-events-at-once", many(1100).joined());
    list.add("one-token", Script::saying(api, ["Hello"]));
}

fn events(list: &mut List) {
    let api = list.api;
    let tokens = || PLAIN_TOKENS.map(Part::text);
    let amid =
        |event| Script::of(api, [Part::text("Hello"), Part::Filler(event), Part::text(" world")]);
    let chunk = |choices| {
        Event::unnamed(
            json!({"id": "c", "object": "chat.completion.chunk", "created": 1, "model": "m", "choices": choices}),
        )
    };
    list.begin("events", "RFC 8259 2: white space may stand around any value");
    list.add("spaced-json", plain(api).with(Feature::SpacedJson));
    list.rule = "The API: new fields and new kinds of event may be added at any time";
    list.add("unknown-field", plain(api).each_step(|step| step.padding = 8));
    let typed = [Api::Messages, Api::Responses];
    list.add_for(&typed, "unknown-type", amid(Event::typed(&json!({"type": "novelty"}))));
    list.add_for(&[Api::Messages], "ping", amid(Event::typed(&json!({"type": "ping"}))));
    list.rule = "The API: a reply that meets its output limit says so";
    list.add(
        "finish-at-limit",
        Script::unfinished(api, tokens()).then([Part::Finish(Finish::Length), Part::End]),
    );

    list.rule = "The API: a reply that a filter has stopped says so";
    let filtered =
        Script::unfinished(api, tokens()).then([Part::Finish(Finish::Filtered), Part::End]);
    list.add_for(CHAT, "finish-by-filter", filtered);
    list.rule = "HTML 9.2: a stream may be silent for any time, as during a long prefill";
    let mut slow = plain(api);
    slow.steps[0].rest = Some(SILENCE);
    list.add("long-silence", slow);

    list.rule = "The API: each field of a delta is optional, and the list of choices may be empty";
    list.add_for(
        CHAT,
        "text-with-role",
        Script::of(api, [Part::text("Hello").shared(), Part::text(" world").into()]),
    );
    let finish = [Part::Finish(Finish::Stop).shared(), Part::End.into()];
    list.add_for(CHAT, "text-with-finish", Script::unfinished(api, tokens()).then(finish));
    for (name, delta) in [("empty-delta", json!({})), ("null-content", json!({"content": null}))] {
        list.add_for(
            CHAT,
            name,
            amid(chunk(json!([{"index": 0, "delta": delta, "finish_reason": null}]))),
        );
    }
    let mut filtered = plain(api);
    filtered.steps.insert(0, Part::Filler(chunk(json!([]))).into());
    list.add_for(CHAT, "no-choices-first", filtered);
}

fn usage(list: &mut List) {
    let api = list.api;
    let ending_with = |usage: Step| {
        let end = [Part::Finish(Finish::Stop).into(), usage, Part::End.into()];
        Script::unfinished(api, PLAIN_TOKENS.map(Part::text)).then(end)
    };
    let own_event = || ending_with(Part::Usage(USAGE).into());
    list.begin("usage", "The API: the last usage of a stream is that of the whole reply");
    list.add("at-the-end", own_event());
    list.add("split", own_event().cut_in("_tokens", 3));
    list.add("at-once", own_event().joined());
    list.add_for(CHAT, "with-finish", ending_with(Part::Usage(USAGE).shared()));
    let mut running = own_event();
    for output_tokens in (1..=PLAIN_TOKENS.len()).rev() {
        let so_far = Usage { output_tokens: output_tokens as u64, ..USAGE };
        running.steps.insert(output_tokens + 1, Part::Usage(so_far).shared());
    }
    list.add_for(CHAT, "running", running);
}

fn reasoning(list: &mut List) {
    let api = list.api;
    let thought = |text: &str| Step::from(Part::Reasoning(text.to_owned()));
    let thinking =
        |answer: Step| Script::of(api, [thought("Let me"), thought(" think.\n"), answer]);
    list.begin("reasoning", "The API: reasoning comes in deltas of its own, apart from the text");
    list.add("before-text", thinking(Part::text("Hello").into()));
    list.add("split", thinking(Part::text("Hello").into()).cut_in("think", 2));
    list.add_for(CHAT, "with-text", thinking(Part::text("Hello").shared()));
}

fn tool_calls(list: &mut List) {
    let api = list.api;
    let call = |index: usize| Part::Call { index, name: ["weather", "clock"][index] };
    let piece = |index, text: &str| Part::Arguments { index, text: text.to_owned() };
    let (city, zone) = (r#"{"city":"Oslo"}"#, r#"{"zone":"UTC"}"#);
    let in_pieces = |pieces: &[&str]| {
        Script::of(api, [call(0)].into_iter().chain(pieces.iter().map(|text| piece(0, text))))
    };
    list.begin("tool-calls", "The API: a call's arguments are the pieces with its index, joined");
    list.add("one-piece", in_pieces(&[city]));
    list.add("many-pieces", in_pieces(&["{\"ci", "ty\":", " \"Os", "lo\"", "}"]));
    list.add("piece-ends-in-escape", in_pieces(&["{\"say\":\"a\\", "\"b\\u00", "e9\\", "n\"}"]));
    list.add("empty-object", in_pieces(&["{}"]));
    list.add("after-text", Script::of(api, [Part::text("Let me look."), call(0), piece(0, city)]));
    list.add("two-calls", Script::of(api, [call(0), piece(0, city), call(1), piece(1, zone)]));
    list.add_for(CHAT, "in-one-event", Script::of(api, [call(0).into(), piece(0, city).shared()]));
    let both = [call(0).into(), piece(0, city).shared(), call(1).shared(), piece(1, zone).shared()];
    list.add_for(CHAT, "two-in-one-event", Script::of(api, both));
    let ((a, b), (c, d)) = (city.split_at(6), zone.split_at(6));
    let turns = [call(0), call(1), piece(0, a), piece(1, c), piece(0, b), piece(1, d)];
    list.add_for(CHAT, "interleaved", Script::of(api, turns));
}
