//! A parent records its children's names before it creates them.
//!
//! A reply can be lost, and a deposed leader's write can land late. Either way, whoever repeats the
//! work finds the same names, and so makes no extra child.

use std::{
    collections::{BTreeSet, HashSet},
    sync::Arc,
};

use anyhow::bail;
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use kube::{Resource, ResourceExt, api::ObjectMeta};
use serde::{Deserialize, Serialize};
use serde_json::json;
use slipway_api::names::annotation;
use slipway_controller::{Cache, Edit, Key, Kind, Meta, Pass};

use crate::{
    census,
    naming::{NAME_LIMIT, Naming},
    stages::BATCH,
};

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

/// Reserves names for up to `wanted` more children, beside those that are known to be all.
pub async fn reserve<P: Kind, C: Kind<DynamicType = ()>>(
    (parents, parent): (&Cache<P>, &P),
    (children, known): (&Cache<C>, usize),
    (naming, wanted): (&Naming, usize),
) -> anyhow::Result<()> {
    let Key { namespace, name: parent_name } = Key::of(parent);
    let is_free =
        |name: &String| children.get(&mut Pass::default(), &Key::new(&namespace, name)).is_none();
    let names =
        (0..wanted.min(BATCH)).map(|_| naming.draw()).collect::<Result<BTreeSet<_>, _>>()?;
    let names = names.into_iter().filter(is_free).collect();
    let reservation = Reservation { names, parent: parent_name };
    let edit = census::record(Edit::of(parent), parent, known + reservation.names.len())
        .annotation(annotation::RESERVED, &json!(reservation).to_string());
    Ok(parents.edit(parent, &edit).await?)
}

/// Fails if the API server has a child that is not among those that a plan was made on.
pub async fn confirm_known<C: Kind<DynamicType = ()>>(
    parent: &impl Resource,
    (children, known): (&Cache<C>, &[Arc<C>]),
    label: &str,
) -> anyhow::Result<Vec<ObjectMeta>> {
    let known: HashSet<_> = known.iter().map(|child| &child.meta().uid).collect();
    let actual = children.confirm_all(&Key::of(parent).namespace, &selector(label, parent)).await?;
    if let Some(unknown) = actual.iter().find(|child| !known.contains(&child.uid)) {
        let name = unknown.name.as_deref().unwrap_or_default();
        bail!("{} {name} has this parent's label, and is not known to be its child", C::kind(&()));
    }
    Ok(actual)
}

/// Ends a reservation whose children have all been created.
pub fn release(parent: &impl Resource) -> Edit {
    Edit::of(parent).without_annotation(annotation::RESERVED)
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

#[cfg(test)]
mod tests {
    use slipway_api::MachineSet;

    use super::*;

    #[test]
    fn a_long_parent_name_still_gives_a_valid_label() {
        let parent = "a".repeat(100);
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
