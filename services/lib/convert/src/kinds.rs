//! What has changed in each kind's `spec`.

use crate::rule::{
    Rule::{self, *},
    Version::{Group, Whole},
};

pub fn rules(group: &str, kind: &str) -> Option<&'static [Rule]> {
    Some(match (group.strip_suffix("cluster.x-k8s.io")?, kind) {
        ("", "Cluster") => CLUSTER,
        ("", "Machine") => MACHINE,
        ("", "MachineSet") => SET,
        ("", "MachineDeployment") => DEPLOYMENT,
        ("", "MachineHealthCheck") => HEALTH_CHECK,
        ("", "MachineDrainRule") => &[],
        ("addons.", "ClusterResourceSet" | "ClusterResourceSetBinding") => &[],
        ("bootstrap.", "KubeadmConfig") => KUBEADM,
        ("bootstrap.", "KubeadmConfigTemplate") => &[Within("template.spec", KUBEADM)],
        ("controlplane.", "KubeadmControlPlane") => CONTROL_PLANE,
        ("infrastructure.", "OpenStackCluster") => OPENSTACK_CLUSTER,
        ("infrastructure.", "OpenStackMachine") => OPENSTACK_MACHINE,
        ("infrastructure.", "OpenStackMachineTemplate") => {
            &[Within("template.spec", OPENSTACK_MACHINE)]
        }
        _ => return None,
    })
}

/// For a kind without rules: whether it is Cluster API's or its OpenStack provider's all the same.
pub fn is_unserved(group: &str, kind: &str) -> bool {
    match group.strip_suffix("cluster.x-k8s.io") {
        Some("" | "ipam.") => true,
        Some(_) => kind.starts_with("Kubeadm") || kind.starts_with("OpenStack"),
        None => false,
    }
}

const CLUSTER: &[Rule] =
    &[Reference("infrastructureRef", Group), Reference("controlPlaneRef", Group), Prune];

const DELETION: &[Rule] = &[
    Seconds("nodeDrainTimeout", "deletion.nodeDrainTimeoutSeconds"),
    Seconds("nodeVolumeDetachTimeout", "deletion.nodeVolumeDetachTimeoutSeconds"),
    Seconds("nodeDeletionTimeout", "deletion.nodeDeletionTimeoutSeconds"),
];

const MACHINE: &[Rule] = &[
    Reference("bootstrap.configRef", Group),
    Reference("infrastructureRef", Group),
    All(DELETION),
    Prune,
];

const SET: &[Rule] = &[
    Within("template.spec", MACHINE),
    Move("minReadySeconds", "template.spec.minReadySeconds"),
    Move("deletePolicy", "deletion.order"),
    Move("machineNamingStrategy", "machineNaming"),
    Prune,
];

const DEPLOYMENT: &[Rule] = &[
    All(SET),
    Move("strategy.rollingUpdate.deletePolicy", "deletion.order"),
    Move("strategy.remediation", "remediation"),
    Move("strategy", "rollout.strategy"),
    Move("rolloutAfter", "rollout.after"),
    Lose("progressDeadlineSeconds", "v1beta2 has no such deadline"),
    Lose("revisionHistoryLimit", "v1beta2 keeps no old MachineSets"),
];

const TIMEOUT: &[Rule] = &[Seconds("timeout", "timeoutSeconds")];

const HEALTH_CHECK: &[Rule] = &[
    Within("unhealthyConditions", TIMEOUT),
    Within("unhealthyMachineConditions", TIMEOUT),
    Reference("remediationTemplate", Whole),
    Move("unhealthyConditions", "checks.unhealthyNodeConditions"),
    Move("unhealthyMachineConditions", "checks.unhealthyMachineConditions"),
    Seconds("nodeStartupTimeout", "checks.nodeStartupTimeoutSeconds"),
    Move("maxUnhealthy", "remediation.triggerIf.unhealthyLessThanOrEqualTo"),
    Move("unhealthyRange", "remediation.triggerIf.unhealthyInRange"),
    Move("remediationTemplate", "remediation.templateRef"),
    Prune,
];

const UNTYPED: &[Rule] = &[Forget("apiVersion"), Forget("kind")];
const NODE: &[Rule] = &[All(UNTYPED), Arguments("nodeRegistration.kubeletExtraArgs")];
const INIT_TIMEOUT: &str = "initConfiguration.timeouts.controlPlaneComponentHealthCheckSeconds";

const KUBEADM: &[Rule] = &[
    Within(
        "clusterConfiguration",
        &[
            All(UNTYPED),
            Arguments("apiServer.extraArgs"),
            Arguments("controllerManager.extraArgs"),
            Arguments("scheduler.extraArgs"),
            Arguments("etcd.local.extraArgs"),
            Lose("clusterName", "it is now always the Cluster's name"),
            Lose("kubernetesVersion", "it is now always the Machine's version"),
            Lose("networking", "it is now always the Cluster's clusterNetwork"),
        ],
    ),
    Within("initConfiguration", NODE),
    Within("initConfiguration.bootstrapTokens", &[Seconds("ttl", "ttlSeconds")]),
    Within("joinConfiguration", NODE),
    Seconds(
        "joinConfiguration.discovery.timeout",
        "joinConfiguration.timeouts.tlsBootstrapSeconds",
    ),
    Seconds("clusterConfiguration.apiServer.timeoutForControlPlane", INIT_TIMEOUT),
    Duplicate(INIT_TIMEOUT, "joinConfiguration.timeouts.controlPlaneComponentHealthCheckSeconds"),
    Lose("useExperimentalRetryJoin", "kubeadm now retries by itself"),
    Prune,
];

const CONTROL_PLANE: &[Rule] = &[
    Within("kubeadmConfigSpec", KUBEADM),
    Within(
        "machineTemplate",
        &[
            All(MACHINE),
            Move("infrastructureRef", "spec.infrastructureRef"),
            Move("deletion", "spec.deletion"),
            Move("readinessGates", "spec.readinessGates"),
            Move("taints", "spec.taints"),
        ],
    ),
    Move("machineNamingStrategy", "machineNaming"),
    Move("rolloutStrategy", "rollout.strategy"),
    Move("rolloutAfter", "rollout.after"),
    Move("rolloutBefore", "rollout.before"),
    Move("remediationStrategy.maxRetry", "remediation.maxRetry"),
    Seconds("remediationStrategy.retryPeriod", "remediation.retryPeriodSeconds"),
    Seconds("remediationStrategy.minHealthyPeriod", "remediation.minHealthyPeriodSeconds"),
    Prune,
];

const OPENSTACK_MACHINE: &[Rule] = &[
    Move("flavor", "flavor.filter.name"),
    // An id takes the place of a name.
    Move("flavorID", "flavorID.id"),
    Move("flavorID", "flavor"),
    Within("ports", &[Invert("disablePortSecurity", "enablePortSecurity")]),
];

const OPENSTACK_CLUSTER: &[Rule] = &[
    Move("apiServerLoadBalancer", "apiServer.managedLoadBalancer"),
    Move("apiServerPort", "apiServer.port"),
    Move("apiServerFixedIP", "apiServer.fixedIP"),
    Move("apiServerFloatingIP", "apiServer.floatingIP"),
    Invert("disableAPIServerFloatingIP", "apiServer.enableFloatingIP"),
    Invert("disableExternalNetwork", "enableExternalNetwork"),
    Invert("disablePortSecurity", "managedNetwork.enablePortSecurity"),
    Within("controlPlaneEndpoint", &[Prune]),
    Move("networkMTU", "managedNetwork.mtu"),
    Move("externalRouterIPs", "managedRouter.externalIPs"),
    // Within it, as an empty `managedSecurityGroups` switches them on.
    Within(
        "managedSecurityGroups",
        &[Move("allNodesSecurityGroupRules", "clusterNodesSecurityGroupRules")],
    ),
    Within("bastion.spec", OPENSTACK_MACHINE),
];
