//! A parent records how many children it has, and under which UID.
//!
//! A restore brings objects back in any order, under new UIDs. A parent that came first would
//! otherwise replace children that are only late, and whose machines are running.

use kube::{Resource, ResourceExt, core::object::HasStatus};
use serde::{Deserialize, Serialize};
use serde_json::json;
use slipway_api::names::annotation;
use slipway_controller::{Edit, Meta, act};

use crate::{reason::Reason, reservation, stages::Plan};

#[derive(Serialize, Deserialize)]
struct Census {
    parent: String,
    /// Empty if the children have yet to be seen.
    uid: String,
    count: usize,
}

/// The annotation's value for a parent that is being created.
pub fn of_newborn(name: &str) -> String {
    json!(Census { parent: name.into(), uid: String::new(), count: 0 }).to_string()
}

/// Adds to `edit` that the parent has that many children.
pub fn record(edit: Edit, parent: &impl Resource, count: usize) -> Edit {
    write(edit, parent, parent.uid().unwrap_or_default(), count)
}

/// The first edit of a parent, which gets its finalizer and its census together.
pub fn begin(edit: Edit, parent: &impl Resource) -> Edit {
    if read(parent).is_some() { edit } else { record(edit, parent, 0) }
}

/// For a parent that another controller has run. Without a status it has just been restored, and
/// all its children are to be expected. This must come before any status is written.
pub fn inherit<Step>(
    parent: &(impl Resource + HasStatus),
    finalizer: &str,
    desired: usize,
    step: fn(Edit) -> Step,
) -> Plan<Step> {
    if read(parent).is_some() || !parent.has_finalizer(finalizer) {
        return Ok(());
    }
    let expected = if parent.status().is_none() { desired } else { 0 };
    act(step(write(Edit::of(parent), parent, String::new(), expected)))
}

/// Waits while a restored parent has fewer children than it had.
pub fn back(parent: &impl Resource, present: usize) -> Result<(), Reason> {
    match read(parent).filter(|census| Some(&census.uid) != parent.meta().uid.as_ref()) {
        Some(Census { count, .. }) if present < count => {
            Err(Reason::WaitingForRestore { present, expected: count })
        }
        _ => Ok(()),
    }
}

/// Waits until the children are back, and from then on keeps the count.
pub fn complete<Step>(
    parent: &impl Resource,
    present: usize,
    desired: usize,
    step: fn(Edit) -> Step,
) -> Plan<Step> {
    back(parent, present)?;
    let Some(Census { uid, count, .. }) = read(parent) else { return Ok(()) };
    let is_due = match Some(uid) == parent.uid() {
        true if reservation::pending(parent).is_some() => false,
        true => count < present || count > present.max(desired),
        false => present > 0,
    };
    if is_due { act(step(record(Edit::of(parent), parent, present))) } else { Ok(()) }
}

/// Whether these are all the children that the parent has made. The count rises with each
/// reservation, so a cache that lags shows fewer.
pub fn accounts_for(parent: &impl Resource, present: usize) -> bool {
    present > 0 && read(parent).is_some_and(|census| census.count == present)
}

/// One under another name came along with a copied manifest.
fn read(parent: &impl Resource) -> Option<Census> {
    let census: Census = serde_json::from_str(parent.annotation(annotation::CHILDREN)?).ok()?;
    (census.parent == parent.name_any()).then_some(census)
}

fn write(edit: Edit, parent: &impl Resource, uid: String, count: usize) -> Edit {
    let census = Census { parent: parent.name_any(), uid, count };
    edit.annotation(annotation::CHILDREN, &json!(census).to_string())
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use slipway_api::MachineSet;

    use super::*;
    use crate::fixtures::*;

    fn set(parent: &str, uid: &str) -> Arc<MachineSet> {
        let census = json!({"parent": parent, "uid": uid, "count": 3}).to_string();
        object("set", json!({"metadata": {"annotations": {annotation::CHILDREN: census}}}))
    }

    #[test]
    fn only_a_parent_under_a_new_uid_waits_for_its_children() {
        let next = |set: Arc<MachineSet>, present| next(complete(&*set, present, 3, |_| "record"));
        assert!(next(set("set", "earlier"), 2).contains("with 3 children, and 2 are back"));
        assert_eq!(next(set("set", "earlier"), 3), "record");
        assert_eq!(next(set("set", "uid-set"), 2), "settled");
        assert_eq!(next(set("original", "earlier"), 0), "settled");
    }
}
