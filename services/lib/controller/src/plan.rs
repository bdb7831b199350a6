//! What a planner decides, and how that is reported.

use std::fmt::Display;

use jiff::Timestamp;
use kube::api::ObjectMeta;
use slipway_api::conditions::{Condition, Conditions, DELETING, SETTLED};

/// Where a plan stops.
#[derive(Debug, PartialEq)]
pub enum Next<Step, Reason> {
    Act(Step),
    Wait(Reason),
}

/// A plan is a list of stages joined by `?`. Each one is satisfied, or ends the plan with what
/// comes next. When all are satisfied, the object is settled.
pub type Plan<Step, Reason, T = ()> = Result<T, Next<Step, Reason>>;

impl<Step, Reason> From<Reason> for Next<Step, Reason> {
    fn from(reason: Reason) -> Self {
        Self::Wait(reason)
    }
}

pub fn act<Step, Reason, T>(step: Step) -> Plan<Step, Reason, T> {
    Err(Next::Act(step))
}

pub fn wait<Step, Reason, T>(reason: Reason) -> Plan<Step, Reason, T> {
    Err(Next::Wait(reason))
}

/// The API server's limit for a condition's message is 32 KiB.
const MESSAGE_LIMIT: usize = 4096;

/// The outcome of a pass, for the object's status.
pub struct Report {
    /// A CamelCase word and a sentence, unless the object is settled.
    pub(crate) obstacle: Option<(&'static str, String)>,
    pub(crate) now: Timestamp,
}

impl Report {
    pub fn settled(now: Timestamp) -> Self {
        Self { obstacle: None, now }
    }

    pub fn held_up(code: &'static str, message: impl Display, now: Timestamp) -> Self {
        Self { obstacle: Some((code, format!("{:.MESSAGE_LIMIT$}", message.to_string()))), now }
    }

    /// The name of the reason for waiting.
    pub fn code(&self) -> Option<&'static str> {
        self.obstacle.as_ref().map(|&(code, _)| code)
    }

    /// What the object is waiting for.
    pub fn message(&self) -> String {
        self.obstacle.as_ref().map(|(_, message)| message.clone()).unwrap_or_default()
    }

    /// Sets a kind's own conditions, and those that every kind has.
    pub fn record(
        &self,
        object: &ObjectMeta,
        conditions: &mut Conditions,
        own: impl IntoIterator<Item = Condition>,
    ) {
        let code = self.code();
        let explained = |condition: Condition| match code {
            Some(code) => Condition { message: self.message(), ..condition.because(code) },
            None => condition,
        };
        let deleting = match object.deletion_timestamp {
            Some(_) => explained(Condition::new(DELETING, true)),
            None => Condition::new(DELETING, false),
        };
        let common = [
            explained(Condition::new(SETTLED, code.is_none())),
            Condition::new("Paused", code == Some("Paused")),
            deleting,
        ];
        conditions.update(own.into_iter().chain(common), object.generation, self.now);
    }
}
