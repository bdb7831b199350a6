use slipway_api::{
    cluster::{ClusterInitialization, ClusterPhase, ClusterStatus, Tally},
    conditions::{AVAILABLE, Condition},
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
    status.workers = Some(Tally {
        desired_replicas: Some(o.deployments.iter().map(|md| md.spec.set.desired()).sum()),
        counts: o.deployments.iter().filter_map(|md| Some(md.status.as_ref()?.group.counts)).sum(),
    });

    let parts = [
        ("InfrastructureReady", o.infrastructure_objection()),
        ("ControlPlaneAvailable", o.control_plane_objection()),
        ("WorkersAvailable", o.workers_objection()),
    ];
    let deleting = cluster.is_deleting().then_some(Reason::ClusterDeleting);
    let unavailable =
        deleting.or_else(|| parts.iter().find_map(|(_, objection)| objection.clone()));
    let conditions = [(AVAILABLE, unavailable)].into_iter().chain(parts);
    let conditions = conditions.map(|(type_, objection)| Condition::unless(type_, objection));
    let initialized = Condition::new("ControlPlaneInitialized", initialized);
    report.record(&cluster.metadata, &mut status.conditions, conditions.chain([initialized]));
    status
}
