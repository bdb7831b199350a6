//! Answers that are remembered briefly.

use std::{
    collections::HashMap,
    hash::Hash,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

/// How long a revoked token or role can go on working.
const LIFETIME: Duration = Duration::from_secs(30);
const CAPACITY: usize = 16_384;

pub struct Recent<K, V>(Mutex<HashMap<K, (Instant, V)>>);

impl<K, V> Default for Recent<K, V> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

impl<K: Eq + Hash, V: Clone> Recent<K, V> {
    /// The remembered answer for `key`, or else that of `ask`. Errors are not remembered.
    pub async fn or_ask<E>(&self, key: K, ask: impl Future<Output = Result<V, E>>) -> Result<V, E> {
        if let Some((asked, answer)) = self.0.lock().get(&key)
            && asked.elapsed() < LIFETIME
        {
            return Ok(answer.clone());
        }
        let asked = Instant::now();
        let answer = ask.await?;
        let mut answers = self.0.lock();
        if answers.len() >= CAPACITY {
            answers.clear();
        }
        answers.insert(key, (asked, answer.clone()));
        Ok(answer)
    }
}
