//! How much one caller may ask of one replica. What is beyond that is refused at once.

use std::{collections::HashMap, hash::Hash, net::IpAddr, num::NonZeroU32, sync::Arc};

use governor::{DefaultKeyedRateLimiter, Quota, RateLimiter};
use parking_lot::Mutex;
use tonic::Status;

use crate::settings::Grpc;

/// Each costs the API server a review, and anyone can make one up.
const NEW_TOKENS_PER_SECOND: NonZeroU32 = NonZeroU32::new(50).unwrap();
/// How many seconds' worth may come at once.
const BURST: NonZeroU32 = NonZeroU32::new(5).unwrap();
const TIDY_ABOVE: usize = 4096;

pub struct Quotas {
    calls: Rate<String>,
    tokens: Rate<Option<IpAddr>>,
    /// Each open stream holds a clone of its caller's.
    streams: Mutex<HashMap<String, Arc<()>>>,
    streams_per_caller: NonZeroU32,
}

struct Rate<K: Clone + Eq + Hash>(NonZeroU32, DefaultKeyedRateLimiter<K>);

impl<K: Clone + Eq + Hash> Rate<K> {
    fn per_second(limit: NonZeroU32) -> Self {
        let quota = Quota::per_second(limit).allow_burst(limit.saturating_mul(BURST));
        Self(limit, RateLimiter::keyed(quota))
    }

    fn count(&self, key: &K, limit: &str) -> Result<(), Status> {
        if self.1.len() > TIDY_ABOVE {
            self.1.retain_recent();
        }
        self.1.check_key(key).map_err(|_| reached(limit, self.0))
    }
}

fn reached(limit: &str, size: NonZeroU32) -> Status {
    Status::resource_exhausted(format!("{limit} ({size}) is reached"))
}

impl Quotas {
    pub fn new(settings: &Grpc) -> Self {
        Self {
            calls: Rate::per_second(settings.calls_per_second),
            tokens: Rate::per_second(NEW_TOKENS_PER_SECOND),
            streams: Mutex::default(),
            streams_per_caller: settings.streams_per_caller,
        }
    }

    pub fn count_call(&self, caller: &String) -> Result<(), Status> {
        self.calls.count(caller, "grpc.calls_per_second")
    }

    pub fn count_new_token(&self, source: Option<IpAddr>) -> Result<(), Status> {
        self.tokens.count(&source, "the limit of unknown tokens a second from one address")
    }

    /// The stream counts until the answer is dropped.
    pub fn count_stream(&self, caller: &str) -> Result<Arc<()>, Status> {
        let mut streams = self.streams.lock();
        streams.retain(|_, open| Arc::strong_count(open) > 1);
        let open = streams.entry(caller.into()).or_default();
        if Arc::strong_count(open) > self.streams_per_caller.get() as usize {
            return Err(reached("grpc.streams_per_caller", self.streams_per_caller));
        }
        Ok(open.clone())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_callers_streams_and_calls_use_up_nothing_of_anothers() {
        let one = NonZeroU32::MIN;
        let quotas = Quotas::new(&Grpc {
            calls_per_second: one,
            streams_per_caller: one,
            ..Grpc::default()
        });
        let open = quotas.count_stream("a").unwrap();
        let refusal = quotas.count_stream("a").unwrap_err();
        assert_eq!(refusal.message(), "grpc.streams_per_caller (1) is reached");
        quotas.count_stream("b").unwrap();
        drop(open);
        quotas.count_stream("a").unwrap();

        let admitted = (0..1000).take_while(|_| quotas.count_call(&"a".into()).is_ok()).count();
        assert!((5..1000).contains(&admitted));
        quotas.count_call(&"b".into()).unwrap();
    }
}
