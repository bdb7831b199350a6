//! Finds the daemons, and calls them with the credentials of the user's kubeconfig.
//!
//! Daemons in Pods are reached by port-forward. TLS runs inside it, so that a client certificate
//! reaches the daemon, and the API server sees nothing of the call.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use anyhow::{Context, ensure};
use futures::future::select_ok;
use hyper_util::rt::TokioIo;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, client::ConfigExt};
use rustls::{
    ClientConfig, RootCertStore,
    crypto::aws_lc_rs::default_provider,
    pki_types::{CertificateDer, ServerName, pem::PemObject},
};
use slipway_api::names::directory;
use slipway_peer::Service;
use slipway_workload::Tunnel;
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::TcpStream,
    time::timeout,
};
use tokio_rustls::{TlsConnector, client::TlsStream};
use tonic::{Status, body::Body, transport::Channel};
use tonic_health::pb::{
    HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient,
};
use tower::{BoxError, ServiceBuilder, service_fn, util::BoxCloneSyncService};

use crate::{
    exit::{Exit, Failure},
    management::Management,
};

pub const ALL: [&str; 4] =
    ["machine-reconciler", "leader-coordinator", "lock-service", "etcd-proxy"];
const PROBE_TIMEOUT: Duration = Duration::from_secs(3);

/// What a generated client is made from.
pub type Peer = BoxCloneSyncService<http::Request<Body>, http::Response<Body>, Status>;

#[derive(Clone)]
pub struct Daemons {
    management: Management,
    directory: BTreeMap<String, String>,
}

trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}
impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

impl Daemons {
    pub async fn find(management: &Management) -> anyhow::Result<Self> {
        let maps = Api::<ConfigMap>::namespaced(management.kube.clone(), directory::NAMESPACE);
        let url = &management.config.cluster_url;
        let found = maps.get_opt(directory::NAME).await;
        let absent = || Failure(Exit::Unreachable, format!("Slipway is not installed at {url}"));
        let map =
            found.with_context(|| format!("cannot find Slipway at {url}"))?.ok_or_else(absent)?;
        Ok(Self { management: management.clone(), directory: map.data.unwrap_or_default() })
    }

    /// The namespace in which they run.
    pub fn home(&self) -> anyhow::Result<&str> {
        self.entry(directory::HOME)
    }

    pub async fn connect(&self, daemon: &'static str) -> anyhow::Result<Peer> {
        let config = &self.management.config;
        // The daemons would see the user, and not whom the user means to act as.
        ensure!(
            config.auth_info.impersonate.is_none(),
            "a kubeconfig that impersonates cannot call {daemon}"
        );
        let channel = self.channel(daemon).await?;
        let authenticated = ServiceBuilder::new()
            .map_err(|error: BoxError| Status::from_error(error))
            .option_layer(config.auth_layer()?)
            .map_err(BoxError::from)
            .service(channel);
        Ok(Peer::new(authenticated))
    }

    /// Whether one of its replicas is ready. For Pods that needs no right to call them.
    pub async fn is_up(&self, daemon: &'static str) -> anyhow::Result<bool> {
        let addresses = self.entry(daemon)?;
        if let Some(service) = Service::parse(addresses) {
            return Ok(!service.pods(&self.management.kube).await?.is_empty());
        }
        let ask = async {
            let mut health = HealthClient::new(self.channel(daemon).await.ok()?);
            Some(health.check(HealthCheckRequest::default()).await.ok()?.get_ref().status())
        };
        Ok(timeout(PROBE_TIMEOUT, ask).await == Ok(Some(ServingStatus::Serving)))
    }

    /// It dials again when its connection has ended, and may then get another replica.
    async fn channel(&self, daemon: &'static str) -> anyhow::Result<Channel> {
        let (this, tls) = (Arc::new(self.clone()), self.tls()?);
        let connector = service_fn(move |_| {
            let (this, tls) = (this.clone(), tls.clone());
            async move { this.dial(daemon, &tls).await.map(TokioIo::new) }
        });
        // Without TLS of its own, as tonic cannot take a key that a credential plugin gives.
        let endpoint = slipway_peer::endpoint(format!("http://{daemon}"))?;
        let endpoint = endpoint.origin(format!("https://{daemon}").parse()?);
        endpoint.connect_with_connector(connector).await.map_err(|error| {
            let error = anyhow::Error::new(error);
            let known = error.chain().find_map(|cause| cause.downcast_ref::<Failure>());
            let exit = known.map_or(Exit::Unreachable, |failure| failure.0);
            Failure(exit, format!("{daemon}: cannot be reached: {}", error.root_cause())).into()
        })
    }

    /// Takes whichever replica answers first.
    async fn dial(
        &self,
        daemon: &str,
        tls: &TlsConnector,
    ) -> Result<TlsStream<Box<dyn Socket>>, BoxError> {
        let (addresses, kube) = (self.entry(daemon)?, &self.management.kube);
        let Some(service) = Service::parse(addresses) else {
            let direct = addresses.split(',').map(str::trim).map(|address| {
                Box::pin(async move {
                    let socket = TcpStream::connect(address).await?;
                    socket.set_nodelay(true)?;
                    let host = address.rsplit_once(':').unwrap_or_default().0;
                    secure(tls, host.trim_matches(['[', ']']), socket).await
                })
            });
            return Ok(select_ok(direct).await?.0);
        };
        let (pods, service) = (service.pods(kube).await?, &service);
        if pods.is_empty() {
            return Err(Failure(Exit::Unreachable, "no replica is ready".into()).into());
        }
        let forwarded = pods.iter().take(2).map(|pod| {
            Box::pin(async move {
                let tunnel = Tunnel::open(kube, &service.namespace, &pod.name, service.port).await;
                secure(tls, &service.host(), tunnel.map_err(|it| no_forward(it, service))?).await
            })
        });
        Ok(select_ok(forwarded).await?.0)
    }

    fn tls(&self) -> anyhow::Result<TlsConnector> {
        let mut roots = RootCertStore::empty();
        let authority = self.entry(directory::AUTHORITY)?.as_bytes();
        roots.add_parsable_certificates(CertificateDer::pem_slice_iter(authority).flatten());
        let identity = self.management.config.rustls_client_config()?.client_auth_cert_resolver;
        let mut tls = ClientConfig::builder_with_provider(Arc::new(default_provider()))
            .with_safe_default_protocol_versions()?
            .with_root_certificates(roots)
            .with_client_cert_resolver(identity);
        tls.alpn_protocols = vec![b"h2".into()];
        Ok(Arc::new(tls).into())
    }

    fn entry(&self, key: &str) -> anyhow::Result<&str> {
        let lacking =
            || format!("ConfigMap {}/{} lacks {key}", directory::NAMESPACE, directory::NAME);
        Ok(self.directory.get(key).with_context(lacking)?)
    }
}

async fn secure(
    tls: &TlsConnector,
    host: &str,
    socket: impl Socket + 'static,
) -> Result<TlsStream<Box<dyn Socket>>, BoxError> {
    Ok(tls.connect(ServerName::try_from(host)?.to_owned(), Box::new(socket) as _).await?)
}

fn no_forward(error: kube::Error, service: &Service) -> BoxError {
    match error {
        kube::Error::Api(status) if status.code == 403 => {
            let advice =
                format!("to reach it you need the Role slipway:caller in {}", service.namespace);
            Failure(Exit::NotAllowed, advice).into()
        }
        other => other.into(),
    }
}

/// Makes an error that says which daemon failed.
pub fn failed(daemon: &str) -> impl Fn(Status) -> anyhow::Error {
    move |status| {
        Failure(status.code().into(), format!("{daemon}: {}", slipway_peer::cause(&status))).into()
    }
}
