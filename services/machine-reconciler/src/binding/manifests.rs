//! Reads manifests the way kubectl does.

use anyhow::{Context, anyhow};
use kube::api::{DynamicObject, GroupVersionKind};
use serde_json::Value;

use crate::sources::Contents;

pub struct Manifest {
    pub kind: GroupVersionKind,
    pub object: DynamicObject,
}

/// An error never quotes the text, which may be a Secret's.
pub fn parse(Contents(values): &Contents) -> anyhow::Result<Vec<Manifest>> {
    let mut manifests = Vec::new();
    for (key, bytes) in values {
        // Kubernetes reads YAML 1.1, in which a mode such as 0644 is octal.
        let options = serde_saphyr::options! {
            legacy_octal_numbers: true,
            duplicate_keys: serde_saphyr::DuplicateKeyPolicy::LastWins,
        };
        let text = str::from_utf8(bytes).with_context(|| format!("{key} is not text"))?;
        let documents: Vec<Value> = serde_saphyr::from_multiple_with_options(text, options)
            .map_err(|error| {
                let line = error.location().map_or(1, |location| location.line());
                anyhow!("{key} cannot be read as YAML, at line {line}")
            })?;
        for (number, object) in (1..).zip(documents.into_iter().flat_map(objects)) {
            let lacking = || {
                format!(
                    "object {number} in {key} needs an apiVersion, a kind, and metadata with a name"
                )
            };
            manifests.push(manifest(object).with_context(lacking)?);
        }
    }
    Ok(manifests)
}

fn objects(mut document: Value) -> Vec<Value> {
    match document {
        Value::Null => Vec::new(),
        Value::Array(items) => items.into_iter().flat_map(objects).collect(),
        _ if document["kind"].as_str().is_some_and(|kind| kind.ends_with("List"))
            && document.get("items").is_some() =>
        {
            objects(document["items"].take())
        }
        _ => vec![document],
    }
}

fn manifest(object: Value) -> Option<Manifest> {
    let object: DynamicObject = serde_json::from_value(object).ok()?;
    object.metadata.name.as_ref()?;
    Some(Manifest { kind: object.types.as_ref()?.try_into().ok()?, object })
}

#[cfg(test)]
mod tests {
    use super::*;

    const POD: &str =
        "apiVersion: v1\nkind: Pod\nmetadata: {name: a}\nspec: {mode: 0644, host: yes}\n";

    fn read(text: &str) -> Result<Vec<Value>, String> {
        let manifests = parse(&Contents(vec![("all.yaml".into(), text.into())]));
        let specs = |all: Vec<Manifest>| {
            all.into_iter().map(|mut it| it.object.data["spec"].take()).collect()
        };
        manifests.map(specs).map_err(|error| format!("{error:#}"))
    }

    #[test]
    fn a_file_means_the_same_however_it_was_saved() {
        let expected = Ok(vec![serde_json::json!({"mode": 420, "host": true})]);
        let json = serde_json::json!({
            "apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"},
            "spec": {"mode": 420, "host": true},
        });
        for text in [
            POD.into(),
            format!("\u{feff}# Source: a\n---\n\n---\n{POD}---\n# the end\n").replace('\n', "\r\n"),
            format!("[{json}]"),
            format!("kind: List\nitems:\n- {json}\n"),
        ] {
            assert_eq!(read(&text), expected, "{text}");
        }
        assert_eq!(read(""), Ok(Vec::new()));
    }

    #[test]
    fn a_mistake_is_located_and_not_quoted() {
        let broken = read(&format!("{POD}password: \"hunter2\" x\n")).unwrap_err();
        assert_eq!(broken, "all.yaml cannot be read as YAML, at line 5");
        let nameless = read(&format!("{POD}---\nhunter2\n")).unwrap_err();
        assert!(
            nameless.starts_with("object 2 in all.yaml needs") && !nameless.contains("hunter2")
        );
    }
}
