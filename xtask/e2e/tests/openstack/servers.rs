//! Requests for servers that fail, get lost or arrive late.

use anyhow::{Context, Result, ensure};
use cloud::{CINDER, GLANCE, NEUTRON, NOVA};
use e2e::tenant::{Tenant, cluster, machine, machine_spec};
use faults::{Case, Fault, Proxy, Write, openstack::describe};
use serde_json::{Value, json};

use crate::{root_volume, tenant, text, with_metadata};

async fn is_gone(tenant: &Tenant, server: &str) -> Result<()> {
    let is_gone = async || {
        ensure!(
            tenant.made("servers").await?.iter().all(|it| !it.contains(server)),
            "{server} is there"
        );
        Ok(())
    };
    tenant.until(is_gone).await
}

#[tokio::test]
async fn servers_that_keep_failing_have_one_set_of_ports_and_leave_none() -> Result<()> {
    let tenant = tenant("failing").await?;
    let mut unknown_key = root_volume();
    unknown_key["sshKeyName"] = "nobodys".into();
    let no_image = json!({"image": {"filter": {"name": "in:kubernetes"}}});
    let vast = json!({
        "name": "vast",
        "vcpus": 1,
        "ram": 1,
        "disk": 1,
        "OS-FLV-EXT-DATA:ephemeral": 1 << 30,
    });
    let vast = json!({
        "flavor": {"id": tenant.admin.create(NOVA, "flavors", vast).await?, "filter": null},
        "rootVolume": {"sizeGiB": 1},
    });
    tenant.set_secret("long", json!({"value": "x".repeat(49_150)})).await?;
    let machines = [
        machine("failed", with_metadata("fake-failure", "1")),
        machine("homeless", vast),
        machine("long", json!({}))
            .with("Machine", &json!({"spec": {"bootstrap": {"dataSecretName": "long"}}})),
        machine("refused", unknown_key),
        machine("unresolved", no_image),
    ];
    tenant.apply(machines.into_iter().chain([cluster(json!({}))])).await?;
    assert!(tenant.waits("osm/refused", "CloudRefused").await?.contains("key_name"));
    assert!(
        tenant
            .waits("osm/unresolved", "Unresolved")
            .await?
            .starts_with("there is no image with name")
    );
    assert!(
        tenant
            .waits("osm/long", "StepFailed")
            .await?
            .ends_with("49150 bytes, and Nova takes 49149")
    );
    assert!(tenant.waits("osm/homeless", "ResourceFailed").await?.contains("No valid host"));
    let first = tenant.waits("osm/failed", "ResourceFailed").await?;
    assert!(first.contains("the hypervisor has failed"));
    let is_tried_again = async || {
        ensure!(
            tenant.waits("osm/failed", "ResourceFailed").await? != first,
            "it is the first server"
        );
        Ok(())
    };
    tenant.until(is_tried_again).await?;
    let made = tenant.made("").await?;
    let count = |start| made.iter().filter(|it| it.starts_with(start)).count();
    assert!(count("ports \"failed") <= 1 && count("servers \"failed") <= 1, "{made:?}");
    assert_eq!(
        [count("ports \"refused"), count("volumes \"refused"), count("ports \"unresolved")],
        [1, 1, 0]
    );
    tenant.finish().await
}

#[tokio::test]
async fn a_server_that_a_lost_request_makes_late_is_deleted_and_never_kept() -> Result<()> {
    let tenant = tenant("late").await?;
    let mut proxy = Proxy::for_openstack(tenant.cloud.cloud.0)?;
    tenant.detour(&proxy.listen("it").await?, "late").await?;
    let write = Write { sort: "POST servers".into(), nth: 1 };
    proxy.open("late", Some(Case { fault: Fault::Refuse, write }));
    tenant.apply([cluster(json!({})), machine("m", json!({}))]).await?;
    let server = tenant.server("m").await?;
    let requests = proxy.history("late").into_iter().filter(|it| describe(it) == "POST servers");
    let [lost, second] = &requests.map(|it| it.json()["server"].take()).collect::<Vec<Value>>()[..]
    else {
        panic!("there were not two requests");
    };
    assert_ne!(lost["networks"], second["networks"]);
    assert_eq!(tenant.made("ports \"m-0").await?.len(), 1);

    // Nova may start a server whose port was deleted while the request was under way.
    let mut late = lost.clone();
    late["networks"] = "none".into();
    let beside = tenant.cloud.create(NOVA, "servers", late.clone()).await?;
    is_gone(&tenant, &beside).await?;
    assert_eq!(tenant.server("m").await?["id"], server["id"]);
    tenant.remove_machine("m").await?;
    let afterwards = tenant.cloud.create(NOVA, "servers", late).await?;
    is_gone(&tenant, &afterwards).await?;
    tenant.finish().await
}

#[tokio::test]
async fn a_machine_whose_server_has_gone_gets_no_other_and_needs_no_image_to_be_deleted()
-> Result<()> {
    let tenant = tenant("vanished").await?;
    let image = tenant.cloud.add_image("short-lived", "private").await?;
    let host = || json!({"image": {"filter": {"name": "short-lived"}}});
    tenant.apply([cluster(json!({})), machine("kept", host()), machine("lost", host())]).await?;
    let (kept, lost) = (tenant.server("kept").await?, tenant.server("lost").await?);
    tenant.cloud.delete(GLANCE, &format!("images/{image}")).await?;
    tenant.cloud.delete(NOVA, &format!("servers/{}", text(&lost["id"]))).await?;
    tenant.waits("osm/lost", "Irreplaceable").await?;
    e2e::example::reports(&tenant.workload, "machine/lost", "InfrastructureReady", "is gone")
        .await?;
    assert_eq!(tenant.made("servers").await?.len(), 1);
    assert_eq!(tenant.server("kept").await?["id"], kept["id"]);
    tenant.finish().await
}

#[tokio::test]
async fn deletion_finishes_for_servers_that_are_building_or_are_only_soft_deleted() -> Result<()> {
    let tenant = tenant("soft").await?;
    tenant
        .apply([cluster(json!({})), machine("soft", with_metadata("fake-soft-delete", "1"))])
        .await?;
    tenant.server("soft").await?;
    tenant.apply([machine("slow", with_metadata("fake-delay", "15"))]).await?;
    e2e::example::reports(&tenant.workload, "osm/slow", "Settled", "is BUILD").await?;
    tenant.finish().await?;
    let hidden =
        format!("servers?all_tenants=1&status=SOFT_DELETED&project_id={}", tenant.cloud.project);
    assert!(tenant.admin.list(NOVA, &hidden).await?.is_empty());
    Ok(())
}

#[tokio::test]
async fn volumes_go_although_there_never_was_a_server_and_one_that_is_stuck_is_named() -> Result<()>
{
    let tenant = tenant("volumes").await?;
    let mut spec = root_volume();
    spec["sshKeyName"] = "nobodys".into();
    // Nor does the bastion get a server, and no machine waits for that.
    let site = cluster(json!({"bastion": {"spec": machine_spec(spec.clone())}}));
    tenant.apply([site, machine("reserved", spec.clone()), machine("stuck", spec)]).await?;
    let volume = async |machine: &str| {
        tenant.waits(&format!("osm/{machine}"), "CloudRefused").await?;
        tenant.cloud.find(CINDER, &format!("volumes?name={machine}-root")).await
    };
    let (reserved, stuck) = (volume("reserved").await?, volume("stuck").await?);
    tenant.patch("cluster/demo", json!({"spec": {"paused": true}})).await?;
    tenant.waits("osm/stuck", "Paused").await?;
    let nobody = "00000000-0000-4000-8000-000000000000";
    tenant
        .cloud
        .create(CINDER, "attachments", json!({"volume_uuid": reserved, "instance_uuid": nobody}))
        .await?;
    let reset = async |status| {
        let body = json!({"os-reset_status": {"status": status}});
        tenant.admin.post(CINDER, &format!("volumes/{stuck}/action"), body).await
    };
    reset("backing-up").await?;
    tenant.begin_deletion().await?;
    tenant.patch("cluster/demo", json!({"spec": {"paused": false}})).await?;
    tenant.remove_machine("reserved").await?;
    let message = tenant.waits("osm/stuck", "WaitingForCloud").await?;
    assert!(message.contains(&stuck) && message.ends_with("is backing-up"), "{message}");
    tenant
        .cloud
        .list(NEUTRON, "networks?router:external=false")
        .await?
        .first()
        .context("the network went first")?;
    reset("error").await?;
    tenant.finish().await
}
