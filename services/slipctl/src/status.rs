//! `slipctl status`.

use serde_json::{Value, json};
use slipway_api::{conditions::AVAILABLE, names::annotation};

use crate::{
    Output,
    management::Management,
    table::{age, table},
    tree::{self, Node, Object, Tree},
};

const MESSAGE_WIDTH: usize = 100;

pub async fn fleet(
    management: &Management,
    everywhere: bool,
    output: Output,
) -> anyhow::Result<String> {
    let namespace = Some(&*management.namespace).filter(|_| !everywhere);
    let clusters = tree::clusters(&management.kube, namespace).await?;
    let row = |cluster: &Object| {
        [
            cluster.metadata.namespace.clone(),
            cluster.metadata.name.clone(),
            cluster.status["phase"].as_str().unwrap_or_default().into(),
            cluster.availability().unwrap_or_default().into(),
            tally(cluster, "controlPlane"),
            tally(cluster, "workers"),
            age(cluster.metadata.creation_timestamp),
            cluster.obstacle().map(|it| shorten(&it.message)).unwrap_or_default(),
        ]
    };
    let header =
        ["NAMESPACE", "NAME", "PHASE", "AVAILABLE", "CONTROL PLANE", "WORKERS", "AGE", "WAITING"];
    Ok(match (output, namespace) {
        (Output::Json, _) => {
            format!("{:#}", json!({"clusters": clusters.iter().map(summary).collect::<Value>()}))
        }
        (_, Some(namespace)) if clusters.is_empty() => {
            format!("The namespace {namespace} has no clusters. -A lists those of all.")
        }
        _ => table(header, clusters.iter().map(row)),
    })
}

pub async fn cluster(
    management: &Management,
    name: &str,
    output: Output,
) -> anyhow::Result<String> {
    let tree = Tree::read(management, name).await?;
    let row = |(index, Node { object, obstacle, .. }): (usize, &Node)| {
        let desired = object.spec["replicas"].as_i64();
        let available = object.status["availableReplicas"].as_i64().unwrap_or(0);
        [
            format!("{}{}/{}", branches(&tree, index), object.kind, object.metadata.name),
            object.availability().unwrap_or_default().into(),
            desired.map(|desired| format!("{available}/{desired}")).unwrap_or_default(),
            object.version().unwrap_or_default().into(),
            age(object.metadata.creation_timestamp),
            obstacle.as_ref().map(|it| shorten(&it.message)).unwrap_or_default(),
        ]
    };
    let header = ["NAME", "AVAILABLE", "MACHINES", "VERSION", "AGE", "WAITING"];
    Ok(match output {
        Output::Json => {
            let mut answer = summary(tree.cluster());
            answer["children"] = children(&tree, 0);
            format!("{answer:#}")
        }
        Output::Table => {
            let trace = trace(tree.cluster()).map(|id| format!("\n\nIts latest trace is {id}."));
            table(header, tree.0.iter().enumerate().map(row)) + &trace.unwrap_or_default()
        }
    })
}

/// How many Machines of the `controlPlane` or the `workers` are available, of how many.
pub fn tally(cluster: &Object, role: &str) -> String {
    let count = |key| cluster.status[role][key].as_i64().unwrap_or(0);
    format!("{}/{}", count("availableReplicas"), count("desiredReplicas"))
}

pub fn summary(cluster: &Object) -> Value {
    json!({
        "namespace": cluster.metadata.namespace,
        "name": cluster.metadata.name,
        "phase": cluster.status["phase"],
        "available": cluster.holds(AVAILABLE),
        "controlPlane": cluster.status["controlPlane"],
        "workers": cluster.status["workers"],
        "waiting": cluster.obstacle(),
        "trace": trace(cluster),
    })
}

fn children(tree: &Tree, parent: usize) -> Value {
    let child = |&index: &usize| {
        let Node { object, obstacle, .. } = &tree.0[index];
        json!({
            "kind": object.kind,
            "name": object.metadata.name,
            "available": object.availability().map(|status| status == "True"),
            "version": object.version(),
            "waiting": obstacle,
            "children": children(tree, index),
        })
    };
    tree.0[parent].children.iter().map(child).collect()
}

fn trace(cluster: &Object) -> Option<&str> {
    slipway_trace::id(cluster.metadata.annotations[annotation::TRACE].as_str()?)
}

fn branches(tree: &Tree, mut index: usize) -> String {
    let mut parts = Vec::new();
    while let Some(parent) = tree.0[index].parent {
        parts.push(match (parts.is_empty(), tree.0[parent].children.last() == Some(&index)) {
            (true, true) => "└─",
            (true, false) => "├─",
            (false, true) => "  ",
            (false, false) => "│ ",
        });
        index = parent;
    }
    parts.into_iter().rev().collect()
}

fn shorten(message: &str) -> String {
    let more = if message.chars().count() > MESSAGE_WIDTH { "…" } else { "" };
    format!("{message:.MESSAGE_WIDTH$}{more}")
}
