//! The init lock, with no other locks stored and with 10,000 in the same namespace.

use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use e2e::contest::Contest;
use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::api::PostParams;
use serde_json::json;
use slipway_proto::lock::{Holder, Refusal};
use testbed::{Bed, Workload};
use tokio::time::sleep;

use super::{Figure, percentile};

const TRIALS: usize = 100;
const CROWD: usize = 10_000;
/// For the work that follows a write in the API server, and for a waiter to begin its wait.
const SETTLE: Duration = Duration::from_millis(30);

pub async fn run() -> Result<Vec<Figure>> {
    let bed = Bed::simulated("bench").await?;
    // They would spend both cores on reporting that the objects are paused.
    for idle in ["machine-reconciler-0", "local-provider-0", "kube-controller-manager"] {
        bed.process(idle).kill().await?;
    }
    let (workload, service) =
        (Workload::new(&bed, "default").await?, bed.dialer("lock-service").await?.any());
    let open = async |name: String| {
        let contest = Contest::new(&workload, service.clone(), &name);
        contest.create_cluster(json!({})).await?;
        let first = contest.create_machine(&format!("{name}-a")).await?;
        anyhow::Ok((contest, first))
    };

    let mut figures = measure(&workload, &open, "alone").await?;
    eprintln!("storing {CROWD} locks");
    // Each is a Cluster, a Machine and a claim.
    let store = async |number| {
        let (contest, machine) = open(format!("stored-{number}")).await?;
        ensure!(contest.acquire(&machine).await?.granted, "a new lock was refused");
        Ok(())
    };
    stream::iter(0..CROWD).map(store).buffer_unordered(16).try_collect::<()>().await?;
    sleep(Duration::from_secs(10)).await;
    figures.extend(measure(&workload, &open, "crowded").await?);

    let start = Instant::now();
    let listed = workload.slipctl(&["lock", "list"]).await?.lines().count();
    ensure!(listed > CROWD, "slipctl listed {listed} locks");
    figures.push(Figure::new("crowded: slipctl lock list", "s", start.elapsed().as_secs_f64()));
    Ok(figures)
}

async fn measure(
    workload: &Workload,
    open: &impl AsyncFn(String) -> Result<(Contest, Holder)>,
    setting: &str,
) -> Result<Vec<Figure>> {
    eprintln!("{TRIALS} trials, {setting}");
    let [mut create, mut acquire, mut commit, mut succeed, mut join] = [const { Vec::new() }; 5];
    for trial in 0..TRIALS {
        let name = format!("{setting}-{trial}");
        let (contest, a) = open(name.clone()).await?;
        let map = serde_json::from_value(json!({"metadata": {"name": name}, "data": {"a": "b"}}))?;
        let (maps, params) = (workload.api::<ConfigMap>(), PostParams::default());
        timed(&mut create, maps.create(&params, &map)).await?;
        let token = timed(&mut acquire, contest.acquire(&a)).await?.lock.context("no lock")?.token;
        ensure!(timed(&mut commit, contest.commit(&a, token)).await?.committed, "it was refused");

        let waiter = async |suffix: &str| {
            let machine = contest.create_machine(&format!("{name}-{suffix}")).await?;
            let mut answers = contest.wait(&machine).await?;
            ensure!(answers.message().await?.is_some_and(|it| !it.granted), "it did not wait");
            anyhow::Ok((machine, answers))
        };
        // Both times include the write that causes them.
        let (b, mut answers) = waiter("b").await?;
        let succession = async {
            contest.delete_machine(&a).await?;
            answers
                .message()
                .await?
                .filter(|it| it.granted)
                .and_then(|it| it.lock)
                .context("no grant")
        };
        let token = timed(&mut succeed, succession).await?.token;
        contest.commit(&b, token).await?;

        let (_, mut answers) = waiter("c").await?;
        let founding = async { tokio::try_join!(contest.mark(token), answers.message()) };
        let (_, answer) = timed(&mut join, founding).await?;
        ensure!(answer.is_some_and(|it| it.refusal() == Refusal::Initialized), "it was not told");
    }
    let figure = |name, times, percent| {
        Figure::new(format!("{setting}: {name}"), "ms", percentile(times, percent))
    };
    let bare = percentile(create, 50);
    Ok(vec![
        figure("acquire beside a ConfigMap create, median", acquire, 50)
            .beside(bare)
            .at_most(4.0 * bare),
        figure("commit, median", commit, 50),
        figure("from the holder's deletion to a waiter's grant, p99", succeed, 99).at_most(100.0),
        figure("from initialization to a waiter's answer, p99", join, 99).at_most(100.0),
    ])
}

async fn timed<T>(times: &mut Vec<Duration>, work: impl Future<Output = T>) -> T {
    sleep(SETTLE).await;
    let start = Instant::now();
    let output = work.await;
    times.push(start.elapsed());
    output
}
