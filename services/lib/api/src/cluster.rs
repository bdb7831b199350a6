//! `Cluster`.

use std::collections::BTreeMap;

use kube::{CustomResource, api::ObjectMeta};
use macro_rules_attribute::apply;

use crate::{
    Refused, choice, conditions::Conditions, contract::Reference, gates::Gate, model,
    names::annotation, replicas::ReplicaCounts, validation,
};

#[apply(model)]
#[derive(CustomResource)]
#[kube(group = "cluster.x-k8s.io", version = "v1beta2", kind = "Cluster", namespaced)]
#[kube(status = "ClusterStatus", shortname = "cl", derive = "Default")]
#[kube(doc = "A Kubernetes cluster: its infrastructure, control plane and workers.")]
#[schemars(extend("x-kubernetes-validations" = [
    {
        "rule": "has(self.infrastructureRef) || has(self.controlPlaneRef) || has(self.topology)",
        "message": "needs infrastructureRef or controlPlaneRef",
    },
    {
        "rule": "!has(oldSelf.infrastructureRef) || has(self.infrastructureRef)",
        "message": "infrastructureRef cannot be removed",
    },
    {
        "rule": "!has(oldSelf.controlPlaneRef) || has(self.controlPlaneRef)",
        "message": "controlPlaneRef cannot be removed",
    },
]))]
pub struct ClusterSpec {
    /// Stops all work on the cluster and its objects, deletion included.
    pub paused: Option<bool>,
    /// Address ranges and ports inside the cluster.
    pub cluster_network: Option<ClusterNetwork>,
    /// Where the API server is reached. Copied from the infrastructure when left out.
    pub control_plane_endpoint: Option<Endpoint>,
    /// The object that runs the control plane.
    pub control_plane_ref: Option<Reference>,
    /// The object that provides the network and the endpoint.
    pub infrastructure_ref: Option<Reference>,
    /// Further conditions of the Cluster that it is not Available without.
    #[schemars(transform = validation::gates)]
    pub availability_gates: Vec<Gate>,
    pub topology: Option<Refused>,
}

#[apply(model)]
pub struct ClusterNetwork {
    /// The port that each API server binds. The default is 6443.
    #[schemars(range(min = 1, max = 65535))]
    pub api_server_port: Option<i32>,
    /// Where Pod addresses come from.
    pub pods: Option<Ranges>,
    /// Where Service addresses come from.
    pub services: Option<Ranges>,
    /// The DNS domain of Services.
    pub service_domain: Option<String>,
}

#[apply(model)]
pub struct Ranges {
    /// Address ranges in CIDR notation.
    #[schemars(length(max = 100), inner(length(max = 43)))]
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "self.all(block, isCIDR(block))",
        "message": "must be in CIDR notation, such as 10.96.0.0/12",
    }]))]
    pub cidr_blocks: Vec<String>,
}

#[apply(model)]
pub struct Endpoint {
    /// A host name or an IP address.
    pub host: Option<String>,
    /// A TCP port.
    #[schemars(range(min = 1, max = 65535))]
    pub port: Option<i32>,
}

impl Endpoint {
    /// The endpoint as `host:port`, once both are set.
    pub fn address(&self) -> Option<String> {
        let host = self.host.as_deref().filter(|host| !host.is_empty())?;
        let port = self.port.filter(|port| *port != 0)?;
        Some(if host.contains(':') { format!("[{host}]:{port}") } else { format!("{host}:{port}") })
    }
}

#[apply(model)]
pub struct ClusterStatus {
    #[serde(default, skip_serializing_if = "Conditions::is_empty")]
    pub conditions: Conditions,
    /// Milestones of the cluster's creation. They never go back to false.
    pub initialization: Option<ClusterInitialization>,
    /// The control plane's Machines.
    pub control_plane: Option<Tally>,
    /// All other Machines.
    pub workers: Option<Tally>,
    /// The failure domains that the infrastructure offers.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name"]))]
    pub failure_domains: Vec<FailureDomain>,
    /// How far the infrastructure is, in one word.
    pub phase: Option<ClusterPhase>,
    /// The generation that this status describes.
    pub observed_generation: Option<i64>,
}

#[apply(model)]
pub struct ClusterInitialization {
    /// The infrastructure is ready for machines.
    pub infrastructure_provisioned: Option<bool>,
    /// The first API server has answered.
    pub control_plane_initialized: Option<bool>,
}

#[apply(model)]
pub struct Tally {
    /// How many Machines are wanted.
    pub desired_replicas: Option<i32>,
    #[serde(flatten)]
    pub counts: ReplicaCounts,
}

#[apply(model)]
pub struct FailureDomain {
    /// The provider's name for the domain.
    pub name: String,
    /// Whether control-plane Machines may be placed in it.
    pub control_plane: Option<bool>,
    /// Whatever else the provider says about it.
    pub attributes: BTreeMap<String, String>,
}

#[apply(choice)]
pub enum ClusterPhase {
    Pending,
    Provisioning,
    Provisioned,
    Deleting,
    Failed,
    Unknown,
}

/// See [`Cluster::operation`].
pub const DELETE: &str = "Delete";

impl Cluster {
    pub fn endpoint(&self) -> Option<String> {
        self.spec.control_plane_endpoint.as_ref()?.address()
    }

    pub fn infrastructure_provisioned(&self) -> bool {
        self.initialization().is_some_and(|done| done.infrastructure_provisioned == Some(true))
    }

    pub fn control_plane_initialized(&self) -> bool {
        self.initialization().is_some_and(|done| done.control_plane_initialized == Some(true))
    }

    /// The trace context of the work on it. There is none while that is about to be replaced.
    pub fn trace(&self) -> Option<&str> {
        let is_due = self.metadata.deletion_timestamp.is_some() && self.operation() != Some(DELETE);
        Some(self.metadata.annotations.as_ref()?.get(annotation::TRACE).filter(|_| !is_due)?)
    }

    /// Its latest operation, unless that is its creation.
    pub fn operation(&self) -> Option<&str> {
        Some(self.metadata.annotations.as_ref()?.get(annotation::OPERATION)?)
    }

    /// Whether the two differ only in conditions and counts.
    pub fn is_alike(&self, other: &Self) -> bool {
        let [ours, theirs] = [self, other].map(|it| {
            let ObjectMeta { uid, generation, labels, annotations, .. } = &it.metadata;
            (uid, generation, labels, annotations, it.initialization())
        });
        ours == theirs && self.metadata.deletion_timestamp == other.metadata.deletion_timestamp
    }

    fn initialization(&self) -> Option<&ClusterInitialization> {
        self.status.as_ref()?.initialization.as_ref()
    }
}
