//! Empties a Machine's Node of Pods and volumes, before its host goes.

use std::sync::Arc;

use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use slipway_api::{
    conditions::{READY, Truth},
    drain::Behavior,
    names::annotation,
};
use slipway_controller::{Key, Meta, act, wait};

use super::{Observed, occupants::Occupants, plan::Step};
use crate::{deadline, reason::Reason, stages::Plan, workloads::Node};

/// What keeps it from being read is reported as the stage's own wait, so that its timeout runs.
pub type View<'a> = Result<(&'a Arc<Node>, &'a Occupants), &'a Reason>;

pub fn plan(o: &Observed, view: View) -> Plan<Step> {
    let [drain, detach] = o.stage_deadlines();
    let is_on = |exclusion, deadline: Option<Timestamp>| {
        o.machine.annotation(exclusion).is_none() && deadline.is_none_or(|at| o.now < at)
    };
    if is_on(annotation::EXCLUDE_NODE_DRAINING, drain) {
        let (node, occupants) = view.map_err(|cause| Reason::DrainingNode(cause.to_string()))?;
        evict(o, node, occupants)?;
    }
    // Pods that are not evicted would keep their volumes for ever.
    if is_on(annotation::EXCLUDE_VOLUME_WAIT, detach)
        && o.machine.annotation(annotation::EXCLUDE_NODE_DRAINING).is_none()
    {
        let (node, occupants) = match view {
            Err(_) if drain.is_some_and(|at| at <= o.now) => return Ok(()),
            view => view.map_err(|cause| Reason::WaitingForVolumeDetach(cause.to_string()))?,
        };
        if !occupants.volumes.is_empty() && !is_unreachable(node) {
            return wait(Reason::WaitingForVolumeDetach(occupants.volumes.join(", ")));
        }
    }
    Ok(())
}

fn evict(o: &Observed, node: &Arc<Node>, occupants: &Occupants) -> Plan<Step> {
    if node.spec.unschedulable != Some(true) {
        return act(Step::Cordon(node.clone()));
    }
    // Without a kubelet, a Pod never finishes and never goes.
    let is_dead = is_unreachable(node);
    let has_completed = |pod: &Pod| {
        matches!(
            pod.status.as_ref().and_then(|it| it.phase.as_deref()),
            Some("Succeeded" | "Failed")
        )
    };
    let in_the_way = occupants.pods.iter().filter(|(pod, treatment)| match treatment.behavior {
        Behavior::Skip => false,
        Behavior::WaitCompleted => !has_completed(pod) && !is_dead,
        Behavior::Drain => !(is_dead && pod.is_deleting()),
    });
    let Some(order) = in_the_way.clone().map(|(_, it)| it.order.unwrap_or(0)).min() else {
        return Ok(());
    };
    let batch = in_the_way.filter(|(_, treatment)| treatment.order.unwrap_or(0) == order);
    let due =
        batch.clone().filter(|(pod, it)| it.behavior == Behavior::Drain && !pod.is_deleting());
    let pods: Vec<_> = due.map(|(pod, _)| pod.clone()).collect();
    match &o.eviction_refused {
        Some(refusal) if !pods.is_empty() => wait(Reason::DrainingNode(refusal.clone())),
        None if !pods.is_empty() => act(Step::Evict { pods, at_once: is_dead }),
        _ => {
            let first = batch.map(|(pod, _)| Key::of(&**pod).to_string()).min().unwrap_or_default();
            wait(Reason::DrainingNode(format!("waiting for Pod {first} to finish")))
        }
    }
}

fn is_unreachable(node: &Node) -> bool {
    node.status.condition(READY).is_some_and(|ready| ready.status == Truth::Unknown)
}

impl Observed {
    /// Of the drain, and of the wait for volumes.
    pub(super) fn stage_deadlines(&self) -> [Option<Timestamp>; 2] {
        let timeouts = self.machine.spec.deletion.unwrap_or_default();
        let started =
            self.machine.status.as_ref().and_then(|it| it.deletion.clone()).unwrap_or_default();
        [
            deadline::limit(
                started.node_drain_start_time.as_ref(),
                timeouts.node_drain_timeout_seconds,
            ),
            deadline::limit(
                started.wait_for_node_volume_detach_start_time.as_ref(),
                timeouts.node_volume_detach_timeout_seconds,
            ),
        ]
    }
}
