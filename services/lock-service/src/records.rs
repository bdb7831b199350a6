//! Where the lock is stored: Cluster API's ConfigMap for the claim, and an annotation on the
//! Cluster for the record. Reads are uncached, and writes are compare-and-swap.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{DeleteParams, ListParams, ObjectMeta, Patch, PatchParams, PostParams, Preconditions},
};
use serde::{Deserialize, Serialize};
use serde_json::json;
use slipway_api::{Cluster, Machine, names::label};
use slipway_apiserver::version;

use crate::lock::{self, Grant, Holder, Record, Recorded, World, Write};

const RECORD: &str = "slipway.dev/init-lock";
const CLAIM: &str = "lock-information";

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("there is no Cluster {0}")]
    NoCluster(String),
    #[error("{place} is damaged")]
    Damaged { place: String, source: serde_json::Error },
    #[error("the management API")]
    Api(#[from] kube::Error),
}

/// Cluster API reads `machineName`, and ignores the rest.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Claim {
    machine_name: String,
    #[serde(default)]
    machine_uid: String,
    #[serde(default)]
    machine_id: String,
    since: Option<jiff::Timestamp>,
}

/// A lock as it was read, with the versions that writes are conditional on.
pub struct Stored {
    pub world: World,
    cluster: ObjectMeta,
    config_map: Option<ObjectMeta>,
    clusters: Api<Cluster>,
    config_maps: Api<ConfigMap>,
}

impl Stored {
    pub async fn read(kube: &Client, namespace: &str, name: &str) -> Result<Self, Error> {
        let clusters = Api::<Cluster>::namespaced(kube.clone(), namespace);
        let config_maps = Api::<ConfigMap>::namespaced(kube.clone(), namespace);
        let cluster = clusters.get_metadata_opt(name).await?;
        let cluster = cluster.ok_or_else(|| Error::NoCluster(format!("{namespace}/{name}")))?;
        let config_map = config_maps.get_opt(&format!("{name}-lock")).await?;

        let record =
            cluster.annotations().get(RECORD).map(|text| serde_json::from_str::<Record>(text));
        let record = record
            .transpose()
            .map_err(damaged(format!("annotation {RECORD} of Cluster {name}")))?;
        let mut world = World {
            cluster_name: name.into(),
            cluster_uid: cluster.uid().unwrap_or_default(),
            cluster_deleting: cluster.metadata.deletion_timestamp.is_some(),
            // Under another name it came along with a copied manifest.
            record: record.filter(|record| record.cluster_name == name),
            ..World::default()
        };
        let claim =
            config_map.as_ref().filter(|map| !is_left_over(map, &world.cluster_uid)).map(claim);
        if world.record.as_ref().is_some_and(|record| record.state == Recorded::Initialized) {
            world.claim = claim.and_then(Result::ok);
        } else {
            world.claim = claim.transpose()?;
            world.machines = machines(Api::namespaced(kube.clone(), namespace), &world).await?;
        }
        let config_map = config_map.map(|map| map.metadata);
        Ok(Self { world, cluster: cluster.metadata, config_map, clusters, config_maps })
    }

    /// Makes the write and takes in its result. A conflict means that the lock must be read again.
    pub async fn write(&mut self, write: Write) -> Result<(), Error> {
        match write {
            Write::Claim(holder) => self.claim(holder).await,
            Write::DropClaim => self.drop_claim().await,
            Write::Record(record) => self.record(Some(record)).await,
            Write::DropRecord => self.record(None).await,
        }
    }

    async fn claim(&mut self, holder: Holder) -> Result<(), Error> {
        let (machine_name, machine_uid, machine_id) = (holder.name, holder.uid, holder.id);
        let content =
            Claim { machine_name, machine_uid, machine_id, since: Some(jiff::Timestamp::now()) };
        let name = format!("{}-lock", self.world.cluster_name);
        let cluster = Cluster { metadata: self.cluster.clone(), ..Cluster::default() };
        let map = ConfigMap {
            metadata: ObjectMeta {
                name: Some(name.clone()),
                resource_version: self
                    .config_map
                    .as_ref()
                    .and_then(|old| old.resource_version.clone()),
                labels: Some([(label::CLUSTER_NAME.into(), cluster.name_any())].into()),
                owner_references: Some(cluster.owner_ref(&()).into_iter().collect()),
                ..ObjectMeta::default()
            },
            data: Some([(CLAIM.into(), json!(content).to_string())].into()),
            ..ConfigMap::default()
        };
        let map = match self.config_map {
            Some(_) => {
                self.config_maps.patch(&name, &PatchParams::default(), &Patch::Merge(&map)).await?
            }
            None => self.config_maps.create(&PostParams::default(), &map).await?,
        };
        self.world.claim = Some(claim(&map)?);
        self.config_map = Some(map.metadata);
        Ok(())
    }

    async fn drop_claim(&mut self) -> Result<(), Error> {
        if let Some(ObjectMeta { name: Some(name), uid, resource_version, .. }) =
            self.config_map.take()
        {
            let params =
                DeleteParams::default().preconditions(Preconditions { uid, resource_version });
            self.config_maps.delete_opt(&name, &params).await?;
        }
        self.world.claim = None;
        Ok(())
    }

    async fn record(&mut self, record: Option<Record>) -> Result<(), Error> {
        let patch = Patch::Merge(json!({"metadata": {
            "resourceVersion": self.cluster.resource_version,
            "annotations": {RECORD: record.as_ref().map(|record| json!(record).to_string())},
        }}));
        let params = PatchParams {
            field_manager: Some("slipway-lock-service".into()),
            ..Default::default()
        };
        self.cluster =
            self.clusters.patch_metadata(&self.world.cluster_name, &params, &patch).await?.metadata;
        self.world.record = record;
        Ok(())
    }
}

fn damaged(place: String) -> impl FnOnce(serde_json::Error) -> Error {
    |source| Error::Damaged { place, source }
}

/// Its Cluster has been deleted, and the garbage collector has not come round yet.
fn is_left_over(map: &ConfigMap, cluster_uid: &str) -> bool {
    map.owner_references().iter().any(|owner| owner.kind == "Cluster" && owner.uid != cluster_uid)
}

fn claim(map: &ConfigMap) -> Result<Grant, Error> {
    let text = map.data.as_ref().and_then(|data| data.get(CLAIM)).map_or("", String::as_str);
    let claim: Claim =
        serde_json::from_str(text).map_err(damaged(format!("ConfigMap {}", map.name_any())))?;
    Ok(Grant {
        holder: Holder { name: claim.machine_name, uid: claim.machine_uid, id: claim.machine_id },
        token: version(&map.metadata),
        since: claim.since.or(map.creation_timestamp().map(|time| time.0)).unwrap_or_default(),
    })
}

async fn machines(api: Api<Machine>, world: &World) -> Result<Vec<lock::Machine>, Error> {
    let selector =
        format!("{}={},{}", label::CLUSTER_NAME, world.cluster_name, label::CONTROL_PLANE);
    let mut machines = api.list(&ListParams::default().labels(&selector)).await?.items;
    // A holder that has lost its labels is still running.
    let grant = world.record.as_ref().map(|record| &record.grant).or(world.claim.as_ref());
    if let Some(Grant { holder, .. }) = grant
        && !machines.iter().any(|machine| machine.name_any() == holder.name)
    {
        machines.extend(api.get_opt(&holder.name).await?);
    }
    let facts = |machine: Machine| lock::Machine {
        identity: Holder {
            name: machine.name_any(),
            uid: machine.uid().unwrap_or_default(),
            id: machine.id().unwrap_or_default().into(),
        },
        control_plane: machine.is_control_plane()
            && machine.spec.cluster_name == world.cluster_name,
        deleting: machine.metadata.deletion_timestamp.is_some(),
        bootstrapped: machine.is_bootstrapped(),
    };
    Ok(machines.into_iter().map(facts).collect())
}
