//! Tells a waiter when to ask again. Only a lock that is waited for is watched, so the number of
//! stored locks costs nothing.

use std::{fmt::Debug, time::Duration};

use futures::{
    FutureExt, StreamExt,
    stream::{self, BoxStream, SelectAll},
};
use kube::{
    Api, Resource,
    api::{WatchEvent, WatchParams},
};
use serde::de::DeserializeOwned;
use tokio::time::{Instant, timeout_at};

use crate::{
    format::config_map_name,
    lock::{Locks, control_plane_of},
};

/// Bounds the delay from a watch that has gone silent, or a holder that has lost its labels.
const LIFETIME: Duration = Duration::from_secs(30);

/// The watches on a lock's Cluster, ConfigMap and Machines. Each says `false` when it ends.
pub struct Changes {
    watches: SelectAll<BoxStream<'static, bool>>,
    until: Instant,
}

impl Changes {
    /// Whatever changes after this returns is noticed.
    pub async fn watch(locks: &Locks, cluster: &str) -> kube::Result<Self> {
        let params = || WatchParams::default().disable_bookmarks();
        let named = |name: &str| params().fields(&format!("metadata.name={name}"));
        let watches = tokio::try_join!(
            events(&locks.clusters, named(cluster)),
            events(&locks.config_maps, named(&config_map_name(cluster))),
            events(&locks.machines, params().labels(&control_plane_of(cluster))),
        )?;
        let watches = stream::select_all(<[_; 3]>::from(watches));
        Ok(Self { watches, until: Instant::now() + LIFETIME })
    }

    /// Waits for a change, or for `patience`. Returns whether the watches are still of use.
    pub async fn next(&mut self, patience: Option<Duration>) -> bool {
        let deadline = patience.map_or(self.until, |it| self.until.min(Instant::now() + it));
        let mut open = timeout_at(deadline, self.watches.next()).await != Ok(Some(false));
        // One read answers all the changes that have piled up.
        while let Some(Some(change)) = self.watches.next().now_or_never() {
            open &= change;
        }
        open && Instant::now() < self.until
    }
}

async fn events<K>(api: &Api<K>, params: WatchParams) -> kube::Result<BoxStream<'static, bool>>
where
    K: Resource + Clone + Debug + DeserializeOwned + Send + 'static,
{
    // From version "0" it starts at whatever the API server has cached, and omits nothing after.
    let events = api.watch_metadata(&params, "0").await?;
    let open = events.map(|event| !matches!(event, Err(_) | Ok(WatchEvent::Error(_))));
    Ok(open.chain(stream::iter([false])).boxed())
}
