use slipway_api::{
    cluster::{ClusterInitialization, ClusterPhase, ClusterStatus, Tally},
    conditions::{
        AVAILABLE, Condition, READY, REMEDIATING, ROLLING_OUT, SCALING_DOWN, SCALING_UP, Truth,
        UP_TO_DATE,
    },
    replicas::ReplicaCounts,
    workers::GroupStatus,
};
use slipway_controller::{Meta, Report};

use super::Observed;
use crate::reason::Reason;

pub fn status(o: &Observed, report: &Report) -> ClusterStatus {
    let cluster = &*o.cluster;
    let mut status = cluster.status.clone().unwrap_or_default();
    let (provisioned, initialized) =
        (o.infrastructure_provisioned(), o.control_plane_initialized());
    status.observed_generation = cluster.metadata.generation;
    status.initialization = (provisioned || initialized).then_some(ClusterInitialization {
        infrastructure_provisioned: provisioned.then_some(true),
        control_plane_initialized: initialized.then_some(true),
    });
    status.phase = Some(if cluster.is_deleting() {
        ClusterPhase::Deleting
    } else if provisioned && cluster.endpoint().is_some() {
        ClusterPhase::Provisioned
    } else {
        ClusterPhase::Provisioning
    });

    if let Some(infrastructure) =
        o.infrastructure.as_ref().and_then(|provided| provided.of(cluster))
    {
        status.failure_domains = infrastructure.status.failure_domains.clone();
    }
    status.control_plane = (o.control_plane.as_ref().and_then(|provided| provided.of(cluster)))
        .map(|object| Tally {
            desired_replicas: object.spec.replicas,
            counts: object.status.counts,
        })
        .filter(|tally| *tally != Tally::default());
    if o.control_plane.is_none() {
        let counts: ReplicaCounts = o.control_plane_machines().map(ReplicaCounts::of).sum();
        status.control_plane = Some(Tally { desired_replicas: counts.replicas, counts });
    }
    status.workers = Some(workers(o));

    let parts = [
        ("InfrastructureReady", o.infrastructure_objection()),
        ("ControlPlaneAvailable", o.control_plane_objection()),
        ("WorkersAvailable", o.workers_objection()),
    ];
    let deleting = cluster.is_deleting().then_some(Reason::ClusterDeleting);
    let unreachable = deleting.clone().or(o.connection_objection());
    let unavailable = deleting
        .or_else(|| parts.iter().find_map(|(_, objection)| objection.clone()))
        .or(unreachable.clone())
        .or_else(|| o.gate_objection());
    let mut conditions = vec![Condition::unless(AVAILABLE, unavailable)];
    conditions.extend(parts.map(|(type_, objection)| Condition::unless(type_, objection)));
    let probe = if unreachable.is_none() { "ProbeSucceeded" } else { "ProbeFailed" };
    conditions.push(Condition::unless("RemoteConnectionProbe", unreachable).because(probe));
    conditions.push(Condition::new("ControlPlaneInitialized", initialized));
    for (role, tally) in [("ControlPlane", &status.control_plane), ("Worker", &status.workers)] {
        let counts = tally.as_ref().map(|tally| tally.counts).unwrap_or_default();
        for (what, count) in
            [(READY, counts.ready_replicas), (UP_TO_DATE, counts.up_to_date_replicas)]
        {
            conditions
                .push(Condition::new(&format!("{role}Machines{what}"), count == counts.replicas));
        }
    }
    for type_ in [ROLLING_OUT, SCALING_UP, SCALING_DOWN, REMEDIATING] {
        conditions.push(Condition::new(type_, holds_for_any_group(o, type_)));
    }
    report.record(&cluster.metadata, &mut status.conditions, conditions);
    status
}

/// The groups of workers that no other group owns, each with the size that it wants.
fn groups(o: &Observed) -> impl Iterator<Item = (i32, Option<&GroupStatus>)> {
    let deployments = o.deployments.iter();
    let sets = o.sets.iter().filter(|set| set.controller().is_none());
    (deployments.map(|it| (it.spec.set.desired(), it.status.as_ref().map(|status| &status.group))))
        .chain(sets.map(|it| (it.spec.desired(), it.status.as_ref())))
}

fn workers(o: &Observed) -> Tally {
    let lone = o.machines.iter().filter(|it| !it.is_control_plane() && it.controller().is_none());
    let wanted = groups(o).map(|(desired, _)| desired).chain(lone.clone().map(|_| 1));
    let counts = groups(o).filter_map(|(_, status)| Some(status?.counts));
    Tally {
        desired_replicas: Some(wanted.sum()),
        counts: counts.chain(lone.map(|machine| ReplicaCounts::of(machine))).sum(),
    }
}

fn holds_for_any_group(o: &Observed, type_: &str) -> bool {
    let control_plane =
        o.control_plane.as_ref().and_then(|it| it.of(&*o.cluster)?.condition(type_));
    control_plane.is_some_and(|condition| condition.status == Truth::True)
        || groups(o).any(|(_, status)| status.is_some_and(|it| it.conditions.holds(type_)))
}
