//! Variations of the example manifest, and faults for the cluster that it describes.

use anyhow::{Context, bail, ensure};
use k8s_openapi::api::core::v1::Node;
use kube::{
    ResourceExt,
    api::{ListParams, Patch, PatchParams},
};
use local_provider::{FAULTS, LocalMachine};
use serde_json::{Value, json};
use slipway_api::{
    KubeadmControlPlane, Machine, MachineDeployment, conditions::SETTLED, names::label,
};
use testbed::Workload;

pub struct Example(pub Vec<Value>);

impl Example {
    pub fn sized(control_plane: u32, workers: u32) -> anyhow::Result<Self> {
        let example = Self(serde_saphyr::from_multiple(&Workload::example()?)?);
        Ok(example
            .with("KubeadmControlPlane", &json!({"spec": {"replicas": control_plane}}))
            .with("MachineDeployment", &json!({"spec": {"replicas": workers}})))
    }

    /// Merges `fields` into each document of that kind.
    pub fn with(mut self, kind: &str, fields: &Value) -> Self {
        self.0
            .iter_mut()
            .filter(|document| document["kind"] == kind)
            .for_each(|document| json_patch::merge(document, fields));
        self
    }

    pub fn at_version(self, version: &str) -> Self {
        self.with("KubeadmControlPlane", &json!({"spec": {"version": version}})).with(
            "MachineDeployment",
            &json!({"spec": {"template": {"spec": {"version": version}}}}),
        )
    }

    /// Has ECDSA keys, as generating RSA ones costs more than all else that a cluster does.
    pub fn with_quick_keys(self) -> Self {
        let config = json!({"clusterConfiguration": {"encryptionAlgorithm": "ECDSA-P256"}});
        self.with("KubeadmControlPlane", &json!({"spec": {"kubeadmConfigSpec": config}}))
    }

    /// Has these control-plane Machines in place of the control plane's object.
    pub fn without_control_plane_object(mut self, machines: &[&str]) -> Self {
        self.0.retain(|document| document["metadata"]["name"] != "demo-control-plane");
        self.0.extend(machines.iter().flat_map(|name| lone_machine(name, true, json!({}))));
        self.with("Cluster", &json!({"spec": {"controlPlaneRef": null}}))
    }

    /// Gives these faults to each machine that is made from now on.
    pub fn with_faults(self, faults: &str) -> Self {
        self.with(
            "LocalMachineTemplate",
            &json!({"spec": {"template": {"metadata": {"annotations": {FAULTS: faults}}}}}),
        )
    }

    pub async fn apply(&self, workload: &Workload) -> anyhow::Result<()> {
        workload
            .apply(&self.0.iter().map(|document| format!("---\n{document}\n")).collect::<String>())
            .await
    }
}

/// A Machine of the example's cluster that no set owns, its KubeadmConfig and its LocalMachine.
pub fn lone_machine(name: &str, control_plane: bool, config: Value) -> Vec<Value> {
    let group = |group| format!("{group}.cluster.x-k8s.io");
    let object = |version: String, kind, spec| {
        json!({
            "apiVersion": version, "kind": kind, "metadata": {"name": name}, "spec": spec,
        })
    };
    let reference = |of, kind| json!({"apiGroup": group(of), "kind": kind, "name": name});
    let spec = json!({
        "clusterName": Workload::NAME,
        "version": tools::KUBERNETES_VERSION,
        "bootstrap": {"configRef": reference("bootstrap", "KubeadmConfig")},
        "infrastructureRef": reference("infrastructure", "LocalMachine"),
    });
    let mut machine = object("cluster.x-k8s.io/v1beta2".into(), "Machine", spec);
    if control_plane {
        machine["metadata"]["labels"] = json!({label::CONTROL_PLANE: ""});
    }
    vec![
        object(group("infrastructure") + "/v1alpha1", "LocalMachine", json!({})),
        object(group("bootstrap") + "/v1beta2", "KubeadmConfig", config),
        machine,
    ]
}

/// The spec of a Cluster that no controller works on.
pub fn inert_cluster() -> Value {
    let reference = json!({"apiGroup": "example.com", "kind": "Thing", "name": "none"});
    json!({"paused": true, "infrastructureRef": reference})
}

/// What the back end has seen of the cluster's machines.
pub async fn record(workload: &Workload) -> anyhow::Result<hosts::Record> {
    hosts::Backend::record(&workload.plane.backend(), &workload.id()).await
}

/// Sets the faults of a LocalMachine or a LocalCluster.
pub async fn set_faults<K>(workload: &Workload, name: &str, faults: &str) -> anyhow::Result<()>
where
    K: slipway_controller::Kind<DynamicType = (), Scope = kube::core::NamespaceResourceScope>,
{
    let patch = Patch::Merge(json!({"metadata": {"annotations": {FAULTS: faults}}}));
    workload.api::<K>().patch(name, &PatchParams::default(), &patch).await?;
    Ok(())
}

/// Kills the machines, and waits until a health check has had their Machines deleted.
pub async fn kill_and_see_off(
    workload: &Workload,
    machines: impl Iterator<Item = &Machine> + Clone,
) -> anyhow::Result<()> {
    for machine in machines.clone() {
        set_faults::<LocalMachine>(workload, &machine.name_any(), "dead").await?;
    }
    for machine in machines {
        gone(workload, machine).await?;
    }
    Ok(())
}

pub async fn gone(workload: &Workload, machine: &Machine) -> anyhow::Result<()> {
    let is_gone = async || {
        let left = workload.api::<Machine>().get_opt(&machine.name_any()).await?;
        left.map_or(Ok(()), |it| {
            bail!("{} is still there: {:?}", it.name_any(), it.condition(SETTLED))
        })
    };
    testbed::eventually(workload.patience(), is_gone).await
}

/// Oldest first.
pub async fn machines(workload: &Workload) -> anyhow::Result<Vec<Machine>> {
    let mut machines = workload.api::<Machine>().list(&ListParams::default()).await?.items;
    machines.sort_by_key(ResourceExt::creation_timestamp);
    Ok(machines)
}

/// Oldest first.
pub async fn control_plane_machines(workload: &Workload) -> anyhow::Result<Vec<Machine>> {
    Ok(machines(workload).await?.into_iter().filter(Machine::is_control_plane).collect())
}

/// What `slipctl etcd members` says.
pub async fn etcd_members(workload: &Workload) -> anyhow::Result<Vec<Value>> {
    let answer: Value = serde_json::from_str(&workload.etcd_members("json").await?)?;
    answer["members"].as_array().cloned().context("the answer has no members")
}

/// Waits until the cluster has just these many Machines, Nodes and members, all current and well.
pub async fn settled(
    workload: &Workload,
    control_plane: usize,
    workers: usize,
) -> anyhow::Result<Vec<Machine>> {
    let is_settled = async || {
        let all = ListParams::default();
        let control_planes = workload.api::<KubeadmControlPlane>().list(&all).await?.into_iter();
        let deployments = workload.api::<MachineDeployment>().list(&all).await?.into_iter();
        let groups = (control_planes.map(|it| (it.metadata, it.status.map(|it| it.group))))
            .chain(deployments.map(|it| (it.metadata, it.status.map(|it| it.group))));
        for (metadata, status) in groups {
            let status = status.unwrap_or_default();
            let is_current = status.observed_generation == metadata.generation;
            ensure!(
                is_current && status.conditions.holds(SETTLED),
                "{:?}",
                status.conditions.get(SETTLED)
            );
        }
        let machines = machines(workload).await?;
        let nodes =
            kube::Api::<Node>::all(workload.client().await?).list(&ListParams::default()).await?;
        let counts = [machines.len(), nodes.items.len(), etcd_members(workload).await?.len()];
        ensure!(
            counts == [control_plane + workers, control_plane + workers, control_plane],
            "{counts:?}"
        );
        workload.complete().await.map(|_| machines)
    };
    testbed::eventually(workload.patience(), is_settled).await
}

/// A MachineHealthCheck for all of the cluster's Machines, which gives a silent Node a second.
pub fn health_check(fields: Value) -> Example {
    let silent = json!({"type": "Ready", "status": "Unknown", "timeoutSeconds": 1});
    let check = json!({
        "apiVersion": "cluster.x-k8s.io/v1beta2",
        "kind": "MachineHealthCheck",
        "metadata": {"name": "all"},
        "spec": {
            "clusterName": Workload::NAME,
            "selector": {"matchLabels": {label::CLUSTER_NAME: Workload::NAME}},
            "checks": {"unhealthyNodeConditions": [silent]},
        },
    });
    Example(vec![check]).with("MachineHealthCheck", &json!({"spec": fields}))
}

/// A ClusterResourceSet for the example's Cluster, and its ConfigMap. Both are named `add-ons`.
pub fn resource_set(strategy: &str, manifests: &str) -> Example {
    let unmarked = json!({"key": "no-add-ons", "operator": "DoesNotExist"});
    let set = json!({
        "apiVersion": "addons.cluster.x-k8s.io/v1beta2",
        "kind": "ClusterResourceSet",
        "metadata": {"name": "add-ons"},
        "spec": {
            "clusterSelector": {"matchExpressions": [unmarked]},
            "resources": [{"kind": "ConfigMap", "name": "add-ons"}],
            "strategy": strategy,
        },
    });
    let source = json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": "add-ons"},
        "data": {"all.yaml": manifests},
    });
    Example(vec![set, source])
}

/// Waits until `read` gives the expected value.
pub async fn becomes(
    expected: Value,
    read: impl AsyncFn() -> anyhow::Result<Value>,
) -> anyhow::Result<()> {
    let is_so = async || {
        let actual = read().await?;
        ensure!(actual == expected, "it is {actual} and not {expected}");
        Ok(())
    };
    testbed::eventually(60, is_so).await
}

/// Waits until an object, such as `kcp/name`, has a condition whose message holds `words`.
pub async fn reports(
    workload: &Workload,
    object: &str,
    condition: &str,
    words: &str,
) -> anyhow::Result<()> {
    let output =
        format!(r#"--output=jsonpath={{.status.conditions[?(@.type=="{condition}")].message}}"#);
    let says_so = async || {
        let message = workload.kubectl(&["get", object, &output], "").await?;
        ensure!(message.contains(words), "{object} says {message:?} and not {words:?}");
        Ok(())
    };
    testbed::eventually(workload.patience(), says_so).await
}
