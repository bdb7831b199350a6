//! The cloud-config that turns a host into a Node.

use serde_json::{Value, json};
use slipway_api::{Cluster, Machine, bootstrap::KubeadmConfigSpec, secret::Purpose};

use crate::{pki::KeyPair, yaml};

/// Written on the host when kubeadm has succeeded. Providers look for it.
pub const SUCCESS_FILE: &str = "/run/cluster-api/bootstrap-success.complete";

/// All that one Machine's bootstrap data is made from.
pub struct Bootstrap<'a> {
    pub cluster: &'a Cluster,
    pub machine: &'a Machine,
    pub spec: &'a KubeadmConfigSpec,
    /// The cluster's shared keys. Only a control-plane Machine is given them.
    pub keys: &'a [(Purpose, KeyPair)],
}

impl Bootstrap<'_> {
    /// Data that founds a new cluster.
    pub fn init(&self) -> String {
        self.cloud_config("init", "/run/kubeadm/kubeadm.yaml", &self.init_configuration())
    }

    /// Data that joins the cluster named by the spec's `discovery`.
    pub fn join(&self) -> String {
        let path = "/run/kubeadm/kubeadm-join-config.yaml";
        self.cloud_config("join", path, &self.join_configuration())
    }

    fn cloud_config(&self, verb: &str, path: &str, configuration: &str) -> String {
        let spec = self.spec;
        let mut files = if self.machine.is_control_plane() { self.key_files() } else { Vec::new() };
        files.extend(spec.files.iter().map(|file| {
            let mut file = json!(file);
            file["content"] = file["content"].as_str().unwrap_or_default().into();
            file
        }));
        files.push(file(path, "0640", configuration));
        files.push(file("/run/cluster-api/placeholder", "0640", "Makes this folder exist.\n"));

        let verbosity = spec.verbosity.map(|level| format!(" --v {level}")).unwrap_or_default();
        let kubeadm =
            format!("kubeadm {verb} --config {path}{verbosity} && echo success > {SUCCESS_FILE}");
        let commands =
            [&spec.pre_kubeadm_commands, &[kubeadm][..], &spec.post_kubeadm_commands].concat();
        let body = yaml::document(&json!({
            "write_files": files,
            "bootcmd": (!spec.boot_commands.is_empty()).then_some(&spec.boot_commands),
            "runcmd": commands,
        }));
        format!("## template: jinja\n#cloud-config\n{body}")
    }

    fn key_files(&self) -> Vec<Value> {
        let configured =
            self.spec.cluster_configuration.as_ref().and_then(|c| c.certificates_dir.as_deref());
        let folder = configured.unwrap_or("/etc/kubernetes/pki");
        let files = |(purpose, pair): &(Purpose, KeyPair)| {
            let (stem, public) = match purpose {
                Purpose::Etcd => ("etcd/ca", "crt"),
                Purpose::Proxy => ("front-proxy-ca", "crt"),
                Purpose::Sa => ("sa", "pub"),
                Purpose::Ca | Purpose::Kubeconfig => ("ca", "crt"),
            };
            [
                file(&format!("{folder}/{stem}.{public}"), "0640", &pair.certificate),
                file(&format!("{folder}/{stem}.key"), "0600", &pair.key),
            ]
        };
        self.keys.iter().flat_map(files).collect()
    }
}

fn file(path: &str, permissions: &str, content: &str) -> Value {
    json!({"path": path, "owner": "root:root", "permissions": permissions, "content": content})
}

#[cfg(test)]
mod tests {
    use slipway_api::names::label;

    use super::*;

    fn render(control_plane: bool, spec: Value, data: fn(&Bootstrap) -> String) -> Value {
        let cluster = serde_json::from_value(json!({"metadata": {"name": "demo"}, "spec": {
            "controlPlaneEndpoint": {"host": "fd00::1", "port": 443},
            "clusterNetwork": {
                "apiServerPort": 8443,
                "pods": {"cidrBlocks": ["10.1.0.0/16", "fd01::/48"]},
            },
        }}));
        let mut machine = Machine::default();
        machine.spec.version = Some("1.34.3".into());
        machine.metadata.labels =
            control_plane.then(|| [(label::CONTROL_PLANE.into(), String::new())].into());
        let pair = KeyPair { certificate: "public".into(), key: "private".into() };
        let bootstrap = Bootstrap {
            cluster: &cluster.unwrap(),
            machine: &machine,
            spec: &serde_json::from_value(spec).unwrap(),
            keys: &Purpose::KEY_PAIRS.map(|purpose| (purpose, pair.clone())),
        };
        serde_saphyr::from_str(&data(&bootstrap)).unwrap()
    }

    fn kubeadm_documents(cloud_config: &Value) -> Vec<Value> {
        let files = cloud_config["write_files"].as_array().unwrap();
        let file =
            files.iter().find(|file| file["path"].as_str().unwrap().starts_with("/run/kubeadm/"));
        serde_saphyr::from_multiple(file.unwrap()["content"].as_str().unwrap()).unwrap()
    }

    #[test]
    fn init_takes_its_network_and_version_from_the_cluster_and_machine() {
        let documents = kubeadm_documents(&render(true, json!({}), |data| data.init()));
        assert_eq!(documents[0]["controlPlaneEndpoint"], "[fd00::1]:443");
        assert_eq!(documents[0]["kubernetesVersion"], "v1.34.3");
        assert_eq!(documents[0]["networking"], json!({"podSubnet": "10.1.0.0/16,fd01::/48"}));
        assert_eq!(documents[1]["localAPIEndpoint"]["bindPort"], 8443);
    }

    #[test]
    fn a_worker_gets_no_key_and_cannot_join_the_control_plane() {
        let data =
            render(false, json!({"joinConfiguration": {"controlPlane": {}}}), |data| data.join());
        assert!(!data.to_string().contains("private"));
        let join = &kubeadm_documents(&data)[0];
        assert_eq!(join.get("controlPlane"), None);
        assert_eq!(
            join["nodeRegistration"]["taints"][0]["key"],
            "node.cluster.x-k8s.io/uninitialized"
        );
    }

    #[test]
    fn an_empty_list_of_taints_is_not_the_same_as_none() {
        let spec = json!({"joinConfiguration": {"nodeRegistration": {"taints": []}}});
        let join = &kubeadm_documents(&render(true, spec, |data| data.join()))[0];
        assert_eq!(join["nodeRegistration"]["taints"], json!([]));
    }

    #[test]
    fn the_users_commands_surround_kubeadm() {
        let spec =
            json!({"preKubeadmCommands": ["- a: b"], "postKubeadmCommands": ["z"], "verbosity": 5});
        let kubeadm = format!(
            "kubeadm init --config /run/kubeadm/kubeadm.yaml --v 5 && echo success > {SUCCESS_FILE}"
        );
        assert_eq!(
            render(true, spec, |data| data.init())["runcmd"],
            json!(["- a: b", kubeadm, "z"])
        );
    }
}
