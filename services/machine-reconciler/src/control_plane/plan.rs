use std::{sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use serde_json::Value;
use slipway_api::{
    Cluster, KubeadmConfig, Machine,
    names::{annotation, finalizer},
};
use slipway_controller::{Edit, Meta, Next, act, wait};
use slipway_kubeadm::parse_version;

use super::{Member, Observed, blueprint, certificates, removal, retries, space};
use crate::{
    census,
    factory::Husk,
    inheritance::propagate,
    providers::Change,
    reason::Reason,
    reservation,
    stages::{
        Plan, Typed, batch, edit, gone, infrastructure, remove_all, share_template,
        unless_deleting, unless_paused,
    },
    world::Marks,
};

#[derive(Debug, strum::IntoStaticStr)]
pub enum Step {
    Begin(Edit),
    Adopt(Vec<Arc<Machine>>),
    CountChildren(Edit),
    OwnSecrets(Vec<Arc<Secret>>),
    ShareTemplate(Change),
    CheckInitialized,
    GenerateKeys,
    WriteKubeconfig {
        endpoint: String,
    },
    /// The next Machine waits for this.
    CheckEtcd,
    MonitorEtcd,
    Defragment(Vec<u64>),
    DisarmNoSpace,
    Mark(Vec<Marks>),
    ReserveName,
    CreateMachine(Vec<String>),
    DiscardHusk(Husk),
    UpdateMachines(Vec<(Arc<Machine>, Value)>),
    /// With the name of each Machine's Node.
    ReadCertificates(Vec<(String, Arc<KubeadmConfig>)>),
    UpdateAddOns,
    /// Deletes a Machine that holds, or may come to hold, the init lock.
    GiveUpOn(Edit, Arc<Machine>),
    /// Deletes a Machine of a running cluster.
    Retire(Arc<Machine>),
    /// The same, once the edit has recorded why.
    Remediate(Edit, Arc<Machine>),
    /// Removes its members, and then the hook that keeps its host.
    SeeOut {
        machine: Arc<Machine>,
        member_ids: Vec<u64>,
    },
    RemoveStray(u64),
    LetGo(Arc<Machine>, Edit),
    DeleteMachines(Vec<Arc<Machine>>),
    Finish,
}

pub fn plan(o: &Observed) -> Plan<Step> {
    let this = &*o.control_plane;
    unless_paused(this, o.cluster.as_deref())?;
    if this.is_deleting() {
        return delete(o);
    }
    let desired = usize::try_from(this.desired()).unwrap_or(0);
    census::inherit(this, finalizer::CONTROL_PLANE, desired, Step::CountChildren)?;
    let cluster = o.cluster.as_deref().ok_or(Reason::WaitingForOwner("Cluster"))?;
    unless_deleting(cluster)?;
    edit(census::begin(Edit::of(this).finalizer(finalizer::CONTROL_PLANE), this), Step::Begin)?;
    o.template
        .iter()
        .try_for_each(|template| share_template(template, cluster, Step::ShareTemplate))?;
    batch(o.orphans.clone(), Step::Adopt)?;
    census::complete(this, o.members.len(), desired, Step::CountChildren)?;
    if let Some(stranger) = o.others.iter().find(|machine| machine.is_control_plane()) {
        return wait(Reason::Unsupported(format!(
            "adopting the control-plane {}",
            stranger.title()
        )));
    }
    slipway_kubeadm::check_version(&this.spec.version)
        .map_err(|version| Reason::Invalid(version.to_string()))?;

    // An empty status does not show that the cluster is new: only the lock does.
    if !o.is_initialized() && o.initialized.is_none() {
        return act(Step::CheckInitialized);
    }
    keys(o)?;
    let endpoint = infrastructure(cluster)?;
    if o.credentials.kubeconfig_due_in(this) == Some(Duration::ZERO) {
        return act(Step::WriteKubeconfig { endpoint });
    }
    // A creation that is refused, as by a quota, must not keep a Machine from leaving.
    let is_leaving = |it: &Member| it.machine.is_deleting() && it.machine.is_bootstrapped();
    if let Some(names) = reservation::pending(this).filter(|_| !o.members.iter().any(is_leaving)) {
        return act(Step::CreateMachine(names));
    }
    if let Some(husk) = &o.husk {
        return act(Step::DiscardHusk(husk.clone()));
    }
    // A Machine that never had bootstrap data has no etcd member.
    let unstarted = |machine: &&Arc<Machine>| machine.is_deleting() && !machine.is_bootstrapped();
    o.machines().iter().filter(unstarted).try_for_each(let_go)?;
    propagate(&o.machines(), &blueprint::template(this, cluster), Step::UpdateMachines)?;
    if o.is_initialized() { maintain(o, cluster) } else { found(o) }
}

/// Keys are generated only for a cluster that nothing can have been built on yet.
fn keys(o: &Observed) -> Plan<Step> {
    o.credentials.belong_to(&*o.control_plane)?;
    batch(o.credentials.orphans(), Step::OwnSecrets)?;
    match o.credentials.to_generate(o.control_plane.config())?.first() {
        None => Ok(()),
        Some(_) if !o.is_initialized() && o.members.is_empty() => act(Step::GenerateKeys),
        Some(&purpose) => wait(Reason::Irreplaceable(o.credentials.title(purpose))),
    }
}

fn found(o: &Observed) -> Plan<Step> {
    let Some(first) = o.members.first() else {
        o.has_template()?;
        return act(Step::ReserveName);
    };
    if first.machine.is_deleting() {
        // There is no cluster yet whose etcd would miss it.
        let_go(&first.machine)?;
        return Ok(gone(&o.machines())?);
    }
    if o.next_question_in() == Some(Duration::ZERO) {
        return act(Step::CheckInitialized);
    }
    if first.machine.needs_remediation() {
        return act(Step::GiveUpOn(retries::admit(o, &first.machine)?, first.machine.clone()));
    }
    wait(Reason::WaitingForInit(first.machine.name_any()))
}

/// One change at a time, each on a fresh report from etcd.
fn maintain(o: &Observed, cluster: &Cluster) -> Plan<Step> {
    if o.members.is_empty() {
        return wait(Reason::Irreplaceable("every control-plane Machine".into()));
    }
    if o.next_question_in() == Some(Duration::ZERO) {
        return act(if o.waits_on_etcd() { Step::CheckEtcd } else { Step::MonitorEtcd });
    }
    batch(o.members.iter().filter_map(|member| member.marks(o)), Step::Mark)?;
    removal::see_out(o)?;
    removal::remove_strays(o)?;
    match removal::remediate(o) {
        // Another Machine, or more space, may be what makes it safe.
        Err(Next::Wait(refusal)) => match reshape(o, cluster) {
            step @ Err(Next::Act(_)) => step,
            _ => wait(refusal),
        },
        step => step.and_then(|()| reshape(o, cluster)),
    }
}

fn reshape(o: &Observed, cluster: &Cluster) -> Plan<Step> {
    space::reclaim(o)?;
    within_one_minor(o)?;
    if o.missing() > 0 || o.is_rolling() {
        o.has_template()?;
    }
    if o.has_one_too_many() {
        return removal::scale_down(o);
    }
    if let Some(reason) = o.join_objection() {
        return wait(reason);
    }
    if o.missing() > 0 || o.is_rolling() {
        // Until the Cluster shows it too, a new Machine would ask for the init lock.
        let may_join = cluster.control_plane_initialized();
        return if may_join {
            act(Step::ReserveName)
        } else {
            wait(Reason::WaitingForControlPlane)
        };
    }
    if !o.add_ons_are_current {
        return act(Step::UpdateAddOns);
    }
    certificates::plan(o)?;
    let (desired, available) =
        (o.control_plane.desired(), o.members.iter().map(|it| i32::from(it.is_available())).sum());
    if available < desired {
        wait(Reason::WaitingForReplicas { available, desired })
    } else {
        Ok(())
    }
}

/// kubeadm joins a control plane that is at most one minor version behind.
fn within_one_minor(o: &Observed) -> Result<(), Reason> {
    let minor = |version: &str| parse_version(version).map(|it| it.minor);
    let oldest = o.members.iter().filter_map(|it| minor(it.machine.spec.version.as_deref()?)).min();
    match oldest.zip(minor(&o.control_plane.spec.version)) {
        Some((oldest, wanted)) if wanted > oldest + 1 => Err(Reason::Invalid(format!(
            "spec.version skips a minor version: a Machine runs v1.{oldest}, so go to v1.{} first",
            oldest + 1
        ))),
        _ => Ok(()),
    }
}

/// With the whole control plane going, there is no quorum to keep and nowhere to drain to.
fn delete(o: &Observed) -> Plan<Step> {
    let this = &*o.control_plane;
    if !this.has_finalizer(finalizer::CONTROL_PLANE) {
        return Ok(());
    }
    let machines = o.machines();
    if !machines.is_empty() && !this.has_finalizer("orphan") {
        let workers: Vec<_> =
            o.others.iter().filter(|machine| !machine.is_control_plane()).cloned().collect();
        gone(&workers)?;
        machines.iter().try_for_each(let_go)?;
    }
    remove_all(this, &machines, Step::DeleteMachines)?;
    act(Step::Finish)
}

fn let_go(machine: &Arc<Machine>) -> Plan<Step> {
    let edit = Edit::of(&**machine)
        .without_annotation(annotation::ETCD_CLEANUP_HOOK)
        .annotation(annotation::EXCLUDE_NODE_DRAINING, "");
    edit.needed().map_or(Ok(()), |edit| act(Step::LetGo(machine.clone(), edit)))
}
