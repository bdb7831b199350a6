//! The other three daemons.

use std::{convert::Infallible, path::Path, time::Duration};

use anyhow::{Context, anyhow};
use futures::{FutureExt, StreamExt, TryStreamExt, future::select_all, stream};
use kube::Client;
use slipway_apiserver::{explain, is_lasting};
use slipway_daemon::Daemon;
use slipway_peer::{Credentials, Dialer, Peer, Roster, Service};
use slipway_proto::{
    etcd::etcd_service_client::EtcdServiceClient, lock::lock_service_client::LockServiceClient,
};
use tokio::sync::watch;
use tonic::{Response, Status};
use tracing::warn;

use crate::settings;

const REREAD_EVERY: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct Peers {
    lock: Peer,
    etcd: Peer,
    pub coordinators: Dialer,
}

/// Where the authority of their certificates comes from.
#[derive(Clone)]
enum Trust {
    File(Box<Path>),
    Own(watch::Receiver<Option<String>>),
}

impl Trust {
    async fn read(&self) -> anyhow::Result<Vec<u8>> {
        match self {
            Self::File(path) => read("ca", path).await,
            Self::Own(own) => {
                Ok(own.borrow().clone().context("peers.ca or tls.secret must be set")?.into())
            }
        }
    }

    async fn may_have_changed(&mut self) {
        match self {
            Self::File(_) => tokio::time::sleep(REREAD_EVERY).await,
            Self::Own(own) => {
                if own.changed().await.is_err() {
                    std::future::pending().await
                }
            }
        }
    }
}

async fn read(key: &str, path: &Path) -> anyhow::Result<Vec<u8>> {
    tokio::fs::read(path).await.with_context(|| format!("peers.{key} ({})", path.display()))
}

/// Keeps the roster up to date. Returns if that can no longer be done.
async fn follow(
    kube: Client,
    setting: String,
    mut roster: Roster,
    mut trust: Trust,
) -> anyhow::Result<Infallible> {
    let mut changes = match Service::parse(&setting) {
        Some(service) => (service.follow(&kube))
            .map_ok(|pods| pods.iter().map(|pod| pod.address.to_string()).collect())
            .boxed(),
        None => stream::iter([Ok(setting.split(',').map(String::from).collect())]).boxed(),
    };
    let mut addresses = Vec::new();
    loop {
        tokio::select! {
            Some(change) = changes.next() => match change {
                Ok(current) => addresses = current,
                Err(error) if is_lasting(&error) => return Err(error.into()),
                Err(error) => warn!(peer = setting, cause = explain(&error), "cannot follow"),
            },
            () = trust.may_have_changed() => {}
        }
        roster.set(addresses.iter().map(String::as_str), &trust.read().await?)?;
    }
}

impl Peers {
    /// The future follows their replicas, and ends only if it cannot.
    pub async fn connect(
        daemon: &Daemon,
        settings: &settings::Peers,
    ) -> anyhow::Result<(Self, impl Future<Output = anyhow::Error> + use<>)> {
        let own = Trust::Own(daemon.authority.clone());
        let trust = settings.ca.as_deref().map_or(own, |path| Trust::File(path.into()));
        trust.read().await?;
        read("token", &settings.token).await?;
        let mut followers = Vec::new();
        let [lock, coordinators, etcd] = settings.addresses().map(|(key, setting)| {
            let host = Service::parse(setting).map(|service| service.host());
            let token = Credentials::TokenFile(settings.token.clone());
            let (dialer, roster) = Dialer::following(host.as_deref(), token);
            let context = format!("peers.{key} ({setting})");
            let following = follow(daemon.kube.clone(), setting.into(), roster, trust.clone());
            followers.push(following.map(|Err(error)| error.context(context)).boxed());
            dialer
        });
        let peers = Self { lock: lock.any(), etcd: etcd.any(), coordinators };
        Ok((peers, select_all(followers).map(|(error, ..)| error)))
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
