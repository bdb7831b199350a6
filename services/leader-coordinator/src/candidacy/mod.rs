//! The rules for one candidate in one election. They do no I/O and read no clock.
//!
//! No two candidates are ever within their deadlines at once: a grant never reaches past the
//! session's timeout or the Lease's renew deadline, and the Lease passes on only after one of those.

#[cfg(test)]
mod tests;

use std::time::{Duration, Instant};

use crate::settings::Timings;

/// What a Lease says.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Lease {
    pub version: u64,
    pub holder: Holder,
    /// How long its holder asks others to wait.
    pub duration: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Holder {
    Nobody,
    /// This candidate, through this replica and connection.
    Us,
    Other,
}

/// A compare-and-swap on the Lease, from the given version.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Write {
    /// Creates the Lease for nobody in particular: whoever held a deleted one may still be acting.
    Placeholder,
    Take {
        version: u64,
    },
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
    SleepUntil(Instant),
    Finish,
}

/// Leave to act, counted from when the latest heartbeat was sent.
#[derive(Debug, PartialEq)]
pub struct Grant {
    pub token: u64,
    pub valid_for: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum Phase {
    Waiting,
    /// `written` is when the last write that is known to have landed was sent.
    Leading {
        token: u64,
        written: Instant,
    },
    /// Nothing is granted any more. Until `patience` it is worth trying to release the Lease.
    Ending {
        patience: Instant,
    },
}

#[derive(Clone, Copy, Debug)]
enum Seen {
    Nothing,
    Missing,
    /// With the time at which it was seen to change. The holder's own clock is never used.
    Lease(Lease, Instant),
}

pub struct Candidacy {
    timings: Timings,
    session_timeout: Duration,
    phase: Phase,
    seen: Seen,
    /// When the latest heartbeat arrived.
    heard: Instant,
    /// After a failed write: no other is made before this, unless the Lease changes.
    paused_until: Option<Instant>,
}

impl Candidacy {
    pub fn new(timings: Timings, session_timeout: Duration, now: Instant) -> Self {
        let (phase, seen) = (Phase::Waiting, Seen::Nothing);
        Self { timings, session_timeout, phase, seen, heard: now, paused_until: None }
    }

    pub fn heartbeat(&mut self, now: Instant) {
        self.expire(now);
        self.heard = now;
    }

    /// What the latest heartbeat may be answered with.
    pub fn grant(&self) -> Option<Grant> {
        let Phase::Leading { token, written } = self.phase else { return None };
        let lease_lasts =
            (written + self.timings.renew_deadline).saturating_duration_since(self.heard);
        Some(Grant { token, valid_for: lease_lasts.min(self.session_timeout) })
    }

    pub fn resign(&mut self, token: u64, now: Instant) {
        if self.grant().is_some_and(|grant| grant.token == token) {
            self.end(now);
        }
    }

    /// A leader may still be acting behind a broken stream, so its term is left to run out.
    pub fn disconnected(&mut self, now: Instant) {
        if self.phase == Phase::Waiting {
            self.end(now);
        }
    }

    /// Takes in the Lease as a watch or a write has shown it.
    pub fn observe(&mut self, lease: Option<Lease>, now: Instant) {
        self.seen = match (lease, self.seen) {
            (Some(new), Seen::Lease(old, _)) if new.version <= old.version => return,
            (Some(new), _) => Seen::Lease(new, now),
            (None, _) => Seen::Missing,
        };
        self.paused_until = None;
        if self.grant().is_some() && self.our_version().is_none() {
            self.end(now);
        }
    }

    /// Takes in a write that was sent at `sent` and has landed.
    pub fn written(&mut self, write: Write, sent: Instant, lease: Lease, now: Instant) {
        self.observe(Some(lease), now);
        self.expire(now);
        match (write, self.phase) {
            _ if self.our_version().is_none() => {}
            (Write::Take { .. }, Phase::Waiting) => {
                self.phase = Phase::Leading { token: lease.version, written: sent };
            }
            (Write::Renew { .. }, Phase::Leading { token, .. }) => {
                self.phase = Phase::Leading { token, written: sent };
            }
            _ => {}
        }
    }

    /// Takes in a write that failed, or whose outcome is unknown.
    pub fn write_failed(&mut self, write: Write, now: Instant) {
        let (Write::Take { version } | Write::Renew { version, .. } | Write::Release { version }) =
            write
        else {
            self.paused_until = Some(now + self.timings.retry_period);
            return;
        };
        if matches!(self.seen, Seen::Lease(lease, _) if lease.version == version) {
            self.paused_until = Some(now + self.timings.retry_period / 4);
        }
    }

    /// What to do while no write is in flight.
    pub fn next(&mut self, now: Instant) -> Next {
        self.expire(now);
        let (write, due) = match (self.phase, self.seen, self.our_version()) {
            (Phase::Ending { patience }, _, Some(version)) if now < patience => {
                (Write::Release { version }, now)
            }
            (Phase::Ending { .. }, ..) | (Phase::Leading { .. }, _, None) => return Next::Finish,
            (Phase::Leading { token, written }, _, Some(version)) => {
                (Write::Renew { version, token }, written + self.timings.retry_period)
            }
            (Phase::Waiting, Seen::Nothing, _) => return Next::SleepUntil(self.deadline()),
            (Phase::Waiting, Seen::Missing, _) => (Write::Placeholder, now),
            (Phase::Waiting, Seen::Lease(Lease { version, holder, duration }, since), _) => {
                let wait = match holder {
                    Holder::Other => duration.unwrap_or(self.timings.lease_duration),
                    // It names us already if the reply to an earlier write was lost.
                    Holder::Nobody | Holder::Us => Duration::ZERO,
                };
                (Write::Take { version }, since + wait)
            }
        };
        let due = due.max(self.paused_until.unwrap_or(due));
        if due <= now { Next::Write(write) } else { Next::SleepUntil(due.min(self.deadline())) }
    }

    fn our_version(&self) -> Option<u64> {
        match self.seen {
            Seen::Lease(Lease { version, holder: Holder::Us, .. }, _) => Some(version),
            _ => None,
        }
    }

    /// When the current phase ends unless something extends it.
    fn deadline(&self) -> Instant {
        match self.phase {
            Phase::Waiting => self.heard + self.session_timeout,
            Phase::Leading { written, .. } => {
                (self.heard + self.session_timeout).min(written + self.timings.renew_deadline)
            }
            Phase::Ending { patience } => patience,
        }
    }

    fn expire(&mut self, now: Instant) {
        if now >= self.deadline() && !matches!(self.phase, Phase::Ending { .. }) {
            self.end(now);
        }
    }

    fn end(&mut self, now: Instant) {
        self.phase = Phase::Ending { patience: now + self.timings.lease_duration };
    }
}
