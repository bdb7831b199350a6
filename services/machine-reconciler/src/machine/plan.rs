use std::sync::Arc;

use k8s_openapi::api::core::v1::Pod;
use kube::ResourceExt;
use serde_json::Value;
use slipway_api::{
    conditions::READY,
    names::{annotation, finalizer},
};
use slipway_controller::{Edit, Meta, act, wait};

use super::{Observed, drain, node};
use crate::{
    providers::Change,
    reason::Reason,
    stages::{
        Plan, claim, edit, existing, membership, pass_on, remove, unless_deleting, unless_paused,
    },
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
    SyncNode(Arc<Node>, Value),
    PassOnMetadata(Change),
    Cordon(Arc<Node>),
    Evict {
        pods: Vec<Arc<Pod>>,
        at_once: bool,
    },
    MarkDrained,
    DeleteInfrastructure(Change),
    DeleteBootstrap(Change),
    /// Fails if the Node cannot be seen, and is given up after a while.
    DeleteNode(Result<Arc<Node>, Reason>),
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
        && let Some(patch) = node::patch(o, node).filter(|_| node::is_ours(node, machine))
    {
        return act(Step::SyncNode(node.clone(), patch));
    }
    for provided in o.bootstrap.iter().chain([&o.infrastructure]) {
        pass_on(provided, machine, Step::PassOnMetadata)?;
    }
    o.availability_objection().map_or(Ok(()), wait)
}

/// The Node goes last: while its host runs, the kubelet would only register it again.
fn delete(o: &Observed) -> Plan<Step> {
    let machine = &*o.machine;
    if !machine.has_finalizer(finalizer::MACHINE) {
        return Ok(());
    }
    let has_host = o
        .infrastructure
        .lookup
        .as_ref()
        .map_or(true, |it| it.as_ref().is_some_and(|it| !it.is_deleting()));
    if let Some((node, occupants)) = o.node.as_ref().zip(o.occupants.as_ref()).filter(|_| has_host)
    {
        hook(o, annotation::PRE_DRAIN_HOOK, Reason::WaitingForPreDrainHook)?;
        drain::plan(o, node.as_ref().and_then(|node| Ok((node, occupants.as_ref()?))))?;
        // What follows may cut us off from the cluster, and the drain must not be wanted again.
        return act(Step::MarkDrained);
    }
    hook(o, annotation::PRE_TERMINATE_HOOK, Reason::WaitingForPreTerminateHook)?;
    remove(Some(&o.infrastructure), machine, Step::DeleteInfrastructure)?;
    remove(o.bootstrap.as_ref(), machine, Step::DeleteBootstrap)?;
    match &o.node {
        Some(Ok(node)) if node::is_ours(node, machine) && !node.is_deleting() => {
            act(Step::DeleteNode(Ok(node.clone())))
        }
        Some(unseen @ Err(Reason::WorkloadUnreachable(_))) if machine.node_name().is_some() => {
            act(Step::DeleteNode(unseen.clone()))
        }
        _ => act(Step::Finish),
    }
}

fn hook(o: &Observed, prefix: &str, reason: fn(String) -> Reason) -> Result<(), Reason> {
    let is_void = |key: &str| o.abandoned && key == annotation::ETCD_CLEANUP_HOOK;
    let hook = o.machine.annotations().keys().find(|key| key.starts_with(prefix) && !is_void(key));
    hook.map_or(Ok(()), |hook| Err(reason(hook.clone())))
}

#[cfg(test)]
mod tests {
    use rand::{RngExt, SeedableRng, rngs::StdRng};
    use serde_json::json;
    use slipway_api::{Machine, drain::Treatment, names::UNINITIALIZED_TAINT};
    use slipway_controller::Next;

    use super::*;
    use crate::{fixtures::*, machine::occupants::Occupants};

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
                "metadata": {"name": "n", "annotations": {
                    annotation::NODE_MACHINE: "m",
                    annotation::NODE_CLUSTER_NAME: "",
                    annotation::NODE_OWNER_KIND: "Cluster",
                    annotation::NODE_OWNER_NAME: "demo",
                }},
                "status": {"conditions": [{"type": "Ready", "status": "True"}]},
            })),
            up_to_date: None,
            outdated_in: None,
            abandoned: false,
            occupants: None,
            eviction_refused: None,
            now: jiff::Timestamp::now(),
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
        assert_eq!(next(plan(&o)), "SyncNode");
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
        Arc::make_mut(&mut o.machine).status =
            serde_json::from_value(json!({"nodeRef": {"name": "n"}})).unwrap();
        o.node = Some(Err(Reason::WorkloadUnreachable(String::new())));
        assert_eq!(next(plan(&o)), "DeleteNode");
        o.node = Some(Err(Reason::WaitingForNode(String::new())));
        assert_eq!(next(plan(&o)), "Finish");
    }

    fn draining(ready: &str, pods: &[(&str, i32, bool)]) -> Observed {
        let pod = |&(name, order, deleting): &(&str, i32, bool)| {
            let pod = object(
                name,
                json!({"metadata": {"deletionTimestamp": deleting.then_some(LONG_AGO)}}),
            );
            (pod, Treatment { order: Some(order), ..Treatment::default() })
        };
        let occupants = Occupants {
            pods: pods.iter().map(pod).collect(),
            volumes: vec!["disk".into()],
            budgets: Vec::new(),
        };
        let status = json!({"conditions": [{"type": "Ready", "status": ready}]});
        let node = node(json!({"spec": {"unschedulable": true}, "status": status}));
        Observed { node, occupants: Some(Ok(occupants)), ..deleting(&[]) }
    }

    #[test]
    fn pods_go_in_their_order_and_then_volumes_and_only_then_the_host() {
        let o = draining("True", &[("early", 1, false), ("late", 2, false)]);
        assert!(matches!(plan(&o), Err(Next::Act(Step::Evict { pods, .. })) if pods.len() == 1));
        let o = draining("True", &[("early", 1, true), ("late", 2, false)]);
        assert!(next(plan(&o)).ends_with("waiting for Pod /early to finish"));
        assert_eq!(next(plan(&draining("True", &[]))), "waiting for volumes to be detached: disk");
    }

    #[test]
    fn a_host_is_deleted_only_when_nothing_holds_it() {
        use annotation::{PAUSED, PRE_DRAIN_HOOK, PRE_TERMINATE_HOOK};

        let mut deletions = 0;
        for seed in 0..2000 {
            let mut rng = StdRng::seed_from_u64(seed);
            let pods = [("a", 0, rng.random()), ("b", 1, rng.random())];
            let mut o = draining("True", &pods[..rng.random_range(0..=2)]);
            let marks = [PAUSED, PRE_DRAIN_HOOK, PRE_TERMINATE_HOOK]
                .map(|it| rng.random_bool(0.2).then_some(it));
            o.machine = deleting(&marks.into_iter().flatten().collect::<Vec<_>>()).machine;
            let is_drained = rng.random_bool(0.5);
            o.occupants = o.occupants.filter(|_| !is_drained);
            let step = next(plan(&o));
            let is_free = is_drained && marks[0].is_none() && marks[2].is_none();
            assert_eq!(step == "DeleteInfrastructure", is_free, "seed {seed}: {step}");
            assert!(step != "Evict" || marks[..2] == [None; 2], "seed {seed}");
            assert_ne!(step, "MarkDrained", "seed {seed}: a volume is still attached");
            deletions += u32::from(is_free);
        }
        assert!(deletions > 100);
    }

    #[test]
    fn a_dead_node_is_waited_for_at_no_stage() {
        assert_eq!(next(plan(&draining("Unknown", &[("stuck", 0, true)]))), "MarkDrained");
    }

    #[test]
    fn a_cluster_that_cannot_be_seen_holds_the_host_until_the_drain_times_out() {
        let mut o = draining("True", &[]);
        o.occupants = Some(Err(Reason::WorkloadUnreachable("no route".into())));
        assert!(next(plan(&o)).starts_with("draining its Node: cannot reach"));
        let machine = Arc::make_mut(&mut o.machine);
        machine.spec.deletion =
            serde_json::from_value(json!({"nodeDrainTimeoutSeconds": 5})).unwrap();
        machine.status =
            serde_json::from_value(json!({"deletion": {"nodeDrainStartTime": LONG_AGO}})).unwrap();
        assert_eq!(next(plan(&o)), "MarkDrained");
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
