//! `clouds.yaml`, which is a tenant's input: it may not make us read a file or run a command.

use std::collections::{BTreeMap, HashMap};

use openstack_sdk::config::{Auth, CloudConfig};
use serde::Deserialize;
use serde_json::Value;

pub struct Credentials {
    pub config: CloudConfig,
    /// Authorities to trust beside the system's, in PEM.
    pub authorities: Vec<u8>,
}

#[derive(Deserialize)]
struct File {
    clouds: BTreeMap<String, Option<Entry>>,
}

#[derive(Deserialize)]
struct Entry {
    auth: Option<BTreeMap<String, Option<String>>>,
    auth_type: Option<String>,
    region_name: Option<String>,
    interface: Option<String>,
    endpoint_type: Option<String>,
    verify: Option<bool>,
    #[serde(flatten)]
    rest: BTreeMap<String, Value>,
}

impl Credentials {
    /// No error quotes the file.
    pub fn read(
        yaml: &[u8],
        authorities: &[u8],
        cloud: &str,
        region: Option<&str>,
    ) -> Result<Self, String> {
        let File { mut clouds } = serde_saphyr::from_slice(yaml).map_err(|error| {
            let line = error.location().map_or(1, |at| at.line());
            format!("line {line} is not valid YAML, or not what a list of clouds has there")
        })?;
        let Some(entry) = clouds.remove(cloud).flatten() else {
            return Err(format!(
                "it has no cloud {cloud:?}, only {:?}",
                Vec::from_iter(clouds.keys())
            ));
        };
        let (auth_type, auth) = auth(entry.auth.unwrap_or_default(), entry.auth_type.as_deref())?;
        let regions = entry.rest.get("regions").map(|all| &all[0]);
        let first_region = regions.and_then(|it| it.as_str().or(it["name"].as_str()));
        let region = [region, entry.region_name.as_deref(), first_region].into_iter().flatten();
        let interface = entry.interface.or(entry.endpoint_type).unwrap_or("public".into());
        let overrides = entry.rest.iter().filter(|(key, _)| key.ends_with("_endpoint_override"));
        let mut options: HashMap<_, _> =
            overrides.filter_map(|(key, url)| Some((key.clone(), url.as_str()?.into()))).collect();
        // Left to discover Keystone, the SDK fails for any interface but the public one.
        let keystone = auth
            .auth_url
            .as_deref()
            .unwrap_or_default()
            .trim_end_matches('/')
            .trim_end_matches("/v3");
        options.insert("identity_endpoint_override".into(), format!("{keystone}/v3/").into());
        options.insert("identity_skip_discovery".into(), true.into());
        let config = CloudConfig {
            auth: Some(auth),
            auth_type: Some(auth_type.into()),
            interface: Some(interface.trim_end_matches("URL").into()),
            region_name: region.into_iter().find(|it| !it.is_empty()).map(Into::into),
            verify: entry.verify,
            options,
            ..CloudConfig::default()
        };
        Ok(Self { config, authorities: authorities.into() })
    }
}

fn auth(
    fields: BTreeMap<String, Option<String>>,
    named_type: Option<&str>,
) -> Result<(&'static str, Auth), String> {
    let get = |key: &str| fields.get(key).cloned().flatten().filter(|it| !it.is_empty());
    let need = |key: &str| get(key).ok_or_else(|| format!("the cloud lacks auth.{key}"));
    let domain = |of: &str| {
        let (id, name) = (get(&format!("{of}domain_id")), get(&format!("{of}domain_name")));
        id.map(|id| (Some(id), None)).or(name.map(|name| (None, Some(name))))
    };
    let default = get("default_domain").unwrap_or("default".into());
    let users = domain("user_").or(domain("")).unwrap_or((Some(default), None));
    let (user_domain_id, user_domain_name) = users.clone();
    let user = Auth {
        auth_url: Some(need("auth_url")?),
        username: get("username"),
        user_id: get("user_id"),
        user_domain_id,
        user_domain_name,
        ..Auth::default()
    };
    let has_secret = get("application_credential_secret").is_some();
    match named_type {
        Some("v3applicationcredential") | None if named_type.is_some() || has_secret => {
            // It has a project of its own, and Keystone refuses a request that names one.
            let auth = Auth {
                application_credential_id: get("application_credential_id"),
                application_credential_name: get("application_credential_name"),
                application_credential_secret: Some(need("application_credential_secret")?.into()),
                ..user
            };
            Ok(("v3applicationcredential", auth))
        }
        Some("password" | "v3password") | None => {
            let project_id = get("project_id").or(get("tenant_id"));
            let project_name = get("project_name").or(get("tenant_name"));
            project_id.as_ref().or(project_name.as_ref()).ok_or("the cloud names no project")?;
            user.user_id.as_ref().or(user.username.as_ref()).ok_or("the cloud names no user")?;
            let (project_domain_id, project_domain_name) = domain("project_")
                .or(domain(""))
                .or(Some(users))
                .filter(|_| project_id.is_none())
                .unwrap_or_default();
            let password = Some(need("password")?.into());
            let auth = Auth {
                password,
                project_id,
                project_name,
                project_domain_id,
                project_domain_name,
                ..user
            };
            Ok(("v3password", auth))
        }
        Some(other) => Err(format!(
            "Slipway supports the auth_type password and v3applicationcredential, and not {other:?}"
        )),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(yaml: &str) -> Result<CloudConfig, String> {
        Credentials::read(yaml.as_bytes(), &[], "mine", None).map(|it| it.config)
    }

    #[test]
    fn a_file_from_horizon_that_was_saved_on_windows_is_read() {
        let yaml = "\u{feff}# Mine\r\n---\r\nclouds:\r\n  other:\r\n    auth_type: v3websso\r\n  mine:\r\n    \
            auth:\r\n      auth_url: https://keystone.example\r\n      username: 007\r\n      \
            password: 1e3\r\n      project_name: shop\r\n      user_domain_name: Default\r\n    \
            regions: [North, South]\r\n    endpoint_type: internalURL\r\n    identity_api_version: 3\r\n";
        let config = read(yaml).unwrap();
        let auth = json!(config.auth);
        let fields = ["username", "password", "project_domain_name"].map(|key| &auth[key]);
        assert_eq!(fields, ["007", "1e3", "Default"]);
        assert_eq!([config.region_name.unwrap(), config.interface.unwrap()], ["North", "internal"]);
    }

    #[test]
    fn it_reads_no_file_and_opens_no_browser() {
        let auth = "auth: {auth_url: u, application_credential_secret: s}";
        let config = read(&format!("clouds: {{mine: {{{auth}, cacert: /etc/shadow}}}}")).unwrap();
        assert!(config.cacert.is_none());
        let error =
            read(&format!("clouds: {{mine: {{{auth}, auth_type: v3websso}}}}")).unwrap_err();
        assert!(error.ends_with("not \"v3websso\""));
    }

    #[test]
    fn an_error_names_the_place_and_not_the_password() {
        let error = read("clouds:\n  mine:\n    verify: hunter2\n").unwrap_err();
        assert!(error.starts_with("line 3 ") && !error.contains("hunter2"), "{error}");
        assert_eq!(
            read("clouds: {yours: {}}").unwrap_err(),
            r#"it has no cloud "mine", only ["yours"]"#
        );
    }
}
