//! The replicas behind a Kubernetes Service. They are read from the API, as DNS would lag.

use std::net::SocketAddr;

use futures::{Stream, TryStreamExt, future::ready};
use k8s_openapi::api::discovery::v1::{Endpoint, EndpointSlice};
use kube::{
    Api, Client,
    api::ListParams,
    runtime::{WatchStreamExt, reflector, watcher},
};

/// An address of the form `NAME.NAMESPACE.svc:PORT`.
#[derive(Clone, Debug, PartialEq)]
pub struct Service {
    pub name: String,
    pub namespace: String,
    /// Of its Pods.
    pub port: u16,
}

/// One that is ready.
pub struct Pod {
    pub name: String,
    pub address: SocketAddr,
}

impl Service {
    pub fn parse(address: &str) -> Option<Self> {
        let (host, port) = address.trim().split_once(".svc:")?;
        let (name, namespace) = host.split_once('.')?;
        Some(Self { name: name.into(), namespace: namespace.into(), port: port.parse().ok()? })
    }

    /// What its replicas' certificates are for.
    pub fn host(&self) -> String {
        format!("{}.{}.svc", self.name, self.namespace)
    }

    pub async fn pods(&self, kube: &Client) -> kube::Result<Vec<Pod>> {
        let slices = self.api(kube).list(&ListParams::default().labels(&self.selector())).await?;
        Ok(self.ready(slices.iter()))
    }

    /// All of them, each time that they may have changed. It goes on after an error.
    pub fn follow(self, kube: &Client) -> impl Stream<Item = watcher::Result<Vec<Pod>>> + use<> {
        let (slices, writer) = reflector::store();
        watcher(self.api(kube), watcher::Config::default().labels(&self.selector()).timeout(20))
            .default_backoff()
            .reflect(writer)
            .try_filter(|event| {
                ready(!matches!(event, watcher::Event::Init | watcher::Event::InitApply(_)))
            })
            .map_ok(move |_| self.ready(slices.state().iter().map(AsRef::as_ref)))
    }

    fn api(&self, kube: &Client) -> Api<EndpointSlice> {
        Api::namespaced(kube.clone(), &self.namespace)
    }

    fn selector(&self) -> String {
        format!("kubernetes.io/service-name={}", self.name)
    }

    fn ready<'a>(&self, slices: impl Iterator<Item = &'a EndpointSlice>) -> Vec<Pod> {
        let pod = |endpoint: &Endpoint| {
            let is_ready = endpoint.conditions.as_ref().and_then(|it| it.ready).unwrap_or(true);
            let address = SocketAddr::new(endpoint.addresses.first()?.parse().ok()?, self.port);
            let name = endpoint.target_ref.as_ref()?.name.clone()?;
            is_ready.then_some(Pod { name, address })
        };
        slices.flat_map(|slice| &slice.endpoints).filter_map(pod).collect()
    }
}
