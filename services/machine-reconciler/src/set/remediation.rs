//! Replaces the Machines that a health check has marked, ever more slowly if replacements fail too.

use std::sync::Arc;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::json;
use slipway_api::{
    Machine, MachineDeployment, MachineSet,
    conditions::HEALTH_CHECK_SUCCEEDED,
    names::{annotation, label},
};
use slipway_controller::{Edit, Key, Meta, Pass, act, wait};

use super::{Observed, plan::Step};
use crate::{
    deadline::{after, to_the_second},
    reason::Reason,
    stages::Plan,
    world::World,
};

const FIRST_PAUSE_SECONDS: i32 = 60;
/// After so many failures in a row, the pause is a day.
const BUDGET: u32 = 5;
const DAY: i32 = 24 * 3600;
/// A replacement that has lived this long has not failed: something else has happened to it.
const PROVEN_SECONDS: i32 = 3600;

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
struct History {
    failures: u32,
    last: Timestamp,
}

/// `machines` are all the cluster's, as the limit spans the deployment's sets.
pub fn allowance(
    world: &World,
    pass: &mut Pass,
    set: &MachineSet,
    machines: &[Arc<Machine>],
) -> Option<usize> {
    machines.iter().find(|machine| machine.needs_remediation())?;
    let name = &set.owner::<MachineDeployment>()?.name;
    let deployment = world.deployments.get(pass, &Key::beside(set, name))?;
    let limit = deployment.spec.remediation.as_ref()?.max_in_flight.as_ref()?;
    let is_in_flight = |it: &&Arc<Machine>| {
        it.is_condemned() && it.is_deleting() && it.label(label::DEPLOYMENT_NAME) == Some(name)
    };
    let in_flight = machines.iter().filter(is_in_flight).count();
    Some(limit.rounded_up(deployment.spec.set.wanted()).saturating_sub(in_flight))
}

pub fn plan(o: &Observed) -> Plan<Step> {
    let mut unhealthy: Vec<_> =
        o.machines.iter().filter(|it| it.needs_remediation()).cloned().collect();
    if unhealthy.is_empty() {
        return Ok(());
    }
    unhealthy
        .sort_by_key(|it| (it.annotation(annotation::REMEDIATE_MACHINE).is_none(), it.created()));
    unhealthy.truncate(o.allowance.unwrap_or(usize::MAX));
    if unhealthy.is_empty() {
        return wait(Reason::RemediationDeferred);
    }
    let (past, last) = (o.history(), to_the_second(o.now));
    let history = match o.backing_off_until() {
        Some(until) if o.now < until => {
            return wait(Reason::RemediationBackingOff { failures: past.failures + 1, until });
        }
        Some(_) => History { failures: past.failures + 1, last },
        // The earlier replacements are still on trial.
        None if o.now < after(past.last, PROVEN_SECONDS) => past,
        None => History { failures: 0, last },
    };
    let history = json!(history).to_string();
    act(Step::Remediate(
        Edit::of(&*o.set).annotation(annotation::REMEDIATIONS, &history),
        unhealthy,
    ))
}

impl Observed {
    fn history(&self) -> History {
        let text = self.set.annotation(annotation::REMEDIATIONS);
        text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
    }

    /// None unless a replacement has failed.
    pub(super) fn backing_off_until(&self) -> Option<Timestamp> {
        let History { failures, last } = self.history();
        let has_failed = |machine: &Arc<Machine>| {
            let marked = machine
                .condition(HEALTH_CHECK_SUCCEEDED)
                .and_then(|it| it.last_transition_time.as_ref());
            let is_young = marked.is_some_and(|at| at.0 < after(machine.created(), PROVEN_SECONDS));
            // One from the very second of the remediation may be the one that it was for.
            let trial = after(last, 1)..after(last, PROVEN_SECONDS);
            let is_replacement = trial.contains(&machine.created());
            machine.needs_remediation() && is_replacement && is_young
        };
        let pause = if failures + 1 < BUDGET { FIRST_PAUSE_SECONDS << failures } else { DAY };
        self.machines.iter().any(has_failed).then(|| after(last, pause))
    }
}
