use serde_json::json;
use slipway_api::names::{finalizer, label, manager};
use slipway_controller::Edit;

use super::{
    Observed,
    plan::{Step, template},
};
use crate::{
    adoption::adopt,
    census,
    factory::{self, Blueprint},
    naming::Naming,
    reservation,
    world::{World, confirm_childless},
};

pub async fn act(world: &World, o: &Observed, step: Step) -> anyhow::Result<()> {
    let (sets, set) = (&world.sets, &*o.set);
    match step {
        Step::Begin(edit) | Step::CountChildren(edit) | Step::ReleaseNames(edit) => {
            sets.edit(set, &edit).await?
        }
        Step::SetReplicas(count) => sets.patch(set, json!({"spec": {"replicas": count}})).await?,
        Step::Adopt(orphans) => adopt((sets, set), (&world.machines, &orphans)).await?,
        Step::ShareTemplate(change) => world.providers.change(change).await?,
        Step::ReserveNames(wanted) => {
            let (naming, cluster) = (set.spec.machine_naming.as_ref(), &set.spec.cluster_name);
            let names = (&Naming::after(set).by(naming, cluster, "machineSet"), wanted);
            // A rollout would otherwise list all the Machines for each one that it adds.
            if !census::accounts_for(set, o.machines.len()) {
                let known = (&world.machines, &o.machines[..]);
                reservation::confirm_known(set, known, label::SET_NAME).await?;
            }
            reservation::reserve((sets, set), (&world.machines, o.machines.len()), names).await?;
        }
        Step::CreateMachines(names) => {
            let blueprint = Blueprint {
                manager: manager::MACHINE_SET,
                template: template(set),
                annotations: Default::default(),
                bootstrap: None,
            };
            factory::create(world, set, &blueprint, &names).await?;
            sets.edit(set, &reservation::release(set)).await?;
        }
        Step::DiscardHusk(husk) => factory::discard_husk(world, &husk).await?,
        Step::UpdateMachines(patches) => world.machines.patch_all(&patches).await?,
        Step::Remediate(history, machines) => {
            if let Some(history) = history.needed() {
                sets.edit(set, &history).await?;
            }
            world.machines.delete_all(&machines).await?;
        }
        Step::DeleteMachines(machines) => world.machines.delete_all(&machines).await?,
        Step::Finish => {
            confirm_childless(&world.machines, set, label::SET_NAME).await?;
            sets.edit(set, &Edit::of(set).without_finalizer(finalizer::MACHINE_SET)).await?;
        }
    }
    Ok(())
}
