//! The way into one workload cluster's etcd, from that cluster's Secrets.

use std::{
    sync::Arc,
    time::{Duration, SystemTime},
};

use k8s_openapi::api::core::v1::{Pod, Secret};
use kube::{Api, Client, ResourceExt, api::ListParams};
use rustls::{
    ClientConfig, RootCertStore,
    client::Resumption,
    crypto::aws_lc_rs::default_provider,
    pki_types::{CertificateDer, PrivateKeyDer, ServerName, pem::PemObject},
};
use slipway_api::secret::Purpose;
use slipway_apiserver::explain;
use slipway_controller::Key;
use slipway_kubeadm::pki::{KeyPair, Subject};
use slipway_workload::Tunnel;
use tokio_rustls::{TlsConnector, client::TlsStream};
use tonic::Status;

pub const SECRETS: [Purpose; 2] = [Purpose::Kubeconfig, Purpose::Etcd];

/// It is made for one handshake, and lasts so long only for members whose clocks are ahead.
const CLIENT: Subject = Subject {
    name: "slipway-etcd-proxy",
    group: None,
    hosts: &[],
    valid_for: Duration::from_secs(2 * 3600),
};
const NAMESPACE: &str = "kube-system";
/// kubeadm names the static Pod after its Node, and the member too.
const POD_PREFIX: &str = "etcd-";
const PORT: u16 = 2379;

pub struct Route {
    /// In the order of [`SECRETS`].
    pub secrets: [Secret; 2],
}

pub fn unavailable(error: impl std::error::Error + 'static) -> Status {
    Status::unavailable(explain(&error))
}

impl Route {
    pub async fn load(management: &Client, cluster: &Key) -> Result<Self, Status> {
        let secrets = Api::<Secret>::namespaced(management.clone(), &cluster.namespace);
        let [kubeconfig, ca] = SECRETS.map(async |purpose| {
            let name = purpose.name(&cluster.name);
            let mut secret =
                secrets.get_opt(&name).await.map_err(unavailable)?.ok_or_else(|| {
                    Status::not_found(format!("there is no Secret {}/{name}", cluster.namespace))
                })?;
            secret.metadata.managed_fields = None;
            Ok::<_, Status>(secret)
        });
        let route = Self { secrets: tokio::try_join!(kubeconfig, ca)?.into() };
        route.client().and(route.connector())?;
        Ok(route)
    }

    /// The names of the Nodes that have an etcd Pod.
    pub async fn nodes(&self) -> Result<Vec<String>, Status> {
        let params = ListParams::default().labels("component=etcd,tier=control-plane");
        let pods = Api::<Pod>::namespaced(self.client()?, NAMESPACE).list_metadata(&params).await;
        let node = |pod: &kube::api::PartialObjectMeta<Pod>| {
            Some(pod.name_any().strip_prefix(POD_PREFIX)?.into())
        };
        Ok(pods.map_err(unavailable)?.iter().filter_map(node).collect())
    }

    /// A TLS session with the member on `node`. Nothing is spawned, so dropping this at any stage
    /// leaves nothing open.
    pub async fn dial(&self, node: &str) -> Result<TlsStream<Tunnel>, Status> {
        let pod = format!("{POD_PREFIX}{node}");
        let tunnel = Tunnel::open(&self.client()?, NAMESPACE, &pod, PORT).await;
        // kubeadm puts `localhost` in every member's certificate.
        let name = ServerName::try_from("localhost").expect("it is a valid name");
        self.connector()?.connect(name, tunnel.map_err(unavailable)?).await.map_err(unavailable)
    }

    /// A new one each time, since a client that was kept would keep idle connections of its own.
    fn client(&self) -> Result<Client, Status> {
        let [kubeconfig, _] = &self.secrets;
        Ok(slipway_workload::access(kubeconfig)
            .map_err(|error| unusable(kubeconfig, &error))?
            .client)
    }

    fn connector(&self) -> Result<TlsConnector, Status> {
        let [_, ca] = &self.secrets;
        let configure = || {
            let authority = KeyPair::from_secret(ca)?;
            let own = authority.issue(&CLIENT, SystemTime::now())?;
            let mut roots = RootCertStore::empty();
            let bundle = CertificateDer::pem_slice_iter(authority.certificate.as_bytes());
            roots.add_parsable_certificates(bundle.flatten());
            let mut config = ClientConfig::builder_with_provider(Arc::new(default_provider()))
                .with_safe_default_protocol_versions()?
                .with_root_certificates(roots)
                .with_client_auth_cert(
                    vec![CertificateDer::from_pem_slice(own.certificate.as_bytes())?],
                    PrivateKeyDer::from_pem_slice(own.key.as_bytes())?,
                )?;
            config.alpn_protocols = vec![b"h2".into()];
            config.resumption = Resumption::disabled();
            anyhow::Ok(Arc::new(config).into())
        };
        configure().map_err(|error| unusable(ca, error.as_ref()))
    }
}

fn unusable(secret: &Secret, cause: &(dyn std::error::Error + 'static)) -> Status {
    Status::failed_precondition(format!("Secret {}: {}", secret.name_any(), explain(cause)))
}
