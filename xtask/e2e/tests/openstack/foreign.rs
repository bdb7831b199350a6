//! What other people have put in and around a cluster.

use anyhow::{Context, Result};
use cloud::{NEUTRON, OCTAVIA};
use e2e::{
    example::becomes,
    tenant::{balanced, cluster, machine},
};
use serde_json::json;

use crate::{root_volume, tenant, text};

#[tokio::test]
async fn the_users_router_and_addresses_that_were_named_or_attached_by_others_stay() -> Result<()> {
    let mut tenant = tenant("addresses").await?;
    let fields = json!({"floating_network_id": tenant.external_network().await?});
    let named = tenant.cloud.create(NEUTRON, "floatingips", fields.clone()).await?;
    let attached = tenant.cloud.create(NEUTRON, "floatingips", fields).await?;
    let gateway =
        json!({"external_gateway_info": {"network_id": tenant.external_network().await?}});
    let router = tenant.cloud.create(NEUTRON, "routers", gateway).await?;
    tenant.add_bystanders().await?;
    let address = async |id: &str| {
        anyhow::Ok(
            tenant.cloud.get(NEUTRON, &format!("floatingips/{id}")).await?["floatingip"].take(),
        )
    };
    let endpoint = address(&named).await?["floating_ip_address"].take();
    let site = cluster(json!({"apiServer": {"floatingIP": endpoint}, "router": {"id": router}}));
    tenant.apply([site, machine("cp", root_volume()), machine("worker", json!({}))]).await?;
    let (server, _) = (tenant.server("cp").await?, tenant.server("worker").await?);
    assert_eq!(tenant.site().await?.spec.endpoint_host(), Some(text(&endpoint)));
    becomes(server["id"].clone(), async || {
        Ok(address(&named).await?["port_details"]["device_id"].take())
    })
    .await?;
    let port = tenant.cloud.find(NEUTRON, "ports?name=worker-0").await?;
    tenant
        .cloud
        .put(NEUTRON, &format!("floatingips/{attached}"), json!({"floatingip": {"port_id": port}}))
        .await?;
    tenant.finish().await
}

#[tokio::test]
async fn a_services_load_balancer_blocks_deletion_by_name_and_keeps_its_route() -> Result<()> {
    let tenant = tenant("blocked").await?;
    tenant.apply([cluster(balanced())]).await?;
    let network = tenant.site().await?.status.and_then(|it| it.network).context("no network")?;
    let foreign =
        tenant.add_balancer("kube_service_demo_shop_web", &network.subnets[0].named.id).await?;
    let fields = json!({"name": "someones", "network_id": network.named.id});
    let port = tenant.cloud.create(NEUTRON, "ports", fields).await?;
    tenant.begin_deletion().await?;
    let message = tenant.waits("osc/demo", "DeletionBlocked").await?;
    assert!(
        message.contains(&format!("of load balancer {foreign}")) && message.contains(&port),
        "{message}"
    );
    tenant.cloud.find(NEUTRON, "ports?device_owner=network:router_interface").await?;

    tenant.cloud.delete(OCTAVIA, &format!("lbaas/loadbalancers/{foreign}")).await?;
    tenant.cloud.delete(NEUTRON, &format!("ports/{port}")).await?;
    tenant.finish().await
}

#[tokio::test]
async fn clusters_whose_resources_have_the_same_names_leave_each_other_alone() -> Result<()> {
    let mut first = tenant("twin").await?;
    let second = first.neighbour("twin-x").await?;
    // `twin/x-demo` and `twin-x/demo`.
    let renamed = json!({"metadata": {"name": "x-demo"}});
    first.apply([cluster(json!({"managedSecurityGroups": {}})).with("Cluster", &renamed)]).await?;
    first.site().await?;
    let empty = std::mem::replace(&mut first.baseline, first.cloud.inventory().await?);

    second.apply([cluster(json!({"managedSecurityGroups": {}})), machine("cp", json!({}))]).await?;
    second.server("cp").await?;
    assert_eq!(
        first.cloud.list(NEUTRON, "networks?name=k8s-clusterapi-cluster-twin-x-demo").await?.len(),
        2
    );
    // The OpenStackCluster goes only after its machines, in whichever order they are deleted.
    second.workload.kubectl(&["delete", "osc/demo", "--wait=false"], "").await?;
    assert_eq!(
        second.waits("osc/demo", "WaitingForDeletion").await?,
        "waiting for Machine cp to be deleted"
    );
    second.workload.delete().await?;
    first.is_as_before().await?;
    first.baseline = empty;
    first.workload.kubectl(&["delete", "cluster/x-demo"], "").await?;
    first.is_as_before().await
}

#[tokio::test]
async fn an_address_of_ours_stays_once_the_user_has_named_it_or_put_it_to_another_use() -> Result<()>
{
    let tenant = tenant("given-away").await?;
    let (cloud, external) = (&tenant.cloud, tenant.external_network().await?);
    let (network, subnet) = tenant.add_network("theirs", "10.1.0.0/24").await?;
    let gateway = json!({"external_gateway_info": {"network_id": external}});
    let router = cloud.create(NEUTRON, "routers", gateway).await?;
    cloud
        .put(
            NEUTRON,
            &format!("routers/{router}/add_router_interface"),
            json!({"subnet_id": subnet}),
        )
        .await?;
    let port = cloud.create(NEUTRON, "ports", json!({"network_id": network})).await?;
    for is_named in [true, false] {
        tenant.apply([cluster(json!({}))]).await?;
        let host = json!(tenant.site().await?.spec.endpoint_host());
        let id = cloud
            .find(NEUTRON, &format!("floatingips?floating_ip_address={}", text(&host)))
            .await?;
        let path = format!("floatingips/{id}");
        if is_named {
            tenant.patch("osc/demo", json!({"spec": {"apiServer": {"floatingIP": host}}})).await?;
        } else {
            cloud.put(NEUTRON, &path, json!({"floatingip": {"port_id": port}})).await?;
        }
        tenant.workload.delete().await?;
        assert_eq!(cloud.get(NEUTRON, &path).await?["floatingip"]["description"], "");
    }
    Ok(())
}
