//! The four daemons, each under its own ServiceAccount, and the local provider.

use std::{fs, path::PathBuf};

use anyhow::Context;
use cloud::KEYSTONE;
use futures::future::try_join_all;
use k8s_openapi::api::{
    authentication::v1::{TokenRequest, TokenRequestSpec},
    core::v1::{ConfigMap, ServiceAccount},
};
use kube::{
    Api,
    api::{Patch, PatchParams, PostParams},
};
use nix::sys::signal::Signal;
use serde_json::{Value, json};
use slipway_api::names::{NAMESPACE, directory};
use slipway_kubeadm::pki::YEAR;
use slipway_peer::{AUDIENCE, Credentials, Dialer};

use super::{Plane, folder::write_private, http_get, server};
use crate::built;

pub const DAEMONS: [&str; 4] =
    ["lock-service", "leader-coordinator", "etcd-proxy", "machine-reconciler"];
/// It has one replica, and no port.
pub const PROVIDER: &str = "local-provider";
const PROVIDER_ACCOUNT: &str = "
{apiVersion: v1, kind: ServiceAccount, metadata: {name: local-provider, namespace: slipway-system}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata: {name: local-provider}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: cluster-admin}
subjects: [{kind: ServiceAccount, name: local-provider, namespace: slipway-system}]
";
const GRPC_PORTS: u16 = 27000;
const ADMIN_PORTS: u16 = 28000;

/// The sum of a metric's series, in Prometheus's text format.
pub fn sum_of(metrics: &str, name: &str) -> anyhow::Result<f64> {
    let series = metrics.lines().filter(|line| line.split([' ', '{']).next() == Some(name));
    let values = series.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok());
    values.reduce(|a, b| a + b).with_context(|| format!("there is no metric {name}"))
}

impl Plane {
    /// The gRPC addresses of a daemon's replicas, separated by commas.
    pub fn addresses(&self, daemon: &str) -> String {
        (0..self.settings.replicas)
            .map(|replica| self.listener(GRPC_PORTS, daemon, replica))
            .collect::<Vec<_>>()
            .join(",")
    }

    /// Reads `/readyz` or `/metrics` of one replica.
    pub async fn admin(&self, daemon: &str, replica: u16, path: &str) -> anyhow::Result<String> {
        http_get(&format!("http://{}{path}", self.listener(ADMIN_PORTS, daemon, replica))).await
    }

    /// The sum of a metric's series on one replica.
    pub async fn metric(&self, daemon: &str, replica: u16, name: &str) -> anyhow::Result<f64> {
        sum_of(&self.admin(daemon, replica, "/metrics").await?, name)
    }

    /// A token of a ServiceAccount, for the given audiences or else the API server's own.
    pub async fn token(
        &self,
        namespace: &str,
        account: &str,
        audiences: &[&str],
    ) -> anyhow::Result<String> {
        let spec = TokenRequestSpec {
            audiences: audiences.iter().map(|&audience| audience.into()).collect(),
            expiration_seconds: Some(YEAR.as_secs().cast_signed()),
            bound_object_ref: None,
        };
        let accounts = Api::<ServiceAccount>::namespaced(self.kube.clone(), namespace);
        let request = TokenRequest { spec, ..TokenRequest::default() };
        let issued =
            accounts.create_token_request(account, &PostParams::default(), &request).await?;
        Ok(issued.status.context("no token was issued")?.token)
    }

    /// The same plane as a user with these credentials sees it. They are a kubeconfig's `user`.
    pub async fn as_user(&self, user: Value) -> anyhow::Result<Self> {
        let mut kubeconfig: Value = serde_saphyr::from_str(&fs::read_to_string(&self.kubeconfig)?)?;
        kubeconfig["users"][0]["user"] = user;
        let file = self.state.join(format!("config/user-{:x}.kubeconfig", rand::random::<u64>()));
        write_private(&file, &kubeconfig.to_string())?;
        self.through(file).await
    }

    /// Starts one replica unless it is running, and waits until it is ready.
    pub async fn start_daemon(&self, daemon: &str, replica: u16) -> anyhow::Result<()> {
        let process = self.process(&format!("{daemon}-{replica}"));
        if daemon == PROVIDER {
            process.ensure(
                server(built(daemon))
                    .arg(self.write_kubeconfig(daemon, replica).await?)
                    .arg(&self.state),
            )?;
            return process.ready(async || Ok(())).await;
        }
        if process.pid().is_none() {
            let mut command = server(built(daemon));
            command.arg("--config").arg(self.configure(daemon, replica).await?);
            command.env("HOME", self.state.join("data"));
            if let Some(cloud) = self.cloud() {
                // So the example manifest can name Keystone without knowing its address.
                command.env("HTTP_PROXY", cloud.root(KEYSTONE)).env("NO_PROXY", "127.0.0.0/8");
            }
            process.ensure(&mut command)?;
        }
        process.ready(async || self.admin(daemon, replica, "/readyz").await.map(drop)).await
    }

    /// Restarts a daemon so that it reaches the API server through a proxy at `url`.
    pub async fn detour(&mut self, daemon: &'static str, url: String) -> anyhow::Result<()> {
        self.detours.insert(daemon, url);
        self.restart(daemon).await
    }

    /// Restarts a daemon with these sections of its own in its configuration.
    pub async fn reconfigure(
        &mut self,
        daemon: &'static str,
        sections: Value,
    ) -> anyhow::Result<()> {
        self.sections.insert(daemon, sections);
        self.restart(daemon).await
    }

    /// The way to a daemon's replicas, for a caller who may do anything.
    pub async fn dialer(&self, daemon: &str) -> anyhow::Result<Dialer> {
        let token = Credentials::Token(self.token(NAMESPACE, PROVIDER, &[AUDIENCE]).await?);
        Ok(Dialer::new(&self.addresses(daemon), self.authority()?.certificate.as_bytes(), token)?)
    }

    async fn restart(&self, daemon: &str) -> anyhow::Result<()> {
        for replica in 0..if daemon == PROVIDER { 1 } else { self.settings.replicas } {
            let process = self.process(&format!("{daemon}-{replica}"));
            process.signal(Signal::SIGTERM)?;
            process.exited(15).await?;
            self.start_daemon(daemon, replica).await?;
        }
        Ok(())
    }

    pub(super) async fn start_daemons(&self) -> anyhow::Result<()> {
        self.publish_directory().await?;
        self.apply(None, PROVIDER_ACCOUNT).await?;
        self.start_daemon(PROVIDER, 0).await?;
        // The reconciler comes last, so that its first campaign finds a coordinator.
        for group in [&DAEMONS[..3], &DAEMONS[3..]] {
            let replicas = group.iter().flat_map(|daemon| {
                (0..self.settings.replicas).map(move |replica| (daemon, replica))
            });
            try_join_all(replicas.map(|(daemon, replica)| self.start_daemon(daemon, replica)))
                .await?;
        }
        for name in ["local-provider-0", "kube-controller-manager"] {
            self.process(name).ready(async || Ok(())).await?;
        }
        Ok(())
    }

    fn listener(&self, ports: u16, daemon: &str, replica: u16) -> String {
        let index = (0..)
            .zip(DAEMONS)
            .find(|&(_, name)| name == daemon)
            .expect("one of the four daemons")
            .0;
        self.at(ports + 100 * index + replica)
    }

    /// The chart's names Services, and these daemons have none.
    async fn publish_directory(&self) -> anyhow::Result<()> {
        let addresses = DAEMONS.map(|daemon| (daemon, self.addresses(daemon)));
        let authority = (directory::AUTHORITY, self.authority()?.certificate);
        let entries = json!({"data": addresses.into_iter().chain([authority]).collect::<Value>()});
        let maps = Api::<ConfigMap>::namespaced(self.kube.clone(), directory::NAMESPACE);
        maps.patch(directory::NAME, &PatchParams::default(), &Patch::Merge(entries)).await?;
        Ok(())
    }

    async fn write_kubeconfig(&self, daemon: &str, replica: u16) -> anyhow::Result<PathBuf> {
        let (file, ca) = (
            self.state.join(format!("config/{daemon}-{replica}.kubeconfig")),
            self.state.join("pki/ca.crt"),
        );
        let server =
            self.detours.get(daemon).cloned().unwrap_or(format!("https://{}", self.api_server()));
        let kubeconfig = json!({
            "clusters": [{
                "name": "it",
                "cluster": {"server": server, "certificate-authority": ca},
            }],
            "users": [{"name": "it", "user": {"token": self.token(NAMESPACE, daemon, &[]).await?}}],
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
            "current-context": "it",
        });
        write_private(&file, &kubeconfig.to_string())?;
        Ok(file)
    }

    /// Writes a replica's credentials and configuration, and returns the latter's path.
    async fn configure(&self, daemon: &str, replica: u16) -> anyhow::Result<PathBuf> {
        let file = |extension| self.state.join(format!("config/{daemon}-{replica}.{extension}"));
        let ca = self.state.join("pki/ca.crt");
        let mut sections = vec![
            (
                "grpc",
                json!({
                    "listen": self.listener(GRPC_PORTS, daemon, replica),
                    "certificate": self.state.join("pki/server.crt"),
                    "key": self.state.join("pki/server.key"),
                }),
            ),
            ("admin", json!({"listen": self.listener(ADMIN_PORTS, daemon, replica)})),
            ("kubernetes", json!({"kubeconfig": self.write_kubeconfig(daemon, replica).await?})),
            ("traces", json!({"endpoint": self.otlp_url()})),
        ];
        if daemon == "machine-reconciler" {
            write_private(&file("token"), &self.token(NAMESPACE, daemon, &[AUDIENCE]).await?)?;
            sections.push((
                "peers",
                json!({
                    "lock_service": self.addresses("lock-service"),
                    "leader_coordinator": self.addresses("leader-coordinator"),
                    "etcd_proxy": self.addresses("etcd-proxy"),
                    "ca": ca,
                    "token": file("token"),
                }),
            ));
        }
        let mut sections: Value = sections.into_iter().collect();
        self.sections.get(daemon).inspect(|own| json_patch::merge(&mut sections, own));
        fs::write(file("toml"), toml::to_string(&sections)?)?;
        Ok(file("toml"))
    }
}
