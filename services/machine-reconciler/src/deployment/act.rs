use kube::api::ObjectMeta;
use serde_json::json;
use slipway_api::{
    names::{annotation, finalizer, label, manager},
    replicas::TemplateMeta,
};
use slipway_controller::Edit;

use super::{
    Observed,
    blueprint::{set_metadata, set_spec},
    plan::{Step, cutoff, revision},
};
use crate::{
    adoption::adopt,
    census,
    factory::{controlled_by, unless_there},
    naming::Naming,
    reservation,
    world::{World, confirm_childless},
};

pub async fn act(world: &World, o: &Observed, step: Step) -> anyhow::Result<()> {
    let (deployments, deployment) = (&world.deployments, &*o.deployment);
    match step {
        Step::Begin(edit) | Step::CountChildren(edit) => {
            deployments.edit(deployment, &edit).await?
        }
        Step::SetReplicas(count) => {
            deployments.patch(deployment, json!({"spec": {"replicas": count}})).await?
        }
        Step::Adopt(orphans) => adopt((deployments, deployment), (&world.sets, &orphans)).await?,
        Step::ReserveName => {
            let known = (&world.sets, &o.sets[..]);
            reservation::confirm_known(deployment, known, label::DEPLOYMENT_NAME).await?;
            let (sets, name) = ((&world.sets, o.sets.len()), (&Naming::after(deployment), 1));
            reservation::reserve((deployments, deployment), sets, name).await?;
        }
        Step::CreateSet(names) => {
            for name in &names {
                // The label only has to tell this deployment's sets apart, as their names do.
                let mut spec = set_spec(deployment, name.rsplit('-').next().unwrap_or(name));
                if !o.sets.is_empty() {
                    spec.replicas = Some(0);
                }
                let latest = o.sets.iter().map(|set| revision(set)).max().unwrap_or(0);
                let TemplateMeta { labels, mut annotations } =
                    set_metadata(deployment, &spec).metadata;
                annotations.insert(annotation::REVISION.into(), (latest + 1).to_string());
                annotations.insert(annotation::CHILDREN.into(), census::of_newborn(name));
                annotations.extend(cutoff(deployment, o.now).mark());
                let metadata = ObjectMeta {
                    labels: Some(labels),
                    annotations: Some(annotations),
                    finalizers: Some(vec![finalizer::MACHINE_SET.into()]),
                    ..controlled_by(deployment, name)
                };
                unless_there(
                    world.sets.apply_new(manager::MACHINE_DEPLOYMENT, metadata, json!(spec)).await,
                )?;
            }
            deployments.edit(deployment, &reservation::release(deployment)).await?;
        }
        Step::UpdateSet(set, patch) => world.sets.patch(&set, patch).await?,
        Step::DeleteSets(sets) => world.sets.delete_all(&sets).await?,
        Step::Finish => {
            confirm_childless(&world.sets, deployment, label::DEPLOYMENT_NAME).await?;
            let edit = Edit::of(deployment).without_finalizer(finalizer::MACHINE_DEPLOYMENT);
            deployments.edit(deployment, &edit).await?;
        }
    }
    Ok(())
}
