//! Changes that reach Machines and Nodes without replacing them.

use anyhow::{Context, Result};
use e2e::example::{Example, becomes, machines, record, reports, settled};
use k8s_openapi::api::core::v1::Node;
use kube::{Api, ResourceExt, api::Patch};
use serde_json::{Value, json};
use slipway_api::{KubeadmConfig, Machine, names::annotation};

use crate::workload;

const ROLE: &str = "node-role.kubernetes.io/database";
const THEIRS: &str = "node-role.kubernetes.io/theirs";

fn with_templates(template: Value) -> Result<Example> {
    Ok(Example::sized(1, 1)?
        .with("KubeadmControlPlane", &json!({"spec": {"machineTemplate": template}}))
        .with("MachineDeployment", &json!({"spec": {"template": template}})))
}

#[tokio::test]
async fn labels_and_taints_follow_the_template_and_those_of_others_stay() -> Result<()> {
    let workload = workload("in-place").await;
    Example::sized(1, 1)?.apply(&workload).await?;
    let all = settled(&workload, 1, 1).await?;
    let nodes = Api::<Node>::all(workload.client().await?);
    let theirs = json!({
        "metadata": {"labels": {THEIRS: ""}},
        "spec": {"taints": [{"key": "theirs", "effect": "NoSchedule"}]},
    });
    for node in all.iter().filter_map(Machine::node_name) {
        nodes.patch(node, &Default::default(), &Patch::Merge(&theirs)).await?;
    }
    let state = async |machine: &Machine| {
        let (name, node) = (machine.name_any(), machine.node_name().context("it has no Node")?);
        let node = nodes.get(node).await?;
        let taints = node.spec.iter().flat_map(|spec| spec.taints.iter().flatten());
        Ok(json!({
            "team": [
                workload.api::<Machine>().get(&name).await?.labels().get("team"),
                workload.api::<KubeadmConfig>().get(&name).await?.labels().get("team"),
            ],
            "node": (["team", ROLE, THEIRS].map(|it| node.labels().contains_key(it))),
            "taints": taints.map(|taint| &taint.key).collect::<Vec<_>>(),
        }))
    };

    let taint = json!({"key": "ours", "effect": "NoSchedule", "propagation": "Always"});
    let given =
        json!({"metadata": {"labels": {"team": "a", ROLE: ""}}, "spec": {"taints": [taint]}});
    for (template, expected) in [
        (
            given,
            json!({"team": ["a", "a"], "node": [false, true, true], "taints": ["theirs", "ours"]}),
        ),
        (
            json!({}),
            json!({"team": [null, null], "node": [false, false, true], "taints": ["theirs"]}),
        ),
    ] {
        with_templates(template)?.apply(&workload).await?;
        for machine in &all {
            becomes(expected.clone(), async || state(machine).await).await?;
        }
    }
    assert_eq!(record(&workload).await?.boots.len(), 2);
    Ok(())
}

#[tokio::test]
async fn a_machine_is_available_only_after_its_gates_and_its_ready_time() -> Result<()> {
    let workload = workload("gates").await;
    let spec = json!({"readinessGates": [{"conditionType": "Warm"}], "minReadySeconds": 3600});
    let naming = json!({"template": "{{ .cluster.name }}-worker-{{ .random }}"});
    let example = Example::sized(1, 1)?.with(
        "MachineDeployment",
        &json!({"spec": {"machineNaming": naming, "template": {"spec": spec}}}),
    );
    example.apply(&workload).await?;
    becomes(json!(2), async || Ok(machines(&workload).await?.len().into())).await?;
    let worker = machines(&workload).await?.into_iter().find(|it| !it.is_control_plane());
    let name = format!("machine/{}", worker.context("there is no worker")?.name_any());
    assert!(name.starts_with("machine/demo-worker-"), "{name}");
    reports(&workload, &name, "Ready", "Warm has not been reported").await?;

    let warm = json!({
        "type": "Warm", "status": "True", "reason": "Warm", "message": "",
        "lastTransitionTime": "2020-01-01T00:00:00Z",
    });
    let patch = json!([{"op": "add", "path": "/status/conditions/-", "value": warm}]).to_string();
    workload
        .kubectl(&["patch", &name, "--subresource=status", "--type=json", "-p", &patch], "")
        .await?;
    reports(&workload, &name, "Available", "it has not been ready for 3600s yet").await?;

    let brief = json!({"spec": {"template": {"spec": {"minReadySeconds": 3}}}});
    example.with("MachineDeployment", &brief).apply(&workload).await?;
    settled(&workload, 1, 1).await?;
    assert_eq!(record(&workload).await?.boots.len(), 2);
    Ok(())
}

#[tokio::test]
async fn a_size_that_is_left_to_the_autoscaler_starts_at_its_least_and_is_kept() -> Result<()> {
    let workload = workload("autoscaler").await;
    let limits = json!({annotation::AUTOSCALER_MIN: "2", annotation::AUTOSCALER_MAX: "5"});
    let fields = json!({"metadata": {"annotations": limits}, "spec": {"replicas": null}});
    let example = Example::sized(1, 0)?.with("MachineDeployment", &fields);
    example.apply(&workload).await?;
    settled(&workload, 1, 2).await?;
    workload.kubectl(&["scale", "--replicas=3", "md/demo-md-0"], "").await?;
    example.apply(&workload).await?;
    settled(&workload, 1, 3).await?;
    let format = "-ojsonpath={.status.replicas} {.status.selector}";
    let scale =
        workload.kubectl(&["get", "md/demo-md-0", "--subresource=scale", format], "").await?;
    assert!(scale.starts_with("3 ") && scale.contains("deployment-name=demo-md-0"), "{scale}");
    Ok(())
}
