//! The networks and machines that the local provider has asked for.

use std::collections::HashMap;

use anyhow::{Context, ensure};
use hosts::{Backend, Faults, Footprint, LinkFaults, Order, Record, Records};
use parking_lot::Mutex;

use crate::{machine::Machine, network::Network};

#[derive(Default)]
pub struct Simulator {
    networks: Mutex<HashMap<String, Network>>,
    machines: Mutex<HashMap<String, Machine>>,
    records: Records,
}

impl Backend for Simulator {
    async fn create_network(&self, cluster: &str) -> anyhow::Result<u16> {
        let mut networks = self.networks.lock();
        if !networks.contains_key(cluster) {
            networks.insert(cluster.into(), Network::open(cluster)?);
            self.records.open(cluster);
        }
        Ok(networks[cluster].site.endpoint.port())
    }

    async fn delete_network(&self, cluster: &str) -> anyhow::Result<()> {
        ensure!(
            !self.machines.lock().values().any(|machine| machine.cluster == cluster),
            "machines are still attached"
        );
        let network = self.networks.lock().remove(cluster);
        if let Some(network) = network {
            self.records.close(cluster, network.close().await);
        }
        Ok(())
    }

    async fn create_machine(&self, order: Order) -> anyhow::Result<hosts::Machine> {
        let site = self
            .networks
            .lock()
            .get(&order.cluster)
            .context("its cluster's network does not exist")?
            .site
            .clone();
        let mut machines = self.machines.lock();
        let machine = machines.entry(order.id.clone()).or_insert_with(|| {
            self.records.boot(&order);
            Machine::boot(site, order)
        });
        Ok(machine.describe())
    }

    async fn machine(&self, id: &str) -> anyhow::Result<Option<hosts::Machine>> {
        Ok(self.machines.lock().get(id).map(Machine::describe))
    }

    async fn delete_machine(&self, id: &str) -> anyhow::Result<()> {
        let machine = self.machines.lock().remove(id);
        if let Some(machine) = machine {
            machine.power_off().await;
        }
        Ok(())
    }

    async fn set_faults(&self, id: &str, faults: Faults) -> anyhow::Result<()> {
        self.machines.lock().get(id).context("no such machine")?.set_faults(faults);
        Ok(())
    }

    async fn set_link_faults(&self, cluster: &str, faults: LinkFaults) -> anyhow::Result<()> {
        *self.networks.lock().get(cluster).context("no such network")?.site.faults.lock() = faults;
        Ok(())
    }

    async fn record(&self, cluster: &str) -> anyhow::Result<Record> {
        let running = self.networks.lock().get(cluster).and_then(|network| network.site.cluster());
        let node_lists = running.map_or(0, |cluster| cluster.state().node_lists);
        Ok(Record { node_lists, ..self.records.get(cluster) })
    }

    async fn footprint(&self) -> anyhow::Result<Footprint> {
        let (networks, machines) = (self.networks.lock().len(), self.machines.lock().len());
        Ok([("networks".into(), networks), ("machines".into(), machines)].into())
    }
}
