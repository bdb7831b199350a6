//! Another's provider, which the test plays itself.

use anyhow::Result;
use e2e::example::{Example, becomes, reports};
use serde_json::{Value, json};

use crate::workload;

const GROUP: &str = "infrastructure.cluster.x-k8s.io";

fn crd(kind: &str) -> Value {
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {
            "name": format!("{plural}.{GROUP}"),
            "labels": {"cluster.x-k8s.io/v1beta1": "v1"},
        },
        "spec": {
            "group": GROUP,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural},
            "versions": [{
                "name": "v1",
                "served": true,
                "storage": true,
                "schema": {"openAPIV3Schema": schema},
            }],
        },
    })
}

#[tokio::test]
async fn one_on_the_older_contract_that_is_installed_late_is_followed() -> Result<()> {
    let workload = workload("older-contract").await;
    let reference = |kind| json!({"apiGroup": GROUP, "kind": kind, "name": "demo"});
    let object = |version: &str, kind, spec, status: Value| {
        json!({
            "apiVersion": version,
            "kind": kind,
            "metadata": {"name": "demo"},
            "spec": spec,
            "status": status,
        })
    };
    let core = |kind, spec| object("cluster.x-k8s.io/v1beta2", kind, spec, json!({}));
    let machine = json!({
        "clusterName": "demo",
        "bootstrap": {"dataSecretName": "demo"},
        "infrastructureRef": reference("OlderMachine"),
    });
    Example(vec![
        json!({"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "demo"}}),
        core("Cluster", json!({"infrastructureRef": reference("OlderCluster")})),
        core("Machine", machine),
    ])
    .apply(&workload)
    .await?;
    reports(&workload, "cluster/demo", "Settled", "there is no CRD olderclusters").await?;

    let crds =
        ["OlderCluster", "OlderMachine"].map(|kind| serde_json::from_value(crd(kind)).unwrap());
    workload.plane.install_crds(crds).await?;
    let provide = async |ready| {
        let version = format!("{GROUP}/v1");
        let endpoint = json!({"controlPlaneEndpoint": {"host": "127.0.0.1", "port": 1}});
        let domains = json!({"b": {}, "a": {"controlPlane": true}});
        Example(vec![
            object(
                &version,
                "OlderCluster",
                endpoint,
                json!({"ready": ready, "failureDomains": domains}),
            ),
            object(
                &version,
                "OlderMachine",
                json!({"providerID": "older://1"}),
                json!({"ready": ready}),
            ),
        ])
        .apply(&workload)
        .await
    };
    let seen = async || {
        let both = workload.kubectl(&["get", "cluster/demo", "machine/demo", "-ojson"], "").await?;
        let both = serde_json::from_str::<Value>(&both)?["items"].take();
        let status = &both[0]["status"];
        Ok(json!([status["phase"], status["failureDomains"], both[1]["spec"]["providerID"]]))
    };
    let domains = json!([{"name": "a", "controlPlane": true}, {"name": "b"}]);
    provide(false).await?;
    becomes(json!(["Provisioning", domains, null]), seen).await?;
    provide(true).await?;
    becomes(json!(["Provisioned", domains, "older://1"]), seen).await?;
    workload.delete().await?;
    assert_eq!(workload.kubectl(&["get", "olderclusters,oldermachines", "-oname"], "").await?, "");
    Ok(())
}
