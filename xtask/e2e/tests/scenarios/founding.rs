//! Control-plane Machines that race to found their cluster, with no control-plane object.

use anyhow::ensure;
use e2e::example::{Example, etcd_members, lone_machine};
use k8s_openapi::api::core::v1::Secret;
use serde_json::json;
use slipway_api::secret;
use testbed::{Workload, eventually};

pub async fn three_machines_created_at_once_make_one_cluster_of_three(
    workload: &Workload,
) -> anyhow::Result<()> {
    let config = json!({"clusterConfiguration": {"encryptionAlgorithm": "ECDSA-P256"}});
    let mut example = Example::sized(1, 0)?.without_control_plane_object(&[]);
    example.0.extend(["a", "b", "c"].map(|name| lone_machine(name, true, config.clone())).concat());
    example.apply(workload).await?;
    workload.built().await?;
    let is_whole = async || {
        let members = etcd_members(workload).await?;
        let voters = members.iter().filter(|it| it["healthy"] == true && it["role"] != "learner");
        ensure!(voters.count() == 3, "{members:?}");
        ensure!(workload.ready_nodes().await?.len() == 3, "a Node is not ready");
        Ok(())
    };
    eventually(workload.patience(), is_whole).await?;
    let ca: Secret = workload.api().get("demo-ca").await?;
    assert!(secret::text(&ca, secret::KEY).unwrap().len() < 300, "that is no ECDSA key");
    Ok(())
}
