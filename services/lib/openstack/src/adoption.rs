//! Takes over what upstream's provider made. It bears no mark, and a name proves nothing.

use std::collections::BTreeSet;

use http::Method;
use kube::{
    Api, Client, ResourceExt,
    api::{
        ApiResource, DeleteParams, DynamicObject, GroupVersionKind, Patch, PatchParams,
        Preconditions,
    },
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use slipway_api::names::{annotation, finalizer};
use slipway_controller::{Key, Meta};

use crate::{
    api::{Change, Kind, Query, Resource},
    cluster::balancer,
    mark::Mark,
    reason::{Plan, Reason},
    step::Step,
    view::View,
};

/// A resource that has been confirmed, and is yet to get its mark.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Unmarked {
    kind: Kind,
    id: String,
    mark: Mark,
    /// What comes before the mark in its description.
    #[serde(default, skip_serializing_if = "String::is_empty")]
    pub prefix: String,
}

/// The search for one object's resources.
pub struct Claim<'a> {
    pub view: &'a View,
    lineage: String,
    /// Ids that something other than a name has tied to the object.
    evidence: BTreeSet<String>,
    /// An operator has said which ids are the object's, and so that no others are.
    is_decided: bool,
    found: Vec<&'a Resource>,
}

/// The description that upstream gives to most things.
pub fn upstream_description(cluster: &str) -> String {
    format!("Created by cluster-api-provider-openstack cluster {cluster}")
}

impl<'a> Claim<'a> {
    pub fn new(view: &'a View, object: &impl kube::Resource, lineage: &str) -> Self {
        let vouched = object.annotation(annotation::ADOPT);
        let evidence = vouched.unwrap_or_default().split(',').map(|id| id.trim().into()).collect();
        Self {
            view,
            lineage: lineage.into(),
            evidence,
            is_decided: vouched.is_some(),
            found: Vec::new(),
        }
    }

    pub fn vouch<'b>(&mut self, ids: impl IntoIterator<Item = &'b str>) {
        self.evidence.extend(ids.into_iter().map(Into::into));
    }

    pub fn is_vouched(&self, resource: &Resource) -> bool {
        self.evidence.contains(resource.id())
    }

    /// Claims the one of this name that there is evidence for. Without one, it waits if another
    /// could be the object's.
    pub fn pick(
        &mut self,
        query: &Query,
        name: &str,
        is_plausible: impl Fn(&Resource) -> bool,
    ) -> Plan<Option<&'a Resource>> {
        let mut namesakes = self.view.list(query)?.iter().filter(|it| it.name() == name);
        if let Some(confirmed) = namesakes.clone().find(|it| self.is_vouched(it)) {
            return self.take(confirmed).map(Some);
        }
        match namesakes.find(|it| !self.is_decided && Mark::on(it).is_none() && is_plausible(it)) {
            Some(doubtful) => {
                self.view.poll(query, Reason::AdoptionAmbiguous(doubtful.to_string()))
            }
            None => Ok(None),
        }
    }

    pub fn take(&mut self, resource: &'a Resource) -> Plan<&'a Resource> {
        if Mark::on(resource).is_some_and(|mark| mark.lineage() != self.lineage) {
            return self.view.poll(&resource.origin, Reason::NotOurs(resource.to_string()));
        }
        self.found.push(resource);
        Ok(resource)
    }

    /// Ends the search for one owner. What has been found gets a mark that it bears already, as
    /// after the loss of the record, or else `fresh`.
    pub fn close(&mut self, fresh: Mark) -> (Mark, Vec<Unmarked>) {
        let found = std::mem::take(&mut self.found);
        let mark = found.iter().find_map(|it| Mark::on(it)).unwrap_or(fresh);
        // A port is found by its whole description, and the rest of that was in the record.
        let is_bare = |it: &&Resource| match it.kind() {
            Kind::Port => it["description"] != json!(mark),
            _ => Mark::on(it).is_none(),
        };
        let bare = found.into_iter().filter(is_bare);
        let unmarked = bare.map(|it| Unmarked {
            kind: it.kind(),
            id: it.id().into(),
            mark: mark.clone(),
            prefix: String::new(),
        });
        let unmarked = unmarked.collect();
        (mark, unmarked)
    }
}

/// A server or a load balancer that has failed takes no mark, so a deletion does without.
pub fn mark_all(view: &View, unmarked: &[Unmarked], is_deleting: bool) -> Plan {
    for Unmarked { kind, id, mark, prefix } in unmarked {
        let description = format!("{prefix}{mark}");
        let is_done = |it: &Resource| {
            mark.covers(it) && (*kind != Kind::Port || it["description"] == description)
        };
        let Some(it) = view.get(*kind, id)?.filter(|it| !is_done(it)) else { continue };
        return match kind {
            Kind::Server if is_deleting || it.status() == "ERROR" && !it.has_run() => {
                view.delete(it)
            }
            Kind::Server
                if !["ACTIVE", "PAUSED", "SHUTOFF", "SUSPENDED"].contains(&it.status()) =>
            {
                view.poll(&it.origin, Reason::not_active(it))
            }
            Kind::LoadBalancer if is_deleting => balancer::remove(view, it),
            Kind::Server => {
                let tags = Vec::from_iter(it.tags().chain(mark.server_tags()));
                view.change(Change::action(it, Method::PUT, "tags", json!({"tags": tags})))
            }
            Kind::Volume => {
                let body = json!({"metadata": mark.volume_metadata()});
                view.change(Change::action(it, Method::POST, "metadata", body))
            }
            _ => view.change(Change::update(it, json!({"description": description}))),
        };
    }
    Ok(())
}

/// Removes upstream's OpenStackServer of this name, and leaves what it stood for.
pub fn release(view: &View, name: &str) -> Plan {
    view.predecessor(name)?.map_or(Ok(()), |_| view.take(Step::ReleaseServerObject(name.into())))
}

fn objects(kube: &Client, namespace: &str) -> Api<DynamicObject> {
    let kind =
        GroupVersionKind::gvk("infrastructure.cluster.x-k8s.io", "v1alpha1", "OpenStackServer");
    Api::namespaced_with(kube.clone(), namespace, &ApiResource::from_gvk(&kind))
}

/// A kind that is not installed has no objects.
async fn read_object(kube: &Client, key: &Key) -> kube::Result<Option<DynamicObject>> {
    match objects(kube, &key.namespace).get(&key.name).await {
        Err(kube::Error::Api(status)) if status.code == 404 => Ok(None),
        answer => answer.map(Some),
    }
}

/// Returns its status.
pub async fn find_object(kube: &Client, key: &Key) -> kube::Result<Option<Value>> {
    Ok(read_object(kube, key).await?.map(|object| object.data["status"].clone()))
}

pub async fn release_object(kube: &Client, key: &Key) -> kube::Result<()> {
    let Some(mut object) = read_object(kube, key).await? else { return Ok(()) };
    let api = objects(kube, &key.namespace);
    object.finalizers_mut().retain(|it| it != finalizer::OPENSTACK_SERVER);
    let metadata =
        json!({"finalizers": object.finalizers(), "resourceVersion": object.resource_version()});
    let freed = api
        .patch(&key.name, &PatchParams::default(), &Patch::Merge(json!({"metadata": metadata})))
        .await?;
    // If upstream's provider still runs and has put its finalizer back, it would delete the server.
    let unchanged = Preconditions { uid: freed.uid(), resource_version: freed.resource_version() };
    api.delete_opt(&key.name, &DeleteParams::default().preconditions(unchanged)).await.map(drop)
}
