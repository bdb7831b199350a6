//! Elections among real processes, while their leaders, connections, coordinators and API server
//! fail.

use std::{
    collections::BTreeMap,
    convert::Infallible,
    time::{Duration, Instant},
};

use anyhow::Context;
use faults::Wire;
use futures::future::{select_all, try_join_all};
use nix::sys::signal::Signal::*;
use parking_lot::Mutex;
use rand::{RngExt, SeedableRng, rngs::StdRng, seq::SliceRandom};
use testbed::{Bed, Options, Plane};
use tokio::time::sleep;

use crate::singletons::{Election, Singleton, no_overlap};

const ELECTIONS: u64 = 12;
const COPIES: usize = 3;
const COORDINATORS: u16 = 2;
/// Longer than a session, so that a leader who is out of touch for this long loses its term.
const ABSENCE: Duration = Duration::from_secs(4);

const ON_LEADERS: [Fault; 6] = {
    use Fault::*;
    [
        LeaderKilled,
        LeaderTerminated,
        LeaderPaused,
        ConnectionCut,
        ConnectionSilenced,
        LeaderPartitioned,
    ]
};
const ON_SERVERS: [Fault; 4] = [
    Fault::CoordinatorKilled,
    Fault::CoordinatorPaused,
    Fault::ShortApiOutage,
    Fault::LongApiOutage,
];

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Fault {
    LeaderKilled,
    LeaderTerminated,
    LeaderPaused,
    ConnectionCut,
    ConnectionSilenced,
    LeaderPartitioned,
    CoordinatorKilled,
    CoordinatorPaused,
    ShortApiOutage,
    /// Past the renew deadline.
    LongApiOutage,
}

type Tally = Mutex<BTreeMap<Fault, usize>>;

/// Goes on until there have been that many handovers and each fault has struck, and checks the
/// history.
pub async fn soak(handovers: usize, seed: u64) -> anyhow::Result<()> {
    let bed = Bed::up(
        "soak",
        Options { simulated: true, replicas: Some(COORDINATORS), openstack: false },
    )
    .await?;
    let open = async |number| Election::open(&bed, &format!("election-{number}")).await;
    let (elections, tally, start) =
        (try_join_all((0..ELECTIONS).map(open)).await?, Tally::default(), Instant::now());
    let count =
        || elections.iter().map(|election| election.terms().len().saturating_sub(1)).sum::<usize>();
    let enough = async {
        while count() < handovers || tally.lock().len() < ON_LEADERS.len() + ON_SERVERS.len() {
            sleep(Duration::from_millis(200)).await;
        }
    };
    let lanes = (1..).zip(&elections).map(|(lane, election)| {
        Box::pin(harass_leaders(&bed, election, seed.wrapping_add(lane), &tally))
    });
    tokio::select! {
        () = enough => {}
        (Err(error), ..) = select_all(lanes) => return Err(error),
        Err(error) = harass_servers(&bed, seed, &tally) => return Err(error),
    }
    for election in &elections {
        no_overlap(&election.terms())
            .with_context(|| format!("{} (--seed {seed})", election.name))?;
    }
    println!(
        "{} handovers in {:.0?} with no overlap, under {:?}",
        count(),
        start.elapsed(),
        tally.lock()
    );
    Ok(())
}

/// Each round has every fault once, in another order.
fn rounds<const N: usize>(mut faults: [Fault; N], seed: u64) -> impl Iterator<Item = (Fault, f64)> {
    let mut rng = StdRng::seed_from_u64(seed);
    let round = move || {
        faults.shuffle(&mut rng);
        faults.map(|fault| (fault, rng.random()))
    };
    std::iter::repeat_with(round).flatten()
}

async fn harass_leaders(
    plane: &Plane,
    election: &Election,
    seed: u64,
    tally: &Tally,
) -> anyhow::Result<Infallible> {
    let enter = |wires: &[Wire]| {
        election
            .enter(&wires.iter().map(|wire| wire.address.to_string()).collect::<Vec<_>>().join(","))
    };
    let mut copies: Vec<(Singleton, Vec<Wire>)> = Vec::new();
    for _ in 0..COPIES {
        let wire = async |address: &str| anyhow::Ok(Wire::to(address.parse()?).await?);
        let wires =
            try_join_all(plane.addresses("leader-coordinator").split(',').map(wire)).await?;
        copies.push((enter(&wires)?, wires));
    }
    let (mut faults, mut ended) = (rounds(ON_LEADERS, seed), 0);
    loop {
        let (fault, chance) = faults.next().expect("rounds have no end");
        let term = election.leader_after(ended).await?;
        sleep(Duration::from_secs_f64(chance)).await;
        let (leader, wires) = copies
            .iter_mut()
            .find(|(copy, _)| copy.pid == term.process)
            .context("a copy that was ended leads")?;
        match fault {
            Fault::ConnectionCut => wires.iter().for_each(Wire::cut),
            Fault::ConnectionSilenced => wires.iter().for_each(Wire::silence),
            Fault::LeaderPartitioned => {
                wires.iter().for_each(|wire| wire.block(true));
                wires.iter().for_each(Wire::silence);
                sleep(ABSENCE).await;
                wires.iter().for_each(|wire| wire.block(false));
            }
            Fault::LeaderPaused => {
                leader.signal(SIGSTOP)?;
                sleep(ABSENCE).await;
                leader.signal(SIGCONT)?;
            }
            _ => {
                leader.signal(if fault == Fault::LeaderKilled { SIGKILL } else { SIGTERM })?;
                sleep(Duration::from_millis(300)).await;
                *leader = enter(wires)?;
                // It may have lost its term and won another since it was picked.
                ended = election
                    .terms()
                    .iter()
                    .filter(|it| it.process == term.process)
                    .map(|it| it.token)
                    .max()
                    .unwrap_or(ended);
            }
        }
        *tally.lock().entry(fault).or_default() += 1;
    }
}

async fn harass_servers(plane: &Plane, seed: u64, tally: &Tally) -> anyhow::Result<Infallible> {
    let mut faults = rounds(ON_SERVERS, seed);
    loop {
        let (fault, chance) = faults.next().expect("rounds have no end");
        sleep(Duration::from_secs_f64(5.0 + 10.0 * chance)).await;
        let replica = (chance * 1000.0) as u16 % COORDINATORS;
        let coordinator = plane.process(&format!("leader-coordinator-{replica}"));
        let pause = async |process: testbed::Process, time| {
            process.signal(SIGSTOP)?;
            sleep(time).await;
            process.signal(SIGCONT)
        };
        match fault {
            Fault::CoordinatorKilled => {
                coordinator.kill().await?;
                plane.start_daemon("leader-coordinator", replica).await?;
            }
            Fault::CoordinatorPaused => pause(coordinator, ABSENCE).await?,
            Fault::ShortApiOutage => pause(plane.process("kube-apiserver"), ABSENCE).await?,
            _ => pause(plane.process("kube-apiserver"), 3 * ABSENCE).await?,
        }
        *tally.lock().entry(fault).or_default() += 1;
    }
}
