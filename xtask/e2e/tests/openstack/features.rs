//! What each field of the specs comes to in the cloud.

use anyhow::{Context, Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use cloud::{CINDER, NEUTRON, NOVA, OCTAVIA};
use e2e::tenant::{USER_DATA, cluster, machine, machine_spec};
use serde_json::{Value, json};

use crate::{root_volume, tenant, text};

#[tokio::test]
async fn a_machine_on_an_existing_network_gets_all_that_its_spec_asks_for() -> Result<()> {
    let mut tenant = tenant("every-field").await?;
    let (_, subnet) = tenant.add_network("main & only", "10.1.0.0/24").await?;
    let (storage, _) = tenant.add_network("storage", "10.2.0.0/24").await?;
    let cloud = tenant.cloud.clone();
    let extra = cloud.create(NEUTRON, "security-groups", json!({"name": "extra"})).await?;
    let group = cloud
        .create(NOVA, "os-server-groups", json!({"name": "apart", "policy": "soft-anti-affinity"}))
        .await?;
    tenant.baseline = cloud.inventory().await?;

    let site = json!({
        "managedSubnets": null,
        "network": {"filter": {"name": "main & only"}},
        "apiServer": {"enableFloatingIP": false, "port": 443},
        "controlPlaneEndpoint": {"host": "10.1.0.200"},
        "managedSecurityGroups": {},
        "tags": ["fleet"],
    });
    let host = json!({
        "ports": [
            {
                "fixedIPs": [{"subnet": {"id": subnet}, "ipAddress": "10.1.0.9"}],
                "allowedAddressPairs": [{"ipAddress": "10.1.0.200"}],
                "macAddress": "fa:16:3e:00:00:09",
                "tags": ["first"],
                "trunk": true,
            },
            {
                "network": {"id": storage},
                "nameSuffix": "san",
                "description": "für \"Daten\" & mehr",
                "enablePortSecurity": false,
            },
        ],
        "securityGroups": [{"filter": {"name": "extra"}}],
        "rootVolume": {"sizeGiB": 2, "availabilityZone": {"from": "Machine"}},
        "additionalBlockDevices": [
            {"name": "scratch", "sizeGiB": 4, "storage": {"type": "Local"}},
            {"name": "etcd", "sizeGiB": 3, "storage": {"type": "Volume"}},
        ],
        "serverGroup": {"filter": {"name": "apart"}},
        "schedulerHintAdditionalProperties": [{"name": "rack", "value": {"type": "Number", "number": 7}}],
        "serverMetadata": [{"key": "note", "value": "a: \"b\""}],
        "tags": ["own"],
        "configDrive": true,
    });
    let host = machine("cp", host).with("Machine", &json!({"spec": {"failureDomain": "nova"}}));
    tenant.apply([cluster(site), host]).await?;
    let (site, server) = (json!(tenant.site().await?), tenant.server("cp").await?);
    assert_eq!(site["spec"]["controlPlaneEndpoint"], json!({"host": "10.1.0.200", "port": 443}));
    assert_eq!(site["status"]["failureDomains"], json!([{"name": "nova", "controlPlane": true}]));
    assert!(
        tenant.made("networks").await?.is_empty() && tenant.made("floatingips").await?.is_empty()
    );

    let has =
        |list: &Value, item: &str| list.as_array().is_some_and(|all| all.contains(&json!(item)));
    assert!(
        has(&server["tags"], "fleet")
            && has(&server["tags"], "own")
            && has(&server["server_groups"], &group)
    );
    assert_eq!([&server["metadata"]["note"], &server["config_drive"]], ["a: \"b\"", "True"]);
    let seen = tenant.admin.get(NOVA, &format!("servers/{}", text(&server["id"]))).await?;
    assert_eq!(seen["server"]["OS-EXT-SRV-ATTR:user_data"], BASE64_STANDARD.encode(USER_DATA));
    let first = &cloud.list(NEUTRON, "ports?name=cp-0&tags=fleet,own,first").await?[0];
    assert_eq!(
        [&first["fixed_ips"][0]["ip_address"], &first["mac_address"]],
        ["10.1.0.9", "fa:16:3e:00:00:09"]
    );
    assert_eq!(first["allowed_address_pairs"][0]["ip_address"], "10.1.0.200");
    let managed = text(&site["status"]["controlPlaneSecurityGroup"]["id"]);
    assert!(has(&first["security_groups"], managed) && has(&first["security_groups"], &extra));
    assert!(first["trunk_details"].is_object() && first["device_id"] == server["id"]);
    let second = &cloud.list(NEUTRON, "ports?name=cp-san").await?[0];
    assert!(text(&second["description"]).starts_with("für \"Daten\" & mehr slipway-"));
    assert!(second["port_security_enabled"] == false && second["device_id"] == server["id"]);
    for (name, size, bootable) in [("cp-root", 2, "true"), ("cp-etcd", 3, "false")] {
        let volume = &cloud.list(CINDER, &format!("volumes/detail?name={name}")).await?[0];
        assert!(
            volume["size"] == size
                && volume["bootable"] == bootable
                && volume["status"] == "in-use"
        );
    }
    let host: Value =
        serde_json::from_str(&tenant.workload.kubectl(&["get", "osm/cp", "-ojson"], "").await?)?;
    assert_eq!(host["spec"]["providerID"], format!("openstack:///{}", text(&server["id"])));
    assert!(
        host["status"]["addresses"]
            .to_string()
            .contains(r#"{"address":"10.1.0.9","type":"InternalIP"}"#)
    );

    // The endpoint is not on loopback, so the test bed keeps it from the Cluster.
    tenant.waits("cluster/demo", "StepFailed").await?;
    tenant.finish().await
}

#[tokio::test]
async fn a_running_cluster_follows_changes_to_its_rules_its_balancer_and_its_bastion() -> Result<()>
{
    let tenant = tenant("changes").await?;
    let rule = |port| {
        json!({
            "name": "web",
            "direction": "ingress",
            "protocol": "tcp",
            "portRangeMin": port,
            "portRangeMax": port,
        })
    };
    let balancer = json!({"additionalPorts": [8132], "allowedCIDRs": ["198.51.100.7"]});
    let spec = json!({
        "apiServer": {"managedLoadBalancer": balancer},
        "managedNetwork": {"mtu": 1400},
        "managedSecurityGroups": {"workerNodesSecurityGroupRules": [rule(80)]},
        "bastion": {"spec": machine_spec(root_volume())},
    });
    tenant.apply([cluster(spec)]).await?;
    let status = tenant.site().await?.status.context("no status")?;
    let (first, cloud) = (status.bastion.context("no bastion")?, &tenant.cloud);
    let rules = format!(
        "security-group-rules?security_group_id={}",
        status.worker_security_group.context("no group")?.id
    );
    let open_ports = async || {
        let ports = cloud
            .list(NEUTRON, &rules)
            .await?
            .into_iter()
            .filter_map(|it| it["port_range_min"].as_i64());
        anyhow::Ok(Vec::from_iter(std::collections::BTreeSet::from_iter(ports)))
    };
    assert_eq!(open_ports().await?, [22, 80, 10250, 30000]);
    assert_eq!(cloud.list(NEUTRON, "networks?router:external=false").await?[0]["mtu"], 1400);
    let listeners = cloud.list(OCTAVIA, "lbaas/listeners").await?;
    assert_eq!(listeners.len(), 2);
    for range in [
        "198.51.100.7/32",
        "10.6.0.0/24",
        &format!("{}/32", first.floating_ip.as_deref().unwrap_or("none")),
    ] {
        assert!(
            listeners.iter().all(|it| it["allowed_cidrs"].to_string().contains(range)),
            "{range}: {listeners:?}"
        );
    }

    let changes = json!({
        "apiServer": {"managedLoadBalancer": {"allowedCIDRs": null, "monitor": {"delay": 20}}},
        "managedSubnets": [{"cidr": "10.6.0.0/24", "dnsNameservers": ["192.0.2.2", "192.0.2.1"]}],
        "managedSecurityGroups": {"workerNodesSecurityGroupRules": [rule(443)]},
        "bastion": {"spec": {"rootVolume": null}},
    });
    tenant.patch("osc/demo", json!({"spec": changes})).await?;
    let second = tenant.site().await?.status.and_then(|it| it.bastion).context("no bastion")?;
    assert!(second.id != first.id && second.floating_ip == first.floating_ip);
    assert!(tenant.made("volumes").await?.is_empty());
    assert_eq!(open_ports().await?, [22, 443, 10250, 30000]);
    assert!(cloud.list(OCTAVIA, "lbaas/healthmonitors").await?.iter().all(|it| it["delay"] == 20));
    assert!(
        cloud
            .list(OCTAVIA, "lbaas/listeners")
            .await?
            .iter()
            .all(|it| it["allowed_cidrs"].is_null())
    );
    assert_eq!(
        cloud.list(NEUTRON, "subnets?cidr=10.6.0.0/24").await?[0]["dns_nameservers"][0],
        "192.0.2.2"
    );

    tenant.patch("osc/demo", json!({"spec": {"bastion": {"enabled": false}}})).await?;
    assert_eq!(tenant.site().await?.status.and_then(|it| it.bastion), None);
    assert!(tenant.made("servers").await?.is_empty());
    assert_eq!(
        [tenant.made("floatingips").await?.len(), tenant.made("security-groups ").await?.len()],
        [1, 2]
    );

    let web = cloud.find(NEUTRON, &format!("{rules}&port_range_min=443")).await?;
    cloud.delete(NEUTRON, &format!("security-group-rules/{web}")).await?;
    let is_repaired = async || {
        ensure!(open_ports().await? == [443, 10250, 30000], "the rule is not back");
        Ok(())
    };
    tenant.until(is_repaired).await?;
    tenant.finish().await
}

#[tokio::test]
async fn a_private_balancer_on_another_network_reaches_machines_on_the_primary_subnet() -> Result<()>
{
    let mut tenant = tenant("private").await?;
    let (network, _) = tenant.add_network("nodes", "10.1.0.0/24").await?;
    let second = json!({"network_id": network, "cidr": "10.2.0.0/24", "ip_version": 4});
    let primary = tenant.cloud.create(NEUTRON, "subnets", second).await?;
    tenant.add_network("front", "10.3.0.0/24").await?;
    tenant.baseline = tenant.cloud.inventory().await?;
    let balancer = json!({"network": {"filter": {"name": "front"}}});
    let spec = json!({
        "managedSubnets": null,
        "network": {"id": network},
        "primarySubnet": {"filter": {"cidr": "10.2.0.0/24"}},
        "enableExternalNetwork": false,
        "apiServer": {"enableFloatingIP": false, "fixedIP": "10.3.0.50", "managedLoadBalancer": balancer},
    });
    tenant.apply([cluster(spec), machine("cp", json!({}))]).await?;
    tenant.server("cp").await?;
    assert_eq!(tenant.site().await?.spec.endpoint_host(), Some("10.3.0.50"));
    let pool = tenant.cloud.find(OCTAVIA, "lbaas/pools").await?;
    let members = tenant.cloud.list(OCTAVIA, &format!("lbaas/pools/{pool}/members")).await?;
    assert!(
        text(&members[0]["address"]).starts_with("10.2.0.") && members[0]["subnet_id"] == primary
    );
    tenant.finish().await
}

#[tokio::test]
async fn a_filter_with_more_results_than_a_page_holds_is_not_guessed_at() -> Result<()> {
    let tenant = tenant("pages").await?;
    for _ in 0..27 {
        tenant.cloud.add_image("nightly", "private").await?;
    }
    tenant
        .apply([
            cluster(json!({})),
            machine("m", json!({"image": {"filter": {"name": "nightly"}}})),
        ])
        .await?;
    assert!(tenant.waits("osm/m", "Unresolved").await?.starts_with("there are 27 images"));
    tenant.finish().await
}

#[tokio::test]
async fn what_is_unsupported_or_fixed_is_refused_by_name() -> Result<()> {
    let tenant = tenant("refused").await?;
    let paused = cluster(json!({})).with("Cluster", &json!({"spec": {"paused": true}}));
    tenant.apply([paused, machine("m", json!({}))]).await?;
    let rule =
        json!({"name": "a", "direction": "egress", "remoteGroupID": "b", "remoteIPPrefix": "c"});
    let pool = json!({"kind": "OpenStackFloatingIPPool", "name": "a"});
    let root = json!([{"name": "root", "sizeGiB": 1, "storage": {"type": "Local"}}]);
    for (example, words) in [
        (
            cluster(json!({"identityRef": {"type": "ClusterIdentity"}})),
            "does not support ClusterIdentity",
        ),
        (cluster(json!({"identityRef": {"region": "Other"}})), "region cannot be changed"),
        (cluster(json!({"managedSubnets": [{"cidr": "10.7.0.0/24"}]})), "range of managedSubnets"),
        (cluster(json!({"apiServer": {"managedLoadBalancer": {}}})), "enabled cannot be changed"),
        (
            cluster(json!({"apiServer": {"floatingIP": "192.0.2.1"}})),
            "only to the endpoint's address",
        ),
        (
            cluster(json!({"managedSecurityGroups": {"workerNodesSecurityGroupRules": [rule]}})),
            "takes only one of",
        ),
        (cluster(json!({"bastion": {}})), "needs a spec"),
        (
            machine("m", json!({"flavor": {"filter": {"name": "other"}}})),
            "flavor cannot be changed",
        ),
        (machine("n", json!({"floatingIPPoolRef": pool})), "spec.floatingIPPoolRef"),
        (
            machine("n", json!({"image": {"filter": null, "imageRef": {"name": "a"}}})),
            "spec.image.imageRef",
        ),
        (machine("n", json!({"image": {"id": "a"}})), "at most 1"),
        (machine("n", json!({"additionalBlockDevices": root})), "reserved for the root volume"),
    ] {
        let example = example.with("Cluster", &json!({"spec": {"paused": true}}));
        let error = tenant.apply([example]).await.expect_err(words).to_string();
        assert!(error.contains(words), "{error}");
    }
    Ok(())
}
