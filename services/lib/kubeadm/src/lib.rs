//! PKI, kubeadm's configuration and cloud-config. Nothing here does I/O or reads a clock.

mod cloud_config;
mod configuration;
mod kubeconfig;
pub mod pki;
mod token;
mod yaml;

pub use cloud_config::{Bootstrap, SUCCESS_FILE};
pub use configuration::{UnsupportedVersion, check_version};
pub use kubeconfig::kubeconfig;
pub use token::Token;
