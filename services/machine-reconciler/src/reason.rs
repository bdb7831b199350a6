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
    #[error(
        "it was restored or moved with {expected} children, and {present} are back. If no more \
         will come, remove its annotation {}",
        slipway_api::names::annotation::CHILDREN
    )]
    WaitingForRestore { present: usize, expected: usize },
    #[error("{0}")]
    Invalid(String),
    #[error("{object} belongs to {owner}")]
    NotOurs { object: String, owner: String },
    #[error("there is no CRD {} with the label {}", .0.crd_name(), slipway_api::contract::LABEL)]
    ProviderNotInstalled(Reference),
    #[error("cannot watch {}: {cause}", .reference.group_kind())]
    ProviderUnreadable { reference: Reference, cause: String },
    #[error("waiting for {reference}{}", aside(.detail))]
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
    #[error(
        "no Node has the provider ID {0}: the kubelet has not registered, or no cloud controller \
         has set it"
    )]
    WaitingForNode(String),
    #[error("several Nodes have the provider ID {0}")]
    AmbiguousNode(String),
    #[error("Node {node} is not ready: {detail}")]
    NodeNotReady { node: String, detail: String },
    #[error("Node {node} has {pressure}")]
    NodeUnderPressure { node: String, pressure: String },
    #[error("waiting for a gate: {0}")]
    WaitingForGate(String),
    #[error("it has not been ready for {0}s yet")]
    WaitingForMinReadySeconds(i32),
    #[error("it has failed the MachineHealthCheck {0}")]
    Unhealthy(String),
    #[error("Machine {0} has no Node yet")]
    WaitingForMachine(String),
    #[error("Pod {0} is not ready")]
    WaitingForComponent(String),
    #[error("kubeadm has not finished on Node {0}, which lacks the control plane's label")]
    WaitingForJoin(String),
    #[error("etcd is not healthy: {0}")]
    WaitingForEtcd(String),
    #[error("{available} of {desired} Machines are available")]
    WaitingForReplicas { available: i32, desired: i32 },
    #[error("MachineDeployment {0} is not available")]
    WaitingForWorkers(String),

    #[error("{0} of its Machines are outdated")]
    RollingOut(usize),
    #[error("no Machine is created while {0}")]
    PreflightCheckFailed(String),
    #[error("Machine {machine} cannot go yet: {why}")]
    UnsafeToRemove { machine: String, why: String },
    #[error("{failures} replacements have failed in a row, so the next waits until {until:.0}")]
    RemediationBackingOff { failures: u32, until: jiff::Timestamp },
    #[error("Machine {machine} is unhealthy, and {retries} retries are all that maxRetry allows")]
    RemediationGivenUp { machine: String, retries: i32 },
    #[error("maxInFlight allows no more Machines to be remediated at once")]
    RemediationDeferred,
    #[error("its resources are not applied to Cluster {cluster} yet{}", aside(.cause))]
    ResourcesNotApplied { cluster: String, cause: String },
    #[error("{unhealthy} of {checked} Machines are unhealthy, which triggerIf does not allow")]
    TooManyUnhealthy { unhealthy: usize, checked: usize },

    #[error("the Cluster is being deleted")]
    ClusterDeleting,
    #[error("waiting for the hook {0}")]
    WaitingForPreDrainHook(String),
    #[error("draining its Node: {0}")]
    DrainingNode(String),
    #[error("waiting for volumes to be detached: {0}")]
    WaitingForVolumeDetach(String),
    #[error("waiting for the hook {0}")]
    WaitingForPreTerminateHook(String),
    #[error("waiting for {0} to be deleted")]
    WaitingForDeletion(String),
    #[error("the garbage collector is releasing its children")]
    Orphaning,
}

impl Reason {
    /// It is no part of a cluster's ordinary life, and will hardly pass by itself.
    pub fn is_alarming(&self) -> bool {
        use Reason::*;

        matches!(
            self,
            Unsupported(_)
                | Invalid(_)
                | NotOurs { .. }
                | Irreplaceable(_)
                | AmbiguousNode(_)
                | RemediationBackingOff { .. }
                | RemediationGivenUp { .. }
                | TooManyUnhealthy { .. }
        )
    }
}

fn aside(text: &str) -> String {
    if text.is_empty() { String::new() } else { format!(": {text}") }
}
