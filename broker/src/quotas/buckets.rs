//! Token buckets that can go into debt.

use std::collections::HashMap;
use std::hash::Hash;
use std::time::{Duration, Instant};

/// A bucket holds what its rate gives in this many seconds.
const BURST_SECONDS: f64 = 1.0;
const SWEEP_LEN_MIN: usize = 1024;

pub struct Buckets<K> {
    all: HashMap<K, Bucket>,
    /// Full buckets are dropped when there are this many, as clients choose the keys.
    sweep_len: usize,
}

#[derive(Clone, Copy)]
struct Bucket {
    /// How much it lacks of being full.
    taken: f64,
    per_second: f64,
    as_of: Instant,
}

impl<K> Default for Buckets<K> {
    fn default() -> Self {
        Self {
            all: HashMap::new(),
            sweep_len: SWEEP_LEN_MIN,
        }
    }
}

impl<K: Clone + Eq + Hash> Buckets<K> {
    /// Returns how long the bucket will then be in debt.
    pub fn take(&mut self, key: &K, per_second: f64, amount: f64, now: Instant) -> Duration {
        if self.all.len() >= self.sweep_len {
            self.all.retain(|_, bucket| bucket.taken_at(now) > 0.0);
            self.sweep_len = (2 * self.all.len()).max(SWEEP_LEN_MIN);
        }
        let taken = self.all.get(key).map_or(0.0, |bucket| bucket.taken_at(now)) + amount;
        self.all.insert(
            key.clone(),
            Bucket {
                taken,
                per_second,
                as_of: now,
            },
        );
        let seconds = (taken / per_second - BURST_SECONDS).max(0.0);
        Duration::try_from_secs_f64(seconds).unwrap_or(Duration::MAX)
    }
}

impl Bucket {
    fn taken_at(&self, now: Instant) -> f64 {
        (self.taken - self.per_second * now.duration_since(self.as_of).as_secs_f64()).max(0.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_burst_is_free_and_the_rest_is_paid_for_at_the_rate() {
        let (mut buckets, start) = (Buckets::default(), Instant::now());
        let mut take = |key, rate, amount, seconds| {
            buckets
                .take(&key, rate, amount, start + Duration::from_secs(seconds))
                .as_secs_f64()
        };
        assert_eq!(take("a", 100.0, 100.0, 0), 0.0);
        assert_eq!(take("a", 100.0, 300.0, 0), 3.0);
        assert_eq!(take("b", 100.0, 50.0, 0), 0.0);
        assert_eq!(take("a", 100.0, 0.0, 2), 1.0);
        // A new rate counts at once, and idle time earns no more than one burst.
        assert_eq!(take("a", 400.0, 0.0, 2), 0.0);
        assert_eq!(take("a", 100.0, 200.0, 1000), 1.0);
    }

    #[test]
    fn only_buckets_that_are_not_full_are_kept() {
        let (mut buckets, start) = (Buckets::default(), Instant::now());
        buckets.take(&0, 1.0, 1e6, start);
        (1..10_000)
            .for_each(|key| _ = buckets.take(&key, 1.0, 1.0, start + Duration::from_secs(key)));
        assert!(buckets.all.len() <= SWEEP_LEN_MIN && buckets.all.contains_key(&0));
    }
}
