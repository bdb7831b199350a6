//! The kinds of the local provider.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use slipway_api::{
    cluster::{Endpoint, FailureDomain},
    conditions::Conditions,
    crds::{column, condition, define, spec_optional, text},
    machine::Address,
    replicas::TemplateMeta,
};

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(group = "infrastructure.cluster.x-k8s.io", version = "v1alpha1", kind = "LocalCluster")]
#[kube(
    namespaced,
    status = "Status",
    doc = "A network on this host, with an endpoint on loopback."
)]
#[serde(rename_all = "camelCase")]
pub struct LocalClusterSpec {
    /// Where the API servers are reached. Set by the provider.
    pub control_plane_endpoint: Option<Endpoint>,
    /// The failure domains to offer. They are only names.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub failure_domains: Vec<FailureDomain>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(group = "infrastructure.cluster.x-k8s.io", version = "v1alpha1", kind = "LocalMachine")]
#[kube(namespaced, status = "Status", doc = "A machine on this host.")]
pub struct LocalMachineSpec {
    /// The id that the machine's Node has. Set by the provider.
    #[serde(rename = "providerID")]
    pub provider_id: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema, CustomResource)]
#[kube(
    group = "infrastructure.cluster.x-k8s.io",
    version = "v1alpha1",
    kind = "LocalMachineTemplate"
)]
#[kube(namespaced, doc = "A LocalMachine to copy for each Machine of a group.")]
pub struct LocalMachineTemplateSpec {
    /// What each copy is made from.
    pub template: Option<Template>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Template {
    pub metadata: Option<TemplateMeta>,
    /// The spec of each copy.
    pub spec: Option<LocalMachineSpec>,
}

/// What the provider contract asks for.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    #[serde(skip_serializing_if = "Conditions::is_empty")]
    pub conditions: Conditions,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub initialization: Option<Initialization>,
    /// A machine's addresses.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub addresses: Vec<Address>,
    /// A cluster's failure domains.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub failure_domains: Vec<FailureDomain>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Initialization {
    /// It has been created.
    pub provisioned: bool,
}

/// On a LocalMachine or a LocalCluster: the faults that its back end is to give it.
pub const FAULTS: &str = "local.slipway.dev/faults";

pub fn crds() -> Vec<CustomResourceDefinition> {
    let age = || column("Age", "date", ".metadata.creationTimestamp");
    let ready = || condition("Ready", "Ready");
    let crds = [
        define::<LocalCluster>(vec![
            ready(),
            column("Port", "integer", ".spec.controlPlaneEndpoint.port"),
            age(),
        ]),
        define::<LocalMachine>(vec![ready(), text("Provider ID", ".spec.providerID"), age()]),
        define::<LocalMachineTemplate>(vec![age()]),
    ];
    crds.map(spec_optional).into()
}
