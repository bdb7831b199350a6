//! The part of cloud-config that machines understand. Anything else is refused by name.

use anyhow::{Context, bail, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use minijinja::{Environment, UndefinedBehavior};
use serde::Deserialize;
use serde_json::json;

use crate::Order;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct CloudConfig {
    pub bootcmd: Vec<String>,
    pub write_files: Vec<WriteFile>,
    pub runcmd: Vec<String>,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct WriteFile {
    pub path: String,
    pub owner: Option<String>,
    pub permissions: Option<String>,
    pub append: bool,
    encoding: Option<String>,
    content: String,
}

impl CloudConfig {
    /// Renders the order's user data as cloud-init would on that machine, and parses it.
    pub fn of(order: &Order, instance_id: &str) -> anyhow::Result<Self> {
        let mut text = order.user_data.clone();
        if let Some(template) = order.user_data.strip_prefix("## template: jinja\n") {
            let mut jinja = Environment::new();
            jinja.set_keep_trailing_newline(true);
            jinja.set_undefined_behavior(UndefinedBehavior::Strict);
            let name = &order.hostname;
            let facts =
                json!({"local_hostname": name, "hostname": name, "instance_id": instance_id});
            let mut variables = json!({"v1": facts, "ds": {"meta_data": facts}});
            variables["local_hostname"] = json!(name);
            variables["instance_id"] = json!(instance_id);
            // The error itself would quote the lines around it, which may be a key's.
            text = match jinja.render_str(template, variables) {
                Ok(text) => text,
                Err(error) => {
                    bail!("Jinja: {} in line {}", error.kind(), error.line().unwrap_or(0))
                }
            };
        }
        ensure!(text.starts_with("#cloud-config\n"), "the user data is not a cloud-config");
        serde_saphyr::from_str(&text)
            .map_err(|error| anyhow::anyhow!("{}", error.without_snippet()))
    }

    /// The verb and the configuration file of each call of kubeadm.
    pub fn kubeadm_calls(&self) -> impl Iterator<Item = (&str, &str)> {
        self.runcmd.iter().filter_map(|command| {
            match command.split_whitespace().collect::<Vec<_>>()[..] {
                ["kubeadm", verb, "--config", path, ..] => Some((verb, path)),
                _ => None,
            }
        })
    }

    /// The text that the given file ends up with.
    pub fn file(&self, path: &str) -> anyhow::Result<String> {
        let mut content = None::<Vec<u8>>;
        for file in self.write_files.iter().filter(|file| file.path == path) {
            content =
                Some([content.filter(|_| file.append).unwrap_or_default(), file.bytes()?].concat());
        }
        Ok(String::from_utf8(content.with_context(|| format!("{path} does not exist"))?)?)
    }
}

impl WriteFile {
    pub fn bytes(&self) -> anyhow::Result<Vec<u8>> {
        match self.encoding.as_deref() {
            None => Ok(self.content.clone().into()),
            Some("base64") => BASE64_STANDARD
                .decode(self.content.replace('\n', ""))
                .with_context(|| self.path.clone()),
            Some(other) => {
                bail!("{}: local machines do not support the encoding {other}", self.path)
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(body: &str) -> anyhow::Result<CloudConfig> {
        let user_data = format!("## template: jinja\n#cloud-config\n{body}");
        let order = Order { hostname: "b".into(), user_data, ..Order::default() };
        CloudConfig::of(&order, "7")
    }

    #[test]
    fn placeholders_are_filled_in() {
        let config =
            parse(r#"runcmd: ['echo {{ ds.meta_data["hostname"] }} {{ instance_id }}']"#).unwrap();
        assert_eq!(config.runcmd, ["echo b 7"]);
    }

    #[test]
    fn a_module_that_is_not_understood_is_refused_by_name() {
        assert!(parse("packages: [vim]").err().unwrap().to_string().contains("packages"));
    }
}
