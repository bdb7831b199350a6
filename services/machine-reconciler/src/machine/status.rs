use kube::ResourceExt;
use slipway_api::{
    conditions::{AVAILABLE, CONNECTION_DOWN, Condition, READY, Truth, UP_TO_DATE},
    machine::{MachineInitialization, MachinePhase, MachineStatus, NodeReference},
};
use slipway_controller::{Meta, Report};

use super::Observed;
use crate::{deadline, reason::Reason};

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
        status.failure_domain =
            host.status.failure_domain.clone().or(host.spec.failure_domain.clone());
    }
    if let Some(Ok(node)) = &o.node {
        status.node_ref = Some(NodeReference { name: node.name_any() });
        status.node_info = node.status.node_info.clone();
    }
    let mut stages = status.deletion.take().unwrap_or_default();
    match report.code() {
        // A cordon that keeps failing must not keep the timeout from running.
        Some("DrainingNode" | "StepFailed") if o.occupants.is_some() => {
            _ = stages.node_drain_start_time.get_or_insert(o.now.into())
        }
        Some("WaitingForVolumeDetach") => {
            _ = stages.wait_for_node_volume_detach_start_time.get_or_insert(o.now.into())
        }
        _ => {}
    }
    status.deletion = Some(stages).filter(|stages| *stages != Default::default());
    status.phase = Some(match (machine.is_deleting(), &status.node_ref, has_host, has_data) {
        (true, ..) => MachinePhase::Deleting,
        (_, Some(_), ..) => MachinePhase::Running,
        (_, _, true, _) => MachinePhase::Provisioned,
        (.., true) => MachinePhase::Provisioning,
        _ => MachinePhase::Pending,
    });

    let config = o.bootstrap.as_ref().and_then(|config| config.of(machine));
    status.certificates_expiry_date =
        deadline::certificates_expiry(machine, config).map(Into::into);

    let of_node = |type_, objection| match objection {
        Some(unseen @ Reason::WorkloadUnreachable(_)) => Condition {
            status: Truth::Unknown,
            ..Condition::unless(type_, Some(unseen)).because(CONNECTION_DOWN)
        },
        objection => Condition::unless(type_, objection),
    };
    let conditions = [
        Condition::unless(AVAILABLE, o.availability_objection()),
        Condition::unless(READY, o.readiness_objection()),
        Condition::unless("BootstrapConfigReady", o.bootstrap_objection()),
        Condition::unless("InfrastructureReady", o.infrastructure_objection()),
        of_node("NodeReady", o.node_objection()),
        of_node("NodeHealthy", o.node_health_objection()),
    ];
    let up_to_date = o.up_to_date.map(|holds| Condition::new(UP_TO_DATE, holds));
    report.record(
        &machine.metadata,
        &mut status.conditions,
        conditions.into_iter().chain(up_to_date),
    );
    status
}
