//! Tells what is happening while a cluster is built, from the daemons' logs and the objects'
//! status.

use std::{
    collections::HashMap,
    fs::{self, File},
    io::{BufRead, BufReader},
    path::PathBuf,
    time::Instant,
};

use anyhow::bail;
use kube::{ResourceExt, api::ListParams};
use local_provider::LocalMachine;
use serde_json::Value;
use slipway_api::{KubeadmControlPlane, conditions::SETTLED};
use testbed::Workload;

pub struct Progress {
    start: Instant,
    logs: HashMap<PathBuf, (BufReader<File>, String)>,
    /// The latest line about each subject, which is not repeated.
    said: HashMap<String, String>,
}

impl Progress {
    pub fn new(start: Instant) -> Self {
        Self { start, logs: HashMap::new(), said: HashMap::new() }
    }

    /// Prints what is new. Fails if a machine has failed, since nothing would replace it.
    pub async fn show(&mut self, workload: &Workload) -> anyhow::Result<()> {
        let mut entries = Vec::new();
        for log in fs::read_dir(workload.plane.state.join("logs"))? {
            self.read(log?.path(), &mut entries)?;
        }
        entries.sort_by_key(|(_, entry)| entry["timestamp"].to_string());
        for (source, entry) in entries {
            if let Some(text) = headline(&entry) {
                let source = entry["machine"].as_str().unwrap_or(&source);
                self.say(source, source, text);
            }
        }

        for control_plane in
            workload.api::<KubeadmControlPlane>().list(&ListParams::default()).await?
        {
            let settled = control_plane
                .status
                .as_ref()
                .and_then(|status| status.group.conditions.get(SETTLED));
            if let Some(condition) = settled.filter(|condition| !condition.message.is_empty()) {
                self.say("wait", "", format!("... {}", condition.message));
            }
        }
        for machine in workload.api::<LocalMachine>().list(&ListParams::default()).await? {
            let settled = machine.status.as_ref().and_then(|status| status.conditions.get(SETTLED));
            if let Some(failure) = settled.filter(|condition| condition.reason == "MachineFailed") {
                bail!("{}: {}", machine.name_any(), failure.message);
            }
        }
        Ok(())
    }

    /// Adds the log's new JSON lines, each with the name of its process or machine.
    fn read(&mut self, path: PathBuf, entries: &mut Vec<(String, Value)>) -> anyhow::Result<()> {
        let name = path.file_stem().unwrap_or_default().to_string_lossy();
        let source = name.trim_start_matches("machine-default-").trim_end_matches("-0").to_owned();
        if !self.logs.contains_key(&path) {
            self.logs.insert(path.clone(), (BufReader::new(File::open(&path)?), String::new()));
        }
        let (log, line) = self.logs.get_mut(&path).expect("it has just been opened");
        while log.read_line(line)? > 0 && line.ends_with('\n') {
            entries.extend(serde_json::from_str(line).ok().map(|entry| (source.clone(), entry)));
            line.clear();
        }
        Ok(())
    }

    fn say(&mut self, subject: &str, source: &str, text: String) {
        if self.said.get(subject) != Some(&text) {
            println!("[{:5.1}s] {source:25} {text}", self.start.elapsed().as_secs_f32());
            self.said.insert(subject.into(), text);
        }
    }
}

fn headline(entry: &Value) -> Option<String> {
    let field = |name: &str| entry[name].as_str().unwrap_or_default();
    let object = field("object").trim_start_matches("default/");
    Some(match (field("message"), field("step")) {
        ("won a term", _) => format!("won term {} from leader-coordinator", entry["token"]),
        ("changed the lock", _) => format!("the init lock is {}", field("lock")),
        ("running the bootstrap data", _) => field("command").into(),
        ("the bootstrap data has run", _) if field("outcome") == "Running" => {
            "kubeadm succeeded".into()
        }
        ("done", "GenerateKeys") => "generated the cluster's certificate authorities".into(),
        ("wrote init data", _) => format!("wrote init data for {object}"),
        ("done", "WriteJoinData") => format!("wrote join data for {object}"),
        ("done", "CheckEtcd") => "asked etcd-proxy for etcd's health before the next join".into(),
        ("done", "AdoptNode") => format!("found the Node of {object}"),
        _ => return None,
    })
}
