//! Stages that the plans of several controllers share.

use std::sync::Arc;

use kube::{Resource, ResourceExt};
use serde_json::Value;
use slipway_api::{Cluster, contract::ProviderObject, names::label};
use slipway_controller::{Edit, Meta, act, wait};

use crate::{
    inheritance::Inheritance,
    providers::{Change, Provided, other_owner},
    reason::Reason,
};

pub type Plan<Step, T = ()> = slipway_controller::Plan<Step, Reason, T>;

/// The most objects that one step writes.
pub const BATCH: usize = 50;

pub trait Typed: Resource<DynamicType = ()> + Sized {
    /// As in "Machine demo-x7k".
    fn title(&self) -> String {
        format!("{} {}", Self::kind(&()), self.name_any())
    }
}

impl<K: Resource<DynamicType = ()>> Typed for K {}

/// A pause holds back deletion too: `clusterctl move` deletes objects whose machines must live on.
pub fn unless_paused(object: &impl Typed, cluster: Option<&Cluster>) -> Result<(), Reason> {
    if object.is_paused() {
        return Err(Reason::Paused(object.title()));
    }
    match cluster {
        Some(cluster) if cluster.spec.paused == Some(true) => Err(Reason::Paused(cluster.title())),
        _ => Ok(()),
    }
}

pub fn existing<'a>(cluster: Option<&'a Cluster>, name: &str) -> Result<&'a Cluster, Reason> {
    cluster.ok_or_else(|| Reason::Missing(format!("Cluster {name}")))
}

pub fn unless_deleting(cluster: &Cluster) -> Result<(), Reason> {
    if cluster.is_deleting() { Err(Reason::ClusterDeleting) } else { Ok(()) }
}

/// Returns the endpoint, once machines can be made for the cluster.
pub fn infrastructure(cluster: &Cluster) -> Result<String, Reason> {
    if !cluster.infrastructure_provisioned() {
        return Err(Reason::WaitingForInfrastructure);
    }
    cluster.endpoint().ok_or(Reason::WaitingForEndpoint)
}

/// Makes an object a member of its cluster, which owns it unless something else controls it.
pub fn membership(object: &impl Resource, finalizer: &str, cluster: &Cluster) -> Edit {
    let edit =
        Edit::of(object).finalizer(finalizer).label(label::CLUSTER_NAME, &cluster.name_any());
    // A Cluster that is going may have let go of it on purpose, with `--cascade=orphan`.
    if object.controller().is_some() || cluster.is_deleting() {
        edit
    } else {
        edit.owner(cluster.owner_ref(&()))
    }
}

/// Takes `step` if the edit changes anything.
pub fn edit<Step>(edit: Edit, step: fn(Edit) -> Step) -> Plan<Step> {
    edit.needed().map_or(Ok(()), |edit| act(step(edit)))
}

/// Gives a provider's object the owner and label that it waits for, unless it is someone else's.
pub fn claim<'a, Step>(
    provided: &'a Provided,
    owner: &impl Typed,
    controls: bool,
    cluster: &Cluster,
    step: fn(Change) -> Step,
) -> Plan<Step, &'a ProviderObject> {
    let object = provided.require()?;
    if let Some(other) = other_owner(&**object, owner) {
        return wait(Reason::NotOurs { object: provided.reference.to_string(), owner: other });
    }
    let reference = if controls { owner.controller_owner_ref(&()) } else { owner.owner_ref(&()) };
    let edit = Edit::of(&**object).owner(reference).label(label::CLUSTER_NAME, &cluster.name_any());
    edit.needed().map_or(Ok(object), |edit| act(step(change(provided, object, Some(edit.patch())))))
}

/// Gives a provider's object what its owner has inherited.
pub fn pass_on<Step>(
    provided: &Provided,
    owner: &impl Resource,
    step: fn(Change) -> Step,
) -> Plan<Step> {
    let object = provided.require()?;
    let patch = Inheritance::of(owner).patch(&**object);
    if patch.is_empty() { Ok(()) } else { act(step(change(provided, object, Some(patch.into())))) }
}

/// Lets a template be collected with the last cluster that uses it. One that is missing holds up
/// only new Machines: Helm deletes the old one while its Machines are still being replaced.
pub fn share_template<Step>(
    template: &Provided,
    cluster: &Cluster,
    step: fn(Change) -> Step,
) -> Plan<Step> {
    let Ok(object) = template.require() else { return Ok(()) };
    let edit = Edit::of(&**object).owner(cluster.owner_ref(&()));
    edit.needed().map_or(Ok(()), |edit| act(step(change(template, object, Some(edit.patch())))))
}

/// Deletes a provider's object and waits for it to go. Someone else's is left alone.
pub fn remove<Step>(
    provided: Option<&Provided>,
    owner: &impl Typed,
    step: fn(Change) -> Step,
) -> Plan<Step> {
    let Some(provided) = provided else { return Ok(()) };
    match &provided.lookup {
        Ok(None) | Err(Reason::ProviderNotInstalled(_)) => Ok(()),
        Err(reason) => wait(reason.clone()),
        Ok(Some(object)) if other_owner(&**object, owner).is_some() => Ok(()),
        Ok(Some(object)) if object.is_deleting() => {
            wait(Reason::WaitingForDeletion(provided.reference.to_string()))
        }
        Ok(Some(object)) => act(step(change(provided, object, None))),
    }
}

/// Deletes children by `step`, and waits for them to go.
pub fn remove_all<K: Typed, Step>(
    parent: &impl Resource,
    children: &[Arc<K>],
    step: fn(Vec<Arc<K>>) -> Step,
) -> Plan<Step> {
    // `kubectl delete --cascade=orphan` asks for the children to stay.
    if parent.has_finalizer("orphan") {
        return wait(Reason::Orphaning);
    }
    let live: Vec<_> = children.iter().filter(|child| !child.is_deleting()).cloned().collect();
    if live.is_empty() { Ok(gone(children)?) } else { act(step(live)) }
}

/// Takes `step` on the first few of `items`, if there are any.
pub fn batch<T, Step>(items: impl IntoIterator<Item = T>, step: fn(Vec<T>) -> Step) -> Plan<Step> {
    let first: Vec<_> = items.into_iter().take(BATCH).collect();
    if first.is_empty() { Ok(()) } else { act(step(first)) }
}

pub fn gone<K: Typed>(objects: &[Arc<K>]) -> Result<(), Reason> {
    objects.first().map_or(Ok(()), |object| Err(Reason::WaitingForDeletion(object.title())))
}

fn change(provided: &Provided, object: &Arc<ProviderObject>, patch: Option<Value>) -> Change {
    Change {
        reference: provided.reference.clone(),
        object: object.clone(),
        patch: patch.map(Box::new),
    }
}
