use std::{cmp::Ordering::*, sync::Arc};

use kube::ResourceExt;
use slipway_api::{
    Machine, MachineSet,
    conditions::AVAILABLE,
    names::{finalizer, label, manager},
};
use slipway_controller::{Edit, Meta, act, wait};

use super::Observed;
use crate::{
    factory::Blueprint,
    providers::Change,
    reason::Reason,
    reservation::{self, label_value},
    stages::{
        Plan, edit, existing, membership, remove_all, share_template, unless_deleting,
        unless_paused,
    },
};

#[derive(Debug, strum::IntoStaticStr)]
pub enum Step {
    Begin(Edit),
    ShareTemplate(Change),
    ReserveNames(usize),
    CreateMachines(Vec<String>),
    DiscardHusk(Arc<Machine>),
    DeleteMachines(Vec<Arc<Machine>>),
    Finish,
}

pub fn plan(o: &Observed) -> Plan<Step> {
    let set = &*o.set;
    unless_paused(set, o.cluster.as_deref())?;
    if set.is_deleting() {
        remove_all(set, &o.machines, Step::DeleteMachines)?;
        return if set.has_finalizer(finalizer::MACHINE_SET) { act(Step::Finish) } else { Ok(()) };
    }
    let cluster = existing(o.cluster.as_deref(), &set.spec.cluster_name)?;
    edit(membership(set, finalizer::MACHINE_SET, cluster), Step::Begin)?;
    unless_deleting(cluster)?;
    o.templates
        .iter()
        .try_for_each(|template| share_template(template, cluster, Step::ShareTemplate))?;
    if let Some(names) = reservation::pending(set) {
        return act(Step::CreateMachines(names));
    }
    if let Some(husk) = &o.husk {
        return act(Step::DiscardHusk(husk.clone()));
    }

    let desired = set.spec.desired();
    let live = o.machines.iter().filter(|machine| !machine.is_deleting()).count();
    let wanted = usize::try_from(desired).unwrap_or(0);
    match o.machines.len().cmp(&wanted) {
        Less if !cluster.control_plane_initialized() => wait(Reason::WaitingForControlPlane),
        Less => act(Step::ReserveNames(wanted - o.machines.len())),
        Greater if live > wanted => {
            wait(Reason::Unsupported("scaling down: delete the Machines that are to go".into()))
        }
        Greater | Equal => {
            let available =
                o.machines.iter().map(|machine| i32::from(machine.holds(AVAILABLE))).sum();
            if available < desired {
                wait(Reason::WaitingForReplicas { available, desired })
            } else {
                Ok(())
            }
        }
    }
}

pub fn blueprint(set: &MachineSet) -> Blueprint {
    let mut metadata = set.spec.template.metadata.clone().unwrap_or_default();
    metadata.labels.extend([
        (label::CLUSTER_NAME.into(), set.spec.cluster_name.clone()),
        (label::SET_NAME.into(), label_value(&set.name_any())),
    ]);
    let spec = set.spec.template.spec.clone();
    Blueprint { manager: manager::MACHINE_SET, metadata, hooks: &[], spec, bootstrap: None }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use slipway_api::names::annotation;
    use slipway_controller::Next;

    use super::*;
    use crate::fixtures::*;

    fn wanting(replicas: i32, initialized: bool) -> Observed {
        let cluster = cluster(initialized);
        let mut metadata = owned_by(&*cluster);
        metadata["finalizers"] = json!([finalizer::MACHINE_SET]);
        let set = object("set", json!({"metadata": metadata, "spec": {"replicas": replicas}}));
        Observed {
            set,
            cluster: Some(cluster),
            machines: vec![object("a", json!({}))],
            ..Observed::default()
        }
    }

    #[test]
    fn only_the_missing_machines_are_made_and_only_once_they_can_join() {
        assert!(matches!(plan(&wanting(3, true)), Err(Next::Act(Step::ReserveNames(2)))));
        assert_eq!(next(plan(&wanting(3, false))), "the control plane is not initialized yet");
    }

    #[test]
    fn reserved_names_are_finished_before_any_others_are_taken() {
        let mut o = wanting(3, true);
        let reservation = r#"{"parent":"set","names":["a","b"]}"#;
        Arc::make_mut(&mut o.set)
            .annotations_mut()
            .insert(annotation::RESERVED.into(), reservation.into());
        assert!(
            matches!(plan(&o), Err(Next::Act(Step::CreateMachines(names))) if names == ["a", "b"])
        );
    }

    #[test]
    fn a_machine_whose_creation_landed_after_its_deletion_is_discarded() {
        let o = Observed { husk: Some(object("late", json!({}))), ..wanting(1, true) };
        assert_eq!(next(plan(&o)), "DiscardHusk");
    }

    #[test]
    fn scaling_down_is_refused_by_name() {
        assert!(next(plan(&wanting(0, true))).contains("does not support scaling down"));
    }
}
