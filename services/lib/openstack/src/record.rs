//! What is stored on an object before anything is created for it.
//!
//! Plans get a [`Record`] only from the API server's copy of the object, and can create nothing
//! without the mark in it.

use kube::Resource;
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::json;
use slipway_api::names::annotation;
use slipway_controller::{Edit, Key, Meta, act};

use crate::{
    api::Place,
    mark::Mark,
    reason::{Plan, Reason},
    step::Step,
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Record<T> {
    /// The object's namespace and name. Under another, the record is part of a copied manifest.
    pub of: String,
    pub mark: Mark,
    pub place: Place,
    #[serde(flatten)]
    pub own: T,
}

impl<T: Clone + Serialize + DeserializeOwned> Record<T> {
    pub fn new(object: &impl Resource, mark: Mark, place: &Place, own: T) -> Self {
        let of = Key::of(object).to_string();
        Self { of, mark, place: place.clone(), own }
    }

    pub fn of(object: &impl Resource) -> Result<Option<Self>, Reason> {
        let Some(text) = object.annotation(annotation::OPENSTACK) else { return Ok(None) };
        let record: Self =
            serde_json::from_str(text).map_err(|error| Reason::RecordDamaged(error.to_string()))?;
        Ok((record.of == Key::of(object).to_string()).then_some(record))
    }

    /// The record and the finalizer are stored together.
    pub fn edit(&self, object: &impl Resource, finalizer: &str) -> Edit {
        let edit = Edit::of(object).annotation(annotation::OPENSTACK, &json!(self).to_string());
        if object.is_deleting() { edit } else { edit.finalizer(finalizer) }
    }

    pub fn changed(&self, change: impl FnOnce(&mut Self)) -> Self {
        let mut changed = self.clone();
        change(&mut changed);
        changed
    }
}

/// For an object without a record of its own.
pub fn is_copy(object: &impl Resource) -> bool {
    object.annotation(annotation::OPENSTACK).is_some()
}

/// A restore or a replace may have dropped the finalizer.
pub fn keep_finalizer(object: &impl Resource, finalizer: &str) -> Plan {
    Edit::of(object).finalizer(finalizer).needed().map_or(Ok(()), |edit| act(Step::Record(edit)))
}

pub fn finish(object: &impl Resource, finalizer: &str) -> Plan {
    let edit = Edit::of(object).without_finalizer(finalizer);
    edit.needed().map_or(Ok(()), |edit| act(Step::Finish(edit)))
}
