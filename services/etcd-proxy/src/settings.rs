//! The `[timeouts]` and `[limits]` sections.

use std::time::Duration;

use anyhow::ensure;
use serde::Deserialize;

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Settings {
    pub timeouts: Timeouts,
    pub limits: Limits,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Timeouts {
    /// For dialling a member and asking it, together.
    #[serde(with = "humantime_serde")]
    pub member: Duration,
    #[serde(with = "humantime_serde")]
    pub defragment: Duration,
    /// For the one connection that a cluster keeps.
    #[serde(with = "humantime_serde")]
    pub idle: Duration,
}

impl Default for Timeouts {
    fn default() -> Self {
        let [member, defragment, idle] = [8, 300, 150].map(Duration::from_secs);
        Self { member, defragment, idle }
    }
}

#[derive(Clone, Copy, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    pub connections: u32,
    pub connections_per_cluster: u32,
    pub streams: u32,
    pub streams_per_cluster: u32,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            connections: 8192,
            connections_per_cluster: 16,
            streams: 128,
            streams_per_cluster: 8,
        }
    }
}

impl slipway_daemon::Settings for Settings {
    fn check(&self) -> anyhow::Result<()> {
        let Timeouts { member, defragment, idle } = self.timeouts;
        for (key, value, longest) in
            [("member", member, 20), ("defragment", defragment, 3600), ("idle", idle, 3600)]
        {
            ensure!(
                !value.is_zero() && value <= Duration::from_secs(longest),
                "timeouts.{key} ({value:?}) must be more than zero and at most {longest}s"
            );
        }
        let Limits { connections, connections_per_cluster, streams, streams_per_cluster } =
            self.limits;
        for (scope, connections, streams) in [
            ("", connections, streams),
            ("_per_cluster", connections_per_cluster, streams_per_cluster),
        ] {
            ensure!(
                connections > streams,
                "limits.connections{scope} ({connections}) must be more than \
                 limits.streams{scope} ({streams}), or streams could crowd out health checks"
            );
        }
        Ok(())
    }
}
