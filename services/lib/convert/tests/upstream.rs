//! Checks the conversion against the CRDs and templates in `$CLUSTER_API_FILES`.

use std::{collections::BTreeMap, env, fs, path::PathBuf};

use serde_json::{Value, json};
use slipway_convert::convert;

/// Of a reference, and of kubeadm's own documents. An id wins over a flavor's name.
const SAYING_NOTHING: [&str; 7] =
    ["apiVersion", "kind", "namespace", "fieldPath", "resourceVersion", "uid", "flavor"];

fn folder() -> PathBuf {
    env::var_os("CLUSTER_API_FILES").expect("CLUSTER_API_FILES must name a folder").into()
}

/// A value with every field of the schema. Each leaf but a switch is a number of its own.
fn sample(schema: &Value, path: &str, leaves: &mut BTreeMap<usize, String>) -> Value {
    if let Some(fields) = schema["properties"].as_object() {
        let fields = fields.iter().filter(|(key, _)| *key != "topology");
        return fields
            .map(|(key, it)| (key, sample(it, &format!("{path}.{key}"), leaves)))
            .collect();
    }
    match schema["type"].as_str() {
        Some("array") => json!([sample(&schema["items"], &format!("{path}[0]"), leaves)]),
        Some("object") => json!({"key": sample(&schema["additionalProperties"], path, leaves)}),
        Some("boolean") => json!(true),
        kind => {
            let number = 100_000 + leaves.len();
            leaves.insert(number, path.into());
            if kind == Some("integer") { json!(number) } else { json!(format!("{number}s")) }
        }
    }
}

fn assert_fits(value: &Value, schema: &Value, path: &str) {
    let actual = match value {
        Value::Object(fields) => {
            for (key, inner) in fields {
                let schema = schema["properties"].get(key).or(schema.get("additionalProperties"));
                let path = format!("{path}.{key}");
                assert_fits(inner, schema.unwrap_or_else(|| panic!("{path} is unknown")), &path);
            }
            "object"
        }
        Value::Array(items) => {
            items.iter().for_each(|item| assert_fits(item, &schema["items"], path));
            "array"
        }
        Value::Bool(_) => "boolean",
        Value::Number(_) => "integer",
        _ => "string",
    };
    assert_eq!(schema["type"].as_str().unwrap_or(actual), actual, "{path}");
}

#[test]
fn every_field_lands_in_a_field_of_v1beta2_or_is_named() {
    let folders = fs::read_dir(folder().join("crds")).unwrap().map(|it| it.unwrap().path());
    let mut converted = 0;
    for file in folders.flat_map(|it| fs::read_dir(it).unwrap()) {
        let text = fs::read_to_string(file.unwrap().path()).unwrap();
        let crd = serde_saphyr::from_str::<Value>(&text).unwrap()["spec"].take();
        let schema = |name| {
            let version = crd["versions"].as_array()?.iter().find(|it| it["name"] == name)?;
            Some(&version["schema"]["openAPIV3Schema"]["properties"]["spec"])
        };
        let Some((old, new)) = schema("v1beta1").zip(schema("v1beta2")) else { continue };
        let (kind, mut leaves) = (crd["names"]["kind"].as_str().unwrap(), BTreeMap::new());
        let version = format!("{}/v1beta1", crd["group"].as_str().unwrap());
        let mut object =
            json!({"apiVersion": version, "kind": kind, "spec": sample(old, "spec", &mut leaves)});
        let outcome = convert(&mut object).unwrap();
        if !outcome.converted {
            assert_eq!(outcome.losses.len(), 1, "{kind} is passed over in silence");
            continue;
        }
        assert_fits(&object["spec"], new, kind);
        for (number, path) in leaves {
            let is_kept = object.to_string().contains(&number.to_string());
            let is_named = outcome.losses.iter().any(|loss| path.starts_with(&loss.field));
            let is_idle = SAYING_NOTHING.iter().any(|key| path.ends_with(&format!(".{key}")));
            assert!(is_kept || is_named || is_idle, "{kind}: {path} is lost in silence");
        }
        converted += 1;
    }
    assert_eq!(converted, 14);
}

#[test]
fn upstreams_old_template_becomes_its_new_one() {
    let read = |file| {
        let text = fs::read_to_string(folder().join("templates").join(file)).unwrap();
        serde_saphyr::from_multiple::<Value>(&text.replace("files: []", "")).unwrap()
    };
    let mut objects = read("openstack-v1beta1/cluster-template-capi-v1beta1.yaml");
    let expected = read("openstack-v1beta2/cluster-template.yaml");
    assert_eq!(objects.len(), expected.len());
    for object in &mut objects {
        assert_eq!(convert(object).unwrap().losses, []);
        let is_it =
            |it: &&Value| it["kind"] == object["kind"] && it["metadata"] == object["metadata"];
        assert_eq!(Some(&*object), expected.iter().find(is_it));
    }
}
