//! machine-reconciler's own sections of the configuration.

use std::{path::PathBuf, time::Duration};

use anyhow::ensure;
use http::uri::Authority;
use serde::Deserialize;
use slipway_api::names::{NAMESPACE, is_name};

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    pub peers: Peers,
    #[serde(default)]
    pub election: Election,
    #[serde(default)]
    pub bootstrap: Bootstrap,
    #[serde(default)]
    pub openstack: slipway_openstack::Settings,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Bootstrap {
    #[serde(with = "humantime_serde")]
    pub token_lifetime: Duration,
}

impl Default for Bootstrap {
    fn default() -> Self {
        Self { token_lifetime: Duration::from_secs(15 * 60) }
    }
}

/// Each daemon is given as its Service, or as its replicas' `host:port` with commas between.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Peers {
    pub lock_service: String,
    pub leader_coordinator: String,
    pub etcd_proxy: String,
    /// The authority of their certificates, if it is not that of our own.
    pub ca: Option<PathBuf>,
    /// A token for the audience `slipway.dev`.
    pub token: PathBuf,
}

impl Peers {
    /// With their keys.
    pub fn addresses(&self) -> [(&'static str, &str); 3] {
        [
            ("lock_service", &self.lock_service),
            ("leader_coordinator", &self.leader_coordinator),
            ("etcd_proxy", &self.etcd_proxy),
        ]
    }
}

/// The group in which the replicas share the clusters.
#[derive(Clone, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Election {
    pub namespace: String,
    pub name: String,
}

impl Default for Election {
    fn default() -> Self {
        Self { namespace: NAMESPACE.into(), name: "machine-reconciler".into() }
    }
}

impl slipway_daemon::Settings for Settings {
    fn check(&self) -> anyhow::Result<()> {
        for (key, name) in [("namespace", &self.election.namespace), ("name", &self.election.name)]
        {
            ensure!(
                is_name(name) && name.len() <= 63,
                "election.{key} ({name:?}) must be a Kubernetes name of at most 63 characters"
            );
        }
        let lifetime = self.bootstrap.token_lifetime;
        ensure!(
            (3..=24 * 3600).contains(&lifetime.as_secs()),
            "bootstrap.token_lifetime ({lifetime:?}) must be from 3s to 24h"
        );
        let interval = self.openstack.interval;
        ensure!(
            (1..=3600).contains(&interval.as_secs()),
            "openstack.interval ({interval:?}) must be from 1s to 1h"
        );
        for (key, list) in self.peers.addresses() {
            let is_address = |text: &str| {
                text.trim()
                    .parse::<Authority>()
                    .is_ok_and(|it| it.port().is_some() && !it.host().is_empty())
            };
            ensure!(
                list.split(',').all(is_address),
                "peers.{key} ({list:?}) must be host:port, or several with commas between"
            );
        }
        Ok(())
    }
}
