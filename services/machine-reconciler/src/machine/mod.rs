//! The Machine controller: joins bootstrap data, a host and a Node, and takes them apart again.

mod act;
mod plan;
mod status;

use std::sync::Arc;

use slipway_api::{Cluster, Machine, MachineDeployment, MachineSet, machine::MachineStatus};
use slipway_controller::{Cache, Controller, Key, Meta, Pass, Report};

use crate::{
    deployment,
    providers::Provided,
    reason::Reason,
    stages::Plan,
    workloads::Node,
    world::{self, World},
};

pub struct Machines(pub Arc<World>);

pub struct Observed {
    machine: Arc<Machine>,
    cluster: Option<Arc<Cluster>>,
    bootstrap: Option<Provided>,
    infrastructure: Provided,
    /// Not looked for until there is a host, nor while the whole cluster is going.
    node: Option<Result<Arc<Node>, Reason>>,
    /// Known only for a Machine of a MachineDeployment. A control plane judges its own.
    up_to_date: Option<bool>,
    /// The cluster is going, and no control plane is left that would lift its hook from the
    /// Machine.
    abandoned: bool,
}

impl Machines {
    /// One that cannot be seen counts as there.
    fn has_control_plane(
        &self,
        pass: &mut Pass,
        machine: &Machine,
        cluster: Option<&Cluster>,
    ) -> bool {
        let Some(reference) = cluster.and_then(|cluster| cluster.spec.control_plane_ref.as_ref())
        else {
            return false;
        };
        let lookup = self.0.providers.get(pass, machine, reference).lookup;
        lookup.map_or(true, |found| {
            found.is_some_and(|control_plane| machine.is_owned_by(&*control_plane))
        })
    }

    fn up_to_date(&self, pass: &mut Pass, machine: &Machine) -> Option<bool> {
        let set =
            self.0.sets.get(pass, &Key::beside(machine, &machine.owner::<MachineSet>()?.name))?;
        let owner = Key::beside(machine, &set.owner::<MachineDeployment>()?.name);
        Some(deployment::is_current(&*self.0.deployments.get(pass, &owner)?, &set))
    }
}

impl Controller for Machines {
    type Object = Machine;
    type Memory = ();
    type Observed = Observed;
    type Step = plan::Step;
    type Reason = Reason;

    const NAME: &'static str = "Machine";

    fn objects(&self) -> &Cache<Machine> {
        &self.0.machines
    }

    fn shard(object: &Machine) -> u8 {
        world::shard(object, Some(&object.spec.cluster_name))
    }

    fn observe(&self, pass: &mut Pass, machine: Arc<Machine>, (): &()) -> Observed {
        let (world, spec) = (&self.0, &machine.spec);
        let cluster = world.cluster(pass, &*machine, &spec.cluster_name);
        let live_cluster = cluster.as_deref().filter(|cluster| !cluster.is_deleting());
        let node = live_cluster.zip(spec.provider_id.as_deref());
        Observed {
            node: node.map(|(cluster, id)| world.workloads.get(pass, cluster)?.node(pass, id)),
            bootstrap: spec
                .bootstrap
                .config_ref
                .as_ref()
                .map(|config| world.providers.get(pass, &*machine, config)),
            infrastructure: world.providers.get(pass, &*machine, &spec.infrastructure_ref),
            up_to_date: self.up_to_date(pass, &machine),
            abandoned: live_cluster.is_none()
                && !self.has_control_plane(pass, &machine, cluster.as_deref()),
            cluster,
            machine,
        }
    }

    fn plan(observed: &Observed) -> Plan<plan::Step> {
        plan::plan(observed)
    }

    async fn act(&self, observed: &Observed, step: plan::Step, (): &mut ()) -> anyhow::Result<()> {
        act::act(&self.0, observed, step).await
    }

    fn status(observed: &Observed, report: &Report) -> MachineStatus {
        status::status(observed, report)
    }

    fn is_news(old: &Machine, new: &MachineStatus) -> bool {
        old.node_name().is_none() && new.node_ref.is_some()
    }

    fn trace(observed: &Observed) -> Option<&str> {
        world::trace(observed.cluster.as_deref())
    }
}
