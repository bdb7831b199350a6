//! The Kubernetes API's dialect. A run's scope is its namespace.

use http::Method;
use serde_json::Value;

use crate::{Call, Meaning};

/// Where a call is aimed. What its path lacks is empty.
#[derive(Debug, Default, PartialEq)]
pub struct Target<'a> {
    pub namespace: &'a str,
    pub resource: &'a str,
    pub name: &'a str,
    pub subresource: &'a str,
}

pub fn target(call: &Call) -> Target<'_> {
    let path = call.path.split('?').next().unwrap_or_default();
    let Some((_, within)) = path.split_once("/namespaces/") else { return Target::default() };
    let mut parts = within.split('/');
    let [namespace, resource, name, subresource] =
        [(); 4].map(|()| parts.next().unwrap_or_default());
    Target { namespace, resource, name, subresource }
}

pub fn dialect(call: &Call) -> Meaning {
    let Target { namespace, resource, subresource, .. } = target(call);
    let body = call.json();
    let what = match (&call.method, subresource) {
        (&Method::GET, _) => None,
        (&Method::PATCH, "") if body.get("kind").is_some() => Some(format!("apply {resource}")),
        (&Method::PATCH, "") => Some(format!("patch {resource} {}", changed_fields(&body))),
        (method, "") => Some(format!("{} {resource}", method.as_str().to_lowercase())),
        (_, subresource) => Some(format!("write {resource}/{subresource}")),
    };
    Meaning {
        scope: namespace.into(),
        write: what.map(|what| format!("{}: {what}", call.caller)),
        read: None,
        is_watch: call.path.contains("watch=true"),
    }
}

fn changed_fields(patch: &Value) -> String {
    let parts = ["metadata", "spec"].into_iter().filter_map(|part| patch[part].as_object());
    let fields = parts.flat_map(|part| part.keys()).filter(|field| *field != "resourceVersion");
    fields.cloned().collect::<Vec<_>>().join("+")
}
