//! Keeps a store filled from an API server.

use std::{pin::pin, sync::Arc, time::Duration};

use futures::TryStreamExt;
use kube::{
    Api, Client, Resource,
    runtime::watcher::{self, Event, watcher},
};
use slipway_apiserver::{explain, version};
use tokio::time::{Instant, sleep};
use tokio_util::task::AbortOnDropHandle;

use crate::{Cache, Key, Kind, Pass, cache::Inner, decode::Decoded, store::Store};

/// How long the contents of a store are still trusted after its watch has broken.
const GRACE: Duration = Duration::from_secs(10);
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);

/// Which objects of a kind are kept, and how.
pub struct Options<K> {
    pub labels: Option<&'static str>,
    pub fields: Option<&'static str>,
    /// The name under which [`Cache::group`] finds an object, within its namespace.
    pub group: fn(&K) -> Option<&str>,
    /// Removes what nobody reads.
    pub slim: fn(&mut K),
}

impl<K> Default for Options<K> {
    fn default() -> Self {
        Self::grouped_by(|_| None)
    }
}

impl<K> Options<K> {
    pub fn grouped_by(group: fn(&K) -> Option<&str>) -> Self {
        Self { labels: None, fields: None, group, slim: |_| () }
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
            field_selector: options.fields.map(Into::into),
            ..watcher::Config::default()
        };
        let store = Arc::new(Store::new(options));
        let task = tokio::spawn(feed(Api::all_with(client.clone(), &kind), config, store.clone()));
        let _task = AbortOnDropHandle::new(task);
        Self(Cache(Arc::new(Inner { client: client.clone(), kind, store, _task })))
    }

    /// The cache, or why it cannot be trusted now.
    pub fn cache(&self, pass: &mut Pass) -> Result<Cache<K>, String> {
        self.0.0.store.problem(pass).map_or_else(|| Ok(self.0.clone()), Err)
    }

    /// Waits for the first list. Fails with the cause if listing still fails after `patience`.
    pub async fn synced(self, patience: Duration) -> anyhow::Result<Cache<K>> {
        let deadline = Instant::now() + patience;
        loop {
            let mut pass = Pass::default();
            let Err(problem) = self.cache(&mut pass) else { return Ok(self.0) };
            if pass.is_early() {
                pass.outdated().await;
            } else if tokio::time::timeout_at(deadline, pass.outdated()).await.is_err() {
                anyhow::bail!("cannot watch {}: {problem}", K::plural(&self.0.0.kind));
            }
        }
    }
}

async fn feed<K: Kind>(api: Api<Decoded<K>>, config: watcher::Config, store: Arc<Store<K>>) {
    let (mut ever_listed, mut down_since) = (false, Instant::now());
    loop {
        // Only a new list shows that a watch works again: one that resumes says nothing.
        let mut listed = false;
        let result = follow(api.clone(), config.clone(), &store, &mut listed).await;
        if listed {
            (ever_listed, down_since) = (true, Instant::now());
        }
        let outage = down_since.elapsed();
        if let Err(error) = result
            && (!ever_listed || outage > GRACE)
        {
            store.failed(explain(&error));
        }
        // Retrying after a twentieth of the outage bounds both the load and the delay it adds.
        sleep((outage / 20).clamp(SHORTEST_PAUSE, LONGEST_PAUSE)).await;
    }
}

async fn follow<K: Kind>(
    api: Api<Decoded<K>>,
    config: watcher::Config,
    store: &Store<K>,
    listed: &mut bool,
) -> Result<(), watcher::Error> {
    let whole = |decoded| match decoded {
        Decoded::Whole(object) => Some(store.slim(object)),
        Decoded::Broken(_) => None,
    };
    let mut events = pin!(watcher(api, config));
    let mut list = Vec::new();
    while let Some(event) = events.try_next().await? {
        match event {
            Event::Init => list.clear(),
            Event::InitApply(object) => list.extend(whole(object)),
            Event::InitDone => {
                store.listed(std::mem::take(&mut list));
                *listed = true;
            }
            Event::Apply(object) => {
                store.watched(Key::of(&object), version(object.meta()), whole(object))
            }
            Event::Delete(object) => store.watched(Key::of(&object), version(object.meta()), None),
        }
    }
    Ok(())
}
