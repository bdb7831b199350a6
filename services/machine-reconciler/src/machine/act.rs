use anyhow::{Context, ensure};
use kube::ResourceExt;
use serde_json::json;
use slipway_api::names::{UNINITIALIZED_TAINT, annotation, finalizer};
use slipway_controller::{Edit, Key};

use super::{Observed, plan::Step};
use crate::{factory::new_machine_id, stages::existing, world::World};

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
        Step::Claim(change)
        | Step::DeleteInfrastructure(change)
        | Step::DeleteBootstrap(change) => {
            world.providers.change(change).await?;
        }
        Step::SetBootstrapData(name) => {
            // It may be the init data of an earlier Machine of this name.
            let secret = world.secrets.confirm(&Key::beside(machine, &name)).await?;
            let secret = secret.with_context(|| format!("Secret {name} does not exist"))?;
            let made_for = secret.annotations.unwrap_or_default().remove(annotation::MACHINE_ID);
            ensure!(
                made_for.is_none() || made_for.as_deref() == machine.id(),
                "Secret {name} is another Machine's"
            );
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
                world.providers.confirm_gone(machine, reference).await?;
            }
            machines
                .edit(machine, &Edit::of(machine).without_finalizer(finalizer::MACHINE))
                .await?;
        }
    }
    Ok(())
}
