//! The networks and machines of one state folder.

use std::{
    collections::HashMap,
    fs,
    net::Ipv4Addr,
    os::unix::{ffi::OsStrExt, fs::DirBuilderExt},
    path::{Path, PathBuf},
};

use anyhow::{Context, bail, ensure};
use aws_lc_rs::digest::{SHA256, digest};
use futures::future::try_join_all;
use hosts::{Backend, Faults, Footprint, LinkFaults, Order, Record, Records};
use tokio::sync::Mutex;
use tracing::info;

use crate::{
    footprint,
    machine::{self, Machine},
    network::Network,
};

pub struct Host {
    pub state: PathBuf,
    pub image: PathBuf,
    /// Starts the name of each cgroup, so that state folders can tell theirs apart.
    pub prefix: String,
    inventory: Mutex<Inventory>,
    records: Records,
}

#[derive(Default)]
struct Inventory {
    networks: HashMap<String, Network>,
    machines: HashMap<String, Machine>,
}

/// Holds one folder for each machine.
pub fn machines_folder(state: &Path) -> PathBuf {
    state.join("machines")
}

/// Removes every machine that has a folder, whichever process made it.
pub async fn clean(state: &Path) -> anyhow::Result<()> {
    let folder = machines_folder(state);
    if folder.exists() {
        for machine in fs::read_dir(&folder)? {
            machine::remove(&machine?.path()).await?;
        }
        fs::remove_dir(folder)?;
    }
    // Left by a check that was interrupted.
    fs::remove_dir_all(state.join("probe")).ok();
    Ok(())
}

impl Host {
    pub fn new(state: &Path, image: PathBuf) -> anyhow::Result<Self> {
        fs::DirBuilder::new().mode(0o700).create(machines_folder(state))?;
        let prefix =
            format!("slipway-{:.8}-", hex::encode(digest(&SHA256, state.as_os_str().as_bytes())));
        Ok(Self {
            state: state.into(),
            image,
            prefix,
            inventory: Mutex::default(),
            records: Records::default(),
        })
    }

    pub async fn destroy_machines(&self) -> anyhow::Result<()> {
        try_join_all(self.inventory.lock().await.machines.values_mut().map(Machine::destroy))
            .await
            .map(drop)
    }
}

fn check(faults: &Faults) -> anyhow::Result<()> {
    let others = Faults { dead: false, other_names: false, ..*faults };
    ensure!(others == Faults::default(), "real machines take only the faults dead and other-names");
    Ok(())
}

impl Backend for Host {
    async fn create_network(&self, cluster: &str) -> anyhow::Result<u16> {
        let networks = &mut self.inventory.lock().await.networks;
        if !networks.contains_key(cluster) {
            networks.insert(cluster.into(), Network::create(cluster, &self.image)?);
            self.records.open(cluster);
        }
        Ok(networks[cluster].balancer.address.port())
    }

    async fn share_network(&self, cluster: &str, manager: &str) -> anyhow::Result<Ipv4Addr> {
        let networks = &mut self.inventory.lock().await.networks;
        ensure!(cluster != manager, "a cluster has its own endpoint already");
        let [Some(own), Some(other)] = networks.get_disjoint_mut([cluster, manager]) else {
            bail!("one of the two networks does not exist")
        };
        Ok(own.share_with(other)?)
    }

    async fn delete_network(&self, cluster: &str) -> anyhow::Result<()> {
        let mut inventory = self.inventory.lock().await;
        ensure!(
            !inventory.machines.values().any(|machine| machine.cluster == cluster),
            "machines are still attached"
        );
        inventory.networks.remove(cluster);
        Ok(())
    }

    async fn create_machine(&self, order: Order) -> anyhow::Result<hosts::Machine> {
        let Inventory { networks, machines } = &mut *self.inventory.lock().await;
        let id = order.id.clone();
        if !machines.contains_key(&id) {
            let network =
                networks.get_mut(&order.cluster).context("its cluster's network does not exist")?;
            check(&order.faults)?;
            let is_there = self.image.join(&order.version).join("sandbox").exists();
            ensure!(is_there, "the machines' image has no Kubernetes {:?}", order.version);
            self.records.boot(&order);
            machines.insert(id.clone(), Machine::boot(self, network, order).await?);
            info!(machine = id, "booting");
        }
        Ok(machines.get_mut(&id).expect("it has just been ensured").describe())
    }

    async fn machine(&self, id: &str) -> anyhow::Result<Option<hosts::Machine>> {
        Ok(self.inventory.lock().await.machines.get_mut(id).map(Machine::describe))
    }

    async fn delete_machine(&self, id: &str) -> anyhow::Result<()> {
        let Inventory { networks, machines } = &mut *self.inventory.lock().await;
        if let Some(machine) = machines.get_mut(id) {
            machine.destroy().await?;
            if let Some(network) = networks.get_mut(&machine.cluster) {
                network.detach(machine.address);
            }
            machines.remove(id);
            info!(machine = id, "deleted");
        }
        Ok(())
    }

    async fn set_faults(&self, id: &str, faults: Faults) -> anyhow::Result<()> {
        check(&faults)?;
        match self.inventory.lock().await.machines.get_mut(id) {
            Some(machine) if faults.dead => machine.destroy().await,
            _ => Ok(()),
        }
    }

    async fn set_link_faults(&self, _: &str, faults: LinkFaults) -> anyhow::Result<()> {
        ensure!(faults == LinkFaults::default(), "only a simulated network takes faults");
        Ok(())
    }

    async fn record(&self, cluster: &str) -> anyhow::Result<Record> {
        Ok(self.records.get(cluster))
    }

    async fn footprint(&self) -> anyhow::Result<Footprint> {
        let _quiet = self.inventory.lock().await;
        footprint::measure(&self.state, &self.prefix)
    }
}
