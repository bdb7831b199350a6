//! What is on a Node that is being drained, and what is to be done with it.

use std::{collections::HashSet, sync::Arc};

use k8s_openapi::api::{
    core::v1::{Namespace, PersistentVolume, Pod},
    policy::v1::PodDisruptionBudget,
    storage::v1::VolumeAttachment,
};
use kube::ResourceExt;
use slipway_api::{
    Cluster, Machine, MachineDrainRule,
    drain::{Behavior, PodSelector, Treatment},
    names::label,
};
use slipway_controller::{Key, Meta, Options, Pass};

use crate::{reason::Reason, world::World};

const MIRROR: &str = "kubernetes.io/config.mirror";

#[derive(Default)]
pub struct Occupants {
    pub pods: Vec<(Arc<Pod>, Treatment)>,
    /// The attached volumes, but for those of Pods that stay.
    pub volumes: Vec<String>,
    /// The disruption budgets in the namespaces of these Pods.
    pub budgets: Vec<Arc<PodDisruptionBudget>>,
}

impl Occupants {
    /// A number that changes when one of the budgets does.
    pub fn budget_versions(&self) -> u64 {
        let versions = self.budgets.iter().map(|it| slipway_apiserver::version(&it.metadata));
        versions.fold(0, u64::wrapping_add)
    }

    /// A budget that covers the Pod and is used up. Unlike other selectors, none selects nothing.
    pub fn budget_against(&self, pod: &Pod) -> Option<Key> {
        let forbids = |budget: &&Arc<PodDisruptionBudget>| {
            let selector = budget.spec.as_ref().and_then(|spec| spec.selector.as_ref());
            budget.metadata.namespace == pod.metadata.namespace
                && selector.is_some_and(|it| pod.is_selected_by(Some(it)))
                && budget.status.as_ref().is_none_or(|it| it.disruptions_allowed < 1)
        };
        self.budgets.iter().find(forbids).map(|budget| Key::of(&**budget))
    }
}

pub fn observe(
    world: &World,
    pass: &mut Pass,
    (cluster, machine): (&Cluster, &Machine),
    node: &str,
) -> Result<Occupants, Reason> {
    let workload = world.workloads.get(pass, cluster)?;
    let on_node = Options { fields: Some(format!("spec.nodeName={node}")), ..Options::default() };
    let pods = workload.also::<Pod>(pass, on_node);
    let by_node = Options::grouped_by(|it: &VolumeAttachment| Some(&it.spec.node_name));
    let (attachments, pods) = (workload.also(pass, by_node)?, pods?.all(pass));

    let mut rules = world.drain_rules.group(pass, &Key::beside(machine, ""));
    rules.retain(|rule| {
        rule.spec.machines.is_empty()
            || rule.spec.machines.iter().any(|it| {
                machine.is_selected_by(it.selector.as_ref())
                    && cluster.is_selected_by(it.cluster_selector.as_ref())
            })
    });
    let namespaces = (!rules.is_empty())
        .then(|| workload.also::<Namespace>(pass, Options::default()))
        .transpose()?;
    let treated = |pod: Arc<Pod>| {
        let key = Key::new("", &pod.namespace().unwrap_or_default());
        let namespace = namespaces.as_ref().and_then(|it| it.get(pass, &key)).unwrap_or_default();
        let treatment = treatment(&pod, &namespace, &rules);
        (pod, treatment)
    };
    let pods: Vec<_> = pods.into_iter().map(treated).collect();

    let attached = attachments.group(pass, &Key::new("", node));
    let volume = |it: &Arc<VolumeAttachment>| {
        it.spec.source.persistent_volume_name.clone().unwrap_or_else(|| it.name_any())
    };
    let mut volumes: Vec<_> = attached.iter().map(volume).collect();
    let staying = pods.iter().filter(|(_, treatment)| treatment.behavior == Behavior::Skip);
    let kept: Vec<_> = staying.flat_map(|(pod, _)| claims(pod)).collect();
    if !volumes.is_empty() && !kept.is_empty() {
        let all = workload.also::<PersistentVolume>(pass, Options::default())?;
        volumes.retain(|name| {
            let claim = all
                .get(pass, &Key::new("", name))
                .and_then(|it| it.spec.as_ref()?.claim_ref.clone());
            claim.is_none_or(|it| !kept.contains(&(it.namespace, it.name)))
        });
    }
    let evicted = pods.iter().filter(|(_, treatment)| treatment.behavior == Behavior::Drain);
    let places: HashSet<_> = evicted.map(|(pod, _)| Key::beside(&**pod, "")).collect();
    let mut budgets = Vec::new();
    for place in places {
        let by_namespace = Options::grouped_by(|_: &PodDisruptionBudget| Some(""));
        budgets.extend(workload.also(pass, by_namespace)?.group(pass, &place));
    }
    Ok(Occupants { pods, volumes, budgets })
}

/// The namespace and name of each.
fn claims(pod: &Pod) -> impl Iterator<Item = (Option<String>, Option<String>)> {
    let volumes = pod.spec.iter().flat_map(|spec| spec.volumes.iter().flatten());
    volumes.filter_map(|it| {
        Some((pod.namespace(), Some(it.persistent_volume_claim.as_ref()?.claim_name.clone())))
    })
}

fn treatment(pod: &Pod, namespace: &Namespace, rules: &[Arc<MachineDrainRule>]) -> Treatment {
    let plain = |behavior| Treatment { behavior, order: None };
    let selects = |it: &PodSelector| {
        pod.is_selected_by(it.selector.as_ref())
            && namespace.is_selected_by(it.namespace_selector.as_ref())
    };
    // They would only come back.
    let belongs_to_node = pod.annotation(MIRROR).is_some()
        || pod.controller().is_some_and(|it| it.kind == "DaemonSet");
    match pod.label(label::DRAIN).map(str::to_ascii_lowercase).as_deref() {
        _ if belongs_to_node => plain(Behavior::Skip),
        Some("skip") => plain(Behavior::Skip),
        Some("wait-completed") => plain(Behavior::WaitCompleted),
        _ => (rules.iter().map(|rule| &rule.spec))
            .find(|rule| rule.pods.is_empty() || rule.pods.iter().any(selects))
            .map_or(plain(Behavior::Drain), |rule| rule.drain),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::object;

    #[test]
    fn a_pods_own_label_comes_before_the_first_rule_that_selects_it() {
        let rule = |order, pods| {
            object("rule", json!({"spec": {"drain": {"order": order}, "pods": pods}}))
        };
        let storage = json!([{"namespaceSelector": {"matchLabels": {"tier": "storage"}}}]);
        let rules = [rule(9, storage), rule(1, json!([]))];
        let of = |labels, tier| {
            let pod: Arc<Pod> = object("pod", json!({"metadata": {"labels": labels}}));
            let namespace: Arc<_> = object("it", json!({"metadata": {"labels": {"tier": tier}}}));
            treatment(&pod, &namespace, &rules)
        };
        assert_eq!(of(json!({"a": "b"}), "storage").order, Some(9));
        assert_eq!(of(json!({"a": "b"}), "other").order, Some(1));
        assert_eq!(of(json!({label::DRAIN: "Skip"}), "storage").behavior, Behavior::Skip);
    }
}
