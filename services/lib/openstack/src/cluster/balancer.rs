//! The load balancer in front of the API servers. It takes one change at a time.

use std::{collections::BTreeSet, net::IpAddr};

use serde_json::{Value, json};
use slipway_api::openstack::{
    cluster::LoadBalancer,
    status::{self, ClusterStatus},
};

use super::{Site, range::canonical};
use crate::{
    api::{Change, Kind, Query, Resource, text},
    lookup,
    mark::Mark,
    reason::{Plan, Reason},
    view::View,
};

/// The cluster's load balancer, given the cluster's mark or that of one of its hosts.
pub fn find<'a>(view: &'a View, mark: &Mark) -> Plan<Option<&'a Resource>> {
    let mark = mark.cluster();
    let found = view.marked(&mark.described(Kind::LoadBalancer), &mark)?;
    Ok(found.into_iter().max_by_key(|it| it.is_in_use()))
}

/// Its listeners or its pools.
pub fn children<'a>(
    view: &'a View,
    kind: Kind,
    balancer: &'a Resource,
) -> Plan<impl Iterator<Item = &'a Resource> + use<'a>> {
    let all = view.list(&child_query(kind, balancer))?.iter();
    Ok(all
        .filter(|it| it.items("loadbalancers").iter().any(|parent| parent["id"] == balancer.id())))
}

pub fn await_idle(view: &View, balancer: &Resource) -> Plan {
    match balancer.status() {
        "ACTIVE" => Ok(()),
        "ERROR" => {
            view.poll(&balancer.origin, Reason::ResourceFailed(format!("{balancer} is ERROR")))
        }
        _ => view.await_change(balancer),
    }
}

pub fn remove(view: &View, balancer: &Resource) -> Plan {
    match balancer.status() {
        "ACTIVE" | "ERROR" => view.change(deletion(balancer)),
        _ => view.await_change(balancer),
    }
}

pub(super) fn ensure<'a>(
    site: &Site<'a>,
    status: &mut ClusterStatus,
) -> Plan<Option<&'a Resource>> {
    let Site { view, spec, mark, resolved, .. } = *site;
    let Some(wanted) = spec.load_balancer() else { return Ok(None) };
    let query = mark.described(Kind::LoadBalancer);
    let candidates = view.marked(&query, mark)?;
    let subnet = match (&resolved.balancer_network, &spec.primary_subnet, &status.network) {
        (Some(own), ..) => own.subnets.first().cloned(),
        (None, Some(primary), Some(network)) if candidates.is_empty() => {
            let scope = Query::all(Kind::Subnet).with("network_id", &network.named.id);
            Some(lookup::find(view, scope, primary)?.id().into())
        }
        (None, _, network) => network
            .iter()
            .flat_map(|it| &it.subnets)
            .min_by_key(|it| it.cidr.contains(':'))
            .map(|it| it.named.id.clone()),
    };
    // An endpoint without a floating IP is the load balancer's own address.
    let api = spec.api_server.clone().unwrap_or_default();
    let endpoint = spec
        .endpoint_host()
        .filter(|it| api.enable_floating_ip == Some(false) && it.parse::<IpAddr>().is_ok());
    let fields = || {
        json!({
            "name": site.names.balancer(),
            "description": mark,
            "tags": spec.tags,
            "vip_subnet_id": subnet,
            "vip_address": api.fixed_ip.as_deref().or(endpoint),
            "provider": wanted.provider,
            "flavor_id": resolved.balancer_flavor,
            "availability_zone": wanted.availability_zone,
        })
    };
    if let Some(twin) = candidates
        .iter()
        .find(|it| candidates.len() > 1 && it.status().starts_with("PENDING") && !it.is_in_use())
    {
        return view.await_change(twin);
    }
    let balancer = view.ensure(&query, candidates, fields)?;
    if balancer.status() == "ERROR" && !balancer.is_in_use() {
        return view.discard(balancer, deletion(balancer));
    }
    let old = status.api_server_managed_load_balancer.take().unwrap_or_default();
    let internal_ip = balancer.text("vip_address").into();
    status.api_server_managed_load_balancer =
        Some(status::LoadBalancer { named: balancer.named(), internal_ip, ..old });
    for port in
        BTreeSet::from_iter(wanted.additional_ports.iter().copied().chain([spec.api_port()]))
    {
        serve(site, wanted, balancer, port, allowed(wanted, balancer, status))?;
    }
    // Members come and go while it is in use.
    if spec.endpoint_host().is_none() || balancer.status() == "ERROR" {
        await_idle(view, balancer)?;
    }
    Ok(Some(balancer))
}

/// Keeps the listeners closed to all but those who are allowed.
pub(super) fn restrict(site: &Site, balancer: &Resource, status: &mut ClusterStatus) -> Plan {
    let Some(wanted) = site.spec.load_balancer() else { return Ok(()) };
    let allowed = allowed(wanted, balancer, status);
    for listener in children(site.view, Kind::Listener, balancer)? {
        let present = listener.items("allowed_cidrs").iter().map(|it| canonical(text(it)));
        if listener.name().starts_with(balancer.name()) && BTreeSet::from_iter(present) != allowed {
            await_idle(site.view, balancer)?;
            return site.view.change(Change::update(listener, json!({"allowed_cidrs": allowed})));
        }
    }
    if let Some(reported) = &mut status.api_server_managed_load_balancer {
        reported.allowed_cidrs = allowed.into_iter().collect();
    }
    Ok(())
}

/// A listener, its pool, and the pool's monitor.
fn serve(
    site: &Site,
    wanted: &LoadBalancer,
    balancer: &Resource,
    port: i32,
    allowed: BTreeSet<String>,
) -> Plan {
    let (view, name) = (site.view, format!("{}-{port}", balancer.name()));
    let create = |query: &Query, mut fields: Value| {
        (fields["name"], fields["tags"]) = (json!(name), json!([site.mark]));
        await_idle(view, balancer).and_then(|()| view.change(Change::create(query, fields)))
    };
    let Some(listener) =
        children(view, Kind::Listener, balancer)?.find(|it| it["protocol_port"] == port)
    else {
        let allowed = (!allowed.is_empty()).then_some(allowed);
        let fields = json!({
            "loadbalancer_id": balancer.id(),
            "protocol": "TCP",
            "protocol_port": port,
            "allowed_cidrs": allowed,
        });
        return create(&child_query(Kind::Listener, balancer), fields);
    };
    let Some(pool) = children(view, Kind::Pool, balancer)?.find(|it| it.name() == name) else {
        let algorithm =
            if balancer["provider"] == "ovn" { "SOURCE_IP_PORT" } else { "ROUND_ROBIN" };
        let fields =
            json!({"listener_id": listener.id(), "protocol": "TCP", "lb_algorithm": algorithm});
        return create(&child_query(Kind::Pool, balancer), fields);
    };

    let options = wanted.monitor.unwrap_or_default();
    let or =
        |value: Option<i32>, default: i32| json!(value.filter(|it| *it != 0).unwrap_or(default));
    let timings = [
        ("delay", or(options.delay, 10)),
        ("timeout", or(options.timeout, 5)),
        ("max_retries", or(options.max_retries, 5)),
        ("max_retries_down", or(options.max_retries_down, 3)),
    ];
    let query = Query::all(Kind::Monitor).with("pool_id", pool.id());
    match view.list(&query)?.iter().find(|it| it["pools"][0]["id"] == pool.id()) {
        Some(monitor) if timings.iter().all(|(key, value)| monitor[key] == *value) => Ok(()),
        Some(monitor) => await_idle(view, balancer)
            .and_then(|()| view.change(Change::update(monitor, timings.into_iter().collect()))),
        None => create(
            &query,
            timings
                .into_iter()
                .chain([("type", json!("TCP")), ("pool_id", json!(pool.id()))])
                .collect(),
        ),
    }
}

/// The cluster's own machines must get through too, and they come by the router or the bastion.
fn allowed(wanted: &LoadBalancer, balancer: &Resource, status: &ClusterStatus) -> BTreeSet<String> {
    let subnets = status.network.iter().flat_map(|it| &it.subnets).map(|it| &it.cidr);
    let bastion = status.bastion.iter().flat_map(|it| it.ip.iter().chain(&it.floating_ip));
    let own = subnets.chain(status.router.iter().flat_map(|it| &it.ips)).chain(bastion);
    let is_v6 = balancer.text("vip_address").contains(':');
    let own = own.filter(|it| !wanted.allowed_cidrs.is_empty() && it.contains(':') == is_v6);
    wanted.allowed_cidrs.iter().chain(own).map(|it| canonical(it)).collect()
}

fn child_query(kind: Kind, balancer: &Resource) -> Query {
    Query::all(kind).with("loadbalancer_id", balancer.id())
}

fn deletion(balancer: &Resource) -> Change {
    let plain = Change::delete(balancer);
    Change { target: plain.target.with("cascade", true), ..plain }
}
