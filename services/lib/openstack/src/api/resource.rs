//! One resource, as its service describes it.

use std::{fmt, ops::Deref, sync::Arc};

use serde_json::Value;
use slipway_api::openstack::status::Named;

use super::{Kind, Query};

const LAUNCHED_AT: &str = "OS-SRV-USG:launched_at";
const VOLUMES: &str = "os-extended-volumes:volumes_attached";
/// There are many servers, and most of what Nova says about them is never read.
const KEPT_OF_SERVERS: [&str; 9] =
    ["id", "name", "status", "tags", "metadata", "addresses", "fault", LAUNCHED_AT, VOLUMES];

#[derive(Clone, Debug)]
pub struct Resource {
    /// The query that it was the answer to.
    pub origin: Arc<Query>,
    fields: Value,
}

/// Empty for anything but a string.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

impl Resource {
    pub fn new(origin: Arc<Query>, mut fields: Value) -> Self {
        if let (Kind::Server, Some(fields)) = (origin.kind, fields.as_object_mut()) {
            fields.retain(|key, _| KEPT_OF_SERVERS.contains(&key.as_str()));
        }
        Self { origin, fields }
    }

    pub fn kind(&self) -> Kind {
        self.origin.kind
    }

    pub fn text(&self, field: &str) -> &str {
        text(&self[field])
    }

    pub fn items(&self, field: &str) -> &[Value] {
        self[field].as_array().map_or(&[], Vec::as_slice)
    }

    pub fn id(&self) -> &str {
        self.text("id")
    }

    pub fn name(&self) -> &str {
        self["name"].as_str().unwrap_or(self.text("floating_ip_address"))
    }

    pub fn named(&self) -> Named {
        Named { id: self.id().into(), name: self.name().into() }
    }

    pub fn status(&self) -> &str {
        self["provisioning_status"].as_str().unwrap_or(self.text("status"))
    }

    pub fn tags(&self) -> impl Iterator<Item = &str> {
        self.items("tags").iter().map(text)
    }

    /// Something is attached to it, or it to something.
    pub fn is_in_use(&self) -> bool {
        ["device_id", "port_id"].iter().any(|field| !self.text(field).is_empty())
            || ["attachments", "listeners", "subnets"].iter().any(|it| !self.items(it).is_empty())
    }

    /// For a server: it has started at least once, and so has run its user data.
    pub fn has_run(&self) -> bool {
        self.status() == "ACTIVE" || !self[LAUNCHED_AT].is_null()
    }

    /// For a server.
    pub fn volumes(&self) -> impl Iterator<Item = &str> {
        self.items(VOLUMES).iter().map(|volume| text(&volume["id"]))
    }

    /// For a server: each address, and whether it is a floating IP.
    pub fn addresses(&self) -> impl Iterator<Item = (&str, bool)> {
        let networks = self["addresses"].as_object().into_iter().flat_map(|all| all.values());
        let addresses = networks.filter_map(Value::as_array).flatten();
        addresses.map(|it| (text(&it["addr"]), it["OS-EXT-IPS:type"] == "floating"))
    }
}

impl Deref for Resource {
    type Target = Value;

    fn deref(&self) -> &Value {
        &self.fields
    }
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name() {
            "" => write!(f, "{} {}", self.kind().noun(), self.id()),
            name => write!(f, "{} {name} ({})", self.kind().noun(), self.id()),
        }
    }
}
