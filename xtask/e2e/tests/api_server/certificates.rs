//! A daemon's certificate is replaced while it runs, wherever it comes from.

use std::{fs, net::SocketAddr, time::SystemTime};

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use slipway_api::names::NAMESPACE;
use slipway_kubeadm::pki::{KeyPair, Subject, YEAR};
use testbed::{Bed, Plane, Workload, eventually};

const DAEMON: &str = "lock-service";
const SECRET: &str = "slipway-authority";

async fn store(plane: &Plane, fields: Value) -> Result<()> {
    let patch = format!("--patch={fields}");
    plane
        .kubectl(&["patch", "secret", SECRET, "-n", NAMESPACE, "--type=merge", &patch], "")
        .await
        .map(drop)
}

async fn published(plane: &Plane) -> Result<String> {
    let path = r"--output=jsonpath={.data.ca\.crt}";
    plane.kubectl(&["get", "configmap/slipway-endpoints", "-n", "kube-public", path], "").await
}

/// Waits until the daemon has another certificate, which slipctl accepts.
async fn is_renewed(plane: &Plane, change: impl Future<Output = Result<()>>) -> Result<()> {
    let expiry =
        async || plane.metric(DAEMON, 0, "slipway_certificate_expiry_timestamp_seconds").await;
    let (before, pid) = (expiry().await?, plane.process("lock-service-0").pid());
    change.await?;
    let workload = Workload::new(plane, "default").await?;
    let is_served = async || {
        ensure!(expiry().await? != before, "it has the same certificate");
        workload.slipctl(&["lock", "list"]).await
    };
    eventually(60, is_served).await?;
    ensure!(plane.process("lock-service-0").pid() == pid, "it has been restarted");
    Ok(())
}

#[tokio::test]
async fn files_a_secret_and_the_daemons_own_authority_are_all_followed() -> Result<()> {
    let mut bed = Bed::simulated("certificates").await?;
    let host = bed.api_server().parse::<SocketAddr>()?.ip().to_string();
    let hosts = &[&host, "lock-service.slipway-system.svc"];
    let issue = |authority: &KeyPair, years| {
        let subject = Subject { name: "it", group: None, hosts, valid_for: YEAR * years };
        authority.issue(&subject, SystemTime::now())
    };
    let files = [bed.state.join("pki/own.crt"), bed.state.join("pki/own.key")];
    let write =
        |pair: KeyPair| fs::write(&files[0], pair.certificate).and(fs::write(&files[1], pair.key));
    write(issue(&bed.authority()?, 2)?)?;
    bed.reconfigure(DAEMON, json!({"grpc": {"certificate": files[0], "key": files[1]}})).await?;
    is_renewed(&bed, async { Ok(write(issue(&bed.authority()?, 3)?)?) }).await?;

    let issued = json!({"secret": SECRET, "issue_for": host, "lifetime": "15s"});
    bed.reconfigure(DAEMON, json!({"tls": issued})).await?;
    let first = published(&bed).await?;
    assert_ne!(first, bed.authority()?.certificate);
    is_renewed(&bed, async { Ok(()) }).await?;
    assert_eq!(published(&bed).await?, first);
    let rotate = async {
        store(&bed, json!({"data": null})).await?;
        let is_new = async || {
            ensure!(published(&bed).await? != first, "it is the same authority");
            Ok(())
        };
        eventually(60, is_new).await
    };
    is_renewed(&bed, rotate).await?;

    let own = |years| {
        let authority = KeyPair::authority("mine", YEAR * 9, SystemTime::now())?;
        let KeyPair { certificate, key } = issue(&authority, years)?;
        let data = json!({"tls.crt": certificate, "tls.key": key, "ca.crt": authority.certificate});
        anyhow::Ok(json!({"stringData": data}))
    };
    bed.reconfigure(DAEMON, json!({})).await?;
    store(&bed, own(4)?).await?;
    bed.reconfigure(DAEMON, json!({"tls": {"secret": SECRET, "lifetime": "10s"}})).await?;
    is_renewed(&bed, store(&bed, own(5)?)).await?;

    let strangers = bed.authority()?.certificate;
    for (key, value, cause) in [
        ("tls.key", "broken", "no private key"),
        ("ca.crt", &strangers, "invalid peer certificate"),
    ] {
        store(&bed, json!({"stringData": {key: value}})).await?;
        let complains = async || {
            let log = fs::read_to_string(bed.process("lock-service-0").log())?;
            ensure!(log.contains(&format!("slipway-authority): {cause}")), "{log}");
            Ok(())
        };
        eventually(60, complains).await?;
    }
    Workload::new(&bed, "default").await?.slipctl(&["lock", "list"]).await.map(drop)
}
