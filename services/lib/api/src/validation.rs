//! Rules that the schemas of several kinds share.
//!
//! The API server accepts a rule only if its cost is bounded, so what a rule reads has a limit.

use schemars::Schema;
use serde_json::{Value, json};

const MOST_LABELS: u32 = 256;
pub const LABEL_VALUE: &str = "^(([A-Za-z0-9][-A-Za-z0-9_.]*)?[A-Za-z0-9])?$";

fn rule(schema: &mut Schema, rule: &str, message: &str) {
    let rules = schema.ensure_object().entry("x-kubernetes-validations").or_insert(json!([]));
    if let Value::Array(rules) = rules {
        rules.push(json!({"rule": rule, "message": message}));
    }
}

pub fn immutable(schema: &mut Schema) {
    rule(schema, "self == oldSelf", "cannot be changed");
}

pub fn annotations(schema: &mut Schema) {
    schema.insert("maxProperties".into(), MOST_LABELS.into());
    let valid = "self.all(key, !format.qualifiedName().validate(key.lowerAscii()).hasValue())";
    rule(schema, valid, "has a key that is not a name with an optional DNS prefix");
}

pub fn labels(schema: &mut Schema) {
    annotations(schema);
    schema.insert("additionalProperties".into(), label_value());
}

fn label_value() -> Value {
    json!({"type": "string", "maxLength": 63, "pattern": LABEL_VALUE})
}

pub fn selector(schema: &mut Schema) {
    let expression = json!({
        "type": "object",
        "required": ["key", "operator"],
        "properties": {
            "key": {"type": "string", "minLength": 1, "maxLength": 317},
            "operator": {
                "type": "string",
                "maxLength": 12,
                "pattern": "^(In|NotIn|Exists|DoesNotExist)$",
            },
            "values": {"type": "array", "maxItems": 256, "items": label_value()},
        },
        "x-kubernetes-validations": [{
            "rule": "self.operator.endsWith('In') == (size(self.?values.orValue([])) > 0)",
            "message": "In and NotIn need values, and the other operators take none",
        }],
    });
    let properties = json!({
        "matchLabels": {
            "description": "Labels that must have these values.",
            "type": "object",
            "maxProperties": MOST_LABELS,
            "additionalProperties": label_value(),
        },
        "matchExpressions": {
            "description": "Further requirements, which must all be met.",
            "type": "array",
            "maxItems": 64,
            "items": expression,
        },
    });
    let schema = schema.ensure_object();
    schema.retain(|key, _| key == "description");
    schema.insert("type".into(), "object".into());
    schema.insert("properties".into(), properties);
    schema.insert("x-kubernetes-map-type".into(), "atomic".into());
}

pub fn narrow_selector(schema: &mut Schema) {
    selector(schema);
    let is_set =
        "size(self.?matchLabels.orValue({})) + size(self.?matchExpressions.orValue([])) > 0";
    rule(schema, is_set, "must not be empty");
}

pub fn gates(schema: &mut Schema) {
    keyed(schema, 32, &["conditionType"]);
}

pub fn taints(schema: &mut Schema) {
    keyed(schema, 64, &["key", "effect"]);
}

fn keyed(schema: &mut Schema, most: u32, keys: &[&str]) {
    schema.insert("maxItems".into(), most.into());
    schema.insert("x-kubernetes-list-type".into(), "map".into());
    schema.insert("x-kubernetes-list-map-keys".into(), json!(keys));
}
