//! What the observations say about the control plane's health, and when to ask again.

use std::time::Duration;

use kube::ResourceExt;
use slipway_controller::Meta;
use slipway_proto::etcd;

use super::{Member, Observed};
use crate::{
    founding::{self, EAGERLY},
    reason::Reason,
};

/// A minute's worth. A wait that lasts longer is not about to end.
const EAGER_CHECKS: u32 = 600;
const WHILE_STUCK: Duration = Duration::from_secs(2);
const WHILE_UNHEALTHY: Duration = Duration::from_secs(10);
const WHILE_HEALTHY: Duration = Duration::from_secs(60);

pub fn ailment(member: &etcd::Member) -> Option<&str> {
    match member.problem.as_str() {
        "" => member.learner.then_some("is still a learner"),
        problem => Some(problem),
    }
}

impl Observed {
    pub(super) fn is_initialized(&self) -> bool {
        self.control_plane.initialized() || matches!(self.initialized, Some((_, true)))
    }

    /// The Machines that run all their components.
    pub(super) fn serving(&self) -> Vec<String> {
        let healthy = self.members.iter().filter(|member| member.objection().is_none());
        healthy.map(|member| member.machine.name_any()).collect()
    }

    pub(super) fn has_external_etcd(&self) -> bool {
        self.control_plane.config().external_etcd().is_some()
    }

    fn nodes_but(&self, leaving: Option<&Member>) -> Vec<String> {
        self.members
            .iter()
            .filter(|member| !member.is(leaving))
            .filter_map(|member| member.machine.node_name())
            .map(Into::into)
            .collect()
    }

    pub(super) fn missing(&self) -> i32 {
        self.control_plane.desired() - i32::try_from(self.members.len()).unwrap_or(i32::MAX)
    }

    pub(super) fn is_rolling(&self) -> bool {
        self.members.iter().any(|member| !member.up_to_date)
    }

    /// In a rollout, that is the turn of an old Machine to go.
    pub(super) fn has_one_too_many(&self) -> bool {
        self.missing() < i32::from(self.is_rolling() && !self.control_plane.surges())
    }

    /// Nothing but etcd's health stands before the next change.
    pub(super) fn waits_on_etcd(&self) -> bool {
        if self.members.iter().any(|member| member.machine.is_deleting()) {
            return self.members.iter().any(Member::is_ready_to_leave);
        }
        let victim = self.victim().filter(|_| self.has_one_too_many());
        let is_due = self.missing() != 0 || self.is_rolling();
        self.unhealthy().is_some() || (is_due && self.components_objection_but(victim).is_none())
    }

    /// How long the latest answer of the lock or of etcd is good for. None if nobody can be asked.
    pub(super) fn next_question_in(&self) -> Option<Duration> {
        if !self.is_initialized() {
            let period = founding::period(self.looks_founded);
            let age = self.initialized.map_or(Duration::MAX, |(age, _)| age);
            return (!self.members.is_empty()).then(|| period.saturating_sub(age));
        }
        if self.unreachable.is_some() || self.serving().is_empty() || self.has_external_etcd() {
            return None;
        }
        let Some((age, _)) =
            self.etcd.as_ref().filter(|(_, report)| report.serving == self.serving())
        else {
            return Some(Duration::ZERO);
        };
        let lifetime = match self.etcd_objection() {
            _ if self.waits_on_etcd() && self.etcd_checks < EAGER_CHECKS => EAGERLY,
            _ if self.waits_on_etcd() => WHILE_STUCK,
            Some(_) => WHILE_UNHEALTHY,
            None => WHILE_HEALTHY,
        };
        Some(lifetime.saturating_sub(*age))
    }

    /// All was well, and the Pods show no change. One member's word is then enough.
    pub(super) fn etcd_is_steady(&self) -> bool {
        self.etcd.as_ref().is_some_and(|(_, report)| report.serving == self.serving())
            && self.components_objection().or(self.etcd_objection()).is_none()
            && self.space_warning().is_none()
    }

    pub(super) fn components_objection(&self) -> Option<Reason> {
        self.components_objection_but(None)
    }

    pub(super) fn components_objection_but(&self, leaving: Option<&Member>) -> Option<Reason> {
        let mut others = self.members.iter().filter(|member| !member.is(leaving));
        self.unreachable.clone().or_else(|| others.find_map(Member::objection))
    }

    /// A failed component is no reason to hold back the replacement for a Machine that is gone, if
    /// its own Machine is next. The control plane would otherwise shrink twice before it grows.
    pub(super) fn join_objection(&self) -> Option<Reason> {
        let is_short = self.missing() > 0 && !self.serving().is_empty();
        let is_next = |it: &&Member| is_short && it.is_at_rest() && it.machine.needs_remediation();
        let mut others = self.members.iter().filter(|member| !is_next(member));
        (self.unreachable.clone())
            .or_else(|| others.find_map(Member::objection))
            .or_else(|| self.etcd_objection())
    }

    pub(super) fn etcd_objection(&self) -> Option<Reason> {
        self.etcd_objection_but(None)
    }

    /// Healthy means one healthy voter for each Node, and no other member.
    pub(super) fn etcd_objection_but(&self, leaving: Option<&Member>) -> Option<Reason> {
        if self.has_external_etcd() {
            return None;
        }
        let nodes = self.nodes_but(leaving);
        let its_own = leaving.and_then(|it| self.members_of(it).ok()).unwrap_or_default();
        let problem = |member: &etcd::Member| {
            let is_stray = !nodes.contains(&member.node);
            let what = ailment(member).or(is_stray.then_some("belongs to no Machine"));
            let what = what.filter(|_| !its_own.contains(&member))?;
            Some(format!("member {:x} ({}): {what}", member.id, member.name))
        };
        let cause = match self.etcd_members() {
            Ok(members) => members.iter().find_map(problem).or_else(|| {
                let node = nodes
                    .iter()
                    .find(|&node| !members.iter().any(|member| member.node == *node))?;
                Some(format!("Node {node} has no member"))
            }),
            Err(cause) => Some(cause.into()),
        };
        cause.map(Reason::WaitingForEtcd)
    }

    /// The cluster serves requests: etcd has a quorum, and some Machine runs all the components.
    pub(super) fn availability_objection(&self) -> Option<Reason> {
        let has_quorum = self.etcd_members().is_ok_and(|members| {
            let voters = members.iter().filter(|member| !member.learner);
            voters.clone().filter(|member| member.problem.is_empty()).count() > voters.count() / 2
        });
        if !self.is_initialized() {
            Some(Reason::WaitingForControlPlane)
        } else if self.serving().is_empty() {
            self.components_objection()
        } else {
            self.etcd_objection().filter(|_| !has_quorum)
        }
    }

    pub(super) fn etcd_members(&self) -> Result<&[etcd::Member], &str> {
        let (_, report) = self.etcd.as_ref().ok_or("it has not been asked yet")?;
        report.members.as_deref().map_err(String::as_str)
    }
}
