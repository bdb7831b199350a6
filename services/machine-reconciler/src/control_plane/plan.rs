use std::{cmp::Ordering::*, sync::Arc, time::Duration};

use kube::ResourceExt;
use slipway_api::{
    Cluster, Machine,
    conditions::{Truth, UP_TO_DATE},
    names::{annotation, finalizer},
    secret::Purpose,
};
use slipway_controller::{Edit, Meta, act, wait};

use super::{Member, Observed};
use crate::{
    providers::{Change, other_owner},
    reason::Reason,
    reservation,
    stages::{
        Plan, Typed, edit, gone, infrastructure, remove_all, share_template, unless_deleting,
        unless_paused,
    },
};

#[derive(Debug, strum::IntoStaticStr)]
pub enum Step {
    Begin(Edit),
    ShareTemplate(Change),
    CheckInitialized,
    GenerateKeys(Vec<Purpose>),
    WriteKubeconfig {
        endpoint: String,
    },
    /// The next Machine waits for this.
    CheckEtcd,
    MonitorEtcd,
    MarkUpToDate(Arc<Machine>, bool),
    ReserveName,
    CreateMachine(Vec<String>),
    DiscardHusk(Arc<Machine>),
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
    let cluster = o.cluster.as_deref().ok_or(Reason::WaitingForOwner("Cluster"))?;
    unless_deleting(cluster)?;
    edit(Edit::of(this).finalizer(finalizer::CONTROL_PLANE), Step::Begin)?;
    o.template
        .iter()
        .try_for_each(|template| share_template(template, cluster, Step::ShareTemplate))?;
    if let Some(stranger) = o.others.iter().find(|machine| machine.is_control_plane()) {
        return wait(Reason::Unsupported(format!(
            "adopting the control-plane {}",
            stranger.title()
        )));
    }
    slipway_kubeadm::check_version(&this.spec.version)
        .map_err(|version| Reason::Unsupported(version.to_string()))?;

    // An empty status does not show that the cluster is new: only the lock does.
    if !o.is_initialized() && o.initialized.is_none() {
        return act(Step::CheckInitialized);
    }
    keys(o)?;
    let endpoint = infrastructure(cluster)?;
    if o.secret_is_missing(Purpose::Kubeconfig) {
        return act(Step::WriteKubeconfig { endpoint });
    }
    if let Some(names) = reservation::pending(this) {
        return act(Step::CreateMachine(names));
    }
    if let Some(husk) = &o.husk {
        return act(Step::DiscardHusk(husk.clone()));
    }
    // A Machine that never had bootstrap data has no etcd member.
    let unstarted = |machine: &&Arc<Machine>| machine.is_deleting() && !machine.is_bootstrapped();
    o.machines().iter().filter(unstarted).try_for_each(let_go)?;
    if o.is_initialized() { grow(o, cluster) } else { found(o) }
}

/// Keys are generated only for a cluster that nothing can have been built on yet.
fn keys(o: &Observed) -> Plan<Step> {
    for secret in o.secrets.iter().filter_map(|(_, secret)| secret.as_deref()) {
        // That of a deleted cluster of this name, which the garbage collector is about to remove.
        if let Some(owner) = other_owner(secret, &*o.control_plane) {
            return wait(Reason::NotOurs { object: secret.title(), owner });
        }
    }
    let missing: Vec<_> =
        Purpose::KEY_PAIRS.into_iter().filter(|&purpose| o.secret_is_missing(purpose)).collect();
    match missing.first() {
        None => Ok(()),
        Some(_) if !o.is_initialized() && o.members.is_empty() => act(Step::GenerateKeys(missing)),
        Some(purpose) => {
            wait(Reason::Irreplaceable(format!("Secret {}", purpose.name(&o.cluster_name()))))
        }
    }
}

fn found(o: &Observed) -> Plan<Step> {
    let Some(first) = o.members.first() else { return act(Step::ReserveName) };
    if first.machine.is_deleting() {
        // There is no cluster yet whose etcd would miss it.
        let_go(&first.machine)?;
        return Ok(gone(&o.machines())?);
    }
    if o.next_question_in() == Some(Duration::ZERO) {
        return act(Step::CheckInitialized);
    }
    wait(Reason::WaitingForInit(first.machine.name_any()))
}

fn grow(o: &Observed, cluster: &Cluster) -> Plan<Step> {
    if o.members.is_empty() {
        return wait(Reason::Irreplaceable("every control-plane Machine".into()));
    }
    if o.next_question_in() == Some(Duration::ZERO) {
        return act(if o.waits_on_etcd() { Step::CheckEtcd } else { Step::MonitorEtcd });
    }
    o.members.iter().try_for_each(mark)?;
    if o.members.iter().any(|member| member.machine.is_deleting() && is_hooked(&member.machine)) {
        return wait(Reason::Unsupported("removing a Machine's etcd member".into()));
    }
    if o.members.iter().any(|member| !member.up_to_date) {
        return wait(Reason::Unsupported(
            "rolling out a changed version, template or config".into(),
        ));
    }
    if let Some(reason) = o.components_objection().or(o.etcd_objection()) {
        return wait(reason);
    }
    let desired = o.control_plane.desired();
    let available = o.members.iter().map(|member| i32::from(member.is_available())).sum();
    match o.missing().cmp(&0) {
        // Until the Cluster shows it too, a new Machine would ask for the init lock.
        Greater if !cluster.control_plane_initialized() => wait(Reason::WaitingForControlPlane),
        Greater => act(Step::ReserveName),
        Less => wait(Reason::Unsupported("scaling a control plane down".into())),
        Equal if available < desired => wait(Reason::WaitingForReplicas { available, desired }),
        Equal => Ok(()),
    }
}

/// Waits for the Node, as the Machine's own controller is busy with its status until then.
fn mark(Member { machine, up_to_date, .. }: &Member) -> Plan<Step> {
    let Some(status) = machine.status.as_ref().filter(|status| status.node_ref.is_some()) else {
        return Ok(());
    };
    let marked = status.conditions.get(UP_TO_DATE).map(|condition| condition.status == Truth::True);
    if marked == Some(*up_to_date) {
        Ok(())
    } else {
        act(Step::MarkUpToDate(machine.clone(), *up_to_date))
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

fn is_hooked(machine: &Machine) -> bool {
    machine.annotation(annotation::ETCD_CLEANUP_HOOK).is_some()
}

fn let_go(machine: &Arc<Machine>) -> Plan<Step> {
    let edit = Edit::of(&**machine)
        .without_annotation(annotation::ETCD_CLEANUP_HOOK)
        .annotation(annotation::EXCLUDE_NODE_DRAINING, "");
    edit.needed().map_or(Ok(()), |edit| act(Step::LetGo(machine.clone(), edit)))
}

impl Observed {
    fn secret_is_missing(&self, purpose: Purpose) -> bool {
        self.secrets.iter().any(|(of, secret)| *of == purpose && secret.is_none())
    }
}
