//! Create, replace, patch, delete and evict.

use base64::{Engine, prelude::BASE64_STANDARD};
use http::{StatusCode, header::CONTENT_TYPE};
use http_body_util::BodyExt;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;
use kube::core::{Selector, SelectorExt};
use serde_json::{Value, json};

use super::{Call, Failure, Response, ok, respond, store::Store};

/// The fields by which a strategic merge patch matches the items of a list, by the list's name.
const MERGE_KEYS: [(&str, &str); 5] = [
    ("containers", "name"),
    ("volumes", "name"),
    ("env", "name"),
    ("conditions", "type"),
    ("ownerReferences", "uid"),
];

impl Call {
    pub(super) async fn create(mut self) -> Result<Response, Failure> {
        let object = self.body().await?;
        let generated = || {
            Some(format!(
                "{}{:05x}",
                object["metadata"]["generateName"].as_str()?,
                rand::random::<u32>() >> 12
            ))
        };
        let name = object["metadata"]["name"].as_str().map(Into::into).or_else(generated);
        self.key.name =
            name.ok_or_else(|| Failure::bad_request("name or generateName is required"))?;
        let exists = Failure(
            StatusCode::CONFLICT,
            "AlreadyExists",
            format!("{} {:?} already exists", self.kind.plural, self.key.name),
        );
        self.store(|old| if old.is_some() { Err(exists) } else { Ok(object) })
    }

    pub(super) async fn replace(mut self) -> Result<Response, Failure> {
        let object = self.body().await?;
        self.store(|old| old.and(Some(object)).ok_or_else(|| self.not_found()))
    }

    /// An apply is taken as a strategic merge that may create. Fields have no owners here.
    pub(super) async fn patch(mut self) -> Result<Response, Failure> {
        let patch = self.body().await?;
        let style = self.header(CONTENT_TYPE);
        self.store(|old| {
            let mut object = old
                .or(style.contains("apply").then(|| json!({})))
                .ok_or_else(|| self.not_found())?;
            if style.contains("json-patch") {
                let steps: json_patch::Patch =
                    serde_json::from_value(patch).map_err(Failure::bad_request)?;
                json_patch::patch(&mut object, &steps).map_err(Failure::bad_request)?;
            } else if style.contains("/merge-patch") {
                json_patch::merge(&mut object, &patch);
            } else {
                merge_strategically(&mut object, "", patch);
            }
            Ok(object)
        })
    }

    pub(super) async fn delete(mut self) -> Result<Response, Failure> {
        let options = self.body().await?;
        self.cluster.change(|state| {
            let object = state.objects.value(&self.key).ok_or_else(|| self.not_found())?;
            self.check(&options["preconditions"], &object)?;
            state.objects.remove(&self.key);
            if self.kind.plural == "nodes" {
                collect_pods(&mut state.objects, &self.key.name);
            }
            Ok(ok(&object))
        })
    }

    /// No controller keeps a budget's status here: whoever creates one sets `disruptionsAllowed`.
    pub(super) fn evict(self) -> Result<Response, Failure> {
        self.cluster.change(|state| {
            let pod = state.objects.value(&self.key).ok_or_else(|| self.not_found())?;
            let labels =
                serde_json::from_value(pod["metadata"]["labels"].clone()).unwrap_or_default();
            let protects = |budget: &Value| {
                let selector =
                    serde_json::from_value::<LabelSelector>(budget["spec"]["selector"].clone());
                let selects = selector.is_ok_and(|selector| {
                    Selector::try_from(selector).is_ok_and(|it| it.matches(&labels))
                });
                selects && budget["status"]["disruptionsAllowed"].as_i64().unwrap_or(0) < 1
            };
            if state
                .objects
                .list("poddisruptionbudgets", &self.key.namespace)
                .any(|budget| protects(&budget.value()))
            {
                let message = "Cannot evict pod as it would violate the pod's disruption budget.";
                return Err(Failure(
                    StatusCode::TOO_MANY_REQUESTS,
                    "TooManyRequests",
                    message.into(),
                ));
            }
            state.objects.remove(&self.key);
            Ok(respond(
                StatusCode::CREATED,
                &json!({"kind": "Status", "apiVersion": "v1", "status": "Success", "code": 201}),
            ))
        })
    }

    async fn body(&mut self) -> Result<Value, Failure> {
        if self.header(CONTENT_TYPE).contains("protobuf") {
            return Err(Failure(
                StatusCode::UNSUPPORTED_MEDIA_TYPE,
                "UnsupportedMediaType",
                "only JSON is simulated".into(),
            ));
        }
        let bytes =
            self.request.body_mut().collect().await.map_err(Failure::bad_request)?.to_bytes();
        if bytes.is_empty() {
            Ok(Value::Null)
        } else {
            serde_json::from_slice(&bytes).map_err(Failure::bad_request)
        }
    }

    fn store(
        &self,
        next: impl FnOnce(Option<Value>) -> Result<Value, Failure>,
    ) -> Result<Response, Failure> {
        self.cluster.change(|state| {
            let old = state.objects.value(&self.key);
            let mut new = next(old.clone())?;
            if !new.is_object() || !(new["metadata"].is_object() || new["metadata"].is_null()) {
                return Err(Failure::bad_request("that is not an object with metadata"));
            }
            old.iter().try_for_each(|old| self.check(&new["metadata"], old))?;
            if let Some(Value::Object(texts)) =
                new.as_object_mut().and_then(|secret| secret.remove("stringData"))
            {
                for (key, text) in texts {
                    new["data"][key] =
                        json!(BASE64_STANDARD.encode(text.as_str().unwrap_or_default()));
                }
            }
            let code = if old.is_some() { StatusCode::OK } else { StatusCode::CREATED };
            Ok(respond(code, &self.view().one(state.objects.put(self.key.clone(), new))))
        })
    }

    fn check(&self, preconditions: &Value, object: &Value) -> Result<(), Failure> {
        let differs = |field: &&str| {
            preconditions[field].as_str().is_some_and(|wanted| object["metadata"][field] != wanted)
        };
        match ["uid", "resourceVersion"].into_iter().find(differs) {
            Some(_) => Err(Failure(
                StatusCode::CONFLICT,
                "Conflict",
                format!("{} {:?} has been modified", self.kind.plural, self.key.name),
            )),
            None => Ok(()),
        }
    }
}

fn collect_pods(store: &mut Store, node: &str) {
    let pods = store.list("pods", "").filter(|pod| pod.value()["spec"]["nodeName"] == node);
    pods.map(|pod| pod.key.clone()).collect::<Vec<_>>().iter().for_each(|key| store.remove(key));
}

fn merge_strategically(target: &mut Value, name: &str, patch: Value) {
    let key = MERGE_KEYS.iter().find(|(list, _)| *list == name).map(|(_, key)| key);
    match (target, patch, key) {
        (Value::Object(fields), Value::Object(changes), _) => {
            for (name, change) in changes.into_iter().filter(|(name, _)| !name.starts_with('$')) {
                match change {
                    Value::Null => drop(fields.remove(&name)),
                    change => {
                        merge_strategically(fields.entry(&name).or_insert(json!({})), &name, change)
                    }
                }
            }
        }
        (Value::Array(items), Value::Array(changes), Some(key)) => {
            for change in changes {
                match items.iter().position(|item| item[key] == change[key]) {
                    Some(index) if change["$patch"] == "delete" => drop(items.remove(index)),
                    Some(index) => merge_strategically(&mut items[index], "", change),
                    None => items.push(change),
                }
            }
        }
        (target, patch, _) => *target = patch,
    }
}
