use std::sync::Arc;

use kube::ResourceExt;
use slipway_api::{
    Machine, MachineDeployment, MachineSet,
    cluster::Endpoint,
    conditions::{AVAILABLE, READY, SETTLED},
    names::finalizer,
};
use slipway_controller::{Meta, Next, act, wait};

use super::Observed;
use crate::{
    providers::{Change, Provided},
    reason::Reason,
    stages::{Plan, claim, gone, remove, remove_all, unless_paused},
    world::owned,
};

#[derive(Debug, strum::IntoStaticStr)]
pub enum Step {
    Begin,
    Claim(Change),
    SetEndpoint(Endpoint),
    DeleteDeployments(Vec<Arc<MachineDeployment>>),
    DeleteSets(Vec<Arc<MachineSet>>),
    DeleteMachines(Vec<Arc<Machine>>),
    DeleteControlPlane(Change),
    DeleteInfrastructure(Change),
    Finish,
}

pub fn plan(o: &Observed) -> Plan<Step> {
    let cluster = &*o.cluster;
    unless_paused(cluster, Some(cluster))?;
    if cluster.is_deleting() {
        return delete(o);
    }
    if !cluster.has_finalizer(finalizer::CLUSTER) {
        return act(Step::Begin);
    }
    let Some(control_plane) = &o.control_plane else {
        return wait(Reason::Unsupported("a Cluster without a controlPlaneRef".into()));
    };
    let members = claim(control_plane, cluster, false, cluster, Step::Claim)?;
    let mut offered = members.spec.control_plane_endpoint.clone();
    if let Some(infrastructure) = &o.infrastructure {
        let object = claim(infrastructure, cluster, false, cluster, Step::Claim)?;
        if !object.status.initialization.provisioned {
            return wait(infrastructure.pending(READY));
        }
        offered = object
            .spec
            .control_plane_endpoint
            .clone()
            .filter(|e| e.address().is_some())
            .or(offered);
    }
    if let (None, Some(endpoint)) = (cluster.endpoint(), offered.filter(|e| e.address().is_some()))
    {
        return act(Step::SetEndpoint(endpoint));
    }
    if let Some(reason) = o.infrastructure_objection().or(o.control_plane_objection()) {
        return wait(reason);
    }
    if members.spec.replicas.is_some_and(|desired| members.status.counts.available() < desired) {
        return wait(control_plane.pending(SETTLED));
    }
    o.workers_objection().map_or(Ok(()), wait)
}

/// Workers go first, then the control plane, then what they all stand on.
fn delete(o: &Observed) -> Plan<Step> {
    let cluster = &*o.cluster;
    if !cluster.has_finalizer(finalizer::CLUSTER) {
        return Ok(());
    }
    let workers: Vec<_> =
        o.machines.iter().filter(|machine| !machine.is_control_plane()).cloned().collect();
    let groups = [
        remove_all(cluster, &owned(o.deployments.clone(), cluster), Step::DeleteDeployments),
        remove_all(cluster, &owned(o.sets.clone(), cluster), Step::DeleteSets),
        remove_all(cluster, &owned(workers.clone(), cluster), Step::DeleteMachines),
    ];
    // One group that is slow to go does not keep the others from starting.
    groups
        .into_iter()
        .min_by_key(|plan| (plan.is_ok(), matches!(plan, Err(Next::Wait(_)))))
        .unwrap_or(Ok(()))?;

    // What it has never claimed, or has orphaned, stays.
    let ours = |provided: &&Provided| provided.lookup.is_err() || provided.of(cluster).is_some();
    if let Some(control_plane) = o.control_plane.as_ref().filter(ours) {
        gone(&workers)?;
        remove(Some(control_plane), cluster, Step::DeleteControlPlane)?;
    }
    remove_all(cluster, &owned(o.machines.clone(), cluster), Step::DeleteMachines)?;
    if let Some(infrastructure) = o.infrastructure.as_ref().filter(ours) {
        gone(&o.machines)?;
        remove(Some(infrastructure), cluster, Step::DeleteInfrastructure)?;
    }
    act(Step::Finish)
}

impl Observed {
    pub(super) fn infrastructure_provisioned(&self) -> bool {
        let provisioned = |provided: &Provided| {
            provided
                .of(&*self.cluster)
                .is_some_and(|object| object.status.initialization.provisioned)
        };
        self.cluster.infrastructure_provisioned()
            || self.infrastructure.as_ref().is_none_or(provisioned)
    }

    pub(super) fn control_plane_initialized(&self) -> bool {
        let object = self.control_plane.as_ref().and_then(|provided| provided.of(&*self.cluster));
        self.cluster.control_plane_initialized()
            || object.is_some_and(|object| object.status.initialization.control_plane_initialized)
    }

    pub(super) fn infrastructure_objection(&self) -> Option<Reason> {
        self.infrastructure.as_ref()?.objection(READY, self.infrastructure_provisioned())
    }

    pub(super) fn control_plane_objection(&self) -> Option<Reason> {
        match &self.control_plane {
            Some(provided) => provided.objection(AVAILABLE, self.control_plane_initialized()),
            None => Some(Reason::WaitingForControlPlane),
        }
    }

    pub(super) fn workers_objection(&self) -> Option<Reason> {
        let available = |md: &MachineDeployment| {
            md.status.as_ref().is_some_and(|s| s.group.conditions.holds(AVAILABLE))
        };
        self.deployments
            .iter()
            .find(|md| !available(md))
            .map(|md| Reason::WaitingForWorkers(md.name_any()))
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use slipway_api::Cluster;

    use super::*;
    use crate::fixtures::*;

    fn deleting() -> Observed {
        let cluster: Arc<Cluster> = object(
            "demo",
            json!({"metadata": {
                "deletionTimestamp": LONG_AGO, "finalizers": [finalizer::CLUSTER],
            }}),
        );
        let ours = || json!({"metadata": owned_by(&*cluster)});
        Observed {
            infrastructure: Some(provided(ours())),
            control_plane: Some(provided(ours())),
            deployments: vec![object("md", ours())],
            machines: vec![object("worker", json!({})), control_plane_machine("cp", json!({}))],
            cluster,
            ..Observed::default()
        }
    }

    #[test]
    fn deletion_goes_from_the_workers_down_to_the_infrastructure() {
        let mut o = deleting();
        assert_eq!(next(plan(&o)), "DeleteDeployments");
        o.deployments.clear();
        assert_eq!(next(plan(&o)), "waiting for Machine worker to be deleted");
        o.machines.remove(0);
        assert_eq!(next(plan(&o)), "DeleteControlPlane");
        o.control_plane = Some(absent());
        assert_eq!(next(plan(&o)), "waiting for Machine cp to be deleted");
        o.machines.clear();
        assert_eq!(next(plan(&o)), "DeleteInfrastructure");
        o.infrastructure = Some(absent());
        assert_eq!(next(plan(&o)), "Finish");
    }

    #[test]
    fn another_clusters_infrastructure_is_neither_claimed_nor_deleted() {
        let other: Arc<Cluster> = object("other", json!({}));
        let mut o = deleting();
        o.infrastructure = Some(provided(json!({"metadata": owned_by(&*other)})));
        let mut live = Observed { infrastructure: o.infrastructure.clone(), ..deleting() };
        Arc::make_mut(&mut live.cluster).metadata.deletion_timestamp = None;
        assert_eq!(next(plan(&live)), "Thing it belongs to Cluster other (UID uid-other)");

        (o.deployments, o.machines, o.control_plane) = Default::default();
        assert_eq!(next(plan(&o)), "Finish");
    }

    #[test]
    fn what_has_been_orphaned_stays() {
        let unowned = || Some(provided(json!({})));
        let deployments = vec![object("md", json!({}))];
        let o = Observed {
            infrastructure: unowned(),
            control_plane: unowned(),
            deployments,
            ..deleting()
        };
        assert_eq!(next(plan(&o)), "Finish");
    }

    #[test]
    fn a_paused_cluster_is_not_deleted() {
        let mut o = deleting();
        Arc::make_mut(&mut o.cluster).spec.paused = Some(true);
        assert_eq!(next(plan(&o)), "Cluster demo is paused");
    }
}
