//! Reads what a machine's bootstrap data asks of kubeadm.

use anyhow::{Context, bail};
use hosts::{CloudConfig, Order};
use serde_json::Value;
use slipway_kubeadm::pki::KeyPair;

pub struct Call {
    /// The command as it would be run.
    pub command: String,
    pub node_name: String,
    pub taints: Option<Value>,
    /// Present on a control-plane machine.
    pub authorities: Option<Authorities>,
    pub verb: Verb,
}

#[derive(PartialEq)]
pub struct Authorities {
    pub cluster: KeyPair,
    /// None with an external etcd. The simulated members then stand for it, and no client gets in.
    pub etcd: Option<KeyPair>,
}

pub enum Verb {
    /// With the ClusterConfiguration.
    Init(Value),
    Join(Discovery),
}

pub struct Discovery {
    pub endpoint: String,
    pub token: String,
    /// None if the CA is not to be checked.
    pub pins: Option<Vec<String>>,
}

pub fn read(order: &Order, instance_id: &str) -> anyhow::Result<Call> {
    let config = CloudConfig::of(order, instance_id)?;
    let (verb, path) =
        config.kubeadm_calls().next().context("the bootstrap data does not call kubeadm")?;
    let command = format!("kubeadm {verb} --config {path}");
    let documents: Vec<Value> = serde_saphyr::from_multiple(&config.file(path)?)
        .map_err(|error| anyhow::anyhow!("{path}: {}", error.without_snippet()))?;
    let document = |kind: &str| {
        documents
            .iter()
            .find(|d| d["kind"] == kind)
            .with_context(|| format!("{path} has no {kind}"))
    };
    let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();

    let (own, verb) = match verb {
        "init" => {
            (document("InitConfiguration")?, Verb::Init(document("ClusterConfiguration")?.clone()))
        }
        "join" => {
            let join = document("JoinConfiguration")?;
            let discovery = &join["discovery"]["bootstrapToken"];
            let pins =
                discovery["caCertHashes"].as_array().map(|pins| pins.iter().map(text).collect());
            let pins = if discovery["unsafeSkipCAVerification"] == true {
                pins
            } else {
                Some(pins.unwrap_or_default())
            };
            let (endpoint, token) =
                (text(&discovery["apiServerEndpoint"]), text(&discovery["token"]));
            (join, Verb::Join(Discovery { endpoint, token, pins }))
        }
        other => bail!("kubeadm {other} is not simulated"),
    };
    let pair = |stem| {
        let file = |extension| config.file(&format!("/etc/kubernetes/pki/{stem}.{extension}"));
        anyhow::Ok(KeyPair { certificate: file("crt")?, key: file("key")? })
    };
    let control_plane = matches!(verb, Verb::Init(_)) || own.get("controlPlane").is_some();
    let registration = &own["nodeRegistration"];
    Ok(Call {
        command,
        node_name: registration["name"].as_str().unwrap_or(&order.hostname).into(),
        taints: registration.get("taints").cloned(),
        authorities: control_plane
            .then(|| anyhow::Ok(Authorities { cluster: pair("ca")?, etcd: pair("etcd/ca").ok() }))
            .transpose()?,
        verb,
    })
}
