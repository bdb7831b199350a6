//! A control-plane machine's places in the pools of its cluster's load balancer.

use serde_json::json;

use super::Own;
use crate::{
    api::{Change, Kind, Query, Resource, text},
    cluster::balancer::{self, await_idle},
    mark::Mark,
    reason::{Plan, Reason},
    record::Record,
    view::View,
};

struct Seat {
    members: Query,
    name: String,
    port: u16,
}

/// Done once each of its members is active. The load balancer's own state says nothing about that.
pub fn join(view: &View, machine: &str, record: &Record<Own>) -> Plan {
    let Some(balancer) = balancer::find(view, &record.mark)? else {
        let query = record.mark.cluster().described(Kind::LoadBalancer);
        return view.poll(&query, Reason::Missing("the cluster's load balancer".into()));
    };
    let (host, mark) = (&record.own.host, &record.mark);
    let own = view
        .marked(&host.ports(mark), mark)?
        .into_iter()
        .find(|it| Some(it.id()) == host.first_port());
    let own = own.ok_or(Reason::Missing("its port".into()))?;
    let is_v6 = balancer.text("vip_address").contains(':');
    let addresses = own.items("fixed_ips");
    let is_here =
        |member: &Resource| addresses.iter().any(|it| it["ip_address"] == member["address"]);
    for Seat { members, name, port } in seats(view, balancer, machine)? {
        match view.list(&members)?.iter().find(|it| it.name() == name) {
            Some(member) if member.status() == "ACTIVE" && is_here(member) => {}
            // An earlier machine of this name has left it.
            Some(member) if member.status() == "ACTIVE" => view.delete(member)?,
            Some(member) if member.status() == "ERROR" => {
                view.discard(member, Change::delete(member))?
            }
            Some(member) => view.poll(&members, Reason::not_active(member))?,
            None => {
                let address =
                    addresses.iter().find(|it| text(&it["ip_address"]).contains(':') == is_v6);
                let address = address.ok_or_else(|| {
                    Reason::Invalid(format!("{own} has no address that {balancer} can reach"))
                })?;
                let needs_subnet = own["network_id"] != balancer["vip_network_id"]
                    || balancer["provider"] == "ovn";
                let fields = json!({
                    "name": name,
                    "tags": [record.mark],
                    "address": address["ip_address"],
                    "protocol_port": port,
                    "subnet_id": needs_subnet.then_some(&address["subnet_id"]),
                });
                await_idle(view, balancer)?;
                view.change(Change::create(&members, fields))?;
            }
        }
    }
    Ok(())
}

/// A load balancer that has failed or is going takes no change, and must not hold the machine.
pub fn leave(view: &View, machine: &str, mark: &Mark) -> Plan {
    let works = |it: &&Resource| !["ERROR", "PENDING_DELETE"].contains(&it.status());
    let Some(balancer) = balancer::find(view, mark)?.filter(works) else { return Ok(()) };
    for Seat { members, name, .. } in seats(view, balancer, machine)? {
        match view.list(&members)?.iter().find(|it| it.name() == name) {
            Some(member) if member.status() == "PENDING_DELETE" => view.await_change(member)?,
            Some(member) => await_idle(view, balancer).and_then(|()| view.delete(member))?,
            None => {}
        }
    }
    Ok(())
}

fn seats(view: &View, balancer: &Resource, machine: &str) -> Plan<Vec<Seat>> {
    let seat = |pool: &Resource| {
        let port = pool.name().strip_prefix(balancer.name())?.strip_prefix('-')?.parse().ok()?;
        let members = Query { pool: Some(pool.id().into()), ..Query::all(Kind::Member) };
        Some(Seat { members, name: format!("{}-{machine}", pool.name()), port })
    };
    Ok(balancer::children(view, Kind::Pool, balancer)?.filter_map(seat).collect())
}
