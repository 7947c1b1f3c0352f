//! The request bodies that the dialects write.

use std::sync::Arc;

use serde_json::{Map, Value, json};

use crate::protocol::prompt::{BodyContent, Clip, Input, Message, Prompt, Text};
use crate::protocol::{ALL_SAMPLING, BodyOptions, Choices, DIALECTS, Dialect, Unusable, form};
use crate::record::{ReplyKind, Tokens};
use crate::wire::request::{Body, HeadTemplate};

fn map(value: Value) -> Map<String, Value> {
    value.as_object().unwrap().clone()
}

fn text_of(backend: &str, options: &BodyOptions, prompt: &Prompt, row: Value) -> String {
    let mut body = Body::default();
    let ask = BodyContent { model: "m", prompt, limit: Tokens(9), fields: row.as_object() };
    dialect(backend).write_body(&mut body, options, &ask);
    let head = HeadTemplate::new(&http::Method::POST, "/", &Default::default());
    let request = String::from_utf8(head.render(None, &body).to_vec()).unwrap();
    request.split_once("\r\n\r\n").unwrap().1.to_owned()
}

fn body(backend: &str, options: &BodyOptions, prompt: &Prompt, row: Value) -> Value {
    let text = text_of(backend, options, prompt, row);
    let body: Value = serde_json::from_str(&text).unwrap();
    assert_eq!(body.to_string().len(), text.len(), "a key is repeated in {text}");
    body
}

/// Finds the dialect for a backend's name, which may be followed by a space and a path.
fn dialect(backend: &str) -> &'static Dialect {
    let (name, path) = backend.split_once(' ').unwrap_or((backend, ""));
    Dialect::named(name).unwrap().at(path).unwrap()
}

fn plain() -> Prompt {
    Prompt::Text(Text::new("p"))
}

#[test]
fn a_body_says_how_many_choices_it_asks_for() {
    for (backend, overrides, row, withheld, choices) in [
        ("openai-chat", json!({"n": 2}), Value::Null, "", 2),
        ("openai", json!({"n": 2}), json!({"n": 3}), "", 3),
        ("openai", json!({"n": 2}), Value::Null, "n", 1),
        ("llama.cpp", json!({"n_cmpl": 2}), Value::Null, "", 2),
        ("sglang", json!({"sampling_params": {"n": 2}}), Value::Null, "", 2),
        ("sglang", json!({"n": 2}), Value::Null, "", 1),
        ("anthropic", json!({"n": 2}), Value::Null, "", 1),
        ("openai-embeddings", json!({"input": ["a", "b"]}), Value::Null, "", 2),
        ("openai-embeddings", json!({"input": [1, 2]}), Value::Null, "", 1),
        ("vllm-rerank", json!({"documents": ["a", "b", "c"], "top_n": 0}), Value::Null, "", 3),
        ("vllm-rerank", json!({"documents": ["a", "b", "c"]}), json!({"top_n": 2}), "", 2),
        ("vllm-rerank", json!({"top_n": 5}), Value::Null, "", 1),
    ] {
        let (overrides, withheld) = (map(overrides), vec![withheld.into()]);
        let options = BodyOptions { overrides, withheld, ..BodyOptions::default() };
        let ask =
            BodyContent { model: "m", prompt: &plain(), limit: Tokens(9), fields: row.as_object() };
        let asked = dialect(backend).write_body(&mut Body::default(), &options, &ask);
        assert_eq!(asked, Choices(choices), "{backend}");
    }
}

#[test]
fn each_dialect_writes_its_own_body() {
    let options = BodyOptions { ignore_eos: true, ..Default::default() };
    let said = json!([{"role": "user", "content": "p"}]);
    for (backend, expected) in [
        (
            "openai-responses",
            json!({"model": "m", "input": "p", "max_output_tokens": 9, "stream": true, "store": false, "ignore_eos": true}),
        ),
        ("anthropic", json!({"model": "m", "messages": said, "max_tokens": 9, "stream": true})),
        (
            "ollama",
            json!({"model": "m", "messages": said, "options": {"num_predict": 9}, "stream": true}),
        ),
        ("llama.cpp", json!({"prompt": "p", "n_predict": 9, "stream": true, "ignore_eos": true})),
        (
            "sglang",
            json!({"text": "p", "sampling_params": {"temperature": 0.0, "max_new_tokens": 9, "ignore_eos": true}, "stream": true}),
        ),
        (
            "tgi",
            json!({"inputs": "p", "parameters": {"best_of": 1, "max_new_tokens": 9, "do_sample": true, "temperature": 0.01, "top_p": 0.99, "details": true}}),
        ),
        (
            "tensorrt-llm",
            json!({
                "accumulate_tokens": true, "text_input": "p", "temperature": 0.0, "top_p": 1.0, "max_tokens": 9,
                "exclude_input_in_output": true, "min_length": 9, "min_tokens": 9, "end_id": -1, "stream": true,
                "sampling_param_max_tokens": 9, "sampling_param_exclude_input_from_output": true,
                "return_finish_reason": true, "streaming": true,
            }),
        ),
        (
            "deepspeed-mii",
            json!({"model": "m", "prompt": "p", "max_tokens": 9, "temperature": 0.01, "top_p": 1.0}),
        ),
        (
            "deepspeed-mii /generate",
            json!({"prompt": "p", "max_tokens": 9, "temperature": 0.01, "top_p": 1.0}),
        ),
        (
            "deepspeed-mii /mii/name",
            json!({"prompts": ["p"], "max_new_tokens": 9, "temperature": 0.01, "top_p": 1.0, "ignore_eos": true}),
        ),
        (
            "tensorrt-llm /v2/models/tensorrt_llm/generate_stream",
            json!({
                "text_input": "p", "sampling_param_temperature": 0.0, "sampling_param_max_tokens": 9,
                "sampling_param_exclude_input_from_output": true, "return_finish_reason": true, "streaming": true,
            }),
        ),
        ("openai-embeddings", json!({"model": "m", "input": "p", "truncate_prompt_tokens": -1})),
        (
            "openai-audio-speech",
            json!({"model": "m", "input": "p", "stream": true, "stream_format": "audio", "response_format": "pcm"}),
        ),
    ] {
        assert_eq!(body(backend, &options, &plain(), Value::Null), expected, "{backend}");
    }
    let batch = Prompt::Batch(["q", "a", "b"].map(Text::new).into());
    let [embed, rank] =
        ["openai-embeddings", "vllm-rerank"].map(|name| body(name, &options, &batch, Value::Null));
    assert_eq!(
        json!([embed["input"], rank["query"], rank["documents"]]),
        json!([["q", "a", "b"], "q", ["a", "b"]])
    );
}

#[test]
fn a_sampling_flag_is_either_sent_or_named_as_unusable() {
    for dialect in DIALECTS {
        for key in ALL_SAMPLING {
            let options = BodyOptions { sampling: map(json!({*key: 0.375})), ..Default::default() };
            match &dialect.unusable_flags(&options)[..] {
                [] => assert!(
                    body(dialect.names[0], &options, &plain(), Value::Null)
                        .to_string()
                        .contains("0.375")
                ),
                flags => assert_eq!(flags, [Unusable::Sampling(key.replace('_', "-"))]),
            }
        }
    }
    let options = BodyOptions {
        sampling: map(json!({"min_p": 0.1, "top_k": 2})),
        logprobs: Some(1),
        whole_replies: true,
        ..Default::default()
    };
    assert_eq!(
        dialect("tgi").unusable_flags(&options),
        [Unusable::Sampling("min-p".to_owned()), Unusable::Logprobs, Unusable::NonStreaming]
    );
    assert!(dialect("openai").unusable_flags(&options).is_empty());
}

#[test]
fn the_row_beats_the_extra_body_which_beats_the_flags_one_setting_at_a_time() {
    let options = BodyOptions {
        sampling: map(json!({"temperature": 1, "top_k": 1, "repetition_penalty": 1})),
        overrides: map(json!({"options": {"temperature": 2, "top_k": 2}, "keep_alive": 5})),
        ..Default::default()
    };
    let sent = body("ollama", &options, &plain(), json!({"temperature": 3, "stop": "x"}));
    assert_eq!(
        sent["options"],
        json!({"num_predict": 9, "temperature": 3, "top_k": 2, "repeat_penalty": 1, "stop": ["x"]})
    );
    assert_eq!(sent["keep_alive"], 5);
    let overrides = map(json!({"options": {"num_predict": 7}}));
    assert_eq!(BodyOptions { overrides, ..options }.fixed_limit(), Some(Tokens(7)));
}

#[test]
fn messages_tools_and_images_are_converted() {
    let url = "data:image/png;base64,QUJD";
    let whole = [
        json!({"role": "user", "content": [{"type": "text", "text": "look"}, {"type": "image_url", "image_url": {"url": url}}]}),
        json!({"role": "assistant", "content": null, "tool_calls": [{"id": "c", "type": "function", "function": {"name": "f", "arguments": "{\"x\":1}"}}]}),
        json!({"role": "tool", "tool_call_id": "c", "content": "2"}),
    ];
    let system = Message::Text { role: "system", text: Text::new("be brief") };
    let rest = whole.iter().cloned().map(|message| Message::Json(Arc::new(message)));
    let prompt = Prompt::Messages(std::iter::once(system).chain(rest).collect());
    let schema = json!({"type": "object"});
    let tools = json!([{"type": "function", "function": {"name": "f", "parameters": schema}}]);
    let row = json!({"tools": tools, "tool_choice": {"type": "function", "function": {"name": "f"}}, "unknown": 1});
    let system = json!({"role": "system", "content": "be brief"});
    for (backend, expected) in [
        (
            "openai-chat",
            json!({"messages": [system, whole[0], whole[1], whole[2]], "tools": tools}),
        ),
        (
            "openai-responses",
            json!({
                "input": [
                    system,
                    {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "look"}, {"type": "input_image", "image_url": url, "detail": "auto"}]},
                    {"type": "function_call", "call_id": "c", "name": "f", "arguments": "{\"x\":1}"},
                    {"type": "function_call_output", "call_id": "c", "output": "2"},
                ],
                "tools": [{"type": "function", "name": "f", "parameters": schema}],
                "tool_choice": {"type": "function", "name": "f"},
            }),
        ),
        (
            "anthropic",
            json!({
                "system": [{"type": "text", "text": "be brief"}],
                "messages": [
                    {"role": "user", "content": [{"type": "text", "text": "look"}, {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "QUJD"}}]},
                    {"role": "assistant", "content": [{"type": "tool_use", "id": "c", "name": "f", "input": {"x": 1}}]},
                    {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "c", "content": [{"type": "text", "text": "2"}]}]},
                ],
                "tools": [{"name": "f", "input_schema": schema}],
                "tool_choice": {"type": "tool", "name": "f"},
            }),
        ),
        (
            "ollama",
            json!({
                "messages": [
                    system,
                    {"role": "user", "content": "look", "images": ["QUJD"]},
                    {"role": "assistant", "content": "", "tool_calls": [{"id": "c", "function": {"name": "f", "arguments": {"x": 1}}}]},
                    whole[2],
                ],
                "tools": tools,
            }),
        ),
    ] {
        let sent = body(backend, &BodyOptions::default(), &prompt, row.clone());
        assert_eq!(sent["unknown"], 1);
        map(expected).iter().for_each(|(key, value)| assert_eq!(&sent[key], value, "{backend}"));
    }
}

#[test]
fn the_path_selects_among_a_backends_endpoints() {
    for (backend, path, expected) in [
        ("vllm", "/v1/chat/completions", Ok(("openai-chat", "chat/completions"))),
        ("openai-chat-omni", "/v1/chat/completions", Ok(("openai-chat-omni", "chat/completions"))),
        ("ollama", "/api/generate/", Ok(("ollama", "api/generate"))),
        ("tgi", "/generate", Ok(("tgi", "generate"))),
        ("tensorrt-llm", "/v2/models/x/generate_stream", Ok(("tensorrt-llm", "generate_stream"))),
        ("deepspeed-mii", "/generate", Ok(("deepspeed-mii", "generate"))),
        ("anthropic", "/my-responses", Ok(("anthropic", "messages"))),
        ("anthropic", "/v1/responses", Err("messages")),
    ] {
        let spoken = Dialect::named(backend).unwrap().at(path);
        assert_eq!(spoken.map(|dialect| (dialect.names[0], dialect.path_suffix)), expected);
    }
}

#[test]
fn every_dialect_sets_its_own_name_and_endpoint() {
    for &dialect in DIALECTS {
        assert!(std::ptr::eq(Dialect::named(dialect.names[0]).unwrap(), dialect));
        assert!(dialect.endpoint.starts_with('/'), "{:?}", dialect.names);
        assert!(std::ptr::eq(dialect.at(dialect.endpoint).unwrap(), dialect));
    }
}

#[test]
fn a_limit_of_zero_is_left_out_unless_the_api_needs_one() {
    let options = BodyOptions { ignore_eos: true, ..BodyOptions::default() };
    let head = HeadTemplate::new(&http::Method::POST, "/", &Default::default());
    let all = DIALECTS.iter().flat_map(|dialect| dialect.family());
    for dialect in
        all.filter(|dialect| dialect.output == ReplyKind::Text && dialect.input != Input::Audio)
    {
        let mut body = Body::default();
        let ask = BodyContent { model: "m", prompt: &plain(), limit: Tokens::ZERO, fields: None };
        dialect.write_body(&mut body, &options, &ask);
        let text = String::from_utf8(head.render(None, &body).to_vec()).unwrap();
        let needs_one = ["anthropic", "sglang", "/v2/models"]
            .iter()
            .any(|it| dialect.names.contains(it) || dialect.endpoint.starts_with(it));
        let names_one = ["max_", "_predict"].iter().any(|name| text.contains(name));
        assert_eq!((names_one, text.contains(":4096")), (needs_one, needs_one), "{text}");
        assert!(!text.contains(r#""ignore_eos":true"#) && !text.contains("min_tokens"), "{text}");
    }
}

#[test]
fn a_transcription_is_a_form_with_the_users_fields_and_the_file() {
    let length = crate::record::ClipLength::nearest(crate::record::Nanos::from_secs(1));
    let clip = Prompt::Audio(Clip { wav: "RIFF".into(), length });
    let overrides = map(json!({"language": "de", "a\"b": [1, "x"], "none": null}));
    let options = BodyOptions { overrides, ..BodyOptions::default() };
    let delimiter = format!("--{}", form::CONTENT_TYPE.split_once('=').unwrap().1);
    let form = text_of("openai-audio", &options, &clip, Value::Null);
    let parts: Vec<_> = form
        .split(&delimiter)
        .map(|it| it.replace("\r\nContent-Disposition: form-data; name=", ""))
        .collect();
    let field = |(name, value)| format!("\"{name}\"\r\n\r\n{value}\r\n");
    let fields = [
        ("model", "m"),
        ("stream", "true"),
        ("max_completion_tokens", "9"),
        ("stream_include_usage", "true"),
        ("stream_continuous_usage_stats", "true"),
        ("language", "de"),
        ("a%22b[]", "1"),
        ("a%22b[]", "x"),
    ];
    assert_eq!(parts[1..9], fields.map(field));
    let file = "\"file\"; filename=\"audio.wav\"\r\nContent-Type: audio/wav\r\n\r\nRIFF\r\n";
    assert_eq!([&parts[..1], &parts[9..]].concat(), ["", file, "--\r\n"]);
}

#[test]
fn a_row_turns_ignore_eos_off_only_where_the_api_has_it() {
    let options = BodyOptions { ignore_eos: true, ..BodyOptions::default() };
    for (backend, sent) in [("openai-chat", json!(false)), ("anthropic", Value::Null)] {
        assert_eq!(
            body(backend, &options, &plain(), json!({"ignore_eos": false}))["ignore_eos"],
            sent
        );
    }
}

#[test]
fn a_part_keeps_its_cache_mark_for_anthropic() {
    let content = json!([{"type": "text", "text": "a"}, {"type": "text", "text": "b", "cache_control": {"type": "ephemeral"}}]);
    let message = Message::Json(json!({"role": "user", "content": content}).into());
    let sent =
        body("anthropic", &BodyOptions::default(), &Prompt::Messages(vec![message]), Value::Null);
    assert_eq!(sent["messages"][0]["content"], content);
}
