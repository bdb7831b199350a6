//! Variations of the example manifest, and faults for the cluster that it describes.

use anyhow::Context;
use kube::{
    ResourceExt,
    api::{ListParams, Patch, PatchParams},
};
use local_provider::FAULTS;
use serde_json::{Value, json};
use slipway_api::{Machine, names::label};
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

/// Sets the faults of a LocalMachine or a LocalCluster.
pub async fn set_faults<K>(workload: &Workload, name: &str, faults: &str) -> anyhow::Result<()>
where
    K: slipway_controller::Kind<DynamicType = (), Scope = kube::core::NamespaceResourceScope>,
{
    let patch = Patch::Merge(json!({"metadata": {"annotations": {FAULTS: faults}}}));
    workload.api::<K>().patch(name, &PatchParams::default(), &patch).await?;
    Ok(())
}

/// Oldest first.
pub async fn control_plane_machines(workload: &Workload) -> anyhow::Result<Vec<Machine>> {
    let mut machines = workload
        .api::<Machine>()
        .list(&ListParams::default().labels(label::CONTROL_PLANE))
        .await?
        .items;
    machines.sort_by_key(ResourceExt::creation_timestamp);
    Ok(machines)
}

/// What `slipctl etcd members` says.
pub async fn etcd_members(workload: &Workload) -> anyhow::Result<Vec<Value>> {
    let answer: Value = serde_json::from_str(&workload.etcd_members("json").await?)?;
    answer["members"].as_array().cloned().context("the answer has no members")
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
        anyhow::ensure!(message.contains(words), "{object} says {message:?} and not {words:?}");
        Ok(())
    };
    testbed::eventually(workload.patience(), says_so).await
}
