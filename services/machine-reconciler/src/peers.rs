//! The other three daemons.

use std::path::Path;

use anyhow::{Context, anyhow};
use slipway_peer::{Credentials, Dialer, Peer};
use slipway_proto::{
    etcd::etcd_service_client::EtcdServiceClient, lock::lock_service_client::LockServiceClient,
};
use tonic::{Response, Status};

use crate::settings;

#[derive(Clone)]
pub struct Peers {
    lock: Peer,
    etcd: Peer,
    pub coordinators: Dialer,
}

impl Peers {
    pub async fn connect(settings: &settings::Peers) -> anyhow::Result<Self> {
        let read = async |key, path: &Path| {
            tokio::fs::read(path).await.with_context(|| format!("peers.{key} ({})", path.display()))
        };
        let ca = read("ca", &settings.ca).await?;
        read("token", &settings.token).await?;
        let peer = |key, addresses| {
            Dialer::new(addresses, &ca, Credentials::TokenFile(settings.token.clone()))
                .with_context(|| format!("peers.{key} ({addresses})"))
        };
        Ok(Self {
            lock: peer("lock_service", &settings.lock_service)?.any(),
            etcd: peer("etcd_proxy", &settings.etcd_proxy)?.any(),
            coordinators: peer("leader_coordinator", &settings.leader_coordinator)?,
        })
    }

    pub fn lock(&self) -> LockServiceClient<Peer> {
        LockServiceClient::new(self.lock.clone())
    }

    pub fn etcd(&self) -> EtcdServiceClient<Peer> {
        EtcdServiceClient::new(self.etcd.clone())
    }
}

/// The body of an answer, or an error that says which daemon failed.
pub fn answer<T>(daemon: &str, result: Result<Response<T>, Status>) -> anyhow::Result<T> {
    result.map(Response::into_inner).map_err(|status| failure(daemon, &status))
}

pub fn failure(daemon: &str, status: &Status) -> anyhow::Error {
    anyhow!("{daemon}: {}", slipway_peer::cause(status))
}
