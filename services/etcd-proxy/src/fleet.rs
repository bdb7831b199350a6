//! The clusters that are in use. Each is kept until it is idle, or its Secrets change or go.

use std::{collections::HashMap, sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::Secret;
use kube::{
    Client,
    api::{ObjectMeta, PartialObjectMeta},
};
use parking_lot::Mutex;
use prometheus_client::metrics::gauge::Gauge;
use slipway_api::names::label;
use slipway_apiserver::version;
use slipway_controller::{Cache, Key, Meta, Options, Pass, Watch};
use slipway_daemon::Daemon;
use tokio::time::timeout;
use tonic::{Code, Status};

use crate::{
    cluster::{Cluster, SPARE_IDLE},
    limits::Quota,
    route::{Route, SECRETS},
    settings::{Settings, Timeouts},
};

pub struct Fleet {
    pub management: Client,
    secrets: Cache<PartialObjectMeta<Secret>>,
    objects: Cache<PartialObjectMeta<slipway_api::Cluster>>,
    timeouts: Timeouts,
    connections: Quota,
    streams: Quota,
    in_use: Mutex<HashMap<Key, Arc<Cluster>>>,
}

/// All that is read of an object is whether it has changed, or is going.
fn bare<K>(labels: Option<&'static str>) -> Options<PartialObjectMeta<K>> {
    let slim = |object: &mut PartialObjectMeta<K>| {
        let ObjectMeta { namespace, name, resource_version, deletion_timestamp, .. } =
            std::mem::take(&mut object.metadata);
        object.metadata = ObjectMeta {
            namespace,
            name,
            resource_version,
            deletion_timestamp,
            ..Default::default()
        };
    };
    Options { labels, slim, ..Options::default() }
}

impl Fleet {
    pub async fn open(
        daemon: &Daemon,
        Settings { timeouts, limits }: Settings,
    ) -> anyhow::Result<Arc<Self>> {
        let (secrets, objects) = tokio::try_join!(
            Watch::start(&daemon.kube, (), bare(Some(label::CLUSTER_NAME)))
                .synced(daemon.sync_timeout),
            Watch::start(&daemon.kube, (), bare(None)).synced(daemon.sync_timeout),
        )?;
        let quota = |what, in_all, per_cluster| {
            let (gauge, help) =
                (Gauge::default(), format!("Open {what} to workload clusters' etcd"));
            daemon.metrics.lock().register(format!("etcd_{what}"), help, gauge.clone());
            Quota::new(what, in_all, per_cluster, gauge)
        };
        Ok(Arc::new(Self {
            management: daemon.kube.clone(),
            secrets,
            objects,
            timeouts,
            connections: quota("connections", limits.connections, limits.connections_per_cluster),
            streams: quota("streams", limits.streams, limits.streams_per_cluster),
            in_use: Mutex::default(),
        }))
    }

    /// Returns if one of the watches is refused for good.
    pub async fn broken(&self) -> anyhow::Error {
        tokio::select! {
            error = self.secrets.broken() => error,
            error = self.objects.broken() => error,
        }
    }

    pub async fn cluster(self: &Arc<Self>, key: Key) -> Result<Arc<Cluster>, Status> {
        if let Some(cluster) = self.in_use.lock().get(&key) {
            return Ok(cluster.clone());
        }
        let seen = self.versions(&mut Pass::default(), &key);
        let route = Route::load(&self.management, &key).await?;
        let admit = || {
            let cluster = Arc::new(Cluster {
                key: key.clone(),
                route,
                timeouts: self.timeouts,
                connections: self.connections.for_another_cluster(),
                streams: self.streams.for_another_cluster(),
                ending: Default::default(),
                last_survey: Default::default(),
                rearranged: Default::default(),
                shared: Default::default(),
            });
            tokio::spawn(self.clone().keep(cluster.clone(), seen));
            cluster
        };
        Ok(self.in_use.lock().entry(key.clone()).or_insert_with(admit).clone())
    }

    fn versions(&self, pass: &mut Pass, cluster: &Key) -> [Option<u64>; 2] {
        SECRETS.map(|purpose| {
            let key = Key::new(&cluster.namespace, &purpose.name(&cluster.name));
            self.secrets.get(pass, &key).map(|secret| version(&secret.metadata))
        })
    }

    async fn keep(self: Arc<Self>, cluster: Arc<Cluster>, mut seen: [Option<u64>; 2]) {
        let cause = loop {
            let mut pass = Pass::default();
            let current = self.versions(&mut pass, &cluster.key);
            if current != seen {
                let data =
                    |route: &Route| route.secrets.each_ref().map(|secret| secret.data.clone());
                match Route::load(&self.management, &cluster.key).await {
                    Ok(route) if data(&route) == data(&cluster.route) => seen = current,
                    Err(gone) if gone.code() == Code::NotFound => break gone.message().into(),
                    _ => break String::from("the cluster's credentials have changed"),
                }
            }
            // Without both watches on it, nobody would notice that a kept connection is obsolete.
            let is_live =
                self.objects.get(&mut pass, &cluster.key).is_some_and(|it| !it.is_deleting());
            let idle = if is_live && !current.contains(&None) {
                self.timeouts.idle
            } else {
                Duration::ZERO
            };
            let pause = cluster.close_idle(idle);
            if pause.is_none() && self.forget_if_unused(&cluster) {
                return;
            }
            tokio::select! {
                _ = timeout(pause.unwrap_or(SPARE_IDLE), pass.outdated()) => {}
                () = cluster.rearranged.notified() => {}
            }
        };
        self.in_use.lock().remove(&cluster.key);
        cluster.ending.end(&cause);
    }

    fn forget_if_unused(&self, cluster: &Arc<Cluster>) -> bool {
        let mut in_use = self.in_use.lock();
        // The table has one reference, and the keeper the other.
        Arc::strong_count(cluster) == 2 && in_use.remove(&cluster.key).is_some()
    }
}
