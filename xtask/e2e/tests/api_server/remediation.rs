//! Replacing Machines that a MachineHealthCheck finds unhealthy.

use anyhow::{Context, Result, ensure};
use e2e::example::{
    Example, becomes, control_plane_machines, etcd_members, gone, health_check, machines, record,
    reports, set_faults, settled,
};
use kube::ResourceExt;
use local_provider::LocalMachine;
use serde_json::json;
use slipway_api::{Machine, names::annotation};
use testbed::{Workload, eventually};

use crate::workload;

async fn ask_for_remediation(workload: &Workload, machine: &Machine) -> Result<()> {
    mark(workload, machine).await?;
    gone(workload, machine).await
}

async fn mark(workload: &Workload, machine: &Machine) -> Result<()> {
    let mark = ["annotate", "machine", &machine.name_any(), "cluster.x-k8s.io/remediate-machine="];
    workload.kubectl(&mark, "").await.map(drop)
}

#[tokio::test]
async fn dead_machines_are_replaced_once_the_brake_allows_it() -> Result<()> {
    let workload = workload("dead").await;
    Example::sized(3, 1)?.with_faults("other-names").apply(&workload).await?;
    let machines = settled(&workload, 3, 1).await?;
    let brake = json!({"remediation": {"triggerIf": {"unhealthyLessThanOrEqualTo": 0}}});
    health_check(brake).apply(&workload).await?;
    let dead =
        [true, false].map(|role| machines.iter().find(|it| it.is_control_plane() == role).unwrap());
    for machine in dead {
        set_faults::<LocalMachine>(&workload, &machine.name_any(), "dead").await?;
    }
    reports(&workload, "mhc/all", "RemediationAllowed", "2 of 4 Machines are unhealthy").await?;
    for machine in dead {
        let name = format!("machine/{}", machine.name_any());
        reports(&workload, &name, "HealthCheckSucceeded", "its Node's condition Ready is Unknown")
            .await?;
    }
    assert_eq!(record(&workload).await?.boots.len(), 4);

    health_check(json!({})).apply(&workload).await?;
    for machine in dead {
        gone(&workload, machine).await?;
    }
    settled(&workload, 3, 1).await?;
    assert_eq!(record(&workload).await?.boots.len(), 6);
    Ok(())
}

#[tokio::test]
async fn the_learner_of_a_failed_join_goes_with_its_machine() -> Result<()> {
    let workload = workload("orphan-learner").await;
    Example::sized(1, 0)?.apply(&workload).await?;
    settled(&workload, 1, 0).await?;
    health_check(json!({})).apply(&workload).await?;
    let mut templates = Example::sized(1, 0)?.with_faults("failed-join");
    templates.0.retain(|document| document["kind"] == "LocalMachineTemplate");
    templates.apply(&workload).await?;
    workload.kubectl(&["scale", "--replicas=3", "kcp/demo-control-plane"], "").await?;
    let has_failed = async || {
        ensure!(
            etcd_members(&workload).await?.iter().any(|it| it["name"] == ""),
            "there is no learner"
        );
        control_plane_machines(&workload)
            .await?
            .into_iter()
            .find(|it| it.node_name().is_none())
            .context("no joiner")
    };
    let joiner = eventually(60, has_failed).await?;
    Example::sized(3, 0)?.apply(&workload).await?;
    ask_for_remediation(&workload, &joiner).await?;
    settled(&workload, 3, 0).await.map(drop)
}

#[tokio::test]
async fn a_founder_is_given_up_on_only_before_it_has_founded() -> Result<()> {
    let workload = workload("slow-founder").await;
    Example::sized(1, 0)?.with_faults("slow-boot=1h").apply(&workload).await?;
    health_check(json!({})).apply(&workload).await?;
    eventually(60, async || record(&workload).await?.inits.pop().context("nothing has booted"))
        .await?;
    Example::sized(1, 0)?.apply(&workload).await?;
    ask_for_remediation(&workload, &control_plane_machines(&workload).await?[0]).await?;
    let founder = settled(&workload, 1, 0).await?.remove(0);

    mark(&workload, &founder).await?;
    reports(&workload, "kcp/demo-control-plane", "Settled", "no other Machine serves the cluster")
        .await
}

#[tokio::test]
async fn a_control_plane_stops_replacing_a_replacement_at_max_retry() -> Result<()> {
    let workload = workload("max-retry").await;
    let limit = json!({"spec": {"remediation": {"maxRetry": 1}}});
    Example::sized(3, 0)?.with("KubeadmControlPlane", &limit).apply(&workload).await?;
    health_check(json!({})).apply(&workload).await?;
    let mut victim = settled(&workload, 3, 0).await?.remove(0);
    for _ in 0..2 {
        ask_for_remediation(&workload, &victim).await?;
        let mut all = settled(&workload, 3, 0).await?.into_iter();
        let replacement = all.find(|it| {
            let cause = it.annotations().get(annotation::REMEDIATION_FOR);
            cause.is_some_and(|cause| cause.contains(&victim.name_any()))
        });
        victim = replacement.context("no Machine is a replacement")?;
    }
    mark(&workload, &victim).await?;
    reports(&workload, "kcp/demo-control-plane", "Settled", "all that maxRetry allows").await?;
    assert_eq!(record(&workload).await?.boots.len(), 5);
    Ok(())
}

#[tokio::test]
async fn no_more_workers_go_at_once_than_max_in_flight_allows() -> Result<()> {
    let workload = workload("in-flight").await;
    let hook = format!("{}/test", annotation::PRE_DRAIN_HOOK);
    let template = json!({"metadata": {"annotations": {&hook: ""}}});
    let spec = json!({"spec": {"remediation": {"maxInFlight": 1}, "template": template}});
    Example::sized(1, 2)?.with("MachineDeployment", &spec).apply(&workload).await?;
    health_check(json!({})).apply(&workload).await?;
    let mut workers = settled(&workload, 1, 2).await?;
    workers.retain(|it| !it.is_control_plane());
    for worker in &workers {
        mark(&workload, worker).await?;
    }
    reports(&workload, "md/demo-md-0", "Settled", "maxInFlight allows no more").await?;
    for worker in &workers {
        let name = format!("machine/{}", worker.name_any());
        reports(&workload, &name, "Deleting", &hook).await?;
        let all = machines(&workload).await?;
        assert_eq!(all.iter().filter(|it| it.metadata.deletion_timestamp.is_some()).count(), 1);
        workload.kubectl(&["annotate", &name, &format!("{hook}-")], "").await?;
    }
    settled(&workload, 1, 2).await.map(drop)
}

#[tokio::test]
async fn an_external_request_stands_until_its_machine_is_well_again() -> Result<()> {
    let workload = workload("external").await;
    let group = "infrastructure.cluster.x-k8s.io";
    let crd = |kind: &str| {
        let plural = kind.to_lowercase() + "s";
        let schema = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
        json!({
            "apiVersion": "apiextensions.k8s.io/v1",
            "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("{plural}.{group}")},
            "spec": {
                "group": group,
                "scope": "Namespaced",
                "names": {"kind": kind, "plural": plural},
                "versions": [{
                    "name": "v1", "served": true, "storage": true,
                    "schema": {"openAPIV3Schema": schema},
                }],
            },
        })
    };
    Example::sized(1, 1)?.apply(&workload).await?;
    let worker = settled(&workload, 1, 1).await?.into_iter().find(|it| !it.is_control_plane());
    let name = worker.context("there is no worker")?.name_any();
    let version = format!("{group}/v1");
    let reference = json!({"apiVersion": version, "kind": "RebootTemplate", "name": "it"});
    let symptom = json!({"type": "Ready", "status": "False", "timeoutSeconds": 0});
    let checks = json!({"unhealthyNodeConditions": [symptom]});
    health_check(json!({"checks": checks, "remediation": {"templateRef": reference}}))
        .apply(&workload)
        .await?;
    for kind in ["Reboot", "RebootTemplate"] {
        workload.plane.apply(None, &crd(kind).to_string()).await?;
    }
    let template = Example(vec![json!({
        "apiVersion": version, "kind": "RebootTemplate", "metadata": {"name": "it"},
        "spec": {"template": {"spec": {"hard": true}}},
    })]);
    eventually(30, async || template.apply(&workload).await).await?;

    for (faults, expected) in [("not-ready", format!("{name} true")), ("", String::new())] {
        set_faults::<LocalMachine>(&workload, &name, faults).await?;
        let format = "-ojsonpath={range .items[*]}{.metadata.name} {.spec.hard}{end}";
        let requests = async || Ok(workload.kubectl(&["get", "reboots", format], "").await?.into());
        becomes(expected.into(), requests).await?;
    }
    settled(&workload, 1, 1).await?;
    assert_eq!(record(&workload).await?.boots.len(), 2);
    Ok(())
}
