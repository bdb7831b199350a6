//! Machines that die, and machines that cannot join.

use std::time::Duration;

use anyhow::ensure;
use e2e::example::{
    Example, control_plane_machines, etcd_members, lone_machine, reports, set_faults,
};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, ResourceExt,
    api::{Patch, PatchParams},
};
use local_provider::LocalMachine;
use serde_json::json;
use testbed::{Workload, eventually};
use tokio::time::timeout;

async fn write(workload: &Workload, name: &str) -> anyhow::Result<()> {
    let config_maps = Api::<ConfigMap>::namespaced(workload.client().await?, "default");
    let object =
        Patch::Apply(json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}}));
    timeout(Duration::from_secs(10), config_maps.patch(name, &PatchParams::apply("test"), &object))
        .await??;
    Ok(())
}

pub async fn a_cluster_survives_one_dead_control_plane_machine_and_not_two(
    workload: &Workload,
) -> anyhow::Result<()> {
    Example::sized(3, 0)?.with_faults("other-names").apply(workload).await?;
    workload.built().await?;
    let machines = control_plane_machines(workload).await?;
    assert!(
        machines
            .iter()
            .all(|machine| machine.node_name().is_some_and(|node| node != machine.name_any()))
    );
    let members = etcd_members(workload).await?;
    assert_eq!(members.iter().filter(|member| member["healthy"] == true).count(), 3);
    assert_eq!(members.iter().filter(|member| member["role"] == "leader").count(), 1);

    set_faults::<LocalMachine>(workload, &machines[2].name_any(), "dead").await?;
    let one_is_down = async || {
        let healthy: Vec<_> = etcd_members(workload)
            .await?
            .into_iter()
            .filter(|member| member["healthy"] == true)
            .collect();
        ensure!(
            healthy.len() == 2
                && healthy.iter().all(|member| member["node"] != json!(machines[2].node_name())),
            "{healthy:?}"
        );
        write(workload, "with-quorum").await
    };
    eventually(120, one_is_down).await?;
    reports(
        workload,
        "kcp/demo-control-plane",
        "EtcdClusterHealthy",
        "etcd is not healthy: member",
    )
    .await?;

    set_faults::<LocalMachine>(workload, &machines[1].name_any(), "dead").await?;
    reports(workload, &format!("localmachine/{}", machines[1].name_any()), "Ready", "has stopped")
        .await?;
    assert!(write(workload, "without-quorum").await.is_err());
    Ok(())
}

pub async fn a_wrong_token_or_ca_hash_fails_the_join(workload: &Workload) -> anyhow::Result<()> {
    Example::sized(1, 1)?.apply(workload).await?;
    workload.built().await?;
    let cases = [
        ("token", json!({"token": "abcdef.0123456789abcdef"}), "abcdef"),
        ("hash", json!({"caCertHashes": [format!("sha256:{:064}", 0)]}), "pinned"),
    ];
    for (name, discovery, _) in &cases {
        // The real kubeadm would go on trying for five minutes.
        let config = json!({"joinConfiguration": {
            "discovery": {"bootstrapToken": discovery},
            "timeouts": {"discoverySeconds": 20},
        }});
        Example(lone_machine(name, false, config)).apply(workload).await?;
    }
    for (name, _, cause) in cases {
        reports(workload, &format!("machine/{name}"), "Ready", cause).await?;
    }
    assert_eq!(workload.ready_nodes().await?.len(), 2);
    Ok(())
}
