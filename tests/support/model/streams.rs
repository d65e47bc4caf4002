//! A scripted step as each format streams it. Every reply uses 100 tokens in, 60 of them from the cache, and 10 out.

use serde_json::{Value, json};

use super::dialects::{THOUGHT_SIGNATURE, is_marked_for_caching};
use super::rules::{list, signature};
use super::{Format, Step};

pub enum Frame {
    Text(String),
    Hold,
    Pause,
    Cut,
}

struct Stream<'a> {
    format: Format,
    step: &'a Step,
    frames: Vec<Frame>,
    is_over: bool,
}

impl Stream<'_> {
    fn event(&mut self, event: Value) {
        let name = event["type"].as_str().map(|name| format!("event: {name}\n")).unwrap_or_default();
        self.raw(format!("{name}data: {event}\n\n"));
    }

    fn raw(&mut self, text: String) {
        if !self.is_over {
            self.frames.push(Frame::Text(text));
        }
    }

    fn overload(&mut self) {
        let overloaded = json!({"type": "overloaded_error", "message": "Overloaded"});
        self.event(match self.format {
            Format::Anthropic => json!({"type": "error", "error": overloaded}),
            Format::Chat => json!({"error": {"code": 502, "message": "Overloaded"}}),
            Format::Responses => json!({"type": "response.failed", "response": {"error": overloaded}}),
        });
    }

    /// Sends `whole` in two halves. Faults and holds come between them.
    fn halves(&mut self, whole: &str, is_text: bool, delta: impl Fn(&str) -> Value) {
        if is_text && self.step.pace_ms > 0 {
            for piece in whole.chars().collect::<Vec<_>>().chunks(50) {
                self.event(delta(&piece.iter().collect::<String>()));
                self.frames.push(Frame::Pause);
            }
            return;
        }
        let (first, second) = whole.split_at(whole.floor_char_boundary(whole.len() / 2));
        self.event(delta(first));
        if is_text && self.step.hold {
            self.frames.push(Frame::Hold);
        }
        if is_text && self.step.garbled {
            self.raw("data: {\"text\": \"NOT\n\n".to_owned());
        }
        if is_text == self.step.calls.is_empty() && (self.step.cut || self.step.overloaded) && !self.is_over {
            if self.step.cut {
                self.frames.push(Frame::Cut);
            } else {
                self.overload();
            }
            self.is_over = true;
        }
        self.event(delta(second));
    }
}

pub fn frames(format: Format, server: &str, step: &Step, request: &Value, serial: usize) -> Vec<Frame> {
    let mut stream = Stream { format, step, frames: Vec::new(), is_over: false };
    match format {
        _ if step.overloaded_at_once => stream.overload(),
        Format::Anthropic => anthropic(&mut stream, step, request, serial),
        Format::Chat => chat(&mut stream, server, step, request, serial),
        Format::Responses => responses(&mut stream, step, request, serial),
    }
    stream.frames
}

fn anthropic(stream: &mut Stream, step: &Step, request: &Value, serial: usize) {
    let usage = |usage: Value| if step.no_usage { Value::Null } else { usage };
    let start = |index, block| json!({"type": "content_block_start", "index": index, "content_block": block});
    let delta = |index, delta| json!({"type": "content_block_delta", "index": index, "delta": delta});
    let stop = |index| json!({"type": "content_block_stop", "index": index});
    stream.event(json!({"type": "message_start", "message": {"usage": usage(json!({"input_tokens": 40, "cache_read_input_tokens": 60, "output_tokens": 1}))}}));
    stream.event(json!({"type": "ping"}));
    let mut index = 0;
    let thoughts = usize::from(!step.thinking.is_empty()) + usize::from(step.thinks_twice);
    for thought in 0..thoughts {
        if thought > 0 {
            stream.event(start(index, json!({"type": "text", "text": ""})));
            stream.event(stop(index));
            index += 1;
        }
        stream.event(start(index, json!({"type": "thinking", "thinking": "", "signature": ""})));
        stream.event(delta(index, json!({"type": "thinking_delta", "thinking": step.thinking})));
        let signature = signature(request, list(&request["messages"]).len(), &step.thinking);
        stream.event(delta(index, json!({"type": "signature_delta", "signature": signature})));
        stream.event(stop(index));
        index += 1;
    }
    if !step.text.is_empty() {
        stream.event(start(index, json!({"type": "text", "text": ""})));
        stream.halves(&step.text, true, |text| delta(index, json!({"type": "text_delta", "text": text})));
        stream.event(stop(index));
        index += 1;
    }
    for (index, (name, arguments)) in (index..).zip(&step.calls) {
        stream.event(start(
            index,
            json!({"type": "tool_use", "id": format!("toolu_{serial}_{index}"), "name": name, "input": {}}),
        ));
        stream
            .halves(arguments, false, |piece| delta(index, json!({"type": "input_json_delta", "partial_json": piece})));
        stream.event(stop(index));
    }
    let reason = match step {
        Step { out_of_tokens: true, .. } => "max_tokens",
        Step { paused: true, .. } => "pause_turn",
        _ if step.calls.is_empty() => "end_turn",
        _ => "tool_use",
    };
    stream.event(json!({"type": "message_delta", "delta": {"stop_reason": reason}, "usage": usage(json!({"output_tokens": 10}))}));
    stream.event(json!({"type": "message_stop"}));
}

/// As a careless compatible server would: with keep-alives, the same call ids in every reply, and `stop` after calls.
/// `coder` takes care. A named `server` has that server's ways.
fn chat(stream: &mut Stream, server: &str, step: &Step, request: &Value, serial: usize) {
    let is_careful = request["model"] == "coder";
    let chunk = |delta| json!({"choices": [{"index": 0, "delta": delta, "finish_reason": null}]});
    if !is_careful {
        stream.raw(": PROCESSING\n\ndata: : keepalive\n\n".to_owned());
    }
    stream.event(chunk(match server {
        "openai" | "gemini" => json!({"role": "assistant"}),
        "groq" | "openrouter" => json!({"reasoning": step.thinking}),
        "mistral" => json!({"content": [{"type": "thinking", "thinking": [{"type": "text", "text": step.thinking}]}]}),
        "lm-studio" => json!({"content": format!("<think>{}</think>\n\n", step.thinking)}),
        _ => json!({"role": "assistant", "content": null, "reasoning_content": step.thinking}),
    }));
    if !step.text.is_empty() {
        stream.halves(&step.text, true, |text| chunk(json!({"content": text})));
    }
    for (index, (name, arguments)) in step.calls.iter().enumerate() {
        let id = match server {
            "mistral" => format!("m{serial:07}{index}"),
            _ => format!("call_{}", index + serial * usize::from(is_careful)),
        };
        let mut call = json!({"index": index, "id": id, "function": {"name": name}});
        if server == "gemini" && index == 0 {
            call["extra_content"] = json!({"google": {"thought_signature": THOUGHT_SIGNATURE}});
        }
        stream.event(chunk(json!({"tool_calls": [call]})));
        stream.halves(arguments, false, |piece| {
            chunk(json!({"tool_calls": [{"index": index, "function": {"arguments": piece}}]}))
        });
    }
    let reason = match step {
        Step { out_of_tokens: true, .. } => "length",
        _ if is_careful && !step.calls.is_empty() => "tool_calls",
        _ => "stop",
    };
    stream.event(json!({"choices": [{"index": 0, "delta": {}, "finish_reason": reason}]}));
    if request["stream_options"]["include_usage"] == true && !step.no_usage {
        let mut usage = json!({"prompt_tokens": step.chat_prompt_tokens.unwrap_or(100), "completion_tokens": 10, "prompt_tokens_details": {"cached_tokens": step.chat_prompt_tokens.unwrap_or(60).min(60)}});
        if server == "openrouter" {
            usage["cost"] = 0.001234.into();
            usage["prompt_tokens_details"]["cached_tokens"] =
                if is_marked_for_caching(request) { 60 } else { 0 }.into();
        }
        stream.event(json!({"choices": [], "usage": usage}));
    }
    stream.raw("data: [DONE]\n\n".to_owned());
}

/// As llama.cpp does: with no `output_index`, and no event for finished arguments.
fn responses(stream: &mut Stream, step: &Step, request: &Value, serial: usize) {
    let mut output = Vec::new();
    let mut done = |stream: &mut Stream, item: Value| {
        stream.event(json!({"type": "response.output_item.done", "item": item}));
        output.push(item);
    };
    stream.event(json!({"type": "response.created", "response": {"status": "in_progress", "error": null}}));
    if !step.thinking.is_empty() {
        stream.event(json!({"type": "response.reasoning_summary_text.delta", "delta": step.thinking}));
        let sealed = (request["include"][0] == "reasoning.encrypted_content").then(|| format!("sealed-rs_{serial}"));
        let summary = json!([{"type": "summary_text", "text": step.thinking}]);
        done(
            stream,
            json!({"type": "reasoning", "id": format!("rs_{serial}"), "summary": summary, "encrypted_content": sealed}),
        );
    }
    if !step.text.is_empty() {
        stream.event(json!({"type": "response.output_item.added", "item": {"type": "message", "role": "assistant", "content": []}}));
        stream.halves(&step.text, true, |text| json!({"type": "response.output_text.delta", "delta": text}));
        done(
            stream,
            json!({"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": step.text}]}),
        );
    }
    for (index, (name, arguments)) in step.calls.iter().enumerate() {
        let item = |arguments: &str| json!({"type": "function_call", "call_id": format!("fc_{serial}_{index}"), "name": name, "arguments": arguments});
        stream.event(json!({"type": "response.output_item.added", "item": item("")}));
        stream.halves(
            arguments,
            false,
            |piece| json!({"type": "response.function_call_arguments.delta", "delta": piece}),
        );
        done(stream, item(arguments));
    }
    let usage = (!step.no_usage)
        .then(|| json!({"input_tokens": 100, "output_tokens": 10, "total_tokens": 110, "input_tokens_details": {"cached_tokens": 60}}));
    let (kind, details) = if step.out_of_tokens {
        ("response.incomplete", json!({"reason": "max_output_tokens"}))
    } else {
        ("response.completed", Value::Null)
    };
    stream.event(json!({"type": kind, "response": {"id": format!("resp_{serial}"), "output": output, "usage": usage, "incomplete_details": details}}));
}
