//! kubeadm's settings, as Cluster API spells them.

use std::collections::BTreeMap;

use k8s_openapi::api::core::v1::{EnvVar, Taint};
use macro_rules_attribute::apply;
use serde_json::Value;

use crate::{Opaque, Refused, choice, model};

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
    pub ca_certificate_validity_period_days: Option<Refused<i32>>,
    pub certificate_validity_period_days: Option<Refused<i32>>,
    pub encryption_algorithm: Option<Refused<String>>,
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
    pub image_tag: Option<String>,
}

#[apply(model)]
pub struct Etcd {
    /// A member on each control-plane host.
    pub local: Option<LocalEtcd>,
    pub external: Option<Refused>,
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
    pub timeouts: Option<Refused>,
}

#[apply(model)]
pub struct InitConfiguration {
    #[serde(flatten)]
    pub node: NodeSetup,
    /// Where this host's API server listens.
    #[serde(rename = "localAPIEndpoint")]
    pub local_api_endpoint: Option<ApiEndpoint>,
    pub bootstrap_tokens: Option<Refused<Vec<Opaque>>>,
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

#[apply(model)]
pub struct Discovery {
    /// Discovery with a shared token and a pinned CA.
    pub bootstrap_token: Option<TokenDiscovery>,
    /// The token with which the kubelet asks for its certificate, if another one.
    pub tls_bootstrap_token: Option<String>,
    pub file: Option<Refused>,
}

#[apply(model)]
pub struct TokenDiscovery {
    /// The bootstrap token.
    pub token: Option<String>,
    /// The API server to ask, as `host:port`.
    pub api_server_endpoint: Option<String>,
    /// Hashes of the CA's public keys, each as `sha256:<hex>`.
    pub ca_cert_hashes: Vec<String>,
    /// Trusts whichever CA answers.
    #[serde(rename = "unsafeSkipCAVerification")]
    pub unsafe_skip_ca_verification: Option<bool>,
}
