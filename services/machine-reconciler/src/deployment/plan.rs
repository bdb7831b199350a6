use std::sync::Arc;

use jiff::Timestamp;
use kube::ResourceExt;
use serde_json::Value;
use slipway_api::{
    Machine, MachineDeployment, MachineSet,
    conditions::{AVAILABLE, SETTLED},
    contract::Reference,
    machine::{MachineSpec, with_v},
    names::{annotation, finalizer},
    replicas::ReplicaCounts,
    rollout::StrategyType,
    workers::MachineSetSpec,
};
use slipway_controller::{Edit, Meta, act, wait};

use super::{
    Observed,
    blueprint::changes,
    pace::{Pace, Size, resize},
};
use crate::{
    autoscaler::default_replicas,
    census,
    deadline::Cutoff,
    reason::Reason,
    reservation,
    stages::{Plan, batch, edit, existing, membership, remove_all, unless_deleting, unless_paused},
};

#[derive(Debug, strum::IntoStaticStr)]
pub enum Step {
    Begin(Edit),
    SetReplicas(i32),
    Adopt(Vec<Arc<MachineSet>>),
    CountChildren(Edit),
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
    let status = deployment.status.as_ref().map(|status| &status.group);
    default_replicas(deployment, (&deployment.spec.set, status), Step::SetReplicas)?;
    census::inherit(deployment, finalizer::MACHINE_DEPLOYMENT, 1, Step::CountChildren)?;
    let cluster = existing(o.cluster.as_deref(), &deployment.spec.set.cluster_name)?;
    let member = membership(deployment, finalizer::MACHINE_DEPLOYMENT, cluster);
    edit(census::begin(member, deployment), Step::Begin)?;
    unless_deleting(cluster)?;
    batch(o.orphans.clone(), Step::Adopt)?;
    census::complete(deployment, o.sets.len(), 1, Step::CountChildren)?;
    if let Some(names) = reservation::pending(deployment) {
        return act(Step::CreateSet(names));
    }

    let mut sets: Vec<_> = o.sets.iter().filter(|set| !set.is_deleting()).collect();
    sets.sort_by_key(|set| (is_current(deployment, set, o.now), revision(set), set.created()));
    let is_paused = deployment.spec.paused == Some(true) && !sets.is_empty();
    if !is_paused && sets.last().is_none_or(|set| !is_current(deployment, set, o.now)) {
        return act(Step::ReserveName);
    }
    let sizes: Vec<_> = sets.iter().map(|set| o.size(set)).collect();
    if sets.len() > 1 {
        sets.iter().zip(&sizes).try_for_each(|(set, size)| census::back(&***set, size.existing))?;
    }
    // While it is paused, the newest set stands in for the current one, and none gives way to it.
    let pace = match pace(deployment) {
        Pace::Rolling { surge, .. } if is_paused => Pace::Paused { surge },
        pace => pace,
    };
    let resized = resize(pace, deployment.spec.set.wanted(), &sizes);
    for (index, &set) in sets.iter().enumerate() {
        let replicas =
            resized.filter(|&(at, _)| at == index).map_or(set.spec.wanted(), |(_, size)| size);
        let is_old = index + 1 < sets.len();
        if is_old && replicas == 0 && set.spec.wanted() == 0 && sizes[index].existing == 0 {
            return act(Step::DeleteSets(vec![set.clone()]));
        }
        let may_create = !(is_old && matches!(pace, Pace::OnDelete));
        if let Some(patch) = changes(deployment, set, replicas, may_create) {
            return act(Step::UpdateSet(set.clone(), patch));
        }
    }
    sets.last().and_then(|set| o.objection(set)).map_or(Ok(()), wait)
}

/// Whether the set makes the Machines that the deployment asks for.
pub fn is_current(deployment: &MachineDeployment, set: &MachineSet, now: Timestamp) -> bool {
    let essence = |spec: &MachineSetSpec| {
        let MachineSpec { version, bootstrap, infrastructure_ref, failure_domain, .. } =
            spec.template.spec.clone();
        (version.as_deref().map(with_v), bootstrap, infrastructure_ref, failure_domain)
    };
    essence(&deployment.spec.set) == essence(&set.spec) && !cutoff(deployment, now).excludes(set)
}

pub fn cutoff(deployment: &MachineDeployment, now: Timestamp) -> Cutoff {
    Cutoff::of(deployment.spec.rollout.as_ref().and_then(|it| it.after.as_ref()), now)
}

pub fn revision(set: &MachineSet) -> u64 {
    set.annotation(annotation::REVISION).and_then(|text| text.parse().ok()).unwrap_or(0)
}

fn pace(deployment: &MachineDeployment) -> Pace {
    let strategy = deployment.spec.rollout.clone().and_then(|it| it.strategy).unwrap_or_default();
    let (limits, desired) =
        (strategy.rolling_update.unwrap_or_default(), deployment.spec.set.wanted());
    let surge = limits.max_surge.map_or(1, |it| it.rounded_up(desired));
    let unavailable = limits.max_unavailable.map_or(0, |it| it.rounded_down(desired));
    match strategy.type_ {
        Some(StrategyType::OnDelete) => Pace::OnDelete,
        _ => Pace::Rolling { surge, unavailable: unavailable.max((surge == 0).into()) },
    }
}

impl Observed {
    pub(super) fn counts(&self) -> ReplicaCounts {
        self.sets.iter().filter_map(|set| Some(set.status.as_ref()?.counts)).sum()
    }

    fn size(&self, set: &MachineSet) -> Size {
        let machines = self.machines.iter().filter(|machine| machine.is_owned_by(set));
        let live = machines.clone().filter(|machine| !machine.is_deleting());
        // From a set that shrinks, one that is marked goes before any that is unavailable.
        let shrinks = !is_current(&self.deployment, set, self.now)
            || live.clone().count() > set.spec.wanted();
        let lasts = |it: &&Arc<Machine>| {
            it.holds(AVAILABLE) && !(shrinks && it.annotation(annotation::DELETE_MACHINE).is_some())
        };
        Size {
            wanted: set.spec.wanted(),
            existing: machines.count(),
            live: live.clone().count(),
            available: live.filter(lasts).count(),
        }
    }

    pub(super) fn outdated(&self) -> usize {
        let old = self.sets.iter().filter(|set| !is_current(&self.deployment, set, self.now));
        old.map(|set| self.size(set).existing).sum()
    }

    /// What the current set or an old one waits for, or else how far the rollout is.
    fn objection(&self, current: &MachineSet) -> Option<Reason> {
        let waits = |set: &MachineSet| {
            let detail = set.status.as_ref()?.conditions.get(SETTLED)?.message.clone();
            let reference = Reference::to::<MachineSet>(&set.name_any());
            (!detail.is_empty()).then_some(Reason::WaitingForObject { reference, detail })
        };
        let rolling = Some(self.outdated()).filter(|&count| count > 0).map(Reason::RollingOut);
        waits(current)
            .or(self.sets.iter().find_map(|set| waits(set)))
            .or(rolling)
            .or(self.shortfall())
    }

    /// Fewer are available than a rollout may leave.
    pub(super) fn shortfall(&self) -> Option<Reason> {
        let (available, desired) = (self.counts().available(), self.deployment.spec.set.desired());
        let spare = match pace(&self.deployment) {
            Pace::Rolling { unavailable, .. } => unavailable.try_into().unwrap_or(i32::MAX),
            _ => 0,
        };
        (available < desired - spare).then_some(Reason::WaitingForReplicas { available, desired })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;
    use slipway_api::{conditions::Condition, names::label};

    use super::*;
    use crate::{deployment::blueprint::set_spec, fixtures::*};

    fn with_its_set() -> Observed {
        let cluster = cluster(true);
        let mut metadata = owned_by(&*cluster);
        metadata["finalizers"] = json!([finalizer::MACHINE_DEPLOYMENT]);
        metadata["annotations"] = counted("md", 1);
        let spec = json!({
            "clusterName": "demo",
            "replicas": 0,
            "template": {"spec": {"version": "1.34.3"}},
        });
        let deployment: Arc<MachineDeployment> =
            object("md", json!({"metadata": metadata, "spec": spec}));
        let spec = set_spec(&deployment, "h");
        let set = json!({"metadata": spec.template.metadata, "spec": spec});
        Observed {
            sets: vec![object("set", set)],
            orphans: Vec::new(),
            machines: Vec::new(),
            now: Timestamp::UNIX_EPOCH,
            cluster: Some(cluster),
            deployment,
        }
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
        assert_eq!(next(plan(&o)), "ReserveName");
    }

    #[test]
    fn a_restored_rollout_waits_for_the_old_sets_machines() {
        let mut o = with_its_set();
        let census = json!({"parent": "old", "uid": "earlier", "count": 3}).to_string();
        let metadata = json!({"annotations": {annotation::CHILDREN: census}});
        o.sets.push(object("old", json!({"metadata": metadata, "spec": {"replicas": 3}})));
        Arc::make_mut(&mut o.deployment).metadata.annotations =
            serde_json::from_value(counted("md", 2)).unwrap();
        assert!(next(plan(&o)).contains("with 3 children, and 0 are back"));
    }

    #[test]
    fn a_mark_for_deletion_counts_only_in_a_set_that_shrinks() {
        let available = |replicas| {
            let mut o = with_its_set();
            Arc::make_mut(&mut o.sets[0]).spec.replicas = Some(replicas);
            let mut metadata = owned_by(&*o.sets[0]);
            metadata["annotations"] = json!({annotation::DELETE_MACHINE: ""});
            let status = json!({"conditions": [Condition::new(AVAILABLE, true)]});
            o.machines.push(object("m", json!({"metadata": metadata, "status": status})));
            o.size(&o.sets[0]).available
        };
        assert_eq!([1, 0].map(available), [1, 0]);
    }

    #[test]
    fn the_set_follows_the_deployments_replicas() {
        let mut o = with_its_set();
        Arc::make_mut(&mut o.deployment).spec.set.replicas = Some(2);
        assert_eq!(next(plan(&o)), "UpdateSet");
    }
}
