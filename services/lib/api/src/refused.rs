//! Fields that exist in Cluster API and not in Slipway.

use std::borrow::Cow;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

/// A field that the API server refuses by name.
///
/// Leaving it out of the schema would not do: the API server would drop it, and most clients
/// would report success.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Refused<T = Opaque>(T);

impl<T: JsonSchema> JsonSchema for Refused<T> {
    fn schema_name() -> Cow<'static, str> {
        format!("Refused{}", T::schema_name()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        let mut schema = T::json_schema(generator);
        schema.insert("description".into(), "Not supported: setting this is an error.".into());
        schema.insert(
            "x-kubernetes-validations".into(),
            json!([{"rule": "false", "message": "Slipway does not support this field"}]),
        );
        schema
    }
}

/// An object whose fields Slipway does not look at.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Opaque(Map<String, Value>);

impl JsonSchema for Opaque {
    fn schema_name() -> Cow<'static, str> {
        "Opaque".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": "object", "x-kubernetes-preserve-unknown-fields": true})
    }
}
