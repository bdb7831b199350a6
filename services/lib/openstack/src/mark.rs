//! The mark by which a resource is known to be ours.
//!
//! `slipway-<lineage>-<cluster>-<host>`: the lineage comes from the cluster's namespace and name,
//! and the other two are random. A cluster's own resources lack the last part.

use std::fmt;

use aws_lc_rs::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::api::{Kind, Query, Resource, text};

const PREFIX: &str = "slipway-";
const LINEAGE_ENDS: usize = PREFIX.len() + 12;
const CLUSTER_ENDS: usize = LINEAGE_ENDS + 17;
const HOST_ENDS: usize = CLUSTER_ENDS + 17;
/// Keys of a server's or a volume's metadata.
pub const OWNER: &str = "slipway-owner";
pub const CLUSTER: &str = "slipway-cluster";
/// On a server: the first port of the attempt that made it.
pub const ATTEMPT: &str = "slipway-attempt";

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Mark(String);

/// What all clusters of this namespace and name have in common.
pub fn lineage(namespace: &str, cluster: &str) -> String {
    let hash = digest(&SHA256, format!("{namespace}/{cluster}").as_bytes());
    format!("{PREFIX}{:.12}", hex::encode(hash))
}

impl Mark {
    pub fn for_cluster(lineage: &str, entropy: u64) -> Self {
        Self(format!("{lineage}-{entropy:016x}"))
    }

    pub fn for_host(&self, entropy: u64) -> Self {
        Self(format!("{}-{entropy:016x}", self.cluster()))
    }

    pub fn on(resource: &Resource) -> Option<Self> {
        // A volume that someone has restored from a backup of ours has copied its metadata.
        if resource["metadata"]["src_backup_id"].is_string() {
            return None;
        }
        let described = resource.text("description").rsplit(' ').take(1);
        let mut places =
            described.chain([text(&resource["metadata"][OWNER])]).chain(resource.tags());
        places.find_map(|word| word.to_owned().try_into().ok())
    }

    pub fn lineage(&self) -> &str {
        &self.0[..LINEAGE_ENDS]
    }

    pub fn cluster(&self) -> Self {
        Self(self.0[..CLUSTER_ENDS].into())
    }

    /// A cluster's mark also covers what its hosts' marks do.
    pub fn covers(&self, resource: &Resource) -> bool {
        Self::on(resource).is_some_and(|found| found.0.starts_with(&self.0))
    }

    /// Finds those that have just this mark as their description.
    pub fn described(&self, kind: Kind) -> Query {
        Query::all(kind).with("description", self)
    }

    /// Nova ignores filters on descriptions and metadata.
    pub fn servers(&self) -> Query {
        let is_host = self.0.len() == HOST_ENDS;
        Query::all(Kind::Server).with("tags", if is_host { &self.0 } else { self.lineage() })
    }

    pub fn volumes(&self) -> Query {
        let key = if self.0.len() == HOST_ENDS { OWNER } else { CLUSTER };
        Query::all(Kind::Volume).with("metadata", json!({key: self}))
    }

    pub fn server_tags(&self) -> [&str; 2] {
        [self.lineage(), &self.0]
    }

    pub fn volume_metadata(&self) -> serde_json::Value {
        json!({OWNER: self, CLUSTER: self.cluster()})
    }
}

impl TryFrom<String> for Mark {
    type Error = &'static str;

    fn try_from(word: String) -> Result<Self, Self::Error> {
        let is_mark = [CLUSTER_ENDS, HOST_ENDS].contains(&word.len())
            && word
                .strip_prefix(PREFIX)
                .is_some_and(|rest| rest.chars().all(|it| it == '-' || it.is_ascii_hexdigit()));
        is_mark.then_some(Self(word)).ok_or("this is not a mark")
    }
}

impl fmt::Display for Mark {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn port(description: String) -> Resource {
        Resource::new(Query::all(Kind::Port).into(), json!({"description": description}))
    }

    #[test]
    fn the_format_is_the_one_that_live_resources_bear() {
        let mark = Mark::for_cluster(&lineage("default", "demo"), 1).for_host(2);
        assert_eq!(mark.0, "slipway-02c8c86b636c-0000000000000001-0000000000000002");
    }

    #[test]
    fn a_volume_restored_from_a_backup_of_ours_is_not_ours() {
        let mark = Mark::for_cluster(&lineage("a", "b"), 1).for_host(2);
        let volume = |metadata| Resource::new(mark.volumes().into(), json!({"metadata": metadata}));
        let mut metadata = mark.volume_metadata();
        assert!(mark.covers(&volume(metadata.clone())));
        metadata["src_backup_id"] = "3".into();
        assert!(!mark.covers(&volume(metadata)));
    }

    #[test]
    fn a_cluster_covers_its_hosts_and_not_its_namesakes() {
        let [ours, theirs] = [1, 2].map(|it| Mark::for_cluster(&lineage("a", "b"), it));
        let host = port(format!("storage {}", ours.for_host(3)));
        assert!(ours.covers(&host) && !theirs.covers(&host) && !ours.for_host(4).covers(&host));
        assert!(!ours.covers(&port(format!("{ours} was here"))));
        assert_ne!(lineage("a-b", "c"), lineage("a", "b-c"));
    }
}
