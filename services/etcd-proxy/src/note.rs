//! An annotation of the Cluster by which replicas tell each other what they have begun.

use kube::{
    Api, Client, ResourceExt,
    api::{PartialObjectMeta, Patch, PatchParams},
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::json;
use slipway_api::Cluster;
use slipway_apiserver::is_conflict;
use slipway_controller::Key;
use tonic::Status;

use crate::route::unavailable;

pub struct Note<T> {
    /// The default stands for no annotation.
    pub value: T,
    annotation: &'static str,
    clusters: Api<Cluster>,
    cluster: PartialObjectMeta<Cluster>,
}

impl<T: Default + PartialEq + Serialize + DeserializeOwned> Note<T> {
    pub async fn read(
        management: &Client,
        key: &Key,
        annotation: &'static str,
    ) -> Result<Self, Status> {
        let clusters = Api::<Cluster>::namespaced(management.clone(), &key.namespace);
        let cluster = clusters.get_metadata_opt(&key.name).await.map_err(unavailable)?;
        let cluster =
            cluster.ok_or_else(|| Status::not_found(format!("there is no Cluster {key}")))?;
        let value = cluster.annotations().get(annotation).map(|text| serde_json::from_str(text));
        let value = value.transpose().map_err(|error| {
            Status::data_loss(format!(
                "annotation {annotation} of Cluster {key} is damaged: {error}"
            ))
        })?;
        Ok(Self { value: value.unwrap_or_default(), annotation, clusters, cluster })
    }

    /// Compare-and-swap. Returns false if the Cluster has changed since it was read. That the note
    /// reads the same would not do: a removal may have begun and finished meanwhile.
    pub async fn replace(&mut self, value: T) -> Result<bool, Status> {
        let text = (value != T::default()).then(|| json!(value).to_string());
        let patch = Patch::Merge(json!({"metadata": {
            "resourceVersion": self.cluster.resource_version(),
            "annotations": {self.annotation: text},
        }}));
        let params =
            PatchParams { field_manager: Some("slipway-etcd-proxy".into()), ..Default::default() };
        match self.clusters.patch_metadata(&self.cluster.name_any(), &params, &patch).await {
            Ok(cluster) => (self.cluster, self.value) = (cluster, value),
            Err(error) if is_conflict(&error) => return Ok(false),
            Err(error) => return Err(unavailable(error)),
        }
        Ok(true)
    }
}
