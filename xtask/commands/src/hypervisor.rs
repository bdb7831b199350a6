//! Boots the test cloud's servers as local machines, from the user data that Nova holds.

use std::{collections::HashMap, path::Path, time::Duration};

use anyhow::{Context, Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use cloud::{Client, NEUTRON, NOVA, OCTAVIA};
use hosts::{Backend, CloudConfig, Order};
use serde_json::Value;
use testbed::Plane;
use tokio::time::sleep;

const POLL: Duration = Duration::from_secs(1);

struct Hypervisor {
    backend: hosts::Client,
    /// For each server that has been dealt with, its cluster, unless it does not run kubeadm.
    guests: HashMap<String, Option<String>>,
}

pub async fn run(state: &Path) -> Result<()> {
    let plane = Plane::attach(state).await?;
    let cloud = plane.cloud().context("the plane has no cloud")?;
    let mut hypervisor = Hypervisor { backend: plane.backend(), guests: HashMap::new() };
    loop {
        let serve = async {
            let administrator = cloud.log_in("admin").await?;
            loop {
                hypervisor.follow(&administrator).await?;
                sleep(POLL).await;
            }
        };
        let Err(error): Result<std::convert::Infallible> = serve.await;
        eprintln!("{error:#}");
        sleep(POLL).await;
    }
}

impl Hypervisor {
    async fn follow(&mut self, cloud: &Client) -> Result<()> {
        let active = cloud.list(NOVA, "servers?all_tenants=1&status=ACTIVE").await?;
        let active: Vec<_> = active.iter().map(|server| text(&server["id"])).collect();
        for (id, cluster) in self.guests.clone() {
            // A list may leave out a server that is there.
            let is_gone = async || {
                cloud
                    .get(NOVA, &format!("servers/{id}"))
                    .await
                    .is_err_and(|error| error.to_string().contains("404 Not Found"))
            };
            if !active.contains(&&*id) && is_gone().await {
                self.backend.delete_machine(&id).await?;
                self.guests.remove(&id);
                if let Some(last) =
                    cluster.filter(|it| !self.guests.values().flatten().any(|other| other == it))
                {
                    self.backend.delete_network(&last).await?;
                }
            }
        }
        for id in active {
            if !self.guests.contains_key(id) {
                match self.boot(cloud, id).await {
                    Ok(cluster) => _ = self.guests.insert(id.into(), cluster),
                    Err(error) => eprintln!("{id} does not boot yet: {error:#}"),
                }
            }
        }
        Ok(())
    }

    async fn boot(&self, cloud: &Client, id: &str) -> Result<Option<String>> {
        let server = cloud.get(NOVA, &format!("servers/{id}")).await?["server"].take();
        let user_data = BASE64_STANDARD.decode(text(&server["OS-EXT-SRV-ATTR:user_data"]))?;
        let mut order = Order {
            id: id.into(),
            hostname: text(&server["name"]).into(),
            version: tools::KUBERNETES_VERSION.into(),
            user_data: String::from_utf8_lossy(&user_data).into(),
            provider_id: Some(format!("openstack:///{id}")),
            ..Order::default()
        };
        let config = CloudConfig::of(&order, id).unwrap_or_default();
        let Some((_, path)) = config.kubeadm_calls().next() else { return Ok(None) };
        let documents: Vec<Value> = serde_saphyr::from_multiple(&config.file(path)?)?;
        let places = ["/controlPlaneEndpoint", "/discovery/bootstrapToken/apiServerEndpoint"];
        let endpoint = documents.iter().flat_map(|it| places.map(|place| it.pointer(place)));
        order.cluster = text(endpoint.flatten().next().context("it names no endpoint")?).into();
        order.control_plane = config.file("/etc/kubernetes/pki/ca.key").is_ok();
        if order.control_plane {
            behind_endpoint(cloud, &server, &order.cluster).await?;
        }
        let cluster = order.cluster.clone();
        self.backend.create_network(&cluster).await?;
        self.backend.create_machine(order).await?;
        Ok(Some(cluster))
    }
}

/// No packet flows in the cloud, so this stands for its floating IPs and load balancers.
async fn behind_endpoint(cloud: &Client, server: &Value, endpoint: &str) -> Result<()> {
    let (host, _) = endpoint.rsplit_once(':').context("the endpoint has no port")?;
    let addresses = cloud.list(NEUTRON, &format!("floatingips?floating_ip_address={host}")).await?;
    let port = addresses.first().and_then(|it| it["port_id"].as_str());
    let path =
        format!("lbaas/loadbalancers?vip_port_id={}", port.context("its endpoint leads nowhere")?);
    let Some(balancer) = cloud.list(OCTAVIA, &path).await?.pop() else { return Ok(()) };
    let pool = text(&balancer["pools"][0]["id"]);
    let members = cloud.list(OCTAVIA, &format!("lbaas/pools/{pool}/members")).await?;
    let own = server["addresses"].to_string();
    ensure!(
        members.iter().any(|member| own.contains(&member["address"].to_string())),
        "it is no member of the load balancer"
    );
    Ok(())
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
