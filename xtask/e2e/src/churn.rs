//! Uses etcd-proxy in every way that a use can end, and checks that nothing is left of them (P2).

use std::{collections::BTreeMap, time::Duration};

use anyhow::{Context, Result, ensure};
use faults::Wire;
use futures::{StreamExt, TryStreamExt, stream};
use kube::ResourceExt;
use parking_lot::Mutex;
use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde_json::json;
use slipway_api::Machine;
use testbed::{Bed, Options, Workload, eventually, sum_of};
use tokio::time::{sleep, timeout};
use tonic::Code;

use crate::{
    etcd::Etcd,
    example::{Example, control_plane_machines},
    inside::{self, descriptors, signal},
};

const AT_ONCE: usize = 4;
const WARM_UP: usize = 800;
const PROXY: &str = "etcd-proxy";
/// What an HTTP/2 client says first, which etcd answers.
const GREETING: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0\0\x04\0\0\0\0\0";
/// Servers have work of their own. A leak of even one kind of use would be several times this.
const DESCRIPTOR_NOISE: f64 = 8.0;
const GOROUTINE_NOISE: f64 = 40.0;
const OUTCOMES: [&str; 7] =
    ["success", "refusal", "cancelled", "time-out", "closed port", "dead member", "black hole"];

type Counts = BTreeMap<String, f64>;

pub async fn churn(uses: usize, seed: u64) -> Result<()> {
    let bed = Bed::up("churn", Options::default()).await?;
    let workload = Workload::new(&bed, "default").await?;
    Example::sized(3, 0)?.apply(&workload).await?;
    workload.built().await?;
    run(&workload, uses, seed).await
}

/// Needs three real control-plane machines. A first round of uses warms the proxy up.
pub async fn run(workload: &Workload, uses: usize, seed: u64) -> Result<()> {
    let mut plane = workload.plane.clone();
    plane.reconfigure(PROXY, json!({"timeouts": {"member": "1500ms", "idle": "1s"}})).await?;
    // Its own calls would be counted, and it would repair what is broken on purpose.
    plane.process("machine-reconciler-0").kill().await?;
    let endpoint = workload.built().await?.endpoint().context("it has no endpoint")?;
    let wire = Wire::to(endpoint.parse()?).await?;
    let churn = Churn {
        etcd: Etcd::of(workload, 0).await?.alias(workload, "wired", Some(&wire)).await?,
        machines: control_plane_machines(workload).await?,
        workload,
        wire,
        rng: StdRng::seed_from_u64(seed).into(),
        outcomes: Mutex::default(),
    };
    churn.etcd.members(false).await?;
    sleep(Duration::from_secs(5)).await;
    let proxy = churn.in_proxy().await?;
    let memory = || anyhow::Ok(plane.process("etcd-proxy-0").usage()?.mebibytes);

    churn.round((uses / 4).max(WARM_UP), &proxy).await?;
    sleep(Duration::from_secs(15)).await;
    let (servers, warm) = (churn.in_servers().await?, memory()?);
    churn.outcomes.lock().clear();
    churn.round(uses, &proxy).await?;
    let is_back = async || {
        let now = churn.in_servers().await?;
        for (name, before) in &servers {
            let noise =
                if name.ends_with("descriptors") { DESCRIPTOR_NOISE } else { GOROUTINE_NOISE };
            ensure!(now[name] <= before + noise, "{name} went from {before} to {}", now[name]);
        }
        Ok(now)
    };
    let (after, last) = (eventually(90, is_back).await?, memory()?);
    let outcomes = churn.outcomes.lock().clone();
    println!("{uses} uses: {outcomes:?}\nin the proxy, before and after: {proxy:?}");
    servers.iter().for_each(|(name, before)| println!("{name}: from {before} to {}", after[name]));
    println!("the proxy's memory: from {warm:.1} to {last:.1} MiB");
    ensure!(OUTCOMES.iter().all(|it| outcomes.contains_key(it)), "some outcome never came about");
    ensure!(last <= warm * 1.05, "the proxy has grown by more than 5%");
    plane.reconfigure(PROXY, json!({})).await?;
    workload
        .kubectl(&["delete", "cluster/wired", "secret/wired-etcd", "secret/wired-kubeconfig"], "")
        .await?;
    plane.start_daemon("machine-reconciler", 0).await
}

struct Churn<'a> {
    workload: &'a Workload,
    etcd: Etcd,
    /// Oldest first. The endpoint leads to the first.
    machines: Vec<Machine>,
    wire: Wire,
    rng: Mutex<StdRng>,
    outcomes: Mutex<BTreeMap<&'static str, usize>>,
}

impl Churn<'_> {
    /// Ends once the proxy is back at `baseline`, while its peer is still silent.
    async fn round(&self, uses: usize, baseline: &Counts) -> Result<()> {
        let troubled = (uses / 50).max(12);
        let healthy = uses.saturating_sub(3 * troubled);
        self.many(healthy / 2).await;

        let victim = inside::process(&self.machines[2], "etcd")?;
        signal(victim, "STOP").await?;
        self.many(troubled).await;
        signal(victim, "CONT").await?;
        self.recovered().await?;

        // A tunnel goes to the leader, and this one is open when that dies.
        let members = self.etcd.members(false).await?;
        let doomed = members.iter().find(|it| Some(&*it.node) == self.machines[2].node_name());
        self.etcd.move_leader(0, &[doomed.context("it has no member")?.id]).await?;
        let tunnel = self.etcd.tunnel(GREETING).await?;
        signal(victim, "KILL").await?;
        self.expect_end("dead member", tunnel.try_collect().await)?;
        // The kubelet may start it again before the others have a leader, and a call gets through.
        let finds_it_closed = async || {
            if let Ok(restarted) = inside::process(&self.machines[2], "etcd") {
                signal(restarted, "KILL").await?;
            }
            let outcome = self.one(1).await;
            self.note(outcome);
            ensure!(outcome == "closed port", "a use ended in a {outcome}");
            Ok(())
        };
        eventually(60, finds_it_closed).await?;
        self.many(troubled).await;
        self.recovered().await?;
        self.many(healthy - healthy / 2).await;

        let tunnel = self.etcd.tunnel(GREETING).await?;
        self.etcd.members(false).await?;
        self.wire.block(true);
        self.wire.silence();
        self.expect_end("black hole", self.etcd.members(false).await.map(drop))?;
        self.many(troubled).await;
        drop(tunnel);
        let is_back = async || {
            let now = self.in_proxy().await?;
            ensure!(now == *baseline, "the proxy went from {baseline:?} to {now:?}");
            Ok(())
        };
        eventually(15, is_back).await?;
        self.wire.block(false);
        self.wire.cut();
        Ok(())
    }

    fn expect_end(&self, outcome: &'static str, ended: tonic::Result<()>) -> Result<()> {
        let cause = ended.err().with_context(|| format!("a {outcome} went unnoticed"))?;
        ensure!(cause.code() == Code::Unavailable, "a {outcome} gave {cause}");
        println!("a {outcome}: {}", cause.message());
        self.note(outcome);
        Ok(())
    }

    fn note(&self, outcome: &'static str) {
        *self.outcomes.lock().entry(outcome).or_default() += 1;
    }

    async fn recovered(&self) -> Result<()> {
        let is_whole = async || {
            let members = self.etcd.members(false).await?;
            ensure!(members.iter().all(|member| member.voting), "{members:?}");
            Ok(())
        };
        eventually(180, is_whole).await
    }

    async fn many(&self, uses: usize) {
        let one = async |_| {
            let (kind, patience) = {
                let mut rng = self.rng.lock();
                // From 0.1 to 500 ms, which spans every stage of a dial.
                let early = Duration::from_secs_f64(1e-4 * 5000f64.powf(rng.random()));
                (rng.random_range(0..7), if rng.random_bool(0.4) { early } else { Duration::MAX })
            };
            self.note(timeout(patience, self.one(kind)).await.unwrap_or("cancelled"));
        };
        stream::iter(0..uses).for_each_concurrent(AT_ONCE, one).await
    }

    async fn one(&self, kind: u8) -> &'static str {
        let etcd = &self.etcd;
        // Returns what is wrong with the members, or nothing.
        let used = async {
            match kind {
                0 | 1 => {
                    let members = etcd.members(kind == 0).await?;
                    return Ok(members.into_iter().map(|member| member.problem).collect());
                }
                2 => etcd.snapshot().await?.map_ok(drop).try_collect().await?,
                3 => drop(etcd.snapshot().await?.message().await?),
                4 => {
                    drop(timeout(Duration::from_secs(2), etcd.tunnel(GREETING).await?.next()).await)
                }
                5 => drop(timeout(Duration::from_secs(2), etcd.watch().await?.message()).await),
                _ => drop(etcd.move_leader(0, &[1]).await?),
            }
            tonic::Result::<String>::Ok(String::new())
        };
        match used.await.map_err(|status| (status.code(), status.message().to_owned())) {
            Err((Code::FailedPrecondition | Code::ResourceExhausted, _)) => "refusal",
            Ok(text) | Err((_, text)) if text.contains("no answer within") => "time-out",
            Ok(text) | Err((_, text)) if text.contains("connection refused") => "closed port",
            Ok(text) if text.is_empty() => "success",
            _ => "other failure",
        }
    }

    async fn in_proxy(&self) -> Result<Counts> {
        let plane = &self.workload.plane;
        let mut counts = Counts::new();
        for name in ["slipway_etcd_connections", "slipway_etcd_streams"] {
            counts.insert(name.into(), plane.metric(PROXY, 0, name).await?);
        }
        let (tasks, descriptors) = inside::own_share(plane, PROXY).await?;
        counts.extend([("tasks".into(), tasks), ("descriptors".into(), descriptors)]);
        Ok(counts)
    }

    async fn in_servers(&self) -> Result<Counts> {
        let (client, mut counts) = (self.workload.client().await?, Counts::new());
        let goroutines = async |path: &str| {
            sum_of(
                &client.request_text(http::Request::get(path).body(Vec::new())?).await?,
                "go_goroutines",
            )
        };
        counts.insert("kube-apiserver goroutines".into(), goroutines("/metrics").await?);
        let server = inside::process(&self.machines[0], "kube-apiserver")?;
        counts.insert("kube-apiserver descriptors".into(), descriptors(server).await? as f64);
        for machine in &self.machines {
            let (name, node) = (machine.name_any(), machine.node_name().unwrap_or_default());
            let kubelet = goroutines(&format!("/api/v1/nodes/{node}/proxy/metrics")).await?;
            counts.insert(format!("{name} kubelet goroutines"), kubelet);
            for program in ["kubelet", "containerd"] {
                let open = descriptors(inside::process(machine, program)?).await?;
                counts.insert(format!("{name} {program} descriptors"), open as f64);
            }
        }
        Ok(counts)
    }
}
