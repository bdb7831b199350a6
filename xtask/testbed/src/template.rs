//! Upstream's OpenStack templates, filled in for the test cloud.

use std::{env, fs, path::PathBuf};

use anyhow::{Context, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use cloud::{Client, EXTERNAL_NETWORK, FLAVOR, IMAGE, NEUTRON, NOVA};
use serde_json::json;

use crate::Workload;

const KEY_PAIR: &str = "demo";
/// Nobody has its private half.
const PUBLIC_KEY: &str =
    "ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA";

/// The folder with upstream's CRDs and templates, if `CLUSTER_API_FILES` names one.
pub fn upstream_files() -> Option<PathBuf> {
    PathBuf::from(env::var_os("CLUSTER_API_FILES")?).canonicalize().ok()
}

/// For the cluster `demo` with one worker, in the project that `user` is logged in to.
pub async fn upstream_template(
    file: &str,
    user: &Client,
    control_plane: u32,
) -> anyhow::Result<String> {
    let folder = upstream_files().context("CLUSTER_API_FILES names no folder")?;
    let mut text = fs::read_to_string(folder.join("templates/openstack-v1beta2").join(file))?;
    if user.list(NOVA, "os-keypairs").await?.is_empty() {
        let pair = json!({"keypair": {"name": KEY_PAIR, "public_key": PUBLIC_KEY}});
        user.post(NOVA, "os-keypairs", pair).await?;
    }
    let clouds = json!({"clouds": {"openstack": user.cloud.credentials(&user.name)}});
    let external = user.find(NEUTRON, &format!("networks?name={EXTERNAL_NETWORK}")).await?;
    for (variable, value) in [
        ("CLUSTER_NAME", Workload::NAME),
        ("CONTROL_PLANE_MACHINE_COUNT", &control_plane.to_string()),
        ("KUBERNETES_VERSION", tools::KUBERNETES_VERSION),
        ("OPENSTACK_CLOUD", "openstack"),
        ("OPENSTACK_CLOUD_CACERT_B64", &BASE64_STANDARD.encode("\n")),
        ("OPENSTACK_CLOUD_YAML_B64", &BASE64_STANDARD.encode(clouds.to_string())),
        ("OPENSTACK_CONTROL_PLANE_MACHINE_FLAVOR", FLAVOR),
        ("OPENSTACK_DNS_NAMESERVERS", "192.0.2.53"),
        ("OPENSTACK_EXTERNAL_NETWORK_ID", &external),
        ("OPENSTACK_FAILURE_DOMAIN", "nova"),
        ("OPENSTACK_IMAGE_NAME", IMAGE),
        ("OPENSTACK_NODE_MACHINE_FLAVOR", FLAVOR),
        ("OPENSTACK_SSH_KEY_NAME", KEY_PAIR),
        ("WORKER_MACHINE_COUNT", "1"),
    ] {
        text = text.replace(&format!("${{{variable}}}"), value);
    }
    ensure!(!text.contains("${"), "{file} has a variable that the test bed does not know");
    Ok(text)
}
