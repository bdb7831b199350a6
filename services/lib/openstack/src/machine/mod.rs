//! The OpenStackMachine controller.

mod members;
mod plan;

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use slipway_api::{
    Cluster, Machine,
    openstack::{OpenStackCluster, OpenStackMachine, status::MachineStatus},
};
use slipway_controller::{Cache, Key, Meta, Pass, Report};

use crate::{
    controller::{Observed, Subject},
    host::Host,
    reason::{PROVISIONED, Plan, Reason, report_readiness},
    record::Record,
    secret::Access,
    view::View,
    world::World,
};

/// A machine's own part of its record.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Own {
    /// Its OpenStackCluster, whose credentials it needs even when the Cluster is gone.
    site: String,
    /// It is a member of the cluster's load balancer.
    is_member: bool,
    pub host: Host,
}

pub struct Context {
    record: Result<Option<Record<Own>>, Reason>,
    machine: Option<Arc<Machine>>,
    site: Option<Arc<OpenStackCluster>>,
    /// Why the list of the cluster's servers cannot speak for a provisioned machine.
    roster: Result<(), Reason>,
}

/// The server's id in a provider ID.
pub fn server_id(provider_id: Option<&String>) -> Option<&str> {
    provider_id?.rsplit('/').next().filter(|id| !id.is_empty())
}

impl Subject for OpenStackMachine {
    const NAME: &'static str = "OpenStackMachine";
    type Context = Context;

    fn objects(world: &World) -> &Cache<Self> {
        &world.hosts
    }

    fn observe(
        &self,
        world: &World,
        pass: &mut Pass,
        cluster: Option<&Cluster>,
        open: impl FnOnce(Access) -> View,
    ) -> (View, Context) {
        let record = Record::<Own>::of(self);
        let recorded = record.as_ref().ok().and_then(Option::as_ref);
        let site = match recorded {
            Some(record) => world.sites.get(pass, &Key::beside(self, &record.own.site)),
            None => world.site_of(pass, self, cluster),
        };
        let owner = self.owner::<Machine>().map(|owner| Key::beside(self, &owner.name));
        let machine = owner
            .and_then(|key| world.machines.get(pass, &key))
            .filter(|it| self.is_owned_by(&**it));
        let mut view =
            open(world.access(pass, self, self.spec.identity_ref.as_ref(), site.as_deref()));
        let is_idle = self.spec.provider_id.is_some() && !self.is_deleting();
        let roster = recorded
            .filter(|_| is_idle)
            .map_or(Ok(()), |it| world.rosters.inform(pass, &mut view, &it.mark));
        (view, Context { record, machine, site, roster })
    }

    fn plan(o: &Observed<Self>, status: &mut MachineStatus) -> Plan {
        plan::plan(o, status)
    }

    fn report(&self, status: &mut MachineStatus, outcome: Plan, report: &Report) {
        let provisioned =
            [self.status.as_ref().and_then(|it| it.initialization), status.initialization];
        let provisioned = provisioned.map(|it| it == PROVISIONED);
        report_readiness(
            (&self.metadata, &mut status.conditions),
            provisioned,
            outcome,
            report,
            "InstanceReady",
        );
    }

    /// The cluster's floating IP is waiting for a server to be active.
    fn is_news(&self, new: &MachineStatus) -> bool {
        self.status.as_ref().and_then(|it| it.instance_state.as_ref())
            != new.instance_state.as_ref()
    }
}
