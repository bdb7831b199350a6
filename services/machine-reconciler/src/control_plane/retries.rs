//! Limits how often the replacement of an unhealthy Machine is itself replaced.
//!
//! The record is Cluster API's. It is on the control plane until it passes to the next Machine.

use jiff::Timestamp;
use kube::{Resource, ResourceExt};
use serde::{Deserialize, Serialize};
use serde_json::json;
use slipway_api::{Machine, control_plane::LastRemediation, names::annotation};
use slipway_controller::{Edit, Meta};

use super::Observed;
use crate::{
    deadline::{after, to_the_second},
    reason::Reason,
};

const DEFAULT_HEALTHY_SECONDS: i32 = 3600;

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Record {
    machine: String,
    timestamp: Timestamp,
    retry_count: i32,
}

fn read(object: &impl Resource, key: &str) -> Option<Record> {
    serde_json::from_str(object.annotation(key)?).ok()
}

/// The edit of the control plane that records this remediation, if its limits allow one and a
/// replacement can be made.
pub fn admit(o: &Observed, victim: &Machine) -> Result<Edit, Reason> {
    o.has_template()?;
    let limits = o.control_plane.spec.remediation.unwrap_or_default();
    let mut retry_count = 0;
    if let Some((earlier, [until, _])) =
        o.attempt(victim).filter(|(_, [_, proven])| o.now < *proven)
    {
        if let Some(retries) = limits.max_retry.filter(|&most| earlier.retry_count >= most) {
            return Err(Reason::RemediationGivenUp { machine: victim.name_any(), retries });
        }
        retry_count = earlier.retry_count + 1;
        if o.now < until {
            return Err(Reason::RemediationBackingOff {
                failures: retry_count.unsigned_abs(),
                until,
            });
        }
    }
    let timestamp = to_the_second(o.now);
    let record = json!(Record { machine: victim.name_any(), timestamp, retry_count });
    Ok(Edit::of(&*o.control_plane)
        .annotation(annotation::REMEDIATION_IN_PROGRESS, &record.to_string()))
}

impl Observed {
    /// The remediation that made the Machine, when it may be retried, and when it has succeeded.
    fn attempt(&self, machine: &Machine) -> Option<(Record, [Timestamp; 2])> {
        let limits = self.control_plane.spec.remediation.unwrap_or_default();
        let record = read(machine, annotation::REMEDIATION_FOR)?;
        let pause = limits.retry_period_seconds.unwrap_or(0);
        let trial = limits.min_healthy_period_seconds.unwrap_or(DEFAULT_HEALTHY_SECONDS).max(pause);
        let times = [pause, trial].map(|seconds| after(record.timestamp, seconds));
        Some((record, times))
    }

    pub(super) fn retry_deadlines(&self) -> impl Iterator<Item = Timestamp> {
        let marked = self.members.iter().filter(|it| it.machine.needs_remediation());
        marked.filter_map(|it| self.attempt(&it.machine)).flat_map(|(_, times)| times)
    }

    pub(super) fn last_remediation(&self) -> Option<LastRemediation> {
        let past = self.members.iter().map(|it| read(&*it.machine, annotation::REMEDIATION_FOR));
        let current = read(&*self.control_plane, annotation::REMEDIATION_IN_PROGRESS);
        let Record { machine, timestamp, retry_count } =
            past.chain([current]).flatten().max_by_key(|record| record.timestamp)?;
        Some(LastRemediation { machine, time: Some(timestamp.into()), retry_count })
    }
}
