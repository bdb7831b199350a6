//! JSON merge patches.

use serde_json::{Map, Value};

/// The merge patch that turns `old` into `new`, or none if they are the same.
pub fn difference(old: &Value, new: &Value) -> Option<Value> {
    let (Value::Object(old), Value::Object(new)) = (old, new) else {
        return (old != new).then(|| new.clone());
    };
    let removed =
        old.keys().filter(|key| !new.contains_key(*key)).map(|key| (key.clone(), Value::Null));
    let changed = new.iter().filter_map(|(key, value)| {
        Some((key.clone(), difference(old.get(key).unwrap_or(&Value::Null), value)?))
    });
    let patch: Map<_, _> = removed.chain(changed).collect();
    (!patch.is_empty()).then_some(patch.into())
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_patch_names_only_what_differs() {
        let old = json!({"same": 1, "gone": 2, "nested": {"same": 1, "list": [1]}});
        let new = json!({"same": 1, "nested": {"same": 1, "list": [1, 2]}});
        assert_eq!(difference(&old, &new), Some(json!({"gone": null, "nested": {"list": [1, 2]}})));
        assert_eq!(difference(&new, &new), None);
    }
}
