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
    /// On a Secret with a cloud's credentials, while they are in use.
    pub const CREDENTIALS: &str = "slipway.dev/credentials";
    /// On a Pod: `skip` or `wait-completed`.
    pub const DRAIN: &str = "cluster.x-k8s.io/drain";
    /// On a Node whose host may be taken away at any time.
    pub const INTERRUPTIBLE: &str = "cluster.x-k8s.io/interruptible";
    /// On a Node: kubeadm sets it in the last phase of a control-plane join.
    pub const NODE_CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";
}

/// Annotation keys.
pub mod annotation {
    pub const PAUSED: &str = "cluster.x-k8s.io/paused";
    /// `clusterctl move` is deleting the object here, because it now lives elsewhere.
    pub const DELETE_FOR_MOVE: &str = "clusterctl.cluster.x-k8s.io/delete-for-move";
    /// `clusterctl move` pauses the Cluster, and then waits until no object has this.
    pub const BLOCK_MOVE: &str = "clusterctl.cluster.x-k8s.io/block-move";
    /// Something else than its provider looks after this infrastructure.
    pub const MANAGED_BY: &str = "cluster.x-k8s.io/managed-by";
    /// Each of these keeps controllers off an object.
    pub const PAUSING: [&str; 2] = [PAUSED, DELETE_FOR_MOVE];
    pub const CLONED_FROM_NAME: &str = "cluster.x-k8s.io/cloned-from-name";
    pub const CLONED_FROM_GROUP_KIND: &str = "cluster.x-k8s.io/cloned-from-groupkind";
    pub const REVISION: &str = "machinedeployment.clusters.x-k8s.io/revision";
    pub const EXCLUDE_NODE_DRAINING: &str = "machine.cluster.x-k8s.io/exclude-node-draining";
    pub const EXCLUDE_VOLUME_WAIT: &str =
        "machine.cluster.x-k8s.io/exclude-wait-for-node-volume-detach";
    /// The Machine goes first when there are too many.
    pub const DELETE_MACHINE: &str = "cluster.x-k8s.io/delete-machine";
    pub const REMEDIATE_MACHINE: &str = "cluster.x-k8s.io/remediate-machine";
    pub const SKIP_REMEDIATION: &str = "cluster.x-k8s.io/skip-remediation";
    pub const DISABLE_MACHINE_CREATE: &str = "cluster.x-k8s.io/disable-machine-create";
    pub const SKIP_PREFLIGHT: &str = "machineset.cluster.x-k8s.io/skip-preflight-checks";
    pub const AUTOSCALER_MIN: &str = "cluster.x-k8s.io/cluster-api-autoscaler-node-group-min-size";
    pub const AUTOSCALER_MAX: &str = "cluster.x-k8s.io/cluster-api-autoscaler-node-group-max-size";
    /// On a Machine or else its bootstrap config, in RFC 3339.
    pub const CERTIFICATES_EXPIRY: &str = "machine.cluster.x-k8s.io/certificates-expiry";
    /// On a control plane, from the deletion of an unhealthy Machine until the next is made.
    pub const REMEDIATION_IN_PROGRESS: &str =
        "controlplane.cluster.x-k8s.io/remediation-in-progress";
    /// The same record, once it has passed to that next Machine.
    pub const REMEDIATION_FOR: &str = "controlplane.cluster.x-k8s.io/remediation-for";
    pub const SKIP_KUBE_PROXY: &str = "controlplane.cluster.x-k8s.io/skip-kube-proxy";
    pub const SKIP_COREDNS: &str = "controlplane.cluster.x-k8s.io/skip-coredns";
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
    pub const NODE_OWNER_KIND: &str = "cluster.x-k8s.io/owner-kind";
    pub const NODE_OWNER_NAME: &str = "cluster.x-k8s.io/owner-name";
    /// On a Node: the keys that it has from its Machine, joined by commas.
    pub const LABELS_FROM_MACHINE: &str = "cluster.x-k8s.io/labels-from-machine";
    pub const ANNOTATIONS_FROM_MACHINE: &str = "cluster.x-k8s.io/annotations-from-machine";
    pub const TAINTS_FROM_MACHINE: &str = "cluster.x-k8s.io/taints-from-machine";

    /// On a child: the keys that it has from its parent, joined by commas.
    pub const INHERITED_LABELS: &str = "slipway.dev/inherited-labels";
    pub const INHERITED_ANNOTATIONS: &str = "slipway.dev/inherited-annotations";
    /// On a ClusterResourceSetBinding: why resources were not applied, by their set.
    pub const APPLY_ERRORS: &str = "slipway.dev/apply-errors";
    /// On a Machine and its bootstrap Secret: a random id that, unlike the UID, survives a move.
    pub const MACHINE_ID: &str = "slipway.dev/machine-id";
    /// On a bootstrap Secret. A copy of a Machine's manifest has the same id, under another name.
    pub const MACHINE_NAME: &str = "slipway.dev/machine-name";
    /// On a parent: the names of children that it has decided to create.
    pub const RESERVED: &str = "slipway.dev/reserved-names";
    /// On a Machine: its Node's Pods and volumes have been dealt with, and are not looked at again.
    pub const DRAINED: &str = "slipway.dev/drained";
    /// On a child: the `rollout.after` that had passed when it was made.
    pub const MADE_AFTER: &str = "slipway.dev/made-after";
    /// On a MachineSet: how many replacements have failed in a row, and when it last made one.
    pub const REMEDIATIONS: &str = "slipway.dev/remediations";
    /// On a parent: how many children it had, and under which UID.
    pub const CHILDREN: &str = "slipway.dev/children";
    /// On a KubeadmControlPlane: leaves its etcd's space and alarms to the operator.
    pub const SKIP_DEFRAGMENTATION: &str = "slipway.dev/skip-defragmentation";
    /// On a Cluster: the W3C trace context of its latest operation.
    pub const TRACE: &str = "slipway.dev/traceparent";
    /// On a Cluster: what that operation is, unless it is its creation.
    pub const OPERATION: &str = "slipway.dev/operation";
    /// On an OpenStackCluster or OpenStackMachine: its ownership mark and its resolved spec.
    pub const OPENSTACK: &str = "slipway.dev/openstack";
    /// On the same: ids of cloud resources that an operator vouches for, joined by commas.
    pub const ADOPT: &str = "slipway.dev/adopt";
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
    pub const RESOURCE_SET: &str = "addons.cluster.x-k8s.io";
    pub const OPENSTACK_CLUSTER: &str = "openstackcluster.infrastructure.cluster.x-k8s.io";
    pub const OPENSTACK_MACHINE: &str = "openstackmachine.infrastructure.cluster.x-k8s.io";
    pub const OPENSTACK_SERVER: &str = "openstackserver.infrastructure.cluster.x-k8s.io";
    /// On a Secret that is needed to delete cloud resources.
    pub const CREDENTIALS: &str = "slipway.dev/credentials";
}

/// Field managers. Applying under other names would leave behind the fields that these own.
pub mod manager {
    /// For every write that is not an apply.
    pub const PATCH: &str = "manager";
    pub const MACHINE_SET: &str = "capi-machineset";
    pub const MACHINE_DEPLOYMENT: &str = "capi-machinedeployment";
    pub const CONTROL_PLANE: &str = "capi-kubeadmcontrolplane";
    pub const RESOURCE_SET: &str = "capi-clusterresourceset";
}

/// Workers join with this taint, which is lifted once their Machine has been matched to them.
pub const UNINITIALIZED_TAINT: &str = "node.cluster.x-k8s.io/uninitialized";
/// Steers new Pods away from Nodes that a rollout is about to replace.
pub const OUTDATED_TAINT: &str = "node.cluster.x-k8s.io/outdated-revision";

/// Where Slipway is installed by default.
pub const NAMESPACE: &str = "slipway-system";

/// The ConfigMap from which clients learn each daemon's addresses, which are under its name.
pub mod directory {
    pub const NAME: &str = "slipway-endpoints";
    /// It is the one place that a client knows without being told.
    pub const NAMESPACE: &str = "kube-public";
    /// The key of the authority of the daemons' certificates.
    pub const AUTHORITY: &str = "ca.crt";
    /// The key of the namespace in which Slipway is installed.
    pub const HOME: &str = "namespace";
}

/// Whether a Kubernetes object could have this name.
pub fn is_name(name: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_lowercase() || c.is_ascii_digit();
    name.len() <= 253
        && name.starts_with(is_plain)
        && name.chars().all(|c| is_plain(c) || c == '-' || c == '.')
}
