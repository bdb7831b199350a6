//! Emptying a Node before its host goes.

use anyhow::Result;
use e2e::example::{Example, reports, settled};
use k8s_openapi::api::{
    core::v1::{Node, Pod},
    policy::v1::PodDisruptionBudget,
    storage::v1::VolumeAttachment,
};
use kube::{Api, ResourceExt, api::ListParams};
use serde_json::{from_value, json};

use crate::workload;

#[tokio::test]
async fn a_drain_obeys_budgets_and_rules_and_waits_for_volumes_until_it_is_told_not_to()
-> Result<()> {
    let workload = workload("drain").await;
    let mut example = Example::sized(1, 1)?;
    example.0.push(json!({
        "apiVersion": "cluster.x-k8s.io/v1beta2",
        "kind": "MachineDrainRule",
        "metadata": {"name": "agents"},
        "spec": {
            "drain": {"behavior": "Skip"},
            "pods": [{"selector": {"matchLabels": {"app": "agent"}}}],
        },
    }));
    example.apply(&workload).await?;
    let worker =
        settled(&workload, 1, 1).await?.into_iter().find(|it| !it.is_control_plane()).unwrap();
    let (machine, node) = (format!("machine/{}", worker.name_any()), worker.node_name().unwrap());

    let (client, params) = (workload.client().await?, Default::default());
    let pods = Api::<Pod>::namespaced(client.clone(), "default");
    for app in ["agent", "guarded", "plain"] {
        let metadata = json!({"name": app, "labels": {"app": app}});
        pods.create(
            &params,
            &from_value(
                json!({"metadata": metadata, "spec": {"nodeName": node, "containers": []}}),
            )?,
        )
        .await?;
    }
    let budgets = Api::<PodDisruptionBudget>::namespaced(client.clone(), "default");
    let spec = json!({"selector": {"matchLabels": {"app": "guarded"}}});
    budgets
        .create(&params, &from_value(json!({"metadata": {"name": "it"}, "spec": spec}))?)
        .await?;
    let spec =
        json!({"attacher": "csi", "nodeName": node, "source": {"persistentVolumeName": "disk"}});
    let attachment = from_value(json!({"metadata": {"name": "it"}, "spec": spec}))?;
    Api::<VolumeAttachment>::all(client.clone()).create(&params, &attachment).await?;
    let left = async || {
        anyhow::Ok(
            pods.list(&ListParams::default()).await?.iter().map(Pod::name_any).collect::<Vec<_>>(),
        )
    };

    workload.kubectl(&["scale", "--replicas=0", "md/demo-md-0"], "").await?;
    reports(
        &workload,
        &machine,
        "Deleting",
        "default/it allows 0 evictions, and covers Pod default/guarded",
    )
    .await?;
    assert_eq!(left().await?, ["agent", "guarded"]);
    assert_eq!(Api::<Node>::all(client).get(node).await?.spec.unwrap().unschedulable, Some(true));
    budgets.delete("it", &Default::default()).await?;
    reports(&workload, &machine, "Deleting", "waiting for volumes to be detached: disk").await?;
    assert_eq!(left().await?, ["agent"]);

    let deletion = json!({"nodeVolumeDetachTimeoutSeconds": 2});
    let impatient = json!({"spec": {"template": {"spec": {"deletion": deletion}}}});
    Example::sized(1, 0)?.with("MachineDeployment", &impatient).apply(&workload).await?;
    settled(&workload, 1, 0).await.map(drop)
}
