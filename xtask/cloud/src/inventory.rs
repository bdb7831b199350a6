//! All that a project holds.

use std::collections::BTreeSet;

use futures::future::try_join_all;
use serde_json::Value;

use crate::{CINDER, Client, NEUTRON, NOVA, OCTAVIA, Service};

const LISTS: [(Service, &str); 11] = [
    (NOVA, "servers/detail"),
    (CINDER, "volumes/detail"),
    (OCTAVIA, "lbaas/loadbalancers"),
    (NEUTRON, "networks"),
    (NEUTRON, "subnets"),
    (NEUTRON, "routers"),
    (NEUTRON, "ports"),
    (NEUTRON, "trunks"),
    (NEUTRON, "floatingips"),
    (NEUTRON, "security-groups"),
    (NEUTRON, "security-group-rules"),
];
/// Enough to tell that a resource has been tampered with.
const SHOWN: [&str; 9] = [
    "name",
    "id",
    "description",
    "tags",
    "metadata",
    "port_id",
    "device_id",
    "listeners",
    "external_gateway_info",
];

impl Client {
    /// One line for each resource, which starts with its kind and its name.
    pub async fn inventory(&self) -> anyhow::Result<BTreeSet<String>> {
        // The first list of security groups creates the default one.
        self.get(NEUTRON, "security-groups?fields=id").await?;
        let list = async |(service, path): (Service, &str)| {
            let kind = path.trim_start_matches("lbaas/").trim_end_matches("/detail");
            let describe = |resource: Value| {
                let shown = SHOWN.iter().map(|key| &resource[key]).filter(|it| !it.is_null());
                shown.fold(kind.to_owned(), |line, value| format!("{line} {value}"))
            };
            anyhow::Ok(
                self.list(service, path).await?.into_iter().map(describe).collect::<Vec<_>>(),
            )
        };
        Ok(try_join_all(LISTS.map(list)).await?.into_iter().flatten().collect())
    }
}
