//! Tests that drive the real binary. They need root and a built image: `tests/run` sees to both.

#![allow(clippy::unwrap_used)]

#[path = "../support/mod.rs"]
mod support;

mod access;
mod approvals;
mod attachments;
mod checkpoints;
mod conformance;
mod conversations;
mod crashes;
mod devices;
mod egress;
mod faults;
mod guard;
mod images;
mod inference;
mod lifetimes;
mod limits;
mod memory;
mod openai;
mod privileges;
mod providers;
mod readme;
mod routes;
mod secrets;
mod serve;
mod sleep;
mod terminal;
mod tools;
mod turns;
mod upgrades;
mod web;
