//! Keeps etcd's database from filling its quota with free space.

use slipway_api::{bootstrap::KubeadmConfigSpec, names::annotation};
use slipway_controller::{Meta, act};
use slipway_proto::etcd;

use super::{Observed, plan::Step};
use crate::stages::Plan;

const DEFAULT_QUOTA: u64 = 2 << 30;
pub const NO_SPACE: &str = "NOSPACE";

/// A member serves nothing while it is defragmented, so that is done only where it helps.
pub fn reclaim(o: &Observed) -> Plan<Step> {
    let members = o.etcd_members().unwrap_or_default();
    let is_full = members.iter().any(|member| member.alarms.iter().any(|it| it == NO_SPACE));
    // A full etcd holds up a rollout, so it cannot wait for that to end.
    let is_calm = o.members.iter().all(|it| it.is_at_rest() && (it.up_to_date || is_full));
    let is_wanted = o.control_plane.annotation(annotation::SKIP_DEFRAGMENTATION).is_none();
    if !is_wanted || !is_calm || !members.iter().all(|member| member.voting) {
        return Ok(());
    }
    let would_gain = |it: &&etcd::Member| it.in_use_bytes <= it.database_bytes / 4 * 3;
    // An alarm shows that the quota is reached, even if that was set where we cannot see it.
    let alarmed = members.iter().filter(|member| is_full && !member.alarms.is_empty());
    let worth_it: Vec<_> =
        o.nearly_full().chain(alarmed).filter(would_gain).map(|it| it.id).collect();
    match o.nearly_full().next() {
        _ if !worth_it.is_empty() => act(Step::Defragment(worth_it)),
        None if is_full => act(Step::DisarmNoSpace),
        _ => Ok(()),
    }
}

impl Observed {
    fn nearly_full(&self) -> impl Iterator<Item = &etcd::Member> {
        let (members, quota) = (self.etcd_members().unwrap_or_default(), self.quota());
        members.iter().filter(move |member| member.database_bytes >= quota / 5 * 4)
    }

    pub(super) fn space_warning(&self) -> Option<String> {
        let fullest = self.nearly_full().max_by_key(|member| member.database_bytes)?;
        let share = fullest.database_bytes * 100 / self.quota();
        Some(format!("member {} takes {share}% of etcd's quota", fullest.name))
    }

    /// Going by what the members run with, which a change of the spec has yet to reach.
    fn quota(&self) -> u64 {
        self.members.iter().map(|member| member.etcd_quota).min().unwrap_or(DEFAULT_QUOTA)
    }
}

pub fn quota(config: &KubeadmConfigSpec) -> u64 {
    let local =
        config.cluster_configuration.as_ref().and_then(|it| it.etcd.as_ref()?.local.as_ref());
    let mut arguments = local.into_iter().flat_map(|local| &local.extra_args);
    match arguments.rfind(|it| it.name == "quota-backend-bytes").map(|it| it.value.parse::<i64>()) {
        Some(Ok(bytes @ 1..)) => bytes.unsigned_abs(),
        Some(Ok(..=-1)) => u64::MAX,
        _ => DEFAULT_QUOTA,
    }
}
