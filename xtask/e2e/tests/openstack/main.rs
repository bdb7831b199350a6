//! The OpenStack provider against real OpenStack services. Each test has a project of its own.

mod adoption;
mod credentials;
mod failures;
mod features;
mod foreign;
mod manifests;
mod restore;
mod secrets;
mod servers;

use anyhow::Result;
use e2e::tenant::Tenant;
use serde_json::{Value, json};
use testbed::{Bed, DAEMONS, Plane};
use tokio::sync::OnceCell;

/// The plane that tests share. It ends when this process does.
async fn plane() -> Result<Plane> {
    static BED: OnceCell<Bed> = OnceCell::const_new();
    let start = async || {
        let mut bed = Bed::with_cloud("openstack").await.unwrap();
        let sections = json!({"openstack": {"interval": "4s"}, "log": {"level": "debug"}});
        bed.reconfigure("machine-reconciler", sections).await.unwrap();
        for daemon in &DAEMONS[..3] {
            bed.reconfigure(daemon, json!({"log": {"level": "debug"}})).await.unwrap();
        }
        bed
    };
    // Each test has its own runtime, and so needs its own connections.
    Plane::attach(&BED.get_or_init(start).await.state).await
}

async fn tenant(name: &str) -> Result<Tenant> {
    Tenant::new(&plane().await?, name).await
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn root_volume() -> Value {
    json!({"rootVolume": {"sizeGiB": 1}})
}

/// Changes for a machine that has one of the test cloud's faults.
fn with_metadata(key: &str, value: &str) -> Value {
    json!({"serverMetadata": [{"key": key, "value": value}], "rootVolume": {"sizeGiB": 1}})
}
