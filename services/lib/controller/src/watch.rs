//! Keeps a store filled from an API server.

use std::{pin::pin, sync::Arc, time::Duration};

use anyhow::{Context, anyhow, ensure};
use futures::TryStreamExt;
use kube::{
    Api, Client, Resource,
    runtime::watcher::{self, Event, watcher},
};
use slipway_apiserver::{explain, is_lasting, version};
use tokio::time::{Instant, timeout, timeout_at};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    Cache, Key, Kind, Pass,
    cache::Inner,
    decode::Decoded,
    store::{Problem, Store},
};

/// How long the contents of a store are still trusted after its watch has broken.
const GRACE: Duration = Duration::from_secs(10);
/// The server ends each watch after this many seconds, and it is resumed where it was. One that
/// stays silent five seconds longer is on a dead connection, and is resumed on another.
pub const WATCH_SECONDS: u32 = 20;
/// For each page of a list, whose body has no other deadline.
const PAGE_TIMEOUT: Duration = Duration::from_secs(60);
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// Which objects of a kind are kept, and how.
pub struct Options<K> {
    pub labels: Option<&'static str>,
    pub fields: Option<String>,
    /// The name under which [`Cache::group`] finds an object, within its namespace.
    pub group: fn(&K) -> Option<&str>,
    /// Removes what nobody reads.
    pub slim: fn(&mut K),
    /// Whether a change is of no concern to readers of [`Cache::outline`].
    pub is_detail: fn(&K, &K) -> bool,
}

impl<K> Default for Options<K> {
    fn default() -> Self {
        Self::grouped_by(|_| None)
    }
}

impl<K> Options<K> {
    pub fn grouped_by(group: fn(&K) -> Option<&str>) -> Self {
        Self { labels: None, fields: None, group, slim: |_| (), is_detail: |_, _| false }
    }
}

/// A running watch, which becomes readable as a [`Cache`] once it has listed its objects.
///
/// It ends when it and all its caches have been dropped.
pub struct Watch<K: Kind>(Cache<K>);

impl<K: Kind> Watch<K> {
    pub fn start(client: &Client, kind: K::DynamicType, options: Options<K>) -> Self {
        let config = watcher::Config {
            label_selector: options.labels.map(Into::into),
            field_selector: options.fields.clone(),
            timeout: Some(WATCH_SECONDS),
            ..watcher::Config::default()
        };
        let store = Arc::new(Store::new(options));
        let task = tokio::spawn(feed(Api::all_with(client.clone(), &kind), config, store.clone()));
        let _task = AbortOnDropHandle::new(task);
        Self(Cache(Arc::new(Inner { client: client.clone(), kind, store, _task })))
    }

    /// The cache, or why it cannot be trusted now.
    pub fn cache(&self, pass: &mut Pass) -> Result<Cache<K>, String> {
        self.0
            .0
            .store
            .problem(pass)
            .map_or_else(|| Ok(self.0.clone()), |problem| Err(problem.cause))
    }

    /// Waits for the first list. Fails with the cause if that is refused, or takes too long.
    pub async fn synced(self, patience: Duration) -> anyhow::Result<Cache<K>> {
        let (deadline, plural) = (Instant::now() + patience, K::plural(self.0.kind()).into_owned());
        loop {
            let mut pass = Pass::default();
            let Some(Problem { cause, lasting }) = self.0.0.store.problem(&mut pass) else {
                return Ok(self.0);
            };
            ensure!(!lasting, "cannot watch {plural}: {cause}");
            let changed = timeout_at(deadline, pass.outdated()).await;
            ensure!(changed.is_ok(), "cannot watch {plural} within {patience:?}: {cause}");
        }
    }

    /// Like [`Cache::refresh`], but also returns if the watch cannot be read until it has listed
    /// again.
    pub async fn refresh(&self) {
        let unreadable = async {
            loop {
                let mut pass = Pass::default();
                if self.cache(&mut pass).is_err() && !pass.is_early() {
                    return;
                }
                pass.outdated().await;
            }
        };
        tokio::select! {
            biased;
            () = self.0.refresh() => {}
            () = unreadable => {}
        }
    }
}

impl<K: Kind> Cache<K> {
    /// Returns if the watch is refused for good, as when its CRD or its permission has been
    /// removed.
    pub async fn broken(&self) -> anyhow::Error {
        loop {
            let mut pass = Pass::default();
            if let Some(Problem { cause, lasting: true }) = self.0.store.problem(&mut pass) {
                return anyhow!("cannot watch {}: {cause}", K::plural(self.kind()));
            }
            pass.outdated().await;
        }
    }

    /// Returns once the cache shows every write that had landed before the call.
    pub async fn refresh(&self) {
        let request = self.0.store.ask();
        loop {
            let mut pass = Pass::default();
            if self.0.store.has_answered(&mut pass, request) {
                return;
            }
            pass.outdated().await;
        }
    }
}

async fn feed<K: Kind>(api: Api<Decoded<K>>, config: watcher::Config, store: Arc<Store<K>>) {
    let (mut ever_listed, mut down_since) = (false, Instant::now());
    loop {
        // Only a new list shows that a watch works again: one that resumes says nothing.
        let mut listed = false;
        let failure = tokio::select! {
            result = follow(api.clone(), config.clone(), &store, &mut listed) => result.err(),
            () = store.relist.notified() => None,
        };
        if listed {
            (ever_listed, down_since) = (true, Instant::now());
        }
        let (Some(error), outage) = (failure, down_since.elapsed()) else { continue };
        if !ever_listed || outage > GRACE {
            store.failed(Problem { cause: explain(&*error), lasting: is_lasting(&*error) });
        }
        // Retrying after a share of the outage bounds both the load and the delay that it adds.
        // A server that has yet to answer is usually booting, and being waited for.
        let pause = outage / if ever_listed { 20 } else { 100 };
        timeout(pause.clamp(SHORTEST_PAUSE, LONGEST_PAUSE), store.relist.notified()).await.ok();
    }
}

async fn follow<K: Kind>(
    api: Api<Decoded<K>>,
    config: watcher::Config,
    store: &Store<K>,
    listed: &mut bool,
) -> anyhow::Result<()> {
    let whole = |decoded| match decoded {
        Decoded::Whole(object) => Some(store.slim(object)),
        Decoded::Broken(_) => None,
    };
    let mut events = pin!(watcher(api, config));
    let (mut list, request) = (Vec::new(), store.asked());
    loop {
        let patience = if *listed { Duration::MAX } else { PAGE_TIMEOUT };
        let next = timeout(patience, events.try_next()).await.context("the list has stalled")?;
        let Some(event) = next? else { return Ok(()) };
        match event {
            Event::Init => list.clear(),
            Event::InitApply(object) => list.extend(whole(object)),
            Event::InitDone => {
                store.listed(std::mem::take(&mut list), request);
                *listed = true;
            }
            Event::Apply(object) => {
                store.watched(Key::of(&object), version(object.meta()), whole(object))
            }
            Event::Delete(object) => store.watched(Key::of(&object), version(object.meta()), None),
        }
    }
}
