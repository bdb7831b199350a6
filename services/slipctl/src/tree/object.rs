//! An object of any kind, and what holds it up.

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use slipway_api::{
    conditions::{AVAILABLE, READY, SETTLED},
    contract::Reference,
    names::label,
};

/// It is read without a schema, as a provider's may be of any shape.
#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Object {
    pub api_version: String,
    pub kind: String,
    pub metadata: Metadata,
    pub spec: Value,
    pub status: Value,
}

/// Without the managed fields, which take longer to read than all the rest.
#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Metadata {
    pub name: String,
    pub namespace: String,
    pub uid: String,
    pub generation: i64,
    pub creation_timestamp: Timestamp,
    pub deletion_timestamp: Option<Timestamp>,
    pub finalizers: Vec<String>,
    pub labels: Value,
    pub annotations: Value,
    pub owner_references: Vec<OwnerReference>,
}

#[derive(Clone, Serialize)]
pub struct Obstacle {
    pub reason: String,
    pub message: String,
    pub since: Option<Timestamp>,
}

impl Object {
    /// As conditions name it.
    pub fn title(&self) -> String {
        format!("{} {}", self.kind, self.metadata.name)
    }

    /// As kubectl takes it. Other operators have kinds of the same names.
    pub fn resource(&self) -> String {
        let group = self.api_version.split('/').next().unwrap_or_default();
        format!("{}.{group}/{}", self.kind.to_lowercase(), self.metadata.name)
    }

    pub fn is_control_plane(&self) -> bool {
        self.metadata.labels.get(label::CONTROL_PLANE).is_some()
    }

    pub fn holds(&self, type_: &str) -> bool {
        self.condition(type_).is_some_and(|condition| condition["status"] == "True")
    }

    /// The status of `Available`, or of `Ready` for a kind that has none.
    pub fn availability(&self) -> Option<&str> {
        self.condition(AVAILABLE).or(self.condition(READY))?["status"].as_str()
    }

    pub fn version(&self) -> Option<&str> {
        self.spec["version"].as_str().or(self.spec["template"]["spec"]["version"].as_str())
    }

    /// The objects of providers that it refers to.
    pub fn references(&self) -> impl Iterator<Item = Reference> {
        let pointers = ["/bootstrap/configRef", "/infrastructureRef", "/controlPlaneRef"];
        pointers.into_iter().filter_map(|it| Reference::deserialize(self.spec.pointer(it)?).ok())
    }

    /// Slipway's controllers say what it is. For another's, `Available` or `Ready` has to do.
    pub fn obstacle(&self) -> Option<Obstacle> {
        let Metadata { generation, creation_timestamp, deletion_timestamp, finalizers, .. } =
            &self.metadata;
        let own =
            |reason: &str, message, since| Some(Obstacle { reason: reason.into(), message, since });
        let verdict = [SETTLED, AVAILABLE, READY].into_iter().find_map(|it| self.condition(it));
        let seen = verdict.and_then(|condition| condition["observedGeneration"].as_i64());
        match verdict {
            Some(condition) if condition["status"] != "True" => {
                let text = |key| condition[key].as_str().filter(|it| !it.is_empty()).map(printable);
                let reason = text("reason").unwrap_or("NotReady".into());
                let since = text("lastTransitionTime").and_then(|time| time.parse().ok());
                own(&reason, text("message").unwrap_or(reason.clone()), since)
            }
            _ if deletion_timestamp.is_some() => {
                let message = format!("waiting for the finalizers {}", finalizers.join(", "));
                own("Finalizers", message, *deletion_timestamp)
            }
            None if self.status.as_object().is_none_or(serde_json::Map::is_empty) => own(
                "NotObserved",
                "no controller has reported on it".into(),
                Some(*creation_timestamp),
            ),
            _ if seen.is_some_and(|seen| seen < *generation) => {
                own("NotObserved", "no controller has reported on its latest change".into(), None)
            }
            _ => None,
        }
    }

    fn condition(&self, type_: &str) -> Option<&Value> {
        self.status["conditions"].as_array()?.iter().find(|condition| condition["type"] == type_)
    }
}

/// A message may quote a workload cluster, which is not to steer the operator's terminal.
fn printable(text: &str) -> String {
    text.replace(char::is_control, " ")
}
