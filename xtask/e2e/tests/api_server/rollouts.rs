//! Replacing Machines when their template changes.

use std::pin::pin;

use anyhow::{Context, Result};
use e2e::example::{Example, control_plane_machines, gone, record, reports, settled};
use futures::TryStreamExt;
use k8s_openapi::{
    api::{apps::v1::DaemonSet, core::v1::ConfigMap},
    jiff::{SignedDuration, Timestamp},
};
use kube::{
    Api, ResourceExt,
    runtime::{WatchStreamExt, reflector, watcher},
};
use serde_json::{Value, json};
use slipway_api::{Machine, conditions::AVAILABLE, names::annotation};
use testbed::{Workload, eventually};

use crate::workload;

/// Runs `work`, and returns the most Machines of that role and the fewest available ones meanwhile.
async fn extremes<T>(
    workload: &Workload,
    control_plane: bool,
    work: impl Future<Output = Result<T>>,
) -> Result<(T, usize, usize)> {
    let (store, writer) = reflector::store();
    let mut events = pin!(watcher(workload.api::<Machine>(), Default::default()).reflect(writer));
    while !matches!(events.try_next().await?, Some(watcher::Event::InitDone)) {}
    let (mut most, mut fewest, mut work) = (0, usize::MAX, pin!(work));
    loop {
        tokio::select! {
            output = &mut work => return Ok((output?, most, fewest)),
            event = events.try_next() => drop(event?),
        }
        let mut machines = store.state();
        machines.retain(|machine| machine.is_control_plane() == control_plane);
        most = most.max(machines.len());
        machines.retain(|it| it.holds(AVAILABLE) && it.metadata.deletion_timestamp.is_none());
        fewest = fewest.min(machines.len());
    }
}

fn rollout(kind: &str, control_plane: u32, workers: u32, rollout: Value) -> Result<Example> {
    Ok(Example::sized(control_plane, workers)?.with(kind, &json!({"spec": {"rollout": rollout}})))
}

/// A time that all the Machines so far are older than.
async fn just_now() -> String {
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    format!("{:.0}", Timestamp::now())
}

#[tokio::test]
async fn an_upgrade_replaces_the_control_plane_and_then_the_workers() -> Result<()> {
    let workload = workload("upgrade").await;
    Example::sized(3, 2)?.apply(&workload).await?;
    settled(&workload, 3, 2).await?;

    let upgrade = async {
        Example::sized(3, 2)?.at_version("v1.35.0").apply(&workload).await?;
        settled(&workload, 3, 2).await
    };
    let (machines, most, fewest) = extremes(&workload, true, upgrade).await?;
    assert_eq!((most, fewest), (4, 3));
    assert!(machines.iter().all(|machine| machine.spec.version.as_deref() == Some("v1.35.0")));
    let record = record(&workload).await?;
    assert_eq!((record.inits.len(), record.boots.len()), (1, 10));
    assert!(record.boots[5..8].iter().all(|id| id.contains("control-plane")), "{record:?}");
    assert_eq!(workload.kubectl(&["get", "machinesets", "-oname"], "").await?.lines().count(), 1);

    let client = workload.client().await?;
    let stored =
        Api::<ConfigMap>::namespaced(client.clone(), "kube-system").get("kubeadm-config").await?;
    assert!(stored.data.unwrap()["ClusterConfiguration"].contains("kubernetesVersion: v1.35.0"));
    let proxy = Api::<DaemonSet>::namespaced(client, "kube-system").get("kube-proxy").await?;
    assert!(json!(proxy).to_string().contains("kube-proxy:v1.35.0"));
    Ok(())
}

#[tokio::test]
async fn without_surge_there_is_never_an_extra_machine() -> Result<()> {
    let control_plane = json!({"maxSurge": 0});
    let workers = json!({"maxSurge": 0, "maxUnavailable": "50%"});
    for (kind, limits, expected) in
        [("KubeadmControlPlane", control_plane, (3, 2)), ("MachineDeployment", workers, (4, 2))]
    {
        let workload = workload(&kind.to_lowercase()).await;
        Example::sized(3, 4)?.apply(&workload).await?;
        settled(&workload, 3, 4).await?;
        let replace = async {
            let fields = json!({"after": just_now().await, "strategy": {"rollingUpdate": limits}});
            rollout(kind, 3, 4, fields)?.apply(&workload).await?;
            settled(&workload, 3, 4).await
        };
        let (_, most, fewest) = extremes(&workload, kind == "KubeadmControlPlane", replace).await?;
        assert_eq!((most, fewest), expected);
        assert_eq!(record(&workload).await?.boots.len(), 7 + most);
    }
    Ok(())
}

#[tokio::test]
async fn on_delete_replaces_only_the_machine_that_is_deleted() -> Result<()> {
    let workload = workload("on-delete").await;
    Example::sized(1, 2)?.apply(&workload).await?;
    let workers = settled(&workload, 1, 2).await?.into_iter().filter(|it| !it.is_control_plane());
    let fields = json!({"after": just_now().await, "strategy": {"type": "OnDelete"}});
    rollout("MachineDeployment", 1, 2, fields)?.apply(&workload).await?;
    for (outdated, worker) in [2, 1].into_iter().zip(workers) {
        reports(
            &workload,
            "md/demo-md-0",
            "Settled",
            &format!("{outdated} of its Machines are outdated"),
        )
        .await?;
        workload.kubectl(&["delete", "machine", &worker.name_any(), "--timeout=60s"], "").await?;
    }
    settled(&workload, 1, 2).await?;
    assert_eq!(record(&workload).await?.boots.len(), 5);
    Ok(())
}

#[tokio::test]
async fn a_machine_is_replaced_before_its_certificates_expire() -> Result<()> {
    let workload = workload("expiry").await;
    let before = json!({"before": {"certificatesExpiryDays": 30}});
    rollout("KubeadmControlPlane", 1, 0, before)?.apply(&workload).await?;
    settled(&workload, 1, 0).await?;
    let dated = async || {
        let machine = control_plane_machines(&workload).await?.remove(0);
        let expiry = machine.status.as_ref().and_then(|it| it.certificates_expiry_date.clone());
        Ok((expiry.context("its certificate has not been read")?.0, machine))
    };
    let in_days = |days: i64| Timestamp::now() + SignedDuration::from_hours(24 * days);
    let (expiry, machine) = eventually(30, dated).await?;
    assert!((in_days(364)..in_days(366)).contains(&expiry), "{expiry}");

    let soon = in_days(30) + SignedDuration::from_secs(2);
    let mark = format!("{}={soon:.0}", annotation::CERTIFICATES_EXPIRY);
    workload.kubectl(&["annotate", "machine", &machine.name_any(), &mark], "").await?;
    gone(&workload, &machine).await?;
    settled(&workload, 1, 0).await?;
    assert_eq!(record(&workload).await?.boots.len(), 2);
    Ok(())
}

#[tokio::test]
async fn the_control_plane_stays_spread_over_its_failure_domains() -> Result<()> {
    let workload = workload("domains").await;
    let domain = |name| json!({"name": name, "controlPlane": name != "workers"});
    let offered = json!({"spec": {"failureDomains": (["a", "b", "c", "workers"].map(domain))}});
    let spread = async |replicas: u32, fields| {
        let example = rollout("KubeadmControlPlane", replicas, 0, fields)?;
        example.with("LocalCluster", &offered).apply(&workload).await?;
        let machines = settled(&workload, replicas.try_into()?, 0).await?;
        let mut domains: Vec<_> =
            machines.into_iter().filter_map(|it| it.spec.failure_domain).collect();
        domains.sort();
        anyhow::Ok(domains.concat())
    };
    assert_eq!(spread(5, json!(null)).await?, "aabbc");
    assert_eq!(spread(3, json!(null)).await?, "abc");
    assert_eq!(spread(3, json!({"after": just_now().await})).await?, "abc");
    assert_eq!(record(&workload).await?.boots.len(), 8);
    Ok(())
}

#[tokio::test]
async fn a_rollout_gets_past_a_template_that_is_refused_and_one_that_is_deleted() -> Result<()> {
    let workload = workload("bad-template").await;
    Example::sized(1, 2)?.apply(&workload).await?;
    settled(&workload, 1, 2).await?;
    let roll_to = async |name: &str, metadata| {
        let template = json!({"template": {"metadata": metadata}});
        let mut example = Example::sized(1, 2)?;
        example.0.retain(|document| document["kind"] == "MachineDeployment");
        example.0.push(json!({
            "apiVersion": "infrastructure.cluster.x-k8s.io/v1alpha1",
            "kind": "LocalMachineTemplate", "metadata": {"name": name}, "spec": template,
        }));
        let spec = json!({"template": {"spec": {"infrastructureRef": {"name": name}}}});
        example.with("MachineDeployment", &json!({"spec": spec})).apply(&workload).await
    };
    // The API server refuses an object whose annotations are this large.
    roll_to("bad", json!({"annotations": {"large": "x".repeat(256 << 10)}})).await?;
    reports(&workload, "md/demo-md-0", "Settled", "CreateMachines: ").await?;
    workload.kubectl(&["delete", "localmachinetemplate", "demo-md-0"], "").await?;
    roll_to("good", json!({})).await?;
    settled(&workload, 1, 2).await?;
    assert_eq!(record(&workload).await?.boots.len(), 5);
    Ok(())
}
