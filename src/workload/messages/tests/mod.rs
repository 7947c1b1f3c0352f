use serde_json::{Value, json};

use super::tools::convert_tool_fields;
use super::{Api, Converter, prepend_system_message};

fn converted(messages: Value, api: Api) -> (Value, Vec<String>) {
    let mut converter = Converter::new(api);
    let messages = converter.convert(messages.as_array().unwrap().clone());
    (messages.into(), converter.omitted)
}

fn calling(id: &str, arguments: Value) -> Value {
    json!({"id": id, "type": "function", "function": {"name": "find", "arguments": arguments}})
}

#[test]
fn every_vendors_form_of_a_tool_call_gives_the_same_messages() {
    let expected = json!([
        {"role": "user", "content": "Where?"},
        {"role": "assistant", "content": "Wait", "reasoning_content": "Hm",
            "tool_calls": [calling("a", json!("{\"n\":7}"))]},
        {"role": "tool", "tool_call_id": "a", "content": "depot"},
    ]);
    let anthropic = json!([
        {"role": "user", "content": "Where?"},
        {"role": "assistant", "content": [{"type": "thinking", "thinking": "Hm", "signature": "s"},
            {"type": "text", "text": "Wait"}, {"type": "tool_use", "id": "a", "name": "find", "input": {"n": 7}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "a", "content": [{"type": "text", "text": "depot"}]}]},
    ]);
    let gemini = json!([
        {"role": "user", "parts": [{"text": "Where?"}]},
        {"role": "model", "parts": [{"text": "Hm", "thought": true}, {"text": "Wait"},
            {"functionCall": {"id": "a", "name": "find", "args": {"n": 7}}}]},
        {"role": "user", "parts": [{"function_response": {"name": "find", "response": "depot"}}]},
    ]);
    let responses = json!([
        {"type": "message", "role": "user", "content": [{"type": "input_text", "text": "Where?"}]},
        {"type": "reasoning", "summary": [{"type": "summary_text", "text": "Hm"}]},
        {"role": "assistant", "content": "Wait"},
        {"type": "function_call", "id": "fc_1", "call_id": "a", "name": "find", "arguments": "{\"n\":7}"},
        {"type": "function_call_output", "call_id": "a", "output": "depot"},
    ]);
    let bedrock = json!([
        {"role": "user", "content": [{"text": "Where?"}, {"cachePoint": {"type": "default"}}]},
        {"role": "assistant", "content": [{"reasoningContent": {"reasoningText": {"text": "Hm"}}},
            {"text": "Wait"}, {"toolUse": {"toolUseId": "a", "name": "find", "input": {"n": 7}}}]},
        {"role": "user", "content": [{"toolResult": {"toolUseId": "a", "content": [{"text": "depot"}]}}]},
    ]);
    let open_telemetry = json!([
        {"role": "user", "parts": [{"type": "text", "content": "Where?"}]},
        {"role": "assistant", "parts": [{"type": "reasoning", "content": "Hm"}, {"type": "text", "content": "Wait"},
            {"type": "tool_call", "id": "a", "name": "find", "arguments": {"n": 7}}]},
        {"role": "tool", "parts": [{"type": "tool_call_response", "id": "a", "response": "depot"}]},
    ]);
    let mut unparsed = expected.clone();
    unparsed[1]["tool_calls"][0] = calling("a", json!({"n": 7}));
    for form in [anthropic, gemini, responses, bedrock, open_telemetry, unparsed, expected.clone()]
    {
        assert_eq!(converted(form.clone(), Api::Chat), (expected.clone(), vec![]), "{form}");
    }
}

#[test]
fn calls_without_ids_get_their_own_and_results_find_them_by_name() {
    let call = |name| json!({"functionCall": {"name": name}});
    let result = |name| json!({"functionResponse": {"name": name, "response": {"of": name}}});
    let (messages, _) = converted(
        json!([{"role": "model", "parts": [call("a"), call("b"), call("a")]},
            {"role": "user", "parts": [result("b"), result("a"), result("a")]}]),
        Api::Chat,
    );
    let ids = [0, 1, 2].map(|nth| messages[0]["tool_calls"][nth]["id"].as_str().unwrap());
    assert!(ids[0] != ids[1] && ids[0] != ids[2] && ids[0].len() == 9, "{ids:?}");
    assert_eq!([2, 1, 3].map(|nth| messages[nth]["tool_call_id"].as_str().unwrap()), ids);
}

#[test]
fn media_are_sent_if_the_file_holds_them_and_else_are_reported() {
    let image = json!({"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}});
    let audio = json!({"type": "input_audio", "input_audio": {"data": "AAAA", "format": "mp3"}});
    for (part, content, omitted) in [
        (
            json!({"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": "AAAA"}}),
            json!([image]),
            None,
        ),
        (json!({"inlineData": {"mimeType": "image/png", "data": "AAAA"}}), json!([image]), None),
        (json!({"image": {"format": "png", "source": {"bytes": "AAAA"}}}), json!([image]), None),
        (
            json!({"type": "input_image", "image_url": "data:image/png;base64,AAAA"}),
            json!([image]),
            None,
        ),
        (
            json!({"type": "blob", "modality": "audio", "mime_type": "audio/mpeg", "content": "AAAA"}),
            json!([audio]),
            None,
        ),
        (
            json!({"type": "document", "source": {"type": "text", "data": "A page"}}),
            json!("A page"),
            None,
        ),
        (json!({"type": "compaction", "content": "So far"}), json!("So far"), None),
        (
            json!({"type": "web_search_tool_result", "content": [{"encrypted_content": "x", "title": "T"}]}),
            json!(r#"{"type":"web_search_tool_result","content":[{"title":"T"}]}"#),
            None,
        ),
        (
            json!({"type": "uri", "modality": "image", "uri": "gs://b/a.png"}),
            json!("[uri]"),
            Some("uri"),
        ),
        (
            json!({"type": "file", "modality": "image", "file_id": "f"}),
            json!("[file]"),
            Some("file"),
        ),
        (json!({"type": "own"}), json!("[own]"), Some("own")),
    ] {
        let (messages, left_out) = converted(json!([{"role": "user", "parts": [part]}]), Api::Chat);
        assert_eq!(
            (&messages[0]["content"], left_out.first().map(String::as_str)),
            (&content, omitted)
        );
    }
}

#[test]
fn a_tools_image_follows_its_result_in_a_message_from_the_user() {
    let image = json!({"type": "image", "source": {"type": "url", "url": "https://example.com/a"}});
    let result = json!({"type": "tool_result", "tool_use_id": "a", "content": [image]});
    let (messages, _) = converted(json!([{"role": "user", "content": [result]}]), Api::Chat);
    assert_eq!([&messages[0]["role"], &messages[1]["content"][0]["type"]], ["tool", "image_url"]);
}

#[test]
fn a_servers_own_parts_and_the_runs_own_vendors_stay_as_they_are() {
    let pdf = json!({"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": "AA"}});
    let cached =
        json!({"type": "tool_result", "tool_use_id": "a", "cache_control": {"type": "ephemeral"}});
    for (part, api) in [
        (json!({"type": "image_embeds", "image_embeds": "AA"}), Api::Chat),
        (pdf.clone(), Api::Anthropic),
        (cached, Api::Anthropic),
        (json!({"type": "input_file", "file_id": "f"}), Api::Responses),
    ] {
        let messages = json!([{"role": "user", "content": [part]}]);
        assert_eq!(converted(messages.clone(), api), (messages, vec![]));
    }
    assert_eq!(converted(json!([{"role": "user", "content": [pdf]}]), Api::Chat).1, ["document"]);
}

#[test]
fn every_form_of_a_system_prompt_gives_one_message_unless_the_messages_hold_it() {
    let expected = vec![json!({"role": "system", "content": "Be brief"})];
    for prompt in [
        json!("Be brief"),
        json!(["Be brief"]),
        json!([{"type": "text", "text": "Be brief"}]),
        json!([{"type": "text", "content": "Be brief"}]),
        json!({"parts": [{"text": "Be brief"}]}),
    ] {
        for mut messages in [Vec::new(), expected.clone()] {
            prepend_system_message(Converter::default().system_message(&prompt), &mut messages);
            assert_eq!(messages, expected, "{prompt}");
        }
    }
}

#[test]
fn every_vendors_tools_and_choice_give_the_same_fields() {
    let schema = json!({"type": "object", "properties": {"type": {"type": "string"}}});
    let shouted = json!({"type": "OBJECT", "properties": {"type": {"type": "STRING"}}});
    let function = json!({"type": "function", "function": {"name": "f", "parameters": schema}});
    let named = json!({"type": "function", "function": {"name": "f"}});
    for (tool, choice) in [
        (json!({"name": "f", "input_schema": schema}), json!({"type": "tool", "name": "f"})),
        (
            json!({"type": "function", "name": "f", "parameters": schema}),
            json!({"type": "function", "name": "f"}),
        ),
        (json!({"functionDeclarations": [{"name": "f", "parameters": shouted}]}), named.clone()),
        (json!({"toolSpec": {"name": "f", "inputSchema": {"json": schema}}}), named.clone()),
        (function.clone(), named.clone()),
    ] {
        let mut fields = json!({"tools": [tool], "tool_choice": choice});
        convert_tool_fields(fields.as_object_mut().unwrap(), Api::Chat);
        assert_eq!(fields, json!({"tools": [function], "tool_choice": named}));
    }
}
