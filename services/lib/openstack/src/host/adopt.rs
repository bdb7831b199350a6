//! Finds the server, ports, trunks and volumes that upstream made for a host.

use slipway_controller::{Edit, act, wait};

use super::{Attempt, Host, Order, named, server::volumes};
use crate::{
    adoption::{self, Claim, upstream_description},
    api::{Kind, Query, Resource, text},
    reason::{Plan, Reason},
    step::Step,
    view::View,
    world::cluster_name,
};

/// `recorded` is each id that something has noted for its server. `own_network` is one that was
/// made for its cluster alone.
pub fn claim<'a>(
    claim: &mut Claim<'a>,
    order: &Order,
    recorded: Vec<&str>,
    own_network: Option<&str>,
) -> Plan<Host> {
    let (view, name) = (claim.view, order.name);
    let status = view.predecessor(name)?.unwrap_or_default();
    let mut ids: Vec<_> = recorded.into_iter().chain(status["instanceID"].as_str()).collect();
    ids.dedup();
    let noted_ports = status["resources"]["ports"].as_array().into_iter().flatten();
    claim.vouch(noted_ports.map(|port| text(&port["id"])));
    let ports = Query::all(Kind::Port).with_each("name", order.port_names());
    // No other host of its name can be on that network.
    let is_tied = |it: &&Resource| {
        claim.is_vouched(it) || own_network.is_some_and(|id| it["network_id"] == id)
    };
    let holders: Vec<_> = view.list(&ports)?.iter().filter(is_tied).collect();
    claim.vouch(holders.iter().map(|port| port.id()));
    claim.vouch(holders.iter().map(|port| port.text("device_id")));

    let server = match ids[..] {
        [] => claim.pick(&named(Query::all(Kind::Server), name), name, |_| true)?,
        [id] => match view.get(Kind::Server, id)? {
            Some(other) if other.name() != name => {
                return view.poll(&other.origin, Reason::NotOurs(other.to_string()));
            }
            server => server.map(|it| claim.take(it)).transpose()?,
        },
        _ => {
            return wait(Reason::Invalid(format!(
                "its server is recorded both as {}",
                ids.join(" and as ")
            )));
        }
    };
    if let Some(server) = server {
        let attached = view.list(&ports)?.iter().filter(|port| port["device_id"] == server.id());
        claim.vouch(attached.map(|port| port.id()).chain(server.volumes()));
    }

    let (mut found, usual) =
        (Vec::new(), upstream_description(cluster_name(order.site).unwrap_or_default()));
    for (index, name) in order.port_names().enumerate() {
        let described =
            order.spec.ports.get(index).and_then(|it| it.description.as_ref()).unwrap_or(&usual);
        let picked =
            claim.pick(&ports, &name, |it| it["description"] == **described && !it.is_in_use())?;
        if let Some(id) = picked.and_then(|port| port["trunk_details"]["trunk_id"].as_str())
            && let Some(trunk) = view.get(Kind::Trunk, id)?.filter(|it| it.name() == name)
        {
            claim.take(trunk)?;
        }
        found.extend(picked);
    }
    for disk in volumes(order) {
        let query = Query::all(Kind::Volume).with("name", &disk.name);
        claim.pick(&query, &disk.name, |it| {
            it["description"] == disk.description && !it.is_in_use()
        })?;
    }
    // Upstream may have had a request under way, so even ports without a server are an attempt's.
    let attempt =
        (server.is_some() || !found.is_empty()).then(|| Attempt::new(view, order, &found));
    Ok(Host { attempt, ..Host::default() })
}

/// Marks what has been claimed for the host.
pub fn finish(view: &View, name: &str, host: &Host, store: impl Fn(Host) -> Edit) -> Plan {
    if host.unmarked.is_empty() {
        return Ok(());
    }
    adoption::mark_all(view, &host.unmarked, false)?;
    adoption::release(view, name)?;
    act(Step::Record(store(Host { unmarked: Vec::new(), ..host.clone() })))
}
