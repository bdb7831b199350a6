//! Elections, beside kube-scheduler's client-go election with its default timings.

use std::{
    pin::pin,
    sync::atomic::{AtomicBool, Ordering::Relaxed},
    thread,
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use e2e::{scheduler, singletons::Election};
use futures::{StreamExt, future::try_join_all};
use k8s_openapi::api::coordination::v1::Lease;
use kube::{Api, api::WatchParams};
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};
use slipway_election::Campaign;
use testbed::{Bed, Options, Plane, eventually};
use tokio::time::sleep;

use super::Figure;

const TRIALS: u32 = 7;
/// Each trial strikes at another point of the renewal period.
const STAGGER: Duration = Duration::from_millis(2300 / TRIALS as u64);
const WRITE_WINDOW_SECONDS: u32 = 60;
const CROWD: usize = 1000;
const CROWD_HELD: Duration = Duration::from_secs(30);
const SATURATION: Duration = Duration::from_secs(600);

pub async fn run() -> anyhow::Result<Vec<Figure>> {
    let bed =
        Bed::up("bench", Options { simulated: true, replicas: Some(2), openstack: false }).await?;
    let mut figures = Vec::new();
    for (signal, times_faster) in [(Signal::SIGKILL, 5.0), (Signal::SIGTERM, 20.0)] {
        eprintln!("failover after {signal}");
        let theirs = median(
            try_join_all((0..TRIALS).map(|trial| scheduler_failover(&bed, signal, trial))).await?,
        );
        let ours =
            median(try_join_all((0..TRIALS).map(|trial| failover(&bed, signal, trial))).await?);
        figures.push(
            Figure::new(format!("failover after {signal}, median"), "s", ours)
                .beside(theirs)
                .at_most(theirs / times_faster),
        );
    }
    eprintln!("writes");
    figures.push(writes(&bed).await?);
    eprintln!("{CROWD} elections");
    figures.extend(crowd(&bed).await?);
    eprintln!("{SATURATION:?} with all cores busy");
    figures.push(saturated(&bed).await?);
    Ok(figures)
}

fn median(mut times: Vec<Duration>) -> f64 {
    times.sort();
    eprintln!("    {times:.3?}");
    times[times.len() / 2].as_secs_f64()
}

/// From the signal until the successor is at work.
async fn failover(plane: &Plane, signal: Signal, trial: u32) -> anyhow::Result<Duration> {
    let election = Election::open(plane, &format!("ours-{}-{trial}", signal as i32)).await?;
    let leader = election.enter(&plane.addresses("leader-coordinator"))?;
    let first = election.leader_after(0).await?;
    let _successor = election.enter(&plane.addresses("leader-coordinator"))?;
    sleep(Duration::from_secs(4) + STAGGER * trial).await;
    let struck = slipway_election::now();
    leader.signal(signal)?;
    Ok(election.leader_after(first.token).await?.from - struck)
}

/// From the signal until the Lease names the successor.
async fn scheduler_failover(plane: &Plane, signal: Signal, trial: u32) -> anyhow::Result<Duration> {
    let name = format!("theirs-{}-{trial}", signal as i32);
    let leader = scheduler::start(plane, &name, &[])?;
    let first = eventually(60, async || scheduler::holder(plane, &name).await).await?;
    let _successor = scheduler::start(plane, &name, &[])?;
    sleep(Duration::from_secs(10) + STAGGER * trial).await;
    let mut changes = pin!(changes(plane, &name).await?);
    let struck = Instant::now();
    kill(Pid::from_raw(leader.id().context("it has exited")?.cast_signed()), signal)?;
    while let Some(lease) = changes.next().await {
        if lease
            .spec
            .and_then(|spec| spec.holder_identity)
            .is_some_and(|holder| !holder.is_empty() && holder != first)
        {
            return Ok(struck.elapsed());
        }
    }
    anyhow::bail!("kube-scheduler did not fail over")
}

/// Each write to a Lease, for a minute.
async fn changes(
    plane: &Plane,
    name: &str,
) -> anyhow::Result<impl futures::Stream<Item = Lease> + use<>> {
    let params = WatchParams::default()
        .fields(&format!("metadata.name={name}"))
        .timeout(WRITE_WINDOW_SECONDS);
    let leases = Api::<Lease>::namespaced(plane.kube.clone(), "default");
    let version = leases.get(name).await?.metadata.resource_version.unwrap_or_default();
    let events = leases.watch(&params, &version).await?;
    Ok(events.filter_map(async |event| match event {
        Ok(kube::api::WatchEvent::Modified(lease)) => Some(lease),
        _ => None,
    }))
}

/// With a leader and one standby.
async fn writes(plane: &Plane) -> anyhow::Result<Figure> {
    let (election, coordinators) =
        (Election::open(plane, "ours").await?, plane.addresses("leader-coordinator"));
    let _ours = (election.enter(&coordinators)?, election.enter(&coordinators)?);
    let _theirs =
        (scheduler::start(plane, "theirs", &[])?, scheduler::start(plane, "theirs", &[])?);
    eventually(60, async || scheduler::holder(plane, "theirs").await).await?;
    let per_minute = async |name| {
        let times: Vec<_> = changes(plane, name).await?.map(|_| Instant::now()).collect().await;
        ensure!(times.len() > 10, "{name} is hardly renewed");
        anyhow::Ok(
            (times.len() - 1) as f64 * 60.0 / (times[times.len() - 1] - times[0]).as_secs_f64(),
        )
    };
    let (ours, theirs) = tokio::try_join!(per_minute("ours"), per_minute("theirs"))?;
    Ok(Figure::new("API writes of one election", "1/min", ours).beside(theirs).at_most(theirs))
}

async fn crowd(plane: &Plane) -> anyhow::Result<Vec<Figure>> {
    let lease = |number| {
        format!(
            "---\n{{apiVersion: coordination.k8s.io/v1, kind: Lease, metadata: {{name: crowd-{number}}}}}\n"
        )
    };
    for number in 0..CROWD {
        plane.apply(Some("default"), &lease(number)).await?;
    }
    let dialer = plane.dialer("leader-coordinator").await?;
    let usage = || {
        let [first, second] =
            [0, 1].map(|replica| plane.process(&format!("leader-coordinator-{replica}")).usage());
        first.and_then(|first| {
            second.map(|second| (first.cpu + second.cpu, first.mebibytes + second.mebibytes))
        })
    };

    let start = Instant::now();
    let win = |number| {
        Campaign::enter(&dialer, "default", &format!("crowd-{number}"), "bench").win(|_| ())
    };
    let terms = try_join_all((0..CROWD).map(win)).await.map_err(anyhow::Error::msg)?;
    let (elected, (cpu_before, _)) = (start.elapsed(), usage()?);
    sleep(CROWD_HELD).await;
    let (cpu, memory) = usage()?;
    let lost = terms.iter().filter(|term| !term.mandate().is_current()).count();
    let start = Instant::now();
    futures::future::join_all(terms.into_iter().map(|term| term.lead(async {}))).await;
    Ok(vec![
        Figure::new("1,000 elections at once: until all are won", "s", elected.as_secs_f64()),
        Figure::new(
            "1,000 elections at once: until all have resigned",
            "s",
            start.elapsed().as_secs_f64(),
        ),
        Figure::new("1,000 elections at once: terms lost in 30 s", "terms", lost as f64),
        Figure::new(
            "1,000 elections at once: both coordinators' CPU",
            "cores",
            (cpu - cpu_before).div_duration_f64(CROWD_HELD),
        ),
        Figure::new("1,000 elections at once: both coordinators' memory", "MiB", memory),
    ])
}

async fn saturated(plane: &Plane) -> anyhow::Result<Figure> {
    static BUSY: AtomicBool = AtomicBool::new(true);
    let open = async |number| Election::open(plane, &format!("busy-{number}")).await;
    let (elections, mut copies) = (try_join_all((0..10).map(open)).await?, Vec::new());
    for election in elections.iter().chain(&elections) {
        copies.push(election.enter(&plane.addresses("leader-coordinator"))?);
        election.leader_after(0).await?;
    }
    for _ in 0..2 * thread::available_parallelism()?.get() {
        thread::spawn(|| {
            while BUSY.load(Relaxed) {
                std::hint::spin_loop()
            }
        });
    }
    sleep(SATURATION).await;
    BUSY.store(false, Relaxed);
    let now = slipway_election::now();
    let lost = elections.iter().flat_map(Election::terms).filter(|term| term.until < now).count();
    Ok(Figure::new("terms lost of 10, in 10 minutes with all cores busy", "terms", lost as f64)
        .at_most(0.0))
}
