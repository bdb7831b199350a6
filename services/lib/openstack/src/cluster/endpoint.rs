//! The endpoint's address, and floating IPs. They belong to the cluster, and never to a machine.

use std::net::IpAddr;

use serde_json::json;
use slipway_api::{Machine, openstack::status::ClusterStatus};
use slipway_controller::Meta;

use super::Site;
use crate::{
    api::{Change, Kind, Query, Resource},
    machine,
    mark::Mark,
    reason::{Plan, Reason},
    record::Record,
    view::View,
};

/// Comes before the mark in the description of the bastion's floating IP.
pub const FOR_BASTION: &str = "bastion ";

/// Returns the endpoint's host, and its floating IP if it has one.
pub fn ensure<'a>(
    site: &Site<'a>,
    balancer: Option<&'a Resource>,
    status: &mut ClusterStatus,
) -> Plan<(Option<&'a str>, Option<&'a Resource>)> {
    let (view, spec) = (site.view, site.spec);
    let api = spec.api_server.as_ref();
    let floats =
        api.and_then(|it| it.enable_floating_ip) != Some(false) && site.resolved.external.is_some();
    let address = match (spec.floating_ip(), spec.endpoint_host()) {
        _ if !floats => None,
        (Some(named), _) => Some(named_address(site, named)?),
        (None, Some(host)) if host.parse::<IpAddr>().is_ok() => match by_address(view, host)? {
            None if !site.record.own.has_own_endpoint => {
                return view.poll(
                    &address_query(host),
                    Reason::Irreplaceable(format!("floating IP {host}")),
                );
            }
            found => found,
        },
        (None, Some(_)) if balancer.is_none() => None,
        _ => {
            let port = balancer.map(|it| it.text("vip_port_id").to_owned());
            Some(any_address(site, port.as_slice(), "")?)
        }
    };
    // A late create may have made another.
    if let Some(address) = address {
        for twin in own_addresses(view, site.mark, "")?
            .filter(|it| it.id() != address.id() && !it.is_in_use())
        {
            release(view, twin, &[])?;
        }
    }
    if let (Some(address), Some(balancer)) = (address, balancer) {
        attach(view, address, balancer.text("vip_port_id"), |_| false)?;
        status
            .api_server_managed_load_balancer
            .iter_mut()
            .for_each(|it| it.ip = address.name().into());
    }
    let fixed =
        balancer.map(|it| it.text("vip_address")).or(api.and_then(|it| it.fixed_ip.as_deref()));
    Ok((spec.endpoint_host().or(address.map(Resource::name)).or(fixed), address))
}

/// Without a load balancer, the address is on one control-plane machine. It moves on before that
/// machine's etcd member is removed.
pub fn follow_machines(site: &Site, address: &Resource) -> Plan {
    struct Holder<'a> {
        port: String,
        machine: &'a Machine,
        state: Option<&'a str>,
    }
    let context = &site.o.context;
    let holders =
        context.machines.iter().filter(|it| it.is_control_plane()).filter_map(|machine| {
            let host = context.hosts.iter().find(|it| it.is_owned_by(&**machine))?;
            let port = Record::<machine::Own>::of(&**host).ok()??.own.host.first_port()?.into();
            let state = host.status.as_ref().and_then(|it| it.instance_state.as_deref());
            Some(Holder {
                port,
                machine,
                state: if host.is_deleting() { Some("DELETED") } else { state },
            })
        });
    let holders: Vec<_> = holders.collect();
    let is_fit =
        |it: &Holder| !it.machine.is_deleting() && it.state.is_none_or(|it| it == "ACTIVE");
    let current = holders.iter().find(|it| address["port_id"] == it.port);
    let fit = holders.iter().filter(|it| is_fit(it) && it.state.is_some());
    let best = fit.min_by_key(|it| (it.machine.node_name().is_none(), it.machine.created()));
    match (current, best) {
        (Some(current), _) if is_fit(current) => Ok(()),
        // One that is still joining needs the endpoint to lead elsewhere.
        (Some(_), Some(best)) if best.machine.node_name().is_none() => Ok(()),
        (_, Some(best)) => {
            attach(site.view, address, &best.port, |port| holders.iter().any(|it| it.port == port))
        }
        (_, None) => Ok(()),
    }
}

pub fn attach(
    view: &View,
    address: &Resource,
    port: &str,
    may_leave: impl Fn(&str) -> bool,
) -> Plan {
    match address.text("port_id") {
        present if present == port => Ok(()),
        present if present.is_empty() || may_leave(present) => {
            view.recheck(address)?;
            view.change(Change::update(address, json!({"port_id": port})))
        }
        other => view
            .poll(&address.origin, Reason::NotOurs(format!("port {other}, which has {address},"))),
    }
}

/// One that the user has named gets no mark, so it is never released.
pub fn named_address<'a>(site: &Site<'a>, address: &str) -> Plan<&'a Resource> {
    let fields = || json!({"floating_network_id": external(site), "floating_ip_address": address});
    site.view.ensure(&address_query(address), by_address(site.view, address)?, fields)
}

/// One that the user has put on one of these ports, or else our own.
pub fn any_address<'a>(site: &Site<'a>, ports: &[String], prefix: &str) -> Plan<&'a Resource> {
    if own_addresses(site.view, site.mark, prefix)?.next().is_none()
        && let Some(present) = on_ports(site.view, ports)?
    {
        return Ok(present);
    }
    own_address(site, prefix)
}

pub fn on_ports<'a>(view: &'a View, ports: &[String]) -> Plan<Option<&'a Resource>> {
    if ports.is_empty() {
        return Ok(None);
    }
    let found = view.list(&Query::all(Kind::FloatingIp).with_each("port_id", ports))?;
    Ok(found.iter().find(|it| ports.iter().any(|port| it["port_id"] == *port)))
}

fn own_address<'a>(site: &Site<'a>, prefix: &str) -> Plan<&'a Resource> {
    let (view, mark) = (site.view, site.mark);
    let fields =
        || json!({"floating_network_id": external(site), "description": format!("{prefix}{mark}")});
    let address = view.ensure(&own_query(mark), own_addresses(view, mark, prefix)?, fields)?;
    view.tag(address, &site.spec.tags).map(|()| address)
}

pub fn own_addresses<'a>(
    view: &'a View,
    mark: &Mark,
    prefix: &str,
) -> Plan<impl Iterator<Item = &'a Resource> + use<'a>> {
    let description = format!("{prefix}{mark}");
    Ok(view.list(&own_query(mark))?.iter().filter(move |it| it["description"] == description))
}

/// For an address that nothing of ours has any more. If the user has named it since, or someone has
/// attached it, it only loses its mark.
pub fn release(view: &View, address: &Resource, named: &[Option<&str>]) -> Plan {
    view.recheck(address)?;
    if address.is_in_use() || named.contains(&Some(address.name())) {
        return view.change(Change::update(address, json!({"description": ""})));
    }
    view.delete(address)
}

pub fn by_address<'a>(view: &'a View, address: &str) -> Plan<Option<&'a Resource>> {
    Ok(view.list(&address_query(address))?.iter().find(|it| it.name() == address))
}

fn address_query(address: &str) -> Query {
    Query::all(Kind::FloatingIp).with("floating_ip_address", address)
}

fn own_query(mark: &Mark) -> Query {
    mark.described(Kind::FloatingIp).with("description", format!("{FOR_BASTION}{mark}"))
}

fn external<'a>(site: &Site<'a>) -> Option<&'a str> {
    site.resolved.external.as_ref().map(|it| &*it.id)
}
