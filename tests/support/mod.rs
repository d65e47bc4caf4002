//! What the integration tests and the benchmarks share: the real binary under test, a scripted model, and an internet.

pub mod campaign;
pub mod conversations;
pub mod desktop;
pub mod disk;
pub mod internet;
pub mod model;
pub mod notes;
pub mod provider;
mod server;
pub mod shop;
pub mod telegram;
pub mod terminal;
pub mod whisper;
// As `zip`, it would hide the crate of that name.
#[path = "zip.rs"]
pub mod zips;

use std::time::{Duration, Instant};

pub use server::*;

/// Generous, because the KVM lab is slow, and a test that passes never waits this long.
pub const PATIENCE: Duration = Duration::from_secs(240);

/// One transparent pixel.
pub const PNG_IN_BASE64: &str =
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNkYPhfDwAChwGA60e6kgAAAABJRU5ErkJggg==";

/// A valid `p256dh` for a subscription to pushes.
pub const PUSH_KEY: &str = "BGsX0fLhLEJH-Lzm5WOkQPJ3A32BLeszoPShOUXYmMKWT-NC4v4af5uO5-tKfA-eFivOM1drMV7Oy7ZAaDe_UfU";

/// The id at the end of a path such as `/conversations/ID`.
pub fn id_of(path: &str) -> &str {
    path.rsplit('/').next().unwrap()
}

/// Polls until `probe` gives a value.
pub async fn eventually<T>(what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    let (start, mut pause) = (Instant::now(), Duration::from_millis(5));
    loop {
        if let Some(value) = probe().await {
            return value;
        }
        assert!(start.elapsed() < PATIENCE, "gave up waiting until {what}");
        tokio::time::sleep(pause).await;
        pause = (pause * 2).min(Duration::from_millis(200));
    }
}

pub async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    eventually(what, async || holds().await.then_some(())).await;
}

#[track_caller]
pub fn assert_has(text: impl AsRef<str>, part: &str) {
    assert!(text.as_ref().contains(part), "expected {part:?} in {:?}", text.as_ref());
}
