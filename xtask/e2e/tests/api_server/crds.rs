//! What the API server makes of our CRDs.

use anyhow::Result;
use e2e::example::Example;
use serde_json::json;

use crate::workload;

#[tokio::test]
async fn what_is_unsupported_or_wrong_is_refused_by_name() -> Result<()> {
    let workload = workload("crds-refused").await;
    for (kind, spec, words) in [
        ("Cluster", json!({"topology": {"version": "v1.34.3"}}), "spec.topology"),
        ("KubeadmControlPlane", json!({"replicas": 2}), "must be odd"),
        ("KubeadmControlPlane", json!({"version": "latest"}), "spec.version"),
        (
            "KubeadmControlPlane",
            json!({"kubeadmConfigSpec": {"format": "ignition"}}),
            "only cloud-config",
        ),
        ("MachineDeployment", json!({"clusterName": "other"}), "must be equal"),
        (
            "MachineDeployment",
            json!({"template": {"spec": {"minReadySeconds": 5}}}),
            "spec.template.spec.minReadySeconds",
        ),
    ] {
        let mut example = Example::sized(1, 0)?.with(kind, &json!({"spec": spec}));
        example.0.retain(|document| document["kind"] == kind);
        let error = example.apply(&workload).await.unwrap_err().to_string();
        assert!(error.contains(words), "{error}");
    }
    Ok(())
}

#[tokio::test]
async fn a_manifest_saved_on_windows_with_a_null_selector_builds_a_cluster() -> Result<()> {
    let workload = workload("crds-windows").await;
    let manifest = testbed::Workload::example()?
        .replace("  replicas: 1\n", "  selector:\n    matchLabels: null\n");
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
