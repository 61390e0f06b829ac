//! A seeded mutation fuzzer.

use std::panic::{AssertUnwindSafe, catch_unwind};

use fastrand::Rng;

const DEFAULT_ROUND_COUNT: u64 = 2000;

/// Calls `check` with `samples` that are truncated, spliced or extended with `fragments`, and reports the first input
/// that panics. `SQLSTAMP_FUZZ_ROUNDS` sets the number of rounds; a round's number is its seed.
pub fn fuzz(samples: &[impl AsRef<str>], fragments: &[&str], check: impl Fn(&[u8], &mut Rng)) {
    let round_count =
        std::env::var("SQLSTAMP_FUZZ_ROUNDS").map_or(DEFAULT_ROUND_COUNT, |text| text.parse().expect("a number"));
    for round in 0..round_count {
        let mut rng = Rng::with_seed(round);
        let pick_sample = |rng: &mut Rng| samples[rng.usize(..samples.len())].as_ref().as_bytes();
        let mut input = pick_sample(&mut rng).to_vec();
        for _ in 0..rng.usize(1..5) {
            let start = rng.usize(..=input.len());
            let end = input.len().min(start + rng.usize(..12));
            let (removed, inserted) = match rng.u8(..8) {
                0 => (start..end, Vec::new()),
                1 => (start..input.len(), Vec::new()),
                2 => (start..start, input[start..end].repeat(rng.usize(1..20))),
                3 => (start..input.len().min(start + 1), vec![rng.u8(..)]),
                4 => {
                    let other = pick_sample(&mut rng);
                    (start..end, other[rng.usize(..=other.len())..].to_vec())
                }
                _ => (start..start, fragments[rng.usize(..fragments.len())].into()),
            };
            input.splice(removed, inserted);
        }
        let outcome = catch_unwind(AssertUnwindSafe(|| check(&input, &mut rng)));
        assert!(outcome.is_ok(), "round {round}: {:?}", String::from_utf8_lossy(&input));
    }
}
