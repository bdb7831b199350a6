//! How a group's Machines are replaced.

use std::borrow::Cow;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use macro_rules_attribute::apply;
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};

use crate::{choice, model};

/// A number of Machines, or a percentage of them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Amount {
    Count(u32),
    Percent(String),
}

impl Amount {
    pub fn rounded_down(&self, of: usize) -> usize {
        self.hundredths(of) / 100
    }

    pub fn rounded_up(&self, of: usize) -> usize {
        self.hundredths(of).div_ceil(100)
    }

    fn hundredths(&self, of: usize) -> usize {
        match self {
            Self::Count(count) => *count as usize * 100,
            Self::Percent(text) => {
                usize::from(text.trim_end_matches('%').parse().unwrap_or(0u16)) * of
            }
        }
    }
}

impl JsonSchema for Amount {
    fn schema_name() -> Cow<'static, str> {
        "Amount".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({
            "x-kubernetes-int-or-string": true,
            "minimum": 0,
            "maximum": i32::MAX,
            "pattern": "^[0-9]{1,4}%$",
        })
    }
}

#[apply(model)]
pub struct Rollout {
    /// Once this time has passed, Machines that are older than it are replaced.
    pub after: Option<Time>,
    /// How Machines are replaced.
    pub strategy: Option<Strategy>,
}

#[apply(model)]
pub struct Strategy {
    /// With OnDelete, an old Machine is replaced only when it is deleted.
    #[serde(rename = "type")]
    pub type_: Option<StrategyType>,
    /// The limits of a RollingUpdate.
    pub rolling_update: Option<RollingUpdate>,
}

#[apply(choice)]
pub enum StrategyType {
    RollingUpdate,
    OnDelete,
}

#[apply(model)]
#[schemars(extend("x-kubernetes-validations" = [{
    "rule": "!has(self.maxSurge) || !(self.maxSurge == 0 || self.maxSurge == '0%') || \
        has(self.maxUnavailable) && !(self.maxUnavailable == 0 || self.maxUnavailable == '0%')",
    "message": "maxSurge and maxUnavailable cannot both be 0",
}]))]
pub struct RollingUpdate {
    /// How many Machines there may be above `replicas`. The default is 1.
    pub max_surge: Option<Amount>,
    /// How many fewer than `replicas` may be available. The default is 0.
    pub max_unavailable: Option<Amount>,
}

#[apply(model)]
pub struct ControlPlaneRollout {
    /// Once this time has passed, Machines that are older than it are replaced.
    pub after: Option<Time>,
    /// How Machines are replaced.
    pub strategy: Option<ControlPlaneStrategy>,
    /// What Machines are replaced ahead of.
    pub before: Option<RolloutBefore>,
}

#[apply(model)]
pub struct RolloutBefore {
    /// A Machine is replaced this many days before its certificates expire.
    #[schemars(range(min = 7))]
    pub certificates_expiry_days: Option<i32>,
}

#[apply(model)]
pub struct ControlPlaneStrategy {
    /// There is only one kind.
    #[serde(rename = "type")]
    pub type_: Option<OneByOne>,
    /// Its limit.
    pub rolling_update: Option<Surge>,
}

#[apply(choice)]
pub enum OneByOne {
    RollingUpdate,
}

#[apply(model)]
pub struct Surge {
    /// With 1, the default, a new Machine comes before an old one goes. With 0 it comes after.
    #[schemars(extend("x-kubernetes-validations" = [{
        "rule": "self == 0 || self == 1",
        "message": "must be 0 or 1",
    }]))]
    pub max_surge: Option<Amount>,
}

#[apply(model)]
pub struct SetDeletion {
    /// Which healthy Machines go first. Random, the default, goes by name.
    pub order: Option<DeletionOrder>,
}

#[apply(choice)]
pub enum DeletionOrder {
    Random,
    Newest,
    Oldest,
}
