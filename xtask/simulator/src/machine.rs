//! One machine's life: boot, init or join, run, and stop.

use std::{convert::Infallible, net::Ipv4Addr, sync::Arc, time::Duration};

use anyhow::{bail, ensure};
use hosts::{Faults, Order, State};
use tokio::{
    sync::watch,
    time::{sleep, timeout},
};
use tokio_util::task::AbortOnDropHandle;
use tracing::info;

use crate::{
    cluster::Cluster,
    kubeadm::{self, Call, Discovery, Verb},
    network::Site,
    objects::Node,
};

/// How long kubeadm keeps trying, by default, to reach a cluster and to add a member.
const PATIENCE: Duration = Duration::from_secs(300);
const RETRY: Duration = Duration::from_millis(100);

pub struct Machine {
    pub cluster: String,
    faults: watch::Sender<Faults>,
    host: Arc<Host>,
    life: AbortOnDropHandle<()>,
}

struct Host {
    name: String,
    instance_id: String,
    provider_id: String,
    address: Ipv4Addr,
    site: Arc<Site>,
    state: parking_lot::Mutex<State>,
}

/// The machine's part in a cluster. Dropping it is the machine's going silent.
struct Presence {
    cluster: Arc<Cluster>,
    node: Node,
    member: Option<u64>,
}

impl Drop for Presence {
    fn drop(&mut self) {
        self.cluster.change(|state| state.lose(&self.node, self.member));
    }
}

impl Machine {
    pub fn boot(site: Arc<Site>, order: Order) -> Self {
        let (instance_id, provider_id) = order.identify();
        let host = Arc::new(Host {
            name: order.hostname.clone(),
            instance_id,
            provider_id,
            address: site.next_address(),
            site,
            state: State::Booting.into(),
        });
        let (faults, cluster) = (watch::Sender::new(order.faults), order.cluster.clone());
        let life =
            AbortOnDropHandle::new(tokio::spawn(host.clone().live(order, faults.subscribe())));
        Self { cluster, faults, host, life }
    }

    pub fn describe(&self) -> hosts::Machine {
        let Host { address, state, .. } = &*self.host;
        let state = if self.faults.borrow().dead {
            State::Failed("the machine has stopped".into())
        } else {
            state.lock().clone()
        };
        hosts::Machine { provider_id: self.host.provider_id.clone(), address: *address, state }
    }

    /// Death is for good.
    pub fn set_faults(&self, faults: Faults) {
        self.faults.send_modify(|old| *old = Faults { dead: old.dead || faults.dead, ..faults });
    }

    pub async fn power_off(self) {
        self.life.abort();
        self.life.await.ok();
    }
}

impl Host {
    async fn live(self: Arc<Self>, order: Order, faults: watch::Receiver<Faults>) {
        let mut fate = faults.clone();
        let Err(cause) = tokio::select! {
            biased;
            _ = fate.wait_for(|faults| faults.dead) => return,
            failed = self.run(order, faults) => failed,
        };
        *self.state.lock() = State::Failed(format!("{cause:#}"));
    }

    async fn run(
        &self,
        order: Order,
        mut faults: watch::Receiver<Faults>,
    ) -> anyhow::Result<Infallible> {
        sleep(order.faults.slow_boot).await;
        let call = kubeadm::read(&order, &self.instance_id)?;
        info!(machine = self.name, command = call.command, "running the bootstrap data");
        drop(order);
        let presence = self.kubeadm(call, &mut faults).await?;
        *self.state.lock() = State::Running;
        info!(machine = self.name, outcome = "Running", "the bootstrap data has run");
        loop {
            let now = *faults.borrow_and_update();
            presence.cluster.change(|state| state.report(&presence.node, presence.member, &now));
            faults.changed().await?;
        }
    }

    async fn kubeadm(
        &self,
        call: Call,
        faults: &mut watch::Receiver<Faults>,
    ) -> anyhow::Result<Presence> {
        let at_boot = *faults.borrow();
        let member_name = if at_boot.other_names {
            format!("member-{}", self.instance_id)
        } else {
            call.node_name.clone()
        };
        let node = Node {
            name: call.node_name,
            provider_id: self.provider_id.clone(),
            address: self.address,
            control_plane: call.authorities.is_some(),
            taints: call.taints,
        };
        let (cluster, authorities) = match (call.verb, call.authorities) {
            (Verb::Init(configuration), Some(authorities)) => {
                let (cluster, member) =
                    Cluster::found(authorities, &configuration, &node, &member_name)?;
                cluster.change(|state| state.register(&node, &at_boot));
                self.site.found(&cluster);
                return Ok(Presence { cluster, node, member: Some(member) });
            }
            (Verb::Init(_), None) => unreachable!("reading an init requires the authorities"),
            (Verb::Join(discovery), authorities) => (self.discover(&discovery).await?, authorities),
        };

        let mut member = None;
        if let Some(authorities) = authorities {
            ensure!(
                authorities == cluster.authorities,
                "its certificate authorities are not the cluster's"
            );
            member = Some(
                retry(|| Ok(cluster.change(|state| state.etcd.add_learner(&node.name))?)).await?,
            );
        }
        ensure!(!at_boot.failed_join, "kubeadm join failed");
        let presence = Presence { cluster, node, member };
        // The Node registers before its member starts, and so before that has a name.
        presence.cluster.change(|state| state.register(&presence.node, &at_boot));
        if let Some(member) = member {
            tokio::task::yield_now().await;
            presence.cluster.change(|state| state.etcd.start(member, &member_name));
            faults.wait_for(|faults| !faults.stuck_learner).await?;
            retry(|| Ok(presence.cluster.change(|state| state.etcd.promote(member))?)).await?;
        }
        Ok(presence)
    }

    /// The real kubeadm goes on retrying a token that is refused, and fails only after its timeout.
    async fn discover(&self, discovery: &Discovery) -> anyhow::Result<Arc<Cluster>> {
        ensure!(
            discovery.endpoint == self.site.endpoint.to_string(),
            "nothing answers at {}",
            discovery.endpoint
        );
        let cluster = retry(|| match self.site.cluster() {
            Some(cluster) if cluster.state().etcd.has_quorum() => Ok(cluster),
            _ => bail!("the API server does not answer"),
        })
        .await?;
        cluster.admit(discovery, self.site.now())?;
        Ok(cluster)
    }
}

async fn retry<T>(mut attempt: impl FnMut() -> anyhow::Result<T>) -> anyhow::Result<T> {
    let retrying = async {
        loop {
            match attempt() {
                Ok(value) => return value,
                Err(_) => sleep(RETRY).await,
            }
        }
    };
    timeout(PATIENCE, retrying).await.or_else(|_| attempt())
}
