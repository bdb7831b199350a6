//! Turns a host's spec into ids, once. What they were found by may change or go later.

use serde::{Deserialize, Serialize};
use slipway_api::openstack::{
    cluster::Role,
    machine::OpenStackMachineSpec,
    port::{FixedIp, Port},
};
use slipway_controller::wait;

use super::{Order, server::volumes};
use crate::{
    api::{Kind, Query},
    lookup::{self, find, only},
    reason::{Plan, Reason},
    view::View,
};

/// What Neutron's 255 characters leave beside the mark.
const DESCRIPTION_LIMIT: usize = 200;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Resolved {
    pub flavor: String,
    pub image: String,
    pub server_group: Option<String>,
    pub ports: Vec<ResolvedPort>,
    pub has_volumes: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ResolvedPort {
    pub network: String,
    pub addresses: Vec<Address>,
    pub security_groups: Vec<String>,
    /// What comes before the mark in its description.
    pub prefix: String,
}

/// As Neutron spells it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Address {
    #[serde(skip_serializing_if = "Option::is_none")]
    subnet_id: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    ip_address: Option<String>,
}

pub fn flavor_and_image(spec: &OpenStackMachineSpec) -> Plan<[Query; 2]> {
    if spec.image.image_ref.is_some() {
        return wait(Reason::Unsupported("image.imageRef"));
    }
    Ok([
        lookup::query(Query::all(Kind::Flavor), &spec.flavor),
        lookup::query(Query::all(Kind::Image), &spec.image.selection),
    ])
}

pub fn resolve(view: &View, order: &Order) -> Plan<Resolved> {
    let spec = order.spec;
    if spec.floating_ip_pool_ref.is_some() {
        return wait(Reason::Unsupported("floatingIPPoolRef"));
    }
    let names: Vec<_> = order.port_names().collect();
    if let Some((_, name)) = names.iter().enumerate().find(|(at, name)| names[..*at].contains(name))
    {
        return wait(Reason::Invalid(format!("two ports would have the name {name}")));
    }
    let [flavor, image] = flavor_and_image(spec)?;
    let group = spec.server_group.as_ref().map(|it| find(view, Query::all(Kind::ServerGroup), it));
    let default = [Port::default()];
    let ports = if spec.ports.is_empty() { &default[..] } else { &spec.ports };
    Ok(Resolved {
        flavor: only(view, &flavor)?.id().into(),
        image: only(view, &image)?.id().into(),
        server_group: group.transpose()?.map(|group| group.id().into()),
        ports: ports.iter().map(|it| port(view, order, it)).collect::<Plan<_>>()?,
        has_volumes: volumes(order).next().is_some(),
    })
}

fn port(view: &View, order: &Order, port: &Port) -> Plan<ResolvedPort> {
    let first_subnet = port.fixed_ips.iter().find_map(|it| it.subnet.as_ref());
    let network = match (&port.network, first_subnet, order.cluster_network()) {
        (Some(network), ..) => find(view, Query::all(Kind::Network), network)?.id(),
        (None, Some(subnet), _) => find(view, Query::all(Kind::Subnet), subnet)?.text("network_id"),
        (None, None, Some(network)) => network,
        _ => {
            return wait(Reason::Invalid(
                "the cluster has no network, so each port needs one".into(),
            ));
        }
    };
    let subnets = || Query::all(Kind::Subnet).with("network_id", network);
    let address = |FixedIp { subnet, ip_address }: &FixedIp| {
        let subnet = subnet.as_ref().map(|it| find(view, subnets(), it)).transpose()?;
        Ok(Address { subnet_id: subnet.map(|it| it.id().into()), ip_address: ip_address.clone() })
    };
    let status = order.site.status.clone().unwrap_or_default();
    let addresses = match &order.site.spec.primary_subnet {
        _ if port.network.is_some() || !port.fixed_ips.is_empty() => {
            port.fixed_ips.iter().map(address).collect::<Plan<_>>()?
        }
        Some(primary) => {
            vec![address(&FixedIp { subnet: Some(primary.clone()), ip_address: None })?]
        }
        None => (status.network.into_iter().flat_map(|it| it.subnets))
            .map(|it| Address { subnet_id: Some(it.named.id), ip_address: None })
            .collect(),
    };

    let managed = match order.role {
        Role::Bastion => status.bastion_security_group,
        Role::ControlPlane => status.control_plane_security_group,
        Role::Worker => status.worker_security_group,
    };
    let mut security_groups = Vec::new();
    if port.enable_port_security != Some(false) {
        security_groups.extend(managed.filter(|_| port.security_groups.is_empty()).map(|it| it.id));
        for group in port.security_groups.iter().chain(&order.spec.security_groups) {
            let names_project = group.filter.as_ref().is_some_and(|it| it.project_id.is_some());
            let project = (!names_project).then_some(&view.place()?.project);
            let scope = Query::all(Kind::SecurityGroup).with_each("project_id", project);
            let found = lookup::some(view, &lookup::query(scope, group))?;
            security_groups.extend(found.iter().map(|it| it.id().into()));
        }
        security_groups.sort();
        security_groups.dedup();
    }
    let prefix = port.description.iter().map(|it| format!("{it:.DESCRIPTION_LIMIT$} ")).collect();
    Ok(ResolvedPort { network: network.into(), addresses, security_groups, prefix })
}
