//! Why a plan waits. The variant is a condition's reason, and the text its message.

use kube::{Resource, api::ObjectMeta};
use slipway_api::{
    Cluster,
    conditions::{Condition, Conditions, READY},
    names::annotation::{ADOPT, OPENSTACK},
    openstack::status::Initialization,
};
use slipway_controller::{Meta, Next, Report};

use crate::{
    api::{self, CloudError},
    step::Step,
};

pub type Plan<T = ()> = slipway_controller::Plan<Step, Reason, T>;

#[derive(Clone, Debug, PartialEq, thiserror::Error, strum::IntoStaticStr)]
pub enum Reason {
    #[error("it or its Cluster is paused")]
    Paused,
    #[error("Slipway does not support {0}")]
    Unsupported(&'static str),
    #[error("{0}")]
    Invalid(String),
    #[error("{0} does not exist")]
    Missing(String),
    #[error("no {0} owns it yet")]
    WaitingForOwner(&'static str),
    #[error("the cluster's infrastructure is not provisioned yet")]
    WaitingForInfrastructure,
    #[error("its Machine has no bootstrap data yet")]
    WaitingForBootstrapData,
    #[error("waiting for {0} to be deleted")]
    WaitingForDeletion(String),

    #[error(transparent)]
    #[strum(transparent)]
    Cloud(CloudError),
    #[error("{0}")]
    StepFailed(String),
    #[error("waiting for the cloud: {0}")]
    WaitingForCloud(String),
    #[error("{0} is settled before anything else happens")]
    OutcomeUnknown(&'static str),
    #[error("{0}")]
    Unresolved(String),
    #[error("the annotation {OPENSTACK} is damaged: {0}")]
    RecordDamaged(String),
    #[error("its resources are in {recorded}, and the credentials lead to {found}")]
    WrongProject { recorded: String, found: String },
    #[error(
        "{0} belongs to an earlier cluster of this namespace and name. Restore that cluster's \
         objects, or delete its resources. Until then nothing is created or deleted"
    )]
    ResourcesExist(String),
    #[error(
        "nothing but the name shows that {0} is its own. List the ids of all that are in the \
         annotation {ADOPT}, which may be empty"
    )]
    AdoptionAmbiguous(String),
    #[error("{0} belongs to something else")]
    NotOurs(String),
    #[error("its deletion is blocked by what is not its own: {0}")]
    DeletionBlocked(String),

    #[error("{0}")]
    ResourceFailed(String),
    #[error("{resource} is {status}")]
    NotActive { resource: String, status: String },
    #[error("{0} is gone, and cannot be made again")]
    Irreplaceable(String),
}

impl Reason {
    pub fn not_active(resource: &api::Resource) -> Self {
        Self::NotActive { resource: resource.to_string(), status: resource.status().into() }
    }
}

pub fn unless_paused(object: &impl Resource, cluster: Option<&Cluster>) -> Result<(), Reason> {
    let is_paused = object.is_paused() || cluster.is_some_and(|it| it.spec.paused == Some(true));
    if is_paused { Err(Reason::Paused) } else { Ok(()) }
}

pub const PROVISIONED: Option<Initialization> = Some(Initialization { provisioned: Some(true) });

/// Sets `Ready`, and conditions that follow it. Losing sight of the cloud changes none of them:
/// an outage of its API would otherwise make all machines look broken at once.
pub fn report_readiness(
    (object, conditions): (&ObjectMeta, &mut Conditions),
    [was_provisioned, is_provisioned]: [bool; 2],
    outcome: Plan,
    report: &Report,
    follower: &str,
) {
    let is_ready = match outcome {
        _ if !is_provisioned || object.deletion_timestamp.is_some() => false,
        Ok(()) => true,
        Err(Next::Wait(
            Reason::ResourceFailed(_) | Reason::NotActive { .. } | Reason::Irreplaceable(_),
        )) => false,
        Err(_) => conditions.holds(READY) || !was_provisioned,
    };
    let condition = |type_| match report.code().filter(|_| !is_ready) {
        Some(code) => Condition::unless(type_, Some(report.message())).because(code),
        None => Condition::new(type_, is_ready),
    };
    report.record(object, conditions, [READY, follower].map(condition));
}
