use std::sync::Arc;

use kube::ResourceExt;
use serde_json::Value;
use slipway_api::{
    Machine, MachineSet,
    conditions::AVAILABLE,
    names::{annotation, finalizer, label},
    rollout::DeletionOrder,
    workers::MachineTemplate,
};
use slipway_controller::{Edit, Meta, act, wait};

use super::{Observed, preflight, remediation};
use crate::{
    autoscaler::default_replicas,
    census,
    factory::Husk,
    inheritance::propagate,
    providers::Change,
    reason::Reason,
    reservation::{self, label_value},
    stages::{
        Plan, batch, edit, existing, gone, membership, remove_all, share_template, unless_deleting,
        unless_paused,
    },
};

#[derive(Debug, strum::IntoStaticStr)]
pub enum Step {
    Begin(Edit),
    SetReplicas(i32),
    Adopt(Vec<Arc<Machine>>),
    CountChildren(Edit),
    ShareTemplate(Change),
    ReserveNames(usize),
    CreateMachines(Vec<String>),
    ReleaseNames(Edit),
    DiscardHusk(Husk),
    UpdateMachines(Vec<(Arc<Machine>, Value)>),
    Remediate(Edit, Vec<Arc<Machine>>),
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
    default_replicas(set, (&set.spec, set.status.as_ref()), Step::SetReplicas)?;
    let (desired, wanted) = (set.spec.desired(), set.spec.wanted());
    census::inherit(set, finalizer::MACHINE_SET, wanted, Step::CountChildren)?;
    let cluster = existing(o.cluster.as_deref(), &set.spec.cluster_name)?;
    edit(census::begin(membership(set, finalizer::MACHINE_SET, cluster), set), Step::Begin)?;
    unless_deleting(cluster)?;
    o.templates
        .iter()
        .try_for_each(|template| share_template(template, cluster, Step::ShareTemplate))?;
    batch(o.orphans.clone(), Step::Adopt)?;
    census::complete(set, o.machines.len(), wanted, Step::CountChildren)?;
    if let Some(names) = reservation::pending(set) {
        // Machines whose creation is refused must not keep the set from shrinking.
        let others = o.machines.iter().filter(|machine| !names.contains(&machine.name_any()));
        return match others.count() + names.len() <= wanted {
            true => act(Step::CreateMachines(names)),
            false => act(Step::ReleaseNames(reservation::release(set))),
        };
    }
    if let Some(husk) = &o.husk {
        return act(Step::DiscardHusk(husk.clone()));
    }

    propagate(&o.machines, &template(set), Step::UpdateMachines)?;
    let mut live: Vec<_> = o.machines.iter().filter(|it| !it.is_deleting()).cloned().collect();
    if live.len() > wanted {
        live.sort_by_cached_key(|machine| worth(machine, set));
        live.truncate(live.len() - wanted);
        return act(Step::DeleteMachines(live));
    }
    let may_create = set.annotation(annotation::DISABLE_MACHINE_CREATE) != Some("true");
    if o.machines.len() < wanted && may_create {
        if !cluster.control_plane_initialized() {
            return wait(Reason::WaitingForControlPlane);
        }
        preflight::check(o)?;
        return act(Step::ReserveNames(wanted - o.machines.len()));
    }
    if may_create && live.iter().any(|machine| machine.needs_remediation()) {
        preflight::check(o)?;
    }
    remediation::plan(o)?;
    let available = live.iter().map(|machine| i32::from(machine.holds(AVAILABLE))).sum();
    if available < desired {
        return wait(Reason::WaitingForReplicas { available, desired });
    }
    Ok(gone(&o.machines.iter().filter(|it| it.is_deleting()).cloned().collect::<Vec<_>>())?)
}

/// The least goes first.
fn worth(machine: &Machine, set: &MachineSet) -> impl Ord + use<> {
    let age = match set.spec.deletion.as_ref().and_then(|deletion| deletion.order) {
        Some(DeletionOrder::Oldest) => machine.created().as_second(),
        Some(DeletionOrder::Newest) => -machine.created().as_second(),
        Some(DeletionOrder::Random) | None => 0,
    };
    (
        machine.annotation(annotation::DELETE_MACHINE).is_none(),
        machine.holds(AVAILABLE),
        age,
        machine.name_any(),
    )
}

pub fn template(set: &MachineSet) -> MachineTemplate {
    let mut template = set.spec.template.clone();
    template.metadata.get_or_insert_default().labels.extend([
        (label::CLUSTER_NAME.into(), set.spec.cluster_name.clone()),
        (label::SET_NAME.into(), label_value(&set.name_any())),
    ]);
    template
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use rand::{RngExt, SeedableRng, rngs::StdRng};
    use serde_json::json;
    use slipway_controller::Next;

    use super::*;
    use crate::fixtures::*;

    const UNHEALTHY: [(&str, &str); 2] =
        [("HealthCheckSucceeded", "False"), ("OwnerRemediated", "False")];

    fn machine(name: &str, mut fields: Value) -> Arc<Machine> {
        fields["metadata"]["labels"] = json!({label::CLUSTER_NAME: "", label::SET_NAME: "set"});
        object(name, fields)
    }

    fn wanting(replicas: i32, initialized: bool) -> Observed {
        let cluster = cluster(initialized);
        let mut metadata = owned_by(&*cluster);
        metadata["finalizers"] = json!([finalizer::MACHINE_SET]);
        metadata["annotations"] = counted("set", 1);
        let set = object("set", json!({"metadata": metadata, "spec": {"replicas": replicas}}));
        Observed {
            set,
            cluster: Some(cluster),
            machines: vec![machine("a", json!({}))],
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
        Arc::make_mut(&mut o.set).spec.replicas = Some(1);
        assert_eq!(next(plan(&o)), "ReleaseNames");
    }

    #[test]
    fn a_missing_template_holds_up_growing_and_not_shrinking() {
        let to = |replicas| {
            next(plan(&Observed { templates: vec![absent()], ..wanting(replicas, true) }))
        };
        assert_eq!(to(2), "Thing it does not exist");
        assert_eq!(to(0), "DeleteMachines");
    }

    #[test]
    fn a_machine_whose_creation_landed_after_its_deletion_is_discarded() {
        let husk = Husk { machine: object("late", json!({})), lacks: absent().reference };
        let o = Observed { husk: Some(husk), ..wanting(1, true) };
        assert_eq!(next(plan(&o)), "DiscardHusk");
    }

    fn with_conditions(name: &str, created: &str, conditions: &[(&str, &str)]) -> Arc<Machine> {
        let condition = |(type_, status): &(_, _)| {
            json!({
                "type": type_, "status": status, "reason": "", "message": "",
                "lastTransitionTime": created,
            })
        };
        let conditions: Vec<_> = conditions.iter().map(condition).collect();
        machine(
            name,
            json!({
                "metadata": {"creationTimestamp": created},
                "status": {"conditions": conditions},
            }),
        )
    }

    #[test]
    fn the_marked_go_first_and_then_the_unavailable() {
        let available = |name| with_conditions(name, LONG_AGO, &[(AVAILABLE, "True")]);
        let mut marked = available("z-marked");
        Arc::make_mut(&mut marked)
            .annotations_mut()
            .insert(annotation::DELETE_MACHINE.into(), String::new());
        let mut o = wanting(1, true);
        o.machines = vec![available("a"), machine("y-down", json!({})), marked];
        Arc::make_mut(&mut o.set).metadata.annotations =
            serde_json::from_value(counted("set", 3)).unwrap();
        let Err(Next::Act(Step::DeleteMachines(victims))) = plan(&o) else { panic!() };
        assert_eq!(
            victims.iter().map(|it| it.name_any()).collect::<Vec<_>>(),
            ["z-marked", "y-down"]
        );
    }

    #[test]
    fn no_plan_overshoots_or_deletes_an_available_machine_before_an_unavailable_one() {
        let mut taken = BTreeSet::<&str>::new();
        for seed in 0..2000 {
            let mut rng = StdRng::seed_from_u64(seed);
            let mut o = wanting(rng.random_range(0..6), true);
            let (wanted, count) = (o.set.spec.wanted(), rng.random_range(0..6));
            let any = |index| {
                let states = [&[(AVAILABLE, "True")][..], &[], &UNHEALTHY];
                let mut it =
                    with_conditions(&format!("m{index}"), LONG_AGO, states[rng.random_range(0..3)]);
                Arc::make_mut(&mut it).metadata.deletion_timestamp =
                    it.creation_timestamp().filter(|_| rng.random_bool(0.2));
                it
            };
            o.machines = (0..count).map(any).collect();
            Arc::make_mut(&mut o.set).metadata.annotations =
                serde_json::from_value(counted("set", count)).unwrap();
            let Err(Next::Act(step)) = plan(&o) else { continue };
            let live = o.machines.iter().filter(|it| !it.is_deleting());
            let is_safe = match &step {
                Step::ReserveNames(more) => count + more == wanted,
                Step::DeleteMachines(victims) => {
                    let mut kept =
                        live.filter(|it| !victims.iter().any(|other| Arc::ptr_eq(it, other)));
                    kept.clone().count() == wanted
                        && (kept.all(|it| it.holds(AVAILABLE))
                            || !victims.iter().any(|it| it.holds(AVAILABLE)))
                }
                Step::Remediate(_, victims) => victims.iter().all(|it| it.needs_remediation()),
                _ => false,
            };
            assert!(is_safe, "seed {seed}: {step:?}");
            taken.insert(step.into());
        }
        assert_eq!(taken, ["DeleteMachines", "Remediate", "ReserveNames"].into());
    }

    #[test]
    fn replacements_that_keep_failing_are_made_ever_more_slowly() {
        let after = |failures: u32, created, now: &str| {
            let mut o = Observed { now: now.parse().unwrap(), ..wanting(1, true) };
            o.machines = vec![with_conditions("m", created, &UNHEALTHY)];
            let history = json!({"failures": failures, "last": "2020-01-01T12:00:00Z"}).to_string();
            Arc::make_mut(&mut o.set)
                .annotations_mut()
                .insert(annotation::REMEDIATIONS.into(), history);
            next(plan(&o))
        };
        let (replacement, now) = ("2020-01-01T12:00:10Z", "2020-01-01T12:03:00Z");
        assert_eq!(after(4, LONG_AGO, now), "Remediate");
        assert_eq!(after(4, "2020-01-01T12:00:00Z", now), "Remediate");
        assert_eq!(after(1, replacement, now), "Remediate");
        assert!(after(2, replacement, now).ends_with("until 2020-01-01T12:04:00Z"));
        assert!(after(4, replacement, now).ends_with("until 2020-01-02T12:00:00Z"));
    }

    #[test]
    fn a_failure_in_between_does_not_hide_that_of_a_replacement() {
        let mut o = Observed { now: "2020-01-01T12:05:00Z".parse().unwrap(), ..wanting(1, true) };
        o.machines = vec![with_conditions("old", LONG_AGO, &UNHEALTHY)];
        let history = json!({"failures": 0, "last": "2020-01-01T12:00:00Z"}).to_string();
        Arc::make_mut(&mut o.set)
            .annotations_mut()
            .insert(annotation::REMEDIATIONS.into(), history);
        let Err(Next::Act(Step::Remediate(record, _))) = plan(&o) else { panic!() };
        assert!(record.needed().is_none());
    }

    #[test]
    fn no_worker_is_made_ahead_of_its_control_plane() {
        let under = |spec, status| {
            let control_plane =
                provided(json!({"spec": {"version": spec}, "status": {"version": status}}));
            let mut o = Observed { control_plane: Some(control_plane), ..wanting(2, true) };
            Arc::make_mut(&mut o.set).spec.template.spec.version = Some("v1.35.0".into());
            next(plan(&o))
        };
        assert!(under("v1.34.3", "v1.34.3").contains("KubernetesVersionSkew"));
        assert!(under("v1.35.0", "v1.34.3").contains("ControlPlaneIsStable"));
        assert_eq!(under("1.35.0", "v1.35.0"), "ReserveNames");
    }
}
