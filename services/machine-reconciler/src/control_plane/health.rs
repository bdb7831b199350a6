//! What the observations say about the control plane's health, and when to ask again.

use std::time::Duration;

use kube::ResourceExt;
use slipway_api::conditions::AVAILABLE;
use slipway_controller::Meta;
use slipway_proto::etcd;

use super::{Member, Observed};
use crate::reason::Reason;

/// How often a peer without a watch is asked while the next step waits for nothing else.
const EAGERLY: Duration = Duration::from_millis(500);
const WHILE_UNHEALTHY: Duration = Duration::from_secs(10);
const WHILE_HEALTHY: Duration = Duration::from_secs(60);

impl Member {
    pub(super) fn is_available(&self) -> bool {
        self.machine.holds(AVAILABLE) && self.objection().is_none()
    }

    fn objection(&self) -> Option<Reason> {
        if self.machine.is_deleting() {
            Some(Reason::WaitingForDeletion(format!("Machine {}", self.machine.name_any())))
        } else if self.machine.node_name().is_none() {
            Some(Reason::WaitingForMachine(self.machine.name_any()))
        } else {
            self.unready_pod.clone().map(Reason::WaitingForComponent)
        }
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

    fn nodes(&self) -> Vec<String> {
        self.members
            .iter()
            .filter_map(|member| member.machine.node_name())
            .map(Into::into)
            .collect()
    }

    pub(super) fn missing(&self) -> i32 {
        self.control_plane.desired() - i32::try_from(self.members.len()).unwrap_or(i32::MAX)
    }

    /// Nothing but etcd's health stands before the next Machine.
    pub(super) fn waits_on_etcd(&self) -> bool {
        self.missing() > 0
            && self.components_objection().is_none()
            && self.members.iter().all(|m| m.up_to_date)
    }

    /// How long the latest answer of the lock or of etcd is good for. None if nobody can be asked.
    pub(super) fn next_question_in(&self) -> Option<Duration> {
        if self.unreachable.is_some() {
            return None;
        }
        if !self.is_initialized() {
            return Some(
                self.initialized.map_or(Duration::ZERO, |(age, _)| EAGERLY.saturating_sub(age)),
            );
        }
        if self.serving().is_empty() {
            return None;
        }
        let Some((age, _)) =
            self.etcd.as_ref().filter(|(_, report)| report.serving == self.serving())
        else {
            return Some(Duration::ZERO);
        };
        let lifetime = match self.etcd_objection() {
            _ if self.waits_on_etcd() => EAGERLY,
            Some(_) => WHILE_UNHEALTHY,
            None => WHILE_HEALTHY,
        };
        Some(lifetime.saturating_sub(*age))
    }

    pub(super) fn components_objection(&self) -> Option<Reason> {
        self.unreachable.clone().or_else(|| self.members.iter().find_map(Member::objection))
    }

    /// Healthy means one healthy voter for each Node, and no other member.
    pub(super) fn etcd_objection(&self) -> Option<Reason> {
        let nodes = self.nodes();
        let problem = |member: &etcd::Member| {
            let what = if !member.problem.is_empty() {
                &member.problem
            } else if member.learner {
                "is still a learner"
            } else if !nodes.contains(&member.node) {
                "belongs to no Machine"
            } else {
                return None;
            };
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

    fn etcd_members(&self) -> Result<&[etcd::Member], &str> {
        let (_, report) = self.etcd.as_ref().ok_or("it has not been asked yet")?;
        report.members.as_deref().map_err(String::as_str)
    }
}
