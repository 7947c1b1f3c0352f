//! The seed inputs for fuzzing: real servers' replies, and a small dataset file of each format.

use std::path::Path;

use tokenwire::unstable::DIALECTS;
use tokenwire::wire::response::{Decoder, Part};

/// Fragments that a mutation may insert.
pub const WORDS: [&str; 34] = [
    "<think>",
    "</think>",
    "\\u003e",
    "\"index\":1,",
    "\"usage\":{\"completion_tokens\":3},",
    "\"finish_reason\":\"stop\",",
    "\n",
    "\r",
    "\r\n",
    "\n\n",
    "\u{feff}",
    "data:",
    "data: ",
    "event: error\n",
    ":",
    " ",
    "\"",
    "\\",
    "\\ud83d",
    "{",
    "}",
    "[",
    "]",
    ",",
    ";",
    "0\r\n",
    "ffffffffffffffff",
    "null",
    "-1",
    "1e999",
    "data: [DONE]\n\n",
    "\"error\":\"x\",",
    "HTTP/1.1 100 C\r\n\r\n",
    "\u{e9}",
];

/// Response bodies for the dialects that have no capture, and bodies with unusual framing.
const BODIES: [&str; 19] = [
    "data: {\"choices\":[{\"delta\":{\"tool_calls\":[{\"id\":\"a\",\"function\":{\"name\":\"f\"}}]}}]}\n\ndata: {\"choices\":[{\"delta\":{\"tool_calls\":[{\"function\":{\"arguments\":\"{\"}}]}}]}\n\ndata: {\"choices\":[{\"delta\":{\"tool_calls\":[{\"function\":{\"arguments\":\"}\"}}]}}]}\n\ndata: {\"choices\":[{\"delta\":{\"tool_calls\":[{\"id\":\"b\",\"function\":{\"name\":\"f\",\"arguments\":{\"a\":1}}}]}}]}\n\ndata: {\"choices\":[{\"delta\":{\"tool_calls\":[{\"function\":{\"arguments\":\"}\"}}]}}]}\n\n",
    "data: {\"type\":\"output_item.added\",\"item\":{\"name\":\"f\"}}\n\ndata: {\"type\":\"function_call_arguments.delta\",\"delta\":\"{\"}\n\ndata: {\"type\":\"output_item.done\",\"item\":{\"name\":\"f\",\"arguments\":\"{a}\"}}\n\ndata: {\"type\":\"output_text.done\",\"text\":\"a\"}\n\ndata: {\"type\":\"completed\",\"response\":{\"output\":[{\"name\":\"f\",\"arguments\":\"{a}\"},{\"name\":\"f\",\"arguments\":\"{a}\"}]}}\n\n",
    "data: {\"choices\":[{\"delta\":{\"content\":\" \"}}]}\n\ndata: {\"choices\":[{\"delta\":{\"content\":\"\\n\"}}]}\n\ndata: {\"choices\":[{\"delta\":{\"reasoning\":\"x\"}}]}\n\ndata: {\"choices\":[{\"delta\":{\"content\":\"a\"}}]}\n\ndata: {\"choices\":[{\"delta\":{\"content\":\" b\"}}]}\n\ndata: {\"choices\":[{\"delta\":{\"content\":\"a b\"}}]}\n\n",
    "data: {\"choices\":[{\"text\":\"\"}]}\n\ndata: {\"choices\":[{\"text\":\"<think>a</th\"}]}\n\ndata: {\"choices\":[{\"text\":\"ink> \"}]}\n\ndata: {\"choices\":[{\"text\":\"b\"}]}\n\ndata: [DONE]\n\n",
    "data: {\"choices\":[{\"text\":\"a\"}]}\n\ndata: {\"choices\":[{\"text\":\"a b\"}]}\n\ndata: {\"choices\":[{\"text\":\"a b\"}],\"usage\":{\"prompt_tokens\":1,\"completion_tokens\":2,\"total_tokens\":9}}\n\ndata: [DONE]\n\n",
    "data: {\"choices\":[{\"index\":1,\"text\":\"a\"},{\"index\":0,\"text\":\"\"}]}\n\ndata: {\"choices\":[{\"index\":1,\"finish_reason\":\"stop\",\"usage\":{\"completion_tokens\":2}}]}\n\ndata: [DONE]\n\n",
    "{\"choices\":[{\"message\":{\"content\":\"a\"}}]}\n\ndata: [DONE]\n\n",
    "[{\"generated_text\":\"a\",\"generated_length\":1,\"score\":1,\"text\":\"a\",\"content\":\"a\"},{\"text\":\"b\",\"score\":0}]",
    "data: {\"text_output\":[\"a\",\"b\"],\"finish_reason\":[\"None\",\"stop\"]}\n\n",
    "data: {\"text\":\"a\",\"meta_info\":{\"completion_tokens\":1}}\n\ndata: {\"text\":\"ab\",\"meta_info\":{\"completion_tokens\":2,\"finish_reason\":{\"type\":\"length\"}}}\n\n",
    "data:{\"token\":{\"text\":\"a\"}}\n\ndata:{\"token\":{\"text\":\"b\"}}\n\ndata:{\"token\":{\"text\":\"c\"},\"generated_text\":\"abc\"}\n\n",
    "data: {\"text_output\":\"a\"}\n\ndata: {\"text_output\":\"b\"}\n\n",
    "{\"text\":[\"a\"],\"data\":[{\"embedding\":[0.5]}],\"results\":[{\"relevance_score\":1}]}",
    "data: {\"modality\":\"audio\",\"choices\":[{\"delta\":{\"content\":\"AAAA\"}}]}\n\ndata: [DONE]\n\n",
    "data: {\"choices\":[{\"delta\":{\"reasoning\":\"a\"}}]}\n\ndata: {\"choices\":[{\"delta\":{\"reasoning\":\"b\"}}]}\n\ndata: [DONE]\n\n",
    "data: {\"choices\":[{\"delta\":{\"tool_calls\":[{\"function\":{\"arguments\":\"a\"}}]},\"finish_reason\":\"stop\"}]}\n\n",
    "\u{feff}: ping\r\revent: a\r\ndata\r\ndata:  b\r\n\r\nid: 1\ndata: c\n\n",
    "\u{feff}{\"a\":1}\r\n\n [2] \n3",
    "3;a=b\r\nabc\r\n0A \r\n0123456789\r\n0\r\nt: 1\r\n\r\nHTTP",
];

const DATASET_FILES: [&str; 12] = [
    r#"{"id":"t","block_size":2,"system_tokens":2,"requests":[{"t":0,"in":5,"out":2,"api_time":1,"hash_ids":[1,2]},{"type":"subagent","t":0.5,"duration_ms":3000,"requests":[{"t":0,"in":4,"out":1,"hash_ids":[7,8]},{"t":2,"in":9,"out":1,"hash_ids":[7,8,9]}]},{"t":3,"in":6,"out":3,"hash_ids":[1,5,6]},{"t":4,"in":8,"out":0,"hash_ids":[1,2,3,4]}]}"#,
    r#"{"conversation_id":"a","turn":1,"role":"user","content":"a","system":"s"}{"conversation_id":"a","turn":2,"role":"assistant","tool_calls":[{"id":"c"}]}{"conversation_id":"a","turn":3,"role":"tool","tool_results":[{"tool_call_id":"c","content":"r"}],"delay_seconds":1}"#,
    r#"{"spans":[{"span_id":"1","name":"chat m","start_time":1,"end_time":2,"attributes":{"gen_ai.input.messages":[{"role":"user","content":"a"}],"gen_ai.output.messages":[{"role":"assistant","parts":[{"type":"tool_call","id":"c"}]}]}},{"span_id":"2","name":"chat m","start_time":3,"end_time":4,"attributes":{"gen_ai.input.messages":[{"role":"user","content":"a"},{"role":"assistant","tool_calls":[{"id":"c"}]},{"role":"tool","tool_call_id":"c"}]}}]}"#,
    r#"{"session_id":"a","pre_session_spawns":["b"],"turns":[{"messages":[{"content":"a"}],"spawns":[{"children":["b"],"join_at":1}]},{"messages":[{"content":"b"}],"forks":["b"],"delay":5}]}{"session_id":"b","turns":[{"messages":[{"content":"c"}]}]}"#,
    r#"{"session_id":"a","turns":[{"role":"system","text":"s"},{"texts":["a","b"],"delay":1},{"text":"c","audio":"wav,AA=="}]}"#,
    r#"{"session_id":"a","text":"a","input_length":9,"hash_ids":[1,2,3]}{"session_id":"a","text":"b","text_input":"b","delay":2,"extra":{"max_tokens":3}}"#,
    r#"[{"conversations":[{"from":"human","value":"one two three four five"},{"from":"gpt","value":"six seven eight nine ten"},{"from":"human","value":"b"},{"from":"gpt","value":"c"}]}]"#,
    "{\"prompt\":\"a\",\"output_tokens\":3}\n{\"prompt\":[\"b\",\"c\"],\"output_tokens\":\"1,200\"}\n",
    r#"{"text":"a","max_dec_len":2,"max_tokens":4,"tools":[],"messages":[{"role":"user","content":[{"type":"text","text":"a"}]}]}"#,
    "{\"timestamp\":5,\"input_length\":32,\"output_length\":1,\"hash_ids\":[1,\"x\"]}\n",
    "A title\nTIMESTAMP;ContextTokens\n2024-02-01 10:00:00.5+01:00;12\n2024-02-01T10:00:01Z;\"1 200\"\n",
    "Timestamp,Request tokens,prompt\n13/02/2024 1:05 PM,3,a\n\"Feb 14, 2024 10:00\",4,b\n",
];

/// The seed inputs of the fuzz target named `target`. `captures` is the path of `tests/captures`.
pub fn seeds(target: &str, captures: &Path) -> Vec<Vec<u8>> {
    let entries = |folder: &Path| folder.read_dir().unwrap().map(|entry| entry.unwrap().path());
    let mut paths: Vec<_> = entries(captures)
        .filter(|path| path.is_dir())
        .flat_map(|folder| entries(&folder))
        .filter(|path| path.extension().is_some_and(|it| it == "http"))
        .collect();
    paths.sort();
    let captured = paths
        .into_iter()
        .map(|path| std::fs::read(path).unwrap())
        .filter(|bytes| bytes.len() < 6000);
    let made = BODIES.map(|body| format!("HTTP/1.1 200 OK\r\n\r\n{body}").into_bytes());
    let responses = captured.chain(made);
    let for_each_dialect =
        |bytes: Vec<u8>| (0..DIALECTS.len() as u8).map(move |nth| [&[nth], &bytes[..]].concat());
    match target {
        "dataset" => DATASET_FILES.map(Vec::from).into(),
        "chunked" => responses.map(|bytes| after_head(&bytes).to_vec()).collect(),
        "reply" => responses.flat_map(for_each_dialect).collect(),
        "dialect" => responses.map(|bytes| body(&bytes)).flat_map(for_each_dialect).collect(),
        _ => responses.map(|bytes| body(&bytes)).collect(),
    }
}

fn after_head(mut response: &[u8]) -> &[u8] {
    Decoder::default().decode(&mut response).unwrap();
    response
}

/// The response's body, without its chunked framing.
fn body(mut response: &[u8]) -> Vec<u8> {
    let (mut decoder, mut body) = (Decoder::default(), Vec::new());
    while let Ok(Some(part)) = decoder.decode(&mut response) {
        if let Part::Body(piece) = part {
            body.extend(piece);
        }
    }
    body
}
