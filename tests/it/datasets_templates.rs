//! Chat templates that the client applies, for completions.

use serde_json::json;

use crate::support::script::{Server, good};
use crate::support::{Ran, run, tokenizer};

const TEMPLATE: &str = "{{ bos_token }}{% if tools %}{{ tools | tojson }}{% endif %}
{% for message in messages %}
  {% if message.role == 'robot' %}{{ raise_exception('no robots') }}{% endif %}
[{{ message['role'].upper() }}]{{ message.content.strip() }}
{% endfor %}
{% if add_generation_prompt %}[{{ mood | default('go') }}]{% endif %}";

fn sent(template: Option<&str>, file: &str, flags: &str) -> (Vec<String>, Ran) {
    let (folder, server) = (tokenizer::folder(), Server::start(|_| good()));
    let config = json!({"chat_template": template, "bos_token": {"content": "^"}});
    std::fs::write(folder.path().join("tokenizer_config.json"), config.to_string()).unwrap();
    std::fs::write(folder.path().join("rows"), file).unwrap();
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
