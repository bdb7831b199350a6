//! Why the provider waits, and the status that says so.

use std::str::FromStr;

use kube::{Resource, api::ObjectMeta};
use local_provider::{FAULTS, Initialization, Status};
use slipway_api::{
    Cluster,
    conditions::{Condition, READY},
};
use slipway_controller::{Meta, Report};

#[derive(Debug, thiserror::Error, strum::IntoStaticStr)]
pub enum Reason {
    #[error("it or its Cluster is paused")]
    Paused,
    #[error("no {0} owns it yet")]
    WaitingForOwner(&'static str),
    #[error("its Machine has no bootstrap data yet")]
    WaitingForBootstrapData,
    #[error("{0}")]
    MachineFailed(String),
    #[error("the machine no longer exists")]
    MachineGone,
    #[error("{FAULTS}: {0}")]
    InvalidFaults(anyhow::Error),
}

pub type Plan<Step> = slipway_controller::Plan<Step, Reason>;

pub fn unless_paused(object: &impl Resource, cluster: Option<&Cluster>) -> Result<(), Reason> {
    let paused =
        object.is_paused() || cluster.is_some_and(|cluster| cluster.spec.paused == Some(true));
    if paused { Err(Reason::Paused) } else { Ok(()) }
}

pub fn faults<F: FromStr<Err = anyhow::Error>>(object: &impl Resource) -> Result<F, Reason> {
    object.annotation(FAULTS).unwrap_or_default().parse().map_err(Reason::InvalidFaults)
}

pub fn status(
    object: &ObjectMeta,
    old: Option<&Status>,
    provisioned: bool,
    report: &Report,
) -> Status {
    let mut status = old.cloned().unwrap_or_default();
    status.initialization = provisioned.then_some(Initialization { provisioned });
    let objection = Some(report.message()).filter(|message| !message.is_empty());
    report.record(object, &mut status.conditions, [Condition::unless(READY, objection)]);
    status
}
