//! A parent records its children's names before it creates them.
//!
//! A reply can be lost, and a deposed leader's write can land late. Either way, whoever repeats the
//! work finds the same names, and so makes no extra child.

use std::{collections::HashSet, iter, sync::Arc};

use anyhow::bail;
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use kube::{Resource, ResourceExt};
use rand::seq::IndexedRandom;
use serde::{Deserialize, Serialize};
use serde_json::json;
use slipway_api::names::annotation;
use slipway_controller::{Cache, Edit, Key, Kind, Meta, Pass};

/// The most names that one reservation holds.
const BATCH: usize = 50;
/// The longest label value, and the longest host name.
const NAME_LIMIT: usize = 63;
const SUFFIX_LENGTH: usize = 5;
/// No vowels, so that no words form.
const SUFFIX_ALPHABET: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";

#[derive(Serialize, Deserialize)]
struct Reservation {
    parent: String,
    names: Vec<String>,
}

/// The names that are still to be created. Those in a copy of another parent's manifest are not.
pub fn pending(parent: &impl Resource) -> Option<Vec<String>> {
    let reservation: Reservation =
        serde_json::from_str(parent.annotation(annotation::RESERVED)?).ok()?;
    (reservation.parent == parent.name_any()).then_some(reservation.names)
}

/// Reserves names for up to `wanted` more children, which carry the parent's name in `label`.
///
/// Fails if the API server has such a child that is not among the parent's in the cache.
pub async fn reserve<P: Kind, C: Kind<DynamicType = ()>>(
    (parents, parent): (&Cache<P>, &P),
    (children, known): (&Cache<C>, &[Arc<C>]),
    label: &str,
    wanted: usize,
) -> anyhow::Result<()> {
    let Key { namespace, name: parent_name } = Key::of(parent);
    let known: HashSet<_> = known.iter().map(|child| &child.meta().uid).collect();
    let actual = children.confirm_all(&namespace, &selector(label, parent)).await?;
    if let Some(unknown) = actual.iter().find(|child| !known.contains(&child.uid)) {
        let name = unknown.name.as_deref().unwrap_or_default();
        bail!("{} {name} has this parent's label, and is not known to be its child", C::kind(&()));
    }

    let is_free =
        |name: &String| children.get(&mut Pass::default(), &Key::new(&namespace, name)).is_none();
    let names =
        iter::repeat_with(|| child_name(&parent_name)).filter(is_free).take(wanted.min(BATCH));
    let reservation = json!(Reservation { names: names.collect(), parent: parent_name.clone() });
    let edit = Edit::of(parent).annotation(annotation::RESERVED, &reservation.to_string());
    Ok(parents.edit(parent, &edit).await?)
}

/// Ends a reservation whose children have all been created.
pub async fn release<P: Kind>(parents: &Cache<P>, parent: &P) -> anyhow::Result<()> {
    Ok(parents.edit(parent, &Edit::of(parent).without_annotation(annotation::RESERVED)).await?)
}

/// Selects the children that carry the parent's name in `label`.
pub fn selector(label: &str, parent: &impl Resource) -> String {
    format!("{label}={}", label_value(&parent.name_any()))
}

/// A name as a label's value. One that is too long is hashed the way Cluster API does it.
pub fn label_value(name: &str) -> String {
    if name.len() <= NAME_LIMIT {
        return name.into();
    }
    let fnv1a = |hash: u32, byte: u8| (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193);
    format!(
        "hash_{}_z",
        BASE64_URL_SAFE_NO_PAD.encode(name.bytes().fold(0x811c_9dc5, fnv1a).to_be_bytes())
    )
}

fn child_name(parent: &str) -> String {
    let mut rng = rand::rng();
    let stem = &parent[..parent.len().min(NAME_LIMIT - SUFFIX_LENGTH - 1)];
    let suffix =
        (0..SUFFIX_LENGTH).filter_map(|_| SUFFIX_ALPHABET.choose(&mut rng)).map(|&c| char::from(c));
    format!("{}-{}", stem.trim_end_matches('.'), suffix.collect::<String>())
}

#[cfg(test)]
mod tests {
    use slipway_api::MachineSet;

    use super::*;

    #[test]
    fn a_long_parent_name_still_gives_valid_names_and_labels() {
        let parent = "a".repeat(100);
        assert_eq!(child_name(&parent).len(), NAME_LIMIT);
        assert_eq!(label_value(&parent).len(), "hash_123456_z".len());
    }

    #[test]
    fn a_copied_manifest_does_not_bring_its_reservation() {
        let reserved = |name| {
            let mut set = MachineSet::new(name, Default::default());
            set.annotations_mut()
                .insert(annotation::RESERVED.into(), r#"{"parent":"a","names":["a-1"]}"#.into());
            pending(&set)
        };
        assert_eq!(reserved("a"), Some(vec!["a-1".into()]));
        assert_eq!(reserved("copy"), None);
    }
}
