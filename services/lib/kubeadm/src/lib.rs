//! PKI, kubeadm's configuration and cloud-config. Nothing here does I/O or reads a clock.

mod cloud_config;
mod configuration;
mod error;
mod files;
mod jinja;
mod kubeconfig;
mod modules;
pub mod pki;
mod template;
#[cfg(test)]
mod tests;
mod token;
mod versions;
mod yaml;

pub use cloud_config::{Bootstrap, SUCCESS_FILE};
pub use configuration::updated_cluster_configuration;
pub use error::Error;
pub use kubeconfig::kubeconfig;
pub use template::machine_name;
pub use token::Token;
pub use versions::{check_version, parse_version};
