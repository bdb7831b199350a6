//! The bootstrap controller: tokens, and what users bring.

use std::time::Duration;

use anyhow::{Result, ensure};
use e2e::example::{Example, lone_machine, reports, set_faults};
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, ResourceExt, api::ListParams};
use local_provider::LocalCluster;
use serde_json::{Value, json};
use slipway_api::{names::label, secret};
use testbed::{Bed, Workload, eventually};
use tokio::process::Command;

use crate::workload;

fn brought(name: &str, entries: Value) -> Value {
    let metadata = json!({"name": name, "labels": {label::CLUSTER_NAME: "demo"}});
    json!({"apiVersion": "v1", "kind": "Secret", "metadata": metadata, "stringData": entries})
}

/// An authority as openssl makes it, around the key that this command prints.
async fn authority(generate_key: &str) -> Result<Value> {
    let openssl = async |arguments: &str, input: &str| {
        tools::output_for(Command::new("openssl").args(arguments.split(' ')), input).await
    };
    let (key, file) = (openssl(generate_key, "").await?, tempfile::NamedTempFile::new()?);
    std::fs::write(&file, &key)?;
    let sign = format!("req -x509 -subj /CN=mine/O=us -days 30 -key {}", file.path().display());
    Ok(json!({"tls.crt": openssl(&sign, "").await?, "tls.key": key}))
}

async fn data_of(workload: &Workload, machine: &str) -> Result<String> {
    let stored = async || Ok(workload.api::<Secret>().get(machine).await?);
    Ok(secret::text(&eventually(60, stored).await?, secret::VALUE).unwrap().into())
}

#[tokio::test]
async fn authorities_that_the_user_brings_are_used_and_stay_theirs() -> Result<()> {
    let (rsa, ecdsa) = ("genrsa -traditional 2048", "ecparam -genkey -name secp384r1");
    for (namespace, cluster_key, etcd_key) in [("own-rsa", rsa, ecdsa), ("own-ecdsa", ecdsa, rsa)] {
        let workload = workload(namespace).await;
        let ca = authority(cluster_key).await?;
        let secrets =
            vec![brought("demo-ca", ca.clone()), brought("demo-etcd", authority(etcd_key).await?)];
        Example(secrets).apply(&workload).await?;
        Example::sized(3, 1)?.apply(&workload).await?;
        workload.built().await?;
        let founder = e2e::example::record(&workload).await?.inits.remove(0);
        let data = data_of(&workload, founder.split_once('/').unwrap().1).await?;
        assert!(ca["tls.key"].as_str().unwrap().lines().all(|line| data.contains(line)));
        workload.delete().await?;
        workload.only(&["Secret demo-ca", "Secret demo-etcd"]).await?;
    }
    Ok(())
}

#[tokio::test]
async fn a_control_plane_on_an_external_etcd_waits_for_its_secrets_and_may_be_even() -> Result<()> {
    let workload = workload("external-etcd").await;
    let etcd = json!({"external": {
        "endpoints": ["https://etcd.invalid:2379"],
        "caFile": "/etc/etcd/ca.crt",
        "certFile": "/etc/etcd/client.crt",
        "keyFile": "/etc/etcd/client.key",
    }});
    let spec = json!({"spec": {"kubeadmConfigSpec": {"clusterConfiguration": {"etcd": etcd}}}});
    Example::sized(2, 0)?.with("KubeadmControlPlane", &spec).apply(&workload).await?;
    reports(&workload, "kcp/demo-control-plane", "Settled", "Secret demo-etcd does not exist")
        .await?;
    let pair = authority("ecparam -genkey -name prime256v1").await?;
    let ca = brought("demo-etcd", json!({"tls.crt": pair["tls.crt"]}));
    Example(vec![ca, brought("demo-apiserver-etcd-client", pair)]).apply(&workload).await?;
    workload.built().await?;
    for node in workload.ready_nodes().await? {
        assert!(data_of(&workload, &node.name_any()).await?.contains("/etc/etcd/client.key"));
    }
    Ok(())
}

#[tokio::test]
async fn files_come_from_secrets_and_templates_and_a_kubeconfig_replaces_the_token() -> Result<()> {
    let workload = workload("sources").await;
    let user = json!({"exec": {"command": "login"}});
    let config = json!({
        "files": [{
            "path": "/etc/version",
            "contentFormat": "Template",
            "contentFrom": {"secret": {"name": "mine", "key": "text"}},
        }],
        "joinConfiguration": {
            "discovery": {"file": {"kubeConfigPath": "/k", "kubeConfig": {"user": user}}},
        },
    });
    Example::sized(1, 0)?.apply(&workload).await?;
    let cluster = workload.built().await?;
    Example(lone_machine("m", false, config)).apply(&workload).await?;
    reports(
        &workload,
        "kubeadmconfig/m",
        "Ready",
        "Secret mine does not exist, or lacks the key text",
    )
    .await?;
    let mut mine = brought("mine", json!({"text": "it runs {{ .controlPlane.version }}"}));
    mine["metadata"]["labels"].take();
    Example(vec![mine]).apply(&workload).await?;

    let data = data_of(&workload, "m").await?;
    assert!(data.contains("it runs v1.34.3") && !data.contains("bootstrapToken"));
    assert!(data.contains(&format!("https://{}", cluster.endpoint().unwrap())));
    Ok(())
}

#[tokio::test]
async fn a_token_outlasts_a_slow_boot_and_lapses_once_there_is_a_node() -> Result<()> {
    let mut bed = Bed::simulated("slow-boot").await?;
    bed.reconfigure("machine-reconciler", json!({"bootstrap": {"token_lifetime": "6s"}})).await?;
    let workload = Workload::new(&bed, "default").await?;
    Example::sized(1, 0)?.apply(&workload).await?;
    workload.built().await?;
    Example::sized(1, 1)?.with_faults("slow-boot=15s").apply(&workload).await?;
    let has_joined = async || {
        ensure!(workload.ready_nodes().await?.len() == 2, "it has not joined");
        workload.complete().await
    };
    eventually(60, has_joined).await?;

    let tokens = Api::<Secret>::namespaced(workload.client().await?, "kube-system");
    let expiry = async || {
        let token = tokens.list(&ListParams::default()).await?.items.remove(0);
        anyhow::Ok(secret::text(&token, "expiration").unwrap().to_owned())
    };
    let last = expiry().await?;
    tokio::time::sleep(Duration::from_secs(5)).await;
    assert_eq!(expiry().await?, last);
    Ok(())
}

#[tokio::test]
async fn a_machine_joins_a_cluster_whose_clock_is_an_hour_ahead_and_that_is_named() -> Result<()> {
    let workload = workload("skew").await;
    Example::sized(1, 0)?.apply(&workload).await?;
    set_faults::<LocalCluster>(&workload, "demo", "clock-ahead=1h10s").await?;
    workload.built().await?;
    Example(lone_machine("m", false, json!({}))).apply(&workload).await?;
    reports(&workload, "kubeadmconfig/m", "ClocksAgree", "the cluster's clock is 1h ").await?;
    workload.kubectl(&["wait", "machine/m", "--for=condition=Ready"], "").await.map(drop)
}

#[tokio::test]
async fn a_token_of_cluster_apis_is_kept_alive_and_the_users_own_is_left_alone() -> Result<()> {
    let workload = workload("foreign-tokens").await;
    Example::sized(1, 0)?.apply(&workload).await?;
    workload.built().await?;
    let tokens = Api::<Secret>::namespaced(workload.client().await?, "kube-system");
    let upstreams = "token generated by cluster-api-bootstrap-provider-kubeadm";
    for (id, description) in [("mineee", "mine"), ("theirs", upstreams)] {
        let mut token =
            secret::holding([("description", description.into()), ("expiration", "2000".into())]);
        token.metadata.name = Some(format!("bootstrap-token-{id}"));
        tokens.create(&Default::default(), &token).await?;
        let discovery = json!({"bootstrapToken": {"token": format!("{id}.0123456789abcdef")}});
        Example(lone_machine(id, false, json!({"joinConfiguration": {"discovery": discovery}})))
            .apply(&workload)
            .await?;
        reports(&workload, &format!("machine/{id}"), "Ready", "does not accept the token").await?;
    }
    let is_extended = async |id| {
        let token = tokens.get(&format!("bootstrap-token-{id}")).await?;
        ensure!(secret::text(&token, "expiration") != Some("2000"), "it is as it was");
        Ok(())
    };
    eventually(30, async || is_extended("theirs").await).await?;
    assert!(is_extended("mineee").await.is_err());
    Ok(())
}
