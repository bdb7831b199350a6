//! Reads and writes of one kind.

use std::{fmt::Debug, sync::Arc};

use futures::{StreamExt, stream};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{DeleteParams, ListParams, ObjectMeta, Patch, PatchParams, PostParams, Preconditions},
    core::{ClusterResourceScope, NamespaceResourceScope},
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};
use slipway_api::names::manager;
use tokio_util::task::AbortOnDropHandle;

use crate::{Edit, Key, Pass, store::Store};

const CONCURRENT_WRITES: usize = 16;

/// A kind that can be watched.
pub trait Kind:
    Resource<DynamicType: Clone + Send + Sync, Scope: Scope>
    + Clone
    + Debug
    + DeserializeOwned
    + Send
    + Sync
    + 'static
{
}

impl<K> Kind for K where
    K: Resource<DynamicType: Clone + Send + Sync, Scope: Scope>
        + Clone
        + Debug
        + DeserializeOwned
        + Send
        + Sync
        + 'static
{
}

/// Lets namespaced and cluster-scoped kinds be written by the same code.
pub trait Scope {
    fn narrow<K: Resource<Scope = Self>>(api: Api<K>, namespace: &str) -> Api<K>;
}

impl Scope for NamespaceResourceScope {
    fn narrow<K: Resource<Scope = Self>>(api: Api<K>, namespace: &str) -> Api<K> {
        api.constrain(namespace)
    }
}

impl Scope for ClusterResourceScope {
    fn narrow<K: Resource<Scope = Self>>(api: Api<K>, _: &str) -> Api<K> {
        api
    }
}

/// The objects of one kind. It comes from a [`Watch`](crate::Watch), and only once that has synced.
///
/// Each write names the exact object that it was planned on, and fails with a conflict otherwise.
#[derive(Clone)]
pub struct Cache<K: Kind>(pub(crate) Arc<Inner<K>>);

pub struct Inner<K: Kind> {
    pub client: Client,
    pub kind: K::DynamicType,
    pub store: Arc<Store<K>>,
    pub _task: AbortOnDropHandle<()>,
}

impl<K: Kind> Cache<K> {
    pub fn get(&self, pass: &mut Pass, key: &Key) -> Option<Arc<K>> {
        self.0.store.get(pass, key)
    }

    /// Like [`Self::get`], but [details](crate::Options::is_detail) do not outdate the pass. It is
    /// for a parent, whose counts would otherwise wake all its children for each one's change.
    pub fn outline(&self, pass: &mut Pass, key: &Key) -> Option<Arc<K>> {
        self.0.store.outline(pass, key)
    }

    /// The objects that [`Options::group`](crate::Options::group) puts under this name, by name.
    pub fn group(&self, pass: &mut Pass, group: &Key) -> Vec<Arc<K>> {
        self.0.store.group(pass, group)
    }

    /// In no order.
    pub fn all(&self, pass: &mut Pass) -> Vec<Arc<K>> {
        self.0.store.all(pass)
    }

    pub fn kind(&self) -> &K::DynamicType {
        &self.0.kind
    }

    async fn write(&self, request: impl Future<Output = kube::Result<K>>) -> kube::Result<()> {
        let store = &self.0.store;
        let epoch = store.epoch();
        store.written(epoch, store.slim(request.await?));
        Ok(())
    }

    /// For reads that must not lag.
    pub fn api(&self, namespace: &str) -> Api<K> {
        K::Scope::narrow(Api::all_with(self.0.client.clone(), &self.0.kind), namespace)
    }

    /// Asks the API server itself for an object's metadata.
    pub async fn confirm(&self, key: &Key) -> kube::Result<Option<ObjectMeta>> {
        Ok(self.api(&key.namespace).get_metadata_opt(&key.name).await?.map(|found| found.metadata))
    }

    /// Asks the API server itself which objects have these labels.
    pub async fn confirm_all(
        &self,
        namespace: &str,
        labels: &str,
    ) -> kube::Result<Vec<ObjectMeta>> {
        let list = self.api(namespace).list_metadata(&ListParams::default().labels(labels)).await?;
        Ok(list.into_iter().map(|found| found.metadata).collect())
    }

    pub async fn create(&self, object: &K) -> kube::Result<()>
    where
        K: Serialize,
    {
        let params = PostParams { field_manager: Some(manager::PATCH.into()), dry_run: false };
        self.write(self.api(&Key::of(object).namespace).create(&params, object)).await
    }

    /// Creates an object by server-side apply, so that `manager` owns its fields.
    pub async fn apply_new(
        &self,
        manager: &str,
        metadata: ObjectMeta,
        spec: Value,
    ) -> kube::Result<()> {
        let api = self.api(metadata.namespace.as_deref().unwrap_or_default());
        let name = metadata.name.clone().unwrap_or_default();
        let mut object = json!({
            "apiVersion": K::api_version(self.kind()),
            "kind": K::kind(self.kind()),
            // No stored object has this version, so one that exists is a conflict and stays as it
            // is.
            "metadata": ObjectMeta { resource_version: Some("1".into()), ..metadata },
        });
        if spec.as_object().is_some_and(|fields| !fields.is_empty()) {
            object["spec"] = spec;
        }
        self.write(api.patch(&name, &PatchParams::apply(manager), &Patch::Apply(object))).await
    }

    /// Sends a JSON merge patch, which leaves all fields that it does not name as they are.
    pub async fn patch(&self, object: &K, patch: Value) -> kube::Result<()> {
        let (key, (params, patch)) = (Key::of(object), conditional(object, patch));
        self.write(self.api(&key.namespace).patch(&key.name, &params, &patch)).await
    }

    pub async fn edit(&self, object: &K, edit: &Edit) -> kube::Result<()> {
        self.patch(object, edit.patch()).await
    }

    pub async fn patch_status(&self, object: &K, status: Value) -> kube::Result<()> {
        let (key, (params, patch)) =
            (Key::of(object), conditional(object, json!({"status": status})));
        self.write(self.api(&key.namespace).patch_status(&key.name, &params, &patch)).await
    }

    /// Deletes the object, unless it has changed since it was read.
    pub async fn delete(&self, object: &K) -> kube::Result<()> {
        let (key, epoch) = (Key::of(object), self.0.store.epoch());
        let this = Preconditions { uid: object.uid(), resource_version: object.resource_version() };
        let params = DeleteParams::background().preconditions(this);
        let answer = self.api(&key.namespace).delete_opt(&key.name, &params).await?;
        // An object that is gone at once comes back as it was, and the watch reports its end.
        if let Some(object) = answer.and_then(|answer| answer.left()) {
            self.0.store.written(epoch, self.0.store.slim(object));
        }
        Ok(())
    }

    pub async fn delete_all(&self, objects: &[Arc<K>]) -> kube::Result<()> {
        try_all(objects.iter().map(|object| self.delete(object)).collect()).await
    }

    pub async fn patch_all(&self, patches: &[(Arc<K>, Value)]) -> kube::Result<()> {
        try_all(patches.iter().map(|(it, patch)| self.patch(it, patch.clone())).collect()).await
    }
}

/// Tries them all, a few at a time, before it returns the first error.
pub async fn try_all<E>(writes: Vec<impl Future<Output = Result<(), E>>>) -> Result<(), E> {
    let outcomes: Vec<_> = stream::iter(writes).buffered(CONCURRENT_WRITES).collect().await;
    outcomes.into_iter().collect()
}

fn conditional(object: &impl Resource, mut patch: Value) -> (PatchParams, Patch<Value>) {
    patch["metadata"]["resourceVersion"] = json!(object.resource_version());
    let params =
        PatchParams { field_manager: Some(manager::PATCH.into()), ..PatchParams::default() };
    (params, Patch::Merge(patch))
}
