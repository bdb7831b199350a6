//! Questions about an object's metadata, and changes to it.

use std::collections::BTreeMap;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{LabelSelector, OwnerReference};
use kube::{
    Resource, ResourceExt,
    api::ObjectMeta,
    core::{Selector, SelectorExt},
};
use serde_json::{Value, json};
use slipway_api::names::annotation;

use crate::patch::difference;

/// What planners ask of any object.
pub trait Meta: Resource + Sized {
    fn is_deleting(&self) -> bool {
        self.meta().deletion_timestamp.is_some()
    }

    /// `clusterctl move`'s mark counts too. Being on the object itself, it does not depend on how
    /// soon the Cluster's pause reaches a cache.
    fn is_paused(&self) -> bool {
        annotation::PAUSING.iter().any(|key| self.annotation(key).is_some())
    }

    /// Nothing holds back its deletion any more.
    fn is_finalized(&self) -> bool {
        self.is_deleting() && self.finalizers().is_empty()
    }

    fn has_finalizer(&self, finalizer: &str) -> bool {
        self.finalizers().iter().any(|present| present == finalizer)
    }

    fn created(&self) -> Timestamp {
        self.creation_timestamp().map_or(Timestamp::UNIX_EPOCH, |time| time.0)
    }

    /// No selector selects everything.
    fn is_selected_by(&self, selector: Option<&LabelSelector>) -> bool {
        selector.is_none_or(|selector| selects(selector)(self.labels()))
    }

    fn label(&self, key: &str) -> Option<&str> {
        self.labels().get(key).map(String::as_str)
    }

    fn annotation(&self, key: &str) -> Option<&str> {
        self.annotations().get(key).map(String::as_str)
    }

    fn controller(&self) -> Option<&OwnerReference> {
        self.owner_references().iter().find(|owner| owner.controller == Some(true))
    }

    /// The first owner of the kind `K`.
    fn owner<K: Resource<DynamicType = ()>>(&self) -> Option<&OwnerReference> {
        self.owner_references().iter().find(|owner| {
            owner.kind == K::kind(&())
                && owner.api_version.split('/').next() == Some(&K::group(&()))
        })
    }

    /// Goes by UID: an earlier object of the same name is another owner.
    fn is_owned_by(&self, owner: &impl Resource) -> bool {
        self.owner_references()
            .iter()
            .any(|present| Some(&present.uid) == owner.meta().uid.as_ref())
    }
}

impl<K: Resource> Meta for K {}

/// For matching the labels of many objects. A malformed selector selects nothing.
pub fn selects(selector: &LabelSelector) -> impl Fn(&BTreeMap<String, String>) -> bool + use<> {
    let selector = Selector::try_from(selector.clone());
    move |labels| selector.as_ref().is_ok_and(|selector| selector.matches(labels))
}

/// Changes to an object's metadata. What is already so is no change.
#[derive(Clone, Debug, PartialEq)]
pub struct Edit {
    old: Box<ObjectMeta>,
    new: Box<ObjectMeta>,
}

impl Edit {
    pub fn of(object: &impl Resource) -> Self {
        Self { old: Box::new(object.meta().clone()), new: Box::new(object.meta().clone()) }
    }

    pub fn finalizer(mut self, finalizer: &str) -> Self {
        let finalizers = self.new.finalizers.get_or_insert_default();
        if !finalizers.iter().any(|present| present == finalizer) {
            finalizers.push(finalizer.into());
        }
        self
    }

    pub fn without_finalizer(mut self, finalizer: &str) -> Self {
        self.new.finalizers.iter_mut().for_each(|all| all.retain(|present| present != finalizer));
        self
    }

    pub fn label(mut self, key: &str, value: &str) -> Self {
        self.new.labels.get_or_insert_default().insert(key.into(), value.into());
        self
    }

    pub fn without_label(mut self, key: &str) -> Self {
        self.new.labels.as_mut().map(|labels| labels.remove(key));
        self
    }

    pub fn annotation(mut self, key: &str, value: &str) -> Self {
        self.new.annotations.get_or_insert_default().insert(key.into(), value.into());
        self
    }

    pub fn without_annotation(mut self, key: &str) -> Self {
        self.new.annotations.as_mut().map(|annotations| annotations.remove(key));
        self
    }

    /// Takes what `Resource::owner_ref` or `Resource::controller_owner_ref` gives.
    pub fn owner(mut self, owner: Option<OwnerReference>) -> Self {
        let owner = owner.expect("an owner that was read from the API server has a name and a UID");
        let owners = self.new.owner_references.get_or_insert_default();
        if !owners.iter().any(|present| present.uid == owner.uid) {
            owners.push(owner);
        }
        self
    }

    pub fn without_owner<K: Resource<DynamicType = ()>>(mut self) -> Self {
        let owners = self.new.owner_references.iter_mut();
        owners.for_each(|all| all.retain(|owner| owner.kind != K::kind(&())));
        self
    }

    /// Itself, unless it changes nothing.
    pub fn needed(self) -> Option<Self> {
        (self.old != self.new).then_some(self)
    }

    pub fn patch(&self) -> Value {
        json!({"metadata": difference(&json!(self.old), &json!(self.new))})
    }
}
