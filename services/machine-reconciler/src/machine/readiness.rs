//! What keeps a Machine from being Ready, and from being Available.

use jiff::Timestamp;
use kube::ResourceExt;
use slipway_api::{
    conditions::{HEALTH_CHECK_SUCCEEDED, READY, Truth},
    gates,
};
use slipway_controller::Meta;

use super::Observed;
use crate::{deadline, reason::Reason, stages::Typed};

const PRESSURES: [&str; 3] = ["MemoryPressure", "DiskPressure", "PIDPressure"];

impl Observed {
    pub(super) fn bootstrap_objection(&self) -> Option<Reason> {
        let has_data = self.machine.spec.bootstrap.data_secret_name.is_some();
        self.bootstrap.as_ref().filter(|_| !has_data).map(|config| config.pending(READY))
    }

    pub(super) fn infrastructure_objection(&self) -> Option<Reason> {
        let pending =
            || self.machine.spec.provider_id.is_none().then(|| self.infrastructure.pending(READY));
        self.infrastructure.objection(READY, true).or_else(pending)
    }

    pub(super) fn node_objection(&self) -> Option<Reason> {
        match &self.node {
            Some(Ok(node)) => (node.status.objection()).map(|detail| Reason::NodeNotReady {
                node: node.name_any(),
                detail: detail.into(),
            }),
            Some(Err(reason)) => Some(reason.clone()),
            None if self.machine.spec.provider_id.is_none() => {
                Some(Reason::WaitingForMachine(self.machine.name_any()))
            }
            None if self.machine.is_deleting() => {
                Some(Reason::WaitingForDeletion(self.machine.title()))
            }
            None => Some(Reason::ClusterDeleting),
        }
    }

    pub(super) fn node_health_objection(&self) -> Option<Reason> {
        self.node_objection().or_else(|| {
            let node = self.node.as_ref()?.as_ref().ok()?;
            let holds = |type_: &&str| {
                node.status.condition(type_).is_some_and(|it| it.status == Truth::True)
            };
            let pressure = PRESSURES.into_iter().find(holds)?.into();
            Some(Reason::NodeUnderPressure { node: node.name_any(), pressure })
        })
    }

    pub(super) fn readiness_objection(&self) -> Option<Reason> {
        let machine = &*self.machine;
        if machine.is_deleting() {
            return Some(Reason::WaitingForDeletion(machine.title()));
        }
        let verdict =
            machine.condition(HEALTH_CHECK_SUCCEEDED).filter(|it| it.status == Truth::False);
        (self.bootstrap_objection())
            .or_else(|| self.infrastructure_objection())
            .or_else(|| self.node_health_objection())
            .or_else(|| verdict.map(|it| Reason::Unhealthy(it.message.clone())))
            .or_else(|| {
                gates::objection(&machine.spec.readiness_gates, machine.conditions())
                    .map(Reason::WaitingForGate)
            })
    }

    pub(super) fn availability_objection(&self) -> Option<Reason> {
        let seconds = self.machine.spec.min_ready_seconds.unwrap_or(0);
        let is_early = self.available_at().is_some_and(|at| self.now < at);
        self.readiness_objection()
            .or(is_early.then_some(Reason::WaitingForMinReadySeconds(seconds)))
    }

    /// If it is Ready now, and stays so.
    pub(super) fn available_at(&self) -> Option<Timestamp> {
        let ready = self.machine.condition(READY).filter(|it| it.status == Truth::True);
        let now = self.now.into();
        let since = ready.and_then(|it| it.last_transition_time.as_ref()).unwrap_or(&now);
        deadline::limit(Some(since), self.machine.spec.min_ready_seconds)
    }
}
