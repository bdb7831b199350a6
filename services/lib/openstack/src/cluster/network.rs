//! A cluster's network, subnet and router.

use http::Method;
use serde_json::{Value, json};
use slipway_api::openstack::{
    cluster::ManagedSubnet,
    status::{ClusterStatus, Network, Router, Subnet},
};

use super::Site;
use crate::{
    api::{Change, Kind, Query, Resource, text},
    lookup::only,
    reason::Plan,
};

pub fn ensure(site: &Site, status: &mut ClusterStatus) -> Plan {
    let Site { view, spec, resolved, .. } = site;
    status.external_network = resolved.external.clone();
    let (network, subnets) = match (&resolved.existing, spec.managed_subnets.first()) {
        (Some(existing), _) => {
            let subnets =
                existing.subnets.iter().map(|id| only(view, &Query::one(Kind::Subnet, id)));
            (
                only(view, &Query::one(Kind::Network, &existing.network))?,
                subnets.collect::<Plan<_>>()?,
            )
        }
        (None, Some(wanted)) => {
            view.prefetch(
                [Kind::Network, Kind::Subnet, Kind::Router].map(|it| site.mark.described(it)),
            )?;
            let options = spec.managed_network.clone().unwrap_or_default();
            let fields =
                json!({"mtu": options.mtu, "port_security_enabled": options.enable_port_security});
            let network = managed(site, Kind::Network, fields)?;
            (network, vec![subnet(site, network, wanted)?])
        }
        (None, None) => return Ok(()),
    };
    let describe = |it: &&Resource| Subnet { named: it.named(), cidr: it.text("cidr").into() };
    status.network =
        Some(Network { named: network.named(), subnets: subnets.iter().map(describe).collect() });

    let Some(router) = router(site)? else { return Ok(()) };
    let addresses =
        router["external_gateway_info"]["external_fixed_ips"].as_array().into_iter().flatten();
    let ips = addresses.map(|it| text(&it["ip_address"]).into()).collect();
    let ports =
        Query::all(Kind::Port).with("device_id", router.id()).with("network_id", network.id());
    if resolved.existing.is_none() && view.list(&ports)?.is_empty() {
        let body = json!({"subnet_id": subnets[0].id()});
        let attach = Change::action(router, Method::PUT, "add_router_interface", body);
        return view.change(Change { about: ports.into(), ..attach });
    }
    status.router = Some(Router { named: router.named(), ips });
    Ok(())
}

fn managed<'a>(site: &Site<'a>, kind: Kind, mut fields: Value) -> Plan<&'a Resource> {
    let (view, query) = (site.view, site.mark.described(kind));
    (fields["name"], fields["description"]) = (json!(site.names.network()), json!(site.mark));
    let resource = view.ensure(&query, view.marked(&query, site.mark)?, || fields)?;
    view.tag(resource, &site.spec.tags).map(|()| resource)
}

fn subnet<'a>(site: &Site<'a>, network: &Resource, wanted: &ManagedSubnet) -> Plan<&'a Resource> {
    let pools = &wanted.allocation_pools;
    let fields = json!({
        "network_id": network.id(),
        "cidr": wanted.cidr,
        "ip_version": if wanted.cidr.contains(':') { 6 } else { 4 },
        "dns_nameservers": wanted.dns_nameservers,
        "allocation_pools": (!pools.is_empty()).then_some(pools),
    });
    let subnet = managed(site, Kind::Subnet, fields)?;
    if subnet["dns_nameservers"] != json!(wanted.dns_nameservers) {
        return site
            .view
            .change(Change::update(subnet, json!({"dns_nameservers": wanted.dns_nameservers})));
    }
    Ok(subnet)
}

fn router<'a>(site: &Site<'a>) -> Plan<Option<&'a Resource>> {
    let resolved = site.resolved;
    let external = match (&site.record.own.router, &resolved.external) {
        (Some(id), _) => return only(site.view, &Query::one(Kind::Router, id)).map(Some),
        (None, Some(external)) if resolved.existing.is_none() => external,
        _ => return Ok(None),
    };
    let mut gateway = json!({"network_id": external.id});
    if let Some(options) = &site.spec.managed_router {
        let addresses = options.external_ips.iter().zip(&resolved.gateway_subnets);
        gateway["external_fixed_ips"] = addresses
            .map(|(wanted, subnet)| match &wanted.fixed_ip {
                Some(address) => json!({"subnet_id": subnet, "ip_address": address}),
                None => json!({"subnet_id": subnet}),
            })
            .collect();
    }
    managed(site, Kind::Router, json!({"external_gateway_info": gateway})).map(Some)
}
