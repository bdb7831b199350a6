//! Ranges of addresses.

use std::net::IpAddr;

use ipnet::IpNet;

/// As the cloud stores it: without host bits, and with a length even for a lone address. What is
/// no range stays as it is, for the cloud to refuse.
pub fn canonical(text: &str) -> String {
    let range = text.parse::<IpNet>().ok().or(text.parse::<IpAddr>().ok().map(IpNet::from));
    range.map_or(text.into(), |range| range.trunc().to_string())
}
