//! From nothing to a cluster, and back.

use std::{path::Path, time::Instant};

use anyhow::{Context, ensure};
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

    heading(start, "kubectl apply -f deploy/examples/local.yaml");
    print!("{}", workload.kubectl(&["apply", "--filename=-"], &Workload::example()?).await?);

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
    if keep {
        look_around(&plane);
        return Ok(());
    }

    heading(start, "kubectl delete cluster demo");
    let in_use = plane.backend().footprint().await?;
    ensure!(
        in_use.values().all(|&count| count > 0),
        "the check for leaks is blind to something: {in_use:?}"
    );
    println!("before: {} objects, {}", workload.objects().await?.len(), counts(&in_use));
    workload.delete().await?;
    workload.only(&[]).await?;
    let left = plane.backend().footprint().await?;
    println!("after:  {} objects, {}", workload.objects().await?.len(), counts(&left));
    ensure!(left.values().all(|&count| count == 0), "the cluster has left something behind");
    let inits = plane.backend().record(&workload.id()).await?.inits;
    ensure!(inits.len() == 1, "kubeadm init ran on {inits:?}");
    Ok(())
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
    println!("{}", trace.url);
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
    slipctl etcd members demo

Jaeger is at {}, and the logs are in {state}/logs. To end it all:

    cargo xtask down --state {state}",
        plane.jaeger_url()
    );
}
