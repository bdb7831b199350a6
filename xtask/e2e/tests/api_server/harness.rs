//! The sweep finds a planted bug, and finds none once that is fixed.

use anyhow::Result;
use faults::{Call, Fault, Scenario, Selection, sweep};
use kube::{
    Api, Client, Config,
    api::{ListParams, PostParams},
};
use serde_json::{Value, json};
use slipway_api::Machine;
use testbed::{Plane, Workload, eventually};

use crate::shared;

/// A controller in miniature, which wants one Machine and tries until it hears of success.
struct OneMachine {
    plane: Plane,
    through_proxy: Client,
    /// The bug is to leave the name to the API server, so that each attempt makes another.
    metadata: Value,
}

impl Scenario for OneMachine {
    async fn run(&self, scope: &str) -> Result<()> {
        Workload::new(&self.plane, scope).await?;
        let reference = json!({"apiGroup": "example.com", "kind": "Thing", "name": "it"});
        let spec = json!({
            "clusterName": "none",
            "bootstrap": {"dataSecretName": "it"},
            "infrastructureRef": reference,
        });
        let machine: Machine =
            serde_json::from_value(json!({"metadata": self.metadata, "spec": spec}))?;
        let machines = Api::namespaced(self.through_proxy.clone(), scope);
        let create = async || match tokio::time::timeout(
            std::time::Duration::from_secs(2),
            machines.create(&PostParams::default(), &machine),
        )
        .await?
        {
            Err(error) if !slipway_apiserver::is_conflict(&error) => Err(error.into()),
            _ => Ok(()),
        };
        eventually(30, create).await
    }

    async fn inspect(&self, scope: &str) -> Result<()> {
        let machines = Api::<Machine>::namespaced(self.plane.kube.clone(), scope)
            .list(&ListParams::default())
            .await?;
        anyhow::ensure!(!machines.items.is_empty(), "there is no Machine");
        Ok(())
    }

    fn judge(&self, history: &[Call]) -> Result<()> {
        e2e::promises::at_most(history, "machines", 1)
    }

    /// Its own time-out stands in for that.
    async fn restart(&self, _: &str) -> Result<()> {
        Ok(())
    }
}

#[tokio::test]
async fn a_machine_that_is_created_twice_after_a_lost_reply_is_caught() -> Result<()> {
    let plane = shared().await;
    let mut proxy = e2e::proxy(&plane)?;
    let mut config = Config::new(proxy.listen("controller").await?.parse()?);
    config.auth_info.token =
        Some(plane.token(slipway_api::names::NAMESPACE, "machine-reconciler", &[]).await?.into());
    let through_proxy = slipway_apiserver::client(config)?;
    let controller = |metadata| OneMachine {
        plane: plane.clone(),
        through_proxy: through_proxy.clone(),
        metadata,
    };

    let careless = controller(json!({"generateName": "machine-"}));
    let failures = sweep(&proxy, &careless, Selection::default()).await?.failures;
    assert_eq!(failures.len(), 4);
    for fault in [Fault::LoseReply, Fault::DeliverLate, Fault::KillCaller, Fault::OutliveCaller] {
        let failure = failures.iter().find(|failure| failure.case.fault == fault).unwrap();
        assert!(failure.to_string().contains("2 machines were created instead of 1"), "{failure}");
        let again = sweep(
            &proxy,
            &careless,
            Selection { seed: vec![failure.case.seed()], ..Selection::default() },
        )
        .await?;
        assert_eq!((again.cases, &again.failures[0].case), (1, &failure.case));
    }

    let careful =
        sweep(&proxy, &controller(json!({"name": "machine"})), Selection::default()).await?;
    assert_eq!((careful.cases, careful.failures.len()), (6, 0));
    Ok(())
}
