//! Times at which a plan changes though nothing else does.

use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use kube::Resource;
use slipway_api::{Machine, names::annotation};
use slipway_controller::Meta;

pub fn after(start: Timestamp, seconds: i32) -> Timestamp {
    start.saturating_add(SignedDuration::from_secs(seconds.into())).unwrap_or(Timestamp::MAX)
}

/// The same, where 0 seconds mean that there is no limit.
pub fn limit(start: Option<&Time>, seconds: Option<i32>) -> Option<Timestamp> {
    Some(after(start?.0, seconds.filter(|&seconds| seconds > 0)?))
}

/// As exact as the API server's own times, with which it is compared.
pub fn to_the_second(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second()).unwrap_or(time)
}

/// The time until the first of those that have not passed.
pub fn next(now: Timestamp, deadlines: impl IntoIterator<Item = Timestamp>) -> Option<Duration> {
    deadlines
        .into_iter()
        .filter(|&at| at > now)
        .min()
        .map(|at| at.duration_since(now).unsigned_abs())
}

/// The Machine's own annotation comes before its bootstrap config's.
pub fn certificates_expiry(machine: &Machine, config: Option<&impl Resource>) -> Option<Timestamp> {
    let key = annotation::CERTIFICATES_EXPIRY;
    let parse = |text: Option<&str>| text?.parse().ok();
    parse(machine.annotation(key)).or_else(|| parse(config?.annotation(key)))
}

/// A `rollout.after`, which counts once it has passed.
#[derive(Clone, Copy)]
pub struct Cutoff {
    time: Option<Timestamp>,
    now: Timestamp,
}

impl Cutoff {
    pub fn of(after: Option<&Time>, now: Timestamp) -> Self {
        Self { time: after.map(|time| time.0), now }
    }

    pub fn due_in(self) -> Option<Duration> {
        next(self.now, self.time)
    }

    fn passed(self) -> Option<Timestamp> {
        self.time.filter(|&time| time <= self.now)
    }

    pub fn excludes(self, child: &impl Resource) -> bool {
        self.passed().is_some_and(|time| {
            child.created() < time
                && child.annotation(annotation::MADE_AFTER) != Some(&time.to_string())
        })
    }

    /// For a new child, which an API server whose clock is behind would date before the cutoff.
    pub fn mark(self) -> Option<(String, String)> {
        self.passed().map(|time| (annotation::MADE_AFTER.into(), time.to_string()))
    }
}
