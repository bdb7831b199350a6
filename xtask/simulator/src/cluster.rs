//! A cluster that a `kubeadm init` has founded: its objects, and its etcd's membership.

use std::sync::Arc;

use anyhow::{Context, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use hosts::Faults;
use jiff::Timestamp;
use parking_lot::{Mutex, MutexGuard};
use serde_json::{Value, json};
use slipway_kubeadm::pki;
use tokio::sync::watch;
use tokio_rustls::TlsAcceptor;

use crate::{
    api::store::{Key, Store},
    etcd::Etcd,
    kubeadm::{Authorities, Discovery},
    objects::{self, Node, SYSTEM},
    tls,
};

pub struct Cluster {
    pub authorities: Authorities,
    pub api_tls: TlsAcceptor,
    pub etcd_tls: TlsAcceptor,
    /// Told of every change of the state.
    pub changes: watch::Sender<()>,
    state: Mutex<State>,
}

pub struct State {
    pub objects: Store,
    pub etcd: Etcd,
    pub version: String,
    pub node_lists: usize,
}

impl Cluster {
    /// Returns the cluster, and the id of its first member.
    pub fn found(
        authorities: Authorities,
        configuration: &Value,
        node: &Node,
        member: &str,
    ) -> anyhow::Result<(Arc<Self>, u64)> {
        let version = configuration["kubernetesVersion"]
            .as_str()
            .context("kubernetesVersion is missing")?
            .to_owned();
        let is_external = configuration["etcd"]["external"].is_object();
        ensure!(authorities.etcd.is_some() != is_external, "only a local etcd has its CA's key");
        let mut store = Store::default();
        for (key, object) in objects::founding(configuration, &version) {
            store.put(key, object);
        }
        let (etcd, member) = Etcd::found(&node.name, member);
        let endpoint = configuration["controlPlaneEndpoint"].as_str().unwrap_or_default();
        let host = endpoint.rsplit_once(':').map_or("127.0.0.1", |(host, _)| host);
        let cluster = Self {
            api_tls: tls::acceptor(&authorities.cluster, "kube-apiserver", host)?,
            etcd_tls: tls::acceptor(
                authorities.etcd.as_ref().unwrap_or(&authorities.cluster),
                "etcd",
                "127.0.0.1",
            )?,
            authorities,
            changes: watch::Sender::default(),
            state: Mutex::new(State { objects: store, etcd, version, node_lists: 0 }),
        };
        Ok((Arc::new(cluster), member))
    }

    pub fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }

    pub fn change<T>(&self, change: impl FnOnce(&mut State) -> T) -> T {
        let result = change(&mut self.state());
        self.changes.send_replace(());
        result
    }

    /// Checks a joining machine's token, as the API server does, and the CA, as that machine does.
    pub fn admit(
        &self,
        Discovery { token, pins, .. }: &Discovery,
        now: Timestamp,
    ) -> anyhow::Result<()> {
        let (id, secret) = token.split_once('.').context("the token is malformed")?;
        let stored = self.state().objects.value(&Key::new(
            "secrets",
            SYSTEM,
            &format!("bootstrap-token-{id}"),
        ));
        let stored = stored
            .filter(|stored| stored["type"] == "bootstrap.kubernetes.io/token")
            .unwrap_or_default();
        let field = |name: &str| {
            String::from_utf8(BASE64_STANDARD.decode(stored["data"][name].as_str()?).ok()?).ok()
        };
        let expected = [
            ("token-id", id),
            ("token-secret", secret),
            ("usage-bootstrap-signing", "true"),
            ("usage-bootstrap-authentication", "true"),
            ("auth-extra-groups", "system:bootstrappers:kubeadm:default-node-token"),
        ];
        let matches =
            expected.into_iter().all(|(name, value)| field(name).as_deref() == Some(value));
        let current =
            field("expiration").is_none_or(|at| at.parse().is_ok_and(|at: Timestamp| at > now));
        ensure!(matches && current, "the cluster does not accept the token {id}");

        let actual = pki::pins(&self.authorities.cluster.certificate)?;
        let is_pinned =
            pins.as_ref().is_none_or(|pins| actual.iter().any(|pin| pins.contains(pin)));
        ensure!(is_pinned, "none of the cluster's public keys are pinned");
        Ok(())
    }
}

impl State {
    pub fn register(&mut self, node: &Node, faults: &Faults) {
        self.objects.put(node.key(), node.object(&self.version, !faults.not_ready));
        for (key, pod) in node.pods() {
            self.objects.put(key, pod);
        }
    }

    /// What a running kubelet and etcd member make of the machine's faults.
    pub fn report(&mut self, node: &Node, member: Option<u64>, faults: &Faults) {
        self.set_ready(&node.key(), objects::node_ready(!faults.not_ready));
        if let Some(member) = member {
            self.etcd.fill(member, faults);
        }
    }

    /// In a real cluster, the node controller takes most of a minute to notice.
    pub fn lose(&mut self, node: &Node, member: Option<u64>) {
        if let Some(member) = member {
            self.etcd.stop(member);
        }
        let silent = json!({
            "type": "Ready",
            "status": "Unknown",
            "reason": "NodeStatusUnknown",
            "message": "Kubelet stopped posting node status.",
        });
        self.set_ready(&node.key(), silent);
        for (key, _) in node.pods() {
            self.set_ready(&key, json!({"type": "Ready", "status": "False"}));
        }
    }

    fn set_ready(&mut self, key: &Key, mut condition: Value) {
        let changes = |it: &Value| it["status"]["conditions"][0]["status"] != condition["status"];
        if let Some(mut object) = self.objects.value(key).filter(changes) {
            condition["lastTransitionTime"] = format!("{:.0}", Timestamp::now()).into();
            object["status"]["conditions"] = json!([condition]);
            self.objects.put(key.clone(), object);
        }
    }
}
