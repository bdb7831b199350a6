//! How a spec names something that exists in the cloud.

use macro_rules_attribute::apply;

use crate::{Refused, model};

#[apply(model)]
#[schemars(extend("minProperties" = 1, "maxProperties" = 1))]
pub struct Selection<F = Filter> {
    /// Its id.
    #[schemars(length(min = 1))]
    pub id: Option<String>,
    /// A search. It must have exactly one result, unless it is for security groups.
    #[schemars(extend("minProperties" = 1))]
    pub filter: Option<F>,
}

#[apply(model)]
pub struct Filter {
    /// Its exact name.
    pub name: Option<String>,
    /// Its exact description.
    pub description: Option<String>,
    /// The project that owns it.
    #[serde(rename = "projectID")]
    pub project_id: Option<String>,
    /// It has all of these tags.
    pub tags: Vec<String>,
    /// It has one of these tags.
    pub tags_any: Vec<String>,
    /// It lacks one of these tags.
    pub not_tags: Vec<String>,
    /// It has none of these tags.
    pub not_tags_any: Vec<String>,
}

#[apply(model)]
pub struct SubnetFilter {
    #[serde(flatten)]
    pub common: Filter,
    /// Its range of addresses.
    pub cidr: Option<String>,
    /// Its gateway's address.
    #[serde(rename = "gatewayIP")]
    pub gateway_ip: Option<String>,
    /// 4 or 6.
    pub ip_version: Option<i32>,
    /// How its hosts get their IPv6 addresses.
    pub ipv6_address_mode: Option<String>,
    /// What its router advertises.
    #[serde(rename = "ipv6RAMode")]
    pub ipv6_ra_mode: Option<String>,
}

#[apply(model)]
pub struct NameFilter {
    /// Its exact name.
    pub name: Option<String>,
}

#[apply(model)]
pub struct ImageSelection {
    #[serde(flatten)]
    pub selection: Selection<ImageFilter>,
    pub image_ref: Option<Refused>,
}

#[apply(model)]
pub struct ImageFilter {
    /// Its exact name.
    pub name: Option<String>,
    /// It has all of these tags.
    pub tags: Vec<String>,
}
