//! What real providers refuse.

use std::collections::HashSet;
use std::hash::{DefaultHasher, Hash, Hasher};

use axum::http::HeaderMap;
use serde_json::Value;

use super::{Format, SMALL_WINDOW};

macro_rules! require {
    ($condition:expr, $($complaint:tt)+) => {
        if !$condition {
            return Err(format!($($complaint)+));
        }
    };
}

pub fn list(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// A refusal that is this model's own, and no fault of the request's.
pub fn quirk(format: Format, model: &str, request: &Value) -> Option<(u16, &'static str)> {
    let text = request.to_string();
    Some(match (model, format) {
        ("small", Format::Anthropic) if text.len() > SMALL_WINDOW => {
            (400, "prompt is too long: 3001 tokens > 3000 maximum")
        }
        ("small", Format::Chat) if text.len() > SMALL_WINDOW => {
            (400, "request (3001 tokens) exceeds the available context size (3000 tokens)")
        }
        ("small", Format::Responses) if text.len() > SMALL_WINDOW => {
            (400, "Your input exceeds the context window of this model.")
        }
        ("blind", _) if text.contains("base64") => {
            (500, "image input is not supported - hint: you may need to provide the mmproj")
        }
        ("old", Format::Anthropic) if request["thinking"]["type"] == "adaptive" => {
            (400, "adaptive thinking is not supported on this model")
        }
        ("old", Format::Anthropic) if request["max_tokens"].as_u64() > Some(8192) => {
            (400, "max_tokens: 32000 > 8192, which is the maximum")
        }
        ("old", Format::Chat) if !request["stream_options"].is_null() => {
            (400, "Unrecognized request argument: stream_options")
        }
        ("old", Format::Responses) if !request["include"].is_null() => {
            (400, "Encrypted content is not supported with this model.")
        }
        ("old", Format::Responses) if !request["reasoning"].is_null() => {
            (400, "Unsupported parameter: 'reasoning.summary'")
        }
        _ => return None,
    })
}

pub fn check(format: Format, headers: &HeaderMap, request: &Value) -> Result<(), String> {
    require!(request["stream"] == true, "this server only streams");
    require!(request["temperature"].is_null(), "temperature is not supported");
    match format {
        Format::Anthropic => anthropic(headers, request),
        Format::Chat => chat(request),
        Format::Responses => responses(request),
    }
}

/// Binds a thought to the system prompt, the tools and the `before` messages that it followed.
pub fn signature(request: &Value, before: usize, thinking: &str) -> String {
    let prefix =
        serde_json::json!([request["system"], request["tools"], list(&request["messages"])[..before], thinking]);
    let mut hasher = DefaultHasher::new();
    prefix.to_string().replace(r#","cache_control":{"type":"ephemeral"}"#, "").hash(&mut hasher);
    format!("{:x}", hasher.finish())
}

/// Calls and their results. Each call must be answered, once, before the conversation moves on.
#[derive(Default)]
struct Calls<'a> {
    seen: HashSet<&'a str>,
    open: HashSet<&'a str>,
}

impl<'a> Calls<'a> {
    fn call(&mut self, id: &'a Value, arguments: Option<Value>) -> Result<(), String> {
        let id = id.as_str().unwrap_or_default();
        require!(
            (1..=40).contains(&id.len()) && id.chars().all(|c| c.is_ascii_alphanumeric() || "_-".contains(c)),
            "bad call id {id:?}"
        );
        require!(
            arguments.is_some_and(|arguments| arguments.is_object()),
            "the arguments of {id} are not a JSON object"
        );
        require!(self.seen.insert(id) && self.open.insert(id), "call ids must be unique: {id}");
        Ok(())
    }

    fn result(&mut self, id: &Value) -> Result<(), String> {
        require!(self.open.remove(id.as_str().unwrap_or_default()), "a result for {id}, which is not an open call");
        Ok(())
    }

    fn all_answered(&self) -> Result<(), String> {
        require!(self.open.is_empty(), "calls without results: {:?}", self.open);
        Ok(())
    }
}

fn parsed(arguments: &Value) -> Option<Value> {
    serde_json::from_str(arguments.as_str()?).ok()
}

fn anthropic(headers: &HeaderMap, request: &Value) -> Result<(), String> {
    require!(headers.contains_key("anthropic-version"), "anthropic-version is required");
    require!(
        request["max_tokens"].as_u64() > request["thinking"]["budget_tokens"].as_u64(),
        "max_tokens is required, and above the budget"
    );
    require!(
        request["model"] == "old" || request["thinking"]["type"] != "enabled",
        "thinking.type.enabled is not supported"
    );
    require!(request.to_string().matches("\"cache_control\"").count() <= 4, "at most 4 blocks may have cache_control");
    require!(
        list(&request["tools"]).iter().all(|tool| tool["input_schema"]["type"] == "object"),
        "a tool needs an input_schema"
    );
    let mut calls = Calls::default();
    for (index, message) in list(&request["messages"]).iter().enumerate() {
        require!(message["role"] == ["user", "assistant"][index % 2], "roles must alternate, starting with user");
        let blocks = list(&message["content"]);
        require!(
            blocks.last().is_some_and(|last| last["type"] != "thinking"),
            "message {index} is empty, or ends in thinking"
        );
        if message["role"] == "assistant" {
            calls.all_answered()?;
        }
        // anomalyco/opencode#16748: two thoughts that came with an empty text between them must go back so.
        let is_thought = |place: usize| blocks.get(place).is_some_and(|block| block["type"] == "thinking");
        for (place, block) in blocks.iter().enumerate() {
            require!(!(is_thought(place) && is_thought(place + 1)), "`thinking` blocks cannot be modified");
            if place > 0 && is_thought(place - 1) && is_thought(place + 1) {
                continue;
            }
            let is_blank =
                |block: &Value| block["type"] == "text" && block["text"].as_str().unwrap_or_default().trim().is_empty();
            require!(
                !is_blank(block) && !list(&block["content"]).iter().any(is_blank),
                "text blocks must not be blank"
            );
            match block["type"].as_str().unwrap_or_default() {
                "tool_use" => calls.call(&block["id"], Some(block["input"].clone()))?,
                "tool_result" => calls.result(&block["tool_use_id"])?,
                "text" if message["role"] == "user" => calls.all_answered()?,
                "image" => require!(
                    message["role"] == "user"
                        && block["source"]["media_type"].is_string()
                        && block["source"]["data"].is_string(),
                    "an image is the user's, and has a media_type and data"
                ),
                "text" => {}
                "thinking" => {
                    let expected = signature(request, index, block["thinking"].as_str().unwrap_or_default());
                    require!(
                        block["signature"] == expected,
                        "Invalid `signature` in `thinking` block of message {index}"
                    );
                }
                other => require!(false, "unknown block type {other:?}"),
            }
        }
    }
    calls.all_answered()
}

fn chat(request: &Value) -> Result<(), String> {
    require!(request.to_string().matches("\"cache_control\"").count() <= 4, "at most 4 blocks may have cache_control");
    require!(
        list(&request["tools"]).iter().all(|tool| tool["function"]["parameters"].is_object()),
        "a tool needs a function"
    );
    let (mut calls, mut last_role) = (Calls::default(), &Value::Null);
    for message in list(&request["messages"]) {
        if message["role"] == "tool" {
            let is_text = list(&message["content"]).iter().all(|part| part["type"] == "text");
            require!(is_text && !message["content"].is_null(), "a tool message can only hold text");
            calls.result(&message["tool_call_id"])?;
        } else {
            calls.all_answered()?;
            require!(message["role"] != "system" || last_role.is_null(), "the system message must come first");
            require!(
                message["content"] != "" || !list(&message["tool_calls"]).is_empty(),
                "a message needs content or calls"
            );
        }
        for call in list(&message["tool_calls"]) {
            calls.call(&call["id"], parsed(&call["function"]["arguments"]))?;
        }
        last_role = &message["role"];
    }
    require!(last_role != "assistant", "the last message can't be the assistant's");
    calls.all_answered()
}

fn responses(request: &Value) -> Result<(), String> {
    require!(request["store"] == false, "this account can't store responses");
    require!(
        list(&request["tools"]).iter().all(|tool| tool["name"].is_string() && tool["strict"] == false),
        "in strict mode, all is required"
    );
    let (mut calls, items) = (Calls::default(), list(&request["input"]));
    for (index, item) in items.iter().enumerate() {
        match item["type"].as_str().unwrap_or_default() {
            "function_call" => calls.call(&item["call_id"], parsed(&item["arguments"]))?,
            "function_call_output" => calls.result(&item["call_id"])?,
            "reasoning" => {
                require!(
                    item["encrypted_content"] == format!("sealed-{}", item["id"].as_str().unwrap_or_default()),
                    "Item {} not found",
                    item["id"]
                );
                let leads_on = items
                    .get(index + 1)
                    .is_some_and(|next| next["role"] == "assistant" || next["type"] == "function_call");
                require!(leads_on, "reasoning was provided without its required following item");
            }
            "message" => {
                let wanted = if item["role"] == "user" { "input_text" } else { "output_text" };
                require!(
                    list(&item["content"]).iter().all(|part| part["type"] == wanted
                        || item["role"] == "user" && part["type"] == "input_image" && part["image_url"].is_string()),
                    "a {} message takes {wanted}",
                    item["role"]
                );
                calls.all_answered()?;
            }
            other => require!(false, "unknown item type {other:?}"),
        }
    }
    calls.all_answered()
}
