use std::sync::Arc;

use kube::ResourceExt;
use slipway_api::{
    Machine,
    conditions::READY,
    names::{UNINITIALIZED_TAINT, annotation, finalizer},
};
use slipway_controller::{Edit, Meta, act, wait};

use super::Observed;
use crate::{
    providers::Change,
    reason::Reason,
    stages::{Plan, claim, edit, existing, membership, remove, unless_deleting, unless_paused},
    workloads::Node,
};

#[derive(Debug, strum::IntoStaticStr)]
pub enum Step {
    Begin(Edit),
    Identify,
    ClaimHost(Change),
    ClaimBootstrap(Change),
    SetBootstrapData(String),
    SetProviderId(String),
    AdoptNode(Arc<Node>),
    DeleteInfrastructure(Change),
    DeleteBootstrap(Change),
    DeleteNode(Arc<Node>),
    Finish,
}

pub fn plan(o: &Observed) -> Plan<Step> {
    let machine = &*o.machine;
    unless_paused(machine, o.cluster.as_deref())?;
    if machine.is_deleting() {
        return delete(o);
    }
    let cluster = existing(o.cluster.as_deref(), &machine.spec.cluster_name)?;
    edit(membership(machine, finalizer::MACHINE, cluster), Step::Begin)?;
    if machine.id().is_none() {
        return act(Step::Identify);
    }
    unless_deleting(cluster)?;

    // A second host would run the Machine's bootstrap data again, and that may be `kubeadm init`.
    if let Some(id) = &machine.spec.provider_id
        && o.infrastructure.require()?.spec.provider_id.as_ref() != Some(id)
    {
        return wait(Reason::Irreplaceable(format!("the host {id}")));
    }
    let host = claim(&o.infrastructure, machine, true, cluster, Step::ClaimHost)?;
    if let Some(bootstrap) = &o.bootstrap {
        let config = &claim(bootstrap, machine, true, cluster, Step::ClaimBootstrap)?.status;
        match (&machine.spec.bootstrap.data_secret_name, &config.data_secret_name) {
            (Some(_), _) => {}
            (None, Some(secret)) if config.initialization.data_secret_created => {
                return act(Step::SetBootstrapData(secret.clone()));
            }
            (None, _) => return wait(bootstrap.pending(READY)),
        }
    }
    let provider_id = host.spec.provider_id.as_ref().filter(|id| !id.is_empty());
    if let (None, Some(id), true) =
        (&machine.spec.provider_id, provider_id, host.status.initialization.provisioned)
    {
        return act(Step::SetProviderId(id.clone()));
    }
    if let Some(Ok(node)) = &o.node
        && !is_adopted(node, machine)
    {
        return act(Step::AdoptNode(node.clone()));
    }
    o.infrastructure_objection().or(o.node_objection()).map_or(Ok(()), wait)
}

/// The Node goes last: while its host runs, the kubelet would only register it again.
fn delete(o: &Observed) -> Plan<Step> {
    let machine = &*o.machine;
    if !machine.has_finalizer(finalizer::MACHINE) {
        return Ok(());
    }
    let may_run_pods = match &o.node {
        Some(Ok(_)) => true,
        Some(Err(Reason::WaitingForNode(_))) | None => false,
        Some(Err(_)) => machine.node_name().is_some(),
    };
    if may_run_pods {
        hook(o, annotation::PRE_DRAIN_HOOK, Reason::WaitingForPreDrainHook)?;
        if machine.annotation(annotation::EXCLUDE_NODE_DRAINING).is_none() {
            return wait(Reason::Unsupported(format!(
                "draining a Node: drain it, then annotate the Machine with {}",
                annotation::EXCLUDE_NODE_DRAINING
            )));
        }
    }
    hook(o, annotation::PRE_TERMINATE_HOOK, Reason::WaitingForPreTerminateHook)?;
    remove(Some(&o.infrastructure), machine, Step::DeleteInfrastructure)?;
    remove(o.bootstrap.as_ref(), machine, Step::DeleteBootstrap)?;
    match &o.node {
        Some(Ok(node)) if is_ours(node, machine) && !node.is_deleting() => {
            act(Step::DeleteNode(node.clone()))
        }
        _ => act(Step::Finish),
    }
}

fn hook(o: &Observed, prefix: &str, reason: fn(String) -> Reason) -> Result<(), Reason> {
    let is_void = |key: &str| o.abandoned && key == annotation::ETCD_CLEANUP_HOOK;
    let hook = o.machine.annotations().keys().find(|key| key.starts_with(prefix) && !is_void(key));
    hook.map_or(Ok(()), |hook| Err(reason(hook.clone())))
}

/// A Machine that was copied along with its provider ID leads to the original's Node.
fn is_ours(node: &Node, machine: &Machine) -> bool {
    node.annotation(annotation::NODE_MACHINE).is_none_or(|name| name == machine.name_any())
}

fn is_adopted(node: &Node, machine: &Machine) -> bool {
    let tainted = node.spec.taints.iter().flatten().any(|taint| taint.key == UNINITIALIZED_TAINT);
    !is_ours(node, machine) || (node.annotation(annotation::NODE_MACHINE).is_some() && !tainted)
}

impl Observed {
    pub(super) fn infrastructure_objection(&self) -> Option<Reason> {
        let pending =
            || self.machine.spec.provider_id.is_none().then(|| self.infrastructure.pending(READY));
        self.infrastructure.objection(READY, true).or_else(pending)
    }

    pub(super) fn node_objection(&self) -> Option<Reason> {
        match &self.node {
            Some(Ok(node)) => (node.status.objection()).map(|detail| Reason::NodeNotReady {
                node: node.name_any(),
                detail: detail.into(),
            }),
            Some(Err(reason)) => Some(reason.clone()),
            None if self.machine.spec.provider_id.is_none() => {
                Some(Reason::WaitingForMachine(self.machine.name_any()))
            }
            None => Some(Reason::ClusterDeleting),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;
    use crate::fixtures::*;

    fn node(fields: Value) -> Option<Result<Arc<Node>, Reason>> {
        Some(Ok(serde_json::from_value(fields).unwrap()))
    }

    fn running() -> Observed {
        let cluster = cluster(true);
        let mut metadata = owned_by(&*cluster);
        metadata["finalizers"] = json!([finalizer::MACHINE]);
        metadata["annotations"] = json!({annotation::MACHINE_ID: "1"});
        let spec = json!({"providerID": "x://1", "bootstrap": {"dataSecretName": "m"}});
        let machine: Arc<Machine> = object("m", json!({"metadata": metadata, "spec": spec}));
        let ours =
            || provided(json!({"metadata": owned_by(&*machine), "spec": {"providerID": "x://1"}}));
        Observed {
            bootstrap: Some(ours()),
            infrastructure: ours(),
            node: node(json!({
                "metadata": {"name": "n", "annotations": {annotation::NODE_MACHINE: "m"}},
                "status": {"conditions": [{"type": "Ready", "status": "True"}]},
            })),
            up_to_date: None,
            abandoned: false,
            cluster: Some(cluster),
            machine,
        }
    }

    fn deleting(annotations: &[&str]) -> Observed {
        let mut o = running();
        let machine = Arc::make_mut(&mut o.machine);
        machine.metadata.deletion_timestamp = serde_json::from_value(json!(LONG_AGO)).unwrap();
        machine
            .annotations_mut()
            .extend(annotations.iter().map(|&key| (key.into(), String::new())));
        o
    }

    #[test]
    fn a_new_node_is_adopted_before_it_is_ready() {
        let mut o = running();
        assert_eq!(next(plan(&o)), "settled");
        o.node = node(
            json!({"spec": {"taints": [{"key": UNINITIALIZED_TAINT, "effect": "NoSchedule"}]}}),
        );
        assert_eq!(next(plan(&o)), "AdoptNode");
    }

    #[test]
    fn a_machine_that_has_had_a_host_claims_no_other() {
        let o = Observed { infrastructure: provided(json!({})), ..running() };
        assert!(next(plan(&o)).starts_with("the host x://1 is gone"));
    }

    #[test]
    fn the_host_goes_before_the_bootstrap_data_and_the_node_goes_last() {
        let mut o = deleting(&[annotation::EXCLUDE_NODE_DRAINING]);
        assert_eq!(next(plan(&o)), "DeleteInfrastructure");
        o.infrastructure = absent();
        assert_eq!(next(plan(&o)), "DeleteBootstrap");
        o.bootstrap = Some(absent());
        assert_eq!(next(plan(&o)), "DeleteNode");
        o.node = Some(Err(Reason::WaitingForNode(String::new())));
        assert_eq!(next(plan(&o)), "Finish");
    }

    #[test]
    fn a_host_with_pods_is_not_pulled_from_under_them() {
        assert!(next(plan(&deleting(&[]))).contains("draining a Node"));
    }

    #[test]
    fn a_hook_holds_the_host_even_when_the_cluster_is_going() {
        let o = Observed { node: None, ..deleting(&[annotation::ETCD_CLEANUP_HOOK]) };
        assert!(next(plan(&o)).starts_with("waiting for the hook"));
    }

    #[test]
    fn a_machine_that_arrives_after_its_control_plane_has_gone_does_not_wait_for_it() {
        let o =
            Observed { node: None, abandoned: true, ..deleting(&[annotation::ETCD_CLEANUP_HOOK]) };
        assert_eq!(next(plan(&o)), "DeleteInfrastructure");
    }

    #[test]
    fn a_machine_that_is_being_moved_keeps_its_host() {
        let o = deleting(&[annotation::EXCLUDE_NODE_DRAINING, annotation::DELETE_FOR_MOVE]);
        assert_eq!(next(plan(&o)), "Machine m is paused");
    }

    #[test]
    fn a_host_that_cannot_be_seen_is_not_taken_for_gone() {
        let mut o = deleting(&[annotation::EXCLUDE_NODE_DRAINING]);
        let reference = o.infrastructure.reference.clone();
        o.infrastructure.lookup =
            Err(Reason::ProviderUnreadable { reference, cause: "forbidden".into() });
        assert_eq!(next(plan(&o)), "cannot watch Thing.example.com: forbidden");
    }
}
