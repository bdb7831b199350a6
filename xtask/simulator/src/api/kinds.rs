//! The kinds that are served, and discovery.

use serde_json::{Value, json};

pub struct Kind {
    pub api_version: &'static str,
    pub kind: &'static str,
    pub plural: &'static str,
    pub namespaced: bool,
}

const fn kind(
    api_version: &'static str,
    kind: &'static str,
    plural: &'static str,
    namespaced: bool,
) -> Kind {
    Kind { api_version, kind, plural, namespaced }
}

const RBAC: &str = "rbac.authorization.k8s.io/v1";
static KINDS: [Kind; 17] = [
    kind("v1", "ConfigMap", "configmaps", true),
    kind("v1", "Namespace", "namespaces", false),
    kind("v1", "Node", "nodes", false),
    kind("v1", "PersistentVolume", "persistentvolumes", false),
    kind("v1", "Pod", "pods", true),
    kind("v1", "Secret", "secrets", true),
    kind("v1", "Service", "services", true),
    kind("v1", "ServiceAccount", "serviceaccounts", true),
    kind("apps/v1", "DaemonSet", "daemonsets", true),
    kind("apps/v1", "Deployment", "deployments", true),
    kind("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets", true),
    kind(RBAC, "ClusterRole", "clusterroles", false),
    kind(RBAC, "ClusterRoleBinding", "clusterrolebindings", false),
    kind(RBAC, "Role", "roles", true),
    kind(RBAC, "RoleBinding", "rolebindings", true),
    kind("storage.k8s.io/v1", "CSIDriver", "csidrivers", false),
    kind("storage.k8s.io/v1", "VolumeAttachment", "volumeattachments", false),
];

pub fn by_plural(plural: &str) -> Option<&'static Kind> {
    KINDS.iter().find(|kind| kind.plural == plural)
}

pub fn groups() -> Value {
    let mut versions: Vec<_> = KINDS.iter().map(|kind| kind.api_version).collect();
    versions.dedup();
    let group = |api_version: &str| {
        let (name, version) = api_version.split_once('/')?;
        let version = json!({"groupVersion": api_version, "version": version});
        Some(json!({"name": name, "versions": [version], "preferredVersion": version}))
    };
    json!({
        "kind": "APIGroupList",
        "apiVersion": "v1",
        "groups": versions.into_iter().filter_map(group).collect::<Vec<_>>(),
    })
}

pub fn resources(api_version: &str) -> Option<Value> {
    let verbs = ["create", "delete", "get", "list", "patch", "update", "watch"];
    let resource = |kind: &Kind| {
        json!({
            "name": kind.plural,
            "singularName": kind.kind.to_lowercase(),
            "kind": kind.kind,
            "namespaced": kind.namespaced,
            "verbs": verbs,
        })
    };
    let mut resources: Vec<_> =
        KINDS.iter().filter(|kind| kind.api_version == api_version).map(resource).collect();
    if api_version == "v1" {
        resources.push(json!({
            "name": "pods/eviction",
            "singularName": "",
            "group": "policy",
            "version": "v1",
            "kind": "Eviction",
            "namespaced": true,
            "verbs": ["create"],
        }));
    }
    (!resources.is_empty()).then(|| {
        json!({
            "kind": "APIResourceList",
            "apiVersion": "v1",
            "groupVersion": api_version,
            "resources": resources,
        })
    })
}
