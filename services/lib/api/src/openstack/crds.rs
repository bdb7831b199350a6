//! The OpenStack kinds' CRDs, and which of their fields cannot be changed.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::{
    CustomResourceDefinition, ValidationRule,
};

use super::{OpenStackCluster, OpenStackMachine, OpenStackMachineTemplate};
use crate::crds::{Column, column, define, schema, text};

const FIXED_IN_CLUSTER: [&str; 16] = [
    "apiServer.enableFloatingIP",
    "apiServer.managedLoadBalancer.additionalPorts",
    "apiServer.managedLoadBalancer.availabilityZone",
    "apiServer.managedLoadBalancer.enabled",
    "apiServer.managedLoadBalancer.flavor",
    "apiServer.managedLoadBalancer.network",
    "apiServer.managedLoadBalancer.provider",
    "apiServer.managedLoadBalancer.subnets",
    "enableExternalNetwork",
    "externalNetwork",
    "managedNetwork",
    "managedRouter",
    "network",
    "router",
    "subnets",
    "tags",
];
const SET_ONCE: [&str; 4] = [
    "apiServer.fixedIP",
    "apiServer.port",
    "controlPlaneEndpoint.host",
    "controlPlaneEndpoint.port",
];
const FIXED_IN_MACHINE: [&str; 13] = [
    "additionalBlockDevices",
    "configDrive",
    "flavor",
    "image",
    "ports",
    "rootVolume",
    "schedulerHintAdditionalProperties",
    "securityGroups",
    "serverGroup",
    "serverMetadata",
    "sshKeyName",
    "tags",
    "trunk",
];
/// Rules for an OpenStackCluster, with their messages.
const LIMITED_CHANGES: [(&str, &str); 3] = [
    (
        "has(self.managedSubnets) && size(self.managedSubnets) > 0 \
         ? has(oldSelf.managedSubnets) \
           && oldSelf.managedSubnets.exists(old, old.cidr == self.managedSubnets[0].cidr) \
         : !has(oldSelf.managedSubnets) || size(oldSelf.managedSubnets) == 0",
        "the range of managedSubnets cannot be changed",
    ),
    (
        "has(self.managedSecurityGroups) || !has(oldSelf.managedSecurityGroups)",
        "managedSecurityGroups cannot be removed",
    ),
    (
        "!self.?apiServer.?floatingIP.hasValue() ? !oldSelf.?apiServer.?floatingIP.hasValue() \
         : self.apiServer.floatingIP in [oldSelf.?apiServer.?floatingIP.orValue(''), \
           self.?controlPlaneEndpoint.?host.orValue('')]",
        "apiServer.floatingIP can be changed only to the endpoint's address",
    ),
];

pub fn all() -> [CustomResourceDefinition; 3] {
    let cluster = || text("Cluster", r".metadata.labels.cluster\.x-k8s\.io/cluster-name");
    let age = || column("Age", "date", ".metadata.creationTimestamp");
    let clusters = define::<OpenStackCluster>(vec![
        cluster(),
        text("Network", ".status.network.id"),
        Column { priority: Some(1), ..text("Endpoint", ".spec.controlPlaneEndpoint.host") },
        text("Bastion IP", ".status.bastion.floatingIP"),
        age(),
    ]);
    let machines = define::<OpenStackMachine>(vec![
        cluster(),
        text("ProviderID", ".spec.providerID"),
        text("Machine", r#".metadata.ownerReferences[?(@.kind=="Machine")].name"#),
        age(),
    ]);
    let limited = LIMITED_CHANGES.map(|(rule, message)| (rule.into(), message.into()));
    [
        restrict(
            clusters,
            FIXED_IN_CLUSTER.map(fixed).into_iter().chain(SET_ONCE.map(set_once)).chain(limited),
        ),
        restrict(machines, FIXED_IN_MACHINE.map(fixed)),
        restrict(
            define::<OpenStackMachineTemplate>(Vec::new()),
            FIXED_IN_MACHINE.map(|field| fixed(&format!("template.spec.{field}"))),
        ),
    ]
}

fn has(root: &str, path: &str) -> String {
    format!("{root}.?{}.hasValue()", path.replace('.', ".?"))
}

fn fixed(path: &str) -> (String, String) {
    let (now, before) = (has("self", path), has("oldSelf", path));
    let rule = format!("{now} == {before} && (!{now} || self.{path} == oldSelf.{path})");
    (rule, format!("{path} cannot be changed"))
}

fn set_once(path: &str) -> (String, String) {
    let (now, before) = (has("self", path), has("oldSelf", path));
    let rule = format!("!{before} || {now} && self.{path} == oldSelf.{path}");
    (rule, format!("{path} cannot be changed once it is set"))
}

fn restrict(
    mut crd: CustomResourceDefinition,
    rules: impl IntoIterator<Item = (String, String)>,
) -> CustomResourceDefinition {
    let spec = schema(&mut crd).properties.get_or_insert_default().entry("spec".into());
    let rule = |(rule, message)| ValidationRule {
        rule,
        message: Some(message),
        ..ValidationRule::default()
    };
    spec.or_default()
        .x_kubernetes_validations
        .get_or_insert_default()
        .extend(rules.into_iter().map(rule));
    crd
}
