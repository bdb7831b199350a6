//! Searches all that the daemons tell for the keys, tokens and passwords that they handle.

use std::{collections::BTreeSet, fs};

use anyhow::{Result, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use k8s_openapi::api::core::v1::Secret;
use kube::{ResourceExt, api::ListParams};
use serde_json::json;
use slipway_api::KubeadmConfig;
use testbed::{DAEMONS, Workload};

/// How any private key, any JWT and any of Keystone's tokens begins, and the cloud's password.
const ALWAYS: [&str; 4] = ["PRIVATE KEY", "eyJhbGciOi", "gAAAAA", cloud::PASSWORD];
const SAMPLE: usize = 40;

/// What is secret, and what has been told, at the moments when it looked.
#[derive(Default)]
pub struct Search {
    secrets: BTreeSet<String>,
    told: Vec<(String, String)>,
}

impl Search {
    pub async fn look(&mut self, workload: &Workload) -> Result<()> {
        let all = ListParams::default();
        for secret in workload.api::<Secret>().list(&all).await? {
            for value in secret.data.into_iter().flatten().map(|(_, value)| value.0) {
                // As it travels to the API server and to Nova, as Rust prints bytes, and as it is.
                let middle = value.len() / 6 * 3;
                let Some(part) = value.get(middle..middle + 30) else { continue };
                self.secrets.insert(BASE64_STANDARD.encode(part));
                self.secrets.insert(format!("{part:?}")[1..=2 * SAMPLE].into());
                let text = String::from_utf8(value)?;
                let keys = text.split("PRIVATE KEY-----").skip(1).step_by(2);
                let lines =
                    keys.flat_map(|key| key.split_whitespace()).filter(|it| it.len() > SAMPLE);
                let in_kubeconfig = text.split("client-key-data").skip(1).map(|it| &it[100..]);
                self.secrets.extend(lines.chain(in_kubeconfig).map(|it| it[..SAMPLE].into()));
            }
        }
        for config in workload.api::<KubeadmConfig>().list(&all).await? {
            let token =
                &json!(config.spec)["joinConfiguration"]["discovery"]["bootstrapToken"]["token"];
            self.secrets.extend(token.as_str().and_then(|it| Some(it.split_once('.')?.1.into())));
        }
        let events = workload.kubectl(&["get", "events", "-ojson"], "").await?;
        ensure!(events.contains("MachineCreated"), "there are no Events");
        self.told.push(("an Event".into(), events));
        for (kind, object) in workload.contents().await? {
            let title = format!("the status of {} {}", kind.kind, object.name_any());
            self.told.push((title, object.data["status"].to_string()));
        }
        Ok(())
    }

    /// Whether it would notice this text.
    pub fn knows(&self, text: &str) -> bool {
        self.secrets.iter().any(|secret| text.contains(secret))
    }

    pub async fn finish(mut self, workload: &Workload) -> Result<()> {
        let plane = &workload.plane;
        let mut sources = Vec::new();
        for daemon in DAEMONS {
            let log = fs::read_to_string(plane.process(&format!("{daemon}-0")).log())?;
            let spans =
                plane.ask_jaeger(&format!("/api/traces?service={daemon}&limit=1000")).await?;
            ensure!(log.contains("DEBUG"), "{daemon} does not log all that it can");
            sources
                .extend([(format!("{daemon}'s log"), log), (format!("{daemon}'s spans"), spans)]);
        }
        for (source, text) in &sources {
            ensure!(
                text.contains(&workload.namespace) || source.starts_with("leader"),
                "there is nothing in {source}"
            );
        }
        self.told.extend(sources);
        self.secrets.extend(ALWAYS.map(Into::into));

        let secrets = &self.secrets;
        ensure!(secrets.len() > 100, "only {} secrets are known", secrets.len());
        for (source, text) in &self.told {
            if let Some(at) = secrets.iter().find_map(|secret| text.find(secret)) {
                anyhow::bail!(
                    "{source} gives a secret away: {:.400}",
                    &text[text.floor_char_boundary(at.saturating_sub(300))..]
                );
            }
        }
        Ok(())
    }
}
