use std::{sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use slipway_api::{
    ClusterResourceSetBinding, Machine, MachineDeployment, MachineSet,
    cluster::{DELETE, Endpoint},
    conditions::{AVAILABLE, Conditions, READY, SETTLED},
    contract::ProviderObject,
    gates,
    names::finalizer,
};
use slipway_controller::{Meta, Next, act, wait};

use super::Observed;
use crate::{
    founding, operation,
    providers::{Change, Provided},
    reason::Reason,
    stages::{Plan, batch, claim, gone, remove, remove_all, unless_paused},
    world::owned,
};

#[derive(Debug, strum::IntoStaticStr)]
pub enum Step {
    Begin,
    BeginUpgrade(String),
    BeginDeletion,
    Claim(Change),
    SetEndpoint(Endpoint),
    OwnSecrets(Vec<Arc<Secret>>),
    WriteKubeconfig { endpoint: String },
    CheckInitialized,
    DeleteDeployments(Vec<Arc<MachineDeployment>>),
    DeleteSets(Vec<Arc<MachineSet>>),
    DeleteMachines(Vec<Arc<Machine>>),
    DeleteControlPlane(Change),
    DeleteInfrastructure(Change),
    DeleteBinding(Vec<Arc<ClusterResourceSetBinding>>),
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
    if let Some(upgrade) = o.upgrade().filter(|it| Some(it.as_str()) != cluster.operation()) {
        return act(Step::BeginUpgrade(upgrade));
    }
    let claimed =
        o.control_plane.as_ref().map(|it| claim(it, cluster, false, cluster, Step::Claim));
    let members = claimed.transpose()?;
    let mut offered = members.and_then(|it| it.spec.control_plane_endpoint.clone());
    if let Some(infrastructure) = &o.infrastructure {
        let object = claim(infrastructure, cluster, false, cluster, Step::Claim)?;
        if !o.infrastructure_provisioned() {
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
    credentials(o)?;
    if o.next_question_in() == Some(Duration::ZERO) {
        return act(Step::CheckInitialized);
    }
    if let Some(reason) = o.infrastructure_objection().or(o.control_plane_objection()) {
        return wait(reason);
    }
    if let Some((provided, members)) = o.control_plane.as_ref().zip(members)
        && members.spec.replicas.is_some_and(|desired| members.status.counts.available() < desired)
    {
        return wait(provided.pending(SETTLED));
    }
    o.workers_objection().or(o.connection_objection()).or(o.gate_objection()).map_or(Ok(()), wait)
}

/// Without a control-plane object, the Machine that holds the init lock generates the keys.
fn credentials(o: &Observed) -> Plan<Step> {
    o.credentials.belong_to(&*o.cluster)?;
    batch(o.credentials.orphans(), Step::OwnSecrets)?;
    let is_due = o.credentials.kubeconfig_due_in(&*o.cluster) == Some(Duration::ZERO);
    match o.cluster.endpoint().filter(|_| is_due) {
        Some(endpoint) => act(Step::WriteKubeconfig { endpoint }),
        None => Ok(()),
    }
}

/// Workers go first, then the control plane, then what they all stand on.
fn delete(o: &Observed) -> Plan<Step> {
    let cluster = &*o.cluster;
    if !cluster.has_finalizer(finalizer::CLUSTER) {
        return Ok(());
    }
    if cluster.operation() != Some(DELETE) {
        return act(Step::BeginDeletion);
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
    // A later cluster of this name must not take the resources for applied.
    batch(o.bindings.iter().filter(|it| !it.is_deleting()).cloned(), Step::DeleteBinding)?;
    act(Step::Finish)
}

impl Observed {
    /// The control plane's, or else the latest that workers are going through.
    fn upgrade(&self) -> Option<String> {
        let version = self
            .control_plane
            .as_ref()
            .and_then(|it| it.of(&*self.cluster)?.spec.version.as_deref());
        let of_workers =
            self.deployments.iter().filter_map(|it| operation::worker_upgrade(it, &self.sets));
        version
            .and_then(|it| operation::control_plane_upgrade(it, self.control_plane_machines()))
            .or_else(|| of_workers.max())
    }

    pub(super) fn infrastructure_provisioned(&self) -> bool {
        let provisioned = |provided: &Provided| {
            provided
                .of(&*self.cluster)
                .is_some_and(|object| object.status.initialization.provisioned)
        };
        self.cluster.infrastructure_provisioned()
            || self.infrastructure.as_ref().is_none_or(provisioned)
    }

    /// It is the lock's word that counts, as join data goes by this.
    pub(super) fn control_plane_initialized(&self) -> bool {
        self.cluster.control_plane_initialized() || matches!(self.initialized, Some((_, true)))
    }

    /// Whether the lock may know more than we do, or less than the status does.
    pub(super) fn may_have_been_founded(&self) -> bool {
        let is_open = match &self.control_plane {
            Some(provided) => {
                let says_so =
                    |it: &ProviderObject| it.status.initialization.control_plane_initialized;
                provided.of(&*self.cluster).is_some_and(says_so)
                    && !self.control_plane_initialized()
            }
            None => {
                self.control_plane_machines().next().is_some()
                    && !matches!(self.initialized, Some((_, true)))
            }
        };
        is_open && !self.cluster.is_deleting()
    }

    /// How long the lock's latest answer is good for.
    pub(super) fn next_question_in(&self) -> Option<Duration> {
        let age = self.initialized.map_or(Duration::MAX, |(age, _)| age);
        self.may_have_been_founded()
            .then(|| founding::period(self.looks_founded).saturating_sub(age))
    }

    pub(super) fn control_plane_machines(&self) -> impl Iterator<Item = &Machine> {
        self.machines.iter().map(Arc::as_ref).filter(|machine| machine.is_control_plane())
    }

    pub(super) fn infrastructure_objection(&self) -> Option<Reason> {
        self.infrastructure.as_ref()?.objection(READY, self.infrastructure_provisioned())
    }

    pub(super) fn control_plane_objection(&self) -> Option<Reason> {
        match &self.control_plane {
            Some(provided) => provided.objection(AVAILABLE, self.control_plane_initialized()),
            None if !self.control_plane_initialized() => Some(Reason::WaitingForControlPlane),
            None if self.control_plane_machines().any(|machine| machine.holds(AVAILABLE)) => None,
            None => {
                let desired = self.control_plane_machines().map(|_| 1).sum();
                Some(Reason::WaitingForReplicas { available: 0, desired })
            }
        }
    }

    pub(super) fn connection_objection(&self) -> Option<Reason> {
        let unfounded =
            (!self.control_plane_initialized()).then_some(Reason::WaitingForControlPlane);
        unfounded.or(self.unreachable.clone())
    }

    pub(super) fn gate_objection(&self) -> Option<Reason> {
        let conditions = self.cluster.status.as_ref().map_or(Conditions::NONE, |it| &it.conditions);
        gates::objection(&self.cluster.spec.availability_gates, conditions)
            .map(Reason::WaitingForGate)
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
                "annotations": {slipway_api::names::annotation::OPERATION: DELETE},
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
