//! `slipctl why`. It reads API objects alone, and so works while the daemons do not.

mod advice;
mod chain;

use futures::future::try_join_all;
use serde_json::{Value, json};
use slipway_apiserver::explain;

pub use chain::{Cause, causes};

use self::advice::advice;
use crate::{
    Output,
    daemons::{self, Daemons},
    management::Management,
    table::age,
    tree::{Object, Tree},
};

const MOST_NAMES: usize = 5;

pub async fn run(management: &Management, cluster: &str, output: Output) -> anyhow::Result<String> {
    let (tree, down) = tokio::join!(Tree::read(management, cluster), daemons_down(management));
    let tree = tree?;
    let causes = causes(&tree);
    let advice = |cause| advice(cause, tree.cluster(), &management.flags);
    let warning = match down {
        Ok(down) if down.is_empty() => None,
        Ok(down) => Some(format!("Slipway is down: no replica of {} is ready", down.join(" or "))),
        Err(error) => Some(explain(error.as_ref())),
    };
    if let Output::Json = output {
        let causes: Value = causes.iter().map(|cause| object(cause, &advice(cause))).collect();
        let answer =
            json!({"settled": tree.is_settled(), "causes": causes, "daemonProblem": warning});
        return Ok(format!("{answer:#}"));
    }
    let warning = warning.map(|it| format!("{it}. What follows may be out of date."));
    let all_well = causes.is_empty().then(|| format!("Cluster {cluster} waits for nothing."));
    let paragraphs = warning.into_iter().chain(all_well);
    Ok(paragraphs
        .chain(causes.iter().map(|it| paragraph(it, &advice(it))))
        .collect::<Vec<_>>()
        .join("\n\n"))
}

async fn daemons_down(management: &Management) -> anyhow::Result<Vec<&'static str>> {
    let daemons = Daemons::find(management).await?;
    let are_up = try_join_all(daemons::ALL.map(|daemon| daemons.is_up(daemon))).await?;
    Ok(daemons::ALL
        .into_iter()
        .zip(are_up)
        .filter_map(|(it, is_up)| (!is_up).then_some(it))
        .collect())
}

fn object(cause: &Cause, advice: &str) -> Value {
    let titles = |objects: &[&Object]| objects.iter().map(|it| it.title()).collect::<Value>();
    json!({
        "kind": cause.object.kind,
        "name": cause.object.metadata.name,
        "reason": cause.obstacle.reason,
        "message": cause.obstacle.message,
        "since": cause.obstacle.since,
        "advice": advice,
        "holdsUp": titles(&cause.holds_up),
        "alike": titles(&cause.alike),
    })
}

fn paragraph(cause: &Cause, advice: &str) -> String {
    let line = |lead, objects: &[&Object]| {
        let mut names: Vec<_> = objects.iter().take(MOST_NAMES).map(|it| it.title()).collect();
        names.extend(
            (objects.len() > MOST_NAMES)
                .then(|| format!("and {} more", objects.len() - MOST_NAMES)),
        );
        if names.is_empty() { String::new() } else { format!("\n  {lead} {}", names.join(", ")) }
    };
    format!(
        "{}{}{}{}\n  What to do: {advice}",
        cause.sentence(),
        cause.obstacle.since.map(|since| format!(" (for {})", age(since))).unwrap_or_default(),
        line("Likewise:  ", &cause.alike),
        line("Holds up:  ", &cause.holds_up),
    )
}
