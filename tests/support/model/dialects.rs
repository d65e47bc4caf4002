//! The rules of particular Chat Completions servers, each with its source. `/as/NAME/v1` plays the server of that name.
//!
//! `owner/repo#N` is an issue on GitHub, where the refusal is quoted.

use serde_json::Value;

use super::rules::list;

pub const SERVERS: [&str; 7] = ["openai", "gemini", "openrouter", "deepseek", "mistral", "groq", "lm-studio"];

/// What Gemini puts on the first call of a reply.
pub const THOUGHT_SIGNATURE: &str = "c2lnbmVk";

/// The status and words with which `server` refuses this request, if it does.
pub fn refusal(server: &str, request: &Value) -> Option<(u16, String)> {
    let messages = list(&request["messages"]);
    let replies = || messages.iter().filter(|message| message["role"] == "assistant");
    let ids = || replies().flat_map(|reply| list(&reply["tool_calls"])).map(|call| call["id"].as_str().unwrap());
    let limit = request["max_tokens"].as_u64().or(request["max_completion_tokens"].as_u64());
    let has_field = |field: &str| replies().any(|reply| !reply[field].is_null());
    let refuse = |status, words: &str| Some((status, words.to_owned()));

    match server {
        // The `openai` package's notes on `max_tokens`, which reasoning models don't take.
        "openai" if !request["max_tokens"].is_null() => refuse(
            400,
            "Unsupported parameter: 'max_tokens' is not supported with this model. Use 'max_completion_tokens' instead.",
        ),
        // karthink/gptel#1146 has the refusal, and jeremychone/rust-genai#115 the signature for another model's call.
        "gemini" => {
            let is_signed = |call: &Value| {
                let signature = &call["extra_content"]["google"]["thought_signature"];
                signature == THOUGHT_SIGNATURE || signature == "skip_thought_signature_validator"
            };
            replies().filter_map(|reply| list(&reply["tool_calls"]).first()).find(|call| !is_signed(call))?;
            refuse(400, "Function call is missing a thought_signature in functionCall parts.")
        }
        // can1357/oh-my-pi#9569: credit is checked for the limit on output, or else for the model's own maximum.
        "openrouter" if limit.unwrap_or(65_536) > 40_000 => refuse(
            402,
            "This request requires more credits, or fewer max_tokens. You requested up to 65536 tokens, but can only afford 40000.",
        ),
        // openclaw/openclaw#73417: on every assistant message, with calls or without.
        "deepseek" if replies().any(|reply| !reply["reasoning_content"].is_string()) => {
            refuse(400, "The `reasoning_content` in the thinking mode must be passed back to the API.")
        }
        // `protocol/instruct/validator.py` in mistral-common 1.5.4. Later versions have dropped the rule on roles.
        "mistral" => {
            if let Some(id) = ids().find(|id| id.len() != 9 || !id.chars().all(|c| c.is_ascii_alphanumeric())) {
                return refuse(400, &format!("Tool call id was {id} but must be a-z, A-Z, 0-9, with a length of 9."));
            }
            if messages.windows(2).any(|pair| pair[0]["role"] == "tool" && pair[1]["role"] == "user") {
                return refuse(400, "Unexpected role 'user' after role 'tool'");
            }
            // Its SDK's request has no such field, and unknown fields are refused.
            request.get("stream_options")?;
            refuse(422, "body.stream_options: Extra inputs are not permitted")
        }
        // karthink/gptel#774 and janhq/jan#8136.
        "groq" if has_field("reasoning") || has_field("reasoning_content") => {
            refuse(400, "for 'role:assistant' the following must be satisfied[(property 'reasoning' is unsupported)]")
        }
        // anomalyco/opencode#1000.
        "groq" if limit > Some(16_384) => refuse(400, "`max_tokens` must be less than or equal to `16384`"),
        // LM Studio refuses nothing of its own. It may leave thinking in the text: anomalyco/opencode#11439.
        _ => None,
    }
}

/// Whether OpenRouter would cache this request for Claude, which it does only up to a mark.
pub fn is_marked_for_caching(request: &Value) -> bool {
    list(&request["messages"]).last().is_some_and(|last| last["content"][0]["cache_control"]["type"] == "ephemeral")
}
