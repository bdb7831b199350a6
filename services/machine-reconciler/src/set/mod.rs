//! The MachineSet controller: keeps a number of Machines made from one template.

mod act;
mod plan;
mod preflight;
mod remediation;
mod status;

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use slipway_api::{Cluster, Machine, MachineSet, names::label, workers::GroupStatus};
use slipway_controller::{Cache, Controller, Event, Key, Pass, Report};

use crate::{
    adoption::orphans,
    deadline, events,
    factory::{Husk, find_husk},
    providers::Provided,
    reason::Reason,
    stages::Plan,
    world::{self, World, owned},
};

pub use status::selector;

pub struct Sets(pub Arc<World>);

#[derive(Default)]
pub struct Observed {
    set: Arc<MachineSet>,
    cluster: Option<Arc<Cluster>>,
    templates: Vec<Provided>,
    machines: Vec<Arc<Machine>>,
    orphans: Vec<Arc<Machine>>,
    husk: Option<Husk>,
    /// Looked up only while Machines are to be created.
    control_plane: Option<Provided>,
    /// How many more Machines its deployment lets be remediated now, if that has a limit.
    allowance: Option<usize>,
    now: Timestamp,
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
        let all = world.machines.group(pass, &Key::beside(&*set, &spec.cluster_name));
        let allowance = remediation::allowance(world, pass, &set, &all);
        let (orphans, machines) = (orphans(&all, label::SET_NAME, &*set), owned(all, &*set));
        let cluster = world.cluster(pass, &*set, &spec.cluster_name);
        let will_create =
            machines.len() < set.spec.wanted() || machines.iter().any(|it| it.needs_remediation());
        let control_plane = cluster
            .as_ref()
            .and_then(|it| it.spec.control_plane_ref.as_ref())
            .filter(|_| will_create);
        Observed {
            control_plane: control_plane.map(|it| world.providers.get(pass, &*set, it)),
            now: Timestamp::now(),
            allowance,
            cluster,
            templates: spec
                .references()
                .map(|template| world.providers.template_of(pass, &*set, template))
                .collect(),
            husk: find_husk(world, pass, &machines),
            machines,
            orphans,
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

    fn timer(observed: &Observed) -> Option<Duration> {
        deadline::next(observed.now, observed.backing_off_until())
    }

    fn trace(observed: &Observed) -> Option<&str> {
        observed.cluster.as_ref()?.trace()
    }

    fn event(step: &plan::Step) -> Option<Event> {
        match step {
            plan::Step::CreateMachines(names) => Some(events::created(names)),
            plan::Step::DeleteMachines(machines) => Some(events::deleted(machines)),
            plan::Step::Remediate(_, machines) => Some(events::remediated(machines)),
            _ => None,
        }
    }

    fn is_alarming(reason: &Reason) -> bool {
        reason.is_alarming()
    }
}
