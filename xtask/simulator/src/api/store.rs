//! A cluster's objects, and the recent changes that a watch can resume from.

use std::{
    collections::{BTreeMap, VecDeque},
    sync::Arc,
};

use jiff::Timestamp;
use serde_json::{Value, json};

use super::kinds;

/// A watch from further back than this many changes is told to list again.
const HISTORY: usize = 4096;

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub plural: &'static str,
    pub namespace: String,
    pub name: String,
}

impl Key {
    pub fn new(plural: &'static str, namespace: &str, name: &str) -> Self {
        Self { plural, namespace: namespace.into(), name: name.into() }
    }
}

/// Kept as text, which takes a fraction of the memory of a tree.
pub struct Object {
    pub key: Key,
    json: Box<str>,
}

impl Object {
    pub fn value(&self) -> Value {
        serde_json::from_str(&self.json).expect("it was written as JSON")
    }
}

pub struct Change {
    pub version: u64,
    pub before: Option<Arc<Object>>,
    pub after: Option<Arc<Object>>,
}

pub struct Store {
    pub version: u64,
    objects: BTreeMap<Key, Arc<Object>>,
    history: VecDeque<Change>,
}

impl Default for Store {
    /// Later clusters count from higher up, so that a watch of an earlier one lists again. With
    /// real machines, the gap between the two sees to that.
    fn default() -> Self {
        let version = Timestamp::now().as_millisecond().unsigned_abs();
        Self { version, objects: BTreeMap::new(), history: VecDeque::new() }
    }
}

impl Store {
    pub fn value(&self, key: &Key) -> Option<Value> {
        self.objects.get(key).map(|object| object.value())
    }

    /// The objects of a kind in a namespace, or in all if that is empty.
    pub fn list(
        &self,
        plural: &'static str,
        namespace: &str,
    ) -> impl Iterator<Item = &Arc<Object>> {
        let within = move |key: &Key| {
            key.plural == plural && (namespace.is_empty() || key.namespace == namespace)
        };
        self.objects
            .range(Key::new(plural, namespace, "")..)
            .take_while(move |(key, _)| within(key))
            .map(|(_, object)| object)
    }

    /// Stores an object with the metadata that the server owns. Storing it unchanged is no change.
    pub fn put(&mut self, key: Key, mut object: Value) -> Value {
        let kind = kinds::by_plural(key.plural).expect("keys name served kinds");
        let old = self.value(&key);
        (object["apiVersion"], object["kind"]) = (json!(kind.api_version), json!(kind.kind));
        let metadata = &mut object["metadata"];
        metadata["name"] = json!(key.name);
        if kind.namespaced {
            metadata["namespace"] = json!(key.namespace);
        }
        let fresh = json!({
            "uid": format!("{:032x}", rand::random::<u128>()),
            "creationTimestamp": format!("{:.0}", Timestamp::now()),
        });
        for field in ["uid", "creationTimestamp", "resourceVersion"] {
            metadata[field] = old.as_ref().map_or(&fresh, |old| &old["metadata"])[field].clone();
        }
        if old.as_ref() != Some(&object) {
            object["metadata"]["resourceVersion"] = json!((self.version + 1).to_string());
            let after = Arc::new(Object { key: key.clone(), json: object.to_string().into() });
            let before = self.objects.insert(key, after.clone());
            self.note(before, Some(after));
        }
        object
    }

    pub fn remove(&mut self, key: &Key) {
        if let Some(before) = self.objects.remove(key) {
            self.note(Some(before), None);
        }
    }

    /// None if some of those changes have been forgotten.
    pub fn changes_since(&self, version: u64) -> Option<impl Iterator<Item = &Change>> {
        let wanted = usize::try_from(self.version.saturating_sub(version)).ok()?;
        Some(self.history.range(self.history.len().checked_sub(wanted)?..))
    }

    fn note(&mut self, before: Option<Arc<Object>>, after: Option<Arc<Object>>) {
        self.version += 1;
        if self.history.len() == HISTORY {
            self.history.pop_front();
        }
        self.history.push_back(Change { version: self.version, before, after });
    }
}
