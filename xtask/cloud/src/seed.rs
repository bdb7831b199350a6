//! What a cloud's operator sets up.

use reqwest::Method;
use serde_json::json;

use crate::{
    CINDER, Client, DEMO, EXTERNAL_NETWORK, FLAVOR, GLANCE, IMAGE, KEYSTONE, NEUTRON, NOVA,
    PASSWORD, SERVICES, client::send,
};

/// All of these need the administrator.
impl Client {
    /// Needs only Keystone.
    pub async fn seed_identity(&self) -> anyhow::Result<()> {
        for service in SERVICES {
            let id = self.create(KEYSTONE, "services", json!({"type": service.role})).await?;
            // As in real catalogs, only some have their version in the URL.
            let is_versioned = [KEYSTONE, NOVA, CINDER].contains(&service);
            let url = if is_versioned { self.cloud.url(service) } else { self.cloud.root(service) };
            for interface in ["public", "internal"] {
                let endpoint = json!({
                    "service_id": id, "interface": interface, "region_id": "RegionOne", "url": url,
                });
                self.create(KEYSTONE, "endpoints", endpoint).await?;
            }
        }
        for name in ["keeps-addresses", "no-octavia"] {
            self.create(KEYSTONE, "roles", json!({"name": name})).await?;
        }
        self.add_project("service", &["admin", "service"]).await?;
        self.add_project(DEMO, &["member"]).await.map(drop)
    }

    /// Floating IPs are on loopback, so that an endpoint works and leads nowhere else.
    pub async fn seed_resources(&self) -> anyhow::Result<()> {
        let network = json!({"name": EXTERNAL_NETWORK, "router:external": true});
        let [a, b, c, _] = self.cloud.0.octets();
        let subnet = json!({
            "network_id": self.create(NEUTRON, "networks", network).await?,
            "name": EXTERNAL_NETWORK,
            "cidr": format!("{a}.{b}.{c}.0/24"),
            "ip_version": 4,
            "enable_dhcp": false,
        });
        self.create(NEUTRON, "subnets", subnet).await?;
        let flavor = json!({
            "name": FLAVOR,
            "vcpus": 2,
            "ram": 4096,
            "disk": 40,
            "OS-FLV-EXT-DATA:ephemeral": 10,
        });
        self.create(NOVA, "flavors", flavor).await?;
        self.add_image(IMAGE, "public").await.map(drop)
    }

    /// Returns a client of its user, who has the same name.
    pub async fn add_project(&self, name: &str, roles: &[&str]) -> anyhow::Result<Client> {
        let fields = json!({"name": name, "domain_id": "default"});
        let project = self.create(KEYSTONE, "projects", fields).await?;
        let fields = json!({"name": name, "domain_id": "default", "password": PASSWORD});
        let user = self.create(KEYSTONE, "users", fields).await?;
        for role in roles {
            let role = self.find(KEYSTONE, &format!("roles?name={role}")).await?;
            let path = format!("projects/{project}/users/{user}/roles/{role}");
            self.put(KEYSTONE, &path, json!({})).await?;
        }
        self.cloud.log_in(name).await
    }

    pub async fn add_image(&self, name: &str, visibility: &str) -> anyhow::Result<String> {
        let image = json!({
            "name": name,
            "visibility": visibility,
            "disk_format": "raw",
            "container_format": "bare",
            "os_type": "linux",
        });
        let image = self.post(GLANCE, "images", image).await?;
        let id = image["id"].as_str().unwrap_or_default();
        let upload = self.request(Method::PUT, GLANCE, &format!("images/{id}/file"));
        send(upload.header("content-type", "application/octet-stream").body(vec![0; 4096])).await?;
        Ok(id.into())
    }
}
