//! The `[peers]` and `[election]` sections.

use std::path::PathBuf;

use anyhow::ensure;
use http::uri::Authority;
use serde::Deserialize;
use slipway_api::names::NAMESPACE;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Settings {
    pub peers: Peers,
    #[serde(default)]
    pub election: Election,
}

/// Each daemon is given as the `host:port` of its replicas, separated by commas.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Peers {
    pub lock_service: String,
    pub leader_coordinator: String,
    pub etcd_proxy: String,
    /// The authority of their certificates.
    pub ca: PathBuf,
    /// A token for the audience `slipway.dev`.
    pub token: PathBuf,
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
                slipway_daemon::is_name(name) && name.len() <= 63,
                "election.{key} ({name:?}) must be a Kubernetes name of at most 63 characters"
            );
        }
        let Peers { lock_service, leader_coordinator, etcd_proxy, .. } = &self.peers;
        for (key, list) in [
            ("lock_service", lock_service),
            ("leader_coordinator", leader_coordinator),
            ("etcd_proxy", etcd_proxy),
        ] {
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
