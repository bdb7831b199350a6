//! The daemons against the real API server, with simulated machines.

mod access;
mod add_ons;
mod alerts;
mod bootstrap;
mod certificates;
mod chart;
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
mod observability;
mod panics;
mod plane;
mod providers;
mod quotas;
mod remediation;
mod restore;
mod rollouts;
mod rpcs;
mod shards;
mod sight;
mod simulated_faults;
mod slipctl;
mod why;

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

/// Makes a ServiceAccount of that name with a ClusterRole in the namespace, and returns its token.
async fn account(workload: &Workload, name: &str, role: &str) -> anyhow::Result<String> {
    let manifest = format!(
        "
{{apiVersion: v1, kind: ServiceAccount, metadata: {{name: {name}}}}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {{name: {name}}}
roleRef: {{apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: '{role}'}}
subjects: [{{kind: ServiceAccount, name: {name}}}, {{kind: Group, name: {name}s}}]
"
    );
    workload.apply(&manifest).await?;
    workload.plane.token(&workload.namespace, name, &[]).await
}
