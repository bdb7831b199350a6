//! What the API server makes of our CRDs.

use anyhow::Result;
use e2e::example::{Example, health_check, resource_set};
use serde_json::{Value, json};
use testbed::Workload;

use crate::workload;

const CLUSTER: &str = "Cluster";
const KCP: &str = "KubeadmControlPlane";
const MD: &str = "MachineDeployment";
const MHC: &str = "MachineHealthCheck";
const CRS: &str = "ClusterResourceSet";

/// Applies the one valid object of that kind, with these fields of its spec changed.
async fn apply(workload: &Workload, kind: &str, spec: Value) -> Result<()> {
    let mut example = Example::sized(1, 0)?;
    example.0.extend(health_check(json!({})).0.into_iter().chain(resource_set("ApplyOnce", "").0));
    example.0.retain(|document| document["kind"] == kind);
    example.with(kind, &json!({"spec": spec})).apply(workload).await
}

async fn refuses(workload: &Workload, cases: &[(&str, Value, &str)]) {
    for (kind, spec, words) in cases {
        let error = apply(workload, kind, spec.clone()).await.expect_err(words).to_string();
        assert!(error.contains(words), "{error}");
    }
}

#[tokio::test]
async fn what_is_unsupported_or_wrong_is_refused_by_name() {
    let config = |fields| json!({"kubeadmConfigSpec": fields});
    let machine = |fields| json!({"template": {"spec": fields}});
    let limits = |fields| json!({"rollout": {"strategy": {"rollingUpdate": fields}}});
    let layout = json!([{"percentage": 60}, {"percentage": 41}]);
    let both =
        json!({"path": "/a", "content": "b", "contentFrom": {"secret": {"name": "c", "key": "d"}}});
    let taint =
        |key| json!({"taints": [{"key": key, "effect": "NoSchedule", "propagation": "Always"}]});
    let has_a = json!([{"key": "a", "operator": "In", "values": ["b"]}]);
    let cases = [
        (CLUSTER, json!({"topology": {"version": "v1.34.3"}}), "spec.topology"),
        (
            CLUSTER,
            json!({"infrastructureRef": null, "controlPlaneRef": null}),
            "needs infrastructureRef",
        ),
        (
            CLUSTER,
            json!({"clusterNetwork": {"pods": {"cidrBlocks": ["10.0.0.0"]}}}),
            "pods.cidrBlocks",
        ),
        (KCP, json!({"replicas": 2}), "must be odd"),
        (KCP, json!({"version": "latest"}), "spec.version"),
        (KCP, limits(json!({"maxSurge": 0})), "at least 3 when maxSurge is 0"),
        (KCP, limits(json!({"maxSurge": 2})), "must be 0 or 1"),
        (
            KCP,
            json!({"rollout": {"before": {"certificatesExpiryDays": 365}}}),
            "certificatesExpiryDays",
        ),
        (KCP, json!({"machineNaming": {"template": "fixed"}}), "machineNaming.template"),
        (KCP, config(json!({"format": "ignition"})), "only cloud-config"),
        (
            KCP,
            config(json!({"diskSetup": {"partitions": [{"device": "d", "diskLayout": layout}]}})),
            "more than 100",
        ),
        (KCP, config(json!({"files": [both]})), "only one of content and contentFrom"),
        (KCP, config(json!({"files": [{"path": "/a"}, {"path": "/a"}]})), "the same path twice"),
        (MD, json!({"clusterName": "other"}), "must be equal"),
        (MD, json!({"selector": {"matchLabels": {"a": "b"}}}), "selector.matchLabels"),
        (MD, json!({"selector": {"matchExpressions": has_a}}), "selector.matchExpressions"),
        (
            MD,
            json!({"template": {"metadata": {"labels": {"a b": "c"}}}}),
            "template.metadata.labels",
        ),
        (MD, limits(json!({"maxSurge": 0, "maxUnavailable": "0%"})), "cannot both be 0"),
        (MD, limits(json!({"maxSurge": 0})), "cannot both be 0"),
        (MD, limits(json!({"maxSurge": 1u64 << 32})), "rollingUpdate.maxSurge"),
        (MD, machine(json!({"minReadySeconds": -1})), "spec.template.spec.minReadySeconds"),
        (MD, machine(taint("node.kubernetes.io/unreachable")), "is reserved"),
        (MD, machine(taint("node-role.kubernetes.io/control-plane")), "the control plane's"),
        (MHC, json!({"selector": {"matchLabels": null}}), "must not be empty"),
        (MHC, json!({"clusterName": "other"}), "names another cluster"),
        (MHC, json!({"checks": {"nodeStartupTimeoutSeconds": 5}}), "at least 30"),
        (CRS, json!({"clusterSelector": {"matchExpressions": null}}), "must not be empty"),
    ];
    refuses(&workload("crds-refused").await, &cases).await;
}

#[tokio::test]
async fn what_a_running_cluster_depends_on_cannot_be_changed() -> Result<()> {
    let workload = workload("crds-frozen").await;
    let labels = json!({"a": "b"});
    let has_a = json!([
        {"key": "a", "operator": "In", "values": ["b"]},
        {"key": "c", "operator": "DoesNotExist"},
    ]);
    let selector = json!({"matchLabels": labels, "matchExpressions": has_a});
    apply(
        &workload,
        MD,
        json!({"selector": selector, "template": {"metadata": {"labels": labels}}}),
    )
    .await?;
    for kind in [CLUSTER, KCP, CRS] {
        apply(&workload, kind, json!({})).await?;
    }
    let cluster = |fields| json!({"kubeadmConfigSpec": {"clusterConfiguration": fields}});
    let external =
        json!({"endpoints": ["https://a"], "caFile": "/a", "certFile": "/b", "keyFile": "/c"});
    let moved = json!({"clusterName": "other", "template": {"spec": {"clusterName": "other"}}});
    let cases = [
        (CLUSTER, json!({"controlPlaneRef": null}), "controlPlaneRef cannot be removed"),
        (KCP, json!({"version": "v1.36.0"}), "one minor version at a time"),
        (KCP, cluster(json!({"certificatesDir": "/a"})), "certificatesDir"),
        (KCP, cluster(json!({"etcd": {"external": external}})), "between local and external"),
        (MD, moved, "clusterName"),
        (CRS, json!({"strategy": "Reconcile"}), "spec.strategy"),
    ];
    refuses(&workload, &cases).await;
    Ok(())
}

#[tokio::test]
async fn a_manifest_saved_on_windows_with_a_null_selector_builds_a_cluster() -> Result<()> {
    let workload = workload("crds-windows").await;
    let manifest =
        Workload::example()?.replace("  replicas: 1\n", "  selector:\n    matchLabels: null\n");
    workload
        .kubectl(
            &["apply", "--filename=-"],
            &format!("\u{feff}---\n{manifest}---\n# the end\n").replace('\n', "\r\n"),
        )
        .await?;
    workload.built().await?;
    assert_eq!(workload.ready_nodes().await?.len(), 4);
    Ok(())
}
