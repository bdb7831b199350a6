//! OpenStack's APIs. `openstack_sdk` logs in, keeps the catalog and carries the requests.
//!
//! Its generated types are not used: the provider treats all kinds alike, as JSON.

mod clouds_yaml;
mod error;
mod kind;
mod login;
mod recent;
mod request;
mod resource;

pub use clouds_yaml::Credentials;
pub use error::CloudError;
pub use kind::{Kind, Service};
pub use login::{Login, Place};
pub use request::{Change, Query};
pub use resource::{Resource, text};
