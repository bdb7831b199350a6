//! Gives children their owner back, after a restore or a deletion with `--cascade=orphan`.

use std::sync::Arc;

use anyhow::ensure;
use futures::future::try_join_all;
use kube::{Resource, ResourceExt};
use slipway_api::Cluster;
use slipway_controller::{Cache, Edit, Key, Kind, Meta};

use crate::reservation::label_value;

/// Those of `candidates` that nothing controls, and that carry the parent's name in `label`. A
/// selector would not do: those of several parents may overlap.
pub fn orphans<K: Resource>(
    candidates: &[Arc<K>],
    label: &str,
    parent: &impl Resource,
) -> Vec<Arc<K>> {
    let name = label_value(&parent.name_any());
    let is_orphan = |it: &&Arc<K>| it.controller().is_none() && it.label(label) == Some(&name);
    candidates.iter().filter(is_orphan).cloned().collect()
}

pub async fn adopt<P: Kind<DynamicType = ()>, C: Kind>(
    (parents, parent): (&Cache<P>, &P),
    (children, orphans): (&Cache<C>, &[Arc<C>]),
) -> anyhow::Result<()> {
    // Our cache may not show yet that the parent is going, and has let them go on purpose.
    let current = parents.confirm(&Key::of(parent)).await?.unwrap_or_default();
    let is_live = current.uid == parent.uid() && current.deletion_timestamp.is_none();
    ensure!(is_live, "it is being deleted");
    let adopt = async |orphan: &Arc<C>| {
        let edit = Edit::of(&**orphan).without_owner::<Cluster>();
        children.edit(orphan, &edit.owner(parent.controller_owner_ref(&()))).await
    };
    Ok(try_join_all(orphans.iter().map(adopt)).await.map(drop)?)
}
