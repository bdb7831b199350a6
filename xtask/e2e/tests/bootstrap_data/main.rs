//! Bootstrap data, as the real cloud-init renders and checks it and the real kubeadm reads it.

use std::{collections::HashMap, fs, sync::Arc, time::SystemTime};

use anyhow::Result;
use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};
use slipway_api::{bootstrap::KubeadmConfigSpec, names::label, secret::Purpose};
use slipway_kubeadm::{Bootstrap, pki::KeyPair};
use tempfile::TempDir;
use tokio::process::Command;
use tools::{CloudInit, KUBECTL, KUBERNETES_NODE, KUBERNETES_NODE_1_30, Package, output};

const CURRENT: (&str, &Package) = ("v1.34.3", &KUBERNETES_NODE);
const OLD: (&str, &Package) = ("v1.30.3", &KUBERNETES_NODE_1_30);
const BINARY: &[u8] = b"\xff\x00\xfe";

#[derive(Clone, Copy, PartialEq)]
enum Role {
    Founder,
    ControlPlane,
    Worker,
}

fn every_field(changes: Value) -> Value {
    let mut spec = serde_saphyr::from_str(include_str!("every_field.yaml")).unwrap();
    json_patch::merge(&mut spec, &changes);
    spec
}

fn user_data(spec: &Value, version: &str, role: Role) -> Result<String> {
    let spec: KubeadmConfigSpec = serde_json::from_value(spec.clone())?;
    let cluster = serde_json::from_value(json!({"metadata": {"name": "demo"}, "spec": {
        "controlPlaneEndpoint": {"host": "api.example.com", "port": 6443},
        "clusterNetwork": {"serviceDomain": "inside", "pods": {"cidrBlocks": ["10.1.0.0/16"]}},
    }}))?;
    let mut machine = slipway_api::Machine::default();
    machine.spec.version = Some(version.into());
    machine.metadata.labels =
        (role != Role::Worker).then(|| [(label::CONTROL_PLANE.into(), String::new())].into());
    let settings = spec.cluster_configuration.clone().unwrap_or_default();
    let generated = |purpose: Purpose| {
        let pair = KeyPair::generate(purpose, &settings, SystemTime::now()).unwrap();
        (purpose.name("demo"), Arc::new(pair.into_secret()))
    };
    let mut secrets: HashMap<_, _> = spec.shared_keys().into_iter().map(generated).collect();
    let data =
        json!({"binary": BASE64_STANDARD.encode(BINARY), "hash": BASE64_STANDARD.encode("$6$x")});
    secrets.insert("mine".into(), serde_json::from_value(json!({"data": data}))?);
    let bootstrap = Bootstrap {
        cluster: &cluster,
        machine: &machine,
        spec: &spec,
        secrets: &secrets,
        control_plane_version: Some(version),
    };
    Ok(if role == Role::Founder { bootstrap.init()? } else { bootstrap.join()? })
}

/// The cloud-config as cloud-init has it on the host `node-1`, once its schema has accepted it.
async fn on_host(user_data: &str) -> Result<Value> {
    let (cloud_init, folder) = (CloudInit::fetch().await?, TempDir::new()?);
    let [template, facts, rendered] =
        ["template", "facts", "rendered"].map(|it| folder.path().join(it));
    fs::write(&template, user_data)?;
    let v1 = json!({"local_hostname": "node-1", "instance_id": "i-1"});
    fs::write(&facts, json!({"v1": v1, "ds": {"meta_data": {"hostname": "node-1"}}}).to_string())?;
    let mut render = cloud_init.command();
    render.args(["devel", "render", "--instance-data"]).args([&facts, &template]);
    fs::write(&rendered, output(&mut render).await?)?;
    output(cloud_init.command().args(["schema", "--config-file"]).arg(&rendered)).await?;
    let parse =
        "import sys, json, yaml; print(json.dumps(yaml.safe_load(open(sys.argv[1], 'rb'))))";
    Ok(serde_json::from_str(
        &output(cloud_init.python().args(["-c", parse]).arg(&rendered)).await?,
    )?)
}

fn file<'a>(config: &'a Value, path_prefix: &str) -> &'a str {
    let mut files = config["write_files"].as_array().unwrap().iter();
    let file = files.find(|file| file["path"].as_str().unwrap().starts_with(path_prefix));
    file.expect(path_prefix)["content"].as_str().unwrap()
}

/// Returns kubeadm's documents. It refuses a field that it does not know.
async fn validate(config: &Value, kubeadm: &Package) -> Result<Vec<Value>> {
    tools::fetch(&[kubeadm]).await?;
    let (text, saved) = (file(config, "/run/kubeadm/"), tempfile::NamedTempFile::new()?);
    fs::write(&saved, text)?;
    let mut validate = Command::new(kubeadm.program("kubeadm"));
    output(validate.args(["config", "validate", "--config"]).arg(saved.path())).await?;
    Ok(serde_saphyr::from_multiple(text)?)
}

#[tokio::test]
async fn every_field_is_accepted_for_each_role_and_each_kubeadm() -> Result<()> {
    let variable = json!({"extraEnvs": [{"name": "A", "value": "b"}]});
    let node = json!({
        "nodeRegistration": {"imagePullSerial": false},
        "timeouts": {
            "kubeletHealthCheckSeconds": 1,
            "kubernetesAPICallSeconds": 2,
            "etcdAPICallSeconds": 3,
            "discoverySeconds": 4,
        },
    });
    let newer = json!({"initConfiguration": node, "joinConfiguration": node, "clusterConfiguration": {
        "certificateValidityPeriodDays": 30,
        "apiServer": variable,
        "controllerManager": variable,
        "scheduler": variable,
        "etcd": {"local": variable},
    }});
    for ((version, kubeadm), spec) in [(CURRENT, every_field(newer)), (OLD, every_field(json!({})))]
    {
        for role in [Role::Founder, Role::ControlPlane, Role::Worker] {
            let config = on_host(&user_data(&spec, version, role)?).await?;
            let documents = validate(&config, kubeadm).await?;
            let own = documents.last().unwrap();
            assert_eq!(own["nodeRegistration"]["name"], "node-1");
            assert!(own.to_string().contains("openstack:///'i-1'"));
            let timeout = if role == Role::Founder { "\"400s\"" } else { "\"90s\"" };
            assert!(json!(documents).to_string().contains(timeout));
            assert_eq!(file(&config, "/etc/version"), version);
            assert_eq!(BASE64_STANDARD.decode(file(&config, "/etc/binary"))?, BINARY);
            assert_eq!(config["users"][0]["passwd"], "$6$x");
            assert_eq!(config["disk_setup"]["/dev/sdc"]["layout"], json!([30, [70, 82]]));
        }
    }
    Ok(())
}

#[tokio::test]
async fn an_external_etcd_gets_its_files_where_kubeadm_looks_for_them() -> Result<()> {
    let paths = json!({"caFile": "/e/ca", "certFile": "/e/crt", "keyFile": "/e/key"});
    let mut etcd = json!({"local": null, "external": paths});
    etcd["external"]["endpoints"] = json!(["https://etcd.example.com:2379"]);
    let spec = every_field(json!({"clusterConfiguration": {"etcd": etcd}}));
    for (version, kubeadm) in [CURRENT, OLD] {
        let config = on_host(&user_data(&spec, version, Role::Founder)?).await?;
        assert_eq!(validate(&config, kubeadm).await?[0]["etcd"]["external"], etcd["external"]);
        let pair = KeyPair {
            certificate: file(&config, "/e/crt").into(),
            key: file(&config, "/e/key").into(),
        };
        pair.check()?;
        assert!(
            file(&config, "/e/ca").contains("CERTIFICATE")
                && !config.to_string().contains("etcd/ca.key")
        );
    }
    Ok(())
}

#[tokio::test]
async fn a_discovery_kubeconfig_is_completed_and_written() -> Result<()> {
    let saved = tempfile::NamedTempFile::new()?;
    let exec = json!({"command": "login", "args": ["--now"], "env": [{"name": "A", "value": "b"}]});
    let given = json!({"kubeConfigPath": saved.path(), "kubeConfig": {"user": {"exec": exec}}});
    let discovery = json!({"bootstrapToken": null, "file": given});
    let spec = every_field(json!({"joinConfiguration": {"discovery": discovery}}));
    let config = on_host(&user_data(&spec, CURRENT.0, Role::Worker)?).await?;
    fs::write(&saved, file(&config, saved.path().to_str().unwrap()))?;
    validate(&config, CURRENT.1).await?;

    tools::fetch(&[&KUBECTL]).await?;
    let mut view = Command::new(KUBECTL.program("kubectl"));
    view.args(["config", "view", "--minify", "--output=json", "--kubeconfig"]).arg(saved.path());
    let seen: Value = serde_json::from_str(&output(&mut view).await?)?;
    let expected = json!({
        "server": "https://api.example.com:6443",
        "certificate-authority-data": "DATA+OMITTED",
    });
    assert_eq!(seen["clusters"][0]["cluster"], expected);
    assert_eq!(seen["users"][0]["user"]["exec"]["env"], exec["env"]);
    Ok(())
}

#[tokio::test]
async fn text_reaches_the_host_byte_for_byte_and_placeholders_are_filled_in() -> Result<()> {
    let plain = [
        "", "a", " ", "\n", "\t", "\r\n", "\"", "'", "\\", "- ", "--x", "#", ": ", "---", "é😀",
        "\u{85}", "no", "${#a[@]}", "{{.Id}}",
    ];
    let placeholders = [
        (r#"{{ ds.meta_data["hostname"] }}"#, "node-1"),
        ("{% raw %}{{ kept }}{% endraw %}x", "{{ kept }}x"),
    ];
    let pieces: Vec<_> = plain.map(|it| (it, it)).into_iter().chain(placeholders).collect();
    let longer = |(given, expected): (String, String)| {
        pieces
            .iter()
            .map(move |(more, result)| (format!("{given}{more}"), format!("{expected}{result}")))
    };
    let texts: Vec<_> = longer(Default::default()).flat_map(longer).flat_map(longer).collect();
    for texts in texts.chunks(2500) {
        let given = || texts.iter().map(|(given, _)| given);
        let arguments: Vec<_> = given().map(|it| json!({"name": "a", "value": it})).collect();
        let spec = json!({
            "files": given().map(|it| json!({"path": "/f", "content": it})).collect::<Vec<_>>(),
            "preKubeadmCommands": given().collect::<Vec<_>>(),
            "joinConfiguration": {"nodeRegistration": {"kubeletExtraArgs": arguments}},
        });
        let config = on_host(&user_data(&spec, CURRENT.0, Role::Worker)?).await?;
        let join: Value = serde_saphyr::from_str(file(&config, "/run/kubeadm/"))?;
        for (index, (_, expected)) in texts.iter().enumerate() {
            assert_eq!(config["write_files"][index]["content"], *expected);
            assert_eq!(config["runcmd"][index], *expected);
            assert_eq!(join["nodeRegistration"]["kubeletExtraArgs"][index]["value"], *expected);
        }
    }
    Ok(())
}

#[tokio::test]
async fn a_tag_that_trims_white_space_takes_none_from_the_document() -> Result<()> {
    let texts = [
        ("{% raw %}\n{{ a }}\n{% endraw %}\n", "\n{{ a }}\n"),
        ("{% if true %}\necho \"a\"\n  b\n{% endif %}", "echo \"a\"\n  b\n"),
        ("a\n{# note #}\nb\n {{- instance_id -}} \n", "a\nbi-1"),
        ("{{ if $a }}{{json .State}}\n{{ end }}", "{{ if $a }}{{json .State}}\n{{ end }}"),
    ];
    let spec = json!({"preKubeadmCommands": texts.map(|(given, _)| given)});
    let config = on_host(&user_data(&spec, CURRENT.0, Role::Worker)?).await?;
    let (kubeadm, commands) = config["runcmd"].as_array().unwrap().split_last().unwrap();
    assert_eq!(commands, texts.map(|(_, expected)| expected));
    assert!(kubeadm.as_str().unwrap().starts_with("kubeadm join"));
    Ok(())
}

#[tokio::test]
async fn both_checkers_refuse_what_is_wrong() -> Result<()> {
    let data = user_data(&every_field(json!({})), CURRENT.0, Role::Founder)?;
    assert!(on_host(&data.replace("lock_passwd", "lockPassword")).await.is_err());
    assert!(
        validate(&on_host(&data.replace("ttl:", "ttlSeconds:")).await?, CURRENT.1).await.is_err()
    );
    Ok(())
}
