//! Checks the real rules against three Machines and two replicas, in every order of their steps.
//!
//! Callers remember nothing and may act on any cache, however stale: every Machine that has ever
//! existed may make any call with any token at any time. That covers lost replies and repeats. A
//! replica may be killed or stand still between any two of its reads and writes, which covers late
//! writes. One simplification: a call reads all its Machines at one instant.

mod replica;
mod system;

use slipway_lock_rules::Recorded;
use stateright::{Checker, Model, Property};

use crate::system::*;

const GRANTS: u8 = 2;

const ONE_INIT: &str =
    "one machine that may be running has init data, and no other once initialized";
const FOUNDED: &str = "the machine that is marked has run init, and remediation spares it";

/// A rule that is left out, to show that the check would notice.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Broken {
    Nothing,
    AnyoneReleases,
    IssuedExpires,
    IdentityByNameAlone,
    AbsenceAfterARestoreCounts,
    MarkNamesNoGrant,
    RemediationDoesNotRevoke,
    NoCompareAndSwap,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    Serve(Ask),
    Read(usize, usize),
    ReadMachines { replica: usize, ask: Ask, stale_list: bool },
    Write(usize),
    Kill(usize),
    HandOutData(usize),
    RunInit(usize),
    ReadToken,
    Probe,
    DeleteForRemediation,
    DeleteRevoked(usize),
    Finalize(usize),
    ReuseName,
    Return(usize),
    Mishap(Mishap),
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Mishap {
    Delete(usize),
    Remediate(usize),
    Restore,
    Expire,
    LoseConfigMap,
}

impl System {
    fn who(&self, slot: usize) -> Who {
        (slot as u8, self.stored.restores)
    }

    fn asks(&self) -> Vec<Ask> {
        let mut asks = Vec::new();
        for slot in (0..NAMES.len()).filter(|&slot| self.hosts[slot].life != Life::Unborn) {
            let who = self.who(slot);
            asks.push(Ask::Acquire(who));
            asks.extend(
                (1..=self.grants).flat_map(|n| [Ask::Commit(who, n), Ask::Release(who, n)]),
            );
        }
        asks.extend(
            self.probe.filter(|&(_, answered)| answered).map(|(token, _)| Ask::Mark(token)),
        );
        asks.extend(self.remediation.map(|it| Ask::Revoke(self.who(it.slot.into()))));
        asks.extend(self.truthful_break());
        asks
    }

    /// The operator steps in for a holder that is dead, and that a restore will not bring back.
    fn truthful_break(&self) -> Option<Ask> {
        let (_, who, token, restores) = self.stored.record?;
        let is_dead = self.hosts[usize::from(who.0)].life == Life::Gone;
        (is_dead && restores != self.stored.restores).then_some(Ask::Break(who, token))
    }

    fn revoked(&self) -> Option<usize> {
        let ((slot, _), _) = self.stored.holder().filter(|_| self.stored.is(Recorded::Revoked))?;
        Some(slot.into()).filter(|&slot: &usize| self.is_live(slot))
    }

    fn is_live(&self, slot: usize) -> bool {
        self.hosts[slot].exists() && self.hosts[slot].life == Life::Live
    }

    fn founder(&self) -> Option<usize> {
        let holder = self.stored.holder().filter(|_| self.stored.is(Recorded::Initialized));
        holder.map(|((slot, _), _)| slot.into())
    }

    fn suffer(&mut self, mishap: Mishap) {
        self.mishaps += 1;
        match mishap {
            Mishap::Delete(slot) => self.hosts[slot].life = Life::Deleting,
            Mishap::Remediate(slot) => {
                let version = (self.hosts[slot].has_data, self.stored.restores);
                self.remediation = Some(Remediation { slot: slot as u8, version, cleared: false });
            }
            Mishap::Restore => {
                self.stored.restores += 1;
                self.hosts.iter_mut().for_each(|host| host.away |= host.exists());
                self.outdate(CLUSTER);
                self.outdate(CONFIG_MAP);
            }
            Mishap::Expire => self.stored.claim.iter_mut().for_each(|claim| claim.2 = true),
            Mishap::LoseConfigMap => {
                self.stored.claim = None;
                self.outdate(CONFIG_MAP);
            }
        }
    }

    /// Whether the cluster comes about if faults stop here, and every party then does its work.
    fn recovers(mut self) -> bool {
        self.calls = Default::default();
        self.hosts.iter_mut().for_each(|host| host.away = false);
        for _round in 0..3 {
            self.truthful_break().into_iter().for_each(|ask| self.serve(Broken::Nothing, ask));
            let revoked = self.revoked();
            for (slot, host) in self.hosts.iter_mut().enumerate() {
                if host.life == Life::Deleting || revoked == Some(slot) {
                    host.life = Life::Gone;
                }
            }
            for slot in 0..NAMES.len() {
                if self.founder().is_none() && self.is_live(slot) {
                    self.serve(Broken::Nothing, Ask::Acquire(self.who(slot)));
                    let (_, token) = self.stored.holder().unwrap_or_default();
                    self.hosts[slot].committed = false;
                    self.serve(Broken::Nothing, Ask::Commit(self.who(slot), token));
                    if self.hosts[slot].committed {
                        self.hosts[slot].has_data = true;
                        self.serve(Broken::Nothing, Ask::Mark(token));
                    }
                }
            }
            if self.founder().is_some() {
                return true;
            }
        }
        false
    }
}

struct Check {
    broken: Broken,
    /// How many deletions, remediations, restores, expiries and losses of the ConfigMap there are.
    /// So counts each time that both replicas stand still in a call. One may do so at any time.
    mishaps: u8,
}

impl Model for Check {
    type State = System;
    type Action = Step;

    fn init_states(&self) -> Vec<System> {
        let mut system = System::default();
        system.hosts[NAMESAKE].life = Life::Unborn;
        vec![system]
    }

    fn actions(&self, system: &System, steps: &mut Vec<Step>) {
        let unlucky = system.mishaps < self.mishaps;
        if system.calls[0].is_none() {
            steps.extend(system.asks().into_iter().map(Step::Serve));
        }
        for (replica, call) in system.calls.iter().enumerate() {
            steps.extend(call.map(|_| Step::Kill(replica)));
            match call.unwrap_or_default() {
                // Calls are sorted, so a free replica comes first.
                _ if call.is_none() && replica > 0 => {}
                _ if call.is_none() && system.calls[1].is_some() && !unlucky => {}
                Call { asked: Some(_), .. } => steps.push(Step::Write(replica)),
                Call { fresh: [Some(_), Some(_)], .. } => {
                    for ask in system.asks() {
                        let reading = |stale_list| Step::ReadMachines { replica, ask, stale_list };
                        steps.extend([false, true].map(reading));
                    }
                }
                Call { fresh, .. } => {
                    let unread =
                        [CLUSTER, CONFIG_MAP].into_iter().filter(|&it| fresh[it].is_none());
                    steps.extend(unread.map(|object| Step::Read(replica, object)));
                }
            }
        }
        let mut offer = |possible: bool, step| steps.extend(possible.then_some(step));
        // Remediation reads its Machine before it calls, and so before that call's own reads.
        let may_remediate = system.remediation.is_none()
            && system.calls.iter().flatten().all(|call| call.asked.is_some());
        for (slot, host) in system.hosts.iter().enumerate() {
            let is_live = system.is_live(slot);
            let namesakes_data = self.broken == Broken::IdentityByNameAlone
                && slot == NAMESAKE
                && system.hosts[0].committed;
            offer(is_live && (host.committed || namesakes_data), Step::HandOutData(slot));
            offer(host.may_be_running(), Step::RunInit(slot));
            offer(system.revoked() == Some(slot), Step::DeleteRevoked(slot));
            offer(host.exists() && !is_live, Step::Finalize(slot));
            offer(host.away, Step::Return(slot));
            offer(unlucky && is_live, Step::Mishap(Mishap::Delete(slot)));
            offer(unlucky && is_live && may_remediate, Step::Mishap(Mishap::Remediate(slot)));
        }
        let answers = system.hosts.iter().any(|host| host.has_run_init && host.may_be_running());
        let name_is_free = system.hosts[0].life == Life::Gone;
        offer(system.stored.is(Recorded::Issued), Step::ReadToken);
        offer(answers && system.probe.is_some(), Step::Probe);
        offer(system.remediation.is_some_and(|it| it.cleared), Step::DeleteForRemediation);
        offer(name_is_free && system.hosts[NAMESAKE].life == Life::Unborn, Step::ReuseName);
        offer(unlucky, Step::Mishap(Mishap::Restore));
        for mishap in [Mishap::Expire, Mishap::LoseConfigMap] {
            offer(unlucky && system.stored.claim.is_some(), Step::Mishap(mishap));
        }
    }

    fn next_state(&self, system: &System, step: Step) -> Option<System> {
        let mut next = *system;
        match step {
            Step::Serve(ask) => next.serve(self.broken, ask),
            Step::Read(replica, object) => {
                next.mishaps += u8::from(next.calls[replica].is_none() && next.calls[1].is_some());
                next.read(replica, object)
            }
            Step::ReadMachines { replica, ask, stale_list } => {
                next.read_machines(self.broken, replica, ask, stale_list)
            }
            Step::Write(replica) => next.write(self.broken, replica),
            Step::Kill(replica) => next.calls[replica] = None,
            Step::HandOutData(slot) => next.hosts[slot].has_data = true,
            Step::RunInit(slot) => next.hosts[slot].has_run_init = true,
            Step::ReadToken => next.probe = Some((next.stored.holder()?.1, false)),
            Step::Probe => next.probe.as_mut()?.1 = true,
            Step::DeleteForRemediation => {
                let Remediation { slot, version, .. } = next.remediation?;
                let host = &mut next.hosts[usize::from(slot)];
                if system.is_live(slot.into()) && version == (host.has_data, next.stored.restores) {
                    (host.life, host.remediated) = (Life::Deleting, true);
                }
            }
            Step::DeleteRevoked(slot) => next.hosts[slot].life = Life::Deleting,
            Step::Finalize(slot) => next.hosts[slot].life = Life::Gone,
            Step::ReuseName => next.hosts[NAMESAKE].life = Life::Live,
            Step::Return(slot) => next.hosts[slot].away = false,
            Step::Mishap(mishap) => next.suffer(mishap),
        }
        // The replicas are alike, so which of them has which call makes no other state.
        next.calls.sort();
        (next.grants <= GRANTS).then_some(next)
    }

    fn properties(&self) -> Vec<Property<Self>> {
        let mut properties = vec![
            Property::always(ONE_INIT, |_, system: &System| {
                let mut running = (0..NAMES.len()).filter(|&it| system.hosts[it].may_be_running());
                match system.founder() {
                    Some(founder) => running.all(|slot| slot == founder),
                    None => running.count() <= 1,
                }
            }),
            Property::always(FOUNDED, |_, system: &System| {
                let founder = system.founder().map(|slot| system.hosts[slot]);
                founder.is_none_or(|host| host.has_run_init && !host.remediated)
            }),
        ];
        if self.broken == Broken::Nothing {
            properties.extend([
                Property::always("some machine inits once faults stop", |_, system: &System| {
                    system.recovers()
                }),
                Property::sometimes("a namesake succeeds the holder", |_, system: &System| {
                    system.hosts[0].has_data && system.founder() == Some(NAMESAKE)
                }),
                Property::sometimes("a remediated holder is succeeded", |_, system: &System| {
                    let replaced = |host: &Host| host.remediated && host.has_run_init;
                    system.hosts.iter().any(replaced) && system.founder().is_some()
                }),
                Property::sometimes(
                    "a restored holder founds the cluster",
                    |_, system: &System| {
                        system.founder().is_some()
                            && system.stored.record.is_some_and(|it| it.3 > 0)
                    },
                ),
            ]);
        }
        properties
    }
}

fn holds(mishaps: u8) {
    let checker =
        Check { broken: Broken::Nothing, mishaps }.checker().threads(2).spawn_dfs().join();
    println!("{} states", checker.unique_state_count());
    checker.assert_properties();
}

#[test]
fn one_machine_inits_and_no_second_through_one_mishap() {
    holds(1);
}

#[test]
#[ignore = "takes minutes"]
fn one_machine_inits_and_no_second_through_two_mishaps() {
    holds(2);
}

#[test]
fn each_broken_rule_is_caught() {
    use Broken::*;
    for (broken, property) in [
        (AnyoneReleases, ONE_INIT),
        (IssuedExpires, ONE_INIT),
        (IdentityByNameAlone, ONE_INIT),
        (AbsenceAfterARestoreCounts, ONE_INIT),
        (NoCompareAndSwap, ONE_INIT),
        (MarkNamesNoGrant, FOUNDED),
        (RemediationDoesNotRevoke, FOUNDED),
    ] {
        let until = stateright::HasDiscoveries::AnyOf([property].into());
        let checker = Check { broken, mishaps: 1 }.checker().finish_when(until).spawn_bfs().join();
        println!("{broken:?}: {:?}", checker.assert_any_discovery(property).into_actions());
    }
}
