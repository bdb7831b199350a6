//! kubeadm's settings, as Cluster API spells them.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{EnvVar, Taint};
use macro_rules_attribute::apply;
use serde_json::Value;

use crate::{Refused, choice, discovery::Discovery, model};

/// Adds what k8s-openapi's schema of a variable lacks: each source is atomic, and needs no name.
fn sources_as_in_pods(list: &mut schemars::Schema) {
    let sources =
        list.pointer_mut("/items/properties/valueFrom/properties").and_then(Value::as_object_mut);
    for source in sources.into_iter().flat_map(|sources| sources.values_mut()) {
        source["x-kubernetes-map-type"] = "atomic".into();
        if let Some(required) = source["required"].as_array_mut() {
            required.retain(|field| field != "name");
        }
    }
}

#[apply(model)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "self.?certificateValidityPeriodDays.orValue(0) <= \
        self.?caCertificateValidityPeriodDays.orValue(3650)",
    "message": "cannot exceed caCertificateValidityPeriodDays",
    "fieldPath": ".certificateValidityPeriodDays",
}]))]
pub struct ClusterConfiguration {
    /// Settings of kube-apiserver.
    pub api_server: Option<ApiServer>,
    /// Settings of kube-controller-manager.
    pub controller_manager: Option<Component>,
    /// Settings of kube-scheduler.
    pub scheduler: Option<Component>,
    /// Settings of etcd.
    pub etcd: Option<Etcd>,
    /// CoreDNS's image.
    pub dns: Option<Image>,
    /// Where the API servers are reached. The default is the Cluster's endpoint.
    pub control_plane_endpoint: Option<String>,
    /// The folder for certificates on control-plane hosts.
    pub certificates_dir: Option<String>,
    /// The registry and path of the control plane's images.
    pub image_repository: Option<String>,
    /// kubeadm's feature gates.
    pub feature_gates: BTreeMap<String, bool>,
    /// How long the certificate authorities last that are generated. The default is 3650.
    #[schemars(range(min = 1, max = 36500))]
    pub ca_certificate_validity_period_days: Option<i32>,
    /// How long kubeadm's certificates last. The default is 365.
    #[schemars(range(min = 1, max = 1095))]
    pub certificate_validity_period_days: Option<i32>,
    /// The kind of the keys that are generated. The default is RSA-2048.
    pub encryption_algorithm: Option<KeyAlgorithm>,
}

#[apply(choice)]
#[derive(Default)]
pub enum KeyAlgorithm {
    #[serde(rename = "ECDSA-P256")]
    EcdsaP256,
    #[serde(rename = "ECDSA-P384")]
    EcdsaP384,
    #[default]
    #[serde(rename = "RSA-2048")]
    Rsa2048,
    #[serde(rename = "RSA-3072")]
    Rsa3072,
    #[serde(rename = "RSA-4096")]
    Rsa4096,
}

#[apply(model)]
pub struct ApiServer {
    #[serde(flatten)]
    pub component: Component,
    /// More names and addresses for the serving certificate.
    #[serde(rename = "certSANs")]
    pub cert_sans: Vec<String>,
}

#[apply(model)]
pub struct Component {
    /// More command-line arguments.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name", "value"]))]
    pub extra_args: Vec<Argument>,
    /// More environment variables.
    #[schemars(transform = sources_as_in_pods)]
    pub extra_envs: Vec<EnvVar>,
    /// More host paths to mount.
    pub extra_volumes: Vec<HostPathMount>,
}

#[apply(model)]
pub struct Argument {
    /// The flag, without leading dashes.
    pub name: String,
    /// Its value.
    pub value: String,
}

#[apply(model)]
pub struct HostPathMount {
    /// The volume's name in the Pod.
    pub name: String,
    /// The path on the host.
    pub host_path: String,
    /// The path in the container.
    pub mount_path: String,
    /// Forbids writing.
    pub read_only: Option<bool>,
    /// What the host path must be, as in a Pod's hostPath volume.
    pub path_type: Option<String>,
}

#[apply(model)]
pub struct Image {
    /// The registry and path, if other than the cluster's.
    pub image_repository: Option<String>,
    /// The tag, if other than kubeadm's choice.
    #[schemars(pattern(r"^[A-Za-z0-9_][A-Za-z0-9_.-]{0,127}$"))]
    pub image_tag: Option<String>,
}

#[apply(model)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!has(self.local) || !has(self.external)",
    "message": "only one of local and external may be set",
}]))]
pub struct Etcd {
    /// A member on each control-plane host.
    pub local: Option<LocalEtcd>,
    /// An etcd that you run. Bring the Secrets `<cluster>-etcd` and
    /// `<cluster>-apiserver-etcd-client`.
    pub external: Option<ExternalEtcd>,
}

#[apply(model)]
pub struct ExternalEtcd {
    /// The members' URLs.
    #[schemars(length(min = 1))]
    pub endpoints: Vec<String>,
    /// Where to write etcd's CA on each control-plane host.
    pub ca_file: String,
    /// Where to write the client certificate.
    pub cert_file: String,
    /// Where to write its key.
    pub key_file: String,
}

#[apply(model)]
pub struct LocalEtcd {
    #[serde(flatten)]
    pub image: Image,
    /// The folder for etcd's data.
    pub data_dir: Option<String>,
    /// More command-line arguments.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name", "value"]))]
    pub extra_args: Vec<Argument>,
    /// More environment variables.
    #[schemars(transform = sources_as_in_pods)]
    pub extra_envs: Vec<EnvVar>,
    /// More names and addresses for the serving certificate.
    #[serde(rename = "serverCertSANs")]
    pub server_cert_sans: Vec<String>,
    /// More names and addresses for the peer certificate.
    #[serde(rename = "peerCertSANs")]
    pub peer_cert_sans: Vec<String>,
}

/// The settings that `kubeadm init` and `kubeadm join` share.
#[apply(model)]
pub struct NodeSetup {
    /// How the Node registers.
    pub node_registration: Option<NodeRegistration>,
    /// Patches for what kubeadm generates.
    pub patches: Option<Patches>,
    /// Phases of kubeadm to leave out.
    pub skip_phases: Vec<String>,
    /// How long kubeadm waits.
    pub timeouts: Option<Timeouts>,
}

#[apply(model)]
pub struct Timeouts {
    /// For the control plane's components to be healthy.
    #[schemars(range(min = 0))]
    pub control_plane_component_health_check_seconds: Option<i32>,
    /// For the kubelet to be healthy.
    #[schemars(range(min = 0))]
    pub kubelet_health_check_seconds: Option<i32>,
    /// For each call to the API server.
    #[schemars(range(min = 0))]
    #[serde(rename = "kubernetesAPICallSeconds")]
    pub kubernetes_api_call_seconds: Option<i32>,
    /// For each call to etcd.
    #[schemars(range(min = 0))]
    #[serde(rename = "etcdAPICallSeconds")]
    pub etcd_api_call_seconds: Option<i32>,
    /// For the kubelet to get its certificate.
    #[schemars(range(min = 0))]
    pub tls_bootstrap_seconds: Option<i32>,
    /// For finding and verifying the cluster.
    #[schemars(range(min = 0))]
    pub discovery_seconds: Option<i32>,
}

#[apply(model)]
pub struct InitConfiguration {
    #[serde(flatten)]
    pub node: NodeSetup,
    /// Where this host's API server listens.
    #[serde(rename = "localAPIEndpoint")]
    pub local_api_endpoint: Option<ApiEndpoint>,
    /// Tokens for `kubeadm init` to create. Slipway makes its own for the Machines that join.
    pub bootstrap_tokens: Vec<BootstrapToken>,
}

#[apply(model)]
pub struct BootstrapToken {
    /// The token, as `<6 characters>.<16 characters>`.
    pub token: String,
    /// What it is for.
    pub description: Option<String>,
    /// How long it lasts. The default is a day.
    #[schemars(range(min = 0))]
    pub ttl_seconds: Option<i32>,
    /// What it may be used for: signing, authentication or both.
    pub usages: Vec<String>,
    /// More groups that it authenticates as.
    pub groups: Vec<String>,
    // kubeadm gives every token a ttl, and then refuses one that has both.
    pub expires: Option<Refused<String>>,
}

#[apply(model)]
pub struct JoinConfiguration {
    #[serde(flatten)]
    pub node: NodeSetup,
    /// The path of the cluster's CA certificate on the host.
    pub ca_cert_path: Option<String>,
    /// How the host finds and trusts the cluster. Slipway fills in what is left out.
    pub discovery: Option<Discovery>,
    /// Makes the host a part of the control plane.
    pub control_plane: Option<JoinControlPlane>,
}

#[apply(model)]
pub struct JoinControlPlane {
    /// Where this host's API server listens.
    #[serde(rename = "localAPIEndpoint")]
    pub local_api_endpoint: Option<ApiEndpoint>,
}

#[apply(model)]
pub struct ApiEndpoint {
    /// The IP address to announce.
    pub advertise_address: Option<String>,
    /// The port to bind.
    #[schemars(range(min = 1))]
    pub bind_port: Option<i32>,
}

#[apply(model)]
pub struct NodeRegistration {
    /// The Node's name. The default is the host's name.
    pub name: Option<String>,
    /// The container runtime's socket.
    pub cri_socket: Option<String>,
    /// The Node's taints. An empty list also leaves out the control plane's usual taint.
    pub taints: Option<Vec<Taint>>,
    /// More command-line arguments for the kubelet.
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["name", "value"]))]
    pub kubelet_extra_args: Vec<Argument>,
    /// Preflight checks whose failure is only a warning.
    pub ignore_preflight_errors: Vec<String>,
    /// When kubeadm pulls images.
    pub image_pull_policy: Option<PullPolicy>,
    /// Pulls one image at a time.
    pub image_pull_serial: Option<bool>,
}

#[apply(choice)]
pub enum PullPolicy {
    Always,
    IfNotPresent,
    Never,
}

#[apply(model)]
pub struct Patches {
    /// A folder of patch files on the host.
    pub directory: Option<String>,
}
