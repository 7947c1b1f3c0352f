//! The JSON that the mock sends in each API other than OpenAI's completions.

use std::ops::Range;

use serde_json::{Value, json};

use super::MODEL;
use super::request::Generation;
use super::route::Native;
use crate::record::Nanos;

const EMBEDDING: [f64; 8] = [0.5, -0.5, 0.25, -0.25, 0.5, -0.25, 0.25, 0.0];

/// Builds the events of one reply in a server's native API.
pub struct NativeReply<'a> {
    pub api: Native,
    pub asked: &'a Generation,
    pub sends_usage: bool,
    /// The times from the request's arrival to its first token and to its last.
    pub ttft: Nanos,
    pub e2el: Nanos,
}

impl NativeReply<'_> {
    /// Returns the events before the first token.
    pub fn opening(&self) -> Vec<Value> {
        match self.api {
            Native::Responses => vec![
                json!({"type": "response.created", "response": {"status": "in_progress", "output": []}}),
                json!({"type": "response.output_item.added", "item": {"type": "message", "content": []}}),
            ],
            Native::Anthropic => {
                let usage =
                    json!({"usage": {"input_tokens": self.asked.input, "output_tokens": 1}});
                let message = json!({"type": "message", "role": "assistant", "content": []});
                vec![
                    json!({"type": "message_start", "message": self.with_usage(message, usage)}),
                    json!({"type": "content_block_start", "index": 0, "content_block": {"type": "text", "text": ""}}),
                    json!({"type": "ping"}),
                ]
            }
            _ => Vec::new(),
        }
    }

    /// Returns the event that carries the tokens at these positions.
    pub fn event(&self, tokens: Range<u64>) -> Value {
        let (so_far, text) = (tokens.end, self.asked.wording.text(tokens));
        match self.api {
            Native::Responses => json!({"type": "response.output_text.delta", "delta": text}),
            Native::Anthropic => {
                json!({"type": "content_block_delta", "index": 0, "delta": {"type": "text_delta", "text": text}})
            }
            Native::OllamaChat | Native::OllamaGenerate => self.ollama_line(&text, false),
            Native::LlamaCpp => self.llama_event(&text, so_far, false),
            Native::Sglang => self.sglang_event(so_far),
            Native::Tgi => {
                let token = json!({"index": so_far, "token": {"text": text, "special": false}});
                let is_last = so_far == self.asked.output.0;
                merged(token, if is_last { self.whole() } else { json!({"generated_text": null}) })
            }
            Native::Triton => json!({"model_name": "ensemble", "text_output": text}),
            Native::Mii | Native::Embeddings | Native::Rerank => self.whole(),
        }
    }

    /// Returns the events after the last token.
    pub fn closing(&self) -> Vec<Value> {
        let output = self.asked.output;
        match self.api {
            Native::Responses => vec![
                json!({"type": "response.output_text.done", "text": self.asked.wording.text(0..output.0)}),
                json!({"type": "response.incomplete", "response": self.whole()}),
            ],
            Native::Anthropic => {
                let stop = json!({"type": "message_delta", "delta": {"stop_reason": "max_tokens"}});
                vec![
                    json!({"type": "content_block_stop", "index": 0}),
                    self.with_usage(stop, json!({"usage": {"output_tokens": output}})),
                    json!({"type": "message_stop"}),
                ]
            }
            Native::OllamaChat | Native::OllamaGenerate => vec![self.ollama_line("", true)],
            Native::LlamaCpp => vec![self.llama_event("", output.0, true)],
            _ => Vec::new(),
        }
    }

    /// Returns the body of a reply that is not streamed.
    pub fn whole(&self) -> Value {
        let Generation { input, output, sequences, .. } = *self.asked;
        let text = self.asked.wording.text(0..output.0);
        let usage = json!({"usage": {"input_tokens": input, "output_tokens": output}});
        let input_usage = json!({"usage": {"prompt_tokens": input, "total_tokens": input}});
        match self.api {
            Native::Responses => {
                let response = json!({
                    "object": "response",
                    "status": "incomplete",
                    "incomplete_details": {"reason": "max_output_tokens"},
                    "output": [{"type": "message", "content": [{"type": "output_text", "text": text}]}],
                });
                self.with_usage(response, usage)
            }
            Native::Anthropic => {
                let content = json!([{"type": "text", "text": text}]);
                let message = json!({"type": "message", "role": "assistant", "content": content, "stop_reason": "max_tokens"});
                self.with_usage(message, usage)
            }
            Native::OllamaChat | Native::OllamaGenerate => self.ollama_line(&text, true),
            Native::LlamaCpp => self.llama_event(&text, output.0, true),
            Native::Sglang => self.sglang_event(output.0),
            Native::Tgi => {
                let counts = json!({"generated_tokens": output, "input_length": input});
                let details = self.with_usage(json!({"finish_reason": "length"}), counts);
                json!({"generated_text": text, "details": details})
            }
            Native::Triton => self.event(0..output.0),
            Native::Mii => {
                let counts = json!({"prompt_length": input, "generated_length": output});
                json!([self.with_usage(
                    json!({"generated_text": text, "finish_reason": "length"}),
                    counts
                )])
            }
            Native::Embeddings => {
                let entry = |index| json!({"index": index, "embedding": EMBEDDING});
                let data: Value = (0..sequences).map(entry).collect();
                self.with_usage(json!({"object": "list", "data": data}), input_usage)
            }
            Native::Rerank => {
                let entry =
                    |index| json!({"index": index, "relevance_score": 1.0 / (index + 1) as f64});
                let results: Value = (0..sequences).map(entry).collect();
                self.with_usage(json!({"results": results}), input_usage)
            }
        }
    }

    /// Returns the name of the events that carry tokens, if the API names its events.
    pub fn token_event_name(&self) -> Option<String> {
        self.event(0..0)["type"].as_str().map(str::to_owned)
    }

    pub fn error(&self, message: &str) -> Value {
        match self.api {
            Native::Responses if self.asked.streams => {
                json!({"type": "error", "code": "server_error", "message": message})
            }
            Native::Anthropic => {
                json!({"type": "error", "error": {"type": "overloaded_error", "message": message}})
            }
            Native::OllamaChat | Native::OllamaGenerate | Native::Tgi | Native::Triton => {
                json!({"error": message})
            }
            _ => json!({"error": {"message": message}}),
        }
    }

    fn ollama_line(&self, text: &str, is_last: bool) -> Value {
        let line = match self.api {
            Native::OllamaGenerate => json!({"model": MODEL, "response": text, "done": is_last}),
            _ => {
                json!({"model": MODEL, "message": {"role": "assistant", "content": text}, "done": is_last})
            }
        };
        if !is_last {
            return line;
        }
        let end = json!({"done_reason": "length", "total_duration": self.e2el, "prompt_eval_duration": self.ttft});
        let counts =
            json!({"prompt_eval_count": self.asked.input, "eval_count": self.asked.output});
        self.with_usage(merged(line, end), counts)
    }

    fn llama_event(&self, text: &str, so_far: u64, is_last: bool) -> Value {
        let counts = json!({"tokens_evaluated": self.asked.input, "tokens_predicted": so_far});
        let event = self.with_usage(json!({"content": text, "stop": is_last}), counts);
        if !is_last {
            return event;
        }
        let (prompt, predicted) =
            (self.ttft.as_millis_f64(), (self.e2el - self.ttft).as_millis_f64());
        let timings = json!({"prompt_ms": prompt, "predicted_ms": predicted});
        merged(event, json!({"stop_type": "limit", "timings": timings}))
    }

    /// SGLang always sends token counts, since each event repeats all text and nothing else shows what is new.
    fn sglang_event(&self, so_far: u64) -> Value {
        let finish = (so_far == self.asked.output.0).then(|| json!({"type": "length"}));
        let meta = json!({"finish_reason": finish, "prompt_tokens": self.asked.input, "completion_tokens": so_far});
        json!({"text": self.asked.wording.text(0..so_far), "meta_info": meta})
    }

    /// Adds the fields of `counts` to `event`, unless the mock is set to send no usage.
    fn with_usage(&self, event: Value, counts: Value) -> Value {
        if self.sends_usage { merged(event, counts) } else { event }
    }
}

fn merged(mut event: Value, more: Value) -> Value {
    if let (Some(fields), Value::Object(more)) = (event.as_object_mut(), more) {
        fields.extend(more);
    }
    event
}
