//! Clouds that refuse, fail or stall.

use anyhow::{Context, Result, ensure};
use cloud::{KEYSTONE, NEUTRON, NOVA, OCTAVIA};
use e2e::{
    example::reports,
    tenant::{Tenant, balanced, cluster, machine},
};
use faults::Proxy;
use serde_json::json;
use slipway_api::{conditions::READY, openstack::OpenStackMachine};

use crate::{plane, root_volume, tenant, text};

#[tokio::test]
async fn a_cluster_that_never_gets_ready_is_deleted_and_its_machine_without_a_call() -> Result<()> {
    let tenant = tenant("never-ready").await?;
    let mut proxy = Proxy::for_openstack(tenant.cloud.cloud.0)?;
    tenant.detour(&proxy.listen("it").await?, "it").await?;
    proxy.open("it", []);
    let mut spec = balanced();
    spec["tags"] = json!(["fake-failure"]);
    tenant.apply([cluster(spec), machine("cp-waiting", root_volume())]).await?;
    assert!(tenant.waits("osc/demo", "ResourceFailed").await?.ends_with("is ERROR"));
    tenant.waits("osm/cp-waiting", "WaitingForInfrastructure").await?;
    tenant.remove_machine("cp-waiting").await?;
    // A machine's first calls would be for its flavor, or for what it has.
    assert!(
        proxy
            .history("it")
            .iter()
            .all(|it| !it.path.contains("flavors") && !it.path.contains("volumes"))
    );
    assert!(tenant.made("floatingips").await?.is_empty());
    tenant.finish().await
}

#[tokio::test]
async fn an_address_that_cannot_be_attached_is_allocated_once() -> Result<()> {
    let mut tenant = tenant("no-route").await?;
    let (network, subnet) = tenant.add_network("island", "10.1.0.0/24").await?;
    let gateway =
        json!({"external_gateway_info": {"network_id": tenant.external_network().await?}});
    let router = tenant.cloud.create(NEUTRON, "routers", gateway).await?;
    tenant.baseline = tenant.cloud.inventory().await?;
    let spec = json!({
        "managedSubnets": null,
        "network": {"id": network},
        "apiServer": {"managedLoadBalancer": {}},
    });
    tenant.apply([cluster(spec)]).await?;
    assert!(tenant.waits("osc/demo", "NotFound").await?.contains("not reachable from subnet"));
    let first = tenant.cloud.find(NEUTRON, "floatingips").await?;

    let route = async |verb| {
        tenant
            .cloud
            .put(
                NEUTRON,
                &format!("routers/{router}/{verb}_router_interface"),
                json!({"subnet_id": subnet}),
            )
            .await
    };
    route("add").await?;
    tenant.site().await?;
    assert_eq!(tenant.cloud.find(NEUTRON, "floatingips").await?, first);
    tenant.workload.delete().await?;
    route("remove").await?;
    tenant.is_as_before().await
}

#[tokio::test]
async fn a_control_plane_machine_is_not_provisioned_until_its_own_member_is_active() -> Result<()> {
    let tenant = tenant("stuck-member").await?;
    tenant.apply([cluster(balanced()), machine("cp-fake-stuck", json!({}))]).await?;
    let pool = tenant.until(async || tenant.cloud.find(OCTAVIA, "lbaas/pools").await).await?;
    let members = format!("lbaas/pools/{pool}/members");
    let is_stuck = async || {
        let balancer = tenant.cloud.list(OCTAVIA, "lbaas/loadbalancers").await?;
        let member = tenant.cloud.find(OCTAVIA, &members).await?;
        ensure!(balancer[0]["provisioning_status"] == "ACTIVE", "the load balancer is busy");
        Ok(member)
    };
    let member = tenant.until(is_stuck).await?;
    assert!(tenant.waits("osm/cp-fake-stuck", "NotActive").await?.contains("PENDING_CREATE"));
    let host: OpenStackMachine = tenant.workload.api().get("cp-fake-stuck").await?;
    assert_eq!(host.status.context("no status")?.initialization, None);

    tenant
        .until(async || {
            tenant
                .cloud
                .put(OCTAVIA, &format!("{members}/{member}"), json!({"member": {"weight": 2}}))
                .await
        })
        .await?;
    tenant.server("cp-fake-stuck").await?;
    tenant.remove_machine("cp-fake-stuck").await?;
    assert!(tenant.cloud.list(OCTAVIA, &members).await?.is_empty());
    tenant.finish().await
}

#[tokio::test]
async fn quotas_and_outages_are_conditions_that_clear_by_themselves() -> Result<()> {
    let tenant = tenant("passing").await?;
    let (admin, project) = (&tenant.admin, &tenant.cloud.project);
    let routers = async |limit: i32| {
        admin.put(NEUTRON, &format!("quotas/{project}"), json!({"quota": {"router": limit}})).await
    };
    let servers = async |limit: i32| {
        admin
            .put(
                NOVA,
                &format!("os-quota-sets/{project}"),
                json!({"quota_set": {"instances": limit}}),
            )
            .await
    };
    tokio::try_join!(routers(0), servers(0))?;
    tenant.apply([cluster(json!({})), machine("m", json!({}))]).await?;
    tenant.waits("osc/demo", "QuotaExceeded").await?;
    routers(1).await?;
    tenant.waits("osm/m", "QuotaExceeded").await?;
    servers(1).await?;
    let server = tenant.server("m").await?;

    let dead = json!({"compute_endpoint_override": format!("http://{}:1", tenant.cloud.cloud.0)});
    tenant.set_credentials(dead).await?;
    assert!(
        tenant.waits("osm/m", "CloudUnavailable").await?.starts_with("Nova did not list servers")
    );
    let host: OpenStackMachine = tenant.workload.api().get("m").await?;
    assert!(host.status.context("no status")?.conditions.holds(READY));
    tenant.set_credentials(json!({})).await?;
    assert_eq!(tenant.server("m").await?["id"], server["id"]);

    tenant
        .cloud
        .post(NOVA, &format!("servers/{}/action", text(&server["id"])), json!({"os-stop": null}))
        .await?;
    reports(&tenant.workload, "osm/m", READY, "SHUTOFF").await?;
    tenant.finish().await
}

#[tokio::test]
async fn a_refusal_by_policy_is_named_and_holds_up_nothing_else() -> Result<()> {
    let plane = plane().await?;
    let without = Tenant::with_roles(&plane, "no-octavia", &["member", "no-octavia"]).await?;
    without.apply([cluster(balanced())]).await?;
    assert!(
        without
            .waits("osc/demo", "Forbidden")
            .await?
            .starts_with("Octavia did not list load balancers")
    );
    without.workload.delete().await?;

    let tenant =
        Tenant::with_roles(&plane, "keeps-addresses", &["member", "keeps-addresses"]).await?;
    tenant.apply([cluster(json!({}))]).await?;
    tenant.site().await?;
    tenant.begin_deletion().await?;
    assert!(
        tenant
            .waits("osc/demo", "Forbidden")
            .await?
            .starts_with("Neutron did not delete floating IP")
    );
    assert!(tenant.cloud.list(NEUTRON, "routers").await?.is_empty());
    let role = tenant.admin.find(KEYSTONE, "roles?name=keeps-addresses").await?;
    let grant =
        format!("projects/{}/users/{}/roles/{role}", tenant.cloud.project, tenant.cloud.user);
    tenant.admin.delete(KEYSTONE, &grant).await?;
    tenant.set_credentials(json!({"interface": "internal"})).await?;
    tenant.workload.only(&["Secret cloud-config", "Secret user-data"]).await
}
