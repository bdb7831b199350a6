//! The OpenStackCluster controller.

mod adopt;
pub mod balancer;
mod bastion;
mod delete;
mod endpoint;
mod groups;
mod names;
mod network;
mod plan;
mod range;
mod resolve;

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use slipway_api::{
    Cluster, Machine,
    conditions::Condition,
    names::finalizer::OPENSTACK_CLUSTER as FINALIZER,
    openstack::{
        OpenStackCluster, OpenStackMachine, cluster::OpenStackClusterSpec, status::ClusterStatus,
    },
};
use slipway_controller::{Cache, Edit, Key, Pass, Report};

use self::{bastion::Bastion, names::Names, resolve::Resolved};
use crate::{
    adoption::Unmarked,
    controller::{self, Subject},
    mark::Mark,
    reason::{PROVISIONED, Plan, report_readiness},
    record::Record,
    secret::Access,
    view::View,
    world::{World, cluster_name},
};

type Observed = controller::Observed<OpenStackCluster>;

/// A cluster's own part of its record.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Own {
    /// An adopted cluster has none at first.
    resolved: Option<Resolved>,
    /// A router of the user's, which our subnet may be attached to.
    router: Option<String>,
    has_balancer: bool,
    /// The user set the endpoint, so its address need not be a floating IP.
    has_own_endpoint: bool,
    bastion: Option<Bastion>,
    /// Resources that are being adopted.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub unmarked: Vec<Unmarked>,
}

pub struct Context {
    machines: Vec<Arc<Machine>>,
    hosts: Vec<Arc<OpenStackMachine>>,
}

/// A cluster whose record and resolved spec have been read back, so that things may be made for it.
struct Site<'a> {
    o: &'a Observed,
    view: &'a View,
    spec: &'a OpenStackClusterSpec,
    record: &'a Record<Own>,
    mark: &'a Mark,
    resolved: &'a Resolved,
    names: Names,
}

impl Site<'_> {
    fn edit(&self, change: impl FnOnce(&mut Own)) -> Edit {
        self.record.changed(|it| change(&mut it.own)).edit(&*self.o.object, FINALIZER)
    }
}

impl Subject for OpenStackCluster {
    const NAME: &'static str = "OpenStackCluster";
    type Context = Context;

    fn objects(world: &World) -> &Cache<Self> {
        &world.sites
    }

    fn observe(
        &self,
        world: &World,
        pass: &mut Pass,
        _: Option<&Cluster>,
        open: impl FnOnce(Access) -> View,
    ) -> (View, Context) {
        let cluster = Key::beside(self, cluster_name(self).unwrap_or_default());
        let context = Context {
            machines: world.machines.group(pass, &cluster),
            hosts: world.hosts.group(pass, &cluster),
        };
        (open(world.access(pass, self, None, Some(self))), context)
    }

    fn plan(o: &Observed, status: &mut ClusterStatus) -> Plan {
        plan::plan(o, status)
    }

    fn report(&self, status: &mut ClusterStatus, outcome: Plan, report: &Report) {
        let provisioned =
            [self.status.as_ref().and_then(|it| it.initialization), status.initialization];
        let provisioned = provisioned.map(|it| it == PROVISIONED);
        let has_groups =
            self.spec.managed_security_groups.is_none() || status.worker_security_group.is_some();
        let parts = [
            ("NetworkReady", status.network.is_some()),
            ("RouterReady", status.router.is_some()),
            ("SecurityGroupsReady", has_groups),
        ];
        let parts =
            parts.map(|(type_, is_there)| Condition::new(type_, is_there || provisioned[1]));
        report.record(&self.metadata, &mut status.conditions, parts);
        report_readiness(
            (&self.metadata, &mut status.conditions),
            provisioned,
            outcome,
            report,
            "APIEndpointReady",
        );
    }

    fn is_news(&self, new: &ClusterStatus) -> bool {
        let old = self.status.as_ref().map(|it| (it.initialization, &it.bastion_security_group));
        old != Some((new.initialization, &new.bastion_security_group))
    }
}
