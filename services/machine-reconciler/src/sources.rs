//! The ConfigMaps and Secrets that hold a ClusterResourceSet's manifests.

use std::sync::Arc;

use anyhow::ensure;
use aws_lc_rs::digest::{SHA256, digest};
use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{
    Api, Client, Resource,
    api::{ApiResource, PartialObjectMeta},
};
use slipway_api::{
    add_ons::{SECRET_TYPE, Source, SourceKind},
    contract::ProviderObject,
};
use slipway_controller::{Cache, Key, Options, Pass, Shared, Watch};

use crate::reason::Reason;

/// The metadata of an object of either kind.
pub type Head = PartialObjectMeta<ProviderObject>;

/// They carry no label, so all of a kind are watched: only their metadata, and only while needed.
pub struct Sources {
    kube: Client,
    watches: Shared<SourceKind, Watch<Head>>,
}

/// The values of a source, in the order of their keys.
pub struct Contents(pub Vec<(String, Vec<u8>)>);

impl Sources {
    pub fn new(kube: Client) -> Self {
        Self { kube, watches: Shared::default() }
    }

    pub fn cache(&self, pass: &mut Pass, kind: SourceKind) -> Result<Cache<Head>, Reason> {
        let start = || {
            let (resource, fields) = match kind {
                SourceKind::ConfigMap => (ApiResource::erase::<ConfigMap>(&()), None),
                SourceKind::Secret => {
                    (ApiResource::erase::<Secret>(&()), Some(format!("type={SECRET_TYPE}")))
                }
            };
            Watch::start(&self.kube, resource, Options { fields, ..Options::default() })
        };
        let cache = self.watches.get(pass, kind, start).cache(pass);
        cache.map_err(|cause| Reason::Invalid(format!("cannot watch {kind:?}s: {cause}")))
    }

    pub fn get(
        &self,
        pass: &mut Pass,
        beside: &impl Resource,
        source: &Source,
    ) -> Result<Arc<Head>, Reason> {
        let found = self.cache(pass, source.kind)?.get(pass, &Key::beside(beside, &source.name));
        found.ok_or_else(|| match source.kind {
            SourceKind::ConfigMap => Reason::Missing(source.to_string()),
            SourceKind::Secret => Reason::Missing(format!("{source} of the type {SECRET_TYPE}")),
        })
    }

    pub async fn read(&self, namespace: &str, source: &Source) -> anyhow::Result<Contents> {
        let (kube, name) = (self.kube.clone(), &source.name);
        Ok(Contents(match source.kind {
            SourceKind::ConfigMap => {
                let data = Api::<ConfigMap>::namespaced(kube, namespace).get(name).await?.data;
                data.into_iter().flatten().map(|(key, text)| (key, text.into())).collect()
            }
            SourceKind::Secret => {
                let secret = Api::<Secret>::namespaced(kube, namespace).get(name).await?;
                ensure!(
                    secret.type_.as_deref() == Some(SECRET_TYPE),
                    "its type is not {SECRET_TYPE}"
                );
                secret.data.into_iter().flatten().map(|(key, bytes)| (key, bytes.0)).collect()
            }
        }))
    }
}

impl Contents {
    /// The same as Cluster API's, so that taking a cluster over applies nothing again.
    pub fn hash(&self) -> String {
        let whole: Vec<_> = self.0.iter().flat_map(|(_, value)| value).copied().collect();
        format!("sha256:{}", hex::encode(digest(&SHA256, &whole)))
    }
}
