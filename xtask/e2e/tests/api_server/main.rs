//! The daemons against the real API server, with simulated machines.

mod access;
mod add_ons;
mod bootstrap;
mod controllers;
mod crds;
mod drain;
mod election;
mod etcd_connections;
mod etcd_members;
mod founders;
mod harness;
mod in_place;
mod lifecycle;
mod lock;
mod panics;
mod plane;
mod remediation;
mod restore;
mod rollouts;
mod shards;
mod sight;
mod simulated_faults;

use slipway_api::names::NAMESPACE;
use slipway_peer::{AUDIENCE, Credentials, Dialer, Peer};
use testbed::{Bed, Options, Plane, Workload};
use tokio::sync::OnceCell;

/// The plane that tests share, each in its own namespace. It ends when this process does.
async fn shared() -> Plane {
    static BED: OnceCell<Bed> = OnceCell::const_new();
    let options = Options { simulated: true, replicas: Some(2), openstack: false };
    let bed = BED.get_or_init(async || Bed::up("shared", options).await.unwrap()).await;
    // Each test has its own runtime, and so needs its own connections.
    Plane::attach(&bed.state).await.unwrap()
}

async fn workload(namespace: &str) -> Workload {
    Workload::new(&shared().await, namespace).await.unwrap()
}

fn connect(plane: &Plane, daemon: &str, credentials: Credentials) -> Peer {
    let ca = plane.authority().unwrap().certificate;
    Dialer::new(&plane.addresses(daemon), ca.as_bytes(), credentials).unwrap().any()
}

async fn as_reconciler(plane: &Plane) -> Credentials {
    Credentials::Token(plane.token(NAMESPACE, "machine-reconciler", &[AUDIENCE]).await.unwrap())
}

fn as_person(plane: &Plane, name: &str, group: Option<&str>) -> Credentials {
    use slipway_kubeadm::pki::{Subject, YEAR};

    let subject = Subject { name, group, hosts: &[], valid_for: YEAR };
    let pair = plane.authority().unwrap().issue(&subject, std::time::SystemTime::now()).unwrap();
    Credentials::Certificate(tonic::transport::Identity::from_pem(pair.certificate, pair.key))
}
