//! How a lock is stored: the claim in Cluster API's ConfigMap, and the record in an annotation of
//! the Cluster.

use jiff::Timestamp;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Resource, ResourceExt, api::ObjectMeta};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use slipway_api::{Cluster, Machine, names::label};
use slipway_apiserver::version;
use slipway_lock_rules::{self as rules, Grant, Holder, Record, State, World};

const RECORD: &str = "slipway.dev/init-lock";
const CLAIM: &str = "lock-information";

#[derive(Debug, thiserror::Error)]
#[error("{place} is damaged")]
pub struct Damage {
    place: String,
    source: serde_json::Error,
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
    since: Option<Timestamp>,
    expires: Option<Timestamp>,
}

pub fn config_map_name(cluster: &str) -> String {
    format!("{cluster}-lock")
}

/// A world without its Machines.
pub fn decode(cluster: &Cluster, config_map: Option<&ConfigMap>) -> Result<World, Damage> {
    let name = cluster.name_any();
    let record = cluster.annotations().get(RECORD).map(|text| serde_json::from_str::<Record>(text));
    let record = record.transpose().map_err(|source| Damage {
        place: format!("annotation {RECORD} of Cluster {name}"),
        source,
    })?;
    let mut world = World {
        cluster_uid: cluster.uid().unwrap_or_default(),
        cluster_deleting: cluster.metadata.deletion_timestamp.is_some(),
        reported_initialized: cluster.control_plane_initialized(),
        // Under another name it came along with a copied manifest.
        record: record.filter(|record| record.cluster_name == name),
        cluster_name: name,
        ..World::default()
    };
    let claim = config_map.filter(|map| !is_left_over(map, &world.cluster_uid)).map(claim);
    world.claim = match world.state() {
        State::Initialized(_) => claim.and_then(Result::ok),
        _ => claim.transpose()?,
    };
    Ok(world)
}

/// Its Cluster has been deleted, and the garbage collector has not come round yet.
fn is_left_over(map: &ConfigMap, cluster_uid: &str) -> bool {
    map.owner_references().iter().any(|owner| owner.kind == "Cluster" && owner.uid != cluster_uid)
}

fn claim(map: &ConfigMap) -> Result<Grant, Damage> {
    let text = map.data.as_ref().and_then(|data| data.get(CLAIM)).map_or("", String::as_str);
    let claim: Claim = serde_json::from_str(text)
        .map_err(|source| Damage { place: format!("ConfigMap {}", map.name_any()), source })?;
    Ok(Grant {
        holder: Holder { name: claim.machine_name, uid: claim.machine_uid, id: claim.machine_id },
        token: version(&map.metadata),
        since: claim.since.or(map.creation_timestamp().map(|time| time.0)).unwrap_or_default(),
        expires: claim.expires,
    })
}

pub fn machine(machine: &Machine, cluster: &str) -> rules::Machine {
    rules::Machine {
        identity: Holder {
            name: machine.name_any(),
            uid: machine.uid().unwrap_or_default(),
            id: machine.id().unwrap_or_default().into(),
        },
        control_plane: machine.is_control_plane() && machine.spec.cluster_name == cluster,
        deleting: machine.metadata.deletion_timestamp.is_some(),
        bootstrapped: machine.is_bootstrapped(),
    }
}

/// The ConfigMap for a claim, conditional on the one that it replaces.
pub fn config_map(cluster: &Cluster, old: Option<&ConfigMap>, grant: Grant) -> ConfigMap {
    let Grant { holder: Holder { name, uid, id }, since, expires, .. } = grant;
    let claim =
        Claim { machine_name: name, machine_uid: uid, machine_id: id, since: Some(since), expires };
    ConfigMap {
        metadata: ObjectMeta {
            name: Some(config_map_name(&cluster.name_any())),
            resource_version: old.and_then(ResourceExt::resource_version),
            labels: Some([(label::CLUSTER_NAME.into(), cluster.name_any())].into()),
            owner_references: Some(cluster.owner_ref(&()).into_iter().collect()),
            ..ObjectMeta::default()
        },
        data: Some([(CLAIM.into(), json!(claim).to_string())].into()),
        ..ConfigMap::default()
    }
}

/// The merge patch that sets or removes the record, unless the Cluster has changed.
pub fn record_patch(cluster: &Cluster, record: Option<&Record>) -> Value {
    json!({"metadata": {
        "resourceVersion": cluster.resource_version(),
        "annotations": {RECORD: record.map(|record| json!(record).to_string())},
    }})
}

#[cfg(test)]
mod tests {
    use super::*;

    const FIRST_RECORD: &str = r#"{"state":"Issued","clusterName":"demo","clusterUid":"c",
        "holder":{"name":"a","uid":"u","id":"i"},"token":7,"since":"2026-01-01T00:00:00Z"}"#;
    const FIRST_CLAIM: &str =
        r#"{"machineName":"a","machineUid":"u","machineId":"i","since":"2026-01-01T00:00:00Z"}"#;

    fn stored(name: &str) -> World {
        let mut cluster = Cluster::new(name, Default::default());
        cluster.annotations_mut().insert(RECORD.into(), FIRST_RECORD.into());
        let map = json!({"metadata": {"resourceVersion": "7"}, "data": {CLAIM: FIRST_CLAIM}});
        decode(&cluster, Some(&serde_json::from_value(map).unwrap())).unwrap()
    }

    #[test]
    fn a_lock_in_the_first_format_opens_whole() {
        let holder = Holder { name: "a".into(), uid: "u".into(), id: "i".into() };
        let since = "2026-01-01T00:00:00Z".parse().unwrap();
        let (world, grant) = (stored("demo"), Grant { holder, token: 7, since, expires: None });
        assert_eq!((world.state(), world.claim.as_ref()), (State::Issued(&grant), Some(&grant)));
    }

    #[test]
    fn a_copied_manifest_does_not_bring_its_record() {
        assert_eq!(stored("copy").record, None);
    }
}
