//! `slipctl wait`.

use std::{pin::pin, time::Duration};

use futures::StreamExt;
use kube::{
    Api,
    api::PartialObjectMeta,
    runtime::{WatchStreamExt, watcher::watch_object},
};
use serde_json::json;
use slipway_api::{Cluster, conditions::AVAILABLE};
use slipway_apiserver::{explain, is_lasting};
use tokio::time::{Instant, sleep, timeout};

use crate::{
    Output,
    exit::{Exit, Failure},
    management::{self, Management},
    status::{summary, tally},
    tree::Tree,
    why,
};

/// The Cluster is watched, and the objects below it are read this often.
const PROGRESS_EVERY: Duration = Duration::from_secs(2);

#[derive(clap::Args)]
pub struct Arguments {
    #[arg(value_parser = management::name)]
    cluster: String,
    /// What to wait for
    #[arg(long = "for", value_name = "STATE", default_value = "available")]
    goal: Goal,
    /// When to give up
    #[arg(long, default_value = "30m", value_parser = humantime::parse_duration)]
    timeout: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
enum Goal {
    /// Its condition Available holds
    Available,
    /// Nothing is left to do: all Machines are there, available and up to date
    Settled,
    /// It is gone
    Deleted,
}

pub async fn run(
    management: &Management,
    arguments: Arguments,
    output: Output,
) -> anyhow::Result<String> {
    let Arguments { cluster, goal, timeout: patience } = arguments;
    let state = format!("{goal:?}").to_lowercase();
    let start = Instant::now();
    let last = match follow(management, &cluster, goal, patience).await? {
        Ok(last) => last,
        Err(TimedOut) => {
            let causes = why::run(management, &cluster, Output::Table).await;
            let causes = causes.unwrap_or_else(|error| explain(error.as_ref()));
            let patience = humantime::format_duration(patience);
            let text = format!("Cluster {cluster} is not {state} after {patience}.\n\n{causes}");
            return Err(Failure(Exit::TimedOut, text).into());
        }
    };
    Ok(match output {
        Output::Json => {
            format!("{:#}", last.map_or(json!({"name": cluster}), |tree| summary(tree.cluster())))
        }
        Output::Table => {
            format!("Cluster {cluster} is {state}, after {}s.", start.elapsed().as_secs())
        }
    })
}

struct TimedOut;

/// Prints each change on standard error. It looks at least once, and outlasts an outage.
async fn follow(
    management: &Management,
    name: &str,
    goal: Goal,
    patience: Duration,
) -> anyhow::Result<Result<Option<Tree>, TimedOut>> {
    let clusters = Api::<PartialObjectMeta<Cluster>>::namespaced(
        management.kube.clone(),
        &management.namespace,
    );
    let mut changes = pin!(watch_object(clusters, name).default_backoff());
    let (start, mut shown) = (Instant::now(), String::new());
    loop {
        let asked = Instant::now();
        let progress = match Tree::read(management, name).await {
            Ok(tree) if goal.is_met(&tree) => return Ok(Ok(Some(tree))),
            Ok(tree) => progress(&tree),
            Err(error) if goal == Goal::Deleted && is_gone(&error) => return Ok(Ok(None)),
            Err(error) if shown.is_empty() || is_lasting(error.as_ref()) => return Err(error),
            Err(error) => explain(error.as_ref()),
        };
        if progress != shown {
            eprintln!("{:4}s  {progress}", start.elapsed().as_secs());
            shown = progress;
        }
        let Some(left) = patience.checked_sub(start.elapsed()) else { return Ok(Err(TimedOut)) };
        // A large cluster is read for no more than a third of the time.
        sleep(left.min(asked.elapsed() * 2)).await;
        timeout(left.min(PROGRESS_EVERY), changes.next()).await.ok();
    }
}

impl Goal {
    fn is_met(self, tree: &Tree) -> bool {
        let cluster = tree.cluster();
        let is_available =
            cluster.holds(AVAILABLE) && cluster.metadata.deletion_timestamp.is_none();
        is_available && (self == Self::Available || self == Self::Settled && tree.is_settled())
    }
}

fn is_gone(error: &anyhow::Error) -> bool {
    // A kind that is not served gives a 404 too, which names no object.
    let Some(kube::Error::Api(status)) = error.downcast_ref() else { return false };
    status.is_not_found() && status.details.as_ref().is_some_and(|it| it.kind == "clusters")
}

fn progress(tree: &Tree) -> String {
    let [control_plane, workers] = ["controlPlane", "workers"].map(|it| tally(tree.cluster(), it));
    let cause = why::causes(tree).first().map(|it| format!("  {}", it.sentence()));
    format!("control plane {control_plane}, workers {workers}{}", cause.unwrap_or_default())
}
