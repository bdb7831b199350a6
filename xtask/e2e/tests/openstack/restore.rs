//! Objects that are moved, restored, copied, or lost while their resources live on.

use anyhow::Result;
use cloud::NEUTRON;
use e2e::{
    example::{Example, becomes},
    tenant::{Tenant, cluster, machine},
};
use kube::api::{DeleteParams, Patch, PatchParams};
use serde_json::{Value, json};
use slipway_api::names::annotation;

use crate::tenant;

/// Takes the cluster's objects away as `clusterctl move` does. Returns them with no status or owner.
pub async fn move_away(tenant: &Tenant) -> Result<Vec<Value>> {
    let workload = &tenant.workload;
    let mut objects = workload.contents().await?;
    objects.retain(|(kind, _)| kind.kind != "Secret");
    objects.sort_by_key(|(kind, _)| ["Machine", "Cluster"].iter().position(|it| *it == kind.kind));
    tenant.patch("cluster/demo", json!({"spec": {"paused": true}})).await?;
    tenant.waits("osc/demo", "Paused").await?;
    let mut saved = Vec::new();
    for (kind, object) in objects {
        let (api, meta) = (workload.dynamic(kind), object.metadata);
        let name = meta.name.unwrap_or_default();
        let release = json!({
            "metadata": {"finalizers": null, "annotations": {annotation::DELETE_FOR_MOVE: ""}},
        });
        api.patch(&name, &PatchParams::default(), &Patch::Merge(release)).await?;
        api.delete(&name, &DeleteParams::default()).await?;
        let metadata = json!({
            "name": name,
            "labels": meta.labels,
            "annotations": meta.annotations,
            "finalizers": meta.finalizers,
        });
        saved.push(json!({
            "apiVersion": kind.api_version,
            "kind": kind.kind,
            "metadata": metadata,
            "spec": object.data["spec"],
        }));
    }
    Ok(saved)
}

#[tokio::test]
async fn a_restore_a_copy_and_manifests_without_their_state_create_and_delete_nothing() -> Result<()>
{
    let mut tenant = tenant("restored").await?;
    let spec = json!({"rootVolume": {"sizeGiB": 1}, "ports": [{"description": "mine"}]});
    let manifests = || [cluster(json!({"managedSecurityGroups": {}})), machine("cp", spec.clone())];
    tenant.apply(manifests()).await?;
    let server = tenant.server("cp").await?;
    let holder = async || {
        Ok(tenant.cloud.list(NEUTRON, "floatingips").await?[0]["port_details"]["device_id"].take())
    };
    becomes(server["id"].clone(), holder).await?;
    let empty = std::mem::replace(&mut tenant.baseline, tenant.cloud.inventory().await?);
    let backup = move_away(&tenant).await?;

    tenant.apply(manifests()).await?;
    tenant.waits("osc/demo", "ResourcesExist").await?;
    tenant.finish().await?;

    let copy = tenant.neighbour("copied").await?;
    copy.apply([Example(backup.clone())]).await?;
    copy.waits("osm/cp", "NotOurs").await?;
    copy.site().await?;
    assert_eq!(copy.made("networks").await?.len(), 1);
    copy.finish().await?;

    // The machine's objects come last, and its server must outlast the sweep until then.
    let (late, early) = backup.into_iter().partition(|it| it["metadata"]["name"] == "cp");
    tenant.apply([Example(early)]).await?;
    tenant.site().await?;
    tenant.apply([Example(late)]).await?;
    assert_eq!(tenant.server("cp").await?["id"], server["id"]);
    tenant.is_as_before().await?;

    // This backup is older than the machine's record.
    let mut backup = move_away(&tenant).await?;
    for object in backup.iter_mut().filter(|it| it["metadata"]["name"] == "cp") {
        object["metadata"]["finalizers"].take();
        object["metadata"]["annotations"].take();
        object["spec"].as_object_mut().map(|spec| spec.remove("providerID"));
    }
    tenant.apply([Example(backup)]).await?;
    assert_eq!(tenant.server("cp").await?["id"], server["id"]);
    tenant.is_as_before().await?;

    // `kubectl replace` drops the records, and the marks are found again.
    for object in ["osc/demo", "osm/cp"] {
        tenant
            .patch(object, json!({"metadata": {"annotations": {annotation::OPENSTACK: null}}}))
            .await?;
    }
    assert_eq!(tenant.server("cp").await?["id"], server["id"]);
    tenant.baseline = empty;
    tenant.finish().await
}
