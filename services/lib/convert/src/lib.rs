//! Converts the objects of Cluster API and its OpenStack provider from `v1beta1` to `v1beta2`.

mod kinds;
mod rule;

use serde_json::Value;

/// What a conversion did.
#[derive(Debug, Default, PartialEq)]
pub struct Outcome {
    pub converted: bool,
    /// What it could not carry over.
    pub losses: Vec<Remark>,
}

/// A field, by its path, and what is the matter with it.
#[derive(Debug, PartialEq, thiserror::Error)]
#[error("{field}: {matter}")]
pub struct Remark {
    pub field: String,
    pub matter: &'static str,
}

/// An object of another version or provider stays as it is. Of the others, the status is dropped.
///
/// After an error, which names a value that is not what `v1beta1` has there, it is half converted.
pub fn convert(object: &mut Value) -> Result<Outcome, Remark> {
    let text = |key: &str| object[key].as_str().unwrap_or_default().to_owned();
    let (version, kind) = (text("apiVersion"), text("kind"));
    let (group, version) = version.split_once('/').unwrap_or_default();
    let left = |field: &str, matter| {
        Ok(Outcome { converted: false, losses: vec![Remark { field: field.into(), matter }] })
    };
    let rules = match kinds::rules(group, &kind) {
        Some(_) if version.starts_with("v1alpha") => {
            return left("apiVersion", "only v1beta1 is converted, so the object is left as it is");
        }
        _ if version != "v1beta1" => return Ok(Outcome::default()),
        Some(_) if !object["spec"]["topology"].is_null() => {
            return left(
                "spec.topology",
                "Slipway has no ClusterClass, so the object is left as it is",
            );
        }
        Some(rules) => rules,
        None if kinds::is_unserved(group, &kind) => {
            return left("kind", "Slipway does not serve it, so the object is left as it is");
        }
        None => return Ok(Outcome::default()),
    };
    let mut run =
        rule::Run { namespace: object["metadata"]["namespace"].clone(), losses: Vec::new() };
    run.apply(&[rule::Rule::Within("spec", rules)], object, "")?;
    rule::take(object, "status");
    rule::take(object, "metadata.managedFields");
    object["apiVersion"] = format!("{group}/v1beta2").into();
    Ok(Outcome { converted: true, losses: run.losses })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn converted(group: &str, kind: &str, spec: Value) -> Result<(Value, Vec<String>), String> {
        let version = format!("{group}cluster.x-k8s.io/v1beta1");
        let mut object = json!({"apiVersion": version, "kind": kind, "spec": spec});
        object["metadata"] = json!({"namespace": "a"});
        let losses = convert(&mut object).map_err(|error| error.to_string())?.losses;
        Ok((object["spec"].take(), losses.into_iter().map(|loss| loss.field).collect()))
    }

    #[test]
    fn durations_become_seconds_and_a_bad_one_is_named() {
        let drain = |timeout| converted("", "Machine", json!({"nodeDrainTimeout": timeout}));
        for (timeout, seconds) in [("1h2m3s", 3723), ("1.5m", 90), ("0", 0), ("0s", 0)] {
            assert_eq!(
                drain(timeout),
                Ok((json!({"deletion": {"nodeDrainTimeoutSeconds": seconds}}), vec![]))
            );
        }
        // Zero would mean no limit at all.
        assert_eq!(drain("500ms").unwrap().0["deletion"]["nodeDrainTimeoutSeconds"], 1);
        assert_eq!(drain("soon").unwrap_err(), "spec.nodeDrainTimeout: it is no duration");
    }

    #[test]
    fn what_is_empty_goes_unless_that_has_a_meaning() {
        let join = |arguments| {
            let node = json!({"taints": [], "kubeletExtraArgs": arguments});
            json!({"controlPlane": {}, "nodeRegistration": node})
        };
        let old = join(json!({"b": "", "a": "1"}));
        let spec =
            json!({"files": [], "clusterConfiguration": {"dns": {}}, "joinConfiguration": old});
        let arguments = json!([{"name": "a", "value": "1"}, {"name": "b", "value": ""}]);
        assert_eq!(
            converted("bootstrap.", "KubeadmConfig", spec).unwrap().0,
            json!({"joinConfiguration": join(arguments)})
        );
    }

    #[test]
    fn what_go_took_for_unset_goes_and_other_zeros_stay() {
        let spec = json!({
            "files": [{"path": "/a", "owner": "", "append": false}],
            "users": [{"name": "a", "lockPassword": false}],
            "verbosity": 0,
            "initConfiguration": {
                "localAPIEndpoint": {"bindPort": 0},
                "nodeRegistration": {"kubeletExtraArgs": {"a": null}},
            },
        });
        let expected = json!({"files": [{"path": "/a"}], "users": spec["users"], "verbosity": 0});
        assert_eq!(converted("bootstrap.", "KubeadmConfig", spec).unwrap().0, expected);
    }

    #[test]
    fn a_flavors_id_wins_over_its_name_and_a_switch_is_turned_round() {
        let spec =
            json!({"flavor": "big", "flavorID": "7", "ports": [{"disablePortSecurity": true}, {}]});
        let expected = json!({"flavor": {"id": "7"}, "ports": [{"enablePortSecurity": false}, {}]});
        assert_eq!(converted("infrastructure.", "OpenStackMachine", spec).unwrap().0, expected);
    }

    #[test]
    fn a_reference_into_another_namespace_is_a_loss() {
        let from = |namespace| {
            let reference =
                json!({"apiVersion": "x.io/v1", "kind": "K", "name": "n", "namespace": namespace});
            converted("", "Cluster", json!({"infrastructureRef": reference})).unwrap()
        };
        let spec = json!({"infrastructureRef": {"apiGroup": "x.io", "kind": "K", "name": "n"}});
        assert_eq!(from("a"), (spec.clone(), vec![]));
        assert_eq!(from("b"), (spec, vec!["spec.infrastructureRef.namespace".into()]));
    }
}
