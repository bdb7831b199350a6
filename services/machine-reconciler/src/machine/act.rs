use std::time::Instant;

use anyhow::{Context, ensure};
use futures::future::join_all;
use jiff::Timestamp;
use k8s_openapi::{api::core::v1::Pod, apimachinery::pkg::apis::meta::v1::Time};
use kube::{
    Api, Client, ResourceExt,
    api::{DeleteParams, EvictParams, Preconditions},
};
use serde_json::json;
use slipway_api::{
    Machine,
    names::{annotation, finalizer},
};
use slipway_apiserver::explain;
use slipway_controller::{Edit, Key};

use super::{Memory, Observed, Refusal, budgets, plan::Step};
use crate::{
    deadline, factory::new_machine_id, providers::other_owner, stages::existing, world::World,
};

const NODE_PATIENCE_SECONDS: i32 = 10;

pub async fn act(
    world: &World,
    o: &Observed,
    step: Step,
    memory: &mut Memory,
) -> anyhow::Result<()> {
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
            // A host that has booted already will not read the data again.
            let spec = &machine.spec;
            if let (Some(name), None) = (&spec.bootstrap.data_secret_name, &spec.provider_id) {
                confirm_own_data(world, machine, name).await?;
            }
            world.providers.change(change).await?;
        }
        Step::ClaimBootstrap(change)
        | Step::PassOnMetadata(change)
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
        Step::SyncNode(node, patch) => nodes()?.nodes.patch(&node, patch).await?,
        Step::Cordon(node) => {
            nodes()?.nodes.patch(&node, json!({"spec": {"unschedulable": true}})).await?
        }
        Step::Evict { pods, at_once } => {
            let client = nodes()?.client;
            let refusals = join_all(pods.iter().map(|pod| evict(o, &client, pod, at_once))).await;
            let refusal =
                |cause| Refusal { at: Instant::now(), budgets: budgets(&o.occupants), cause };
            memory.eviction_refused = refusals.into_iter().flatten().min().map(refusal);
        }
        Step::MarkDrained => {
            machines.edit(machine, &Edit::of(machine).annotation(annotation::DRAINED, "")).await?
        }
        Step::DeleteNode(node) => {
            let since = Time(*memory.node_tried.get_or_insert(o.now));
            let patience = machine.spec.deletion.and_then(|it| it.node_deletion_timeout_seconds);
            let limit = deadline::limit(Some(&since), patience.or(Some(NODE_PATIENCE_SECONDS)));
            let deleting = async { anyhow::Ok(nodes()?.nodes.delete(&*node?).await?) };
            let deleted = deleting.await;
            memory.node_given_up =
                deleted.is_err() && limit.is_some_and(|it| it < Timestamp::now());
            deleted?
        }
        Step::Finish => {
            // The init lock takes a Machine that is gone for one whose host is gone.
            for reference in machine.spec.references() {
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

/// Returns why not, if it is refused. A Pod is never deleted outright, as that ignores its budget.
async fn evict(o: &Observed, client: &Client, pod: &Pod, at_once: bool) -> Option<String> {
    let (key, same) = (Key::of(pod), Preconditions { uid: pod.uid(), resource_version: None });
    let options =
        DeleteParams { grace_period_seconds: at_once.then_some(1), ..DeleteParams::default() };
    let params =
        EvictParams { delete_options: Some(options.preconditions(same)), ..EvictParams::default() };
    match Api::<Pod>::namespaced(client.clone(), &key.namespace).evict(&key.name, &params).await {
        Err(kube::Error::Api(status)) if status.is_not_found() || status.is_conflict() => None,
        Err(kube::Error::Api(status))
            if status.code == 429
                && let Some(budget) =
                    o.occupants.iter().flatten().find_map(|it| it.budget_against(pod)) =>
        {
            Some(format!("PodDisruptionBudget {budget} allows 0 evictions, and covers Pod {key}"))
        }
        evicted => evicted.err().map(|error| format!("Pod {key}: {}", explain(&error))),
    }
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
