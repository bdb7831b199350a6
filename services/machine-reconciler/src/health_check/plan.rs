use std::{collections::HashMap, ops::RangeInclusive, sync::Arc};

use kube::{Resource, ResourceExt};
use slipway_api::{
    Machine, MachineHealthCheck,
    conditions::{
        Condition, EXTERNALLY_REMEDIATED, HEALTH_CHECK_SUCCEEDED, OWNER_REMEDIATED, Truth,
    },
    contract::ProviderObject,
    names::label,
};
use slipway_controller::{Edit, Meta, wait};

use super::{Observed, verdict::Verdict};
use crate::{
    reason::Reason,
    stages::{Plan, batch, edit, existing, unless_deleting, unless_paused},
    world::{self, Marks},
};

#[derive(Debug, strum::IntoStaticStr)]
pub enum Step {
    Begin(Edit),
    Mark(Vec<Marks>),
    /// Marks that Machines have failed, if a fresh list of the Nodes agrees.
    Condemn(Vec<Marks>),
    Request(Vec<Arc<Machine>>),
    Withdraw(Vec<Arc<ProviderObject>>),
}

pub fn plan(o: &Observed) -> Plan<Step> {
    let check = &*o.check;
    unless_paused(check, o.cluster.as_deref())?;
    let cluster = existing(o.cluster.as_deref(), &check.spec.cluster_name)?;
    unless_deleting(cluster)?;
    let member = Edit::of(check).label(label::CLUSTER_NAME, &cluster.name_any());
    edit(member.owner(cluster.owner_ref(&())), Step::Begin)?;
    let brake = o.brake();
    let mut due: Vec<_> = (o.targets.iter().filter(|(machine, _)| !machine.is_deleting()))
        .filter_map(|(it, verdict)| world::marks(it, marks(o, it, verdict, brake.is_none())))
        .collect();
    batch(due.extract_if(.., |(_, marks)| marks[0].status != Truth::False), Step::Mark)?;
    batch(due, Step::Condemn)?;
    if let Some(requests) = &o.requests {
        follow_marks(o, requests.as_ref().map_err(Reason::clone)?)?;
    }
    brake.map_or(Ok(()), wait)
}

/// A request stands from when its Machine is condemned until that is healthy again.
fn follow_marks(o: &Observed, requests: &HashMap<String, Arc<ProviderObject>>) -> Plan<Step> {
    let machines = || o.targets.iter().map(|(machine, _)| machine).filter(|it| !it.is_deleting());
    let lacks_one = |machine: &&Arc<Machine>| {
        has_failed(&o.check, machine)
            && machine.conditions().fails(EXTERNALLY_REMEDIATED)
            && !requests.contains_key(&machine.name_any())
    };
    batch(machines().filter(lacks_one).cloned(), Step::Request)?;
    let healed = machines().filter(|machine| machine.holds(HEALTH_CHECK_SUCCEEDED));
    let standing = healed.filter_map(|machine| requests.get(&machine.name_any()));
    batch(standing.filter(|request| !request.is_deleting()).cloned(), Step::Withdraw)
}

fn signature(check: &MachineHealthCheck) -> String {
    format!("{}: ", check.name_any())
}

fn has_failed(check: &MachineHealthCheck, machine: &Machine) -> bool {
    let failed = machine.condition(HEALTH_CHECK_SUCCEEDED).filter(|it| it.status == Truth::False);
    failed.is_some_and(|it| it.message.starts_with(&signature(check)))
        && machine.is_selected_by(Some(&check.spec.selector))
}

/// A failure is signed, so that two checks of one Machine do not undo each other's marks.
fn marks(
    o: &Observed,
    machine: &Machine,
    verdict: &Verdict,
    may_remediate: bool,
) -> Vec<Condition> {
    let unknown = |type_, reason| Condition {
        status: Truth::Unknown,
        ..Condition::new(type_, false).because(reason)
    };
    // Whichever of the two is not ours to use must not stay behind as a request.
    let (ours, other) = match o.check.request_template() {
        Some(_) => (EXTERNALLY_REMEDIATED, OWNER_REMEDIATED),
        None => (OWNER_REMEDIATED, EXTERNALLY_REMEDIATED),
    };
    let settle = |type_| machine.conditions().fails(type_).then(|| Condition::new(type_, true));
    match verdict {
        _ if o.others.iter().any(|other| has_failed(other, machine)) => Vec::new(),
        Verdict::Failing(at, why) if *at <= o.now => {
            let failure =
                Condition::unless(HEALTH_CHECK_SUCCEEDED, Some(signature(&o.check) + why));
            let request = match may_remediate {
                true => Condition::new(ours, false).because("WaitingForRemediation"),
                false => unknown(ours, "TooManyUnhealthy"),
            };
            [failure.because("Unhealthy"), request].into_iter().chain(settle(other)).collect()
        }
        Verdict::Healthy => {
            let success = Condition::new(HEALTH_CHECK_SUCCEEDED, true);
            [success].into_iter().chain(settle(ours)).chain(settle(other)).collect()
        }
        // A request that is no longer backed by what we see is withdrawn.
        _ if machine.conditions().fails(HEALTH_CHECK_SUCCEEDED) => {
            vec![unknown(HEALTH_CHECK_SUCCEEDED, "Undecided")]
        }
        _ => Vec::new(),
    }
}

impl Observed {
    /// Those that are starting or being deleted are not healthy either, and count for the brake.
    pub(super) fn healthy(&self) -> usize {
        let is_healthy = |(machine, verdict): &&(Arc<Machine>, Verdict)| match verdict {
            Verdict::Healthy => true,
            Verdict::Failing(at, _) => self.now < *at && machine.node_name().is_some(),
            Verdict::Open => false,
        };
        self.targets.iter().filter(is_healthy).count()
    }

    /// How many Machines may be unhealthy for remediation to go ahead.
    pub(super) fn allowed(&self) -> RangeInclusive<usize> {
        let brake =
            self.check.spec.remediation.clone().and_then(|it| it.trigger_if).unwrap_or_default();
        let range = brake.unhealthy_in_range.and_then(|text| {
            let (least, most) = text.trim_matches(['[', ']']).split_once('-')?;
            Some(least.parse().ok()?..=most.parse().ok()?)
        });
        let checked = self.targets.len();
        range.unwrap_or(
            0..=brake
                .unhealthy_less_than_or_equal_to
                .map_or(checked, |it| it.rounded_down(checked)),
        )
    }

    pub(super) fn brake(&self) -> Option<Reason> {
        let (checked, unhealthy) = (self.targets.len(), self.targets.len() - self.healthy());
        (unhealthy > 0 && !self.allowed().contains(&unhealthy))
            .then_some(Reason::TooManyUnhealthy { unhealthy, checked })
    }
}

#[cfg(test)]
mod tests {
    use jiff::Timestamp;
    use serde_json::json;

    use super::*;
    use crate::fixtures::*;

    #[test]
    fn another_checks_mark_stands_only_while_that_check_exists() {
        let check = |name| object(name, json!({"spec": {"selector": {"matchLabels": {"a": "b"}}}}));
        let failure = Condition::unless(HEALTH_CHECK_SUCCEEDED, Some("other: it is ill"));
        let machine: Arc<Machine> = object(
            "m",
            json!({"metadata": {"labels": {"a": "b"}}, "status": {"conditions": [failure]}}),
        );
        let marks = |others| {
            let (targets, now) = (Vec::new(), Timestamp::UNIX_EPOCH);
            let o = Observed {
                check: check("this"),
                cluster: None,
                targets,
                requests: None,
                others,
                now,
            };
            marks(&o, &machine, &Verdict::Healthy, true)
        };
        assert_eq!(marks(vec![check("other")]), []);
        assert_eq!(marks(Vec::new()), [Condition::new(HEALTH_CHECK_SUCCEEDED, true)]);
    }
}
