//! Faults, and how an annotation spells them: `slow-boot=5s,stuck-learner`.

use std::{str::FromStr, time::Duration};

use anyhow::bail;
use serde::{Deserialize, Serialize};

/// What is wrong with a machine.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Faults {
    pub slow_boot: Duration,
    /// `kubeadm join` fails. On a control-plane machine it leaves a learner without a name.
    pub failed_join: bool,
    /// It stops, for good.
    pub dead: bool,
    /// Its etcd member is not promoted while this lasts.
    pub stuck_learner: bool,
    /// Its Node is not ready while this lasts, as before a network plugin is installed.
    pub not_ready: bool,
    /// Its etcd member fills its quota, and raises NOSPACE.
    pub no_space: bool,
    /// Its etcd member's database is mostly free space, until it is defragmented.
    pub fragmented: bool,
    /// Its host is not named after its Machine, nor a simulated etcd member after its Node.
    pub other_names: bool,
}

/// What is wrong with the way to a cluster's endpoint.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct LinkFaults {
    /// Added to each round trip.
    pub latency: Duration,
    /// Connections stay open, and no byte gets through.
    pub black_hole: bool,
    /// How far the cluster's clock is ahead.
    pub clock_ahead: Duration,
}

fn entries(text: &str) -> impl Iterator<Item = (&str, Option<&str>)> {
    let entries = text.split(',').map(str::trim).filter(|entry| !entry.is_empty());
    entries.map(|entry| {
        entry.split_once('=').map_or((entry, None), |(name, value)| (name, Some(value)))
    })
}

impl FromStr for Faults {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let mut faults = Self::default();
        for entry in entries(text) {
            match entry {
                ("slow-boot", Some(time)) => faults.slow_boot = humantime::parse_duration(time)?,
                ("failed-join", None) => faults.failed_join = true,
                ("dead", None) => faults.dead = true,
                ("stuck-learner", None) => faults.stuck_learner = true,
                ("not-ready", None) => faults.not_ready = true,
                ("no-space", None) => faults.no_space = true,
                ("fragmented", None) => faults.fragmented = true,
                ("other-names", None) => faults.other_names = true,
                (name, _) => bail!(
                    "{name:?} is not one of slow-boot=TIME, failed-join, dead, stuck-learner, \
                     not-ready, no-space, fragmented and other-names"
                ),
            }
        }
        Ok(faults)
    }
}

impl FromStr for LinkFaults {
    type Err = anyhow::Error;

    fn from_str(text: &str) -> anyhow::Result<Self> {
        let mut faults = Self::default();
        for entry in entries(text) {
            match entry {
                ("latency", Some(time)) => faults.latency = humantime::parse_duration(time)?,
                ("black-hole", None) => faults.black_hole = true,
                ("clock-ahead", Some(time)) => {
                    faults.clock_ahead = humantime::parse_duration(time)?
                }
                (name, _) => {
                    bail!("{name:?} is not one of latency=TIME, clock-ahead=TIME and black-hole")
                }
            }
        }
        Ok(faults)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_is_read_and_a_misspelling_is_named() {
        let expected =
            Faults { slow_boot: Duration::from_secs(5), dead: true, ..Faults::default() };
        assert_eq!("slow-boot=5s, dead,".parse::<Faults>().unwrap(), expected);
        assert!("daed".parse::<Faults>().unwrap_err().to_string().starts_with("\"daed\" is not"));
    }
}
