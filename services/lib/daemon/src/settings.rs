//! Configuration: a TOML file, overridden by `SLIPWAY_<SECTION>__<KEY>`.

use std::{
    ffi::OsString,
    net::{Ipv4Addr, SocketAddr},
    num::NonZeroU32,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, ensure};
use config::{Config, Environment, File, FileFormat, Map, Value};
use serde::{
    Deserialize, Deserializer,
    de::{self, DeserializeOwned},
};
use slipway_api::names::{NAMESPACE, is_name};
use tracing_subscriber::filter::Targets;

/// A daemon's own sections of the configuration.
pub trait Settings: DeserializeOwned {
    /// Refuses values that are wrong together, naming their keys.
    fn check(&self) -> anyhow::Result<()> {
        Ok(())
    }
}

/// For a daemon that has only the shared sections.
#[derive(Debug, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct NoSettings {}

impl Settings for NoSettings {}

const DAY: Duration = Duration::from_secs(24 * 3600);
const LONGEST_SYNC: Duration = Duration::from_secs(3600);
const SHARED_SECTIONS: [&str; 6] = ["grpc", "tls", "admin", "kubernetes", "log", "traces"];

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Shared {
    pub grpc: Grpc,
    pub tls: Tls,
    pub admin: Admin,
    pub kubernetes: Kubernetes,
    pub log: Log,
    pub traces: Traces,
}

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Grpc {
    #[serde(deserialize_with = "address")]
    pub listen: SocketAddr,
    pub certificate: PathBuf,
    pub key: PathBuf,
    pub calls_per_second: NonZeroU32,
    pub streams_per_caller: NonZeroU32,
}

impl Default for Grpc {
    fn default() -> Self {
        Self {
            listen: (Ipv4Addr::LOCALHOST, 7443).into(),
            certificate: "/etc/slipway/tls/tls.crt".into(),
            key: "/etc/slipway/tls/tls.key".into(),
            calls_per_second: const { NonZeroU32::new(1000).unwrap() },
            streams_per_caller: const { NonZeroU32::new(4096).unwrap() },
        }
    }
}

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Tls {
    pub namespace: String,
    pub secret: Option<String>,
    pub issue_for: Option<String>,
    #[serde(with = "humantime_serde")]
    pub lifetime: Duration,
}

impl Default for Tls {
    fn default() -> Self {
        Self { namespace: NAMESPACE.into(), secret: None, issue_for: None, lifetime: 30 * DAY }
    }
}

impl Tls {
    fn check(&self) -> anyhow::Result<()> {
        let Self { namespace, secret, issue_for, lifetime } = self;
        let names = [
            ("namespace", Some(namespace)),
            ("secret", secret.as_ref()),
            ("issue_for", issue_for.as_ref()),
        ];
        for (key, name) in names.into_iter().filter_map(|(key, name)| Some((key, name?))) {
            ensure!(is_name(name), "tls.{key} ({name:?}) must be a DNS name");
        }
        ensure!(issue_for.is_none() || secret.is_some(), "tls.issue_for needs tls.secret");
        ensure!(
            (Duration::from_secs(10)..=365 * DAY).contains(lifetime),
            "tls.lifetime ({lifetime:?}) must be from 10s to 365d"
        );
        Ok(())
    }
}

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Admin {
    #[serde(deserialize_with = "address")]
    pub listen: SocketAddr,
}

impl Default for Admin {
    fn default() -> Self {
        Self { listen: (Ipv4Addr::LOCALHOST, 7080).into() }
    }
}

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Kubernetes {
    pub kubeconfig: Option<PathBuf>,
    #[serde(with = "humantime_serde")]
    pub sync_timeout: Duration,
}

impl Default for Kubernetes {
    fn default() -> Self {
        Self { kubeconfig: None, sync_timeout: Duration::from_secs(120) }
    }
}

#[derive(Debug, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Log {
    pub format: LogFormat,
    pub level: String,
}

impl Default for Log {
    fn default() -> Self {
        Self { format: LogFormat::Json, level: "info".into() }
    }
}

impl Log {
    pub fn filter(&self) -> anyhow::Result<Targets> {
        let filter: Targets = self.level.parse().context("log.level")?;
        // A misspelt level would otherwise pass as a module's name, and silence everything else.
        ensure!(
            filter.default_level().is_some(),
            "log.level ({:?}) must contain one of error, warn, info, debug and trace",
            self.level
        );
        Ok(filter)
    }
}

#[derive(Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    Json,
    Text,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Traces {
    pub endpoint: Option<String>,
}

/// serde's own error would leave out the value.
fn address<'de, D: Deserializer<'de>>(deserializer: D) -> Result<SocketAddr, D::Error> {
    let text = String::deserialize(deserializer)?;
    text.parse().map_err(|_| {
        de::Error::invalid_value(de::Unexpected::Str(&text), &"an IP address and a port")
    })
}

impl Shared {
    fn check(&self) -> anyhow::Result<()> {
        self.log.filter()?;
        self.tls.check()?;
        let timeout = self.kubernetes.sync_timeout;
        ensure!(
            !timeout.is_zero() && timeout <= LONGEST_SYNC,
            "kubernetes.sync_timeout ({timeout:?}) must be more than zero and at most {LONGEST_SYNC:?}"
        );
        if let Some(endpoint) = &self.traces.endpoint {
            let is_url = endpoint
                .parse::<http::Uri>()
                .is_ok_and(|url| matches!(url.scheme_str(), Some("http" | "https")));
            ensure!(is_url, "traces.endpoint ({endpoint:?}) must be an http or https URL");
        }
        Ok(())
    }
}

pub fn load<S: Settings>(
    file: Option<&Path>,
    environment: impl Iterator<Item = (OsString, OsString)>,
) -> anyhow::Result<(Shared, S)> {
    // Without a section it is not ours: Kubernetes adds such variables as SLIPWAY_SERVICE_HOST.
    let overrides = environment
        .filter_map(|(name, value)| Some((name.into_string().ok()?, value.into_string().ok()?)))
        .filter(|(name, _)| name.contains("__"))
        .collect();
    let overrides = Environment::with_prefix("SLIPWAY")
        .prefix_separator("_")
        .separator("__")
        .source(Some(overrides));
    let files: Vec<_> =
        file.map(|file| File::from(file).format(FileFormat::Toml)).into_iter().collect();
    let sections: Map<String, Value> =
        Config::builder().add_source(files).add_source(overrides).build()?.try_deserialize()?;

    let (shared, own): (Map<_, _>, Map<_, _>) =
        sections.into_iter().partition(|(name, _)| SHARED_SECTIONS.contains(&name.as_str()));
    let shared: Shared = Value::from(shared).try_deserialize()?;
    let own: S = Value::from(own).try_deserialize()?;
    shared.check()?;
    own.check()?;
    Ok((shared, own))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load_from(text: &str, environment: &[(&str, &str)]) -> Result<Shared, String> {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, text).unwrap();
        let environment = environment.iter().map(|&(name, value)| (name.into(), value.into()));
        match load::<NoSettings>(Some(file.path()), environment) {
            Ok((shared, _)) => Ok(shared),
            Err(error) => Err(format!("{error:#}")),
        }
    }

    #[test]
    fn the_environment_overrides_the_file() {
        let file = "[log]\nformat = 'text'\nlevel = 'warn'";
        let shared = load_from(file, &[("SLIPWAY_LOG__LEVEL", "debug")]).unwrap();
        assert_eq!((shared.log.format, shared.log.level.as_str()), (LogFormat::Text, "debug"));
    }

    #[test]
    fn variables_that_kubernetes_adds_for_services_are_not_settings() {
        load_from("", &[("SLIPWAY_LOCK_SERVICE_PORT", "tcp://127.0.0.1:1")]).unwrap();
    }

    #[test]
    fn a_file_saved_on_windows_reads_the_same() {
        let shared = load_from("\u{feff}# mine\r\n[log]\r\nformat = 'text'\r\n", &[]).unwrap();
        assert_eq!(shared.log.format, LogFormat::Text);
    }

    #[test]
    fn mistakes_are_named() {
        for (file, named) in [
            ("[grpc]\nlisen = 1", "lisen"),
            ("[gprc]\nlisten = 1", "gprc"),
            ("[admin]\nlisten = 'nowhere'", "admin.listen"),
            ("[grpc]\ncalls_per_second = 0", "grpc.calls_per_second"),
            ("[tls]\nissue_for = 'a.b.svc'", "tls.issue_for needs tls.secret"),
            ("[log]\nlevel = 'verbose'", "log.level"),
            ("[kubernetes]\nsync_timeout = '0s'", "kubernetes.sync_timeout (0ns)"),
            ("[traces]\nendpoint = 'jaeger:4317'", "traces.endpoint (\"jaeger:4317\")"),
        ] {
            let error = load_from(file, &[]).unwrap_err();
            assert!(error.contains(named), "{error}");
        }
    }
}
