use std::time::Instant;

use serde_json::json;
use slipway_api::{
    Cluster,
    names::{annotation, finalizer, label},
};
use slipway_controller::{Edit, Key, Meta};
use tracing::{Instrument, info_span};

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
    match step {
        Step::Begin => begin(world, cluster).await?,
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

/// Adds the finalizer, and in the same write the root of the trace that all later steps join.
async fn begin(world: &World, cluster: &Cluster) -> kube::Result<()> {
    let root =
        info_span!(parent: None, "cluster", otel.name = format!("Cluster {}", Key::of(cluster)));
    let mut edit = Edit::of(cluster).finalizer(finalizer::CLUSTER);
    if let Some(parent) = slipway_trace::parent(&root) {
        edit = edit.annotation(annotation::TRACE, &parent);
    }
    world.clusters.edit(cluster, &edit).instrument(root).await
}
