//! Compares our CRDs with Cluster API's own, which are read from `$CLUSTER_API_FILES/crds/*/`.

use std::{collections::BTreeSet, env, fs, path::Path};

use serde_json::{Value, json};

/// What has to be the same for a manifest, a patch or an apply to mean the same.
const TRAITS: [&str; 4] =
    ["type", "x-kubernetes-int-or-string", "x-kubernetes-list-map-keys", "x-kubernetes-map-type"];

/// Our CRD, and upstream's reduced to the version that we serve.
fn pairs() -> Vec<(Value, Value)> {
    let folder = env::var_os("CLUSTER_API_FILES")
        .expect("CLUSTER_API_FILES must name a folder with Cluster API's CRDs");
    let folders: Vec<_> = fs::read_dir(Path::new(&folder).join("crds"))
        .unwrap()
        .map(|entry| entry.unwrap().path())
        .collect();
    let pair = |ours: Value| {
        let name = format!(
            "{}_{}.yaml",
            text(&ours["spec"]["group"]),
            text(&ours["spec"]["names"]["plural"])
        );
        let file = folders
            .iter()
            .map(|folder| folder.join(&name))
            .find(|file| file.exists())
            .expect(&name);
        let mut theirs: Value = serde_saphyr::from_str(&fs::read_to_string(file).unwrap()).unwrap();
        theirs["spec"]["versions"]
            .as_array_mut()
            .unwrap()
            .retain(|version| version["name"] == "v1beta2");
        (ours["spec"].clone(), theirs["spec"].take())
    };
    slipway_api::crds::all().iter().map(|crd| pair(json!(crd))).collect()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

fn names(value: &Value) -> BTreeSet<&str> {
    let keys = value.as_object().into_iter().flat_map(|fields| fields.keys().map(String::as_str));
    keys.chain(value.as_array().into_iter().flatten().map(text)).collect()
}

#[derive(Default)]
struct Comparison {
    differences: Vec<String>,
    /// The last part of each refused field's path.
    refused: BTreeSet<String>,
}

impl Comparison {
    fn of_all() -> Self {
        let mut comparison = Self::default();
        for (ours, theirs) in pairs() {
            let schema = |crd: &Value, part: &str| {
                crd["versions"][0]["schema"]["openAPIV3Schema"]["properties"][part].clone()
            };
            for part in ["spec", "status"] {
                comparison.compare(
                    &format!("{}.{part}", text(&ours["names"]["kind"])),
                    &schema(&ours, part),
                    &schema(&theirs, part),
                );
            }
        }
        comparison
    }

    fn compare(&mut self, path: &str, ours: &Value, theirs: &Value) {
        if ours["x-kubernetes-validations"][0]["rule"] == "false" {
            self.refused.insert(path.rsplit('.').next().unwrap().into());
            if ours["type"] != theirs["type"] {
                self.differences.push(format!("{path}: refused as another type"));
            }
            return;
        }
        for name in TRAITS.into_iter().filter(|name| ours[name] != theirs[name]) {
            self.differences
                .push(format!("{path}: {name} is {} instead of {}", ours[name], theirs[name]));
        }
        if !ours["enum"].is_null() && names(&ours["enum"]) != names(&theirs["enum"]) {
            self.differences.push(format!("{path}: other choices"));
        }
        for name in names(&ours["required"]).difference(&names(&theirs["required"])) {
            self.differences.push(format!("{path}.{name}: required only here"));
        }
        // Nobody sets a status, so a field of it that we do not report loses nothing.
        let is_status = path.split('.').nth(1) == Some("status");
        for name in names(&ours["properties"]).union(&names(&theirs["properties"])) {
            match (&ours["properties"][name], &theirs["properties"][name]) {
                (Value::Null, _) if is_status => {}
                (Value::Null, _) => self.differences.push(format!("{path}.{name}: missing")),
                (_, Value::Null) => {
                    self.differences.push(format!("{path}.{name}: unknown upstream"))
                }
                (ours, theirs) => self.compare(&format!("{path}.{name}"), ours, theirs),
            }
        }
        for inner in
            ["items", "additionalProperties"].into_iter().filter(|inner| theirs[inner].is_object())
        {
            self.compare(path, &ours[inner], &theirs[inner]);
        }
    }
}

#[test]
fn every_field_of_a_spec_is_the_same_or_is_refused() {
    let differences = Comparison::of_all().differences;
    assert!(differences.is_empty(), "{}", differences.join("\n"));
}

#[test]
fn every_refused_field_is_in_the_docs() {
    let docs = include_str!("../../../../docs/compatibility.md");
    let refused = Comparison::of_all().refused;
    assert!(refused.contains("topology"));
    let missing: Vec<_> =
        refused.iter().filter(|name| !docs.contains(&format!("{name}`"))).collect();
    assert!(missing.is_empty(), "{missing:?}");
}

#[test]
fn names_columns_and_subresources_are_the_same() {
    let summary = |crd: &Value| {
        let (names, version) = (&crd["names"], &crd["versions"][0]);
        let column = |column: &Value| {
            ["name", "type", "jsonPath", "priority"].map(|key| column[key].clone())
        };
        json!({
            "names": (["kind", "plural", "singular", "categories"].map(|key| &names[key])),
            "shortNames": self::names(&names["shortNames"]),
            "scope": crd["scope"],
            "subresources": (["status", "scale"].map(|key| &version["subresources"][key])),
            "columns": version["additionalPrinterColumns"].as_array().into_iter().flatten().map(column).collect::<Vec<_>>(),
        })
    };
    for (ours, theirs) in pairs() {
        assert_eq!(summary(&ours), summary(&theirs));
    }
}
