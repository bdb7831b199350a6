//! The management cluster: etcd, the API server, and the garbage collector.

use std::{fs, net::Ipv4Addr, path::Path, time::SystemTime};

use anyhow::{Context, ensure};
use futures::future::try_join_all;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{
    Api, ResourceExt,
    api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams},
};
use slipway_api::{names::NAMESPACE, secret::Purpose};
use slipway_kubeadm::pki::{KeyPair, Subject, YEAR};
use tools::{ETCD, KUBERNETES_SERVER};

use super::{Plane, folder::write_private, server};
use crate::{chart, eventually};

const API_SERVER_PORT: u16 = 26443;
const ETCD_PORT: u16 = 22379;
const ETCD_PEER_PORT: u16 = 22380;

#[derive(Clone, Copy, Default)]
pub struct Writes {
    pub objects: f64,
    /// Of tokens and of access. They store nothing.
    pub reviews: f64,
    pub leases: f64,
}

/// One authority, and one certificate for all of the plane's servers. The kubeconfig comes last.
pub fn write_credentials(state: &Path, address: Ipv4Addr) -> anyhow::Result<()> {
    if state.join("kubeconfig").exists() {
        return Ok(());
    }
    let (now, host) = (SystemTime::now(), address.to_string());
    let ca = KeyPair::generate(Purpose::Ca, &Default::default(), now)?;
    let serving =
        ca.issue(&Subject { name: "testbed", group: None, hosts: &[&host], valid_for: YEAR }, now)?;
    for (name, pair) in [
        ("ca", &ca),
        ("server", &serving),
        ("sa", &KeyPair::generate(Purpose::Sa, &Default::default(), now)?),
    ] {
        write_private(&state.join(format!("pki/{name}.crt")), &pair.certificate)?;
        write_private(&state.join(format!("pki/{name}.key")), &pair.key)?;
    }
    let admin = ca.issue(
        &Subject { name: "admin", group: Some("system:masters"), hosts: &[], valid_for: YEAR },
        now,
    )?;
    let endpoint = format!("{address}:{API_SERVER_PORT}");
    write_private(
        &state.join("kubeconfig"),
        &slipway_kubeadm::kubeconfig("slipway", &endpoint, &ca.certificate, "admin", &admin),
    )
}

impl Plane {
    pub fn api_server(&self) -> String {
        self.at(API_SERVER_PORT)
    }

    /// The authority of the plane's servers, and of its users' certificates.
    pub fn authority(&self) -> anyhow::Result<KeyPair> {
        let read = |name| fs::read_to_string(self.state.join("pki").join(name));
        Ok(KeyPair { certificate: read("ca.crt")?, key: read("ca.key")? })
    }

    pub(super) async fn start_kubernetes(&self) -> anyhow::Result<()> {
        self.start_etcd().await?;
        self.start_api_server().await?;
        let crds = slipway_api::crds::all().into_iter().chain(local_provider::crds());
        tokio::try_join!(self.install_crds(crds), self.install_accounts())?;
        // The collector looks for new kinds only every 30 seconds, so it starts after the CRDs.
        self.process("kube-controller-manager").ensure(
            server(KUBERNETES_SERVER.program("kube-controller-manager")).args([
                "--kubeconfig=kubeconfig",
                "--controllers=garbage-collector-controller,namespace-controller",
                "--leader-elect=false",
                "--secure-port=0",
                "--kube-api-qps=500",
                "--kube-api-burst=1000",
            ]),
        )
    }

    async fn start_etcd(&self) -> anyhow::Result<()> {
        let (clients, peers) = (
            format!("https://{}", self.at(ETCD_PORT)),
            format!("https://{}", self.at(ETCD_PEER_PORT)),
        );
        let mut etcd = server(ETCD.program("etcd"));
        etcd.args([
            "--data-dir=data/etcd",
            "--logger=zap",
            "--heartbeat-interval=20",
            "--election-timeout=200",
        ]);
        etcd.args(["--listen-client-urls", &clients, "--advertise-client-urls", &clients]);
        etcd.args(["--listen-peer-urls", &peers, "--initial-advertise-peer-urls", &peers]);
        etcd.arg(format!("--initial-cluster=default={peers}"));
        for side in ["", "peer-"] {
            let flags = [
                "cert-file=pki/server.crt",
                "key-file=pki/server.key",
                "trusted-ca-file=pki/ca.crt",
                "client-cert-auth",
            ];
            etcd.args(flags.map(|flag| format!("--{side}{flag}")));
        }
        let process = self.process("etcd");
        process.ensure(&mut etcd)?;
        process
            .ready(async || {
                Ok(tokio::net::TcpStream::connect(self.at(ETCD_PORT)).await.map(drop)?)
            })
            .await
    }

    async fn start_api_server(&self) -> anyhow::Result<()> {
        let mut api_server = server(KUBERNETES_SERVER.program("kube-apiserver"));
        api_server.args([
            &format!("--bind-address={}", self.settings.address),
            &format!("--advertise-address={}", self.settings.address),
            &format!("--secure-port={API_SERVER_PORT}"),
            &format!("--etcd-servers=https://{}", self.at(ETCD_PORT)),
            "--etcd-cafile=pki/ca.crt",
            "--etcd-certfile=pki/server.crt",
            "--etcd-keyfile=pki/server.key",
            "--tls-cert-file=pki/server.crt",
            "--tls-private-key-file=pki/server.key",
            "--client-ca-file=pki/ca.crt",
            "--service-account-issuer=https://management.invalid",
            "--service-account-key-file=pki/sa.crt",
            "--service-account-signing-key-file=pki/sa.key",
            "--service-cluster-ip-range=127.0.1.0/24",
            "--authorization-mode=RBAC",
            "--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
            // An Endpoints object may not hold a loopback address.
            "--endpoint-reconciler-type=none",
        ]);
        let process = self.process("kube-apiserver");
        process.ensure(&mut api_server)?;
        process.ready(async || self.get_raw("/readyz").await.map(drop)).await
    }

    /// Applies each document in turn, server-side. This is many times faster than kubectl.
    pub async fn apply(&self, namespace: Option<&str>, manifest: &str) -> anyhow::Result<()> {
        for object in serde_saphyr::from_multiple::<DynamicObject>(manifest)? {
            let kind = GroupVersionKind::try_from(
                object.types.as_ref().context("a document without a kind")?,
            )?;
            let namespace = object.metadata.namespace.as_deref().or(namespace).unwrap_or_default();
            let api =
                Api::<DynamicObject>::all_with(self.kube.clone(), &ApiResource::from_gvk(&kind))
                    .constrain(namespace);
            api.patch(
                &object.name_any(),
                &PatchParams::apply("testbed").force(),
                &Patch::Apply(&object),
            )
            .await?;
        }
        Ok(())
    }

    /// A path of the API server that is no object.
    pub async fn get_raw(&self, path: &str) -> anyhow::Result<String> {
        Ok(self.kube.request_text(http::Request::get(path).body(Vec::new())?).await?)
    }

    /// How many writes the API server has been sent.
    pub async fn writes(&self) -> anyhow::Result<Writes> {
        let is_write = |line: &&str| {
            let has_verb = |verb| line.contains(&format!("verb=\"{verb}\""));
            line.starts_with("apiserver_request_total{")
                && ["POST", "PUT", "PATCH", "APPLY", "DELETE"].into_iter().any(has_verb)
        };
        let mut writes = Writes::default();
        for line in self.get_raw("/metrics").await?.lines().filter(is_write) {
            let sort = match () {
                () if line.contains(r#"resource="leases""#) => &mut writes.leases,
                () if line.contains(r#"reviews",scope"#) => &mut writes.reviews,
                () => &mut writes.objects,
            };
            *sort += line.rsplit(' ').next().unwrap_or_default().parse::<f64>()?;
        }
        Ok(writes)
    }

    /// The part of the chart that needs no Pods, so that the daemons have its rights and no more.
    async fn install_accounts(&self) -> anyhow::Result<()> {
        let mut helm = self.command("helm");
        helm.arg("template").arg(chart()).args([
            "--namespace",
            NAMESPACE,
            "--set=crds.install=false",
        ]);
        helm.args(
            ["accounts", "roles", "state"].map(|it| format!("--show-only=templates/{it}.yaml")),
        );
        let namespace =
            format!("{{apiVersion: v1, kind: Namespace, metadata: {{name: {NAMESPACE}}}}}");
        self.apply(None, &format!("{namespace}\n{}", tools::output(&mut helm).await?)).await
    }

    /// Returns once they are served.
    pub async fn install_crds(
        &self,
        crds: impl IntoIterator<Item = CustomResourceDefinition>,
    ) -> anyhow::Result<()> {
        let api = Api::<CustomResourceDefinition>::all(self.kube.clone());
        let install = async |crd: CustomResourceDefinition| {
            let name = crd.name_any();
            api.patch(&name, &PatchParams::apply("testbed").force(), &Patch::Apply(&crd)).await?;
            eventually(30, async || {
                let served = self
                    .kube
                    .list_api_group_resources(&format!(
                        "{}/{}",
                        crd.spec.group, crd.spec.versions[0].name
                    ))
                    .await?;
                ensure!(
                    served.resources.iter().any(|resource| resource.name == crd.spec.names.plural),
                    "{name} is not served"
                );
                Ok(())
            })
            .await
        };
        try_join_all(crds.into_iter().map(install)).await.map(drop)
    }
}
