//! A controller that panics.

use std::{sync::Arc, time::Duration};

use anyhow::Result;
use serde_json::json;
use slipway_api::{Machine, machine::MachineStatus};
use slipway_controller::{Cache, Controller, Gate, Pass, Plan, Report, Watch};
use tokio::time::timeout;

use crate::workload;

/// Reports each Machine that it looks at, and panics on the one named `bad`.
struct Fragile(Cache<Machine>, tokio::sync::mpsc::UnboundedSender<String>);

#[derive(Debug, strum::Display, strum::IntoStaticStr)]
enum Unused {
    _Never,
}

impl Controller for Fragile {
    type Object = Machine;
    type Memory = ();
    type Observed = Arc<Machine>;
    type Step = Unused;
    type Reason = Unused;

    const NAME: &'static str = "Machine";

    fn objects(&self) -> &Cache<Machine> {
        &self.0
    }

    fn observe(&self, _: &mut Pass, machine: Arc<Machine>, (): &()) -> Arc<Machine> {
        let name = machine.metadata.name.clone().unwrap();
        self.1.send(name.clone()).unwrap();
        assert_ne!(name, "bad", "on purpose");
        machine
    }

    fn plan(_: &Arc<Machine>) -> Plan<Unused, Unused> {
        Ok(())
    }

    async fn act(&self, _: &Arc<Machine>, _: Unused, (): &mut ()) -> Result<()> {
        unreachable!("nothing is planned")
    }

    fn status(machine: &Arc<Machine>, _: &Report) -> MachineStatus {
        machine.status.clone().unwrap_or_default()
    }

    fn trace(_: &Arc<Machine>) -> Option<&str> {
        None
    }
}

#[tokio::test]
async fn a_panic_in_one_pass_fails_only_that_object_which_is_tried_again() -> Result<()> {
    let workload = workload("panic").await;
    let options = slipway_controller::Options {
        fields: Some("metadata.namespace=panic".into()),
        ..Default::default()
    };
    let cache =
        Watch::start(&workload.plane.kube, (), options).synced(Duration::from_secs(30)).await?;
    let (sender, mut looks) = tokio::sync::mpsc::unbounded_channel();
    tokio::spawn(slipway_controller::run(
        Fragile(cache, sender),
        Gate::always_open(),
        Default::default(),
    ));
    for (name, times) in [("bad", 3), ("good", 1)] {
        let spec = json!({
            "clusterName": "none",
            "bootstrap": {"dataSecretName": "it"},
            "infrastructureRef": {"apiGroup": "example.com", "kind": "Thing", "name": "it"},
        });
        workload
            .apply(
                &json!({
                    "apiVersion": "cluster.x-k8s.io/v1beta2",
                    "kind": "Machine",
                    "metadata": {"name": name},
                    "spec": spec,
                })
                .to_string(),
            )
            .await?;
        for _ in 0..times {
            while timeout(Duration::from_secs(30), looks.recv()).await?.unwrap() != name {}
        }
    }
    Ok(())
}
