//! The coordinator's side: one connection of one candidate, in one election.
//!
//! No two candidates are ever within their deadlines at once: a grant never reaches past the
//! session's timeout or the Lease's renew deadline, and the Lease passes on only after one of
//! those.

#[cfg(test)]
mod tests;

use std::time::Duration;

use crate::{Grant, Timings};

/// What a Lease says.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Lease {
    pub version: u64,
    pub holder: Holder,
    /// How long its holder asks others to wait.
    pub duration: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Holder {
    Nobody,
    /// This candidate, through this replica and connection.
    Us {
        token: u64,
    },
    /// This candidate, through a connection that it has abandoned.
    Earlier {
        token: u64,
    },
    /// This candidate, which has abandoned this connection.
    Later,
    Other,
}

/// What a connection is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Entry {
    Contest,
    /// To hold a Lease whose name is new, so that nobody can have held it before.
    Found,
    /// To go on with the term that the candidate has, and never to begin another.
    Resume,
}

/// A compare-and-swap on the Lease.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Write {
    /// Creates it for nobody in particular: whoever held a deleted one may still be acting.
    Placeholder,
    /// Begins a term. Without a version, it creates the Lease.
    Take {
        version: Option<u64>,
    },
    /// Extends a term, and makes this connection the one that serves it.
    Renew {
        version: u64,
        token: u64,
    },
    Release {
        version: u64,
    },
}

#[derive(Debug, PartialEq)]
pub enum Next {
    Write(Write),
    SleepUntil(Duration),
    Finish,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Phase {
    Waiting,
    /// `written` is when the last write that is known to have landed was sent.
    Leading {
        token: u64,
        written: Duration,
    },
    /// Nothing is granted any more.
    Ending,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Seen {
    Nothing,
    Missing,
    /// With the time at which it was seen to change.
    Lease(Lease, Duration),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Candidacy {
    timings: Timings,
    session_timeout: Duration,
    entry: Entry,
    phase: Phase,
    seen: Seen,
    /// When the candidate was last heard from, before the end.
    heard: Duration,
    /// After a failed write, no other is made before this, unless the Lease changes.
    paused_until: Duration,
}

impl Candidacy {
    pub fn new(timings: Timings, session_timeout: Duration, entry: Entry, now: Duration) -> Self {
        let (phase, seen) = (Phase::Waiting, Seen::Nothing);
        Self {
            timings,
            session_timeout,
            entry,
            phase,
            seen,
            heard: now,
            paused_until: Duration::ZERO,
        }
    }

    pub fn heartbeat(&mut self, now: Duration) {
        self.expire(now);
        if self.phase != Phase::Ending {
            self.heard = now;
        }
    }

    /// What the latest heartbeat may be answered with.
    pub fn grant(&self) -> Option<Grant> {
        let Phase::Leading { token, .. } = self.phase else { return None };
        Some(Grant { token, valid_for: self.deadline().saturating_sub(self.heard) })
    }

    /// Whether the candidate has anything left to hope for from this connection.
    pub fn is_open(&self) -> bool {
        self.phase != Phase::Ending
    }

    /// A leader may still be acting behind a broken stream, so its term is left to run out.
    pub fn disconnected(&mut self) {
        if self.phase == Phase::Waiting {
            self.phase = Phase::Ending;
        }
    }

    /// Takes in the Lease as a read or a write has shown it.
    pub fn observe(&mut self, lease: Option<Lease>, now: Duration) {
        self.seen = match (lease, self.seen) {
            (Some(new), Seen::Lease(old, _)) if new.version <= old.version => return,
            (None, Seen::Missing) => return,
            (Some(new), _) => Seen::Lease(new, now),
            (None, _) => Seen::Missing,
        };
        self.paused_until = Duration::ZERO;
        let superseded = lease.is_some_and(|lease| lease.holder == Holder::Later);
        if superseded || (self.grant().is_some() && self.ours().is_none()) {
            self.phase = Phase::Ending;
        }
    }

    /// Takes in a write that was sent at `sent` and has landed.
    pub fn written(&mut self, write: Write, sent: Duration, lease: Lease, now: Duration) {
        self.observe(Some(lease), now);
        self.expire(now);
        if let (Write::Take { .. } | Write::Renew { .. }, Some((_, token)), true) =
            (write, self.ours(), self.is_open())
        {
            self.phase = Phase::Leading { token, written: sent };
        }
    }

    /// Takes in a write that failed, or whose outcome is unknown.
    pub fn write_failed(&mut self, now: Duration) {
        self.paused_until = now + self.timings.retry_period / 8;
    }

    /// What to do while no write is in flight.
    pub fn next(&mut self, now: Duration) -> Next {
        self.expire(now);
        let (write, due) = match (self.phase, self.ours()) {
            (Phase::Waiting, _) => match self.way_in(now) {
                Some(way) => way,
                None => return Next::SleepUntil(self.deadline()),
            },
            (Phase::Leading { token, written }, Some((version, _))) => {
                // Up to a tenth later, so that terms which began together drift apart.
                let spread = self.timings.retry_period * (token % 10 + 1) as u32 / 100;
                (Write::Renew { version, token }, written + self.timings.retry_period + spread)
            }
            // Even if nothing was granted here: the term may have come from an earlier connection.
            (Phase::Ending, Some((version, _))) if now < self.deadline() => {
                (Write::Release { version }, self.heard + self.session_timeout)
            }
            _ => return Next::Finish,
        };
        let due = due.max(self.paused_until);
        if due <= now { Next::Write(write) } else { Next::SleepUntil(due.min(self.deadline())) }
    }

    /// The write by which a waiting candidate comes to lead, and when it may be made.
    fn way_in(&self, now: Duration) -> Option<(Write, Duration)> {
        let (Lease { version, holder, duration }, since) = match (self.seen, self.entry) {
            (Seen::Lease(lease, since), _) => (lease, since),
            (Seen::Missing, Entry::Contest) => return Some((Write::Placeholder, now)),
            (Seen::Missing, Entry::Found) => return Some((Write::Take { version: None }, now)),
            (Seen::Missing, Entry::Resume) | (Seen::Nothing, _) => return None,
        };
        let take = Write::Take { version: Some(version) };
        match holder {
            // It names this very connection if the reply to a write was lost.
            Holder::Us { token } | Holder::Earlier { token } => {
                Some((Write::Renew { version, token }, now))
            }
            _ if self.entry == Entry::Resume => None,
            Holder::Nobody => Some((take, now)),
            Holder::Other => Some((take, since + duration.unwrap_or(self.timings.lease_duration))),
            Holder::Later => None,
        }
    }

    /// The Lease's version and token, if it names this connection.
    fn ours(&self) -> Option<(u64, u64)> {
        match self.seen {
            Seen::Lease(Lease { version, holder: Holder::Us { token }, .. }, _) => {
                Some((version, token))
            }
            _ => None,
        }
    }

    /// When the current phase is over, unless something extends it.
    fn deadline(&self) -> Duration {
        let session = self.heard + self.session_timeout;
        match self.phase {
            Phase::Waiting => session,
            Phase::Leading { written, .. } => session.min(written + self.timings.renew_deadline),
            // By then, others have waited the Lease out.
            Phase::Ending => session + self.timings.lease_duration,
        }
    }

    fn expire(&mut self, now: Duration) {
        if now >= self.deadline() {
            self.phase = Phase::Ending;
        }
    }
}
