//! Sends manifests to a workload cluster.

use std::collections::HashMap;

use anyhow::Context;
use futures::future::join_all;
use kube::{
    Api, Client, ResourceExt,
    api::{DynamicObject, Patch, PatchParams, PostParams},
    core::GroupVersion,
    discovery::{self, ApiGroup, Scope},
};
use slipway_api::{
    add_ons::{SourceKind, Strategy},
    names::manager,
};
use slipway_controller::try_all;

use super::{Due, manifests::Manifest};
use crate::factory::unless_there;

/// Goes on past an object that is refused, and returns the first refusal.
pub async fn all(client: &Client, mut manifests: Vec<Manifest>, due: &Due) -> anyhow::Result<()> {
    manifests.sort_by_key(stage);
    let mut outcome = Ok(());
    for batch in manifests.chunk_by(|a, b| stage(a) == stage(b)) {
        // Only now, as the stage before may have brought the kinds.
        let versions: HashMap<_, _> = (batch.iter().map(|it| &it.kind))
            .map(|kind| (kind.api_version(), GroupVersion::gv(&kind.group, &kind.version)))
            .collect();
        let found = join_all(versions.values().map(|it| discovery::pinned_group(client, it))).await;
        let groups: HashMap<_, _> = versions.keys().zip(found).collect();
        let sent = batch.iter().map(|it| one(client, &groups[&it.kind.api_version()], it, due));
        outcome = outcome.and(try_all(sent.collect()).await);
    }
    outcome
}

/// What others refer to comes first. What could refuse the others, before it runs, comes last.
fn stage(manifest: &Manifest) -> u8 {
    match manifest.kind.kind.as_str() {
        "Namespace" | "CustomResourceDefinition" => 0,
        "ConfigMap" | "Secret" | "ServiceAccount" | "LimitRange" | "PriorityClass"
        | "StorageClass" => 1,
        "MutatingWebhookConfiguration" | "ValidatingWebhookConfiguration" | "APIService" => 3,
        _ => 2,
    }
}

async fn one(
    client: &Client,
    group: &kube::Result<ApiGroup>,
    Manifest { kind, object }: &Manifest,
    Due { strategy, source, .. }: &Due,
) -> anyhow::Result<()> {
    let (name, version) = (object.name_any(), kind.api_version());
    let title = format!("{} {name}", kind.kind);
    let group = group
        .as_ref()
        .map_err(|it| anyhow::anyhow!("{title}: {version}: {}", slipway_apiserver::explain(it)))?;
    let (resource, abilities) = group
        .recommended_kind(&kind.kind)
        .with_context(|| format!("{title}: {version} has no such kind"))?;
    let api: Api<DynamicObject> = match abilities.scope {
        Scope::Cluster => Api::all_with(client.clone(), &resource),
        Scope::Namespaced => {
            let namespace = object.metadata.namespace.as_deref().unwrap_or("default");
            Api::namespaced_with(client.clone(), namespace, &resource)
        }
    };
    let sent = match strategy {
        Strategy::ApplyOnce => {
            let params =
                PostParams { field_manager: Some(manager::RESOURCE_SET.into()), dry_run: false };
            unless_there(api.create(&params, object).await.map(drop))
        }
        Strategy::Reconcile => {
            let params = PatchParams::apply(manager::RESOURCE_SET).force();
            api.patch(&name, &params, &Patch::Apply(object)).await.map(drop)
        }
    };
    let is_secret = source.kind == SourceKind::Secret;
    sent.map_err(|error| if is_secret { without_values(error) } else { error }).context(title)
}

/// The API server quotes what it refuses.
fn without_values(mut error: kube::Error) -> kube::Error {
    if let kube::Error::Api(status) = &mut error {
        let causes = status.details.iter().flat_map(|details| &details.causes);
        let fields: Vec<_> = causes.map(|cause| cause.field.as_str()).collect();
        let words = format!("refused with {} {} {}", status.code, status.reason, fields.join(", "));
        status.message = words.trim_end().into();
    }
    error
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_refusal_of_a_secrets_manifest_names_the_field_and_not_its_value() {
        let cause = json!({"field": "spec.pin", "message": "hunter2"});
        let status = json!({
            "code": 422, "reason": "Invalid", "message": "hunter2", "details": {"causes": [cause]},
        });
        let error = without_values(kube::Error::Api(serde_json::from_value(status).unwrap()));
        assert_eq!(slipway_apiserver::explain(&error), "refused with 422 Invalid spec.pin");
    }
}
