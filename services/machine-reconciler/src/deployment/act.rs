use kube::api::ObjectMeta;
use serde_json::json;
use slipway_api::names::{annotation, finalizer, label, manager};
use slipway_controller::Edit;

use super::{
    Observed,
    plan::{Step, set_spec},
};
use crate::{
    factory::{controlled_by, unless_there},
    reservation,
    world::{World, confirm_childless},
};

pub async fn act(world: &World, o: &Observed, step: Step) -> anyhow::Result<()> {
    let (deployments, deployment) = (&world.deployments, &*o.deployment);
    match step {
        Step::Begin(edit) => deployments.edit(deployment, &edit).await?,
        Step::ReserveName => {
            reservation::reserve(
                (deployments, deployment),
                (&world.sets, &o.sets),
                label::DEPLOYMENT_NAME,
                1,
            )
            .await?;
        }
        Step::CreateSet(names) => {
            for name in &names {
                // The label only has to tell this deployment's sets apart, as their names do.
                let spec = set_spec(deployment, name.rsplit('-').next().unwrap_or(name));
                let metadata = ObjectMeta {
                    labels: spec.template.metadata.clone().map(|template| template.labels),
                    annotations: Some([(annotation::REVISION.into(), "1".into())].into()),
                    finalizers: Some(vec![finalizer::MACHINE_SET.into()]),
                    ..controlled_by(deployment, name)
                };
                unless_there(
                    world.sets.apply_new(manager::MACHINE_DEPLOYMENT, metadata, json!(spec)).await,
                )?;
            }
            reservation::release(deployments, deployment).await?;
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
