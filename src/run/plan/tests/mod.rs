//! From flags and files to samples. Without a tokenizer, a word or four bytes count as a token.

use std::collections::HashSet;

use base64::Engine;
use serde_json::{Value, json};

use crate::cli::config_of;
use crate::protocol::{Input, Message, Prompt, Text};
use crate::record::Nanos;
use crate::workload::{Api, Caches, Demand, Destination, Sample, Seeds, Wanted};

type Loaded = Result<(Vec<Sample>, String), String>;

/// `flags` begins with the dataset's name. An empty `file` is not given.
fn try_load(flags: &str, file: &str, input: Input, wanted: Wanted) -> Loaded {
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("rows");
    std::fs::write(&path, file).unwrap();
    let path =
        if file.is_empty() { String::new() } else { format!("--dataset-path {}", path.display()) };
    let line = format!("--dataset-name {flags} {path}");
    let config = config_of(line.split_whitespace().map(Into::into)).map_err(|e| e.to_string())?;
    let mut notes = Vec::new();
    let dataset = super::dataset::build(&config, &mut notes).map_err(|e| e.to_string())?;
    let demand = Demand {
        wanted,
        tokenizer: None,
        seeds: Seeds { shape: 0, text: 1 },
        input,
        api: Api::Chat,
        fresh_text: false,
    };
    let workload = dataset.load(demand).map_err(|e| e.to_string())?;
    let count = if let Wanted::Count(count) = wanted { count as usize } else { usize::MAX };
    let (mut samples, mut caches) =
        (Vec::from_iter(workload.samples.take(count)), Caches::default());
    samples.iter_mut().for_each(|sample| caches.mark(sample, Destination::default()));
    assert!(samples.iter().all(|sample| sample.due_after.is_some() == dataset.properties.is_timed));
    let notes =
        notes.iter().map(ToString::to_string).chain(workload.notes.iter().map(ToString::to_string));
    Ok((samples, notes.collect::<Vec<_>>().join("\n")))
}

fn all(flags: &str, file: &str) -> (Vec<Sample>, String) {
    try_load(flags, file, Input::Messages, Wanted::All).unwrap()
}

fn first(count: u64, flags: &str, input: Input) -> Vec<Sample> {
    try_load(flags, "", input, Wanted::Count(count)).unwrap().0
}

fn plain(text: &Text) -> String {
    String::from_utf8(text.runs.concat()).unwrap()
}

fn words(sample: &Sample) -> Vec<String> {
    let Prompt::Text(text) = &sample.prompt else { panic!("not text: {sample:?}") };
    plain(text).split(' ').map(str::to_owned).collect()
}

fn messages(sample: &Sample) -> Value {
    let Prompt::Messages(messages) = &sample.prompt else { panic!("no messages: {sample:?}") };
    let json = |message: &Message| match message {
        Message::Json(json) => Value::clone(json),
        Message::Text { role, text } => json!({"role": role, "content": plain(text)}),
    };
    messages.iter().map(json).collect()
}

fn lengths(samples: &[Sample]) -> Vec<(u64, u64)> {
    samples.iter().map(|sample| (sample.lengths.input.0, sample.lengths.output.0)).collect()
}

fn due_millis(samples: &[Sample]) -> Vec<f64> {
    samples.iter().filter_map(|sample| sample.due_after).map(Nanos::as_millis_f64).collect()
}

#[test]
fn what_cannot_work_is_refused_with_its_remedy() {
    for (flags, file, words) in [
        ("random --self-timed", "", "timed_trace"),
        ("sonnet --multi-turn", "a", "random or sharegpt"),
        ("sonnet", "", "needs --dataset-path"),
        ("sonnet --sonnet-prefix-len 5", "a", "at least 12"),
        ("sonnet --sonnet-input-len 200", "a", "at least 202"),
        ("prefix_repetition", "a", "reads no file"),
        ("prefix_repetition", "", "4 requests cannot use 10"),
        ("spec_bench", r#"{"turns":[1]}"#, "line 1: \"turns\" is [1]"),
        ("random --bfcl-categories a b", "", "--bfcl-categories is not supported"),
        ("random-audio", "", "--backend openai-audio"),
        ("random --blazedit-min-distance 0", "", "--dataset-name custom"),
        (
            "speed_bench --speed-bench-category c",
            r#"{"category":"b","turns":["x"]} {"category":"a","turns":["x"]}"#,
            "--speed-bench-category one of: a, b",
        ),
        ("random --custom-ensure-client-side-data", "", "image_url"),
        ("random --multi-turn-prefix-global-ratio 0.1", "", "--random-prefix-len"),
        ("random --multi-turn --multi-turn-min-turns 3 --multi-turn-max-turns 2", "", "at most 2"),
        ("random --random-batch-size 2", "", "openai-embeddings"),
        ("random-rerank", "", "vllm-rerank"),
        ("random-mm", "", "openai-chat"),
        ("random-mm --random-mm-bucket-config {(8,8,4):1}", "", "video"),
        ("random-mm --random-mm-bucket-config {(0,8,1):1}", "", "give sizes"),
        ("random-mm --random-mm-limit-mm-per-prompt {'image':0}", "", "allows 0"),
        ("hf --hf-output-column n", "text,n\na,n/a", "line 2: \"n\" is \"n/a\""),
        ("hf --hf-name Lin-Chen/MMStar", "{}", "random-mm"),
        ("hf", r#"{"q":"a"}"#, r#"--hf-prompt-column one of ["q"]"#),
        (
            "custom --custom-output-len -1",
            "\n{\"prompt\":\"a\"}",
            "line 2: there is no value for \"output_tokens",
        ),
        ("custom", r#"{"messages":[{"content":"a"},{"content":"b"}]}"#, "chat template"),
    ] {
        let error = try_load(flags, file, Input::Text, Wanted::Count(4)).err();
        assert!(error.as_ref().is_some_and(|error| error.contains(words)), "{flags}: {error:?}");
    }
}

#[test]
fn a_flag_without_effect_is_named() {
    let notes = |flags| try_load(flags, "", Input::Text, Wanted::Count(1)).unwrap().1;
    let idle = notes(
        "random --input-len 9 --random-input-len 8 --hf-split a --time-scale 2 --per-turn-input-len 5",
    );
    assert!(
        idle.contains(
            "effect: --random-input-len, --hf-split, --time-scale, --per-turn-input-len."
        ),
        "{idle}"
    );
    assert_eq!(
        notes("random --input-len 9 --random-input-len 9 --skip-chat-template"),
        "Lengths in tokens: 9 of input, 128 of output."
    );
}

#[test]
fn prefixes_are_used_evenly_and_their_first_uses_are_marked() {
    let flags = "prefix_repetition --prefix-repetition-prefix-len 20 --prefix-repetition-suffix-len 7 \
        --prefix-repetition-num-prefixes 3 --output-len 2";
    let (samples, mut seen) = (first(10, flags, Input::Text), Vec::new());
    assert_eq!(lengths(&samples), [(27, 2); 10]);
    for sample in &samples {
        let (words, prefix) = (words(sample), sample.prefix.unwrap());
        assert_eq!((words.len(), prefix.tokens.0), (27, 20));
        assert_eq!(prefix.is_repeat(), seen.contains(&words[..20].to_vec()));
        seen.push(words[..20].to_vec());
    }
    assert!(seen.iter().all(|a| (3..=4).contains(&seen.iter().filter(|b| a == *b).count())));
    assert_eq!(samples.iter().map(words).collect::<HashSet<_>>().len(), 10);
}

#[test]
fn synthetic_conversations_have_the_turns_asked_for() {
    let flags = "random --input-len 9 --multi-turn --multi-turn-min-turns 2 --multi-turn-max-turns 4 --per-turn-input-len 5";
    let samples = first(50, flags, Input::Messages);
    let counts: HashSet<_> = samples.iter().map(|sample| 1 + sample.later_turns.len()).collect();
    assert_eq!(counts, HashSet::from([2, 3, 4]));
    for turn in samples.iter().flat_map(|sample| &sample.later_turns) {
        assert_eq!((plain(&turn.text).split(' ').count(), turn.lengths.input.0), (5, 5));
    }
    assert_eq!(first(1, "random --multi-turn", Input::Messages)[0].later_turns.len(), 2);
}

#[test]
fn sharegpt_conversations_keep_the_humans_turns_and_the_replies_lengths() {
    let turn = |from, value| json!({"from": from, "value": value});
    let pairs = [("one", "four"), ("two", "eight ch"), ("three", "a")];
    let turns: Vec<_> =
        pairs.iter().flat_map(|(q, a)| [turn(" Human", *q), turn("gpt", *a)]).collect();
    let with_tool = [&turns[..], &[turn("tool", "4")]].concat();
    let rows = [&turns[..3], &turns, &with_tool].map(|turns| json!({"conversations": turns}));
    let file = json!(rows).to_string();
    let (samples, notes) = all("sharegpt --multi-turn --multi-turn-max-turns 2", &file);
    assert!(notes.contains("2 of the 3 rows"));
    assert_eq!((words(&samples[0]), lengths(&samples)), (vec!["one".to_owned()], vec![(1, 1)]));
    let later: Vec<_> =
        samples[0].later_turns.iter().map(|t| (plain(&t.text), t.lengths.output.0)).collect();
    assert_eq!(later, [("two".to_owned(), 2)]);
}

#[test]
fn images_have_the_size_asked_for_and_never_repeat() {
    let flags = "random-mm --input-len 3 --random-mm-base-items-per-request 2 \
        --random-mm-bucket-config {(16,40,1):1,(8,8,9):0.0}";
    let mut images = HashSet::new();
    for sample in first(3, flags, Input::Messages) {
        let messages = messages(&sample);
        let [text, parts @ ..] = &messages[0]["content"].as_array().unwrap()[..] else { panic!() };
        assert_eq!(text["text"].as_str().unwrap().split(' ').count(), 3);
        for part in parts {
            let data =
                part["image_url"]["url"].as_str().unwrap().strip_prefix("data:image/jpeg;base64,");
            let jpeg = base64::engine::general_purpose::STANDARD.decode(data.unwrap()).unwrap();
            let frame_header = [0xFF, 0xC0, 0, 17, 8, 0, 16, 0, 40];
            assert!(jpeg.windows(frame_header.len()).any(|bytes| bytes == frame_header));
            images.insert(jpeg);
        }
    }
    assert_eq!(images.len(), 6);
}

#[test]
fn a_batch_counts_what_the_model_reads() {
    for (name, input, sizes, total) in [
        ("random", Input::Batch, vec![10; 3], 30),
        ("random-rerank", Input::Ranking, vec![5; 4], 30),
        ("random-rerank --no-reranker", Input::Ranking, vec![10; 3], 30),
    ] {
        let sample =
            first(1, &format!("{name} --input-len 10 --random-batch-size 3"), input).remove(0);
        let Prompt::Batch(texts) = &sample.prompt else { panic!("no batch: {sample:?}") };
        let counted: Vec<_> = texts.iter().map(|text| plain(text).split(' ').count()).collect();
        assert_eq!((counted, sample.lengths.input.0), (sizes, total));
        let flags = format!("{name} --input-len 20 --random-batch-size 3 --random-range-ratio 0.5");
        let (_, notes) = try_load(&flags, "", input, Wanted::Count(1)).unwrap();
        assert_eq!(notes, "Lengths in tokens: 30 to 90 of input.", "{name}");
    }
}

#[test]
fn whole_messages_keep_their_tools_and_limits() {
    let call = json!({"role": "assistant", "content": null, "tool_calls": [{"id": "1"}]});
    let said = json!([{"role": "user", "content": "hi"}, call, {"role": "tool", "content": "4", "tool_call_id": "1"}]);
    let row =
        json!({"messages": said, "tools": [{"type": "function"}], "max_tokens": 7, "top_p": 1});
    let file = format!("{row}\n{}", json!({"messages": said}));
    let (samples, notes) = all("EBChat --chat-template-kwargs {\"a\":1}", &file);
    assert_eq!((messages(&samples[0]), lengths(&samples)), (said, vec![(8, 7), (2, 12_288)]));
    let fields = json!({"tools": row["tools"], "chat_template_kwargs": {"a": 1}});
    assert_eq!(samples[0].fields.as_deref(), fields.as_object());
    assert!(notes.contains("not used: top_p."), "{notes}");
    let (samples, notes) = all("custom", &file);
    assert!(
        lengths(&samples).iter().all(|it| it.1 == 256) && notes.contains("--custom-output-len -1")
    );
}

#[test]
fn a_request_in_another_vendors_form_is_sent_in_the_chat_form() {
    let tool = json!({"type": "function", "function": {"name": "f", "parameters": {}}});
    let expected = json!([{"role": "system", "content": "Be brief"}, {"role": "tool", "tool_call_id": "a", "content": "4"}]);
    let anthropic = json!({"system": [{"type": "text", "text": "Be brief"}], "tools": [{"name": "f", "input_schema": {}}],
        "messages": [{"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": "4"}]}]});
    let gemini = json!({"systemInstruction": {"parts": [{"text": "Be brief"}]}, "tools": [{"functionDeclarations": [tool["function"]]}],
        "contents": [{"role": "user", "parts": [{"functionResponse": {"id": "a", "response": "4"}}]}]});
    for request in [&anthropic, &gemini] {
        let (samples, notes) = all("custom", &request.to_string());
        assert_eq!(messages(&samples[0]), expected);
        assert_eq!(samples[0].fields.as_deref(), json!({"tools": [tool]}).as_object());
        assert!(!notes.contains("not used"), "{notes}");

        let (samples, _) = all("mooncake_trace", &json!({"payload": request}).to_string());
        let step = &samples[0].script.as_ref().unwrap().steps[0];
        assert_eq!(
            (step.parts.len(), step.fields.as_deref()),
            (2, json!({"tools": [tool]}).as_object())
        );
    }
    let logged = json!({"url": "/v1/chat/completions", "body": anthropic});
    let (samples, _) = all("openai_batch --backend openai-chat", &logged.to_string());
    let Prompt::Recorded(body) = &samples[0].prompt else { panic!("{samples:?}") };
    assert_eq!(Some(&**body), json!({"tools": [tool], "messages": expected}).as_object());

    let by_id = r#"{"messages":[{"role":"user","content":[{"type":"input_file","file_id":"f"}]}]}"#;
    let error = try_load("custom", by_id, Input::Messages, Wanted::All).unwrap_err();
    assert!(error.contains("line 1: a message has a part of the type \"input_file\""), "{error}");
}

#[test]
fn speed_benchs_placeholder_is_never_a_question() {
    let text = "FULL BENCHMARK DATA SHOULD BE FETCHED FROM THE SOURCE USING SPECDEC_BENCH";
    for row in [json!({"turns": [text]}), json!({"messages": [{"role": "user", "content": text}]})]
    {
        for name in ["speed_bench", "hf"] {
            let error = try_load(name, &row.to_string(), Input::Messages, Wanted::All).unwrap_err();
            assert!(error.contains("line 1: the row holds SPEED-Bench's placeholder"), "{error}");
        }
    }
}

#[test]
fn a_total_under_prompts_or_a_trace_is_not_sent_and_a_note_names_its_line() {
    for (flags, file) in [
        (
            "custom --custom-output-len -1 --disable-shuffle",
            "prompt,output_tokens\na,10\nb,20\nTotal,30",
        ),
        (
            "azure_trace --no-self-timed",
            "TIMESTAMP,ContextTokens,GeneratedTokens\n0,1,10\n1,1,20\n,2,30",
        ),
    ] {
        let (samples, notes) = all(flags, file);
        assert_eq!(lengths(&samples), [(1, 10), (1, 20)]);
        assert!(notes.contains("sum up the table") && notes.contains("line 4"), "{notes}");
    }
}

#[test]
fn eb_rows_keep_their_order_unless_shuffled() {
    let row = |n| json!({"text": "a", "input_token_num": 5, "max_dec_len": n}).to_string();
    let file: String = (1..=20).map(row).collect();
    let in_order: Vec<_> = (1..=20).map(|n| (5, n)).collect();
    assert_eq!(lengths(&all("EB", &file).0), in_order);
    let mut shuffled = lengths(&all("EB --shuffle", &file).0);
    assert_ne!(shuffled, in_order);
    shuffled.sort_unstable();
    assert_eq!(shuffled, in_order);
}

#[test]
fn hf_rows_are_read_by_column_or_by_vllms_rules() {
    let (short, long) = ("x".repeat(16), "x".repeat(40));
    let row = json!({"turns": [long, "b"], "problem": short, "solution": long, "limit": 3, "answer": "1234",
        "question": short, "system_prompt": short, "output": long,
        "chat": [{"role": "user", "content": short}, {"role": "assistant", "content": long}]});
    for (flags, expected) in [
        ("", (4, 256)),
        ("--hf-prompt-column turns --hf-output-len 9", (10, 9)),
        ("--hf-output-column limit", (4, 3)),
        ("--hf-answer-column answer", (4, 1)),
        ("--hf-prompt-column chat", (4, 10)),
        ("--hf-name AI-MO/NuminaMath-CoT", (4, 10)),
        ("--hf-name mgoin/mlperf-inference-llama2-data", (8, 10)),
    ] {
        assert_eq!(
            lengths(&all(&format!("hf {flags}"), &row.to_string()).0),
            [expected],
            "{flags}"
        );
    }
}

#[test]
fn mooncake_rows_share_exactly_their_common_blocks() {
    let row = |time, input, hashes: &[u64]| {
        json!({"timestamp": time, "input_length": input, "output_length": 2, "hash_ids": hashes})
            .to_string()
    };
    let file =
        [row(100, 1100, &[1, 2, 3]), row(900, 600, &[7, 2]), row(300, 1200, &[1, 2, 4])].join("\n");
    let (samples, notes) = all("timed_trace --time-scale 4", &file);
    assert!(notes.contains("every 512 tokens") && notes.contains("milliseconds"), "{notes}");
    assert_eq!(due_millis(&samples), [0.0, 50.0, 200.0]);
    let texts: Vec<_> = samples.iter().map(words).collect();
    assert_eq!(texts.iter().map(Vec::len).collect::<Vec<_>>(), [1100, 1200, 600]);
    assert!(texts[0][..1024] == texts[1][..1024] && texts[0][1024..1030] != texts[1][1024..1030]);
    assert_ne!(texts[0][..6], texts[2][..6]);
    let repeated = |sample: &Sample| sample.prefix.filter(|p| p.is_repeat()).map(|p| p.repeated.0);
    assert_eq!(samples.iter().map(repeated).collect::<Vec<_>>(), [None, Some(1024), None]);
    assert_eq!(
        due_millis(&all("timed_trace --timed-trace-sec-multiplier 1", &file).0)[1],
        200_000.0
    );
    assert_eq!(lengths(&all("timed_trace --no-self-timed", &file).0)[1], (600, 2));
}

#[test]
fn an_azure_trace_gives_its_first_rows_on_its_own_clock() {
    let file = "TIMESTAMP,ContextTokens,GeneratedTokens\n2023-11-16 23:59:59.9000000,48,10\n\
        2023-11-17 00:00:00.1500000,31,8\n2023-11-17 00:00:09,5,1\n";
    let (samples, notes) = try_load("azure_trace", file, Input::Text, Wanted::Count(2)).unwrap();
    assert_eq!(
        (due_millis(&samples), lengths(&samples)),
        (vec![0.0, 250.0], vec![(48, 10), (31, 8)])
    );
    assert!(words(&samples[0]).len() == 48 && notes.contains("first 2 of the trace's 3"));
    assert_eq!(try_load("azure_trace", file, Input::Text, Wanted::Count(9)).unwrap().0.len(), 3);
}

#[test]
fn burstgpt_draws_or_replays_its_answered_gpt4_rows() {
    let file = "Timestamp,Model,Request tokens,Response tokens,Total tokens,Log Type\n\
        5,ChatGPT,1,1,2,API log\n45,GPT-4,20,3,23,API log\n46,GPT-4,9,0,9,API log\n48,GPT-4,30,4,34,API log\n";
    let drawn = try_load("burstgpt", file, Input::Text, Wanted::Count(9)).unwrap().0;
    assert_eq!(
        (drawn.len(), HashSet::from_iter(lengths(&drawn))),
        (9, HashSet::from([(20, 3), (30, 4)]))
    );
    assert_eq!(due_millis(&all("burstgpt --self-timed --time-scale 2", file).0), [0.0, 1500.0]);
}

fn drawn(flags: &str) -> (Vec<(u64, u64)>, String) {
    let loaded = try_load(&format!("random {flags}"), "", Input::Messages, Wanted::Count(4000));
    loaded.map(|(samples, notes)| (lengths(&samples), notes)).unwrap()
}

#[test]
fn pairs_stay_together_and_come_by_their_weights() {
    let (all, notes) = drawn("--seq-dist 5,50:3;40,4:1 --random-prefix-len 2 --input-len 9");
    let share = |pair| all.iter().filter(|own| **own == pair).count() as f64 / 4000.0;
    assert!((share((7, 50)) - 0.75).abs() < 0.03 && share((7, 50)) + share((42, 4)) > 0.9999);
    assert!(notes.contains("7 to 42 of input, 4 to 50 of output"), "{notes}");
    assert!(notes.contains("5 in and 50 out for 75%; 40 in and 4 out for 25%"), "{notes}");
    assert!(notes.contains("no effect: --input-len."), "{notes}");
}

#[test]
fn drawn_lengths_have_their_mean_and_deviation_within_bounded_tails() {
    let (all, notes) = drawn("--sequence-distribution 100|10,200|100|lognormal");
    let figures = |mut values: Vec<u64>| {
        values.sort_unstable();
        let mean = values.iter().sum::<u64>() as f64 / 4000.0;
        let variance = values.iter().map(|it| (*it as f64 - mean).powi(2)).sum::<f64>() / 4000.0;
        [mean, variance.sqrt(), values[2000] as f64, values[0] as f64, values[3999] as f64]
    };
    let (inputs, outputs) = all.iter().copied().unzip();
    let expected = [[100.0, 10.0, 100.0, 70.0, 130.0], [200.0, 100.0, 179.0, 43.0, 738.0]];
    for (got, expected) in [figures(inputs), figures(outputs)].into_iter().zip(expected) {
        assert!(got.iter().zip(expected).all(|(a, b)| (a / b - 1.0).abs() < 0.05), "{got:?}");
    }
    assert!(notes.contains("70 to 130 of input, 43 to 738 of output"), "{notes}");
    assert_eq!(drawn("--isl 9 --isl-stddev 20 --osl 3").0, drawn("--seq-dist 9|20,3").0);
}

#[test]
fn each_turn_draws_a_pair_of_its_own() {
    let later = |flags: &str| -> HashSet<_> {
        let flags = format!("random --multi-turn --seq-dist 5,6;7,8 {flags}");
        let turns = first(20, &flags, Input::Messages).into_iter().flat_map(|it| it.later_turns);
        turns.map(|turn| (turn.lengths.input.0, turn.lengths.output.0)).collect()
    };
    assert_eq!(later(""), [(5, 6), (7, 8)].into());
    assert_eq!(later("--per-turn-input-len 2"), [(2, 6), (2, 8)].into());
}

#[test]
fn generated_clips_have_their_length_and_differ_throughout() {
    let wav = |sample: Sample| match sample.prompt {
        Prompt::Audio(clip) => clip.wav,
        other => panic!("no audio: {other:?}"),
    };
    let clips = first(3, "random-audio --random-audio-len-sec 0.25", Input::Audio);
    let clips: Vec<_> = clips.into_iter().map(wav).collect();
    assert!(clips.iter().all(|wav| hound::WavReader::new(&wav[..]).unwrap().duration() == 4000));
    let blocks: HashSet<_> = clips.iter().flat_map(|wav| wav[44..].chunks(100)).collect();
    assert_eq!(blocks.len(), 3 * 80);
}
