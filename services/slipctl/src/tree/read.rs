//! Reads the objects of a cluster, with a request for each kind and not for each object.

use std::collections::{HashMap, HashSet};

use anyhow::Context;
use futures::{StreamExt, TryStreamExt, future::try_join_all, stream};
use kube::{
    Client, Resource,
    api::{ApiResource, DynamicObject, GetParams, ListParams},
    core::Request,
    error::DiscoveryError,
};
use serde::Deserialize;
use slipway_api::{
    Cluster, Machine, MachineDeployment, MachineHealthCheck, MachineSet, contract::Reference,
    names::label,
};

use super::Object;
use crate::management::Management;

const AT_ONCE: usize = 16;

pub struct Objects {
    pub cluster: Object,
    /// The core kinds that name it in their spec.
    pub members: Vec<Object>,
    /// What any of those refers to.
    pub provided: Vec<Object>,
}

pub async fn clusters(kube: &Client, namespace: Option<&str>) -> kube::Result<Vec<Object>> {
    list(kube, &ApiResource::erase::<Cluster>(&()), namespace, &ListParams::default()).await
}

pub async fn objects(management: &Management, name: &str) -> anyhow::Result<Objects> {
    let Management { kube, namespace, .. } = management;
    let labelled = ListParams::default().labels(&format!("{}={name}", label::CLUSTER_NAME));
    let unlabelled = ListParams::default().labels(&format!("!{}", label::CLUSTER_NAME));
    let of_kind = async |kind: ApiResource| {
        // It has no label until a controller has seen it, which may be between the two lists.
        let unseen = list(kube, &kind, Some(namespace), &unlabelled).await?;
        let mut all = list(kube, &kind, Some(namespace), &labelled).await?;
        let names: HashSet<_> = all.iter().map(|it| it.metadata.name.clone()).collect();
        all.extend(unseen.into_iter().filter(|it| !names.contains(&it.metadata.name)));
        kube::Result::<_>::Ok(all)
    };
    let kinds = [
        ApiResource::erase::<MachineSet>(&()),
        ApiResource::erase::<Machine>(&()),
        ApiResource::erase::<MachineDeployment>(&()),
        ApiResource::erase::<MachineHealthCheck>(&()),
    ];
    let kind = ApiResource::erase::<Cluster>(&());
    let (cluster, lists) =
        tokio::join!(get(kube, &kind, namespace, name), try_join_all(kinds.map(of_kind)));
    let cluster = cluster.with_context(|| format!("in the namespace {namespace}"))?;
    let mut members = lists?.concat();
    members.retain(|member| member.spec["clusterName"] == name);

    let mut groups = HashMap::<_, Vec<_>>::new();
    for reference in members.iter().chain([&cluster]).flat_map(Object::references) {
        groups.entry(reference.api_group.clone()).or_default().push(reference);
    }
    let reads = groups.iter().map(|(group, wanted)| provided(management, group, wanted, &labelled));
    Ok(Objects { provided: try_join_all(reads).await?.concat(), cluster, members })
}

/// What does not exist or may not be read is left out: whatever refers to it says how it is.
async fn provided(
    Management { kube, namespace, .. }: &Management,
    group: &str,
    wanted: &[Reference],
    labelled: &ListParams,
) -> kube::Result<Vec<Object>> {
    let kinds = match kube::discovery::group(kube, group).await {
        Err(kube::Error::Discovery(DiscoveryError::MissingApiGroup(_))) => return Ok(Vec::new()),
        served => served?.resources_by_stability(),
    };
    let kinds = kinds.iter().map(|(kind, _)| kind);
    let read = async |kind: &ApiResource| -> kube::Result<Vec<Object>> {
        let mut found = match list(kube, kind, Some(namespace), labelled).await {
            Err(kube::Error::Api(status)) if status.code == 403 => return Ok(Vec::new()),
            listed => listed?,
        };
        let names: HashSet<_> = found.iter().map(|it| it.metadata.name.clone()).collect();
        let unclaimed =
            wanted.iter().filter(|it| it.kind == kind.kind && !names.contains(&it.name));
        let gets = stream::iter(unclaimed).map(async |it| {
            match get(kube, kind, namespace, &it.name).await {
                Err(kube::Error::Api(status)) if status.is_not_found() => kube::Result::Ok(None),
                answer => answer.map(Some),
            }
        });
        found.extend(gets.buffered(AT_ONCE).try_collect::<Vec<_>>().await?.into_iter().flatten());
        Ok(found)
    };
    let in_use = kinds.filter(|kind| wanted.iter().any(|it| it.kind == kind.kind));
    Ok(try_join_all(in_use.map(read)).await?.concat())
}

async fn get(
    kube: &Client,
    kind: &ApiResource,
    namespace: &str,
    name: &str,
) -> kube::Result<Object> {
    let request = Request::new(DynamicObject::url_path(kind, Some(namespace)));
    kube.request(request.get(name, &GetParams::default()).map_err(kube::Error::BuildRequest)?).await
}

async fn list(
    kube: &Client,
    kind: &ApiResource,
    namespace: Option<&str>,
    params: &ListParams,
) -> kube::Result<Vec<Object>> {
    #[derive(Deserialize)]
    struct List {
        items: Vec<Object>,
    }

    let request = Request::new(DynamicObject::url_path(kind, namespace)).list(params);
    Ok(kube.request::<List>(request.map_err(kube::Error::BuildRequest)?).await?.items)
}
