//! etcd-proxy on real machines, beside dialling for each use and beside `kubectl port-forward`.

use std::{
    fs,
    future::ready,
    io,
    path::Path,
    process::Stdio,
    time::{Duration, Instant, SystemTime},
};

use anyhow::{Context, Result, ensure};
use e2e::{
    etcd::{Etcd, Forward},
    example::Example,
};
use futures::future::try_join_all;
use hyper_util::rt::TokioIo;
use k8s_openapi::api::core::v1::Secret;
use nix::sys::{
    resource::{UsageWho, getrusage},
    time::TimeValLike,
};
use slipway_kubeadm::pki::{KeyPair, Subject, YEAR};
use slipway_workload::Tunnel;
use testbed::{Bed, Options, Workload};
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    time::sleep,
};
use tonic::transport::{Certificate, ClientTlsConfig, Endpoint, Identity};

use super::{Figure, percentile};

const CALLS: usize = 200;
const SNAPSHOTS: usize = 3;
const IDLE_CONNECTIONS: usize = 200;

pub async fn run() -> Result<Vec<Figure>> {
    let bed = Bed::up("bench", Options::default()).await?;
    let three = Bench::build(&bed, "three", 3).await?;
    let mut figures = vec![three.health(true).await?, three.health(false).await?];
    three.workload.delete().await?;

    let one = Bench::build(&bed, "one", 1).await?;
    let forward = Forward::start(&one.workload).await?;
    for (name, more) in [("100 MB", 100), ("1 GB", 900)] {
        eprintln!("snapshots of {name}");
        forward.fill(more).await?;
        figures.extend(one.snapshots(name).await?);
    }
    figures.push(one.idle().await?);
    Ok(figures)
}

struct Bench {
    workload: Workload,
    etcd: Etcd,
    authority: String,
    client: KeyPair,
}

impl Bench {
    async fn build(bed: &Bed, namespace: &str, members: u32) -> Result<Self> {
        eprintln!("building a cluster of {namespace}");
        let workload = Workload::new(bed, namespace).await?;
        Example::sized(members, 0)?.apply(&workload).await?;
        workload.built().await?;
        sleep(Duration::from_secs(20)).await;
        let ca = KeyPair::from_secret(&workload.api::<Secret>().get("demo-etcd").await?)?;
        let subject = Subject { name: "bench", group: None, hosts: &[], valid_for: YEAR };
        let client = ca.issue(&subject, SystemTime::now())?;
        Ok(Self {
            etcd: Etcd::of(&workload, 0).await?,
            workload,
            authority: ca.certificate,
            client,
        })
    }

    /// Ours includes the call to the proxy. The baseline dials from this process.
    async fn health(&self, brief: bool) -> Result<Figure> {
        let members = self.etcd.members(false).await?;
        let asked = if brief { &members[..1] } else { &members };
        let kubeconfig = self.workload.api().get("demo-kubeconfig").await?;
        let (mut ours, mut theirs) = (Vec::new(), Vec::new());
        for _ in 0..CALLS {
            let start = Instant::now();
            self.etcd.members(brief).await?;
            ours.push(start.elapsed());
        }
        for _ in 0..CALLS {
            let start = Instant::now();
            try_join_all(asked.iter().map(|member| self.dial_and_ask(&kubeconfig, &member.node)))
                .await?;
            theirs.push(start.elapsed());
        }
        let (name, theirs) = (
            format!("health, asking {} of 3 members, median", asked.len()),
            percentile(theirs, 50),
        );
        Ok(Figure::new(name, "ms", percentile(ours, 50)).beside(theirs).at_most(theirs / 10.0))
    }

    async fn dial_and_ask(&self, kubeconfig: &Secret, node: &str) -> Result<()> {
        let (client, pod) = (slipway_workload::access(kubeconfig)?.client, format!("etcd-{node}"));
        let mut tunnel =
            Some(TokioIo::new(Tunnel::open(&client, "kube-system", &pod, 2379).await?));
        let connector =
            tower::service_fn(move |_| ready(tunnel.take().ok_or(io::Error::other("it is used"))));
        let tls = ClientTlsConfig::new()
            .ca_certificate(Certificate::from_pem(&self.authority))
            .identity(Identity::from_pem(&self.client.certificate, &self.client.key));
        let endpoint = Endpoint::from_static("https://localhost").tls_config(tls)?;
        let channel =
            etcd_client::Channel::Tonic(endpoint.connect_with_connector(connector).await?);
        let mut etcd = etcd_client::Client::from_channel(channel, None).await?;
        let mut cluster = etcd.cluster_client();
        Ok(tokio::try_join!(etcd.status(), cluster.member_list()).map(drop)?)
    }

    /// The CPU is slipctl's and the proxy's, beside etcdctl's and kubectl's.
    async fn snapshots(&self, size: &str) -> Result<Vec<Figure>> {
        let folder = tempfile::tempdir_in(&self.workload.plane.state)?;
        let file = folder.path().join("snapshot");
        let proxy = self.workload.plane.process("etcd-proxy-0");
        let [mut time, mut cpu, mut their_time, mut their_cpu] = [const { Vec::new() }; 4];
        let mut peak = 0f64;
        for _ in 0..SNAPSHOTS {
            let (start, before) = (Instant::now(), children_cpu()? + proxy.usage()?.cpu);
            let arguments = ["etcd", "snapshot", "demo", file.to_str().context("the path")?];
            let sampling = async {
                while let Ok(usage) = proxy.usage() {
                    peak = peak.max(usage.mebibytes);
                    sleep(Duration::from_millis(50)).await;
                }
            };
            tokio::select! {
                saved = self.workload.slipctl(&arguments) => drop(saved?),
                () = sampling => anyhow::bail!("the proxy has exited"),
            }
            time.push(start.elapsed());
            cpu.push(children_cpu()? + proxy.usage()?.cpu - before);
            fs::remove_file(&file)?;

            let before = children_cpu()?;
            their_time.push(self.snapshot_by_kubectl(&file).await?);
            their_cpu.push(children_cpu()? - before);
            fs::remove_file(&file)?;
        }
        let [time, cpu, their_time, their_cpu] =
            [time, cpu, their_time, their_cpu].map(|it| percentile(it, 50));
        Ok(vec![
            Figure::new(format!("snapshot of {size}: time"), "ms", time)
                .beside(their_time)
                .at_most(their_time),
            Figure::new(format!("snapshot of {size}: CPU"), "ms", cpu)
                .beside(their_cpu)
                .at_most(their_cpu / 2.0),
            Figure::new(format!("snapshot of {size}: the proxy's peak memory"), "MiB", peak),
        ])
    }

    /// The time is etcdctl's alone, once kubectl is listening.
    async fn snapshot_by_kubectl(&self, file: &Path) -> Result<Duration> {
        let plane = &self.workload.plane;
        let pod = format!("etcd-{}", self.etcd.members(true).await?[0].node);
        let mut kubectl = plane.command("kubectl");
        kubectl.env("KUBECONFIG", self.workload.kubeconfig().await?);
        kubectl.args(["port-forward", "-n", "kube-system", "--address=127.0.0.1", &pod, ":2379"]);
        let mut kubectl =
            kubectl.stdout(Stdio::piped()).stderr(Stdio::null()).kill_on_drop(true).spawn()?;
        let mut lines = BufReader::new(kubectl.stdout.take().context("it was piped")?).lines();
        let greeting = lines.next_line().await?.unwrap_or_default();
        let mut etcdctl = plane.command("etcdctl");
        etcdctl
            .args(["--endpoints", greeting.split(' ').nth(2).context("kubectl does not listen")?]);
        for (flag, content) in [
            ("cacert", &self.authority),
            ("cert", &self.client.certificate),
            ("key", &self.client.key),
        ] {
            fs::write(file.with_extension(flag), content)?;
            etcdctl.arg(format!("--{flag}")).arg(file.with_extension(flag));
        }
        let start = Instant::now();
        tools::output(etcdctl.args(["snapshot", "save"]).arg(file)).await?;
        let time = start.elapsed();
        kubectl.kill().await?;
        Ok(time)
    }

    /// On a proxy that has just started, and so has no freed memory to use again.
    async fn idle(&self) -> Result<Figure> {
        let mut plane = self.workload.plane.clone();
        let mut aliases = Vec::new();
        for number in 0..IDLE_CONNECTIONS {
            aliases.push(self.etcd.alias(&self.workload, &format!("alias-{number}"), None).await?);
        }
        plane.reconfigure("etcd-proxy", serde_json::json!({})).await?;
        testbed::eventually(10, async || Ok(self.etcd.members(true).await?)).await?;
        let before = plane.process("etcd-proxy-0").usage()?.mebibytes;
        for alias in &aliases {
            alias.members(true).await?;
        }
        let open = plane.metric("etcd-proxy", 0, "slipway_etcd_connections").await?;
        ensure!(open > IDLE_CONNECTIONS as f64, "only {open} connections are open");
        let grown = plane.process("etcd-proxy-0").usage()?.mebibytes - before;
        let each = grown * 1024.0 / IDLE_CONNECTIONS as f64;
        Ok(Figure::new("an idle connection, with its cluster's credentials", "KiB", each)
            .at_most(256.0))
    }
}

/// Of the processes that have been waited for.
fn children_cpu() -> Result<Duration> {
    let usage = getrusage(UsageWho::RUSAGE_CHILDREN)?;
    Ok(Duration::from_micros(
        (usage.user_time() + usage.system_time()).num_microseconds().unsigned_abs(),
    ))
}
