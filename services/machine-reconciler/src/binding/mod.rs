//! The ClusterResourceSetBinding controller: applies the sets that are bound to one cluster.

mod act;
mod apply;
mod manifests;

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use slipway_api::{
    Cluster, ClusterResourceSetBinding,
    add_ons::{Source, Strategy},
    names::annotation,
};
use slipway_controller::{Cache, Controller, Key, Meta, Pass, Report, act, wait};

use crate::{
    reason::Reason,
    stages::{Plan, unless_deleting, unless_paused},
    world::{self, World},
};

pub struct Bindings(pub Arc<World>);

/// By set and source, the version that was last found to be in the cluster.
type Memory = HashMap<(String, Source), u64>;

pub struct Observed {
    binding: Arc<ClusterResourceSetBinding>,
    cluster: Option<Arc<Cluster>>,
    due: Vec<Due>,
    /// Looked at only while something is due.
    unreachable: Option<Reason>,
}

/// A resource that has not been applied, or that may have changed since.
pub struct Due {
    set: String,
    source: Source,
    strategy: Strategy,
    version: u64,
}

#[derive(Debug, strum::IntoStaticStr)]
pub enum Step {
    Apply,
    Discard,
}

/// Why resources were not applied, by the name of their set.
pub fn errors(binding: &ClusterResourceSetBinding) -> BTreeMap<String, String> {
    let text = binding.annotation(annotation::APPLY_ERRORS);
    text.and_then(|text| serde_json::from_str(text).ok()).unwrap_or_default()
}

impl Bindings {
    fn due(
        &self,
        pass: &mut Pass,
        (binding, cluster): (&ClusterResourceSetBinding, &Cluster),
        memory: &Memory,
    ) -> Vec<Due> {
        let mut due = Vec::new();
        for name in binding.spec.bindings.iter().map(|entry| &entry.cluster_resource_set_name) {
            let Some(set) = self.0.resource_sets.get(pass, &Key::beside(binding, name)) else {
                continue;
            };
            if set.is_paused()
                || set.is_deleting()
                || !cluster.is_selected_by(Some(&set.spec.cluster_selector))
            {
                continue;
            }
            let strategy = set.spec.strategy.unwrap_or_default();
            for source in &set.spec.resources {
                let is_applied = binding.spec.applied(name, source).is_some();
                if is_applied && strategy == Strategy::ApplyOnce {
                    continue;
                }
                let Ok(head) = self.0.sources.get(pass, binding, source) else { continue };
                let version = slipway_apiserver::version(&head.metadata);
                if !is_applied || memory.get(&(name.clone(), source.clone())) != Some(&version) {
                    due.push(Due { set: name.clone(), source: source.clone(), strategy, version });
                }
            }
        }
        due
    }
}

impl Controller for Bindings {
    type Object = ClusterResourceSetBinding;
    type Memory = Memory;
    type Observed = Observed;
    type Step = Step;
    type Reason = Reason;

    const NAME: &'static str = "ClusterResourceSetBinding";

    fn objects(&self) -> &Cache<ClusterResourceSetBinding> {
        &self.0.bindings
    }

    fn shard(object: &ClusterResourceSetBinding) -> u8 {
        world::shard(object, Some(&object.spec.cluster_name))
    }

    fn observe(
        &self,
        pass: &mut Pass,
        binding: Arc<ClusterResourceSetBinding>,
        memory: &Memory,
    ) -> Observed {
        let cluster = self.0.cluster(pass, &*binding, &binding.spec.cluster_name);
        let running =
            cluster.as_deref().filter(|it| it.control_plane_initialized() && !it.is_deleting());
        let due =
            running.map(|cluster| self.due(pass, (&binding, cluster), memory)).unwrap_or_default();
        let unreachable =
            running.filter(|_| !due.is_empty()).and_then(|it| self.0.workloads.get(pass, it).err());
        Observed { binding, cluster, due, unreachable }
    }

    /// No Node has to be ready, as it is often these resources that make it so.
    fn plan(o: &Observed) -> Plan<Step> {
        unless_paused(&*o.binding, o.cluster.as_deref())?;
        let Some(cluster) = &o.cluster else { return act(Step::Discard) };
        unless_deleting(cluster)?;
        o.unreachable.clone().map_or(Ok(()), wait)?;
        if o.due.is_empty() { Ok(()) } else { act(Step::Apply) }
    }

    async fn act(&self, o: &Observed, step: Step, memory: &mut Memory) -> anyhow::Result<()> {
        match step {
            Step::Apply => act::apply(&self.0, o, memory).await,
            Step::Discard => {
                let key = Key::beside(&*o.binding, &o.binding.spec.cluster_name);
                let is_gone = self.0.clusters.confirm(&key).await?.is_none();
                anyhow::ensure!(is_gone, "its Cluster is there after all");
                Ok(self.0.bindings.delete(&o.binding).await?)
            }
        }
    }

    fn status(_: &Observed, _: &Report) {}

    fn trace(observed: &Observed) -> Option<&str> {
        observed.cluster.as_ref()?.trace()
    }
}
