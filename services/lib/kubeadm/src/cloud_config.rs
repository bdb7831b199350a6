//! The cloud-config that turns a host into a Node.

use std::{collections::HashMap, sync::Arc};

use k8s_openapi::api::core::v1::Secret;
use serde_json::json;
use slipway_api::{Cluster, Machine, bootstrap::KubeadmConfigSpec};

use crate::{
    Error,
    files::root_file,
    modules::{self, unless_empty},
    yaml,
};

/// Written on the host when kubeadm has succeeded. Providers look for it.
pub const SUCCESS_FILE: &str = "/run/cluster-api/bootstrap-success.complete";

/// All that one Machine's bootstrap data is made from.
pub struct Bootstrap<'a> {
    pub cluster: &'a Cluster,
    pub machine: &'a Machine,
    pub spec: &'a KubeadmConfigSpec,
    /// By name: the spec's sources, and the cluster's shared keys, which no worker is given.
    pub secrets: &'a HashMap<String, Arc<Secret>>,
    pub control_plane_version: Option<&'a str>,
}

impl Bootstrap<'_> {
    /// Data that founds a new cluster.
    pub fn init(&self) -> Result<String, Error> {
        self.cloud_config("init", "/run/kubeadm/kubeadm.yaml", &self.init_configuration()?)
    }

    /// Data that joins the cluster named by the spec's `discovery`.
    pub fn join(&self) -> Result<String, Error> {
        let path = "/run/kubeadm/kubeadm-join-config.yaml";
        self.cloud_config("join", path, &self.join_configuration()?)
    }

    fn cloud_config(&self, verb: &str, path: &str, configuration: &str) -> Result<String, Error> {
        let spec = self.spec;
        // Cluster API's own CRDs let it through.
        if spec.ignition.is_some() || spec.format.as_deref() == Some("ignition") {
            return Err(Error::Ignition);
        }
        let mut files = if self.machine.is_control_plane() { self.key_files()? } else { vec![] };
        for file in &spec.files {
            files.push(self.users_file(file)?);
        }
        if verb == "join" {
            files.extend(self.discovery_file()?);
        }
        files.push(root_file(path, "0640", configuration));
        files.push(root_file("/run/cluster-api/placeholder", "0640", "Makes this folder exist.\n"));

        let verbosity = spec.verbosity.map(|level| format!(" --v {level}")).unwrap_or_default();
        let kubeadm =
            format!("kubeadm {verb} --config {path}{verbosity} && echo success > {SUCCESS_FILE}");
        let commands =
            [&spec.pre_kubeadm_commands, &[kubeadm][..], &spec.post_kubeadm_commands].concat();
        let users = spec.users.iter().map(|user| self.user(user)).collect::<Result<Vec<_>, _>>()?;
        let disks = spec.disk_setup.clone().unwrap_or_default();
        let filesystems: Vec<_> = disks.filesystems.iter().map(modules::filesystem).collect();
        let body = yaml::document(&json!({
            "write_files": files,
            "bootcmd": unless_empty(&spec.boot_commands),
            "runcmd": commands,
            "ntp": spec.ntp,
            "users": unless_empty(&users),
            "disk_setup": modules::disks(&disks.partitions),
            "fs_setup": unless_empty(&filesystems),
            "mounts": unless_empty(&spec.mounts),
        }));
        Ok(format!("## template: jinja\n#cloud-config\n{body}"))
    }

    pub(crate) fn entry(&self, secret: &str, key: &str) -> Result<&[u8], Error> {
        let entry = self.secrets.get(secret).and_then(|secret| secret.data.as_ref()?.get(key));
        Ok(&entry.ok_or_else(|| Error::Missing { secret: secret.into(), key: key.into() })?.0)
    }

    pub(crate) fn text(&self, secret: &str, key: &str) -> Result<&str, Error> {
        str::from_utf8(self.entry(secret, key)?)
            .map_err(|_| Error::NotText { secret: secret.into(), key: key.into() })
    }
}
