//! A cluster's endpoint on loopback.

use std::{
    io,
    net::{Ipv4Addr, SocketAddr},
    sync::{
        Arc, Weak,
        atomic::{AtomicU32, Ordering},
    },
    time::Duration,
};

use hosts::LinkFaults;
use jiff::Timestamp;
use parking_lot::Mutex;
use tokio::{net::TcpListener, sync::watch, time::timeout};
use tokio_util::{
    sync::{CancellationToken, DropGuard},
    task::TaskTracker,
};

use crate::{api, cluster::Cluster, link::Link};

/// How long clients are given to close their connections when the cluster has gone.
const FAREWELL: Duration = Duration::from_secs(2);
const FIRST_ADDRESS: Ipv4Addr = Ipv4Addr::new(192, 0, 2, 0);

pub struct Network {
    pub site: Arc<Site>,
    connections: TaskTracker,
    _open: DropGuard,
}

/// What the machines of one network share.
pub struct Site {
    pub endpoint: SocketAddr,
    pub faults: Mutex<LinkFaults>,
    /// A second `kubeadm init` founds a second cluster. Each lasts as long as a machine of it does.
    clusters: Mutex<Vec<Weak<Cluster>>>,
    foundings: watch::Sender<()>,
    machines: AtomicU32,
}

impl Network {
    pub fn open(cluster: &str) -> io::Result<Self> {
        let listener = hosts::endpoint(cluster)?;
        listener.set_nonblocking(true)?;
        let listener = TcpListener::from_std(listener)?;
        let site = Arc::new(Site {
            endpoint: listener.local_addr()?,
            faults: Mutex::default(),
            clusters: Mutex::default(),
            foundings: watch::Sender::default(),
            machines: AtomicU32::default(),
        });
        let (connections, open) = (TaskTracker::new(), CancellationToken::new());
        let accepting = accept(listener, site.clone(), connections.clone(), open.clone());
        tokio::spawn(open.clone().run_until_cancelled_owned(accepting));
        Ok(Self { site, connections, _open: open.drop_guard() })
    }

    /// Returns how many connections their clients did not close.
    pub async fn close(self) -> usize {
        self.connections.close();
        timeout(FAREWELL, self.connections.wait()).await.ok();
        self.connections.len()
    }
}

/// With no API server behind it, the endpoint accepts and closes, as a load balancer does.
async fn accept(
    listener: TcpListener,
    site: Arc<Site>,
    connections: TaskTracker,
    open: CancellationToken,
) {
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            tokio::time::sleep(FAREWELL).await;
            continue;
        };
        stream.set_nodelay(true).ok();
        if let Some(cluster) = site.cluster() {
            let (site, link) = (site.clone(), Link::new(stream, site.clone()));
            let serving = async move {
                tokio::select! {
                    () = api::serve(cluster.clone(), link) => {}
                    () = site.superseded(&cluster) => {}
                }
            };
            connections.spawn(open.clone().run_until_cancelled_owned(serving));
        }
    }
}

impl Site {
    /// The cluster that the endpoint leads to: the oldest that has a control-plane machine running.
    pub fn cluster(&self) -> Option<Arc<Cluster>> {
        self.clusters
            .lock()
            .iter()
            .filter_map(Weak::upgrade)
            .find(|cluster| cluster.state().etcd.is_running())
    }

    /// The time as the machines see it.
    pub fn now(&self) -> Timestamp {
        Timestamp::now() + self.faults.lock().clock_ahead
    }

    pub fn found(&self, cluster: &Arc<Cluster>) {
        self.clusters.lock().push(Arc::downgrade(cluster));
        self.foundings.send_replace(());
    }

    /// Connections to a dead cluster stay, so that those that a client forgets can be counted,
    /// until another cluster takes its place.
    async fn superseded(&self, cluster: &Cluster) {
        let mut foundings = self.foundings.subscribe();
        while foundings.changed().await.is_ok() && cluster.state().etcd.is_running() {}
    }

    /// From the range for documentation, and only ever shown. Nothing is sent there.
    pub fn next_address(&self) -> Ipv4Addr {
        Ipv4Addr::from_bits(
            FIRST_ADDRESS.to_bits() + 1 + self.machines.fetch_add(1, Ordering::Relaxed) % 254,
        )
    }
}
