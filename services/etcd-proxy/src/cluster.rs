//! The way into one workload cluster's etcd, from that cluster's Secrets.

use std::time::{Duration, SystemTime};

use k8s_openapi::api::core::v1::{Pod, Secret};
use kube::{Api, Client, ResourceExt, api::ListParams};
use slipway_api::secret::Purpose;
use slipway_apiserver::explain;
use slipway_kubeadm::pki::{KeyPair, Subject};
use tonic::{
    Status,
    transport::{Certificate, ClientTlsConfig, Identity},
};

const CLIENT: Subject = Subject {
    name: "slipway-etcd-proxy",
    group: None,
    hosts: &[],
    valid_for: Duration::from_secs(3600),
};
/// kubeadm names the static Pod after its Node, and the member too.
pub const POD_PREFIX: &str = "etcd-";

pub struct Cluster {
    pub pods: Api<Pod>,
    pub tls: ClientTlsConfig,
}

impl Cluster {
    pub async fn load(management: &Client, namespace: &str, name: &str) -> Result<Self, Status> {
        let secrets = Api::<Secret>::namespaced(management.clone(), namespace);
        let read = async |purpose: Purpose| match secrets.get_opt(&purpose.name(name)).await {
            Ok(Some(secret)) => Ok(secret),
            Ok(None) => Err(Status::not_found(format!(
                "there is no Secret {namespace}/{}",
                purpose.name(name)
            ))),
            Err(error) => Err(Status::unavailable(explain(&error))),
        };
        let (kubeconfig, ca) = tokio::try_join!(read(Purpose::Kubeconfig), read(Purpose::Etcd))?;
        let unusable = |secret: &Secret, cause| {
            Status::failed_precondition(format!("Secret {}: {cause}", secret.name_any()))
        };

        let client = slipway_workload::client(&kubeconfig)
            .map_err(|error| unusable(&kubeconfig, explain(&error)))?;
        let (authority, identity) = KeyPair::from_secret(&ca)
            .and_then(|authority| Ok((authority.issue(&CLIENT, SystemTime::now())?, authority)))
            .map(|(identity, authority)| (authority.certificate, identity))
            .map_err(|error| unusable(&ca, explain(&error)))?;
        let tls = ClientTlsConfig::new()
            .ca_certificate(Certificate::from_pem(authority))
            .identity(Identity::from_pem(identity.certificate, identity.key));
        Ok(Self { pods: Api::namespaced(client, "kube-system"), tls })
    }

    /// The names of the Nodes that have an etcd Pod.
    pub async fn nodes(&self) -> Result<Vec<String>, kube::Error> {
        let params = ListParams::default().labels("component=etcd,tier=control-plane");
        let pods = self.pods.list_metadata(&params).await?;
        Ok(pods
            .iter()
            .filter_map(|pod| Some(pod.name_any().strip_prefix(POD_PREFIX)?.into()))
            .collect())
    }
}
