//! What has happened in each cluster, for tests to check the promises against.

use std::collections::HashMap;

use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::{CloudConfig, Order};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Record {
    /// The id of each machine that was booted.
    pub boots: Vec<String>,
    /// The same for each `kubeadm init` in their bootstrap data.
    pub inits: Vec<String>,
    /// Connections to a simulated cluster that its clients still held when it was deleted.
    pub abandoned_connections: usize,
    /// How often the Nodes of a simulated cluster that is running have been listed.
    pub node_lists: usize,
}

#[derive(Default)]
pub struct Records(Mutex<HashMap<String, Record>>);

impl Records {
    pub fn open(&self, cluster: &str) {
        self.0.lock().insert(cluster.into(), Record::default());
    }

    pub fn boot(&self, order: &Order) {
        let config = CloudConfig::of(order, "").unwrap_or_default();
        let mut records = self.0.lock();
        let record = records.entry(order.cluster.clone()).or_default();
        record.boots.push(order.id.clone());
        record.inits.extend(
            config.kubeadm_calls().filter(|&(verb, _)| verb == "init").map(|_| order.id.clone()),
        );
    }

    pub fn close(&self, cluster: &str, abandoned_connections: usize) {
        self.0.lock().entry(cluster.into()).or_default().abandoned_connections =
            abandoned_connections;
    }

    pub fn get(&self, cluster: &str) -> Record {
        self.0.lock().get(cluster).cloned().unwrap_or_default()
    }
}
