use slipway_api::names::{finalizer, label};
use slipway_controller::Edit;

use super::{
    Observed,
    plan::{Step, blueprint},
};
use crate::{
    factory, reservation,
    world::{World, confirm_childless},
};

pub async fn act(world: &World, o: &Observed, step: Step) -> anyhow::Result<()> {
    let (sets, set) = (&world.sets, &*o.set);
    match step {
        Step::Begin(edit) => sets.edit(set, &edit).await?,
        Step::ShareTemplate(change) => world.providers.change(change).await?,
        Step::ReserveNames(wanted) => {
            reservation::reserve(
                (sets, set),
                (&world.machines, &o.machines),
                label::SET_NAME,
                wanted,
            )
            .await?;
        }
        Step::CreateMachines(names) => {
            factory::create(world, set, &blueprint(set), &names).await?;
            reservation::release(sets, set).await?;
        }
        Step::DiscardHusk(husk) => factory::discard_husk(world, &husk).await?,
        Step::DeleteMachines(machines) => world.machines.delete_all(&machines).await?,
        Step::Finish => {
            confirm_childless(&world.machines, set, label::SET_NAME).await?;
            sets.edit(set, &Edit::of(set).without_finalizer(finalizer::MACHINE_SET)).await?;
        }
    }
    Ok(())
}
