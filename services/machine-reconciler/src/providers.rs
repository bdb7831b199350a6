//! Reaches the objects of any provider, ours included, through the contract alone.

use std::sync::Arc;

use anyhow::{Context, bail};
use futures::future::join_all;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{ApiResource, DynamicObject, PartialObjectMeta},
};
use serde::Deserialize;
use serde_json::Value;
use slipway_api::{
    conditions::Truth,
    contract::{ProviderObject, Reference},
    names::annotation,
    replicas::TemplateMeta,
};
use slipway_controller::{Cache, Key, Meta, Options, Pass, Shared, Watch};

use crate::reason::Reason;

/// A kind is watched for as long as something refers to it.
pub struct Providers {
    kube: Client,
    crds: Cache<PartialObjectMeta<CustomResourceDefinition>>,
    watches: Shared<ApiResource, Watch<ProviderObject>>,
}

/// What a reference leads to.
#[derive(Clone, Debug)]
pub struct Provided {
    pub reference: Reference,
    pub lookup: Result<Option<Arc<ProviderObject>>, Reason>,
}

/// A change to a provider's object, as a planner asks for it.
#[derive(Debug)]
pub struct Change {
    pub reference: Reference,
    pub object: Arc<ProviderObject>,
    /// Without one, the object is deleted.
    pub patch: Option<Box<Value>>,
}

/// What the objects that are cloned from a template start with.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Template {
    pub metadata: TemplateMeta,
    pub spec: Value,
}

impl Providers {
    pub fn new(kube: Client, crds: Cache<PartialObjectMeta<CustomResourceDefinition>>) -> Self {
        Self { kube, crds, watches: Shared::default() }
    }

    pub async fn refresh(&self) {
        join_all(self.watches.all().iter().map(|watch| watch.refresh())).await;
    }

    pub fn get(
        &self,
        pass: &mut Pass,
        referrer: &impl Resource,
        reference: &Reference,
    ) -> Provided {
        let key = Key::beside(referrer, &reference.name);
        let lookup = self.cache(pass, reference).map(|cache| cache.get(pass, &key));
        Provided { reference: reference.clone(), lookup }
    }

    /// Looks up a template, which is of use only if the kind of its copies can be watched too.
    pub fn template_of(
        &self,
        pass: &mut Pass,
        referrer: &impl Resource,
        template: &Reference,
    ) -> Provided {
        let Provided { reference, lookup } = self.get(pass, referrer, template);
        Provided { reference, lookup: self.cache(pass, &template.instance("")).and(lookup) }
    }

    pub fn cache(
        &self,
        pass: &mut Pass,
        reference: &Reference,
    ) -> Result<Cache<ProviderObject>, Reason> {
        let crd = self.crds.get(pass, &Key::new("", &reference.crd_name()));
        let resource = crd.and_then(|crd| reference.resource(crd.labels()));
        let resource = resource.ok_or_else(|| Reason::ProviderNotInstalled(reference.clone()))?;
        self.cache_at(pass, reference, &resource.version)
    }

    /// For a kind whose version is named, so that it needs no contract label.
    pub fn cache_at(
        &self,
        pass: &mut Pass,
        reference: &Reference,
        version: &str,
    ) -> Result<Cache<ProviderObject>, Reason> {
        let resource = reference.at_version(version);
        let start = || Watch::start(&self.kube, resource.clone(), Options::default());
        let cache = self.watches.get(pass, resource.clone(), start).cache(pass);
        cache.map_err(|cause| Reason::ProviderUnreadable { reference: reference.clone(), cause })
    }

    /// For a step, whose pass has looked at the kind and so keeps its watch open.
    pub fn observed(&self, reference: &Reference) -> Result<Cache<ProviderObject>, Reason> {
        self.cache(&mut Pass::default(), reference)
    }

    pub async fn change(&self, Change { reference, object, patch }: Change) -> anyhow::Result<()> {
        let cache = self.observed(&reference)?;
        match patch {
            Some(patch) => Ok(cache.patch(&object, *patch).await?),
            None => Ok(cache.delete(&object).await?),
        }
    }

    /// Fails if the API server itself has such an object, and it `counts`.
    pub async fn confirm_gone(
        &self,
        owner: &impl Resource,
        reference: &Reference,
        counts: impl Fn(&PartialObjectMeta) -> bool,
    ) -> anyhow::Result<()> {
        let Some(crd) = self.crds.confirm(&Key::new("", &reference.crd_name())).await? else {
            return Ok(());
        };
        let resource = reference.resource(&crd.labels.unwrap_or_default());
        let resource = resource.ok_or_else(|| Reason::ProviderNotInstalled(reference.clone()))?;
        match self.api(owner, &resource).get_metadata_opt(&reference.name).await? {
            Some(object) if counts(&object) => {
                bail!("{reference} still exists")
            }
            _ => Ok(()),
        }
    }

    /// What a copy of the template starts with, which includes where it is from.
    pub async fn read_template(
        &self,
        referrer: &impl Resource,
        reference: &Reference,
        version: &str,
    ) -> anyhow::Result<Template> {
        let api = self.api(referrer, &reference.at_version(version));
        let template = api.get(&reference.name).await?.data["spec"]["template"].take();
        let template: Option<Template> =
            serde_json::from_value(template).with_context(|| reference.to_string())?;
        let mut template = template.unwrap_or_default();
        template.metadata.annotations.extend([
            (annotation::CLONED_FROM_NAME.into(), reference.name.clone()),
            (annotation::CLONED_FROM_GROUP_KIND.into(), reference.group_kind()),
        ]);
        Ok(template)
    }

    fn api(&self, beside: &impl Resource, resource: &ApiResource) -> Api<DynamicObject> {
        Api::namespaced_with(self.kube.clone(), &beside.namespace().unwrap_or_default(), resource)
    }
}

/// Who has the object instead of `owner`, among the owners of that kind.
pub fn other_owner<O: Resource<DynamicType = ()>>(
    object: &impl Resource,
    owner: &O,
) -> Option<String> {
    let other = object.owner::<O>().filter(|_| !object.is_owned_by(owner))?;
    Some(format!("{} {} (UID {})", other.kind, other.name, other.uid))
}

impl Provided {
    pub fn require(&self) -> Result<&Arc<ProviderObject>, Reason> {
        let found = self.lookup.as_ref().map_err(Reason::clone)?;
        found.as_ref().ok_or_else(|| Reason::Missing(self.reference.to_string()))
    }

    /// The object, if it is there and `owner` has claimed it.
    pub fn of(&self, owner: &impl Resource) -> Option<&ProviderObject> {
        self.require().ok().map(Arc::as_ref).filter(|object| object.is_owned_by(owner))
    }

    /// The reason for waiting on the object, in the words of its `condition`.
    pub fn pending(&self, condition: &str) -> Reason {
        match self.require() {
            Ok(object) => Reason::WaitingForObject {
                reference: self.reference.clone(),
                detail: object.condition(condition).map(|c| c.message.clone()).unwrap_or_default(),
            },
            Err(reason) => reason,
        }
    }

    /// What is wrong, unless `condition` holds. A provider that lacks it goes by `fallback`.
    pub fn objection(&self, condition: &str, fallback: bool) -> Option<Reason> {
        let holds = self.require().is_ok_and(|object| {
            object.condition(condition).map_or(fallback, |found| found.status == Truth::True)
        });
        (!holds).then(|| self.pending(condition))
    }
}
