//! The configuration files that kubeadm reads.

use k8s_openapi::api::core::v1::Taint;
use serde_json::{Value, json};
use slipway_api::{
    kubeadm::{ApiEndpoint, JoinControlPlane},
    machine::with_v,
    names::UNINITIALIZED_TAINT,
};

use crate::{Bootstrap, yaml};

const API_VERSION: &str = "kubeadm.k8s.io/v1beta4";
/// The first minor version whose kubeadm reads [`API_VERSION`].
const OLDEST_MINOR: u64 = 31;

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("the Kubernetes version {0:?}: it must be v1.{OLDEST_MINOR} or later")]
pub struct UnsupportedVersion(String);

/// Parses a Kubernetes version, and refuses one whose kubeadm cannot be configured.
pub fn check_version(version: &str) -> Result<semver::Version, UnsupportedVersion> {
    match semver::Version::parse(version.trim_start_matches('v')) {
        Ok(parsed) if parsed.major == 1 && parsed.minor >= OLDEST_MINOR => Ok(parsed),
        _ => Err(UnsupportedVersion(version.into())),
    }
}

impl Bootstrap<'_> {
    pub(crate) fn init_configuration(&self) -> String {
        let mut cluster = self.spec.cluster_configuration.clone().unwrap_or_default();
        cluster.control_plane_endpoint = cluster.control_plane_endpoint.or(self.cluster.endpoint());
        let network = self.cluster.spec.cluster_network.clone().unwrap_or_default();
        let mut cluster = json!(cluster);
        cluster["clusterName"] = json!(self.cluster.metadata.name);
        cluster["kubernetesVersion"] = json!(self.machine.spec.version.as_deref().map(with_v));
        cluster["networking"] = json!({
            "dnsDomain": network.service_domain,
            "podSubnet": network.pods.map(|ranges| ranges.cidr_blocks.join(",")),
            "serviceSubnet": network.services.map(|ranges| ranges.cidr_blocks.join(",")),
        });

        let mut init = self.spec.init_configuration.clone().unwrap_or_default();
        self.bind_port(&mut init.local_api_endpoint);
        document("ClusterConfiguration", cluster) + &document("InitConfiguration", json!(init))
    }

    pub(crate) fn join_configuration(&self) -> String {
        let mut join = self.spec.join_configuration.clone().unwrap_or_default();
        if self.machine.is_control_plane() {
            let JoinControlPlane { local_api_endpoint } =
                join.control_plane.get_or_insert_default();
            self.bind_port(local_api_endpoint);
        } else {
            join.control_plane = None;
            let taints =
                join.node.node_registration.get_or_insert_default().taints.get_or_insert_default();
            if !taints.iter().any(|taint| taint.key == UNINITIALIZED_TAINT) {
                let (key, effect) = (UNINITIALIZED_TAINT.into(), "NoSchedule".into());
                taints.push(Taint { key, effect, ..Taint::default() });
            }
        }
        document("JoinConfiguration", json!(join))
    }

    fn bind_port(&self, endpoint: &mut Option<ApiEndpoint>) {
        if let Some(port) =
            self.cluster.spec.cluster_network.as_ref().and_then(|n| n.api_server_port)
        {
            endpoint.get_or_insert_default().bind_port.get_or_insert(port);
        }
    }
}

fn document(kind: &str, fields: Value) -> String {
    let header = yaml::document(&json!({"apiVersion": API_VERSION, "kind": kind}));
    let has_fields = fields.as_object().is_some_and(|fields| !fields.is_empty());
    format!("---\n{header}{}", if has_fields { yaml::document(&fields) } else { String::new() })
}
