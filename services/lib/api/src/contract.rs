//! The provider contract: all that core controllers know about infrastructure, bootstrap and
//! control-plane objects, whoever provides them.

use std::{borrow::Cow, collections::BTreeMap, fmt};

use kube::{
    Resource,
    api::{ApiResource, GroupVersionKind, ObjectMeta},
    core::{NamespaceResourceScope, Version},
};
use macro_rules_attribute::apply;
use serde::{Deserialize, Deserializer, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::{
    cluster::{Endpoint, FailureDomain},
    conditions::Truth,
    machine::Address,
    model,
    replicas::ReplicaCounts,
};

/// The label by which a CRD names its versions that follow the contract, joined by `_`.
pub const LABEL: &str = "cluster.x-k8s.io/v1beta2";
const OLDER_LABEL: &str = "cluster.x-k8s.io/v1beta1";

/// An object in the same namespace. Its API version comes from its CRD's contract label.
#[apply(model)]
pub struct Reference {
    /// The object's API group.
    #[schemars(length(min = 1, max = 253), pattern(DNS_SUBDOMAIN))]
    pub api_group: String,
    /// The object's kind.
    #[schemars(length(min = 1, max = 63), pattern(r"^[a-zA-Z][a-zA-Z0-9]*$"))]
    pub kind: String,
    /// The object's name.
    #[schemars(length(min = 1, max = 253), pattern(DNS_SUBDOMAIN))]
    pub name: String,
}

pub(crate) const DNS_SUBDOMAIN: &str =
    r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*$";

impl Reference {
    pub fn to<K: Resource<DynamicType = ()>>(name: &str) -> Self {
        Self { api_group: K::group(&()).into(), kind: K::kind(&()).into(), name: name.into() }
    }

    /// The object of the given name that is made from this template.
    pub fn instance(&self, name: &str) -> Self {
        let kind = self.kind.strip_suffix("Template").unwrap_or(&self.kind);
        Self { api_group: self.api_group.clone(), kind: kind.into(), name: name.into() }
    }

    pub fn group_kind(&self) -> String {
        format!("{}.{}", self.kind, self.api_group)
    }

    pub fn crd_name(&self) -> String {
        format!("{}.{}", self.at_version("").plural, self.api_group)
    }

    /// Where the kind is served, going by the labels of its CRD.
    pub fn resource(&self, crd_labels: &BTreeMap<String, String>) -> Option<ApiResource> {
        let versions = crd_labels
            .get(LABEL)
            .or(crd_labels.get(OLDER_LABEL))?
            .split('_')
            .filter(|version| !version.is_empty());
        Some(self.at_version(versions.max_by_key(|version| Version::parse(version).priority())?))
    }

    pub fn at_version(&self, version: &str) -> ApiResource {
        ApiResource::from_gvk(&GroupVersionKind::gvk(&self.api_group, version, &self.kind))
    }
}

impl fmt::Display for Reference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} {}", self.kind, self.name)
    }
}

/// A provider's object of any kind, reduced to the fields that the contract names.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub struct ProviderObject {
    pub metadata: ObjectMeta,
    pub spec: ProviderSpec,
    #[serde(deserialize_with = "by_either_contract")]
    pub status: ProviderStatus,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ProviderSpec {
    #[serde(rename = "providerID")]
    pub provider_id: Option<String>,
    #[serde(deserialize_with = "if_it_fits")]
    pub control_plane_endpoint: Option<Endpoint>,
    #[serde(deserialize_with = "if_it_fits")]
    pub replicas: Option<i32>,
    /// Where the `v1beta1` contract has it.
    #[serde(deserialize_with = "if_it_fits")]
    pub failure_domain: Option<String>,
    #[serde(deserialize_with = "if_it_fits")]
    pub version: Option<String>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ProviderStatus {
    /// By either contract.
    #[serde(skip)]
    pub initialization: Milestones,
    pub conditions: Vec<ProviderCondition>,
    pub data_secret_name: Option<String>,
    #[serde(deserialize_with = "if_it_fits")]
    pub version: Option<String>,
    #[serde(deserialize_with = "if_it_fits")]
    pub addresses: Vec<Address>,
    #[serde(deserialize_with = "if_it_fits")]
    pub failure_domain: Option<String>,
    #[serde(deserialize_with = "list_or_map")]
    pub failure_domains: Vec<FailureDomain>,
    #[serde(deserialize_with = "if_it_fits")]
    pub interruptible: bool,
    #[serde(flatten)]
    pub counts: ReplicaCounts,
    #[serde(rename = "initialization")]
    milestones: Option<Milestones>,
    /// The rest are the `v1beta1` contract's, and have been read into the others.
    #[serde(deserialize_with = "if_it_fits")]
    ready: bool,
    #[serde(deserialize_with = "if_it_fits")]
    initialized: bool,
    #[serde(deserialize_with = "if_it_fits")]
    updated_replicas: Option<i32>,
    #[serde(deserialize_with = "if_it_fits")]
    unavailable_replicas: i32,
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Milestones {
    pub provisioned: bool,
    pub data_secret_created: bool,
    pub control_plane_initialized: bool,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ProviderCondition {
    #[serde(rename = "type")]
    pub type_: String,
    pub status: Truth,
    pub message: String,
    pub last_transition_time: Option<jiff::Timestamp>,
}

/// The contract reserves each name for one role only: another role may use it in its own way.
fn if_it_fits<'de, D, T>(deserializer: D) -> Result<T, D::Error>
where
    D: Deserializer<'de>,
    T: DeserializeOwned + Default,
{
    Ok(T::deserialize(Value::deserialize(deserializer)?).unwrap_or_default())
}

fn by_either_contract<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<ProviderStatus, D::Error> {
    let mut status = ProviderStatus::deserialize(deserializer)?;
    status.initialization = status.milestones.unwrap_or(Milestones {
        provisioned: status.ready,
        data_secret_created: status.ready,
        control_plane_initialized: status.initialized,
    });
    if status.milestones.is_none() && status.initialized {
        let counts = &mut status.counts;
        let available = counts.replicas.map(|all| all - status.unavailable_replicas);
        counts.available_replicas = counts.available_replicas.or(available);
        counts.up_to_date_replicas = counts.up_to_date_replicas.or(status.updated_replicas);
    }
    Ok(status)
}

/// The `v1beta1` contract has them by name.
fn list_or_map<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Vec<FailureDomain>, D::Error> {
    let mut domains = Value::deserialize(deserializer)?;
    if let Value::Object(mut by_name) = domains {
        by_name.sort_keys();
        let named = by_name.into_iter().map(|(name, domain)| {
            let attributes = domain.get("attributes").cloned().unwrap_or(json!({}));
            json!({"name": name, "controlPlane": domain["controlPlane"], "attributes": attributes})
        });
        domains = named.collect();
    }
    Ok(Vec::deserialize(domains).unwrap_or_default())
}

impl ProviderObject {
    pub fn condition(&self, type_: &str) -> Option<&ProviderCondition> {
        self.status.conditions.iter().find(|condition| condition.type_ == type_)
    }
}

impl Resource for ProviderObject {
    type DynamicType = ApiResource;
    type Scope = NamespaceResourceScope;

    fn kind(resource: &ApiResource) -> Cow<'_, str> {
        resource.kind.as_str().into()
    }

    fn group(resource: &ApiResource) -> Cow<'_, str> {
        resource.group.as_str().into()
    }

    fn version(resource: &ApiResource) -> Cow<'_, str> {
        resource.version.as_str().into()
    }

    fn plural(resource: &ApiResource) -> Cow<'_, str> {
        resource.plural.as_str().into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn template() -> Reference {
        Reference {
            api_group: "infrastructure.example.com".into(),
            kind: "MetalMachineTemplate".into(),
            name: "small".into(),
        }
    }

    #[test]
    fn the_highest_version_in_the_contract_label_is_used() {
        let labels = BTreeMap::from([(LABEL.into(), "v1alpha3_v1_v2beta1".into())]);
        assert_eq!(template().resource(&labels).unwrap().version, "v1");
        assert_eq!(template().resource(&BTreeMap::new()), None);
    }

    #[test]
    fn an_instance_is_of_the_templates_kind_without_the_suffix() {
        let instance = template().instance("a");
        assert_eq!(instance.crd_name(), "metalmachines.infrastructure.example.com");
    }

    #[test]
    fn the_older_contracts_fields_count_only_without_the_newer() {
        let read = |status| {
            serde_json::from_value::<ProviderObject>(json!({"status": status})).unwrap().status
        };
        let older = read(json!({"initialized": true, "replicas": 3, "unavailableReplicas": 1}));
        assert!(older.initialization.control_plane_initialized && older.counts.available() == 2);
        let both = read(json!({"ready": true, "initialization": {"provisioned": false}}));
        assert!(!both.initialization.provisioned);
    }

    #[test]
    fn a_providers_own_use_of_a_field_name_does_not_hide_the_object() {
        let object: ProviderObject = serde_json::from_value(json!({
            "status": {"addresses": {"vip": "x"}, "initialization": {"provisioned": true}},
        }))
        .unwrap();
        assert!(object.status.initialization.provisioned);
    }
}
