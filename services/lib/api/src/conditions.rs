//! Status conditions.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use macro_rules_attribute::apply;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{choice, model};

pub const AVAILABLE: &str = "Available";
pub const READY: &str = "Ready";
pub const UP_TO_DATE: &str = "UpToDate";
pub const DELETING: &str = "Deleting";
pub const HEALTH_CHECK_SUCCEEDED: &str = "HealthCheckSucceeded";
/// False when a health check asks the Machine's owner to replace it.
pub const OWNER_REMEDIATED: &str = "OwnerRemediated";
/// False while a request to another controller stands in for that.
pub const EXTERNALLY_REMEDIATED: &str = "ExternallyRemediated";
pub const REMEDIATING: &str = "Remediating";
pub const ROLLING_OUT: &str = "RollingOut";
pub const SCALING_UP: &str = "ScalingUp";
pub const SCALING_DOWN: &str = "ScalingDown";
/// The reason of a Machine's condition that is unknown because its cluster cannot be seen.
pub const CONNECTION_DOWN: &str = "ConnectionDown";
/// Slipway's own: true when a controller has nothing left to do, and otherwise what it waits for.
pub const SETTLED: &str = "Settled";

#[apply(choice)]
#[derive(Default)]
pub enum Truth {
    True,
    False,
    #[default]
    Unknown,
}

#[apply(model)]
pub struct Condition {
    /// The aspect that the condition is about.
    #[serde(rename = "type")]
    pub type_: String,
    /// Whether it holds.
    pub status: Truth,
    /// Why, as one CamelCase word.
    pub reason: String,
    /// Why, for people.
    pub message: String,
    /// When `status` last changed.
    pub last_transition_time: Option<Time>,
    /// The generation of the object that was judged.
    pub observed_generation: Option<i64>,
}

impl Condition {
    /// A condition with the conventional reason: `Ready` or `NotReady` for the type `NodeReady`.
    pub fn new(type_: &str, holds: bool) -> Self {
        let (status, not) = if holds { (Truth::True, "") } else { (Truth::False, "Not") };
        let words = [READY, AVAILABLE, UP_TO_DATE, "Healthy", "Initialized"];
        let word = words.into_iter().find(|word| type_.ends_with(word)).unwrap_or(type_);
        Self { type_: type_.into(), status, reason: format!("{not}{word}"), ..Self::default() }
    }

    /// A condition that holds unless there is an objection, which becomes its message.
    pub fn unless(type_: &str, objection: Option<impl ToString>) -> Self {
        let holds = objection.is_none();
        Self {
            message: objection.map(|o| o.to_string()).unwrap_or_default(),
            ..Self::new(type_, holds)
        }
    }

    pub fn because(self, reason: &str) -> Self {
        Self { reason: reason.into(), ..self }
    }
}

/// What is known about the object, one entry for each aspect.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
pub struct Conditions(Vec<Condition>);

impl Conditions {
    pub const NONE: &Self = &Self(Vec::new());

    pub fn get(&self, type_: &str) -> Option<&Condition> {
        self.0.iter().find(|condition| condition.type_ == type_)
    }

    pub fn holds(&self, type_: &str) -> bool {
        self.get(type_).is_some_and(|condition| condition.status == Truth::True)
    }

    /// It is there, and false.
    pub fn fails(&self, type_: &str) -> bool {
        self.get(type_).is_some_and(|condition| condition.status == Truth::False)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Sets the given conditions and keeps all others, which may belong to other controllers.
    pub fn update(
        &mut self,
        conditions: impl IntoIterator<Item = Condition>,
        generation: Option<i64>,
        now: jiff::Timestamp,
    ) {
        for mut new in conditions {
            new.observed_generation = generation;
            new.last_transition_time = Some(Time(now));
            match self.0.iter_mut().find(|old| old.type_ == new.type_) {
                Some(old) => {
                    if old.status == new.status {
                        new.last_transition_time = old.last_transition_time.take();
                    }
                    *old = new;
                }
                None => self.0.push(new),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;

    use super::*;

    fn at(second: i64) -> Timestamp {
        Timestamp::from_second(second).unwrap()
    }

    #[test]
    fn transition_time_moves_only_with_the_status() {
        let mut conditions = Conditions::default();
        let since = |all: &Conditions| all.get(READY).unwrap().last_transition_time.clone();
        conditions.update([Condition::unless(READY, Some("booting"))], None, at(1));
        conditions.update([Condition::unless(READY, Some("joining"))], None, at(2));
        assert_eq!(since(&conditions), Some(Time(at(1))));
        conditions.update([Condition::new(READY, true)], None, at(3));
        assert_eq!(since(&conditions), Some(Time(at(3))));
    }

    #[test]
    fn conditions_of_other_controllers_are_kept() {
        let mut conditions = Conditions::default();
        conditions.update([Condition::new("Foreign", true)], None, at(1));
        conditions.update([Condition::new(READY, false)], None, at(2));
        assert!(conditions.holds("Foreign"));
    }
}
