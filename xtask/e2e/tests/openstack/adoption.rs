//! Taking over from upstream's provider. Its resources are made by giving ours its descriptions and
//! taking the marks off, as the names are the same.

use std::{collections::BTreeSet, fs};

use anyhow::{Context, Result};
use cloud::{CINDER, NEUTRON, NOVA, OCTAVIA};
use e2e::{
    example::Example,
    tenant::{Tenant, balanced, cluster, machine, machine_spec},
};
use serde_json::{Value, json};
use slipway_api::names::{annotation, finalizer};

use crate::{restore::move_away, root_volume, tenant, text};

/// Returns the objects as a move from upstream brings them.
async fn as_upstreams(tenant: &Tenant) -> Result<Vec<Value>> {
    let (mut objects, cloud) = (move_away(tenant).await?, &tenant.cloud);
    for object in &mut objects {
        object["metadata"]["annotations"]
            .as_object_mut()
            .map(|all| all.remove(annotation::OPENSTACK));
    }
    let usual = |of: &str| format!("Created by cluster-api-provider-openstack cluster {of}");
    let whole = usual(&format!("{}-demo", tenant.workload.namespace));
    for (service, path, key, description) in [
        (NEUTRON, "networks", "network", ""),
        (NEUTRON, "subnets", "subnet", &whole),
        (NEUTRON, "routers", "router", &whole),
        (NEUTRON, "floatingips", "floatingip", &whole),
        (NEUTRON, "security-groups", "security_group", "Cluster API managed group"),
        (NEUTRON, "ports", "port", &usual("demo")),
        (NEUTRON, "trunks", "trunk", &usual("demo")),
        (OCTAVIA, "lbaas/loadbalancers", "loadbalancer", &whole),
    ] {
        for it in cloud.list(service, path).await? {
            if text(&it["description"]).contains("slipway-")
                && !tenant.baseline.iter().any(|line| line.contains(text(&it["id"])))
            {
                cloud
                    .put(
                        service,
                        &format!("{path}/{}", text(&it["id"])),
                        json!({key: {"description": description}}),
                    )
                    .await?;
            }
        }
    }
    for (service, kind) in [(NOVA, "servers"), (CINDER, "volumes")] {
        for it in cloud.list(service, kind).await? {
            let path = format!("{kind}/{}", text(&it["id"]));
            cloud.put(service, &format!("{path}/metadata"), json!({"metadata": {}})).await?;
            if service == NOVA {
                cloud.delete(NOVA, &format!("{path}/tags")).await?;
            }
        }
    }
    Ok(objects)
}

async fn add_server_object(tenant: &Tenant, name: &str, status: Value) -> Result<()> {
    let folder = testbed::upstream_files().context("CLUSTER_API_FILES names no folder")?;
    let crd = folder.join("crds/openstack/infrastructure.cluster.x-k8s.io_openstackservers.yaml");
    tenant.workload.plane.apply(None, &fs::read_to_string(crd)?).await?;
    let object = json!({
        "apiVersion": "infrastructure.cluster.x-k8s.io/v1alpha1",
        "kind": "OpenStackServer",
        "metadata": {"name": name, "finalizers": [finalizer::OPENSTACK_SERVER]},
        "spec": {
            "identityRef": {"name": "any", "cloudName": "any"},
            "flavor": "any", "image": {"filter": {"name": "any"}}, "ports": [], "sshKeyName": "",
        },
    });
    tenant.until(async || tenant.workload.apply(&object.to_string()).await).await?;
    let (kind, patch) = (
        format!("openstackservers.infrastructure.cluster.x-k8s.io/{name}"),
        json!({"status": status}).to_string(),
    );
    tenant
        .workload
        .kubectl(&["patch", &kind, "--subresource=status", "--type=merge", "--patch", &patch], "")
        .await
        .map(drop)
}

async fn server_objects(tenant: &Tenant) -> Result<String> {
    tenant
        .workload
        .kubectl(&["get", "openstackservers.infrastructure.cluster.x-k8s.io", "-oname"], "")
        .await
}

/// Of all that the project holds, pool members included.
async fn settled_ids(tenant: &Tenant) -> Result<BTreeSet<String>> {
    tenant.server("cp").await?;
    tenant.site().await?;
    let pool = tenant.cloud.find(OCTAVIA, "lbaas/pools").await?;
    let member = tenant.cloud.find(OCTAVIA, &format!("lbaas/pools/{pool}/members")).await?;
    let lines = tenant.cloud.inventory().await?;
    let is_id = |word: &&str| word.len() == 36 && word.matches('-').count() == 4;
    let ids = lines.iter().flat_map(|line| line.split('"').filter(is_id));
    Ok(ids.map(Into::into).chain([member]).collect())
}

#[tokio::test]
async fn a_cluster_that_was_moved_from_upstream_is_taken_over_whole_among_namesakes() -> Result<()>
{
    let mut tenant = tenant("adopted").await?;
    let (storage, _) = tenant.add_network("storage", "10.2.0.0/24").await?;
    tenant.add_bystanders().await?;
    let mut spec = balanced();
    spec["bastion"] = json!({"spec": machine_spec(json!({}))});
    let ports = json!([{"network": {"id": storage}}, {"trunk": true}]);
    let host = machine("cp", json!({"rootVolume": {"sizeGiB": 1}, "ports": ports}));
    tenant.apply([cluster(spec), host]).await?;
    let before = settled_ids(&tenant).await?;
    let objects = as_upstreams(&tenant).await?;
    add_server_object(&tenant, "cp", json!({"ready": false})).await?;
    add_server_object(&tenant, "demo-bastion", json!({"ready": false})).await?;

    tenant.apply([Example(objects)]).await?;
    assert_eq!(settled_ids(&tenant).await?, before);
    assert_eq!(server_objects(&tenant).await?, "");
    tenant.finish().await
}

#[tokio::test]
async fn a_half_built_machine_of_upstreams_is_adopted_while_deleting_and_never_by_name()
-> Result<()> {
    let tenant = tenant("half-built").await?;
    let mut spec = root_volume();
    spec["sshKeyName"] = "nobodys".into();
    tenant.apply([cluster(json!({})), machine("m", spec)]).await?;
    tenant.waits("osm/m", "CloudRefused").await?;
    let status = tenant.site().await?.status;
    let objects = as_upstreams(&tenant).await?;
    let port = tenant.cloud.find(NEUTRON, "ports?name=m-0").await?;
    let volume = tenant.cloud.find(CINDER, "volumes").await?;
    add_server_object(
        &tenant,
        "m",
        json!({"ready": false, "resources": {"ports": [{"id": port}]}}),
    )
    .await?;

    // As when the providers are swapped in place, in the middle of a deletion.
    tenant.apply([Example(objects).with("Cluster", &json!({"spec": {"paused": true}}))]).await?;
    let patch = json!({"status": status}).to_string();
    tenant
        .workload
        .kubectl(
            &["patch", "osc/demo", "--subresource=status", "--type=merge", "--patch", &patch],
            "",
        )
        .await?;
    tenant
        .workload
        .kubectl(&["delete", "osc/demo", "osm/m", "machine/m", "cluster/demo", "--wait=false"], "")
        .await?;
    tenant.patch("cluster/demo", json!({"spec": {"paused": false}})).await?;
    assert!(tenant.waits("osm/m", "AdoptionAmbiguous").await?.contains(&volume));
    tenant.cloud.find(NEUTRON, "ports?name=m-0").await?;
    tenant
        .patch("osm/m", json!({"metadata": {"annotations": {annotation::ADOPT: volume}}}))
        .await?;
    tenant.finish().await?;
    assert_eq!(server_objects(&tenant).await?, "");
    Ok(())
}
