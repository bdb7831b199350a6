use std::sync::Arc;

use kube::{Resource, ResourceExt};
use slipway_api::{Cluster, ClusterResourceSetBinding, add_ons::SourceKind, names::finalizer};
use slipway_controller::{Edit, Meta, act, wait};

use super::Observed;
use crate::{
    binding::errors,
    reason::Reason,
    sources::Head,
    stages::{Plan, batch, edit, unless_paused},
};

#[derive(Debug, strum::IntoStaticStr)]
pub enum Step {
    Begin(Edit),
    /// So that the source moves with the set, and goes with it.
    OwnSource(SourceKind, Arc<Head>, Edit),
    /// The name of each Cluster, and its binding if it has one.
    Bind(Vec<(String, Option<Arc<ClusterResourceSetBinding>>)>),
    Unbind(Vec<Arc<ClusterResourceSetBinding>>),
    Finish(Edit),
}

/// What has been applied is never taken out of a cluster again.
pub fn plan(o: &Observed) -> Plan<Step> {
    let (set, name) = (&*o.set, o.set.name_any());
    unless_paused(set, None)?;
    if set.is_deleting() {
        let bound =
            o.bindings.values().filter(|it| it.spec.of_set(&name).is_some() && !it.is_deleting());
        batch(bound.cloned(), Step::Unbind)?;
        return edit(Edit::of(set).without_finalizer(finalizer::RESOURCE_SET), Step::Finish);
    }
    edit(Edit::of(set).finalizer(finalizer::RESOURCE_SET), Step::Begin)?;
    for (source, head) in set.spec.resources.iter().zip(&o.sources) {
        if let Some(head) = head.as_ref().ok().filter(|head| !head.is_owned_by(set)) {
            let edit = Edit::of(&**head).owner(set.owner_ref(&()));
            return act(Step::OwnSource(source.kind, head.clone(), edit));
        }
    }
    let unbound = |cluster: &Arc<Cluster>| {
        let binding = o.bindings.get(&cluster.name_any());
        let is_bound =
            binding.is_some_and(|it| it.is_owned_by(set) && it.spec.of_set(&name).is_some());
        let is_due = !is_bound && unless_paused(set, Some(cluster)).is_ok();
        is_due.then(|| (cluster.name_any(), binding.cloned()))
    };
    batch(o.clusters.iter().filter_map(unbound), Step::Bind)?;
    o.objection().map_or(Ok(()), wait)
}

impl Observed {
    /// A cluster that has refused something is named before one that is only not there yet.
    pub(super) fn objection(&self) -> Option<Reason> {
        let (name, resources) = (self.set.name_any(), &self.set.spec.resources);
        let lacking = self.clusters.iter().filter_map(|cluster| {
            let binding = self.bindings.get(&cluster.name_any());
            let has = |source| binding.is_some_and(|it| it.spec.applied(&name, source).is_some());
            let cause = || binding.and_then(|it| errors(it).remove(&name)).unwrap_or_default();
            (!resources.iter().all(has)).then(|| (cluster.name_any(), cause()))
        });
        let worst = lacking.min_by_key(|(_, cause)| cause.is_empty());
        (self.sources.iter().find_map(|source| source.clone().err()))
            .or(worst.map(|(cluster, cause)| Reason::ResourcesNotApplied { cluster, cause }))
    }
}
