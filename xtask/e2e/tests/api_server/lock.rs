//! lock-service's records on the real API server. The Clusters are paused, so only the test acts.

use anyhow::Result;
use e2e::example::Example;
use futures::future::try_join_all;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{ResourceExt, api::DeleteParams};
use serde_json::{Value, json};
use slipway_api::{
    Cluster, Machine,
    names::{annotation, label},
};
use slipway_peer::Peer;
use slipway_proto::lock::{lock_service_client::LockServiceClient, *};
use testbed::Workload;
use tonic::{Code, Status};

use crate::{as_reconciler, connect, workload};

struct Contest {
    workload: Workload,
    client: LockServiceClient<Peer>,
}

impl Contest {
    async fn new(namespace: &str) -> Result<Self> {
        let workload = workload(namespace).await;
        let client = LockServiceClient::new(connect(
            &workload.plane,
            "lock-service",
            as_reconciler(&workload.plane).await,
        ));
        let contest = Self { workload, client };
        contest.cluster(json!({})).await?;
        Ok(contest)
    }

    async fn cluster(&self, annotations: Value) -> Result<()> {
        let metadata = json!({"name": "demo", "annotations": annotations});
        let cluster = json!({
            "apiVersion": "cluster.x-k8s.io/v1beta2",
            "kind": "Cluster",
            "metadata": metadata,
            "spec": {"paused": true},
        });
        Example(vec![cluster]).apply(&self.workload).await
    }

    async fn machine(&self, name: &str) -> Result<Holder> {
        let reference = json!({"apiGroup": "example.com", "kind": "Thing", "name": name});
        let machine = json!({
            "apiVersion": "cluster.x-k8s.io/v1beta2",
            "kind": "Machine",
            "metadata": {
                "name": name,
                "labels": {label::CLUSTER_NAME: "demo", label::CONTROL_PLANE: ""},
                "annotations": {annotation::MACHINE_ID: name, annotation::PAUSED: ""},
            },
            "spec": {
                "clusterName": "demo",
                "bootstrap": {"configRef": reference},
                "infrastructureRef": reference,
            },
        });
        Example(vec![machine]).apply(&self.workload).await?;
        let uid = self.workload.api::<Machine>().get(name).await?.uid().unwrap();
        Ok(Holder { name: name.into(), uid, id: name.into() })
    }

    async fn acquire(&self, machine: &Holder) -> Result<AcquireResponse, Status> {
        let (namespace, machine) = (self.workload.namespace.clone(), Some(machine.clone()));
        Ok(self
            .client
            .clone()
            .acquire(AcquireRequest { namespace, cluster: "demo".into(), machine })
            .await?
            .into_inner())
    }

    /// Returns the token if the Machine may init.
    async fn take(&self, machine: &Holder) -> Result<Option<u64>, Status> {
        let token = self.acquire(machine).await?.lock.unwrap().token;
        let (namespace, machine) = (self.workload.namespace.clone(), Some(machine.clone()));
        let commit = self
            .client
            .clone()
            .commit(CommitRequest { namespace, cluster: "demo".into(), machine, token })
            .await?;
        Ok(commit.get_ref().committed.then_some(token))
    }
}

#[tokio::test]
async fn of_five_machines_that_race_through_two_replicas_one_may_init() -> Result<()> {
    let contest = Contest::new("lock-race").await?;
    let mut machines =
        try_join_all(["a", "b", "c", "d", "e"].map(|name| contest.machine(name))).await?;
    let mut last_token = 0;
    // Each winner then goes, and the rest race for its place.
    while !machines.is_empty() {
        let tokens = try_join_all(machines.iter().map(|machine| contest.take(machine))).await?;
        let winners: Vec<_> = tokens
            .iter()
            .enumerate()
            .filter_map(|(index, token)| Some((index, (*token)?)))
            .collect();
        let [(winner, token)] = winners[..] else { panic!("the winners are {winners:?}") };
        assert!(token > std::mem::replace(&mut last_token, token));
        contest
            .workload
            .api::<Machine>()
            .delete(&machines.remove(winner).name, &DeleteParams::default())
            .await?;
    }
    Ok(())
}

#[tokio::test]
async fn the_claim_is_cluster_apis_config_map_and_only_its_holder_releases_it() -> Result<()> {
    let contest = Contest::new("lock-claim").await?;
    let (a, b) = (contest.machine("a").await?, contest.machine("b").await?);
    let token = contest.acquire(&a).await?.lock.unwrap().token;
    let claim = contest.workload.api::<ConfigMap>().get("demo-lock").await?;
    assert_eq!(
        serde_json::from_str::<Value>(&claim.data.as_ref().unwrap()["lock-information"])?["machineName"],
        "a"
    );
    assert_eq!(claim.owner_references()[0].kind, "Cluster");

    for (machine, expected) in [(b, State::Held), (a, State::Free)] {
        let request = ReleaseRequest {
            namespace: "lock-claim".into(),
            cluster: "demo".into(),
            machine: Some(machine),
            token,
        };
        assert_eq!(
            contest.client.clone().release(request).await?.into_inner().lock.unwrap().state(),
            expected
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_new_cluster_starts_free_though_the_old_ones_claim_is_still_there() -> Result<()> {
    let contest = Contest::new("lock-reborn").await?;
    let (a, b) = (contest.machine("a").await?, contest.machine("b").await?);
    assert!(contest.acquire(&a).await?.granted);
    // The finalizer stands in for a garbage collector that has not come round yet.
    contest
        .workload
        .kubectl(
            &[
                "patch",
                "configmap/demo-lock",
                r#"--patch={"metadata":{"finalizers":["example.com/slow"]}}"#,
            ],
            "",
        )
        .await?;
    contest.workload.api::<Cluster>().delete("demo", &DeleteParams::default()).await?;
    contest
        .workload
        .kubectl(
            &["wait", "configmap/demo-lock", "--for=jsonpath={.metadata.deletionTimestamp}"],
            "",
        )
        .await?;
    contest.cluster(json!({})).await?;
    assert!(contest.take(&b).await?.is_some());
    Ok(())
}

#[tokio::test]
async fn a_damaged_record_is_reported_and_not_guessed_at() -> Result<()> {
    let contest = Contest::new("lock-damaged").await?;
    contest.cluster(json!({"slipway.dev/init-lock": "{"})).await?;
    let refusal = contest.acquire(&contest.machine("a").await?).await.unwrap_err();
    assert_eq!(refusal.code(), Code::DataLoss);
    assert!(
        refusal
            .message()
            .starts_with("annotation slipway.dev/init-lock of Cluster demo is damaged")
    );
    Ok(())
}
