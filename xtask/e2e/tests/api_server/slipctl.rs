//! slipctl's views, exit codes and ways of logging in.

use std::time::SystemTime;

use anyhow::Result;
use e2e::example::Example;
use serde_json::{Value, json};
use slipway_kubeadm::pki::{Subject, YEAR};
use testbed::{Bed, Workload};

use crate::{account, workload};

async fn exit_code(workload: &Workload, arguments: &str) -> Result<(i32, String)> {
    let mut slipctl = workload.plane.command("slipctl");
    let output =
        slipctl.args(["-n", &workload.namespace]).args(arguments.split(' ')).output().await?;
    Ok((output.status.code().unwrap(), String::from_utf8(output.stderr)?))
}

#[tokio::test]
async fn a_cluster_is_waited_for_shown_and_seen_off_by_a_viewer() -> Result<()> {
    let admin = workload("slipctl").await;
    let token = account(&admin, "viewer", "slipway:viewer").await?;
    let viewer = Workload {
        plane: admin.plane.as_user(json!({"token": token})).await?,
        namespace: "slipctl".into(),
    };
    Example::sized(1, 2)?.with_quick_keys().with_faults("slow-boot=2s").apply(&admin).await?;
    let (code, progress) = exit_code(&viewer, "wait demo --timeout=2m").await?;
    assert!(code == 0 && progress.contains("workers 0/2"), "{progress}");
    viewer.slipctl(&["wait", "demo", "--for=settled", "--timeout=2m"]).await?;

    let fleet = viewer.slipctl(&["status"]).await?;
    let row: Vec<_> = fleet.lines().nth(1).unwrap().split_whitespace().collect();
    assert_eq!(row[..6], ["slipctl", "demo", "Provisioned", "True", "1/1", "2/2"]);
    assert!(admin.slipctl(&["status", "-A"]).await?.lines().any(|it| it.starts_with("slipctl ")));
    let tree = admin.slipctl(&["status", "demo"]).await?;
    println!("{tree}");
    assert!(
        tree.contains("\n├─KubeadmControlPlane/")
            && tree.contains("\n      └─LocalMachine/demo-md-0")
    );
    assert_eq!(tree.matches("─KubeadmConfig/").count(), 3);
    let seen: Value = serde_json::from_str(&viewer.slipctl(&["status", "demo", "-ojson"]).await?)?;
    assert_eq!(seen["children"][2]["children"][0]["children"].as_array().map(Vec::len), Some(2));
    viewer.kubectl(&["get", "kubeadmconfigs"], "").await.unwrap_err();

    for (arguments, expected) in [
        ("status Not/AName", 2),
        ("why absent", 3),
        ("lock show absent", 3),
        ("status -A", 4),
        ("etcd defrag demo", 4),
        ("wait demo --for=deleted --timeout=1s", 6),
        ("completion bash", 0),
    ] {
        let (code, complaint) = exit_code(&viewer, arguments).await?;
        assert_eq!(code, expected, "{arguments}: {complaint}");
    }
    admin.kubectl(&["delete", "cluster/demo", "--wait=false"], "").await?;
    viewer.slipctl(&["wait", "demo", "--for=deleted", "--timeout=2m"]).await?;
    assert!(viewer.slipctl(&["status"]).await?.contains("has no clusters"));
    Ok(())
}

#[tokio::test]
async fn a_plugins_token_or_certificate_reaches_the_daemons() -> Result<()> {
    let workload = workload("plugins").await;
    let token = account(&workload, "viewer", "slipway:viewer").await?;
    let subject = Subject { name: "someone", group: Some("viewers"), hosts: &[], valid_for: YEAR };
    let pair = workload.plane.authority()?.issue(&subject, SystemTime::now())?;
    let version = "client.authentication.k8s.io/v1";
    for status in [
        json!({"token": token}),
        json!({"clientCertificateData": pair.certificate, "clientKeyData": pair.key}),
    ] {
        let answer = json!({"apiVersion": version, "kind": "ExecCredential", "status": status});
        let plugin = json!({
            "apiVersion": version,
            "command": "printf",
            "args": ["%s", answer.to_string()],
            "interactiveMode": "Never",
        });
        let user = Workload {
            plane: workload.plane.as_user(json!({"exec": plugin})).await?,
            namespace: "plugins".into(),
        };
        assert!(user.slipctl(&["lock", "list"]).await?.starts_with("CLUSTER"));
        assert_eq!(exit_code(&user, "etcd defrag demo").await?.0, 4);
    }
    Ok(())
}

#[tokio::test]
async fn why_works_without_the_daemons_and_says_that_they_are_down() -> Result<()> {
    let bed = Bed::simulated("down").await?;
    let workload = Workload::new(&bed, "default").await?;
    for daemon in ["machine-reconciler-0", "lock-service-0"] {
        bed.process(daemon).kill().await?;
    }
    Example::sized(1, 1)?.apply(&workload).await?;
    let text = workload.slipctl(&["why", "demo"]).await?;
    assert!(
        text.starts_with("Slipway is down: no replica of machine-reconciler or lock-service"),
        "{text}"
    );
    assert!(text.contains("Cluster demo: no controller has reported on it"), "{text}");
    assert_eq!(exit_code(&workload, "lock list").await?.0, 5);
    bed.process("kube-apiserver").kill().await?;
    assert_eq!(exit_code(&workload, "why demo").await?.0, 5);
    Ok(())
}
