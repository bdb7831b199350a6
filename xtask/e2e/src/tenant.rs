//! A namespace and an OpenStack project of the same name, for clusters whose machines do not boot.

use std::collections::BTreeSet;

use anyhow::{Context, Result, bail, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use cloud::{CINDER, Client, EXTERNAL_NETWORK, FLAVOR, IMAGE, NEUTRON, NOVA, OCTAVIA, SERVICES};
use kube::api::DeleteParams;
use serde_json::{Value, json};
use slipway_api::{
    Cluster, Machine,
    conditions::{Conditions, SETTLED},
    names::label,
    openstack::{OpenStackCluster, OpenStackMachine},
};
use testbed::{Plane, Workload, eventually};

use crate::example::Example;

pub const SECRET: &str = "cloud-config";
/// What each server is given, and what no log may hold.
pub const USER_DATA: &str = "#cloud-config\nruncmd: [echo the-key-of-the-cluster]\n";
const INFRASTRUCTURE: &str = "infrastructure.cluster.x-k8s.io";

pub struct Tenant {
    pub workload: Workload,
    pub cloud: Client,
    pub admin: Client,
    /// What the project is to hold in the end.
    pub baseline: BTreeSet<String>,
}

fn object(version: &str, kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec})
}

fn merged(mut base: Value, changes: &Value) -> Value {
    json_patch::merge(&mut base, changes);
    base
}

/// The Cluster `demo`, and an OpenStackCluster with a network of its own but for `changes`.
pub fn cluster(changes: Value) -> Example {
    let spec = json!({
        "identityRef": {"name": SECRET, "cloudName": "test"},
        "managedSubnets": [{"cidr": "10.6.0.0/24"}],
    });
    let reference = json!({"apiGroup": INFRASTRUCTURE, "kind": "OpenStackCluster", "name": "demo"});
    Example(vec![
        object(
            "cluster.x-k8s.io/v1beta2",
            "Cluster",
            "demo",
            json!({"infrastructureRef": reference}),
        ),
        object(
            &format!("{INFRASTRUCTURE}/v1beta2"),
            "OpenStackCluster",
            "demo",
            merged(spec, &changes),
        ),
    ])
}

/// The changes for a cluster with a load balancer and security groups.
pub fn balanced() -> Value {
    json!({"apiServer": {"managedLoadBalancer": {}}, "managedSecurityGroups": {}})
}

pub fn machine_spec(changes: Value) -> Value {
    merged(
        json!({"flavor": {"filter": {"name": FLAVOR}}, "image": {"filter": {"name": IMAGE}}}),
        &changes,
    )
}

/// A Machine and its OpenStackMachine. It is of the control plane if its name starts with `cp`.
pub fn machine(name: &str, changes: Value) -> Example {
    let spec = json!({
        "clusterName": "demo",
        "bootstrap": {"dataSecretName": "user-data"},
        "infrastructureRef": {"apiGroup": INFRASTRUCTURE, "kind": "OpenStackMachine", "name": name},
    });
    let mut machine = object("cluster.x-k8s.io/v1beta2", "Machine", name, spec);
    if name.starts_with("cp") {
        machine["metadata"]["labels"] = json!({label::CONTROL_PLANE: ""});
    }
    let host = object(
        &format!("{INFRASTRUCTURE}/v1beta2"),
        "OpenStackMachine",
        name,
        machine_spec(changes),
    );
    Example(vec![host, machine])
}

impl Tenant {
    pub async fn new(plane: &Plane, name: &str) -> Result<Self> {
        Self::with_roles(plane, name, &["member"]).await
    }

    pub async fn with_roles(plane: &Plane, name: &str, roles: &[&str]) -> Result<Self> {
        let admin = plane.cloud().context("the plane has no cloud")?.log_in("admin").await?;
        let cloud = admin.add_project(name, roles).await?;
        let baseline = if roles == ["member"] { cloud.inventory().await? } else { BTreeSet::new() };
        Self::start(plane, name, cloud, admin, baseline).await
    }

    /// Another namespace for the same project.
    pub async fn neighbour(&self, namespace: &str) -> Result<Self> {
        Self::start(
            &self.workload.plane,
            namespace,
            self.cloud.clone(),
            self.admin.clone(),
            self.baseline.clone(),
        )
        .await
    }

    async fn start(
        plane: &Plane,
        namespace: &str,
        cloud: Client,
        admin: Client,
        baseline: BTreeSet<String>,
    ) -> Result<Self> {
        let tenant =
            Self { workload: Workload::new(plane, namespace).await?, cloud, admin, baseline };
        tenant.set_secret("user-data", json!({"value": USER_DATA})).await?;
        tenant.set_credentials(json!({})).await?;
        Ok(tenant)
    }

    pub async fn set_secret(&self, name: &str, entries: Value) -> Result<()> {
        let entries = entries.as_object().into_iter().flatten();
        let encoded =
            entries.map(|(key, it)| (key, BASE64_STANDARD.encode(it.as_str().unwrap_or_default())));
        let secret = json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": {"name": name},
            "data": Value::from_iter(encoded),
        });
        self.workload.apply(&secret.to_string()).await
    }

    /// The project's own, but for `changes`.
    pub fn clouds_yaml(&self, changes: &Value) -> String {
        json!({"clouds": {"test": merged(self.cloud.cloud.credentials(&self.cloud.name), changes)}})
            .to_string()
    }

    pub async fn set_credentials(&self, changes: Value) -> Result<()> {
        self.set_secret(SECRET, json!({"clouds.yaml": self.clouds_yaml(&changes)})).await
    }

    /// Sends all calls through a fault proxy at `url`.
    pub async fn detour(&self, url: &str, scope: &str) -> Result<()> {
        self.set_credentials(Self::through(url, scope)).await
    }

    /// The changes to the credentials for [`Self::detour`].
    pub fn through(url: &str, scope: &str) -> Value {
        let entry = |it: &cloud::Service| {
            let key = format!("{}_endpoint_override", it.role.replace('-', "_"));
            (key, format!("{url}/{scope}/{}{}", it.port, it.version))
        };
        let mut changes: Value = SERVICES.iter().map(entry).collect();
        changes["auth"] = json!({"auth_url": changes["identity_endpoint_override"]});
        changes
    }

    pub async fn apply(&self, parts: impl IntoIterator<Item = Example>) -> Result<()> {
        Example(parts.into_iter().flat_map(|it| it.0).collect()).apply(&self.workload).await
    }

    pub async fn patch(&self, object: &str, patch: Value) -> Result<()> {
        self.workload
            .kubectl(&["patch", object, "--type=merge", "--patch", &patch.to_string()], "")
            .await
            .map(drop)
    }

    /// Waits until the OpenStackCluster has nothing left to do.
    pub async fn site(&self) -> Result<OpenStackCluster> {
        self.until(async || {
            let site: OpenStackCluster = self.workload.api().get("demo").await?;
            settled(site.status.as_ref().map(|it| &it.conditions), site.metadata.generation)?;
            Ok(site)
        })
        .await
    }

    /// The same for an OpenStackMachine. Returns its server.
    pub async fn server(&self, name: &str) -> Result<Value> {
        let host = self.until(async || {
            let host: OpenStackMachine = self.workload.api().get(name).await?;
            settled(host.status.as_ref().map(|it| &it.conditions), host.metadata.generation)?;
            Ok(host)
        });
        let id = host.await?.status.and_then(|it| it.instance_id).context("it has no server")?;
        Ok(self.cloud.get(NOVA, &format!("servers/{id}")).await?["server"].take())
    }

    /// Waits until an object, such as `osm/name`, waits for this reason. Returns the message.
    pub async fn waits(&self, object: &str, reason: &str) -> Result<String> {
        self.until(async || {
            let found: Value = serde_json::from_str(
                &self.workload.kubectl(&["get", object, "-ojson"], "").await?,
            )?;
            let conditions: Conditions =
                serde_json::from_value(found["status"]["conditions"].clone())?;
            match conditions.get(SETTLED) {
                Some(it) if it.reason == reason => Ok(it.message.clone()),
                other => bail!("{object} does not wait for {reason}: {other:?}"),
            }
        })
        .await
    }

    pub async fn until<T>(&self, attempt: impl AsyncFnMut() -> Result<T>) -> Result<T> {
        eventually(self.workload.patience(), attempt).await
    }

    /// The lines of the inventory that are new and start like this.
    pub async fn made(&self, start: &str) -> Result<Vec<String>> {
        let now = self.cloud.inventory().await?;
        Ok(now.difference(&self.baseline).filter(|it| it.starts_with(start)).cloned().collect())
    }

    pub async fn remove_machine(&self, name: &str) -> Result<()> {
        let machines = self.workload.api::<Machine>();
        machines.delete(name, &DeleteParams::default()).await?;
        self.until(async || match machines.get_opt(name).await? {
            Some(left) => bail!("{:?}", left.condition(SETTLED)),
            None => Ok(()),
        })
        .await
    }

    /// Deletes the Cluster unless that has been done, and checks that the project is as it was.
    pub async fn finish(&self) -> Result<()> {
        self.begin_deletion().await?;
        let is_gone = async || {
            let hosts = self.workload.api::<OpenStackMachine>().list(&Default::default()).await?;
            let sites = self.workload.api::<OpenStackCluster>().list(&Default::default()).await?;
            let hosts = hosts.into_iter().filter_map(|it| Some(it.status?.conditions));
            if let Some(conditions) =
                hosts.chain(sites.into_iter().filter_map(|it| Some(it.status?.conditions))).next()
            {
                bail!("it is not deleted: {:?}", conditions.get(SETTLED));
            }
            ensure!(
                self.workload.api::<Cluster>().get_opt("demo").await?.is_none(),
                "it is not deleted"
            );
            Ok(())
        };
        self.until(is_gone).await?;
        self.is_as_before().await
    }

    pub async fn begin_deletion(&self) -> Result<()> {
        Ok(self
            .workload
            .api::<Cluster>()
            .delete_opt("demo", &DeleteParams::default())
            .await
            .map(drop)?)
    }

    pub async fn is_as_before(&self) -> Result<()> {
        let now = self.cloud.inventory().await?;
        let (new, lost) = (
            Vec::from_iter(now.difference(&self.baseline)),
            Vec::from_iter(self.baseline.difference(&now)),
        );
        ensure!(now == self.baseline, "P4: new or changed: {new:?}; gone or changed: {lost:?}");
        Ok(())
    }

    pub async fn external_network(&self) -> Result<String> {
        self.cloud.find(NEUTRON, &format!("networks?name={EXTERNAL_NETWORK}")).await
    }

    /// Returns the ids of a network and its subnet.
    pub async fn add_network(&self, name: &str, cidr: &str) -> Result<(String, String)> {
        let network = self.cloud.create(NEUTRON, "networks", json!({"name": name})).await?;
        let subnet = json!({"name": name, "network_id": network, "cidr": cidr, "ip_version": 4});
        Ok((network, self.cloud.create(NEUTRON, "subnets", subnet).await?))
    }

    /// Returns its id once it is active. It has no port but those in `changes`.
    pub async fn add_server(&self, changes: Value) -> Result<String> {
        let flavors = self.cloud.list(NOVA, "flavors").await?;
        let image = self.cloud.find(cloud::GLANCE, &format!("images?name={IMAGE}")).await?;
        let flavor = &flavors.iter().find(|it| it["name"] == FLAVOR).context("no flavor")?["id"];
        let fields = json!({"flavorRef": flavor, "imageRef": image, "networks": "none"});
        let id = self.cloud.create(NOVA, "servers", merged(fields, &changes)).await?;
        self.reaches(NOVA, &format!("servers/{id}"), "/server/status", "ACTIVE").await.map(|()| id)
    }

    /// Returns its id once it is active.
    pub async fn add_balancer(&self, name: &str, subnet: &str) -> Result<String> {
        let fields = json!({"name": name, "vip_subnet_id": subnet});
        let id = self.cloud.create(OCTAVIA, "lbaas/loadbalancers", fields).await?;
        let path = format!("lbaas/loadbalancers/{id}");
        self.reaches(OCTAVIA, &path, "/loadbalancer/provisioning_status", "ACTIVE")
            .await
            .map(|()| id)
    }

    /// Fills the project with things that have the names of the cluster's, and of its machine `cp`.
    pub async fn add_bystanders(&mut self) -> Result<()> {
        let (cloud, namespace) = (&self.cloud, &self.workload.namespace);
        let name = format!("k8s-clusterapi-cluster-{namespace}-demo");
        let (network, subnet) = self.add_network(&name, "10.6.0.0/24").await?;
        let stranger = "slipway-000000000000-0000000000000000";
        let group = |role| json!({"name": format!("k8s-cluster-{namespace}-demo-secgroup-{role}")});
        for (kind, fields) in [
            ("routers", json!({"name": name, "description": stranger})),
            ("security-groups", group("controlplane")),
            ("security-groups", group("worker")),
            ("ports", json!({"name": "cp-0", "network_id": network})),
            ("floatingips", json!({"floating_network_id": self.external_network().await?})),
        ] {
            cloud.create(NEUTRON, kind, fields).await?;
        }
        cloud.create(CINDER, "volumes", json!({"name": "cp-root", "size": 1})).await?;
        let balancer = format!("{name}-kubeapi");
        tokio::try_join!(
            self.add_server(json!({"name": "cp"})),
            self.add_balancer(&balancer, &subnet)
        )?;
        self.baseline = cloud.inventory().await?;
        Ok(())
    }

    async fn reaches(
        &self,
        service: cloud::Service,
        path: &str,
        field: &str,
        value: &str,
    ) -> Result<()> {
        self.until(async || {
            let answer = self.cloud.get(service, path).await?;
            ensure!(answer.pointer(field).is_some_and(|it| it == value), "{answer}");
            Ok(())
        })
        .await
    }
}

fn settled(conditions: Option<&Conditions>, generation: Option<i64>) -> Result<()> {
    let conditions = conditions.context("it has no status")?;
    let settled = conditions.get(SETTLED);
    let is_current = settled.is_some_and(|it| it.observed_generation == generation);
    ensure!(is_current && conditions.holds(SETTLED), "{settled:?}");
    Ok(())
}
