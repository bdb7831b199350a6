//! The status that sets, deployments and control planes have in common.

use std::{collections::BTreeMap, sync::Arc};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::{Resource, core::Selector};
use slipway_api::{
    Machine,
    conditions::{Condition, REMEDIATING, SCALING_DOWN, SCALING_UP},
    replicas::{ReplicaCounts, VersionCount},
    workers::GroupStatus,
};
use slipway_controller::{Meta, Report};
use slipway_kubeadm::parse_version;

pub struct Group {
    pub desired: i32,
    pub counts: ReplicaCounts,
    pub versions: Vec<VersionCount>,
    pub is_remediating: bool,
    pub selector: LabelSelector,
}

impl Group {
    pub fn of(machines: &[Arc<Machine>], desired: i32, selector: LabelSelector) -> Self {
        Self {
            desired,
            counts: machines.iter().map(|machine| ReplicaCounts::of(machine)).sum(),
            versions: versions(
                machines.iter().filter_map(|it| Some((it.spec.version.as_deref()?, 1))),
            ),
            is_remediating: machines.iter().any(|machine| machine.is_condemned()),
            selector,
        }
    }

    pub fn status(
        self,
        (parent, old): (&impl Resource, Option<&GroupStatus>),
        report: &Report,
        own: impl IntoIterator<Item = Condition>,
    ) -> GroupStatus {
        let Self { desired, counts, versions, is_remediating, selector } = self;
        let desired = if parent.is_deleting() { 0 } else { desired };
        let current = counts.replicas.unwrap_or(0);
        let common = [
            Condition::new("MachinesReady", counts.ready_replicas == counts.replicas),
            Condition::new("MachinesUpToDate", counts.up_to_date_replicas == counts.replicas),
            Condition::new(SCALING_UP, current < desired),
            Condition::new(SCALING_DOWN, current > desired),
            Condition::new(REMEDIATING, is_remediating),
        ];
        let mut conditions = old.map(|old| old.conditions.clone()).unwrap_or_default();
        report.record(parent.meta(), &mut conditions, own.into_iter().chain(common));
        let selector = Selector::try_from(selector).ok().map(|selector| selector.to_string());
        let observed_generation = parent.meta().generation;
        GroupStatus { conditions, counts, versions, selector, observed_generation }
    }
}

/// Adds up how many Machines have each version, and puts the oldest first.
pub fn versions<'a>(counts: impl Iterator<Item = (&'a str, i32)>) -> Vec<VersionCount> {
    let mut sums = BTreeMap::<_, i32>::new();
    counts.for_each(|(version, count)| *sums.entry(version).or_default() += count);
    let entry =
        |(version, sum): (&str, _)| VersionCount { version: version.into(), replicas: Some(sum) };
    let mut versions: Vec<_> = sums.into_iter().map(entry).collect();
    versions.sort_by_cached_key(|it| parse_version(&it.version));
    versions
}
