use std::time::Instant;

use serde_json::json;
use slipway_api::{
    Cluster,
    cluster::DELETE,
    names::{annotation, finalizer, label},
};
use slipway_controller::{Edit, Key, Meta};
use tracing::{Instrument, info, info_span};

use super::{Memory, Observed, plan::Step};
use crate::{
    adoption::adopt,
    founding,
    reservation::selector,
    world::{World, confirm_none},
};

pub async fn act(
    world: &World,
    o: &Observed,
    step: Step,
    memory: &mut Memory,
) -> anyhow::Result<()> {
    let cluster = &*o.cluster;
    let members = selector(label::CLUSTER_NAME, cluster);
    let noting = |operation: &str| Edit::of(cluster).annotation(annotation::OPERATION, operation);
    match step {
        Step::Begin => {
            let edit = Edit::of(cluster).finalizer(finalizer::CLUSTER);
            begin(world, cluster, "Create", edit.without_annotation(annotation::OPERATION)).await?
        }
        Step::BeginUpgrade(operation) => {
            begin(world, cluster, &operation, noting(&operation)).await?
        }
        Step::BeginDeletion => begin(world, cluster, DELETE, noting(DELETE)).await?,
        Step::Claim(change) => world.providers.change(change).await?,
        Step::SetEndpoint(endpoint) => {
            world
                .clusters
                .patch(cluster, json!({"spec": {"controlPlaneEndpoint": endpoint}}))
                .await?;
        }
        Step::OwnSecrets(them) => {
            adopt((&world.clusters, cluster), (&world.secrets, &them)).await?
        }
        Step::WriteKubeconfig { endpoint } => {
            o.credentials.write_kubeconfig(world, cluster, &endpoint).await?
        }
        Step::CheckInitialized => {
            let answer =
                founding::is_initialized(world, cluster, o.control_plane.is_some()).await?;
            *memory = Some((Instant::now(), answer));
        }
        Step::DeleteDeployments(deployments) => world.deployments.delete_all(&deployments).await?,
        Step::DeleteSets(sets) => world.sets.delete_all(&sets).await?,
        Step::DeleteMachines(machines) => world.machines.delete_all(&machines).await?,
        Step::DeleteControlPlane(change) => {
            confirm_none(&world.machines, cluster, &format!("{members},!{}", label::CONTROL_PLANE))
                .await?;
            world.providers.change(change).await?;
        }
        Step::DeleteInfrastructure(change) => {
            confirm_none(&world.machines, cluster, &members).await?;
            world.providers.change(change).await?;
        }
        Step::DeleteBinding(bindings) => world.bindings.delete_all(&bindings).await?,
        Step::Finish => {
            for reference in
                cluster.spec.control_plane_ref.iter().chain(&cluster.spec.infrastructure_ref)
            {
                world
                    .providers
                    .confirm_gone(cluster, reference, |left| left.is_owned_by(cluster))
                    .await?;
            }
            world
                .clusters
                .edit(cluster, &Edit::of(cluster).without_finalizer(finalizer::CLUSTER))
                .await?;
        }
    }
    Ok(())
}

/// Makes the edit, and stores in the same write the root of the trace that later steps join.
async fn begin(world: &World, cluster: &Cluster, operation: &str, edit: Edit) -> kube::Result<()> {
    let object = Key::of(cluster).to_string();
    let root =
        info_span!(parent: None, "operation", otel.name = format!("{operation}: {object}"), object);
    let parent = slipway_trace::parent(&root);
    let edit = match &parent {
        Some(parent) => edit.annotation(annotation::TRACE, parent),
        None => edit.without_annotation(annotation::TRACE),
    };
    world.clusters.edit(cluster, &edit).instrument(root).await?;
    info!(object, operation, trace_id = parent.as_deref().and_then(slipway_trace::id), "began");
    Ok(())
}
