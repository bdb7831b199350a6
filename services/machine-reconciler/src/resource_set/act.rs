use std::sync::Arc;

use kube::{Resource, ResourceExt};
use serde_json::json;
use slipway_api::{
    ClusterResourceSet, ClusterResourceSetBinding,
    add_ons::{ClusterResourceSetBindingSpec, SetBinding},
};
use slipway_controller::{Pass, try_all};

use super::plan::Step;
use crate::world::World;

pub async fn act(world: &World, set: &ClusterResourceSet, step: Step) -> anyhow::Result<()> {
    Ok(match step {
        Step::Begin(edit) | Step::Finish(edit) => world.resource_sets.edit(set, &edit).await,
        Step::OwnSource(kind, head, edit) => {
            world.sources.cache(&mut Pass::default(), kind)?.edit(&head, &edit).await
        }
        Step::Bind(clusters) => {
            try_all(clusters.into_iter().map(|(name, it)| bind(world, set, name, it)).collect())
                .await
        }
        Step::Unbind(bindings) => {
            try_all(bindings.iter().map(|it| unbind(world, set, it)).collect()).await
        }
    }?)
}

async fn bind(
    world: &World,
    set: &ClusterResourceSet,
    cluster_name: String,
    existing: Option<Arc<ClusterResourceSetBinding>>,
) -> kube::Result<()> {
    let mut binding = existing.as_deref().cloned().unwrap_or_else(|| {
        let spec = ClusterResourceSetBindingSpec {
            cluster_name: cluster_name.clone(),
            bindings: Vec::new(),
        };
        ClusterResourceSetBinding::new(&cluster_name, spec)
    });
    binding.metadata.namespace = set.namespace();
    binding.owner_references_mut().retain(|owner| owner.name != set.name_any());
    binding.owner_references_mut().extend(set.owner_ref(&()));
    if binding.spec.of_set(&set.name_any()).is_none() {
        let entry = SetBinding { cluster_resource_set_name: set.name_any(), resources: Vec::new() };
        binding.spec.bindings.push(entry);
    }
    match existing {
        Some(_) => store(world, &binding).await,
        None => world.bindings.create(&binding).await,
    }
}

async fn unbind(
    world: &World,
    set: &ClusterResourceSet,
    binding: &ClusterResourceSetBinding,
) -> kube::Result<()> {
    let mut binding = binding.clone();
    binding.owner_references_mut().retain(|owner| owner.name != set.name_any());
    binding.spec.bindings.retain(|entry| entry.cluster_resource_set_name != set.name_any());
    match binding.spec.bindings.is_empty() {
        true => world.bindings.delete(&binding).await,
        false => store(world, &binding).await,
    }
}

async fn store(world: &World, binding: &ClusterResourceSetBinding) -> kube::Result<()> {
    let patch =
        json!({"metadata": {"ownerReferences": binding.owner_references()}, "spec": binding.spec});
    world.bindings.patch(binding, patch).await
}
