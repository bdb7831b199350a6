//! Reads and writes, as plain data.

use std::{fmt, sync::Arc};

use http::Method;
use serde_json::{Value, json};

use super::{Kind, Resource, Service};

/// A search, or one resource by its id.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Query {
    pub kind: Kind,
    /// For members.
    pub pool: Option<String>,
    pub id: Option<String>,
    /// Neutron takes a repeated key as a choice.
    pub filters: Vec<(&'static str, String)>,
}

impl Query {
    pub fn all(kind: Kind) -> Self {
        Self { kind, pool: None, id: None, filters: Vec::new() }
    }

    pub fn one(kind: Kind, id: &str) -> Self {
        Self { id: Some(id.into()), ..Self::all(kind) }
    }

    pub fn with(self, key: &'static str, value: impl ToString) -> Self {
        self.with_each(key, [value])
    }

    pub fn with_each(
        mut self,
        key: &'static str,
        values: impl IntoIterator<Item = impl ToString>,
    ) -> Self {
        self.filters.extend(values.into_iter().map(|value| (key, value.to_string())));
        self
    }

    /// Below the service's endpoint.
    pub fn path(&self) -> Vec<&str> {
        let prefix = (self.kind.service() == Service::Octavia).then_some("lbaas");
        let pool = self.pool.iter().flat_map(|pool| ["pools", pool]);
        prefix
            .into_iter()
            .chain(pool)
            .chain([self.kind.collection()])
            .chain(self.id.as_deref())
            .collect()
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Change {
    pub method: Method,
    pub target: Query,
    /// One more part of the path.
    pub action: Option<&'static str>,
    pub body: Option<Value>,
    /// The query that showed the need for it, and will show its effect.
    pub about: Arc<Query>,
}

impl Change {
    /// Fields that are null are left out.
    pub fn create(about: &Query, mut fields: Value) -> Self {
        fields.as_object_mut().into_iter().for_each(|all| all.retain(|_, it| !it.is_null()));
        Self {
            method: Method::POST,
            target: Query { pool: about.pool.clone(), ..Query::all(about.kind) },
            action: None,
            body: Some(json!({about.kind.singular(): fields})),
            about: Arc::new(about.clone()),
        }
    }

    pub fn update(resource: &Resource, fields: Value) -> Self {
        let body = Some(json!({resource.kind().singular(): fields}));
        Self { method: Method::PUT, body, ..Self::delete(resource) }
    }

    pub fn action(resource: &Resource, method: Method, action: &'static str, body: Value) -> Self {
        Self { method, action: Some(action), body: Some(body), ..Self::delete(resource) }
    }

    pub fn delete(resource: &Resource) -> Self {
        let about = resource.origin.clone();
        let target = Query { pool: about.pool.clone(), ..Query::one(about.kind, resource.id()) };
        Self { method: Method::DELETE, target, action: None, body: None, about }
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Query { kind, id, .. } = &self.target;
        match (id, &self.method) {
            (None, _) => write!(f, "create a {}", kind.noun()),
            (Some(id), &Method::DELETE) => write!(f, "delete {} {id}", kind.noun()),
            (Some(id), _) => write!(f, "change {} {id}", kind.noun()),
        }
    }
}
