//! The client's side: until when it may act.

use std::{collections::VecDeque, time::Duration};

use crate::Grant;

/// The share of a grant that is used. So a client's clock may run 5% slower than a coordinator's.
pub const DRIFT_MARGIN: f64 = 0.95;

/// One campaign, which has at most one term.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Tenure {
    connection: u64,
    /// When each heartbeat on this connection was sent, from the last acknowledged one on.
    sent: VecDeque<(u64, Duration)>,
    token: Option<u64>,
    deadline: Duration,
}

impl Tenure {
    /// Abandons the current connection, and returns the number of the next.
    pub fn reconnect(&mut self) -> u64 {
        self.sent.clear();
        self.connection += 1;
        self.connection
    }

    /// Returns the sequence number of a heartbeat that is about to be sent.
    pub fn heartbeat(&mut self, now: Duration) -> u64 {
        let sequence = self.sent.back().map_or(1, |&(last, _)| last + 1);
        self.sent.push_back((sequence, now));
        sequence
    }

    /// Takes in an answer from the current connection.
    pub fn acknowledged(&mut self, sequence: u64, grant: Option<Grant>, now: Duration) {
        self.sent.retain(|&(pending, _)| pending >= sequence);
        let (Some(grant), Some(&(first, sent))) = (grant, self.sent.front()) else { return };
        let until = sent + grant.valid_for.mul_f64(DRIFT_MARGIN);
        // A term that has run out is over for good, as its work has been cancelled.
        let applies =
            self.token.map_or(now < until, |token| token == grant.token && now < self.deadline);
        if first == sequence && applies {
            (self.token, self.deadline) = (Some(grant.token), self.deadline.max(until));
        }
    }

    /// Set once the campaign has been won.
    pub fn token(&self) -> Option<u64> {
        self.token
    }

    /// The client may act while its clock shows less than this.
    pub fn deadline(&self) -> Duration {
        self.deadline
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const GRANT: Option<Grant> = Some(Grant { token: 7, valid_for: Duration::from_secs(20) });

    #[test]
    fn the_deadline_counts_from_the_sending_and_a_lapsed_term_stays_lapsed() {
        let (mut tenure, at) = (Tenure::default(), Duration::from_secs);
        let (first, second) = (tenure.heartbeat(at(1)), tenure.heartbeat(at(15)));
        tenure.acknowledged(first, GRANT, at(16));
        assert_eq!(tenure.deadline(), at(20));
        tenure.acknowledged(second, GRANT, at(20));
        assert_eq!(tenure.deadline(), at(20));
    }
}
