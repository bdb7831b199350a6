use std::{collections::HashMap, sync::Arc, time::SystemTime};

use serde_json::{Value, json};
use slipway_api::{
    Machine,
    kubeadm::{ClusterConfiguration, KeyAlgorithm},
    names::label,
    secret::{self, Purpose},
};

use crate::{Bootstrap, Error, SUCCESS_FILE, pki::KeyPair};

type Data = fn(&Bootstrap) -> Result<String, Error>;

fn attempt(version: &str, control_plane: bool, spec: Value, data: Data) -> Result<Value, String> {
    let cluster = serde_json::from_value(json!({"metadata": {"name": "demo"}, "spec": {
        "controlPlaneEndpoint": {"host": "fd00::1", "port": 443},
        "clusterNetwork": {
            "apiServerPort": 8443,
            "pods": {"cidrBlocks": ["10.1.0.0/16", "fd01::/48"]},
        },
    }}));
    let mut machine = Machine::default();
    machine.spec.version = Some(version.into());
    machine.metadata.labels =
        control_plane.then(|| [(label::CONTROL_PLANE.into(), String::new())].into());
    let quick = ClusterConfiguration {
        encryption_algorithm: Some(KeyAlgorithm::EcdsaP256),
        ..ClusterConfiguration::default()
    };
    let generated = |purpose: Purpose| {
        let pair = KeyPair::generate(purpose, &quick, SystemTime::now()).unwrap();
        (purpose.name("demo"), Arc::new(pair.into_secret()))
    };
    let mut secrets = HashMap::from(Purpose::KEY_PAIRS.map(generated));
    secrets.insert("mine".into(), secret::holding([("hash", "$6$x\n".into())]).into());
    let bootstrap = Bootstrap {
        cluster: &cluster.unwrap(),
        machine: &machine,
        spec: &serde_json::from_value(spec).unwrap(),
        secrets: &secrets,
        control_plane_version: None,
    };
    Ok(serde_saphyr::from_str(&data(&bootstrap).map_err(|error| error.to_string())?).unwrap())
}

fn render(control_plane: bool, spec: Value, data: Data) -> Value {
    attempt("1.34.3", control_plane, spec, data).unwrap()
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
    assert!(!data.to_string().contains("PRIVATE"));
    let join = &kubeadm_documents(&data)[0];
    assert_eq!(join.get("controlPlane"), None);
    assert_eq!(join["nodeRegistration"]["taints"][0]["key"], "node.cluster.x-k8s.io/uninitialized");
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
    assert_eq!(render(true, spec, |data| data.init())["runcmd"], json!(["- a: b", kubeadm, "z"]));
}

#[test]
fn a_password_comes_from_its_secret() {
    let user = json!({"name": "me", "passwdFrom": {"secret": {"name": "mine", "key": "hash"}}});
    let data = render(false, json!({"users": [user]}), |data| data.join());
    assert_eq!(data["users"], json!([{"name": "me", "passwd": "$6$x"}]));
}

#[test]
fn what_cannot_be_written_is_refused_by_name() {
    let twice = json!([{"name": "v", "value": "1"}, {"name": "v", "value": "2"}]);
    let source = json!({"secret": {"name": "mine", "key": "other"}});
    let etcd = json!({"endpoints": ["e"], "caFile": "a", "certFile": "b", "keyFile": "c"});
    for (version, spec, words) in [
        ("1.21.0", json!({}), "v1.22 or later"),
        ("1.34.3", json!({"format": "ignition"}), "not Ignition"),
        ("1.34.3", json!({"files": [{"path": "/a", "contentFrom": source}]}), "the key other"),
        (
            "1.34.3",
            json!({"clusterConfiguration": {"etcd": {"external": etcd}}}),
            "Secret demo-apiserver-etcd-client does not exist",
        ),
        (
            "1.30.0",
            json!({"clusterConfiguration": {"scheduler": {"extraArgs": twice}}}),
            "repeating v in scheduler.extraArgs needs Kubernetes v1.31",
        ),
        (
            "1.30.0",
            json!({"initConfiguration": {"timeouts": {"etcdAPICallSeconds": 1}}}),
            "timeouts.etcdAPICall needs",
        ),
    ] {
        let error = attempt(version, true, spec, |data| data.init()).unwrap_err();
        assert!(error.contains(words), "{error}");
    }
}

#[test]
fn an_upgrade_converts_kubeadm_config_and_keeps_what_init_settled() {
    let stored = "apiVersion: kubeadm.k8s.io/v1beta3\nkind: ClusterConfiguration\n\
        networking: {podSubnet: 10.1.0.0/16}\napiServer: {extraArgs: {old: a}}\n";
    let wanted = json!({"scheduler": {"extraArgs": [{"name": "v", "value": "2"}]}});
    let update = |stored: &str| {
        let wanted = serde_json::from_value(wanted.clone()).unwrap();
        crate::updated_cluster_configuration(stored, &wanted, "1.31.0").unwrap()
    };
    let updated = update(stored).unwrap();
    let expected = json!({
        "apiVersion": "kubeadm.k8s.io/v1beta4",
        "kind": "ClusterConfiguration",
        "kubernetesVersion": "v1.31.0",
        "networking": {"podSubnet": "10.1.0.0/16"},
        "scheduler": wanted["scheduler"],
    });
    assert_eq!(serde_saphyr::from_str::<Value>(&updated).unwrap(), expected);
    assert_eq!(update(&updated), None);
}
