//! The `[election]` section.

use std::time::Duration;

use anyhow::ensure;
use humantime::format_duration as show;
use serde::Deserialize;

const LONGEST_LEASE: Duration = Duration::from_secs(3600);

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub election: Timings,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Timings {
    /// How long others wait after the Lease last changed.
    #[serde(with = "humantime_serde")]
    pub lease_duration: Duration,
    /// How long a term lasts after the Lease was last written.
    #[serde(with = "humantime_serde")]
    pub renew_deadline: Duration,
    /// How often the Lease is written.
    #[serde(with = "humantime_serde")]
    pub retry_period: Duration,
}

impl Default for Timings {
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
        let Timings { lease_duration, renew_deadline, retry_period } = self.election;
        let [lease, renew, retry] = [lease_duration, renew_deadline, retry_period].map(show);
        ensure!(!retry_period.is_zero(), "election.retry_period ({retry}) must be more than zero");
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
