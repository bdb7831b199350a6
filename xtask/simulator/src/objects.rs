//! The objects that kubeadm and the kubelet create.

use std::net::Ipv4Addr;

use serde_json::{Value, json};

use crate::api::store::Key;

pub const SYSTEM: &str = "kube-system";
const STATIC_PODS: [&str; 4] =
    ["etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"];
const ROLE: &str = "node-role.kubernetes.io/control-plane";

pub fn founding(configuration: &Value, version: &str) -> Vec<(Key, Value)> {
    let add_on = |app: &str, name: &str, tag: &str| {
        let labels = json!({"k8s-app": app});
        let pod = json!({
            "metadata": {"labels": labels},
            "spec": {"containers": [{"name": name, "image": format!("localhost/{name}:{tag}")}]},
        });
        json!({
            "metadata": {"labels": labels},
            "spec": {"selector": {"matchLabels": labels}, "template": pod},
        })
    };
    let namespace =
        |name| (Key::new("namespaces", "", name), json!({"status": {"phase": "Active"}}));
    vec![
        namespace("default"),
        namespace(SYSTEM),
        (
            Key::new("configmaps", SYSTEM, "kubeadm-config"),
            json!({"data": {"ClusterConfiguration": configuration.to_string()}}),
        ),
        (
            Key::new("configmaps", SYSTEM, "coredns"),
            json!({"data": {"Corefile": ".:53 {\n    errors\n}\n"}}),
        ),
        (Key::new("daemonsets", SYSTEM, "kube-proxy"), add_on("kube-proxy", "kube-proxy", version)),
        (Key::new("deployments", SYSTEM, "coredns"), add_on("kube-dns", "coredns", "v1.12.1")),
    ]
}

pub fn node_ready(ready: bool) -> Value {
    let (status, reason, message) = match ready {
        true => ("True", "KubeletReady", "kubelet is posting ready status"),
        false => ("False", "KubeletNotReady", "container runtime network not ready"),
    };
    json!({"type": "Ready", "status": status, "reason": reason, "message": message})
}

pub struct Node {
    pub name: String,
    pub provider_id: String,
    pub address: Ipv4Addr,
    pub control_plane: bool,
    /// Without any, a control-plane Node gets the usual one.
    pub taints: Option<Value>,
}

impl Node {
    pub fn key(&self) -> Key {
        Key::new("nodes", "", &self.name)
    }

    pub fn object(&self, version: &str, ready: bool) -> Value {
        let mut node = json!({
            "metadata": {"labels": {"kubernetes.io/hostname": self.name}},
            "spec": {"providerID": self.provider_id},
            "status": {
                "conditions": [node_ready(ready)],
                "addresses": [
                    {"type": "InternalIP", "address": self.address},
                    {"type": "Hostname", "address": self.name},
                ],
                "nodeInfo": {
                    "architecture": "amd64",
                    "operatingSystem": "linux",
                    "osImage": "simulated",
                    "kubeletVersion": version,
                    "bootID": "",
                    "containerRuntimeVersion": "",
                    "kernelVersion": "",
                    "kubeProxyVersion": "",
                    "machineID": "",
                    "systemUUID": "",
                },
            },
        });
        if self.control_plane {
            node["metadata"]["labels"][ROLE] = json!("");
            node["spec"]["taints"] = json!([{"key": ROLE, "effect": "NoSchedule"}]);
        }
        if let Some(taints) = &self.taints {
            node["spec"]["taints"] = taints.clone();
        }
        node
    }

    /// kube-proxy, and the control plane's mirror Pods.
    pub fn pods(&self) -> impl Iterator<Item = (Key, Value)> {
        let mirror = |component| {
            let labels = json!({"component": component, "tier": "control-plane"});
            self.pod(
                component,
                json!({
                    "labels": labels,
                    "annotations": {"kubernetes.io/config.mirror": "simulated"},
                }),
            )
        };
        let owner = json!({
            "apiVersion": "apps/v1",
            "kind": "DaemonSet",
            "name": "kube-proxy",
            "uid": "",
            "controller": true,
        });
        let proxy = self.pod(
            "kube-proxy",
            json!({"labels": {"k8s-app": "kube-proxy"}, "ownerReferences": [owner]}),
        );
        STATIC_PODS.into_iter().filter(|_| self.control_plane).map(mirror).chain([proxy])
    }

    fn pod(&self, name: &str, metadata: Value) -> (Key, Value) {
        let pod = json!({
            "metadata": metadata,
            "spec": {
                "nodeName": self.name,
                "containers": [{"name": name, "image": format!("localhost/{name}")}],
            },
            "status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]},
        });
        (Key::new("pods", SYSTEM, &format!("{name}-{}", self.name)), pod)
    }
}
