//! Slipway as users install it: its packaged chart and its image, in a cluster of real machines.

use std::{
    fs,
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, ensure};
use container::Container;
use e2e::{
    example::{Example, etcd_members, machines, record},
    inside,
};
use hosts::Backend;
use kube::ResourceExt;
use serde_json::{Value, json};
use slipway_api::Cluster;
use tempfile::TempDir;
use testbed::{DAEMONS, Trace, Workload, built, chart, eventually, sum_of};
use tokio::process::Command;
use tools::JAEGER;

/// Not the default, so that nothing gets by with assuming that.
const HOME: &str = "platform";
const SECTIONS: [&str; 4] = ["lockService", "leaderCoordinator", "etcdProxy", "machineReconciler"];
const JAEGER_IMAGE: &str = "localhost/jaeger:test";
/// The test bed's Jaeger takes no OTLP, so its relay has that port.
const JAEGER_SCRIPT: &str = "#!/bin/sh
testbed relay 0.0.0.0:4317 127.0.0.1:14250 &
JAEGER_DISABLED=true exec jaeger-all-in-one
";
const CRD: &str = "crd/machinedrainrules.cluster.x-k8s.io";

struct Installation {
    /// Slipway's own namespace.
    home: Workload,
    /// The cluster that it manages. Only Pods and machines have a way to its endpoint.
    tenant: Workload,
    package: PathBuf,
}

pub async fn the_chart_builds_a_cluster_while_it_is_disturbed_and_can_be_installed_again(
    management: &Workload,
) -> Result<()> {
    let folder = TempDir::new()?;
    let it = Installation::prepare(management, folder.path()).await?;
    let (home, tenant) = (&it.home, &it.tenant);
    let short_names =
        async || home.kubectl(&["get", CRD, "-ojsonpath={.spec.names.shortNames}"], "").await;
    it.helm("install", &older_package(folder.path()).await?, 2).await?;
    assert_eq!(short_names().await?, r#"["old"]"#);
    start_provider(management).await?;

    Example::sized(1, 1)?.apply(tenant).await?;
    for daemon in DAEMONS {
        home.kubectl(
            &["delete", "pods", "-l", &format!("app.kubernetes.io/component={daemon}")],
            "",
        )
        .await?;
        home.kubectl(&["rollout", "status", "--timeout=5m", &format!("deployment/{daemon}")], "")
            .await?;
    }
    Example::sized(3, 1)?.apply(tenant).await?;
    for replicas in [3, 1, 2] {
        it.helm("upgrade", &it.package, replicas).await?;
    }
    assert_eq!(short_names().await?, "");
    tenant.slipctl(&["wait", "demo", "--for=settled", "--timeout=10m"]).await?;
    it.is_used_through_its_services().await?;
    let uids = async || {
        anyhow::Ok(machines(tenant).await?.iter().map(ResourceExt::uid).collect::<Vec<_>>())
    };
    let before = uids().await?;

    let mut uninstall = home.plane.command("helm");
    tools::output(uninstall.args(["uninstall", "slipway", "--namespace", HOME, "--wait"])).await?;
    assert!(tenant.slipctl(&["why", "demo"]).await?.starts_with("Slipway is not installed"));
    it.helm("install", &it.package, 2).await?;
    // A change, to show that the new installation has seen the cluster and works on it.
    Example::sized(3, 2)?.apply(tenant).await?;
    tenant.slipctl(&["wait", "demo", "--for=settled", "--timeout=10m"]).await?;
    let after = uids().await?;
    assert!(before.len() == 4 && after.len() == 5 && before.iter().all(|it| after.contains(it)));
    assert_eq!(eventually(60, async || etcd_members(tenant).await).await?.len(), 3);

    tenant.delete().await?;
    tenant.only(&["ConfigMap kube-root-ca.crt"]).await?;
    let record = record(tenant).await?;
    assert_eq!((record.inits.len(), record.boots.len()), (1, 5));
    for id in &record.boots {
        assert!(home.plane.backend().machine(id).await?.is_none(), "{id} is left");
    }
    home.plane.process("inner-provider").kill().await
}

impl Installation {
    async fn prepare(management: &Workload, folder: &Path) -> Result<Self> {
        Example::sized(1, 0)?.apply(management).await?;
        let (own, jaeger) = (folder.join("slipway.tar"), folder.join("jaeger.tar"));
        release::image().await?.save(&[release::IMAGE.into()], &own)?;
        jaeger_image().await?.save(&[JAEGER_IMAGE.into()], &jaeger)?;
        management.built().await?;
        for archive in [own, jaeger] {
            inside::import_images(&machines(management).await?[0], &archive).await?;
        }
        let plane = management.plane.through(management.kubeconfig().await?).await?;
        plane.install_crds(local_provider::crds()).await?;
        // Spans are lost while Jaeger's name does not resolve.
        plane
            .kubectl(
                &["rollout", "status", "-nkube-system", "--timeout=5m", "deployment/coredns"],
                "",
            )
            .await?;
        let home = Workload::new(&plane, HOME).await?;
        home.kubectl(
            &["label", "namespace", HOME, "pod-security.kubernetes.io/enforce=restricted"],
            "",
        )
        .await?;
        let package = release::package(&chart(), folder).await?;
        Ok(Self { tenant: Workload::new(&plane, "tenant").await?, home, package })
    }

    /// The log level differs with the number, so that each upgrade also replaces the Pods.
    async fn helm(&self, verb: &str, package: &Path, replicas: u32) -> Result<()> {
        let mut helm = self.home.plane.command("helm");
        helm.args([verb, "slipway"]).arg(package).args([
            "--namespace",
            HOME,
            "--wait",
            "--timeout=8m",
        ]);
        helm.args(SECTIONS.map(|section| format!("--set={section}.replicas={replicas}")));
        helm.arg(format!(
            "--set=jaeger.enabled=true,jaeger.image={JAEGER_IMAGE},networkPolicy.enabled=true"
        ));
        helm.arg(format!("--set=log.level={}", if replicas == 1 { "warn" } else { "info" }));
        tools::output(&mut helm).await.map(drop)
    }

    async fn is_used_through_its_services(&self) -> Result<()> {
        let (home, tenant) = (&self.home, &self.tenant);
        assert!(tenant.slipctl(&["lock", "show", "demo"]).await?.contains("has been initialized"));
        is_well(tenant).await?;
        let both_have_shards = async || {
            let answer =
                tools::output(home.plane.command("slipctl").args(["leader", "list"])).await?;
            let shards = answer.lines().filter_map(|line| line.rsplit(' ').next()?.parse().ok());
            let shards: Vec<u32> = shards.collect();
            ensure!(matches!(shards[..], [a, b] if a > 0 && b > 0 && a + b == 256), "{answer}");
            Ok(())
        };
        eventually(120, both_have_shards).await?;

        let proxy = |target: &str| format!("/api/v1/namespaces/{HOME}/{target}/proxy");
        let selector = "--selector=app.kubernetes.io/component=etcd-proxy";
        let reaches_each_replica = async || {
            for pod in home.kubectl(&["get", "pods", selector, "-oname"], "").await?.lines() {
                let path = proxy(&format!("{}:7080", pod.replace("pod/", "pods/")));
                let metrics = home.plane.get_raw(&format!("{path}/metrics")).await?;
                sum_of(&metrics, "slipway_grpc_call_seconds_count").context(pod.to_owned())?;
            }
            Ok(())
        };
        eventually(180, reaches_each_replica).await?;

        let cluster: Cluster = tenant.api().get(Workload::NAME).await?;
        let jaeger =
            async |path: &str| home.plane.get_raw(&(proxy("services/jaeger:ui") + path)).await;
        let trace = Trace::read(&cluster, jaeger).await?;
        // The other two have their few spans just when Pods are being deleted, and may lose them.
        let has_spans = ["machine-reconciler", "etcd-proxy"].map(|it| trace.spans.contains_key(it));
        ensure!(has_spans == [true; 2], "{:?}", trace.spans);
        self.a_viewer_needs_the_callers_role().await
    }

    async fn a_viewer_needs_the_callers_role(&self) -> Result<()> {
        let (home, tenant) = (&self.home, &self.tenant);
        let subject = "--serviceaccount=tenant:default";
        tenant
            .kubectl(&["create", "rolebinding", "it", "--clusterrole=slipway:viewer", subject], "")
            .await?;
        let token = home.plane.token("tenant", "default", &[]).await?;
        let plane = home.plane.as_user(json!({"token": token})).await?;
        let viewer = Workload { plane, namespace: "tenant".into() };
        is_well(&viewer).await?;
        let refusal = viewer.etcd_members("table").await.unwrap_err().to_string();
        assert!(refusal.contains("slipway:caller in platform"), "{refusal}");
        home.kubectl(&["create", "rolebinding", "it", "--role=slipway:caller", subject], "")
            .await?;
        eventually(30, async || viewer.etcd_members("table").await).await.map(drop)
    }
}

async fn is_well(workload: &Workload) -> Result<()> {
    let says_so = async || {
        let text = workload.slipctl(&["why", "demo"]).await?;
        ensure!(text == "Cluster demo waits for nothing.\n", "{text}");
        Ok(())
    };
    eventually(120, says_so).await
}

/// The local provider runs on the host, as a cloud would be outside the cluster.
async fn start_provider(management: &Workload) -> Result<()> {
    let plane = &management.plane;
    let mut provider = Command::new(built("local-provider"));
    provider
        .arg(management.kubeconfig().await?)
        .arg(&plane.state)
        .args(["--manager", &management.id()]);
    plane.process("inner-provider").ensure(&mut provider)
}

async fn jaeger_image() -> Result<Container> {
    let mut image = Container::new(PathBuf::new());
    image.program(&JAEGER.program("jaeger-all-in-one")).await?;
    image.program(&built("testbed")).await?;
    image.script("start", JAEGER_SCRIPT).await?;
    image.config["Entrypoint"] = ["/start"].into();
    image.config["User"] = "10001".into();
    Ok(image)
}

/// The chart, but for a short name that one of its CRDs no longer has.
async fn older_package(folder: &Path) -> Result<PathBuf> {
    let older = folder.join("older");
    tools::output(Command::new("cp").arg("--recursive").arg(chart()).arg(&older)).await?;
    let file = older.join("files/crds/machinedrainrules.json");
    let mut crd: Value = serde_json::from_slice(&fs::read(&file)?)?;
    crd["spec"]["names"]["shortNames"] = json!(["old"]);
    fs::write(file, crd.to_string())?;
    release::package(&older, &older).await
}
