//! Why a plan waits. The variant is a condition's reason, and the text its message.

use slipway_api::contract::Reference;

#[derive(Clone, Debug, PartialEq, thiserror::Error, strum::IntoStaticStr)]
pub enum Reason {
    #[error("{0} is paused")]
    Paused(String),
    #[error("Slipway does not support {0}")]
    Unsupported(String),

    #[error("no {0} owns it yet")]
    WaitingForOwner(&'static str),
    #[error("{0} does not exist")]
    Missing(String),
    #[error("{object} belongs to {owner}")]
    NotOurs { object: String, owner: String },
    #[error("there is no CRD {} with the label {}", .0.crd_name(), slipway_api::contract::LABEL)]
    ProviderNotInstalled(Reference),
    #[error("cannot watch {}: {cause}", .reference.group_kind())]
    ProviderUnreadable { reference: Reference, cause: String },
    #[error("waiting for {reference}{}{detail}", if .detail.is_empty() { "" } else { ": " })]
    WaitingForObject { reference: Reference, detail: String },

    #[error("the cluster's infrastructure is not provisioned yet")]
    WaitingForInfrastructure,
    #[error("the Cluster has no control-plane endpoint yet")]
    WaitingForEndpoint,
    #[error("the control plane is not initialized yet")]
    WaitingForControlPlane,
    #[error("the init lock is {0}")]
    WaitingForInitLock(String),
    #[error("waiting for kubeadm init on Machine {0}")]
    WaitingForInit(String),
    #[error("{0} is gone and cannot be made again: restore it, or delete this object")]
    Irreplaceable(String),
    #[error("cannot reach the workload cluster: {0}")]
    WorkloadUnreachable(String),
    #[error("no Node has the provider ID {0}")]
    WaitingForNode(String),
    #[error("several Nodes have the provider ID {0}")]
    AmbiguousNode(String),
    #[error("Node {node} is not ready: {detail}")]
    NodeNotReady { node: String, detail: String },
    #[error("Machine {0} has no Node yet")]
    WaitingForMachine(String),
    #[error("Pod {0} is not ready")]
    WaitingForComponent(String),
    #[error("etcd is not healthy: {0}")]
    WaitingForEtcd(String),
    #[error("{available} of {desired} Machines are available")]
    WaitingForReplicas { available: i32, desired: i32 },
    #[error("MachineDeployment {0} is not available")]
    WaitingForWorkers(String),

    #[error("the Cluster is being deleted")]
    ClusterDeleting,
    #[error("waiting for the hook {0}")]
    WaitingForPreDrainHook(String),
    #[error("waiting for the hook {0}")]
    WaitingForPreTerminateHook(String),
    #[error("waiting for {0} to be deleted")]
    WaitingForDeletion(String),
    #[error("the garbage collector is releasing its children")]
    Orphaning,
}
