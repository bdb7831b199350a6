//! The ClusterResourceSet controller: binds a set to the Clusters that it selects.
//!
//! It calls no workload cluster. Each binding is applied by itself, in its cluster's shard.

mod act;
mod plan;

use std::{collections::HashMap, sync::Arc};

use kube::ResourceExt;
use slipway_api::{
    Cluster, ClusterResourceSet, ClusterResourceSetBinding, add_ons::ClusterResourceSetStatus,
    conditions::Condition,
};
use slipway_controller::{Cache, Controller, Key, Meta, Pass, Report, selects};

use crate::{
    reason::Reason,
    sources::Head,
    stages::Plan,
    world::{self, World},
};

pub struct ResourceSets(pub Arc<World>);

pub struct Observed {
    set: Arc<ClusterResourceSet>,
    /// One for each of its resources.
    sources: Vec<Result<Arc<Head>, Reason>>,
    /// Those that it selects.
    clusters: Vec<Arc<Cluster>>,
    /// All those of the namespace, by name.
    bindings: HashMap<String, Arc<ClusterResourceSetBinding>>,
}

impl Controller for ResourceSets {
    type Object = ClusterResourceSet;
    type Memory = ();
    type Observed = Observed;
    type Step = plan::Step;
    type Reason = Reason;

    const NAME: &'static str = "ClusterResourceSet";

    fn objects(&self) -> &Cache<ClusterResourceSet> {
        &self.0.resource_sets
    }

    fn shard(object: &ClusterResourceSet) -> u8 {
        world::shard(object, None)
    }

    fn observe(&self, pass: &mut Pass, set: Arc<ClusterResourceSet>, (): &()) -> Observed {
        let (world, namespace) = (&self.0, Key::beside(&*set, ""));
        let (mut clusters, selects) =
            (world.clusters.group(pass, &namespace), selects(&set.spec.cluster_selector));
        clusters.retain(|cluster| selects(cluster.labels()) && !cluster.is_deleting());
        let bindings = world.bindings.group(pass, &namespace);
        Observed {
            bindings: bindings.into_iter().map(|binding| (binding.name_any(), binding)).collect(),
            sources: set
                .spec
                .resources
                .iter()
                .map(|it| world.sources.get(pass, &*set, it))
                .collect(),
            clusters,
            set,
        }
    }

    fn plan(observed: &Observed) -> Plan<plan::Step> {
        plan::plan(observed)
    }

    async fn act(&self, observed: &Observed, step: plan::Step, (): &mut ()) -> anyhow::Result<()> {
        act::act(&self.0, &observed.set, step).await
    }

    fn status(o: &Observed, report: &Report) -> ClusterResourceSetStatus {
        let mut conditions = o.set.status.clone().unwrap_or_default().conditions;
        let objection = o.objection();
        let reason = if objection.is_none() { "Applied" } else { "NotApplied" };
        let applied = Condition::unless("ResourcesApplied", objection).because(reason);
        report.record(&o.set.metadata, &mut conditions, [applied]);
        ClusterResourceSetStatus { conditions, observed_generation: o.set.metadata.generation }
    }

    fn trace(_: &Observed) -> Option<&str> {
        None
    }
}
