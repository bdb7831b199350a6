//! Five Machines race for each init lock, through three replicas that are killed and paused.

use std::{
    convert::Infallible,
    time::{Duration, Instant},
};

use anyhow::{Context, Result, bail, ensure};
use futures::{StreamExt, TryStreamExt, future::try_join_all, stream};
use nix::sys::signal::Signal::{SIGCONT, SIGSTOP};
use parking_lot::Mutex;
use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde_json::json;
use slipway_peer::Peer;
use slipway_proto::lock::{Holder, Refusal, lock_service_client::LockServiceClient};
use testbed::{Bed, Options, Plane, Workload};
use tokio::time::{sleep, timeout};

use crate::contest::Contest;

const MACHINES: usize = 5;
const REPLICAS: u16 = 3;
const AT_ONCE: usize = 4;
/// A commit reads all the Machines of its namespace, which must fit into `CALL_PATIENCE`.
const PER_NAMESPACE: u64 = 10;
/// Shorter than most pauses, so that calls are abandoned and their writes land late.
const CALL_PATIENCE: Duration = Duration::from_millis(700);
const RACE_PATIENCE: Duration = Duration::from_secs(120);

/// What happened to the Machine of that number.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Event {
    GotInitData(usize),
    /// Its host is gone. The Machine is deleted after this.
    Died(usize),
    Founded(usize),
    ToldToJoin(usize),
}

#[derive(Debug, Default)]
struct Tally {
    kills: usize,
    pauses: usize,
    failed_calls: usize,
    holders_died: usize,
}

pub async fn race(races: u64, seed: u64) -> Result<()> {
    let bed =
        Bed::up("races", Options { simulated: true, replicas: Some(REPLICAS), openstack: false })
            .await?;
    let dialer = bed.dialer("lock-service").await?;
    let namespaces = (0..races.div_ceil(PER_NAMESPACE)).map(|number| format!("races-{number}"));
    let workloads: Vec<_> = stream::iter(namespaces)
        .then(async |it| Workload::new(&bed, &it).await)
        .try_collect()
        .await?;
    let replicas: Vec<_> = (0..REPLICAS).map(|number| dialer.replica(number.into())).collect();
    let (tally, start) = (Mutex::<Tally>::default(), Instant::now());
    let one = async |number: u64| {
        let workload = &workloads[(number / PER_NAMESPACE) as usize];
        let contest = Contest::new(workload, dialer.any(), &format!("race-{number}"));
        let race = Race { contest, replicas: &replicas, tally: &tally, history: Mutex::default() };
        let finished = timeout(RACE_PATIENCE, race.run(seed.wrapping_mul(races) ^ number)).await;
        let history = race.history.lock();
        let outcome =
            finished.context("it did not finish").flatten().and_then(|()| judge(&history));
        outcome.with_context(|| format!("race {number} of --seed {seed}: {history:?}"))
    };
    tokio::select! {
        raced = stream::iter(0..races).map(one).buffer_unordered(AT_ONCE).try_collect::<()>() => raced?,
        Err(error) = harass(&bed, seed, &tally) => return Err(error),
    }
    let tally = tally.lock();
    ensure!(tally.kills.min(tally.pauses).min(tally.failed_calls) > 0, "too few faults: {tally:?}");
    println!("{races} races in {:.0?}, each with one init, under {tally:?}", start.elapsed());
    Ok(())
}

/// P1, and that the race came to its end.
fn judge(history: &[Event]) -> Result<()> {
    let mut holder = None;
    for &event in history {
        match (event, holder) {
            (Event::GotInitData(machine), None) => holder = Some(machine),
            (Event::GotInitData(machine), Some(other)) if machine != other => {
                bail!("P1: Machine {machine} got init data while {other} had it")
            }
            (Event::Died(machine), Some(other)) if machine == other => holder = None,
            (Event::ToldToJoin(machine), None) => bail!("Machine {machine} has nothing to join"),
            _ => {}
        }
    }
    let founders = history.iter().filter(|event| matches!(event, Event::Founded(_)));
    ensure!(founders.count() == 1, "there is not exactly one founder");
    Ok(())
}

struct Race<'a> {
    contest: Contest,
    replicas: &'a [Peer],
    tally: &'a Mutex<Tally>,
    history: Mutex<Vec<Event>>,
}

impl Race<'_> {
    async fn run(&self, seed: u64) -> Result<()> {
        self.contest.create_cluster(json!({})).await?;
        let names: Vec<_> =
            (0..MACHINES).map(|n| format!("{}-{n}", self.contest.cluster)).collect();
        let machines =
            try_join_all(names.iter().map(|name| self.contest.create_machine(name))).await?;
        let mut rng = StdRng::seed_from_u64(seed);
        let contend = |(number, machine)| self.contend(number, machine, StdRng::from_rng(&mut rng));
        try_join_all(machines.iter().enumerate().map(contend)).await.map(drop)
    }

    async fn contend(&self, number: usize, machine: &Holder, mut rng: StdRng) -> Result<()> {
        let note = |event: fn(usize) -> Event| self.history.lock().push(event(number));
        let token = loop {
            let (lock, refusal) = if rng.random() {
                let answer = self.call(&mut rng, async |it| it.acquire(machine).await).await;
                (answer.lock, answer.refusal)
            } else {
                let last = async |it: &Contest| {
                    it.wait(machine).await?.try_fold(None, async |_, new| Ok(Some(new))).await
                };
                let Some(Some(answer)) = self.attempt(&mut rng, last).await else { continue };
                (answer.lock, answer.refusal)
            };
            if refusal == i32::from(Refusal::Initialized) {
                note(Event::ToldToJoin);
                return Ok(());
            }
            // Losers act as if they had won, with the winner's token.
            let token = lock.unwrap_or_default().token;
            if rng.random_bool(0.3) {
                self.attempt(&mut rng, async |it| it.release(machine, token).await).await;
            }
            if self.call(&mut rng, async |it| it.commit(machine, token).await).await.committed {
                break token;
            }
        };
        note(Event::GotInitData);
        sleep(Duration::from_millis(rng.random_range(0..100))).await;
        // Machine 0 never dies, so that one is left.
        if number > 0 && rng.random_bool(0.4) {
            if rng.random() {
                self.call(&mut rng, async |it| it.revoke(machine).await).await;
            }
            note(Event::Died);
            self.tally.lock().holders_died += 1;
            return self.contest.delete_machine(machine).await;
        }
        let marked = self.call(&mut rng, async |it| it.mark(token).await).await;
        ensure!(marked.refusal == 0, "the holder was refused: {marked:?}");
        note(Event::Founded);
        Ok(())
    }

    async fn call<T>(
        &self,
        rng: &mut StdRng,
        call: impl AsyncFn(&Contest) -> tonic::Result<T>,
    ) -> T {
        loop {
            if let Some(answer) = self.attempt(rng, &call).await {
                return answer;
            }
        }
    }

    async fn attempt<T>(
        &self,
        rng: &mut StdRng,
        call: impl AsyncFn(&Contest) -> tonic::Result<T>,
    ) -> Option<T> {
        let mut contest = self.contest.clone();
        let replica = &self.replicas[rng.random_range(0..self.replicas.len())];
        contest.client = LockServiceClient::new(replica.clone());
        let answer = timeout(CALL_PATIENCE, call(&contest)).await.ok().and_then(Result::ok);
        if answer.is_none() {
            self.tally.lock().failed_calls += 1;
            sleep(Duration::from_millis(10)).await;
        }
        answer
    }
}

async fn harass(plane: &Plane, seed: u64, tally: &Mutex<Tally>) -> Result<Infallible> {
    let mut rng = StdRng::seed_from_u64(seed);
    loop {
        let [killed, paused] = [(); 2].map(|()| rng.random_range(0..REPLICAS));
        sleep(Duration::from_millis(rng.random_range(0..500))).await;
        plane.process(&format!("lock-service-{killed}")).kill().await?;
        tally.lock().kills += 1;
        plane.start_daemon("lock-service", killed).await?;

        sleep(Duration::from_millis(rng.random_range(0..500))).await;
        let process = plane.process(&format!("lock-service-{paused}"));
        process.signal(SIGSTOP)?;
        tally.lock().pauses += 1;
        sleep(Duration::from_millis(rng.random_range(100..2000))).await;
        process.signal(SIGCONT)?;
    }
}

#[cfg(test)]
mod tests {
    use super::{Event::*, *};

    #[test]
    fn a_second_init_and_a_race_without_an_end_are_noticed() {
        judge(&[GotInitData(1), Died(1), GotInitData(2), ToldToJoin(0), Founded(2)]).unwrap();
        judge(&[GotInitData(1), GotInitData(2), Died(1), Founded(2)]).unwrap_err();
        judge(&[GotInitData(1), Founded(1), GotInitData(2)]).unwrap_err();
        judge(&[ToldToJoin(0), GotInitData(1), Founded(1)]).unwrap_err();
        judge(&[GotInitData(1)]).unwrap_err();
    }
}
