//! ClusterResourceSets.

use anyhow::Result;
use e2e::example::{Example, becomes, reports, resource_set};
use k8s_openapi::api::core::v1::ConfigMap;
use kube::Api;
use serde_json::{Value, json};
use testbed::Workload;

use crate::workload;

const SET: &str = "clusterresourceset/add-ons";

fn manifest(name: &str, value: &str) -> String {
    format!(
        "---\napiVersion: v1\nkind: ConfigMap\nmetadata: {{name: {name}}}\ndata: {{it: {value}}}\n"
    )
}

async fn value(workload: &Workload, name: &str) -> Result<Value> {
    let maps = Api::<ConfigMap>::namespaced(workload.client().await?, "default");
    Ok(json!(maps.get_opt(name).await?)["data"]["it"].take())
}

fn secret(name: &str, type_: &str) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Secret", "metadata": {"name": name}, "type": type_,
        "stringData": {"all.yaml": manifest(name, "secret")},
    })
}

#[tokio::test]
async fn a_network_is_applied_once_to_each_cluster_while_its_nodes_are_not_ready() -> Result<()> {
    let workload = workload("apply-once").await;
    let example = Example::sized(1, 0)?.with_faults("not-ready");
    example.apply(&workload).await?;
    resource_set("ApplyOnce", &manifest("network", "first")).apply(&workload).await?;
    becomes(json!("first"), async || value(&workload, "network").await).await?;

    let mut changed = resource_set("ApplyOnce", &manifest("network", "second"));
    changed.0.push(secret("later", "addons.cluster.x-k8s.io/resource-set"));
    let resources =
        json!([{"kind": "ConfigMap", "name": "add-ons"}, {"kind": "Secret", "name": "later"}]);
    changed
        .with("ClusterResourceSet", &json!({"spec": {"resources": resources}}))
        .apply(&workload)
        .await?;
    becomes(json!("secret"), async || value(&workload, "later").await).await?;
    assert_eq!(value(&workload, "network").await?, "first");

    workload
        .kubectl(&["delete", "--filename=-", "--ignore-not-found"], &Workload::example()?)
        .await?;
    example.apply(&workload).await?;
    becomes(json!("second"), async || value(&workload, "network").await).await?;

    workload.kubectl(&["delete", SET, "--timeout=60s"], "").await?;
    assert_eq!(workload.kubectl(&["get", "clusterresourcesetbindings", "-oname"], "").await?, "");
    assert_eq!(value(&workload, "network").await?, "second");
    Ok(())
}

#[tokio::test]
async fn changes_are_followed_and_a_mistake_is_named_and_holds_up_nothing_else() -> Result<()> {
    let workload = workload("reconcile").await;
    Example::sized(1, 0)?.apply(&workload).await?;
    let unknown = "---\napiVersion: v1\nkind: Gadget\nmetadata: {name: it}\n";
    resource_set("Reconcile", &(unknown.to_owned() + &manifest("a", "first")))
        .apply(&workload)
        .await?;
    reports(&workload, SET, "ResourcesApplied", "Gadget it: v1 has no such kind").await?;
    assert_eq!(value(&workload, "a").await?, "first");

    resource_set("Reconcile", "a: [b\n").apply(&workload).await?;
    reports(&workload, SET, "ResourcesApplied", "all.yaml cannot be read as YAML").await?;

    let windows =
        format!("\u{feff}# a comment\n---\n{}", manifest("a", "second")).replace('\n', "\r\n");
    resource_set("Reconcile", &windows).apply(&workload).await?;
    workload
        .kubectl(&["wait", "--for=condition=ResourcesApplied", SET, "--timeout=60s"], "")
        .await?;
    assert_eq!(value(&workload, "a").await?, "second");
    Ok(())
}

#[tokio::test]
async fn a_secret_of_another_type_is_never_copied() -> Result<()> {
    let workload = workload("opaque").await;
    Example::sized(1, 0)?.apply(&workload).await?;
    let mut set = resource_set("ApplyOnce", &manifest("public", "there"));
    set.0.push(secret("private", "Opaque"));
    let resources =
        json!([{"kind": "Secret", "name": "private"}, {"kind": "ConfigMap", "name": "add-ons"}]);
    set.with("ClusterResourceSet", &json!({"spec": {"resources": resources}}))
        .apply(&workload)
        .await?;
    becomes(json!("there"), async || value(&workload, "public").await).await?;
    reports(&workload, SET, "ResourcesApplied", "Secret private of the type addons").await?;
    assert_eq!(value(&workload, "private").await?, Value::Null);
    Ok(())
}
