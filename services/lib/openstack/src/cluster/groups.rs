//! The managed security groups. Each has the rules that are declared for it, and no others.

use http::Method;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use slipway_api::openstack::{
    cluster::{self, Direction, EtherType, ManagedSecurityGroups, Role},
    status::ClusterStatus,
};

use super::{Site, names::ROLES, range::canonical};
use crate::{
    api::{Change, Kind, Query, Resource, text},
    reason::Plan,
};

const SSH: (i32, i32) = (22, 22);
const ETCD: (i32, i32) = (2379, 2380);
const API_SERVER: i32 = 6443;
const KUBELET: (i32, i32) = (10250, 10250);
const NODE_PORTS: (i32, i32) = (30000, 32767);
/// Neutron stores a protocol by name or by number, and takes the two for the same.
const PROTOCOLS: [(&str, &str); 11] = [
    ("icmp", "1"),
    ("ipip", "4"),
    ("tcp", "6"),
    ("udp", "17"),
    ("gre", "47"),
    ("esp", "50"),
    ("ah", "51"),
    ("icmpv6", "58"),
    ("ipv6-icmp", "58"),
    ("vrrp", "112"),
    ("sctp", "132"),
];

/// As Neutron spells it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Rule {
    direction: Direction,
    ethertype: EtherType,
    protocol: Option<String>,
    port_range_min: Option<i32>,
    port_range_max: Option<i32>,
    remote_group_id: Option<String>,
    remote_ip_prefix: Option<String>,
    description: Option<String>,
}

const ANYONE: Rule = Rule {
    direction: Direction::Ingress,
    ethertype: EtherType::IPv4,
    protocol: None,
    port_range_min: None,
    port_range_max: None,
    remote_group_id: None,
    remote_ip_prefix: None,
    description: None,
};

pub fn ensure(site: &Site, status: &mut ClusterStatus) -> Plan {
    let Site { view, spec, mark, names, .. } = site;
    let Some(managed) = &spec.managed_security_groups else { return Ok(()) };
    let (query, mut groups) = (mark.described(Kind::SecurityGroup), Vec::new());
    for role in ROLES.into_iter().filter(|role| *role != Role::Bastion || spec.bastion().is_some())
    {
        let name = names.group(role);
        let candidates = view.marked(&query, mark)?.into_iter().filter(|it| it.name() == name);
        let group =
            view.ensure(&query, candidates, || json!({"name": name, "description": mark}))?;
        view.tag(group, &spec.tags)?;
        groups.push((role, group));
    }
    let of = |role| groups.iter().find(|(it, _)| *it == role).map(|(_, group)| *group);
    for &(role, group) in &groups {
        converge(
            site,
            group,
            wanted(site, managed, status, role, |role| of(role).map(Resource::id)),
        )?;
    }
    [
        status.control_plane_security_group,
        status.worker_security_group,
        status.bastion_security_group,
    ] = ROLES.map(|role| of(role).map(Resource::named));
    Ok(())
}

/// New rules come first, so that traffic which both the old and the new allow is never cut.
fn converge(site: &Site, group: &Resource, wanted: Vec<Rule>) -> Plan {
    let essence = |rule: &Value| Rule::deserialize(rule).ok().map(Rule::essence);
    let present: Vec<_> = group
        .items("security_group_rules")
        .iter()
        .map(|it| (essence(it), text(&it["id"])))
        .collect();
    let (mut kept, mut missing) = (Vec::new(), Vec::new());
    for rule in wanted {
        let essence = Some(rule.clone().essence());
        if !kept.contains(&essence) && present.iter().all(|(it, _)| *it != essence) {
            let mut fields =
                json!(Rule { description: rule.description.or(Some(String::new())), ..rule });
            fields["security_group_id"] = group.id().into();
            missing.push(fields);
        }
        kept.push(essence);
    }
    let change = |method, target, body| Change { method, target, body, ..Change::delete(group) };
    if !missing.is_empty() {
        let body = json!({"security_group_rules": missing});
        return site.view.change(change(Method::POST, Query::all(Kind::Rule), Some(body)));
    }
    match present.iter().find(|(essence, _)| !kept.contains(essence)) {
        Some((_, id)) => site.view.change(change(Method::DELETE, Query::one(Kind::Rule, id), None)),
        None => Ok(()),
    }
}

fn wanted<'a>(
    site: &Site,
    managed: &ManagedSecurityGroups,
    status: &ClusterStatus,
    role: Role,
    id: impl Fn(Role) -> Option<&'a str>,
) -> Vec<Rule> {
    let among = |roles: &[Role], rule: Rule| -> Vec<Rule> {
        let ids = roles.iter().filter_map(|role| id(*role));
        ids.map(|id| Rule { remote_group_id: Some(id.into()), ..rule.clone() }).collect()
    };
    let out = |ethertype| Rule { direction: Direction::Egress, ethertype, ..ANYONE };
    let mut rules = vec![out(EtherType::IPv4), out(EtherType::IPv6)];
    if role == Role::Bastion {
        rules.push(Rule::to("tcp", SSH));
        return rules;
    }
    let nodes = &[Role::ControlPlane, Role::Worker];
    let is_open = managed.allow_all_in_cluster_traffic == Some(true);
    rules.extend(among(nodes, if is_open { ANYONE } else { Rule::to("tcp", KUBELET) }));
    rules.extend(among(&[Role::Bastion], Rule::to("tcp", SSH)));
    let own = if role == Role::ControlPlane {
        let others = site.spec.load_balancer().into_iter().flat_map(|it| &it.additional_ports);
        let ports = others.copied().chain([API_SERVER, site.spec.api_port()]);
        rules.extend(ports.map(|port| Rule::to("tcp", (port, port))));
        rules.extend(among(
            if is_open { &[] } else { &[Role::ControlPlane] },
            Rule::to("tcp", ETCD),
        ));
        &managed.control_plane_nodes_security_group_rules
    } else {
        for rule in ["tcp", "udp"].map(|protocol| Rule::to(protocol, NODE_PORTS)) {
            let ranges = status.network.iter().flat_map(|it| &it.subnets).map(|it| &it.cidr);
            let ranges = ranges.filter(|cidr| !cidr.contains(':'));
            rules.extend(
                ranges.map(|cidr| Rule { remote_ip_prefix: Some(cidr.clone()), ..rule.clone() }),
            );
            rules.extend(among(nodes, rule));
        }
        &managed.worker_nodes_security_group_rules
    };
    for declared in managed.cluster_nodes_security_group_rules.iter().chain(own) {
        match &declared.remote_managed_groups[..] {
            [] => rules.push(declared.into()),
            roles => rules.extend(among(roles, declared.into())),
        }
    }
    rules
}

impl Rule {
    fn to(protocol: &str, (min, max): (i32, i32)) -> Self {
        Self {
            protocol: Some(protocol.into()),
            port_range_min: Some(min),
            port_range_max: Some(max),
            ..ANYONE
        }
    }

    /// The same for all rules that Neutron takes for duplicates of each other.
    fn essence(mut self) -> Self {
        let number =
            |name: String| PROTOCOLS.iter().find(|it| it.0 == name).map_or(name, |it| it.1.into());
        let protocol = self.protocol.map(|it| number(it.to_lowercase()));
        self.protocol = match protocol.as_deref() {
            Some("" | "0" | "any") => None,
            Some("1") if self.ethertype == EtherType::IPv6 => Some("58".into()),
            _ => protocol,
        };
        if (self.port_range_min, self.port_range_max) == (Some(1), Some(65535)) {
            (self.port_range_min, self.port_range_max) = (None, None);
        }
        self.remote_ip_prefix =
            self.remote_ip_prefix.filter(|it| !it.ends_with("/0")).map(|it| canonical(&it));
        Self { description: None, ..self }
    }
}

impl From<&cluster::Rule> for Rule {
    fn from(declared: &cluster::Rule) -> Self {
        // Upstream takes 0 for unset.
        let port = |port: Option<i32>| port.filter(|it| *it != 0);
        Self {
            direction: declared.direction,
            ethertype: declared.ether_type.unwrap_or(EtherType::IPv4),
            protocol: declared.protocol.clone().filter(|it| !it.is_empty()),
            port_range_min: port(declared.port_range_min),
            port_range_max: port(declared.port_range_max),
            remote_group_id: declared.remote_group_id.clone(),
            remote_ip_prefix: declared.remote_ip_prefix.clone(),
            description: declared.description.clone(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_that_neutron_takes_for_one_rule_are_one() {
        let from =
            |range: &str, rule| Rule { remote_ip_prefix: Some(range.into()), ..rule }.essence();
        let all = Rule { protocol: Some("6".into()), ..ANYONE };
        assert_eq!(from("0.0.0.0/0", Rule::to("TCP", (1, 65535))), all);
        assert_eq!(from("10.0.0.1", ANYONE), from("10.0.0.1/32", ANYONE));
        let over_v6 = |name: &str| {
            Rule { ethertype: EtherType::IPv6, protocol: Some(name.into()), ..ANYONE }.essence()
        };
        assert_eq!(over_v6("icmp"), over_v6("ipv6-icmp"));
        assert_eq!(over_v6("any").protocol, None);
        assert_eq!(from("10.1.2.3/8", ANYONE), from("10.0.0.0/8", ANYONE));
        assert_ne!(from("10.0.0.0/8", ANYONE), ANYONE);
    }
}
