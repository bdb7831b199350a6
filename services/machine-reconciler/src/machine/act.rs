use anyhow::{Context, ensure};
use kube::ResourceExt;
use serde_json::json;
use slipway_api::{
    Machine,
    names::{UNINITIALIZED_TAINT, annotation, finalizer},
};
use slipway_controller::{Edit, Key};

use super::{Observed, plan::Step};
use crate::{factory::new_machine_id, providers::other_owner, stages::existing, world::World};

pub async fn act(world: &World, o: &Observed, step: Step) -> anyhow::Result<()> {
    let (machines, machine) = (&world.machines, &*o.machine);
    let nodes =
        || world.workloads.observed(existing(o.cluster.as_deref(), &machine.spec.cluster_name)?);
    match step {
        Step::Begin(edit) => machines.edit(machine, &edit).await?,
        Step::Identify => {
            machines
                .edit(
                    machine,
                    &Edit::of(machine).annotation(annotation::MACHINE_ID, &new_machine_id()),
                )
                .await?;
        }
        Step::ClaimHost(change) => {
            if let Some(name) = &machine.spec.bootstrap.data_secret_name {
                confirm_own_data(world, machine, name).await?;
            }
            world.providers.change(change).await?;
        }
        Step::ClaimBootstrap(change)
        | Step::DeleteInfrastructure(change)
        | Step::DeleteBootstrap(change) => {
            world.providers.change(change).await?;
        }
        Step::SetBootstrapData(name) => {
            confirm_own_data(world, machine, &name).await?;
            machines
                .patch(machine, json!({"spec": {"bootstrap": {"dataSecretName": name}}}))
                .await?;
        }
        Step::SetProviderId(id) => {
            machines.patch(machine, json!({"spec": {"providerID": id}})).await?
        }
        Step::AdoptNode(node) => {
            let annotations = json!({
                annotation::NODE_CLUSTER_NAMESPACE: machine.namespace(),
                annotation::NODE_CLUSTER_NAME: machine.spec.cluster_name,
                annotation::NODE_MACHINE: machine.name_any(),
            });
            let taints: Vec<_> = node
                .spec
                .taints
                .iter()
                .flatten()
                .filter(|t| t.key != UNINITIALIZED_TAINT)
                .collect();
            let patch =
                json!({"metadata": {"annotations": annotations}, "spec": {"taints": taints}});
            nodes()?.nodes.patch(&node, patch).await?;
        }
        Step::DeleteNode(node) => nodes()?.nodes.delete(&node).await?,
        Step::Finish => {
            // The init lock takes a Machine that is gone for one whose host is gone.
            for reference in [&machine.spec.infrastructure_ref]
                .into_iter()
                .chain(&machine.spec.bootstrap.config_ref)
            {
                world
                    .providers
                    .confirm_gone(machine, reference, |left| other_owner(left, machine).is_none())
                    .await?;
            }
            machines
                .edit(machine, &Edit::of(machine).without_finalizer(finalizer::MACHINE))
                .await?;
        }
    }
    Ok(())
}

/// The Secret may hold the init data of an earlier Machine of this name, or of one that was copied.
async fn confirm_own_data(world: &World, machine: &Machine, name: &str) -> anyhow::Result<()> {
    let secret = world.secrets.confirm(&Key::beside(machine, name)).await?;
    let marks = secret
        .with_context(|| format!("Secret {name} does not exist"))?
        .annotations
        .unwrap_or_default();
    let own = [
        (annotation::MACHINE_ID, machine.id()),
        (annotation::MACHINE_NAME, machine.metadata.name.as_deref()),
    ];
    let is_own =
        own.into_iter().all(|(key, own)| marks.get(key).is_none_or(|mark| Some(&**mark) == own));
    ensure!(is_own, "Secret {name} is another Machine's");
    Ok(())
}
