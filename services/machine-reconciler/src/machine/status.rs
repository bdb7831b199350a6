use kube::ResourceExt;
use slipway_api::{
    conditions::{AVAILABLE, Condition, READY, UP_TO_DATE},
    machine::{MachineInitialization, MachinePhase, MachineStatus, NodeReference},
};
use slipway_controller::{Meta, Report};

use super::Observed;
use crate::{reason::Reason, stages::Typed};

pub fn status(o: &Observed, report: &Report) -> MachineStatus {
    let machine = &*o.machine;
    let mut status = machine.status.clone().unwrap_or_default();
    let has_data = machine.spec.bootstrap.data_secret_name.is_some();
    let has_host = machine.spec.provider_id.is_some();
    status.observed_generation = machine.metadata.generation;
    status.initialization = (has_data || has_host).then_some(MachineInitialization {
        bootstrap_data_secret_created: has_data.then_some(true),
        infrastructure_provisioned: has_host.then_some(true),
    });
    if let Some(host) = o.infrastructure.of(machine).filter(|_| has_host) {
        status.addresses = host.status.addresses.clone();
        status.failure_domain = host.status.failure_domain.clone();
    }
    if let Some(Ok(node)) = &o.node {
        status.node_ref = Some(NodeReference { name: node.name_any() });
        status.node_info = node.status.node_info.clone();
    }
    status.phase = Some(match (machine.is_deleting(), &status.node_ref, has_host, has_data) {
        (true, ..) => MachinePhase::Deleting,
        (_, Some(_), ..) => MachinePhase::Running,
        (_, _, true, _) => MachinePhase::Provisioned,
        (.., true) => MachinePhase::Provisioning,
        _ => MachinePhase::Pending,
    });

    let parts = [
        (
            "BootstrapConfigReady",
            o.bootstrap.as_ref().filter(|_| !has_data).map(|config| config.pending(READY)),
        ),
        ("InfrastructureReady", o.infrastructure_objection()),
        ("NodeReady", o.node_objection()),
    ];
    let deleting = machine.is_deleting().then(|| Reason::WaitingForDeletion(machine.title()));
    let unready = deleting.or_else(|| parts.iter().find_map(|(_, objection)| objection.clone()));
    let conditions = [(AVAILABLE, unready.clone()), (READY, unready)].into_iter().chain(parts);
    let conditions = conditions.map(|(type_, objection)| Condition::unless(type_, objection));
    let up_to_date = o.up_to_date.map(|holds| Condition::new(UP_TO_DATE, holds));
    report.record(&machine.metadata, &mut status.conditions, conditions.chain(up_to_date));
    status
}
