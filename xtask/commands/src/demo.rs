//! From nothing to a cluster, and back.

use std::{collections::BTreeSet, path::Path, time::Instant};

use anyhow::{Context, ensure};
use cloud::Client;
use hosts::{Backend, Footprint};
use serde_json::Value;
use slipway_api::Cluster;
use testbed::{DAEMONS, Guard, Options, Plane, Workload, eventually};

use crate::{
    interrupt::{Interrupted, interruptible},
    progress::Progress,
};

const NODES: usize = 4;
const MEMBERS: usize = 3;
const BUILD_SECONDS: u64 = 900;

pub async fn demo(state: &Path, options: Options, keep: bool) -> anyhow::Result<()> {
    ensure!(
        !Plane::exists(state),
        "a plane is up already: first run `cargo xtask down --state {}`",
        state.display()
    );
    let (guard, start) = (Guard::post(state)?, Instant::now());
    let outcome = interruptible(run(state, options, keep, start)).await;
    match outcome {
        Ok(()) if keep => Ok(guard.dismiss()?),
        Ok(()) => guard.finish().inspect(|()| heading(start, "Done: nothing is left")),
        Err(error) => {
            if !error.is::<Interrupted>() {
                Plane::save_logs(state);
            }
            eprintln!("Cleaning up");
            guard.finish().and(Err(error))
        }
    }
}

fn heading(start: Instant, text: &str) {
    println!("\n[{:5.1}s] == {text}", start.elapsed().as_secs_f32());
}

async fn run(state: &Path, options: Options, keep: bool, start: Instant) -> anyhow::Result<()> {
    heading(start, "Starting the API server, Jaeger, the four daemons and the local provider");
    let plane = Plane::up(state, options).await?;
    let workload = Workload::new(&plane, "default").await?;
    let writes = plane.writes().await?;

    let tenant = match plane.cloud() {
        Some(cloud) => Some(cloud.log_in(cloud::DEMO).await?),
        None => None,
    };
    let (file, manifest) = manifest(tenant.as_ref()).await?;
    let resources = inventory(tenant.as_ref()).await?;
    heading(start, &format!("kubectl apply -f {file}"));
    print!("{}", workload.kubectl(&["apply", "--filename=-"], &manifest).await?);

    heading(start, "Building the cluster");
    let mut progress = Progress::new(start);
    let built = eventually(BUILD_SECONDS, async || match progress.show(&workload).await {
        Ok(()) => workload.complete().await.map(Ok),
        Err(failure) => Ok(Err(failure)),
    });
    let cluster = built.await??;
    progress.show(&workload).await?;
    let now = plane.writes().await?;
    let writes = now.objects + now.reviews - writes.objects - writes.reviews;
    println!(
        "It took {writes} writes to the management API, which is {:.1} per Machine.",
        writes / NODES as f64
    );
    show(&workload, &cluster, start).await?;
    let made: Vec<_> = inventory(tenant.as_ref()).await?.difference(&resources).cloned().collect();
    if tenant.is_some() {
        heading(start, "What the cloud has now");
        let shown = made.iter().filter(|line| !line.starts_with("security-group-rules"));
        shown.for_each(|line| println!("{line:.110}"));
    }
    if keep {
        look_around(&plane);
        return Ok(());
    }

    let target = if tenant.is_some() { format!("-f {file}") } else { "cluster demo".into() };
    heading(start, &format!("kubectl delete {target}"));
    let in_use = plane.backend().footprint().await?;
    ensure!(
        in_use.values().all(|&count| count > 0),
        "the check for leaks is blind to something: {in_use:?}"
    );
    println!("before: {} objects, {}", workload.objects().await?.len(), counts(&in_use));
    if tenant.is_some() {
        // The credentials belong to no Cluster.
        let delete = ["delete", "--filename=-", "--wait=false", "--ignore-not-found"];
        workload.kubectl(&delete, &manifest).await?;
    } else {
        workload.delete().await?;
    }
    workload.only(&[]).await?;
    let is_empty = async || {
        let left = plane.backend().footprint().await?;
        ensure!(left.values().all(|&count| count == 0), "the cluster has left {}", counts(&left));
        Ok(left)
    };
    // The hypervisor learns by polling that a server has gone.
    let left = if tenant.is_some() { eventually(30, is_empty).await? } else { is_empty().await? };
    println!("after:  {} objects, {}", workload.objects().await?.len(), counts(&left));
    ensure!(inventory(tenant.as_ref()).await? == resources, "the cloud is not as it was");
    let id = cluster.endpoint().filter(|_| tenant.is_some()).unwrap_or(workload.id());
    let inits = plane.backend().record(&id).await?.inits;
    ensure!(inits.len() == 1, "kubeadm init ran on {inits:?}");
    Ok(())
}

/// Returns the manifest's name and its text. Upstream's is used where it is at hand.
async fn manifest(tenant: Option<&Client>) -> anyhow::Result<(&'static str, String)> {
    Ok(match (tenant, testbed::upstream_files()) {
        (None, _) => ("deploy/examples/local.yaml", Workload::example()?),
        (Some(_), None) => ("deploy/examples/openstack.yaml", Workload::openstack_example()?),
        (Some(tenant), Some(_)) => {
            let file = "cluster-template.yaml";
            (file, testbed::upstream_template(file, tenant, MEMBERS as u32).await?)
        }
    })
}

async fn inventory(tenant: Option<&Client>) -> anyhow::Result<BTreeSet<String>> {
    match tenant {
        Some(tenant) => tenant.inventory().await,
        None => Ok(BTreeSet::new()),
    }
}

async fn show(workload: &Workload, cluster: &Cluster, start: Instant) -> anyhow::Result<()> {
    heading(start, "kubectl get nodes, with the Secret demo-kubeconfig");
    let kubeconfig = format!("--kubeconfig={}", workload.kubeconfig().await?.display());
    print!("{}", workload.plane.kubectl(&[&kubeconfig, "get", "nodes"], "").await?);
    let ready = workload.ready_nodes().await?.len();
    ensure!(ready == NODES, "{ready} Nodes are Ready instead of {NODES}");

    heading(start, "slipctl etcd members demo");
    let healthy = async || {
        let answer: Value = serde_json::from_str(&workload.etcd_members("json").await?)?;
        let members = answer["members"].as_array().context("no members")?;
        ensure!(
            members.len() == MEMBERS && members.iter().all(|member| member["healthy"] == true),
            "etcd: {answer:#}"
        );
        Ok(())
    };
    eventually(60, healthy).await?;
    print!("{}", workload.etcd_members("table").await?);

    heading(start, "The cluster's trace in Jaeger");
    let complete = async || {
        let trace = workload.plane.trace(cluster).await?;
        let missing = DAEMONS.iter().find(|&&daemon| !trace.spans.contains_key(daemon));
        missing
            .map_or(Ok(trace), |daemon| Err(anyhow::anyhow!("the trace has no span of {daemon}")))
    };
    let trace = eventually(30, complete).await?;
    println!("{}/trace/{}", workload.plane.jaeger_url(), trace.id);
    for (service, spans) in &trace.spans {
        let names: Vec<_> = spans
            .keys()
            .map(|name| name.split_once("Service/").map_or(&**name, |(_, method)| method))
            .collect();
        let more = if names.len() > 4 { ", ..." } else { "" };
        println!(
            "{service:19} {:3} spans: {}{more}",
            spans.values().sum::<usize>(),
            names[..names.len().min(4)].join(", ")
        );
    }
    Ok(())
}

fn counts(footprint: &Footprint) -> String {
    footprint.iter().map(|(kind, count)| format!("{count} {kind}")).collect::<Vec<_>>().join(", ")
}

fn look_around(plane: &Plane) {
    let state = plane.state.display();
    println!(
        "
The cluster is still running. To look around:

    source {state}/env
    kubectl get cluster-api
    kubectl --kubeconfig {state}/config/default-demo.kubeconfig get pods -A
    slipctl status demo
    slipctl etcd members demo

Jaeger is at {}, and the logs are in {state}/logs. To end it all:

    cargo xtask down --state {state}",
        plane.jaeger_url()
    );
}
