//! Checks every interleaving of a small election, with the real `Candidacy` and `Tenure`.
//!
//! One client suffers all the faults, through two connections to two replicas. A message or a write
//! that is never delivered is lost, and a process that is never scheduled has paused or crashed.
//! Its rival suffers none and acts at the first possible moment, which is the worst case for it.

use std::time::Duration;

use slipway_election_rules::{
    Grant, Timings,
    candidacy::{Candidacy, Entry, Holder, Lease, Next, Write},
    tenure::{DRIFT_MARGIN, Tenure},
};
use stateright::{Checker, Model, Property};

const TICK: Duration = Duration::from_millis(1000);
/// The clients' clocks are 4% slower than the replicas'.
const SLOW_TICK: Duration = Duration::from_millis(960);

/// In ticks, a session's timeout and then a Lease's renew deadline and duration. In the first, the
/// session ends a term; in the second, the Lease does.
const SETTINGS: [[u32; 3]; 2] = [[2, 3, 4], [3, 2, 3]];
const RETRY_PERIOD: Duration = Duration::from_millis(900);

const TICKS: u32 = 4;
const HEARTBEATS: u8 = 2;
const WRITES: u8 = 3;
/// Of these together: a lost reply, a stream that is seen to break, a deleted Lease, a resignation.
const MISHAPS: u8 = 1;
/// Connections 0 and 1 are the victim's.
const RIVAL: usize = 2;

const NO_OVERLAP: &str = "no two clients are within their deadlines at once";

/// A rule that the surroundings of the real code break on purpose.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Broken {
    Nothing,
    NoDriftMargin,
    DeadlineCountsFromArrival,
    GrantOutlastsTheLease,
    NoCompareAndSwap,
    AcknowledgesBeforeAttaching,
    PlaceholderHasNoHolder,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Held {
    Nobody,
    Placeholder,
    By { connection: usize, token: u64 },
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct Connection {
    /// Until the replica has got it.
    join: Option<Entry>,
    session: Option<Candidacy>,
    heartbeat: Option<u64>,
    answering: u64,
    answer: Option<(u64, Grant)>,
    /// With the time at which it was sent, and its result once it has landed.
    write: Option<(Write, Duration, Option<Option<Lease>>)>,
    /// A write that its sender has given up on, and that may land yet.
    stray: Option<Write>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
struct World {
    settings: [u32; 3],
    ticks: u32,
    version: u64,
    lease: Option<Held>,
    connections: [Connection; 3],
    victim: Tenure,
    rival: Tenure,
    /// A version of the Lease: before the first write to it, or just after.
    rival_enters_at: u64,
    current: usize,
    resigned: bool,
    resumed: bool,
    heartbeats: u8,
    writes: u8,
    mishaps: u8,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Action {
    Tick,
    SendHeartbeat,
    Reconnect,
    Resign,
    DeleteLease,
    /// The rest are on one of the victim's connections.
    Arrive(usize),
    Answer(usize),
    /// The replica sees the Lease as it is, and sends a write if one is due.
    Look(usize),
    SendWrite(usize),
    Land(usize),
    Reply(usize),
    LoseReply(usize),
    LandStray(usize),
    Break(usize),
}

fn session(settings: [u32; 3], entry: Entry, now: Duration) -> Candidacy {
    let [timeout, renew_deadline, lease_duration] = settings.map(|ticks| TICK * ticks);
    Candidacy::new(
        Timings { retry_period: RETRY_PERIOD, renew_deadline, lease_duration },
        timeout,
        entry,
        now,
    )
}

impl World {
    fn replica_time(&self) -> Duration {
        TICK * self.ticks
    }

    fn client_time(&self) -> Duration {
        SLOW_TICK * self.ticks
    }

    fn leads(&self, tenure: &Tenure) -> bool {
        self.client_time() < tenure.deadline()
    }

    fn victim_acts(&self) -> bool {
        self.leads(&self.victim) && !self.resigned
    }

    fn view(&self, viewer: usize) -> Option<Lease> {
        let holder = match self.lease? {
            Held::Nobody => Holder::Nobody,
            Held::By { connection, token } if connection == viewer => Holder::Us { token },
            Held::By { connection: 0, token } if viewer == 1 => Holder::Earlier { token },
            Held::By { connection: 1, .. } if viewer == 0 => Holder::Later,
            Held::By { .. } | Held::Placeholder => Holder::Other,
        };
        Some(Lease { version: self.version, holder, duration: None })
    }

    fn store(&mut self, held: Option<Held>) {
        (self.version, self.lease) = (self.version + 1, held);
    }

    fn land(&mut self, write: Write, connection: usize, broken: Broken) -> Option<Lease> {
        let (from, held) = match write {
            Write::Placeholder if broken == Broken::PlaceholderHasNoHolder => (None, Held::Nobody),
            Write::Placeholder => (None, Held::Placeholder),
            Write::Take { version } => (version, Held::By { connection, token: self.version + 1 }),
            Write::Renew { version, token } => (Some(version), Held::By { connection, token }),
            Write::Release { version } => (Some(version), Held::Nobody),
        };
        (from == self.lease.map(|_| self.version) || broken == Broken::NoCompareAndSwap)
            .then(|| self.store(Some(held)))?;
        self.view(connection)
    }

    /// The rival does all that it can, without delay or loss.
    fn run_rival(&mut self, broken: Broken) {
        let now = self.replica_time();
        let newcomer = || {
            (self.version >= self.rival_enters_at)
                .then(|| session(self.settings, Entry::Contest, now))
        };
        let Some(mut session) = self.connections[RIVAL].session.clone().or_else(newcomer) else {
            return;
        };
        session.heartbeat(now);
        session.observe(self.view(RIVAL), now);
        while session.grant().is_none()
            && let Next::Write(write) = session.next(now)
            && let Some(lease) = self.land(write, RIVAL, broken)
        {
            session.written(write, now, lease, now);
        }
        if self.rival.token().is_none() && session.grant().is_some() {
            let sequence = self.rival.heartbeat(self.client_time());
            self.rival.acknowledged(sequence, session.grant(), self.client_time());
        }
        self.connections[RIVAL].session = Some(session);
    }

    /// None if the action is not possible now.
    fn apply(&mut self, action: Action, broken: Broken) -> Option<()> {
        let (now, client_now) = (self.replica_time(), self.client_time());
        let spend = |used: &mut u8, budget| (*used < budget).then(|| *used += 1);
        let is_running = !self.resigned && (self.victim.token().is_none() || self.victim_acts());
        match action {
            Action::Tick => self.ticks = Some(self.ticks + 1).filter(|&ticks| ticks <= TICKS)?,
            Action::SendHeartbeat if is_running => {
                spend(&mut self.heartbeats, HEARTBEATS)?;
                self.connections[self.current].heartbeat = Some(self.victim.heartbeat(client_now));
            }
            Action::Reconnect if is_running && self.current == 0 => {
                self.victim.reconnect();
                (self.current, self.connections[0].answer) = (1, None);
                self.connections[1].join =
                    Some(if self.victim_acts() { Entry::Resume } else { Entry::Contest });
            }
            Action::Resign if self.victim_acts() => {
                spend(&mut self.mishaps, MISHAPS)?;
                self.resigned = true;
                if matches!(self.lease, Some(Held::By { token, .. }) if Some(token) == self.victim.token())
                {
                    self.store(Some(Held::Nobody));
                }
            }
            Action::DeleteLease => spend(&mut self.mishaps, MISHAPS).map(|()| self.store(None))?,
            Action::Arrive(index) => {
                let inherited = self.connections[0].session.as_ref().and_then(Candidacy::grant);
                let it = &mut self.connections[index];
                it.answering = it.heartbeat.take()?;
                it.session = it
                    .session
                    .take()
                    .or(it.join.take().map(|entry| session(self.settings, entry, now)));
                it.session.as_mut()?.heartbeat(now);
                let early = inherited
                    .filter(|_| index == 1 && broken == Broken::AcknowledgesBeforeAttaching);
                self.acknowledge(index, early);
            }
            Action::Answer(index) => {
                let (mut sequence, mut grant) = self.connections[index].answer.take()?;
                match broken {
                    Broken::NoDriftMargin => {
                        grant.valid_for = grant.valid_for.div_f64(DRIFT_MARGIN)
                    }
                    Broken::DeadlineCountsFromArrival => {
                        sequence = self.victim.heartbeat(client_now)
                    }
                    Broken::GrantOutlastsTheLease => grant.valid_for = TICK * self.settings[0],
                    _ => {}
                }
                let before = self.victim.deadline();
                self.victim.acknowledged(sequence, Some(grant), client_now);
                self.resumed |= index == 1 && !before.is_zero() && self.victim.deadline() > before;
            }
            Action::Look(index) => {
                let lease = self.view(index);
                self.connections[index].session.as_mut()?.observe(lease, now);
                let mut writing = self.clone();
                if writing.apply(Action::SendWrite(index), broken).is_some() {
                    *self = writing;
                }
            }
            Action::SendWrite(index) => {
                let it = Some(&mut self.connections[index]).filter(|it| it.write.is_none())?;
                let Next::Write(write) = it.session.as_mut()?.next(now) else { return None };
                it.write = Some((write, now, None));
                spend(&mut self.writes, WRITES)?;
            }
            Action::Land(index) => {
                let (write, sent, None) = self.connections[index].write? else { return None };
                self.connections[index].write =
                    Some((write, sent, Some(self.land(write, index, broken))));
            }
            Action::Reply(index) => {
                let (write, sent, Some(result)) = self.connections[index].write.take()? else {
                    return None;
                };
                let session = self.connections[index].session.as_mut()?;
                match result {
                    Some(lease) => session.written(write, sent, lease, now),
                    None => session.write_failed(now),
                }
                self.acknowledge(index, None);
            }
            Action::LoseReply(index) => {
                spend(&mut self.mishaps, MISHAPS)?;
                let it = &mut self.connections[index];
                let (write, _, None) = it.write.take()? else { return None };
                it.stray = Some(write);
                it.session.as_mut()?.write_failed(now);
            }
            Action::LandStray(index) => {
                let write = self.connections[index].stray.take()?;
                self.land(write, index, broken);
            }
            Action::Break(index) => {
                spend(&mut self.mishaps, MISHAPS)?;
                self.connections[index].session.as_mut()?.disconnected();
            }
            _ => return None,
        }
        Some(())
    }

    /// Merges states that differ only in what can no longer have any effect.
    fn forget_the_spent(&mut self) {
        let now = self.replica_time();
        for it in &mut self.connections[..RIVAL] {
            let is_over = it.write.is_none()
                && it.session.clone().is_some_and(|mut session| session.next(now) == Next::Finish);
            if is_over {
                *it = Connection { stray: it.stray, answer: it.answer, ..Connection::default() };
            }
        }
    }

    fn acknowledge(&mut self, index: usize, otherwise: Option<Grant>) {
        let it = &mut self.connections[index];
        if let Some(grant) = it
            .session
            .as_ref()
            .and_then(Candidacy::grant)
            .or(otherwise)
            .filter(|_| index == self.current)
        {
            it.answer = Some((it.answering, grant));
        }
    }
}

impl Model for Broken {
    type State = World;
    type Action = Action;

    fn init_states(&self) -> Vec<World> {
        let mut world = World { lease: Some(Held::Nobody), ..World::default() };
        world.connections[0].join = Some(Entry::Contest);
        let variants = |settings| {
            [0, 1].map(|rival_enters_at| World { settings, rival_enters_at, ..world.clone() })
        };
        SETTINGS.map(variants).concat()
    }

    fn actions(&self, _: &World, actions: &mut Vec<Action>) {
        use Action::*;
        actions.extend([Tick, SendHeartbeat, Reconnect, Resign, DeleteLease]);
        let each = [Arrive, Answer, Look, SendWrite, Land, Reply, LoseReply, LandStray, Break];
        actions.extend(each.into_iter().flat_map(|action| [action(0), action(1)]));
    }

    fn next_state(&self, world: &World, action: Action) -> Option<World> {
        let mut next = world.clone();
        next.apply(action, *self)?;
        next.run_rival(*self);
        next.forget_the_spent();
        (next != *world).then_some(next)
    }

    /// The rival's term is followed only until its first deadline.
    fn within_boundary(&self, world: &World) -> bool {
        world.rival.token().is_none() || world.leads(&world.rival)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        let safety = Property::always(NO_OVERLAP, |_, world: &World| {
            !(world.victim_acts() && world.leads(&world.rival))
        });
        if *self != Broken::Nothing {
            return vec![safety];
        }
        vec![
            safety,
            Property::always("a later term has a greater token", |_, world: &World| {
                world
                    .victim
                    .token()
                    .zip(world.rival.token())
                    .is_none_or(|(victim, rival)| (victim < rival) != world.victim_acts())
            }),
            Property::sometimes("a term moves to another replica", |_, world: &World| {
                world.resumed
            }),
            Property::sometimes("the rival succeeds the victim", |_, world: &World| {
                world.victim.token().is_some() && world.rival.token().is_some()
            }),
        ]
    }
}

#[test]
fn no_two_terms_overlap() {
    let checker = Broken::Nothing.checker().threads(2).spawn_dfs().join();
    println!("{} states", checker.unique_state_count());
    checker.assert_properties();
}

#[test]
fn each_broken_rule_is_caught() {
    use Broken::*;
    for broken in [
        NoDriftMargin,
        DeadlineCountsFromArrival,
        GrantOutlastsTheLease,
        NoCompareAndSwap,
        AcknowledgesBeforeAttaching,
        PlaceholderHasNoHolder,
    ] {
        let overlap = broken.checker().spawn_dfs().join().assert_any_discovery(NO_OVERLAP);
        println!("{broken:?}: {:?}", overlap.into_actions());
    }
}
