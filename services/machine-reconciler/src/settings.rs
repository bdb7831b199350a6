//! The `[peers]` and `[election]` sections.

use std::path::PathBuf;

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

/// The Lease that the replicas contend for.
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

impl slipway_daemon::Settings for Settings {}
