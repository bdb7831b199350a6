//! The MachineSet controller: keeps a number of Machines made from one template.

mod act;
mod plan;
mod status;

use std::sync::Arc;

use slipway_api::{Cluster, Machine, MachineSet, workers::GroupStatus};
use slipway_controller::{Cache, Controller, Key, Pass, Report};

use crate::{
    factory::find_husk,
    providers::Provided,
    reason::Reason,
    stages::Plan,
    world::{self, World, owned},
};

pub use status::{group_status, selector};

pub struct Sets(pub Arc<World>);

#[derive(Default)]
pub struct Observed {
    set: Arc<MachineSet>,
    cluster: Option<Arc<Cluster>>,
    templates: Vec<Provided>,
    machines: Vec<Arc<Machine>>,
    husk: Option<Arc<Machine>>,
}

impl Controller for Sets {
    type Object = MachineSet;
    type Memory = ();
    type Observed = Observed;
    type Step = plan::Step;
    type Reason = Reason;

    const NAME: &'static str = "MachineSet";

    fn objects(&self) -> &Cache<MachineSet> {
        &self.0.sets
    }

    fn shard(object: &MachineSet) -> u8 {
        world::shard(object, Some(&object.spec.cluster_name))
    }

    fn observe(&self, pass: &mut Pass, set: Arc<MachineSet>, (): &()) -> Observed {
        let (world, spec) = (&self.0, &set.spec.template.spec);
        let templates = [&spec.infrastructure_ref].into_iter().chain(&spec.bootstrap.config_ref);
        let machines =
            owned(world.machines.group(pass, &Key::beside(&*set, &spec.cluster_name)), &*set);
        Observed {
            cluster: world.cluster(pass, &*set, &spec.cluster_name),
            templates: templates
                .map(|template| world.providers.template_of(pass, &*set, template))
                .collect(),
            husk: find_husk(world, pass, &machines),
            machines,
            set,
        }
    }

    fn plan(observed: &Observed) -> Plan<plan::Step> {
        plan::plan(observed)
    }

    async fn act(&self, observed: &Observed, step: plan::Step, (): &mut ()) -> anyhow::Result<()> {
        act::act(&self.0, observed, step).await
    }

    fn status(observed: &Observed, report: &Report) -> GroupStatus {
        status::status(observed, report)
    }

    fn trace(observed: &Observed) -> Option<&str> {
        world::trace(observed.cluster.as_deref())
    }
}
