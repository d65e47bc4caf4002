//! What a model has shown that it does not take.
//!
//! No list of models stays current. So each request starts with every feature, and when the provider refuses one by
//! name, it is dropped and the request made again.

use super::Kind;
use super::failure::{Cause, Failure};

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Quirks {
    pub thinking: Thinking,
    /// Anthropic's format requires a limit. The others get none, because no one name for it works everywhere.
    pub max_tokens: u32,
    pub encrypted_reasoning: bool,
    pub stream_usage: bool,
    pub images: bool,
    /// Whether the model's earlier reasoning is sent back.
    pub replay: bool,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Thinking {
    Adaptive,
    /// For Anthropic's older models.
    Budget,
    Off,
}

impl Default for Quirks {
    fn default() -> Self {
        Self {
            thinking: Thinking::Adaptive,
            max_tokens: 32_000,
            encrypted_reasoning: true,
            stream_usage: true,
            images: true,
            replay: true,
        }
    }
}

impl Quirks {
    /// These quirks less the feature that `failure` is about, if it is about one. Each step drops something for good,
    /// so the steps end.
    pub fn without(self, kind: Kind, failure: &Failure, has_images: bool) -> Option<Self> {
        let complaint = failure.detail.to_lowercase();
        let about = |words: &[&str]| words.iter().any(|word| complaint.contains(word));
        let lesser = match kind {
            // Whatever the status: llama.cpp refuses an image with a 500, and OpenRouter with a 404.
            _ if self.images && has_images && about(&["image", "vision", "multimodal", "multi-modal"]) => {
                Self { images: false, ..self }
            }
            _ if failure.cause != Cause::Rejected => self,
            _ if self.replay && about(&["signature", "could not be verified", "could not be decrypted"]) => {
                Self { replay: false, ..self }
            }
            Kind::Anthropic if about(&["thinking"]) => Self {
                thinking: if self.thinking == Thinking::Adaptive { Thinking::Budget } else { Thinking::Off },
                ..self
            },
            Kind::Anthropic if about(&["max_tokens"]) => {
                Self { max_tokens: if self.max_tokens > 8192 { 8192 } else { 4096 }, ..self }
            }
            Kind::OpenaiResponses if about(&["encrypted content", "encrypted_content"]) => {
                Self { encrypted_reasoning: false, ..self }
            }
            Kind::OpenaiResponses if about(&["reasoning"]) => Self { thinking: Thinking::Off, ..self },
            Kind::OpenaiChat if about(&["stream_options"]) => Self { stream_usage: false, ..self },
            Kind::OpenaiChat if about(&["reasoning"]) => Self { replay: false, ..self },
            // An image may be refused in any words, and would then jam the conversation for good.
            _ if has_images => Self { images: false, ..self },
            _ => self,
        };
        (lesser != self).then_some(lesser)
    }

    /// What holds for the model's next call too. One bad image or signature says nothing about the next.
    pub fn lasting(self) -> Self {
        Self { images: true, replay: true, ..self }
    }
}
