//! What controllers rely on in a workload cluster's API.

use std::pin::pin;

use anyhow::{Context, ensure};
use e2e::example::Example;
use futures::TryStreamExt;
use k8s_openapi::api::{
    apps::v1::{DaemonSet, Deployment},
    core::v1::{ConfigMap, Pod},
    policy::v1::PodDisruptionBudget,
};
use kube::{
    Api, Client, Discovery, ResourceExt,
    api::{
        DeleteParams, EvictParams, ListParams, Patch, PatchParams, PostParams, WatchEvent,
        WatchParams,
    },
};
use serde_json::{from_value, json};
use slipway_workload::Tunnel;
use testbed::{Workload, eventually};
use tokio::io::AsyncReadExt;

fn code<T>(result: kube::Result<T>) -> u16 {
    match result {
        Ok(_) => 200,
        Err(kube::Error::Api(status)) => status.code,
        Err(other) => panic!("{other}"),
    }
}

pub async fn the_workload_api_follows_the_protocols(workload: &Workload) -> anyhow::Result<()> {
    Example::sized(1, 0)?.apply(workload).await?;
    workload.built().await?;
    let client = workload.client().await?;
    let discovery = Discovery::new(client.clone()).filter(&["", "apps"]).run().await?;
    assert!(discovery.get("apps").and_then(|group| group.recommended_kind("DaemonSet")).is_some());
    writes_are_conditional_and_watches_follow_the_selection(&client).await?;
    a_strategic_patch_merges_containers_by_name(&client).await?;
    a_tunnel_to_a_closed_port_opens_and_then_fails(&client).await?;
    a_budget_blocks_an_eviction(&client).await
}

async fn writes_are_conditional_and_watches_follow_the_selection(
    client: &Client,
) -> anyhow::Result<()> {
    let (api, params) =
        (Api::<ConfigMap>::namespaced(client.clone(), "default"), PatchParams::default());
    let object = from_value(json!({"metadata": {"name": "it", "labels": {"chosen": "yes"}}}))?;
    let start = api
        .list(&ListParams::default())
        .await?
        .metadata
        .resource_version
        .context("a list without a version")?;
    let created = api.create(&PostParams::default(), &object).await?;
    assert_eq!(code(api.create(&PostParams::default(), &object).await), 409);
    let patch = |fields| {
        Patch::Merge(
            json!({"metadata": {"resourceVersion": created.resource_version(), "labels": fields}}),
        )
    };
    assert_eq!(
        api.patch("it", &params, &patch(json!({"chosen": "yes"}))).await?.resource_version(),
        created.resource_version()
    );
    api.patch("it", &params, &patch(json!({"other": ""}))).await?;
    assert_eq!(code(api.patch("it", &params, &patch(json!({"late": ""}))).await), 409);
    api.patch("it", &params, &Patch::Merge(json!({"metadata": {"labels": {"chosen": null}}})))
        .await?;
    api.delete("it", &DeleteParams::default()).await?;
    assert_eq!(code(api.get("it").await), 404);

    let mut events = pin!(
        api.watch(
            &WatchParams::default().labels("chosen=yes").timeout(1).disable_bookmarks(),
            &start
        )
        .await?
    );
    let mut seen = String::new();
    while let Some(event) = events.try_next().await? {
        seen.push(match event {
            WatchEvent::Added(_) => '+',
            WatchEvent::Modified(_) => '~',
            WatchEvent::Deleted(_) => '-',
            _ => '?',
        });
    }
    assert_eq!(seen, "+~-");
    Ok(())
}

async fn a_strategic_patch_merges_containers_by_name(client: &Client) -> anyhow::Result<()> {
    let api = Api::<Deployment>::namespaced(client.clone(), "kube-system");
    let container = json!({"name": "coredns", "workingDir": "/"});
    let patch =
        Patch::Strategic(json!({"spec": {"template": {"spec": {"containers": [container]}}}}));
    let patched = json!(api.patch("coredns", &PatchParams::default(), &patch).await?);
    let containers = &patched["spec"]["template"]["spec"]["containers"];
    assert!(
        containers[0]["workingDir"] == "/"
            && containers[0]["image"].is_string()
            && containers[1].is_null()
    );
    Api::<DaemonSet>::namespaced(client.clone(), "kube-system").get("kube-proxy").await?;
    Ok(())
}

async fn a_tunnel_to_a_closed_port_opens_and_then_fails(client: &Client) -> anyhow::Result<()> {
    let pods = Api::<Pod>::namespaced(client.clone(), "kube-system");
    assert!(Tunnel::open(client, "kube-system", "no-such-pod", 2379).await.is_err());
    let etcd =
        pods.list_metadata(&ListParams::default().labels("component=etcd")).await?.items.remove(0);
    let error = Tunnel::open(client, "kube-system", &etcd.name_any(), 9)
        .await?
        .read_u8()
        .await
        .unwrap_err();
    assert!(error.to_string().contains("connection refused"), "{error}");
    Ok(())
}

async fn a_budget_blocks_an_eviction(client: &Client) -> anyhow::Result<()> {
    let pods = Api::<Pod>::namespaced(client.clone(), "kube-system");
    let running = ListParams::default().labels("k8s-app=kube-proxy").fields("status.phase=Running");
    let pod = eventually(60, async || {
        pods.list(&running).await?.items.pop().context("kube-proxy is not running")
    })
    .await?
    .name_any();
    let budgets = Api::<PodDisruptionBudget>::namespaced(client.clone(), "kube-system");
    let spec = json!({"minAvailable": 1, "selector": {"matchLabels": {"k8s-app": "kube-proxy"}}});
    budgets
        .create(
            &PostParams::default(),
            &from_value(json!({"metadata": {"name": "it"}, "spec": spec}))?,
        )
        .await?;
    assert_eq!(code(pods.evict(&pod, &EvictParams::default()).await), 429);
    budgets.delete("it", &DeleteParams::default()).await?;
    pods.evict(&pod, &EvictParams::default()).await?;
    let gone = async || {
        ensure!(pods.get_opt(&pod).await?.is_none(), "the Pod is still there");
        Ok(())
    };
    eventually(60, gone).await
}
