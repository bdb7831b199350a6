//! The `[election]` section.

use std::time::Duration;

use anyhow::ensure;
use humantime::format_duration as show;
use serde::Deserialize;
use slipway_election_rules::Timings;

const LONGEST_LEASE: Duration = Duration::from_secs(3600);

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub election: Election,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Election {
    #[serde(with = "humantime_serde")]
    lease_duration: Duration,
    #[serde(with = "humantime_serde")]
    renew_deadline: Duration,
    #[serde(with = "humantime_serde")]
    retry_period: Duration,
}

impl Election {
    pub fn timings(self) -> Timings {
        let Self { lease_duration, renew_deadline, retry_period } = self;
        Timings { lease_duration, renew_deadline, retry_period }
    }
}

impl Default for Election {
    fn default() -> Self {
        Self {
            lease_duration: Duration::from_secs(15),
            renew_deadline: Duration::from_secs(10),
            retry_period: Duration::from_secs(2),
        }
    }
}

impl slipway_daemon::Settings for Settings {
    fn check(&self) -> anyhow::Result<()> {
        let Election { lease_duration, renew_deadline, retry_period } = self.election;
        let [lease, renew, retry] = [lease_duration, renew_deadline, retry_period].map(show);
        for (key, value) in [
            ("lease_duration", lease_duration),
            ("renew_deadline", renew_deadline),
            ("retry_period", retry_period),
        ] {
            ensure!(!value.is_zero(), "election.{key} (0s) must be more than zero");
        }
        ensure!(
            lease_duration <= LONGEST_LEASE,
            "election.lease_duration ({lease}) must be at most {}",
            show(LONGEST_LEASE)
        );
        ensure!(
            renew_deadline < lease_duration,
            "election.renew_deadline ({renew}) must be less than election.lease_duration ({lease})"
        );
        ensure!(
            retry_period <= renew_deadline / 2,
            "election.retry_period ({retry}) must be at most half of election.renew_deadline ({renew})"
        );
        Ok(())
    }
}
