//! Well-known labels, annotations, finalizers and field managers.

/// Label keys.
pub mod label {
    pub const CLUSTER_NAME: &str = "cluster.x-k8s.io/cluster-name";
    /// Its presence counts; the value is empty.
    pub const CONTROL_PLANE: &str = "cluster.x-k8s.io/control-plane";
    pub const CONTROL_PLANE_NAME: &str = "cluster.x-k8s.io/control-plane-name";
    pub const DEPLOYMENT_NAME: &str = "cluster.x-k8s.io/deployment-name";
    pub const SET_NAME: &str = "cluster.x-k8s.io/set-name";
    pub const TEMPLATE_HASH: &str = "machine-template-hash";
}

/// Annotation keys.
pub mod annotation {
    pub const PAUSED: &str = "cluster.x-k8s.io/paused";
    /// `clusterctl move` is deleting the object here, because it now lives elsewhere.
    pub const DELETE_FOR_MOVE: &str = "clusterctl.cluster.x-k8s.io/delete-for-move";
    pub const CLONED_FROM_NAME: &str = "cluster.x-k8s.io/cloned-from-name";
    pub const CLONED_FROM_GROUP_KIND: &str = "cluster.x-k8s.io/cloned-from-groupkind";
    pub const REVISION: &str = "machinedeployment.clusters.x-k8s.io/revision";
    pub const EXCLUDE_NODE_DRAINING: &str = "machine.cluster.x-k8s.io/exclude-node-draining";
    /// A prefix: any annotation under it holds a Machine's deletion before the drain.
    pub const PRE_DRAIN_HOOK: &str = "pre-drain.delete.hook.machine.cluster.x-k8s.io";
    /// A prefix: any annotation under it holds a Machine's deletion before its infrastructure goes.
    pub const PRE_TERMINATE_HOOK: &str = "pre-terminate.delete.hook.machine.cluster.x-k8s.io";
    /// Keeps a control-plane Machine's server until its etcd member has been dealt with.
    pub const ETCD_CLEANUP_HOOK: &str =
        "pre-terminate.delete.hook.machine.cluster.x-k8s.io/kcp-cleanup";

    /// On a Node: the Cluster and Machine that it belongs to.
    pub const NODE_CLUSTER_NAME: &str = "cluster.x-k8s.io/cluster-name";
    pub const NODE_CLUSTER_NAMESPACE: &str = "cluster.x-k8s.io/cluster-namespace";
    pub const NODE_MACHINE: &str = "cluster.x-k8s.io/machine";

    /// On a Machine and its bootstrap Secret: a random id that, unlike the UID, survives a move.
    pub const MACHINE_ID: &str = "slipway.dev/machine-id";
    /// On a bootstrap Secret. A copy of a Machine's manifest has the same id, under another name.
    pub const MACHINE_NAME: &str = "slipway.dev/machine-name";
    /// On a parent: the names of children that it has decided to create.
    pub const RESERVED: &str = "slipway.dev/reserved-names";
    /// On a Cluster: the W3C trace context under which the work on it is recorded.
    pub const TRACE: &str = "slipway.dev/traceparent";
    /// On a KubeadmConfig: the join token in its spec is Slipway's to create and keep alive.
    pub const GENERATED_TOKEN: &str = "slipway.dev/generated-token";
}

/// Finalizers.
pub mod finalizer {
    pub const CLUSTER: &str = "cluster.cluster.x-k8s.io";
    pub const MACHINE: &str = "machine.cluster.x-k8s.io";
    pub const MACHINE_SET: &str = "cluster.x-k8s.io/machineset";
    pub const MACHINE_DEPLOYMENT: &str = "cluster.x-k8s.io/machinedeployment";
    pub const CONTROL_PLANE: &str = "kubeadm.controlplane.cluster.x-k8s.io";
}

/// Field managers. Applying under other names would leave behind the fields that these own.
pub mod manager {
    /// For every write that is not an apply.
    pub const PATCH: &str = "manager";
    pub const MACHINE_SET: &str = "capi-machineset";
    pub const MACHINE_DEPLOYMENT: &str = "capi-machinedeployment";
    pub const CONTROL_PLANE: &str = "capi-kubeadmcontrolplane";
}

/// Workers join with this taint, which is lifted once their Machine has been matched to them.
pub const UNINITIALIZED_TAINT: &str = "node.cluster.x-k8s.io/uninitialized";

/// Where Slipway is installed.
pub const NAMESPACE: &str = "slipway-system";
/// The ConfigMap there from which clients learn each daemon's addresses, and their `ca.crt`.
pub const DIRECTORY: &str = "slipway-endpoints";
