//! The forms in which a client may ask for objects.

use serde_json::{Value, json};

use super::kinds::Kind;

#[derive(Clone, Copy)]
pub enum View {
    Whole,
    Metadata,
    /// What kubectl prints.
    Table,
}

impl View {
    pub fn accepted(header: &str) -> Self {
        match () {
            () if header.contains("as=PartialObjectMetadata") => Self::Metadata,
            () if header.contains("as=Table") => Self::Table,
            () => Self::Whole,
        }
    }

    pub fn one(self, object: Value) -> Value {
        match self {
            Self::Metadata => {
                json!({
                    "kind": "PartialObjectMetadata",
                    "apiVersion": "meta.k8s.io/v1",
                    "metadata": object["metadata"],
                })
            }
            Self::Whole | Self::Table => object,
        }
    }

    pub fn list(self, kind: &Kind, version: u64, objects: Vec<Value>) -> Value {
        let metadata = json!({"resourceVersion": version.to_string()});
        let (list, api_version) = match self {
            Self::Table if kind.plural == "nodes" => return node_table(metadata, &objects),
            Self::Metadata => ("PartialObjectMetadataList".into(), "meta.k8s.io/v1"),
            Self::Whole | Self::Table => (format!("{}List", kind.kind), kind.api_version),
        };
        let items: Vec<_> = objects.into_iter().map(|object| self.one(object)).collect();
        json!({"kind": list, "apiVersion": api_version, "metadata": metadata, "items": items})
    }
}

fn node_table(metadata: Value, nodes: &[Value]) -> Value {
    let row = |node: &Value| {
        let ready = node["status"]["conditions"][0]["status"] == "True";
        let control_plane =
            node["metadata"]["labels"].get("node-role.kubernetes.io/control-plane").is_some();
        let cells = json!([
            node["metadata"]["name"],
            if ready { "Ready" } else { "NotReady" },
            if control_plane { "control-plane" } else { "<none>" },
            node["status"]["nodeInfo"]["kubeletVersion"],
        ]);
        json!({"cells": cells, "object": View::Metadata.one(node.clone())})
    };
    let columns =
        ["Name", "Status", "Roles", "Version"].map(|name| json!({"name": name, "type": "string"}));
    let rows: Vec<_> = nodes.iter().map(row).collect();
    json!({
        "kind": "Table",
        "apiVersion": "meta.k8s.io/v1",
        "metadata": metadata,
        "columnDefinitions": columns,
        "rows": rows,
    })
}

pub fn version(version: &str) -> Value {
    let mut parts = version.trim_start_matches('v').split('.');
    json!({
        "major": parts.next(),
        "minor": parts.next(),
        "gitVersion": version,
        "platform": "linux/amd64",
    })
}
