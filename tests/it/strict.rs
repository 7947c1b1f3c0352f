//! Servers that refuse fields which they do not know.

use serde_json::{Value, json};

use crate::support::script::{Server, good, whole};
use crate::support::{Client, run};

const GEMINI: &str = "https://generativelanguage.googleapis.com/v1beta/openai";
const MISTRAL: &str = "https://api.mistral.ai/v1";
const OPENAI: &str = "https://api.openai.com/v1";
const LENIENT: &str = "http://127.0.0.1:8000";

/// The request body that a dry run shows. A dry run sends nothing, so `url` is never contacted.
fn body_for(url: &str, flags: &str) -> Value {
    let words =
        format!("run --dry-run --base-url {url} --model m --input-len 4 --num-prompts 1 {flags}");
    let ran = Client::new(&words).finish();
    let line = ran.assert_status(0).stdout.lines().find(|line| line.starts_with('{'));
    serde_json::from_str(line.unwrap()).unwrap()
}

/// The body's top-level keys, in order and joined by spaces.
fn fields_for(url: &str, flags: &str) -> String {
    body_for(url, flags).as_object().unwrap().keys().cloned().collect::<Vec<_>>().join(" ")
}

#[test]
fn gemini_gets_only_the_fields_of_openais_api() {
    assert_eq!(
        fields_for(GEMINI, "--backend openai-chat"),
        "model messages max_completion_tokens stream stream_options"
    );
}

#[test]
fn mistral_gets_max_tokens_and_no_stream_options_unless_asked() {
    assert_eq!(fields_for(MISTRAL, "--backend openai-chat"), "model messages max_tokens stream");
    let asked = "--max-tokens-field max_completion_tokens --extra-body.stream_options.a 1";
    assert_eq!(
        fields_for(MISTRAL, &format!("--backend openai-chat {asked}")),
        "model messages max_completion_tokens stream stream_options"
    );
}

#[test]
fn no_strict_server_is_asked_to_truncate() {
    for (url, flags) in [(OPENAI, ""), (MISTRAL, ""), (GEMINI, ""), (LENIENT, "--no-ignore-eos")] {
        assert_eq!(fields_for(url, &format!("--backend openai-embeddings {flags}")), "model input");
    }
}

#[test]
fn openais_speech_gets_a_voice() {
    let voice = |url, flags| {
        body_for(url, &format!("--backend openai-audio-speech {flags}"))["voice"].clone()
    };
    let voices = [voice(OPENAI, ""), voice(OPENAI, "--extra-body.voice ash"), voice(LENIENT, "")];
    assert_eq!(json!(voices), json!(["alloy", "ash", null]));
}

#[test]
fn the_ready_check_asks_for_as_much_as_the_responses_api_demands() {
    let server = Server::start(|seen| match seen.body["max_tokens"].as_u64() {
        Some(16..) => good(),
        _ => whole(400, r#"{"error":{"code":"integer_below_min_value"}}"#),
    });
    run(&server.url, "--num-prompts 1 --random-output-len 16 --ready-check-timeout-sec 5")
        .assert_counts(1, 0);
}

#[test]
fn with_no_ignore_eos_only_what_was_asked_for_or_is_needed_to_measure_is_sent() {
    for (flags, fields) in [
        ("", "model prompt max_tokens stream stream_options"),
        (
            "--logprobs 2 --repetition-penalty 1.5",
            "model prompt max_tokens logprobs stream stream_options repetition_penalty",
        ),
        ("--backend vllm-rerank", "model query documents"),
        ("--backend openai-chat-omni", "model messages max_tokens stream stream_options"),
    ] {
        assert_eq!(fields_for(LENIENT, &format!("--no-ignore-eos {flags}")), fields);
    }
    let settings = |backend, group: &str| {
        body_for(LENIENT, &format!("--no-ignore-eos --output-len 9 --top-k 2 --backend {backend}"))
            [group]
            .clone()
    };
    assert_eq!(settings("sglang", "sampling_params"), json!({"max_new_tokens": 9, "top_k": 2}));
    assert_eq!(
        settings("tgi", "parameters"),
        json!({"max_new_tokens": 9, "details": true, "top_k": 2})
    );
}

/// The status and the body with which a server refuses `fields`. `shape`, from 0 to 8, chooses one
/// of the forms that servers use. Shapes 7 and 8 name only the first field.
fn refusal(shape: usize, fields: &[&String]) -> (u16, Value) {
    let each =
        |form: &dyn Fn(&str) -> String| fields.iter().map(|name| form(name)).collect::<Vec<_>>();
    let forbidden = |name| json!({"type": "extra_forbidden", "loc": ["body", name], "msg": "Extra inputs are not permitted", "input": "seed ".repeat(150)});
    let detail: Vec<_> = fields.iter().map(forbidden).collect();
    let quoted = each(&|name| format!("'{name}'")).join(", ");
    let unknown = each(&|name| {
        format!("Invalid JSON payload received. Unknown name \"{name}\": Cannot find field.")
    });
    match shape {
        0 => (422, json!({"detail": format!("Unexpected fields in the request: {{{quoted}}}")})),
        1 => (422, json!({"detail": detail})),
        2 => (422, json!({"object": "error", "message": {"detail": detail}, "param": null})),
        3 => (
            400,
            json!({"object": "error", "message": json!(detail).to_string().replace('"', "'")}),
        ),
        4 => (
            400,
            json!([{"error": {"code": 400, "message": unknown.join("\n"), "status": "INVALID_ARGUMENT"}}]),
        ),
        5 => (
            400,
            json!({"error": {"message": format!("Unrecognized request arguments supplied: {}", each(&str::to_owned).join(", "))}}),
        ),
        6 => (
            400,
            json!({"errors": fields.iter().map(|name| json!({"message": "Unknown parameter", "param": name})).collect::<Vec<_>>()}),
        ),
        7 => (
            400,
            json!({"error": {"message": format!("Unknown parameter: '{}'.", fields[0]), "param": fields[0]}}),
        ),
        _ => (
            422,
            json!(format!(
                "unknown field `{}`, expected one of `model`, `stream`, `max_tokens`",
                fields[0]
            )),
        ),
    }
}

/// Runs against a server that refuses the fields in `refused`, and again with the flags that the
/// first run advised. The second request must be accepted, which the server shows by status 418.
fn assert_advice_works(shape: usize, flags: &str, refused: &'static str) {
    let server = Server::start(move |seen| {
        let body = seen.body.as_object().unwrap();
        let groups =
            ["parameters", "options", "sampling_params"].map(|group| body.get(group)?.as_object());
        let names = body.keys().chain(groups.into_iter().flatten().flat_map(|group| group.keys()));
        match &names.filter(|name| refused.split(' ').any(|one| one == *name)).collect::<Vec<_>>()[..]
        {
            [] => whole(418, "accepted"),
            fields => {
                let (status, body) = refusal(shape, fields);
                whole(status, &body.to_string())
            }
        }
    });
    let first = run(&server.url, &format!("--num-prompts 1 {flags}"));
    let advice =
        first.stdout.lines().find_map(|line| line.trim().strip_prefix("Try ")?.strip_suffix('.'));
    let advice = advice.unwrap_or_else(|| panic!("no advice in {}{}", first.stdout, first.stderr));
    let second = run(&server.url, &format!("--num-prompts 1 {flags} {advice}"));
    assert!(
        second.stdout.contains("status 418"),
        "{shape} {advice}: {}{}",
        second.stdout,
        second.stderr
    );
    let sent = server.seen().pop().unwrap().body;
    assert!(refused.contains("max_") || sent.to_string().contains(":4"), "no limit in {sent}");
}

#[test]
fn the_advised_flags_fix_a_refusal_of_any_usual_shape() {
    for shape in 0..9 {
        assert_advice_works(shape, "", "ignore_eos repetition_penalty logprobs");
        assert_advice_works(shape, "--backend openai-chat", "ignore_eos stream_options");
        assert_advice_works(shape, "--backend openai-chat", "ignore_eos max_tokens");
    }
    for shape in 0..7 {
        let flags = "--backend openai-chat --max-tokens-field max_completion_tokens --top-k 3 --extra-body.mine 1 --extra-body.ignore_eos true";
        assert_advice_works(
            shape,
            flags,
            "max_completion_tokens stream_options ignore_eos top_k mine",
        );
    }
}

#[test]
fn the_advised_flags_fix_a_refusal_in_any_dialect() {
    for (flags, refused) in [
        ("--repetition-penalty 1.5 --logprobs 1", "repetition_penalty logprobs"),
        ("--backend openai-chat", "stream stream_options"),
        ("--backend openai-responses", "store ignore_eos"),
        ("--backend openai-responses", "max_output_tokens"),
        ("--backend anthropic --top-k 1", "top_k"),
        ("--backend ollama --min-p 0.1", "min_p"),
        ("--backend llama.cpp", "ignore_eos"),
        ("--backend sglang", "ignore_eos temperature"),
        ("--backend tgi", "best_of details"),
        ("--backend tensorrt-llm", "accumulate_tokens end_id"),
    ] {
        assert_advice_works(1, flags, refused);
    }
}

#[test]
fn a_ready_check_that_is_refused_gives_the_advice_too() {
    let server = Server::start(|_| {
        whole(422, r#"{"detail":"Unexpected keys in the request: {'ignore_eos'}"}"#)
    });
    run(&server.url, "--ready-check-timeout-sec 0.1")
        .assert_status(1)
        .assert_says("Try --no-ignore-eos.");
}
