use std::sync::Arc;

use kube::ResourceExt;
use serde_json::{Value, json};
use slipway_api::{
    MachineDeployment, MachineSet,
    conditions::SETTLED,
    contract::Reference,
    machine::{MachineSpec, with_v},
    names::{finalizer, label},
    replicas::ReplicaCounts,
    workers::MachineSetSpec,
};
use slipway_controller::{Edit, Meta, act, difference, wait};

use super::Observed;
use crate::{
    reason::Reason,
    reservation::{self, label_value},
    set,
    stages::{Plan, edit, existing, membership, remove_all, unless_deleting, unless_paused},
};

#[derive(Debug, strum::IntoStaticStr)]
pub enum Step {
    Begin(Edit),
    ReserveName,
    CreateSet(Vec<String>),
    UpdateSet(Arc<MachineSet>, Value),
    DeleteSets(Vec<Arc<MachineSet>>),
    Finish,
}

pub fn plan(o: &Observed) -> Plan<Step> {
    let deployment = &*o.deployment;
    unless_paused(deployment, o.cluster.as_deref())?;
    if deployment.is_deleting() {
        remove_all(deployment, &o.sets, Step::DeleteSets)?;
        return if deployment.has_finalizer(finalizer::MACHINE_DEPLOYMENT) {
            act(Step::Finish)
        } else {
            Ok(())
        };
    }
    let cluster = existing(o.cluster.as_deref(), &deployment.spec.set.cluster_name)?;
    edit(membership(deployment, finalizer::MACHINE_DEPLOYMENT, cluster), Step::Begin)?;
    unless_deleting(cluster)?;
    if let Some(names) = reservation::pending(deployment) {
        return act(Step::CreateSet(names));
    }

    match o.sets.as_slice() {
        [] => act(Step::ReserveName),
        [set] if set.is_deleting() => {
            wait(Reason::WaitingForDeletion(format!("MachineSet {}", set.name_any())))
        }
        [set] if is_current(deployment, set) => match changes(deployment, set) {
            Some(patch) => act(Step::UpdateSet(set.clone(), patch)),
            None => o.objection().map_or(Ok(()), wait),
        },
        _ => wait(Reason::Unsupported("rolling out a changed template".into())),
    }
}

/// Whether the set makes the Machines that the deployment asks for.
pub fn is_current(deployment: &MachineDeployment, set: &MachineSet) -> bool {
    set_spec(deployment, "").template.spec == set.spec.template.spec
}

/// The patch for what a set can change in place. Its selector stays, as its Machines keep their
/// labels.
fn changes(deployment: &MachineDeployment, set: &MachineSet) -> Option<Value> {
    let wanted = set_spec(deployment, set.label(label::TEMPLATE_HASH).unwrap_or_default());
    let mutable = |spec: &MachineSetSpec| {
        json!({
            "spec": {"replicas": spec.replicas, "template": {"metadata": spec.template.metadata}},
        })
    };
    difference(&mutable(&set.spec), &mutable(&wanted))
}

/// What users may leave out is filled in here, and never on the deployment, which is theirs.
pub fn set_spec(deployment: &MachineDeployment, hash: &str) -> MachineSetSpec {
    let mut spec = deployment.spec.set.clone();
    let mut selector = set::selector(&spec, label::DEPLOYMENT_NAME, &deployment.name_any());
    let selected = selector.match_labels.get_or_insert_default();
    selected.insert(label::TEMPLATE_HASH.into(), hash.into());
    let labels = &mut spec.template.metadata.get_or_insert_default().labels;
    labels.extend(selected.clone());
    labels.insert(label::DEPLOYMENT_NAME.into(), label_value(&deployment.name_any()));
    let MachineSpec { version, .. } = &mut spec.template.spec;
    *version = version.as_deref().map(with_v);
    MachineSetSpec { replicas: Some(spec.desired()), selector: Some(selector), ..spec }
}

impl Observed {
    pub(super) fn counts(&self) -> ReplicaCounts {
        self.sets.iter().filter_map(|set| Some(set.status.as_ref()?.counts)).sum()
    }

    /// What its set waits for, or else how many Machines are missing.
    fn objection(&self) -> Option<Reason> {
        let set = self.sets.first()?;
        let settled = set.status.as_ref().and_then(|status| status.conditions.get(SETTLED));
        let detail = settled.map(|condition| condition.message.clone()).unwrap_or_default();
        let reference = Reference::to::<MachineSet>(&set.name_any());
        (!detail.is_empty())
            .then_some(Reason::WaitingForObject { reference, detail })
            .or(self.shortfall())
    }

    pub(super) fn shortfall(&self) -> Option<Reason> {
        let (available, desired) = (self.counts().available(), self.deployment.spec.set.desired());
        (available < desired).then_some(Reason::WaitingForReplicas { available, desired })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::fixtures::*;

    fn with_its_set() -> Observed {
        let cluster = cluster(true);
        let mut metadata = owned_by(&*cluster);
        metadata["finalizers"] = json!([finalizer::MACHINE_DEPLOYMENT]);
        let spec = json!({
            "clusterName": "demo",
            "replicas": 0,
            "template": {"spec": {"version": "1.34.3"}},
        });
        let deployment: Arc<MachineDeployment> =
            object("md", json!({"metadata": metadata, "spec": spec}));
        let set = json!({
            "metadata": {"labels": {label::TEMPLATE_HASH: "h"}},
            "spec": set_spec(&deployment, "h"),
        });
        Observed { sets: vec![object("set", set)], cluster: Some(cluster), deployment }
    }

    #[test]
    fn an_empty_selector_selects_by_the_deployments_name() {
        let spec = &with_its_set().sets[0].spec;
        let expected = json!({
            label::CLUSTER_NAME: "demo",
            label::DEPLOYMENT_NAME: "md",
            label::TEMPLATE_HASH: "h",
        });
        assert_eq!(json!(spec.selector)["matchLabels"], expected);
        assert_eq!(json!(spec.template.metadata)["labels"], expected);
    }

    #[test]
    fn the_v_of_a_version_is_no_change_and_a_new_version_is() {
        let mut o = with_its_set();
        Arc::make_mut(&mut o.deployment).spec.set.template.spec.version = Some("v1.34.3".into());
        assert_eq!(next(plan(&o)), "settled");
        Arc::make_mut(&mut o.deployment).spec.set.template.spec.version = Some("v1.35.0".into());
        assert_eq!(next(plan(&o)), "Slipway does not support rolling out a changed template");
    }

    #[test]
    fn the_set_follows_the_deployments_replicas() {
        let mut o = with_its_set();
        Arc::make_mut(&mut o.deployment).spec.set.replicas = Some(2);
        assert_eq!(next(plan(&o)), "UpdateSet");
    }
}
