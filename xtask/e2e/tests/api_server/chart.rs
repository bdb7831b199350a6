//! The chart, with the real Helm and API server. A scenario on real machines installs it.

use std::fs;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use testbed::chart;
use tokio::process::Command;
use tools::HELM;

use crate::shared;

pub const EVERYTHING: &str = "jaeger.enabled=true,networkPolicy.enabled=true,\
    monitoring.dashboard=true,\
    monitoring.alerts=true,monitoring.serviceMonitor=true,etcdProxy.autoscaling.enabled=true,\
    networkPolicy.metricsFrom[0].namespaceSelector.matchLabels.team=monitoring";

async fn template(values: &str) -> Result<String> {
    tools::fetch(&[&HELM]).await?;
    let mut helm = Command::new(HELM.program("helm"));
    tools::output(helm.arg("template").arg(chart()).args(["--namespace=chart", "--set", values]))
        .await
}

pub async fn render(values: &str) -> Result<Vec<Value>> {
    Ok(serde_saphyr::from_multiple(&template(&format!("crds.install=false,{values}")).await?)?)
}

pub fn find<'a>(objects: &'a [Value], kind: &str, name: &str) -> &'a Value {
    objects
        .iter()
        .find(|it| it["kind"] == kind && it["metadata"]["name"] == name)
        .unwrap_or(&Value::Null)
}

#[test]
fn the_chart_has_todays_crds_and_version() -> Result<()> {
    let (crds, folder) = (slipway_api::crds::all(), chart().join("files/crds"));
    ensure!(fs::read_dir(&folder)?.count() == crds.len(), "run `cargo xtask crds --write`");
    for crd in crds {
        let file = fs::read(folder.join(format!("{}.json", crd.spec.names.plural)))?;
        ensure!(
            serde_json::from_slice::<Value>(&file)? == json!(crd),
            "run `cargo xtask crds --write`"
        );
    }
    let about: Value = serde_saphyr::from_str(&fs::read_to_string(chart().join("Chart.yaml"))?)?;
    assert_eq!([&about["version"], &about["appVersion"]], [release::VERSION; 2]);
    Ok(())
}

#[tokio::test]
async fn it_renders_the_same_each_time_with_no_key_and_keeps_its_crds() -> Result<()> {
    let text = template(EVERYTHING).await?;
    assert!(text == template(EVERYTHING).await?);
    let crds = text.matches("\nkind: CustomResourceDefinition\n").count();
    assert_eq!(
        [crds, text.matches("helm.sh/resource-policy: keep").count()],
        [slipway_api::crds::all().len(); 2]
    );
    assert!(!template("openstack.enabled=false").await?.contains("name: openstackclusters."));
    let objects = render(EVERYTHING).await?;
    let secret = find(&objects, "Secret", "slipway-authority").as_object().unwrap();
    assert_eq!(secret.keys().collect::<Vec<_>>(), ["apiVersion", "kind", "metadata"]);
    assert!(find(&objects, "Deployment", "etcd-proxy")["spec"].get("replicas").is_none());
    Ok(())
}

#[tokio::test]
async fn values_reach_the_daemons_and_mistakes_are_named() -> Result<()> {
    let values = "tls.secretName=mine,traces.endpoint=https://otlp:4317/\"x,lockService.replicas=3,\
        etcdProxy.pod.priorityClassName=high,etcdProxy.config.limits.streams=9";
    let objects = render(values).await?;
    let config = &find(&objects, "Deployment", "etcd-proxy")["spec"]["template"]["metadata"];
    let config = config["annotations"]["slipway.dev/config"].as_str().unwrap();
    for line in [r#"secret = "mine""#, r#"endpoint = "https://otlp:4317/\"x""#, "streams = 9"] {
        assert!(config.contains(line) && !config.contains("issue_for"), "{config}");
    }
    assert!(objects.iter().all(|it| it["kind"] != "Secret"));
    let spec = |name| &find(&objects, "Deployment", name)["spec"];
    assert_eq!([&spec("lock-service")["replicas"], &spec("etcd-proxy")["replicas"]], [3, 2]);
    assert_eq!(spec("etcd-proxy")["template"]["spec"]["priorityClassName"], "high");
    assert!(spec("lock-service")["template"]["spec"].get("priorityClassName").is_none());

    for (mistake, named) in [
        ("lockService.replica=3", "replica"),
        ("log.level=loud", "/log/level"),
        ("networkPolicy.enabled=true,monitoring.serviceMonitor=true", "metricsFrom"),
    ] {
        let refusal = template(mistake).await.unwrap_err().to_string();
        assert!(refusal.contains(named), "{refusal}");
    }
    Ok(())
}

#[tokio::test]
async fn the_api_server_takes_every_option_at_the_restricted_level() -> Result<()> {
    let (plane, mut objects) = (shared().await, render(EVERYTHING).await?);
    let labels = json!({"pod-security.kubernetes.io/warn": "restricted"});
    let metadata = json!({"name": "chart", "labels": labels});
    let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata});
    plane.apply(None, &namespace.to_string()).await?;
    objects.retain(|it| {
        it["metadata"]["namespace"] == "chart" && it["apiVersion"] != "monitoring.coreos.com/v1"
    });
    let create = async |objects: &[Value]| {
        let list = json!({"apiVersion": "v1", "kind": "List", "items": objects});
        let arguments = ["create", "--dry-run=server", "--warnings-as-errors", "--filename=-"];
        plane.kubectl(&arguments, &list.to_string()).await
    };
    assert_eq!(create(&objects).await?.matches("deployment.apps/").count(), 5);
    let lax = render("pod.securityContext.runAsNonRoot=false").await?;
    let refusal = create(&[find(&lax, "Deployment", "etcd-proxy").clone()]).await.unwrap_err();
    assert!(refusal.to_string().contains("would violate PodSecurity"), "{refusal}");
    Ok(())
}

#[tokio::test]
async fn lock_service_may_write_no_config_map_but_a_lock() -> Result<()> {
    let plane = shared().await;
    let create = async |name| {
        let account = "--as=system:serviceaccount:slipway-system:lock-service";
        plane.kubectl(&["create", "configmap", name, "--dry-run=server", account], "").await
    };
    create("demo-lock").await?;
    let is_refused = async || {
        let answer = create("trust").await.unwrap_or_else(|refusal| refusal.to_string());
        ensure!(answer.contains("writes only init locks"), "{answer}");
        Ok(())
    };
    testbed::eventually(30, is_refused).await
}
