//! Seeded changes to good inputs. `PROPTEST_CASES` and `PROPTEST_RNG_SEED` make a longer or another campaign.

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::{Config, RngSeed, TestRunner};

pub fn runner(cases: u32) -> TestRunner {
    let config = Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() };
    TestRunner::new(proptest::test_runner::contextualize_config(config))
}

/// `seed`, with a few short stretches replaced: by nothing, by any byte, by something awkward, or by another of its own.
pub fn changed(seed: Vec<u8>) -> impl Strategy<Value = Vec<u8>> {
    const AWKWARD: &[&[u8]] = &[
        b"\0",
        b"\xff\xff\xff\xff",
        b"\n",
        b"\r",
        b"/../",
        b"\"",
        b"[",
        b"-1",
        b"null",
        b"\xef\xbb\xbf",
        b"\xe2\x80\xa8",
    ];
    let own = seed.clone();
    let replacement = prop_oneof![
        Just(Vec::new()),
        any::<u8>().prop_map(|byte| vec![byte]),
        select(AWKWARD).prop_map(<[u8]>::to_vec),
        (0..own.len(), 0..60_usize).prop_map(move |(at, length)| own[at..].iter().copied().take(length).collect()),
    ];
    prop::collection::vec((any::<Index>(), any::<bool>(), replacement), 1..4).prop_map(move |edits| {
        edits.into_iter().fold(seed.clone(), |mut bytes, (place, overwrites, replacement)| {
            let at = place.index(bytes.len() + 1);
            let end = if overwrites { bytes.len().min(at + replacement.len().max(1)) } else { at };
            bytes.splice(at..end, replacement);
            bytes
        })
    })
}

/// `check` panics on a fault.
pub fn try_changes(seed: &[u8], check: impl Fn(&[u8])) {
    let outcome = runner(300).run(&changed(seed.to_vec()), |bytes| {
        check(&bytes);
        Ok(())
    });
    outcome.unwrap_or_else(|failure| panic!("{failure}"));
}
