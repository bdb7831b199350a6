//! Whole manifests, whose machines boot.

use anyhow::{Context, Result, ensure};
use cloud::{DEMO, NEUTRON};
use e2e::example::{control_plane_machines, settled};
use serde_json::{Value, json};
use slipway_api::openstack::OpenStackMachineTemplate;
use testbed::{Workload, upstream_template};

use crate::{plane, secrets::Search, tenant, text};

#[tokio::test]
async fn the_example_builds_a_cluster_and_deleting_its_file_leaves_nothing() -> Result<()> {
    let plane = plane().await?;
    let cloud = plane.cloud().context("no cloud")?.log_in(DEMO).await?;
    let (workload, before) = (Workload::new(&plane, "example").await?, cloud.inventory().await?);
    let manifest = Workload::openstack_example()?;
    workload.kubectl(&["apply", "--filename=-"], &manifest).await?;
    let cluster = workload.built().await?;
    assert_eq!(workload.ready_nodes().await?.len(), 4);
    let listed =
        tools::output(plane.command("openstack").args(["server", "list", "-fvalue", "-cStatus"]))
            .await?;
    assert_eq!(listed, "ACTIVE\n".repeat(4));
    let template: OpenStackMachineTemplate = workload.api().get("demo-md-0").await?;
    let status = json!(template.status);
    assert_eq!(
        status["capacity"],
        json!({"cpu": "2", "memory": "4096Mi", "storage": "20Gi", "ephemeral-storage": "10Gi"})
    );
    assert_eq!(status["nodeInfo"]["operatingSystem"], "linux");
    assert!(
        plane.trace(&cluster).await?.spans["machine-reconciler"].contains_key("Nova POST servers")
    );

    // The Secret is the first to be deleted.
    workload
        .kubectl(&["delete", "--filename=-", "--wait=false", "--ignore-not-found"], &manifest)
        .await?;
    workload.only(&[]).await?;
    assert_eq!(cloud.inventory().await?, before);
    Ok(())
}

#[tokio::test]
async fn upstreams_template_without_a_balancer_keeps_its_address_and_its_secrets_through_a_rollout()
-> Result<()> {
    let tenant = tenant("without-lb").await?;
    let workload = &tenant.workload;
    let manifest = upstream_template("cluster-template-without-lb.yaml", &tenant.cloud, 1).await?;
    workload.kubectl(&["apply", "--filename=-"], &manifest).await?;
    let address = async || {
        let machines = control_plane_machines(workload).await?;
        let server =
            tenant.server(machines[0].metadata.name.as_deref().unwrap_or_default()).await?;
        let found: Vec<Value> = tenant.cloud.list(NEUTRON, "floatingips").await?;
        ensure!(
            found.len() == 1 && found[0]["port_details"]["device_id"] == server["id"],
            "{found:?}"
        );
        Ok((text(&found[0]["id"]).to_owned(), server["id"].clone()))
    };
    settled(workload, 1, 1).await?;
    let (first, old_server) = address().await?;
    let mut search = Search::default();
    search.look(workload).await?;
    assert!(search.knows(&workload.kubectl(&["get", "secret/demo-ca", "-ojson"], "").await?));

    let now = format!("{:.0}", k8s_openapi::jiff::Timestamp::now());
    tenant.patch("kcp/demo-control-plane", json!({"spec": {"rollout": {"after": now}}})).await?;
    let is_replaced = async || {
        settled(workload, 1, 1).await?;
        let (id, server) = address().await?;
        ensure!(server != old_server, "the old server is still there");
        Ok(id)
    };
    assert_eq!(tenant.until(is_replaced).await?, first);
    search.look(workload).await?;

    workload.kubectl(&["delete", "namespace", "without-lb", "--wait=false"], "").await?;
    workload.only(&[]).await?;
    search.finish(workload).await?;
    tenant.is_as_before().await
}
