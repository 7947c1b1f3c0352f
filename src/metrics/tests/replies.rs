//! From a reply's bytes to its figures, on a virtual clock. The nth event comes at 10n milliseconds.

use serde_json::{Value, json};

use super::fixtures::{ms, summarise};
use crate::metrics::records::RecordLine;
use crate::metrics::request::{self, CountSource, CrossCheck, RequestFigures, gaps};
use crate::protocol::{Arrival, Choices, Dialect, ReplyReader};
use crate::record::{FailureKind, Instant, Nanos, Origin, Record, Stamp, Tokens};

struct Read {
    record: Record,
    figures: RequestFigures,
}

impl Read {
    fn of(dialect: &Dialect, pieces: impl IntoIterator<Item = String>) -> Self {
        Self::of_choices(1, dialect, pieces)
    }

    fn of_choices(asked: u32, dialect: &Dialect, pieces: impl IntoIterator<Item = String>) -> Self {
        let mut reader = ReplyReader::new(dialect, Tokens(8));
        reader.expect_choices(Choices(asked));
        for (nth, piece) in (0..).zip(["HTTP/1.1 200 OK\r\n\r\n".into()].into_iter().chain(pieces))
        {
            let stamp = Stamp { at: Instant(ms(10 * nth)), slack: Nanos(1) };
            reader.handle_bytes(piece.as_bytes(), Arrival { stamp, is_exact: true });
        }
        let (reply, failure) = reader.conclude(None);
        let mut record = Record { reply, outcome: failure.into(), ..Record::default() };
        (record.sending.start, record.asked.output) = (Some(Instant::default()), Tokens(8));
        // A token for each word, and three for a rocket.
        let count = |text: &str| {
            Some(Tokens::of(text.split_whitespace().count() + 2 * text.matches('🚀').count()))
        };
        let output = request::count_output(&mut record, &count);
        Self { figures: RequestFigures::of(&record, output, None), record }
    }

    /// Which events were token events.
    #[track_caller]
    fn tokens(&self) -> Vec<u64> {
        assert_eq!(self.record.outcome.failure().cloned(), None);
        self.record.reply.bursts.iter().map(|burst| burst.stamp.at.0.0 / 10_000_000).collect()
    }

    fn answer(&self) -> String {
        self.record.reply.answer.unescape()
    }

    fn cross_check(&self) -> CrossCheck {
        let mut check = CrossCheck::default();
        check.add(&self.record.reply, &self.figures);
        check
    }

    /// The kinds that the cross-check finds, in the run and in its records alike.
    #[track_caller]
    fn findings(&self) -> Vec<String> {
        let line = RecordLine::new(&self.record, &self.figures, Origin::default());
        let (record, figures) = line.restore().unwrap();
        assert_eq!(Self { record, figures }.cross_check(), self.cross_check());
        let check = json!(self.cross_check());
        let kinds = check.as_object().unwrap().iter().filter(|(_, found)| found["requests"] == 1);
        kinds.map(|(kind, _)| kind.clone()).collect()
    }

    fn call_times(&self) -> Option<(Nanos, Nanos)> {
        self.figures.first_tool_call.zip(self.figures.last_tool_argument)
    }
}

fn sse(event: &Value) -> String {
    format!("data: {}\n\n", event.as_str().map_or(event.to_string(), str::to_owned))
}

fn read(backend: &str, events: &[Value]) -> Read {
    let frame = |event| if backend == "ollama" { format!("{event}\n") } else { sse(event) };
    Read::of(Dialect::named(backend).unwrap(), events.iter().map(frame))
}

fn chat(events: &[Value]) -> Read {
    read("openai-chat", &[events, &[json!("[DONE]")]].concat())
}

fn delta(fields: Value) -> Value {
    json!({"choices": [{"index": 0, "delta": fields}]})
}

fn say(text: &str) -> Value {
    delta(json!({"content": text}))
}

fn with(mut event: Value, key: &str, value: impl Into<Value>) -> Value {
    event["choices"][0][key] = value.into();
    event
}

fn finish(reason: &str) -> Value {
    with(delta(json!({})), "finish_reason", reason)
}

fn usage(tokens: u64) -> Value {
    json!({"choices": [], "usage": {"prompt_tokens": 8, "completion_tokens": tokens}})
}

/// The dialects that stream text and count it only at the end.
const STREAMING: [&str; 6] =
    ["openai-chat", "openai", "openai-responses", "anthropic", "ollama", "llama.cpp"];

/// An event for each of `texts`, and then the end of a reply of `tokens`.
fn spoken(backend: &str, texts: &[&str], met_limit: bool, tokens: u64) -> Read {
    let event = |text: &&str| match backend {
        "openai-chat" => say(text),
        "openai" => json!({"choices": [{"text": text}]}),
        "openai-responses" => json!({"type": "response.output_text.delta", "delta": text}),
        "anthropic" => json!({"type": "content_block_delta", "delta": {"text": text}}),
        "ollama" => json!({"message": {"role": "assistant", "content": text}}),
        _ => json!({"content": text}),
    };
    let reason = if met_limit { "length" } else { "stop" };
    let counts = json!({"output_tokens": tokens});
    let end = match backend {
        "openai-responses" => {
            let response = json!({"usage": counts, "incomplete_details": {"reason": reason}});
            json!({"type": "response.completed", "response": response})
        }
        "anthropic" => {
            json!({"type": "message_delta", "delta": {"stop_reason": reason}, "usage": counts})
        }
        "ollama" => {
            json!({"response": "", "done": true, "done_reason": reason, "eval_count": tokens})
        }
        "llama.cpp" => {
            json!({"content": "", "stop": true, "stop_type": reason, "tokens_predicted": tokens})
        }
        _ => {
            json!({"choices": [{"finish_reason": reason}], "usage": {"completion_tokens": tokens}})
        }
    };
    read(backend, &texts.iter().map(event).chain([end]).collect::<Vec<_>>())
}

#[test]
fn empty_events_count_only_as_far_as_the_output_needs_them() {
    for (texts, met_limit, tokens, expected) in [
        (&["", "", "a", " b"][..], true, 2, &[3, 4][..]),
        (&["", "", "a", " b"], true, 3, &[2, 3, 4]),
        (&["", "", "a", " b"], true, 4, &[1, 2, 3, 4]),
        (&["a", "", "", " b", ""], true, 3, &[1, 3, 4]),
        (&["", "a", "", " b"], true, 3, &[2, 3, 4]),
        // The end of the sequence is the third token.
        (&["", "", "a", " b"], false, 3, &[3, 4]),
        // The text accounts for all four.
        (&["", "", "a b", " c d"], true, 4, &[3, 4]),
        (&["", "", "", "🚀"], true, 3, &[2, 3, 4]),
        // The only token is the end of the sequence.
        (&[], false, 1, &[1]),
        (&["", ""], false, 1, &[3]),
        (&["", ""], true, 1, &[2]),
    ] {
        for backend in STREAMING {
            let found = spoken(backend, texts, met_limit, tokens).tokens();
            assert_eq!(found, expected, "{backend} {texts:?} {tokens}");
        }
    }
}

#[test]
fn without_usage_the_text_says_how_many_empty_events_count() {
    assert_eq!(chat(&[say(""), say(""), say("a"), finish("stop")]).tokens(), [3]);
    assert_eq!(chat(&[say(""), say(""), say(""), say("🚀"), finish("stop")]).tokens(), [2, 3, 4]);
    assert_eq!(chat(&[say(""), say(""), finish("length")]).tokens(), [1, 2]);
    let idle = chat(&[say(""), say(""), finish("stop")]).record.outcome.failure().cloned();
    assert_eq!(idle.map(|failure| failure.kind()), Some(FailureKind::Malformed));
}

#[test]
fn running_usage_decides_for_every_empty_event() {
    let counted =
        |text, tokens| json!({"choices": [{"text": text}], "usage": {"completion_tokens": tokens}});
    let reply =
        chat(&[say(""), counted("", 1), say(""), counted("ab", 3), counted("", 3), usage(3)]);
    assert_eq!(reply.tokens(), [2, 4]);
}

#[test]
fn text_that_is_sent_again_counts_once_and_a_model_may_repeat_itself() {
    let long: Vec<_> =
        (1..40).map(|len| (0..len).map(|n| format!(" w{n}")).collect::<String>()).collect();
    let long: Vec<_> = long.iter().map(String::as_str).collect();
    for (texts, tokens, answer, events) in [
        (&["The", " quick", " fox", "The quick fox"][..], 3, "The quick fox", 3),
        (&["The", " quick", "The quick fox"], 3, "The quick fox", 3),
        (&["The", "The quick", "The quick fox"], 3, "The quick fox", 3),
        (&["The", "The quick", "The quick"], 2, "The quick", 2),
        (&["The", "The quick"], 2, "The quick", 2),
        (&["a b", "a b c d", "a b c d e f"], 6, "a b c d e f", 3),
        (&["a", "a \u{fffd}", "a é", "a é b"], 4, "a é b", 4),
        (&["你", "你好", "你好吗"], 3, "你好吗", 3),
        (&[" ha", " ha ha", " ha ha ha"], 3, " ha ha ha", 3),
        (&[" ha", " ha", " ha ha"], 2, " ha ha", 2),
        (&[" The", " quick", " fox\n", "The quick fox"], 3, " The quick fox\n", 3),
        (&[" The", " quick", "The quick fox"], 3, "The quick fox", 3),
        (&[" a", " a b", " a b c", "a b c"], 3, "a b c", 3),
        (&[" a", "and"], 2, " aand", 2),
        (&long, 39, long[38], 39),
        // The same texts, with a usage that says that all of them are new.
        (&[" ha", " ha ha", " ha ha ha"], 6, " ha ha ha ha ha ha", 3),
        (&[" ha", " ha", " ha ha"], 4, " ha ha ha ha", 3),
        (&[" a", " b", " a b"], 4, " a b a b", 3),
        (&[" ha"; 20], 20, &" ha".repeat(20), 20),
        (&[" ha", " ha"], 2, " ha ha", 2),
        (&["\n", "\n", "\n\n"], 3, "\n\n\n\n", 3),
        (&[" the", " theory"], 2, " the theory", 2),
        (&[" a", " an", " and"], 3, " a an and", 3),
    ] {
        for backend in STREAMING {
            let reply = spoken(backend, texts, true, tokens);
            assert_eq!(
                (&*reply.answer(), reply.tokens().len()),
                (answer, events),
                "{backend} {texts:?}"
            );
        }
    }
    let again = chat(&[say("a"), say(" b"), with(say("a b"), "finish_reason", "stop")]);
    assert_eq!(
        (&*again.answer(), again.figures.output, again.tokens()),
        ("a b", Tokens(2), vec![1, 2])
    );
    let thinking = |text| delta(json!({"reasoning_content": text}));
    let both =
        chat(&[thinking("x"), thinking("x y"), thinking("x y z"), say(" a"), finish("stop")]);
    assert_eq!(both.figures.output, Tokens(4));
}

#[test]
fn reasoning_between_tags_is_reasoning_however_the_tags_are_cut_or_spelled() {
    for (texts, answer, first_answer) in [
        (&["<think>", "hm", "</think>", "\n\n", "Yes", "."][..], "Yes.", Some(5)),
        (&["\n<th", "ink>hm</", "thi", "nk", ">Yes"], "Yes", Some(5)),
        (&["<think>hm</think>Yes"], "Yes", Some(1)),
        (&["hm", " so", "</think>", "Yes"], "Yes", Some(4)),
        (
            &[
                "<think>a",
                "<think>a b</think>",
                "<think>a b</think>\n",
                "<think>a b</think>\nYes no",
            ],
            "Yes no",
            Some(4),
        ),
        (&["<think>", "hm", " so"], "", None),
        (&["<think>", "</thought>", " so", "</think>", "Yes"], "Yes", Some(5)),
        (&["<thought>", "</think>", " so", "</thought>", "Yes"], "Yes", Some(5)),
        (&["hm", "</thinking>", " so", "</think>", "Yes"], "Yes", Some(5)),
        (&["Write", " <think>", " and", " </think>", "."], "Write <think> and </think>.", Some(1)),
        (&["<", "b>", "x"], "<b>x", Some(1)),
    ] {
        for backend in STREAMING {
            let reply = spoken(backend, texts, true, texts.len() as u64);
            let found = (reply.answer(), reply.figures.first_answer, reply.figures.ttft);
            assert_eq!(
                found,
                (answer.into(), first_answer.map(|n| ms(10 * n)), Some(ms(10))),
                "{backend} {texts:?}"
            );
        }
    }
    // Go spells these out.
    let events = ["<think>", "hm", "</think>", "Yes"].map(|text| {
        sse(&say(text)).replace('<', r"\u003c").replace('>', r"\u003e").replace('/', r"\/")
    });
    let reply = Read::of(Dialect::named("openai-chat").unwrap(), events);
    assert_eq!((&*reply.answer(), reply.figures.first_answer), ("Yes", Some(ms(40))));
}

#[test]
fn each_choice_has_its_own_gaps_and_pace_in_the_records_too() {
    let turns = [second(say("X")), say("a"), second(say(" Y")), say(" b"), second(say(" Z"))];
    let reply = chat(&[&turns[..], &[finish("stop"), second(finish("stop")), usage(7)]].concat());
    let line = RecordLine::new(&reply.record, &reply.figures, Origin::default());
    let (restored, figures) = line.restore().unwrap();
    assert_eq!(figures, reply.figures);
    for record in [&reply.record, &restored] {
        assert_eq!(gaps(&record.reply.bursts).collect::<Vec<_>>(), [ms(20); 3]);
    }
    assert_eq!(
        (figures.ttft, figures.tpot, figures.e2el),
        (Some(ms(10)), Some(ms(20)), Some(ms(70)))
    );
    assert_eq!((&*reply.answer(), figures.decode_speed), ("a b", Some(50.0)));

    let cut = read("openai-chat", &[&turns[..], &[finish("stop")]].concat());
    assert_eq!(
        cut.record.outcome.failure().cloned().map(|failure| failure.kind()),
        Some(FailureKind::Truncated)
    );
    let pair = |a, b| json!({"choices": [{"index": 0, "text": a}, {"index": 1, "text": b}]});
    let together = chat(&[pair("a", "X"), pair(" b", " Y"), usage(4)]);
    assert_eq!((together.tokens(), together.figures.tpot), (vec![1, 2, 1, 2], Some(ms(10))));
}

#[test]
fn native_dialects_have_choices_too_and_count_each_apart() {
    let llama = |index, count| json!({"index": index, "content": "a", "tokens_predicted": count, "stop": count == 2});
    let sglang = |index, count: usize| {
        let finish = (count == 2).then(|| json!({"type": "length"}));
        let meta = json!({"completion_tokens": count, "finish_reason": finish});
        json!({"index": index, "text": "a b"[..2 * count - 1], "meta_info": meta})
    };
    let order = [(0, 1), (1, 1), (0, 2), (1, 2)];
    for reply in [
        read("llama.cpp", &order.map(|(index, count)| llama(index, count))),
        read("sglang", &order.map(|(index, count)| sglang(index, count))),
    ] {
        let found = (reply.tokens(), reply.figures.output, reply.figures.tpot);
        assert_eq!(found, (vec![1, 3, 2, 4], Tokens(4), Some(ms(20))));
    }
}

#[test]
fn a_usage_that_is_one_choices_alone_is_not_taken_for_the_total() {
    let tokens = [say("a"), second(say(" X")), say(" b"), finish("length")];
    let rest = [second(say(" Y")), second(finish("length"))];
    for (first, last) in [(2, 2), (3, 4)] {
        let reply = chat(&[&tokens[..], &[usage(first)], &rest, &[usage(last)]].concat());
        assert_eq!(
            (reply.figures.output, reply.figures.output_source),
            (Tokens(4), CountSource::Usage)
        );
    }
    let whole = json!({"choices": [{"text": " a b"}, {"text": " X Y "}], "usage": {"completion_tokens": 2}});
    let figures = Read::of(Dialect::named("openai").unwrap(), [whole.to_string()]).figures;
    assert_eq!((figures.output, figures.output_source), (Tokens(4), CountSource::Tokenizer));
}

#[test]
fn an_index_that_counts_events_makes_no_choices() {
    let events =
        [with(say("a"), "index", 1), with(say(" b"), "index", 2), with(finish("stop"), "index", 3)];
    let reply = read("openai-chat", &events);
    assert_eq!(
        (reply.tokens(), &*reply.answer(), reply.record.reply.choices()),
        (vec![1, 2], "a b", 1)
    );
}

#[test]
fn usage_is_found_wherever_it_stands_and_holds_all_reasoning() {
    let top = |usage: Value| json!({"choices": [], "usage": usage});
    let details = json!({"reasoning_tokens": 504});
    for (last, output, reasoning) in [
        (with(finish("stop"), "usage", json!({"completion_tokens": 9})), 9, None),
        (json!({"choices": [], "x_groq": {"usage": {"completion_tokens": 9}}}), 9, None),
        (
            top(
                json!({"prompt_tokens": 27, "completion_tokens": 45, "total_tokens": 576, "completion_tokens_details": details}),
            ),
            549,
            Some(504),
        ),
        (
            top(
                json!({"prompt_tokens": 27, "completion_tokens": 549, "total_tokens": 576, "completion_tokens_details": details}),
            ),
            549,
            Some(504),
        ),
        (
            top(json!({"prompt_tokens": 16, "completion_tokens": 9, "total_tokens": 627})),
            611,
            Some(602),
        ),
        (
            top(
                json!({"prompt_tokens": 16, "completion_tokens": 9, "total_tokens": 627, "cache_read_input_tokens": 602}),
            ),
            9,
            None,
        ),
    ] {
        let found = chat(&[say("a"), last.clone()]).record.reply.usage;
        assert_eq!(
            (found.output, found.reasoning),
            (Some(Tokens(output)), reasoning.map(Tokens)),
            "{last}"
        );
    }
}

#[test]
fn reasoning_that_was_only_summarised_is_no_part_of_the_pace() {
    let words = ["a", " b", " c"];
    let around = |first: Value, answer: [Value; 3], last: Value| {
        [vec![first], answer.into(), vec![last]].concat()
    };
    let thought =
        json!({"content": "<thought>Plan", "extra_content": {"google": {"thought": true}}});
    let gemini_usage = json!({"prompt_tokens": 16, "completion_tokens": 3, "total_tokens": 2019});
    let counts = |key: &str| json!({"output_tokens": 2003, "output_tokens_details": {key: 2000}});
    let anthropic = |first| {
        let answer =
            words.map(|text| json!({"type": "content_block_delta", "delta": {"text": text}}));
        let last = json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": counts("thinking_tokens")});
        read("anthropic", &around(first, answer, last))
    };
    for reply in [
        anthropic(json!({"type": "content_block_delta", "delta": {"thinking": "Plan"}})),
        anthropic(json!({"type": "content_block_delta", "delta": {"thinking": ""}})),
        read(
            "openai-responses",
            &around(
                json!({"type": "response.reasoning_summary_text.delta", "delta": "Plan ".repeat(2000)}),
                words.map(|text| json!({"type": "response.output_text.delta", "delta": text})),
                json!({"type": "response.completed", "response": {"usage": counts("reasoning_tokens")}}),
            ),
        ),
        chat(&around(
            delta(thought),
            ["</thought>a", " b", " c"].map(say),
            json!({"choices": [{"finish_reason": "stop"}], "usage": gemini_usage}),
        )),
    ] {
        let RequestFigures { output, first_answer, tpot, decode_speed, .. } = reply.figures;
        assert_eq!((output, first_answer, tpot), (Tokens(2003), Some(ms(20)), Some(ms(15))));
        assert_eq!((decode_speed.map(f64::round), &*reply.answer()), (Some(67.0), "a b c"));
        assert_eq!(reply.cross_check().unstreamed_reasoning.tokens, Tokens(2000));
    }
    let thinking = |text| delta(json!({"reasoning": text}));
    let counts =
        json!({"completion_tokens": 4, "completion_tokens_details": {"reasoning_tokens": 2}});
    let streamed =
        chat(&[thinking("x"), thinking("y"), say("a"), say("b"), json!({"usage": counts})]);
    assert_eq!(
        (streamed.figures.tpot, streamed.cross_check()),
        (Some(ms(10)), CrossCheck::default())
    );
}

#[test]
fn a_whole_reply_inside_a_stream_is_one_token_event_when_it_came() {
    let whole = json!({"choices": [{"message": {"content": "a b"}, "finish_reason": "stop"}]});
    let (line, done, ping) =
        (format!("{whole}\n\n"), sse(&json!("[DONE]")), ": ping\n\n".to_owned());
    let pretty = format!("{whole:#}\n\n");
    for (pieces, at) in [
        (vec![sse(&whole), done.clone()], 1),
        (vec![line.clone(), done.clone()], 1),
        (vec![whole.to_string(), done.clone()], 1),
        (vec![pretty.clone(), sse(&usage(2)), done.clone()], 1),
        (vec![ping.clone(), line.clone()], 2),
        (vec![ping, pretty, done.clone()], 2),
    ] {
        let reply = Read::of(Dialect::named("openai-chat").unwrap(), pieces.clone());
        assert_eq!((reply.tokens(), &*reply.answer()), (vec![at], "a b"), "{pieces:?}");
    }
    let failed =
        Read::of(Dialect::named("openai-chat").unwrap(), [line, sse(&json!({"error": "died"}))]);
    assert_eq!(failed.record.outcome.failure().cloned().unwrap().message, "died");

    let output = json!([{"type": "message", "content": [{"text": "a b"}]}]);
    let closing = json!({"type": "response.completed", "response": {"output": output}});
    let streamed = json!({"type": "response.output_text.delta", "delta": "a b"});
    for events in [vec![closing.clone()], vec![streamed, closing]] {
        let reply = read("openai-responses", &events);
        assert_eq!((reply.tokens(), &*reply.answer()), (vec![1], "a b"));
    }
    let after_deltas = chat(&[say("a b"), whole]);
    assert_eq!((after_deltas.tokens(), &*after_deltas.answer()), (vec![1], "a b"));
}

#[test]
fn a_server_that_gave_up_has_failed_and_requests_are_counted_by_reason() {
    let gave_up = [
        "recover_stop",
        "insufficient_system_resource",
        "aborted",
        "network_error",
        "timeout",
        "cancelled",
        "function_call_filter: MALFORMED_FUNCTION_CALL",
    ];
    let reply = |reason| chat(&[say("a"), finish(reason)]).record;
    for reason in gave_up {
        let triton = read("tensorrt-llm", &[json!({"text_output": "a", "finish_reason": reason})]);
        for failure in [
            reply(reason).outcome.failure().cloned().unwrap(),
            triton.record.outcome.failure().cloned().unwrap(),
        ] {
            assert!(failure.kind() == FailureKind::ServerError && failure.message.contains(reason));
        }
    }
    let as_object = chat(&[say("a"), with(finish(""), "finish_reason", json!({"type": "abort"}))]);
    let cut = read("openai-chat", &[with(say("a"), "finish_reason", "null")]);
    assert!(!as_object.record.outcome.is_success() && !cut.record.outcome.is_success());
    let groq =
        json!({"choices": [{"finish_reason": "stop"}], "x_groq": {"error": "over_capacity"}});
    assert_eq!(
        chat(&[say("a"), groq]).record.outcome.failure().cloned().unwrap().message,
        "over_capacity"
    );

    let counts = summarise(["stop", "stop", "novel", "timeout", ""].map(reply).into()).counts;
    let expected = json!({"none": 1, "novel": 1, "stop": 2, "timeout": 1});
    assert_eq!((counts.completed, json!(counts.finish_reasons)), (4, expected));
}

#[test]
fn the_first_tool_call_is_timed_to_its_own_last_argument() {
    let call = |index: u32, function| {
        delta(json!({"tool_calls": [{"index": index, "function": function}]}))
    };
    let (name, arguments) =
        (|| json!({"name": "f", "arguments": ""}), |text| json!({"arguments": text}));
    let start = |index| json!({"type": "content_block_start", "index": index, "content_block": {"name": "f"}});
    let more = |index, text| json!({"type": "content_block_delta", "index": index, "delta": {"partial_json": text}});
    let added = |index| json!({"type": "response.output_item.added", "output_index": index, "item": {"name": "f"}});
    let piece = |index, text| json!({"type": "response.function_call_arguments.delta", "output_index": index, "delta": text});
    for reply in [
        chat(&[
            say("Hm"),
            call(0, name()),
            call(0, arguments("{")),
            call(0, arguments("}")),
            call(1, name()),
            call(1, arguments("{}")),
        ]),
        read(
            "anthropic",
            &[
                json!({}),
                start(1),
                more(1, "{"),
                more(1, "}"),
                start(2),
                more(2, "{}"),
                json!({"type": "message_stop"}),
            ],
        ),
        read(
            "openai-responses",
            &[
                json!({}),
                added(0),
                piece(0, "{"),
                piece(0, "}"),
                added(1),
                piece(1, "{}"),
                json!({"type": "response.completed"}),
            ],
        ),
    ] {
        let summary = summarise(vec![reply.record, chat(&[say("a")]).record]);
        let means: Vec<_> =
            summary.extras.iter().map(|(metric, all)| (metric.key(), all.mean)).collect();
        assert_eq!(means, [("first_tool_call", Some(20.0)), ("last_tool_argument", Some(40.0))]);
    }
    assert_eq!(summarise(vec![chat(&[say("a")]).record]).extras, []);
}

#[test]
fn events_and_usage_are_held_against_each_other() {
    let found = |texts: &[&str], tokens| spoken("openai", texts, false, tokens).findings();
    let words = ["One", " two", " three", " four"];
    assert!(found(&words, 4).is_empty() && found(&words, 5).is_empty());
    assert_eq!(found(&words, 2), ["more_events_than_tokens"]);
    assert_eq!(found(&words, 8), ["packed", "packed_without_running_usage"]);
    assert_eq!(found(&words, 500), ["more_tokens_than_text"]);
    assert_eq!(found(&[], 64), ["more_tokens_than_text"]);
    assert_eq!(found(&["", "a"], 3), ["opened_by_empty_event"]);
}

#[test]
fn tritons_llm_api_restates_its_text_and_miis_gateway_and_sglangs_ranking_are_lists() {
    let at = |backend, path| Dialect::named(backend).unwrap().at(path).unwrap();
    let event = |(text, reason)| sse(&json!({"text_output": text, "finish_reason": reason}));
    let events = [("a", "None"), ("a b", "None"), ("a b", "stop")].map(event);
    let triton = Read::of(at("tensorrt-llm", "/v2/models/tensorrt_llm/generate_stream"), events);
    assert_eq!((triton.tokens(), &*triton.answer()), (vec![1, 2], "a b"));

    let list = json!([{"generated_text": "a", "prompt_length": 3, "generated_length": 9, "finish_reason": "length"}]);
    let mii = Read::of(at("deepspeed-mii", "/mii/name"), [list.to_string()]);
    assert_eq!(
        (mii.tokens(), mii.figures.input, mii.figures.output),
        (vec![1], Tokens(3), Tokens(9))
    );

    let ranked = |list: Value| Read::of(at("vllm-rerank", "/v1/rerank"), [list.to_string()]).record;
    let good = ranked(json!([{"score": 0.9, "index": 0, "meta_info": {"prompt_tokens": 7}}]));
    assert_eq!((good.outcome.failure().cloned(), good.reply.usage.input), (None, Some(Tokens(7))));
    assert!(
        ranked(json!([])).outcome.failure().cloned().is_some()
            && ranked(json!([{"index": 0}])).outcome.failure().cloned().is_some()
    );
}

fn think(text: &str) -> Value {
    delta(json!({"reasoning_content": text}))
}

fn typed(kind: &str, mut fields: Value) -> Value {
    fields["type"] = format!("response.{kind}").into();
    fields
}

fn completed(tokens: u64, output: Value) -> Value {
    typed("completed", json!({"response": {"output": output, "usage": {"output_tokens": tokens}}}))
}

#[test]
fn an_empty_event_before_reasoning_or_a_call_puts_ttft_in_doubt() {
    let call = delta(json!({"tool_calls": [{"function": {"name": "f"}}]}));
    for first in [think("x"), say("<think>x</think>"), call] {
        let reply = chat(&[say(""), first, say(" a"), finish("length"), usage(3)]);
        assert_eq!(reply.findings(), ["opened_by_empty_event"]);
    }
    let prompt = chat(&[think("x"), say(""), say(" a"), finish("length"), usage(3)]);
    assert!(prompt.findings().is_empty());
}

#[test]
fn white_space_is_no_first_answer() {
    let texts = [say("\n"), say("\n"), think("x"), think(" y"), say("\n\n"), say("a"), say(" b")];
    assert_eq!(chat(&texts).figures.first_answer, Some(ms(60)));
    assert_eq!(chat(&[say("\n"), say("a")]).figures.first_answer, Some(ms(10)));
}

#[test]
fn a_call_with_nothing_in_it_is_neither_a_token_nor_a_call() {
    let nothing = json!({"name": "", "arguments": ""});
    for fields in [
        json!({"role": "assistant", "function_call": nothing}),
        json!({"role": "assistant", "tool_calls": [{"id": "", "type": "", "function": nothing}]}),
        json!({"tool_calls": [{"index": 0}]}),
    ] {
        let reply = chat(&[delta(fields), say("a"), finish("length"), usage(1)]);
        assert_eq!((reply.tokens(), reply.call_times()), (vec![2], None));
    }
}

#[test]
fn reasoning_that_the_usage_does_not_split_off_is_estimated_or_in_doubt() {
    let words: Vec<_> = (0..5).map(|nth| format!(" word{nth}")).collect();
    let anthropic = |first: Value| {
        let text = |word| json!({"type": "content_block_delta", "delta": {"text": word}});
        let last = json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": {"output_tokens": 60}});
        read("anthropic", &[vec![first], words.iter().map(text).collect(), vec![last]].concat())
    };
    let responses = |first: Value| {
        let text = |word| typed("output_text.delta", json!({"delta": word}));
        let events =
            [vec![first], words.iter().map(text).collect(), vec![completed(60, json!([]))]];
        read("openai-responses", &events.concat())
    };
    let summary = "Plan the answer step by step. ".repeat(3);
    for reply in [
        anthropic(json!({"type": "content_block_delta", "delta": {"thinking": summary}})),
        anthropic(
            json!({"type": "content_block_start", "content_block": {"type": "redacted_thinking"}}),
        ),
        responses(typed("reasoning_summary_text.delta", json!({"delta": summary}))),
        responses(typed("output_item.added", json!({"item": {"type": "reasoning"}}))),
    ] {
        assert_eq!((reply.figures.output, reply.figures.decode_speed), (Tokens(60), Some(80.0)));
        assert_eq!(reply.findings(), ["unstreamed_reasoning", "estimated_reasoning"]);
    }
    let unexplained = spoken("openai-chat", &[" elephant", " giraffe", " crocodile"], false, 24);
    assert_eq!(unexplained.findings(), ["more_tokens_than_text"]);
    let streamed =
        anthropic(json!({"type": "content_block_delta", "delta": {"thinking": "hm ".repeat(50)}}));
    assert_eq!(streamed.findings(), ["packed", "packed_without_running_usage"]);
}

fn two_choices(events: &[Value]) -> Read {
    Read::of_choices(2, Dialect::named("openai-chat").unwrap(), events.iter().map(sse))
}

fn second(event: Value) -> Value {
    with(event, "index", 1)
}

#[test]
fn a_reply_needs_every_choice_that_was_asked_for() {
    let done = || json!("[DONE]");
    for (events, words) in [
        (vec![say("a"), finish("stop")], "only 1 of the 2 choices"),
        (vec![say("a"), finish("stop"), done()], "only 1 of the 2 choices"),
        (vec![say("a"), second(say("X")), second(finish("stop"))], "only 1 of the reply's 2"),
        (vec![say("a"), second(say("X")), finish("stop"), done()], "only 1 of the reply's 2"),
    ] {
        let failure = two_choices(&events).record.outcome.failure().cloned().unwrap();
        assert!(failure.kind() == FailureKind::Truncated && failure.message.contains(words));
    }
    let in_turn = [say("a"), finish("stop"), second(say("X")), second(finish("stop"))];
    assert_eq!(two_choices(&in_turn).tokens(), [1, 3]);
}

#[test]
fn a_total_usage_stands_against_keep_alives_and_a_foreign_tokenizer() {
    let rockets = [say("🚀"), second(say("🚀")), say(" 🚀"), second(say(" 🚀"))];
    let reply =
        two_choices(&[&rockets[..], &[finish("stop"), second(finish("stop")), usage(4)]].concat());
    assert_eq!(
        (reply.figures.output, reply.figures.output_source),
        (Tokens(4), CountSource::Usage)
    );

    let counted = |mut event: Value, tokens: u64| {
        event["usage"] = json!({"completion_tokens": tokens});
        event
    };
    let running = [say("a"), second(say("X")), finish("stop"), second(finish("stop"))];
    let running = running.map(|event| counted(event, 1));
    for trailer in [&[usage(2)][..], &[]] {
        let reply = two_choices(&[&vec![say(""); 6][..], &running, trailer].concat());
        assert_eq!((reply.figures.output, reply.tokens()), (Tokens(2), vec![7, 8]));
    }
    // llama.cpp, with most tokens hidden.
    let hidden = [
        say("a"),
        second(say("X")),
        finish("length"),
        usage(8),
        second(finish("length")),
        usage(8),
    ];
    assert_eq!(two_choices(&hidden).figures.output, Tokens(16));
}

#[test]
fn the_same_pace_gives_the_same_figures_with_any_number_of_choices() {
    let pace = |choices: u64, each: u64, is_running: bool| {
        let step = |nth: u64| {
            let choice = |index| {
                let mut choice = match nth {
                    4 => json!({"index": index, "finish_reason": "stop"}),
                    _ => json!({"index": index, "text": format!(" w{nth}").repeat(each as usize)}),
                };
                if is_running {
                    choice["usage"] = json!({"completion_tokens": (nth * each).min(3 * each + 1)});
                }
                choice
            };
            json!({"choices": (0..choices).map(choice).collect::<Vec<_>>()})
        };
        let figures =
            chat(&[step(1), step(2), step(3), step(4), usage(choices * (3 * each + 1))]).figures;
        (figures.tpot, figures.decode_speed.map(f64::round))
    };
    assert_eq!([pace(1, 1, false), pace(3, 1, false)], [(Some(ms(10)), Some(100.0)); 2]);
    assert_eq!(pace(2, 3, true), pace(1, 3, true));

    // A finish reason that is held back until all are done does not stretch a short choice.
    let long = [" X", " Y", " Z"].map(|text| second(say(text)));
    let last = with(second(say(" !")), "finish_reason", "stop");
    let reply = two_choices(
        &[&[say("a"), say(" b")], &long[..], &[last, finish("stop"), usage(6)]].concat(),
    );
    assert_eq!(reply.figures.tpot, Some(ms(10)));
}

#[test]
fn a_call_ends_where_another_begins_or_it_is_sent_again() {
    let call = |id: &str, name: &str, arguments: &str| {
        let function = json!({"name": name, "arguments": arguments});
        delta(json!({"tool_calls": [{"index": 0, "id": id, "function": function}]}))
    };
    for (id, later, events) in [
        ("a", call("b", "f", "{}"), 4),
        ("", call("", "g", "{}"), 4),
        ("a", call("a", "f", "{1}"), 3),
        ("", call("", "f", "{1}"), 3),
    ] {
        let reply = chat(&[call(id, "f", ""), call("", "", "{1"), call("", "", "}"), later]);
        assert_eq!((reply.call_times(), reply.tokens().len()), (Some((ms(10), ms(30))), events));
    }
    let always_named = chat(&[call("a", "f", "{1"), call("b", "f", "}")]);
    assert_eq!(always_named.call_times(), Some((ms(10), ms(20))));
    let without_arguments = chat(&[call("a", "f", ""), call("b", "f", ""), call("", "", "{}")]);
    assert_eq!(without_arguments.call_times(), Some((ms(10), ms(10))));
}

#[test]
fn what_comes_only_when_it_is_done_counts_then_and_once() {
    let call = json!({"type": "function_call", "name": "f", "arguments": "{1}"});
    let message = json!({"type": "message", "content": [{"text": "a b"}]});
    let added = typed("output_item.added", json!({"output_index": 0, "item": {"name": "f"}}));
    let closing = [
        typed("function_call_arguments.done", json!({"output_index": 0, "arguments": "{1}"})),
        typed("output_item.done", json!({"output_index": 0, "item": call})),
        completed(2, json!([call])),
    ];
    let summary = typed("reasoning_summary_text.delta", json!({"delta": "Plan"}));
    let after = |first: &Value, rest: &[Value]| {
        read("openai-responses", &[std::slice::from_ref(first), rest].concat())
    };
    for skipped in 0..3 {
        let reply = after(&added, &closing[skipped..]);
        assert_eq!((reply.tokens(), reply.call_times()), (vec![1, 2], Some((ms(10), ms(20)))));
    }
    assert_eq!(after(&summary, &closing[2..]).call_times(), Some((ms(20), ms(20))));
    let closing = [
        typed("output_text.done", json!({"text": "a b"})),
        typed("output_item.done", json!({"item": message})),
        completed(3, json!([message])),
    ];
    for skipped in 0..3 {
        let reply = after(&summary, &closing[skipped..]);
        let found = (reply.tokens(), reply.answer(), reply.figures.first_answer);
        assert_eq!(found, (vec![1, 2], "a b".into(), Some(ms(20))));
    }
}

#[test]
fn arguments_that_are_an_object_are_text_too() {
    let function = json!({"name": "f", "arguments": {"text": "a \"b\" ".repeat(30)}});
    let last = json!({"done": true, "eval_count": 80});
    let reply =
        read("ollama", &[json!({"message": {"tool_calls": [{"function": function}]}}), last]);
    assert!(reply.findings().is_empty());
    assert_eq!(reply.record.reply.other_text.unescape(), format!("f{}", function["arguments"]));
}

#[test]
fn sglang_may_send_only_what_is_new_even_if_the_model_repeats_itself() {
    let answer = |texts: &[&str]| {
        let event = |(count, text)| {
            let finish = (count == texts.len()).then_some("stop");
            json!({"text": text, "meta_info": {"completion_tokens": count, "finish_reason": finish}})
        };
        read("sglang", &(1..).zip(texts).map(event).collect::<Vec<_>>()).answer()
    };
    assert_eq!(answer(&[" ha"; 6]), " ha".repeat(6));
    assert_eq!(answer(&["Yes", "Yes"]), "Yes");
    assert_eq!(answer(&["Yes", "Yes!", "Yes!", "Yes!", "Yes!"]), "Yes!");
}

#[test]
fn an_error_is_not_lost_with_a_field_that_cannot_be_read() {
    let usage = json!({"prompt_tokens": "1"});
    for last in [
        sse(&json!({"choices": [], "x_groq": {"error": "busy", "usage": usage}})),
        sse(&json!({"error": "busy", "usage": usage})),
        format!("{}\n\n", json!({"error": "busy", "usage": usage})),
    ] {
        let pieces = [sse(&say("a")), last, sse(&json!("[DONE]"))];
        let reply = Read::of(Dialect::named("openai-chat").unwrap(), pieces);
        assert_eq!(reply.record.outcome.failure().unwrap().message, "busy");
    }
}

/// The input, the cached input and the output that the server counted.
fn counts(reply: &Read) -> [u64; 3] {
    assert_eq!(reply.record.outcome.failure().cloned(), None);
    let usage = reply.record.reply.usage;
    [usage.input, usage.cached, usage.output].map(|count| count.unwrap_or_default().0)
}

#[test]
fn cache_hits_are_read_under_each_name_and_are_part_of_the_input() {
    for mut usage in [
        json!({"prompt_tokens": 1000, "prompt_tokens_details": {"cached_tokens": 0}, "cache_read_input_tokens": 900}),
        json!({"prompt_tokens": 1000, "total_tokens": 1004, "prompt_cache_hit_tokens": 900}),
        json!({"prompt_tokens": 1000, "cached_tokens": 900, "num_cached_tokens": {}}),
        json!({"prompt_tokens": 1000, "input_tokens": 0, "num_cached_tokens": 900}),
        json!({"prompt_tokens": 1000, "prompt_tokens_details": {"cached_tokens": 900, "cache_write_tokens": 900}}),
        json!({"prompt_tokens": 100, "total_tokens": 1004, "prompt_tokens_details": {"cached_tokens": 900}}),
        json!({"prompt_tokens": 0, "total_tokens": 1004, "cacheReadInputTokens": 900, "cacheWriteInputTokens": 100}),
        json!({"prompt_tokens": 950, "total_tokens": 1004, "cached_tokens": 900, "cache_creation_input_tokens": 50}),
        json!({"prompt_tokens": 40, "total_tokens": 44, "cache_read_input_tokens": 900, "cache_creation_input_tokens": 60}),
        json!({"input_tokens": 100, "input_tokens_details": {"cached_tokens": 900}}),
    ] {
        usage["output_tokens"] = 4.into();
        let message = json!({"choices": [{"message": {"content": "a"}}], "usage": usage});
        let response = json!({"type": "response.completed", "response": {"usage": usage}});
        for reply in [
            chat(&[say("a"), json!({"choices": [], "usage": usage})]),
            Read::of(Dialect::named("openai-chat").unwrap(), [message.to_string()]),
            read("openai-responses", &[response]),
        ] {
            assert_eq!(counts(&reply), [1000, 900, 4], "{usage}");
        }
    }
    let timings = json!({"cache_n": 900});
    for reply in [
        read(
            "ollama",
            &[
                json!({"response": "a", "done": true, "prompt_eval_count": 1000, "prompt_eval_cached_count": 900, "eval_count": 4}),
            ],
        ),
        read(
            "llama.cpp",
            &[
                json!({"content": "a", "stop": true, "tokens_evaluated": 1000, "tokens_cached": 1003, "tokens_predicted": 4, "timings": timings}),
            ],
        ),
        chat(&[
            say("a"),
            json!({"usage": {"prompt_tokens": 1000, "completion_tokens": 4}, "timings": timings}),
        ]),
    ] {
        assert_eq!(counts(&reply), [1000, 900, 4]);
    }
}

#[test]
fn a_closing_count_of_the_input_replaces_the_opening_one_unless_it_is_filler() {
    let parts =
        |input: u64, read: u64| json!({"input_tokens": input, "cache_read_input_tokens": read});
    for (opening, mut closing, cached) in [
        (json!({"input_tokens": 1010}), parts(20, 980), 980),
        (json!({"input_tokens": 1010}), parts(0, 1000), 1000),
        (parts(0, 0), parts(100, 900), 900),
        (parts(100, 900), parts(1000, 0), 0),
        (parts(100, 900), parts(0, 0), 900),
        (parts(100, 900), parts(0, 900), 900),
        (parts(100, 900), json!({"input_tokens": 1000}), 900),
        (parts(100, 900), json!({}), 900),
        (json!({}), json!({"input_tokens": 100, "prompt_tokens": 1000, "cached_tokens": 900}), 900),
        (json!({}), json!({"input_tokens": 1000, "cached_tokens": 900}), 900),
    ] {
        closing["output_tokens"] = 4.into();
        let events = [
            json!({"type": "message_start", "message": {"usage": opening}}),
            json!({"type": "content_block_delta", "delta": {"text": "a"}}),
            json!({"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": closing}),
        ];
        assert_eq!(counts(&read("anthropic", &events)), [1000, cached, 4], "{opening} {closing}");
    }
}

#[test]
fn fewer_embeddings_or_scores_than_were_asked_for_fail_the_request() {
    for (backend, two) in [
        ("openai-embeddings", json!({"data": [{"embedding": [0.1]}, {"embedding": [0.2]}]})),
        ("vllm-rerank", json!({"results": [{"relevance_score": 0.1}, {"relevance_score": 0.2}]})),
        ("vllm-rerank", json!([{"score": 0.1}, {"score": 0.2}])),
    ] {
        for (asked, failure) in [(2, None), (3, Some(FailureKind::Truncated))] {
            let reply =
                Read::of_choices(asked, Dialect::named(backend).unwrap(), [two.to_string()]);
            assert_eq!(reply.record.outcome.failure().map(|failure| failure.kind()), failure);
        }
    }
}

#[test]
fn a_transcripts_segments_are_token_events_unless_they_repeat_deltas() {
    let segment = |text| json!({"type": "transcript.text.segment", "text": text});
    let piece = |text| json!({"type": "transcript.text.delta", "delta": text});
    let done = || json!({"type": "transcript.text.done", "text": "Yes.\nNo.\nNo."});
    let alone = read("openai-audio", &[segment("Yes."), segment(" No."), segment(" No."), done()]);
    assert_eq!((alone.tokens(), &*alone.answer()), (vec![1, 2, 3], "Yes. No. No."));
    let both = [piece("Yes."), segment("Yes."), piece(" No."), segment("No."), done()];
    let both = read("openai-audio", &both);
    assert_eq!((both.tokens(), &*both.answer()), (vec![1, 3], "Yes. No."));
}
