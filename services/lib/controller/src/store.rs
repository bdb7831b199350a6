//! The objects of one kind, as a watch and our own writes have shown them.

use std::{
    collections::{BTreeMap, HashMap},
    sync::Arc,
};

use kube::Resource;
use parking_lot::RwLock;
use slipway_apiserver::version;
use tokio::sync::{Notify, mpsc};

use crate::{
    Key, Meta, Options, Pass,
    signal::{Readers, Topic},
};

pub struct Store<K> {
    state: RwLock<State<K>>,
    readers: Arc<Readers>,
    options: Options<K>,
    pub relist: Notify,
}

struct State<K> {
    objects: HashMap<Key, Arc<K>>,
    groups: HashMap<Key, BTreeMap<String, Arc<K>>>,
    /// The newest version that the watch has delivered.
    watched: u64,
    /// How many times the contents were replaced by a list.
    lists: u64,
    /// Why the contents cannot be trusted.
    problem: Option<Problem>,
    /// Counts the requests for a new list, and names the latest that the contents answer.
    asked: u64,
    answered: u64,
    /// Told of each name that appears.
    newcomers: Option<mpsc::UnboundedSender<Key>>,
}

#[derive(Clone, PartialEq)]
pub struct Problem {
    pub cause: String,
    /// Asking again is not expected to help.
    pub lasting: bool,
}

/// Taken before a write, to hand its result to [`Store::written`].
pub struct Epoch(u64);

impl<K: Resource> Store<K> {
    pub fn new(options: Options<K>) -> Self {
        let state = State {
            objects: HashMap::new(),
            groups: HashMap::new(),
            watched: 0,
            lists: 0,
            problem: None,
            asked: 0,
            answered: 0,
            newcomers: None,
        };
        Self { state: RwLock::new(state), readers: Arc::default(), options, relist: Notify::new() }
    }

    pub fn get(&self, pass: &mut Pass, key: &Key) -> Option<Arc<K>> {
        pass.note(&self.readers, Topic::Object(key.clone()));
        self.state.read().objects.get(key).cloned()
    }

    pub fn outline(&self, pass: &mut Pass, key: &Key) -> Option<Arc<K>> {
        pass.note(&self.readers, Topic::Outline(key.clone()));
        self.state.read().objects.get(key).cloned()
    }

    pub fn group(&self, pass: &mut Pass, group: &Key) -> Vec<Arc<K>> {
        pass.note(&self.readers, Topic::Group(group.clone()));
        let members = |group: &BTreeMap<_, _>| group.values().cloned().collect();
        self.state.read().groups.get(group).map(members).unwrap_or_default()
    }

    pub fn all(&self, pass: &mut Pass) -> Vec<Arc<K>> {
        pass.note(&self.readers, Topic::All);
        self.state.read().objects.values().cloned().collect()
    }

    pub fn problem(&self, pass: &mut Pass) -> Option<Problem> {
        pass.note(&self.readers, Topic::Health);
        let state = self.state.read();
        if state.lists == 0 && state.problem.is_none() {
            pass.too_early();
            return Some(Problem {
                cause: "the first list has not arrived".into(),
                lasting: false,
            });
        }
        state.problem.clone()
    }

    /// The names that exist now, followed by each one that appears. There is one such stream.
    pub fn names(&self) -> mpsc::UnboundedReceiver<Key> {
        let (sender, receiver) = mpsc::unbounded_channel();
        let mut state = self.state.write();
        for key in state.objects.keys() {
            sender.send(key.clone()).ok();
        }
        state.newcomers = Some(sender);
        receiver
    }

    pub fn failed(&self, problem: Problem) {
        let mut state = self.state.write();
        if state.problem.as_ref() != Some(&problem) {
            state.problem = Some(problem);
            self.readers.wake(&Topic::Health);
        }
    }

    /// Drops what nobody reads. Every object that is handed to the store has been through this.
    pub fn slim(&self, mut object: K) -> K {
        object.meta_mut().managed_fields = None;
        if let Some(annotations) = &mut object.meta_mut().annotations {
            annotations.remove("kubectl.kubernetes.io/last-applied-configuration");
        }
        (self.options.slim)(&mut object);
        object
    }

    /// Asks for a list that begins after now, and returns the request's number.
    pub fn ask(&self) -> u64 {
        let mut state = self.state.write();
        state.asked += 1;
        self.relist.notify_one();
        state.asked
    }

    /// The latest request that a list which begins now would answer.
    pub fn asked(&self) -> u64 {
        self.state.read().asked
    }

    pub fn has_answered(&self, pass: &mut Pass, request: u64) -> bool {
        pass.note(&self.readers, Topic::Health);
        self.state.read().answered >= request
    }

    pub fn listed(&self, objects: Vec<K>, request: u64) {
        let mut state = self.state.write();
        state.answered = request;
        (state.objects, state.groups) = Default::default();
        state.watched = objects.iter().map(|object| version(object.meta())).max().unwrap_or(0);
        state.lists += 1;
        state.problem = None;
        for object in objects {
            self.set(&mut state, Key::of(&object), Some(object));
        }
        self.readers.wake_all();
    }

    /// Takes an event of the watch: the object's new state, or none if it is gone.
    pub fn watched(&self, key: Key, at: u64, object: Option<K>) {
        let mut state = self.state.write();
        state.watched = state.watched.max(at);
        let known = state.objects.get(&key).map_or(0, |known| version(known.meta()));
        if at > known || (at == known && object.is_none()) {
            self.set(&mut state, key, object);
        }
    }

    pub fn epoch(&self) -> Epoch {
        Epoch(self.state.read().lists)
    }

    /// Takes the answer to a write, unless the watch is past it and may have seen the object go.
    pub fn written(&self, Epoch(lists): Epoch, object: K) {
        let (key, at) = (Key::of(&object), version(object.meta()));
        let mut state = self.state.write();
        let known = state.objects.get(&key).map_or(0, |known| version(known.meta()));
        // The write that ends an object is not stored, and so is answered under the old version.
        let is_last = at == known && object.is_finalized();
        if is_last || (lists == state.lists && at > state.watched.max(known)) {
            self.set(&mut state, key, Some(object));
        }
    }

    fn set(&self, state: &mut State<K>, key: Key, object: Option<K>) {
        let group_of = |object: &K| Some(Key::new(&key.namespace, (self.options.group)(object)?));
        let old = state.objects.remove(&key);
        let versions = old.as_deref().zip(object.as_ref());
        if !versions.is_some_and(|(old, new)| (self.options.is_detail)(old, new)) {
            self.readers.wake(&Topic::Outline(key.clone()));
        }
        if let Some(group) = old.as_deref().and_then(group_of) {
            let names = state.groups.entry(group.clone()).or_default();
            names.remove(&key.name);
            if names.is_empty() {
                state.groups.remove(&group);
            }
            self.readers.wake(&Topic::Group(group));
        }
        if let Some(object) = object.map(Arc::new) {
            if let Some(group) = group_of(&object) {
                state
                    .groups
                    .entry(group.clone())
                    .or_default()
                    .insert(key.name.clone(), object.clone());
                self.readers.wake(&Topic::Group(group));
            }
            if let (None, Some(newcomers)) = (&old, &state.newcomers) {
                newcomers.send(key.clone()).ok();
            }
            state.objects.insert(key.clone(), object);
        }
        self.readers.wake(&Topic::All);
        self.readers.wake(&Topic::Object(key));
    }
}

#[cfg(test)]
mod tests {
    use slipway_api::Machine;

    use super::*;

    fn store() -> Store<Machine> {
        let store =
            Store::new(Options::grouped_by(|machine: &Machine| Some(&machine.spec.cluster_name)));
        store.listed(Vec::new(), 0);
        store
    }

    fn machine(name: &str, cluster: &str, version: u64) -> Machine {
        let mut machine = Machine::new(name, Default::default());
        machine.spec.cluster_name = cluster.into();
        machine.metadata.resource_version = Some(version.to_string());
        machine
    }

    fn key(name: &str) -> Key {
        Key::new("", name)
    }

    fn version_of(store: &Store<Machine>, name: &str) -> Option<u64> {
        store.get(&mut Pass::default(), &key(name)).map(|machine| version(&machine.metadata))
    }

    #[test]
    fn a_lagging_watch_does_not_undo_a_write() {
        let store = store();
        store.written(store.epoch(), machine("m", "a", 9));
        store.watched(key("m"), 5, Some(machine("m", "a", 5)));
        store.watched(key("m"), 6, None);
        assert_eq!(version_of(&store, "m"), Some(9));
    }

    #[test]
    fn a_late_answer_does_not_bring_back_a_deleted_object() {
        let store = store();
        let before = store.epoch();
        store.watched(key("m"), 6, None);
        store.written(before, machine("m", "a", 5));
        assert_eq!(version_of(&store, "m"), None);

        let before = store.epoch();
        store.listed(Vec::new(), 0);
        store.written(before, machine("m", "a", 7));
        assert_eq!(version_of(&store, "m"), None);
    }

    #[test]
    fn the_removal_of_the_last_finalizer_is_seen_before_the_watch_shows_it() {
        let store = store();
        store.watched(key("m"), 5, Some(machine("m", "a", 5)));
        let mut answer = machine("m", "a", 5);
        answer.metadata.deletion_timestamp = Some(jiff::Timestamp::UNIX_EPOCH.into());
        store.written(store.epoch(), answer);
        assert!(store.get(&mut Pass::default(), &key("m")).unwrap().is_finalized());
    }

    #[test]
    fn a_reader_is_woken_by_its_own_group_only() {
        let store = store();
        let mut pass = Pass::default();
        assert!(store.group(&mut pass, &key("a")).is_empty());
        store.watched(key("other"), 1, Some(machine("other", "b", 1)));
        assert!(!pass.is_outdated());
        store.watched(key("m"), 2, Some(machine("m", "a", 2)));
        assert!(pass.is_outdated());
    }

    #[test]
    fn a_reader_of_an_outline_is_woken_by_all_but_details() {
        let is_detail = |old: &Machine, new: &Machine| old.spec == new.spec;
        let store = Store::new(Options { is_detail, ..Options::default() });
        let wakes = |at, cluster: Option<&str>| {
            let mut pass = Pass::default();
            store.outline(&mut pass, &key("m"));
            store.watched(key("m"), at, cluster.map(|cluster| machine("m", cluster, at)));
            pass.is_outdated()
        };
        let changes = [(1, Some("a")), (2, Some("a")), (3, Some("b")), (4, None)];
        assert_eq!(changes.map(|(at, cluster)| wakes(at, cluster)), [true, false, true, true]);
    }

    #[test]
    fn an_object_that_went_while_the_watch_was_down_wakes_its_readers() {
        let store = store();
        store.watched(key("m"), 2, Some(machine("m", "a", 2)));
        let mut pass = Pass::default();
        assert_eq!(store.group(&mut pass, &key("a")).len(), 1);
        store.listed(Vec::new(), 0);
        assert!(pass.is_outdated());
        assert!(store.group(&mut pass, &key("a")).is_empty());
    }
}
