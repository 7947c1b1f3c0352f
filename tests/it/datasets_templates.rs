//! Chat templates that the client applies, for completions.

use serde_json::{Value, json};

use crate::support::script::{Server, good};
use crate::support::{Ran, run, tokenizer};

const TEMPLATE: &str = "{{ bos_token }}{% if tools %}{{ tools | tojson }}{% endif %}
{% for message in messages %}
  {% if message.role == 'robot' %}{{ raise_exception('no robots') }}{% endif %}
[{{ message['role'].upper() }}]{{ message.content.strip() }}
{% endfor %}
{% if add_generation_prompt %}[{{ mood | default('go') }}]{% endif %}";

fn sent(template: Option<&str>, file: &str, flags: &str) -> (Vec<String>, Ran) {
    sent_with(json!(template), &[], file, flags)
}

/// Runs with a tokenizer that has `template` in its `tokenizer_config.json`, and `files` beside that.
fn sent_with(
    template: Value,
    files: &[(&str, &str)],
    file: &str,
    flags: &str,
) -> (Vec<String>, Ran) {
    let (folder, server) = (tokenizer::folder(), Server::start(|_| good()));
    let config = json!({"chat_template": template, "bos_token": {"content": "^"}});
    std::fs::write(folder.path().join("tokenizer_config.json"), config.to_string()).unwrap();
    std::fs::write(folder.path().join("rows"), file).unwrap();
    std::fs::create_dir(folder.path().join("additional_chat_templates")).unwrap();
    for (name, content) in files {
        std::fs::write(folder.path().join(name), content).unwrap();
    }
    let folder = folder.path().display();
    let common = format!(
        "--max-concurrency 1 --num-prompts 1 --tokenizer {folder} --dataset-path {folder}/rows"
    );
    let ran = run(&server.url, &format!("{common} --dataset-name {flags}"));
    (server.prompts(), ran)
}

#[test]
fn a_prompt_gets_the_template_unless_it_is_skipped_or_finished() {
    let row = r#"{"prompt": " ba", "max_dec_len": 3}"#;
    for (flags, expected) in [
        ("custom", "^[USER]ba\n[go]"),
        ("custom --chat-template-kwargs.mood calm", "^[USER]ba\n[calm]"),
        ("custom --skip-chat-template", " ba"),
        ("EB", " ba"),
    ] {
        let (prompts, ran) = sent(Some(TEMPLATE), row, flags);
        assert_eq!(prompts, [expected], "{}", ran.stderr);
        assert_eq!(ran.number("total_input_tokens"), tokenizer::count(expected) as f64);
    }
    sent(None, row, "custom").1.assert_counts(1, 0).assert_says("sent bare");
}

#[test]
fn messages_and_tools_become_one_prompt() {
    let row = json!({
        "messages": [{"role": "system", "content": "a"}, {"from": "human", "value": [{"type": "text", "text": "b"}]}],
        "tools": [{"name": "<é>", "args": [1, 2]}],
    });
    let expected = "^[{\"name\": \"<é>\", \"args\": [1, 2]}][SYSTEM]a\n[USER]b\n[go]";
    assert_eq!(sent(Some(TEMPLATE), &row.to_string(), "EBChat").0, [expected]);
    let (_, ran) = sent(Some(TEMPLATE), &row.to_string().replace("system", "robot"), "EBChat");
    ran.assert_status(1).assert_says("rows, line 1").assert_says("no robots");
}

#[test]
fn sonnet_prompts_share_their_prefix_and_count_what_is_sent() {
    let poem: String = ('b'..='z').map(|c| format!("{c}a {c}e {c}o ba be\r\n\r\n")).collect();
    for template in [None, Some(TEMPLATE)] {
        let flags = "sonnet --sonnet-input-len 300 --sonnet-prefix-len 150 --num-prompts 4";
        let (prompts, ran) = sent(template, &poem, flags);
        ran.assert_counts(4, 0);
        for (prompt, counted) in prompts.iter().zip(ran.list("input_lens")) {
            assert_eq!(
                prompt.starts_with("^[USER]") && prompt.ends_with("\n[go]"),
                template.is_some()
            );
            assert_eq!(*counted, tokenizer::count(prompt));
            assert!((297..=300).contains(&tokenizer::count(prompt)));
        }
        let agrees = |&at: &usize| prompts.iter().all(|prompt| prompt[..at] == prompts[0][..at]);
        let shared = (0..prompts[0].len()).take_while(agrees).last().unwrap();
        assert!((147..=152).contains(&tokenizer::count(&prompts[0][..shared])));
    }
}

#[track_caller]
fn rendered(template: &str, row: &Value) -> String {
    let (prompts, ran) = sent(Some(template), &row.to_string(), "custom");
    ran.assert_counts(1, 0);
    prompts.concat()
}

#[test]
fn type_tests_answer_as_in_python() {
    let template = "{% if tools is iterable and tools | length > 0 %}tools {% endif %}\
        {% for x in [none, 1, 'a', [], {}] %}{{ 'i' if x is iterable }}{{ 's' if x is sequence }},{% endfor %}";
    assert_eq!(rendered(template, &json!({"prompt": "a"})), ",,is,is,is,");
}

#[test]
fn tool_calls_reach_the_template_parsed() {
    let template = "{% for m in messages %}{{ m.content + '|' }}{% if 'tool_calls' in m %}calls\
        {% for call in m.tool_calls %}{{ call.function.arguments | tojson }}{% endfor %}{% endif %}{% endfor %}";
    let calls = [r#"{"b":1,"a":[]}"#, ""].map(|text| json!({"function": {"arguments": text}}));
    let row = json!({"messages": [
        {"role": "assistant", "content": "a", "tool_calls": []},
        {"role": "assistant", "content": null, "tool_calls": calls},
    ]});
    assert_eq!(rendered(template, &row), r#"a||calls{"b": 1, "a": []}{}"#);
}

#[test]
fn rows_with_tools_get_the_template_for_tools() {
    let rows = "{\"prompt\": \"a\"}\n{\"prompt\": \"a\", \"tools\": [{}]}";
    let entry = |name| json!({"name": name, "template": name});
    let listed = json!([entry("rag"), entry("tool_use"), entry("default")]);
    let files =
        [("chat_template.jinja", "file"), ("additional_chat_templates/tool_use.jinja", "extra")];
    let flags = "custom --disable-shuffle --num-prompts 2";
    for (count, expected) in
        [(0, ["default", "tool_use"]), (1, ["file"; 2]), (2, ["file", "extra"])]
    {
        assert_eq!(sent_with(listed.clone(), &files[..count], rows, flags).0, expected);
    }
    let broken = json!([entry("default"), {"name": "tool_use", "template": "{% if"}]);
    assert_eq!(sent_with(broken, &[], r#"{"prompt": "a"}"#, "custom").0, ["default"]);
}

#[test]
fn tojson_writes_what_python_does() {
    let row = json!({"prompt": "a", "tools": {"é😀": [1e-5, 2.0, 1e16], "a": {}}});
    for (options, expected) in [
        ("separators=(',', ':')", r#"{"é😀":[1e-05,2.0,1e+16],"a":{}}"#),
        ("sort_keys=true, indent=none", r#"{"a": {}, "é😀": [1e-05, 2.0, 1e+16]}"#),
        ("ensure_ascii=true", r#"{"\u00e9\ud83d\ude00": [1e-05, 2.0, 1e+16], "a": {}}"#),
        ("indent=1", "{\n \"é😀\": [\n  1e-05,\n  2.0,\n  1e+16\n ],\n \"a\": {}\n}"),
        ("false, '-', [';', '=']", "{\n-\"é😀\"=[\n--1e-05;\n--2.0;\n--1e+16\n-];\n-\"a\"={}\n}"),
    ] {
        assert_eq!(rendered(&format!("{{{{ tools | tojson({options}) }}}}"), &row), expected);
    }
}
