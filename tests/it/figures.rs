//! Figures that only some runs have, such as decode speed, prefix reuse and audio latencies.

use crate::support::script::{END, HEAD, Server, Step, event, send};
use crate::support::{Client, Mock, run};

/// A chat event whose usage counts `tokens` output tokens so far.
fn chat_event(delta: &str, tokens: u32) -> Step {
    event(&format!(
        r#"{{"choices":[{{"delta":{delta}}}],"usage":{{"completion_tokens":{tokens}}}}}"#
    ))
}

#[test]
fn decode_speed_leaves_out_the_first_event_and_counts_hidden_tokens() {
    let server = Server::start(|_| {
        let (first, hidden) = (chat_event(r#"{"content":"a"}"#, 10), chat_event("{}", 15));
        vec![
            send(HEAD),
            first,
            Step::Wait(50),
            hidden,
            Step::Wait(50),
            chat_event("{}", 20),
            event("[DONE]"),
            send(END),
        ]
    });
    let ran =
        run(&server.url, "--backend openai-chat --num-prompts 1 --percentile-metrics decode_speed");
    let record = &ran.assert_counts(1, 0).records()[0];
    let decoding =
        (record["e2el_ns"].as_f64().unwrap() - record["ttft_ns"].as_f64().unwrap()) / 1e9;
    assert_eq!(record["token_events"], 3);
    assert!((ran.number("mean_decode_speed") * decoding - 10.0).abs() < 1e-4);
    ran.assert_says("Median Decode Speed (tok/s):");
}

#[test]
fn timings_that_the_server_reports_reach_the_result() {
    let server = Server::start(|_| {
        let timed =
            r#"{"choices":[],"metrics":{"queue_time_ms":7.0,"time_to_first_token_ms":12.5}}"#;
        vec![
            send(HEAD),
            chat_event(r#"{"content":"a"}"#, 1),
            event(timed),
            event("[DONE]"),
            send(END),
        ]
    });
    let ran = run(&server.url, "--backend openai-chat --num-prompts 2");
    assert_eq!(
        [ran.number("median_server_queue_time_ms"), ran.number("server_queue_times/1")],
        [7.0, 0.007]
    );
    assert_eq!([ran.number("median_server_ttft_ms"), ran.number("server_ttfts/1")], [19.5, 0.0125]);
    ran.assert_says("Median Server TTFT (ms):");
}

#[test]
fn first_and_repeated_uses_of_a_prefix_have_separate_figures() {
    let mock = Mock::instant("");
    let lengths = "--prefix-repetition-prefix-len 30 --prefix-repetition-suffix-len 10 --prefix-repetition-output-len 2";
    let flags = format!(
        "--dataset-name prefix_repetition --prefix-repetition-num-prefixes 2 --num-prompts 10 {lengths}"
    );
    let ran = Client::new(&format!(
        "run --base-url {} --save-result --result-filename result.json {flags}",
        mock.url
    ))
    .finish();
    assert_eq!([ran.number("prefix_share"), ran.number("repeated_prefix_share")], [0.75, 0.6]);
    assert_eq!(
        [0, 1].map(|nth| ran.number(&format!("per_prefix_use/{nth}/completed"))),
        [2.0, 8.0]
    );
    assert_eq!(
        ran.number("median_ttft_repeated_prefix_ms"),
        ran.number("per_prefix_use/1/median_ttft_ms")
    );
}

#[test]
fn embeddings_have_inputs_and_latencies_but_no_tokens() {
    let mock = Mock::instant("");
    let ran = run(&mock.url, "--backend openai-embeddings --num-prompts 5 --random-batch-size 3");
    ran.assert_counts(5, 0).assert_says("Input throughput (inputs/s):");
    assert_eq!(
        [ran.number("total_input_sequences"), ran.number("total_input_tokens")],
        [15.0, 120.0]
    );
    assert!(ran.number("mean_e2el_ms") > 0.0 && ran.result.get("total_output_tokens").is_none());
    assert!(!ran.stdout.contains("TTFT"));
}

#[test]
fn raw_speech_has_a_first_packet_a_duration_and_an_underrun() {
    let server = Server::start(|_| {
        let tenth_of_a_second = Step::Send([&b"12c0\r\n"[..], &[0; 4800], b"\r\n"].concat());
        let head = send(
            "HTTP/1.1 200 OK\r\ncontent-type: audio/pcm\r\ntransfer-encoding: chunked\r\n\r\n",
        );
        vec![
            head,
            Step::Wait(100),
            tenth_of_a_second.clone(),
            Step::Wait(400),
            tenth_of_a_second,
            send(END),
        ]
    });
    let ran = run(&server.url, "--backend openai-audio-speech --num-prompts 1");
    let (ttfp, e2el) =
        (ran.assert_counts(1, 0).number("mean_audio_ttfp_ms"), ran.number("mean_e2el_ms"));
    assert_eq!(
        [ran.number("mean_audio_duration_s"), ran.number("total_audio_frames")],
        [0.2, 4800.0]
    );
    assert!(ttfp >= 100.0 && e2el >= 500.0 && ran.number("mean_audio_underrun_s") > 0.2);
    assert!((ran.number("mean_audio_rtf") - e2el / 200.0).abs() < 1e-6);
    ran.assert_says("Mean AUDIO_TTFP (ms):").assert_says("Mean AUDIO_RTF:");
}

#[test]
fn a_reply_without_the_audio_that_was_asked_for_fails() {
    let server = Server::start(|_| {
        vec![send(HEAD), chat_event(r#"{"content":"a"}"#, 1), event("[DONE]"), send(END)]
    });
    let omni = |modalities| {
        run(
            &server.url,
            &format!(
                "--backend openai-chat-omni --num-prompts 1 --extra-body.modalities+ {modalities}"
            ),
        )
    };
    omni("text").assert_counts(1, 0);
    omni("text,audio").assert_counts(0, 1).assert_says("audio");
}

#[test]
fn reasoning_that_is_never_streamed_is_left_out_of_decode_speed_and_of_the_history() {
    let server = Server::start(|_| {
        let token = event(r#"{"choices":[{"delta":{"content":"a"}}]}"#);
        let usage = r#"{"choices":[],"usage":{"completion_tokens":92,"completion_tokens_details":{"reasoning_tokens":90}}}"#;
        vec![
            send(HEAD),
            token.clone(),
            Step::Wait(50),
            token,
            event(usage),
            event("[DONE]"),
            send(END),
        ]
    });
    let ran = run(
        &server.url,
        "--backend openai-chat --num-prompts 1 --multi-turn --multi-turn-num-turns 2",
    );
    let [first, second] = &ran.assert_says("never streamed").records()[..] else {
        panic!("{ran:?}")
    };
    let decoded =
        first["decode_speed"].as_f64().unwrap() * first["itl_ns"][0].as_f64().unwrap() / 1e9;
    assert!((decoded - 1.0).abs() < 1e-6, "{decoded}");
    assert_eq!(second["prefix_tokens"], 8 + 2);
}

#[test]
fn a_traces_prefix_share_is_what_its_rows_have_in_common() {
    let mock = Mock::instant("");
    let client = Client::against(&mock.url, "--dataset-name timed_trace --dataset-path trace");
    let rows = ["1,2,3,4", "1,2,5,6", "7,8,9,10", "1,2,5,11"];
    let row = |hashes| {
        format!(r#"{{"timestamp":0,"input_length":64,"output_length":1,"hash_ids":[{hashes}]}}"#)
    };
    std::fs::write(client.folder.path().join("trace"), rows.map(row).join("\n")).unwrap();
    let ran = client.finish();
    assert_eq!(
        [ran.number("prefix_share"), ran.number("repeated_prefix_share")],
        [8.0 / 16.0, 5.0 / 16.0]
    );
}
