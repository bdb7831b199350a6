use anyhow::{Context, bail};
use jiff::Timestamp;
use kube::Client;
use serde_json::json;
use slipway_api::{add_ons::Attempt, names::annotation};
use slipway_apiserver::explain;
use slipway_controller::{Key, difference};

use super::{Due, Memory, Observed, apply, errors, manifests};
use crate::world::World;

/// One resource that fails keeps no other from being applied.
pub async fn apply(world: &World, o: &Observed, memory: &mut Memory) -> anyhow::Result<()> {
    let client =
        world.workloads.observed(o.cluster.as_deref().context("its Cluster is gone")?)?.client;
    let (mut spec, mut causes, mut found) =
        (o.binding.spec.clone(), errors(&o.binding), Vec::new());
    causes.retain(|set, _| spec.of_set(set).is_some() && !o.due.iter().any(|due| due.set == *set));
    for due in &o.due {
        match one(world, o, &client, due).await {
            Ok(attempt) => {
                spec.record(&due.set, attempt);
                found.push(((due.set.clone(), due.source.clone()), due.version));
            }
            Err(error) => {
                spec.record(&due.set, Attempt { source: due.source.clone(), ..Attempt::default() });
                let cause = format!("{}: {:.1024}", due.source, explain(error.as_ref()));
                causes.entry(due.set.clone()).or_insert(cause);
            }
        }
    }
    let state = |spec, causes| {
        let text = Some(json!(causes)).filter(|it| *it != json!({})).map(|it| it.to_string());
        json!({"metadata": {"annotations": {annotation::APPLY_ERRORS: text}}, "spec": spec})
    };
    if let Some(patch) =
        difference(&state(&o.binding.spec, &errors(&o.binding)), &state(&spec, &causes))
    {
        world.bindings.patch(&o.binding, patch).await?;
    }
    memory.extend(found);
    match o.due.iter().find_map(|due| causes.get(&due.set)) {
        Some(cause) => bail!("{cause}"),
        None => Ok(()),
    }
}

async fn one(world: &World, o: &Observed, client: &Client, due: &Due) -> anyhow::Result<Attempt> {
    let contents = world.sources.read(&Key::of(&*o.binding).namespace, &due.source).await?;
    let hash = Some(contents.hash());
    if let Some(same) = o.binding.spec.applied(&due.set, &due.source).filter(|it| it.hash == hash) {
        return Ok(same.clone());
    }
    let objects = tokio::task::spawn_blocking(move || manifests::parse(&contents)).await??;
    apply::all(client, objects, due).await?;
    let last_applied_time = Some(Timestamp::now().into());
    Ok(Attempt { source: due.source.clone(), applied: true, hash, last_applied_time })
}
