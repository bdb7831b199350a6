//! Finds the resources that upstream made for a cluster.
//!
//! Its status has their ids. After a move there is none, and they are traced from what the specs
//! hold: the endpoint's address, and the machines' servers.

use std::net::IpAddr;

use slipway_api::openstack::status::ClusterStatus;
use slipway_controller::act;

use super::{
    FINALIZER, Observed, Own,
    bastion::{self, Bastion},
    endpoint::{FOR_BASTION, by_address, on_ports},
    names::{Names, ROLES},
};
use crate::{
    adoption::Claim,
    api::{Kind, Query, Resource, text},
    host::{self, Host},
    machine::server_id,
    mark::Mark,
    reason::Plan,
    record::Record,
    step::Step,
};

/// Servers whose ports are asked for.
const WITNESSES: usize = 20;

pub fn plan(o: &Observed, names: &Names) -> Plan {
    let (object, view, spec) = (&*o.object, &o.view, &o.object.spec);
    let (place, status) = (view.place()?, object.status.clone().unwrap_or_default());
    let mut claim = Claim::new(view, object, &names.lineage());
    claim.vouch(recorded_ids(&status));
    let is_upstreams = |it: &Resource| names.looks_upstreams(it);
    let is_owned = |it: &&Resource| is_upstreams(it) || Mark::on(it).is_some();

    let noted = status
        .api_server_managed_load_balancer
        .as_ref()
        .map(|it| &*it.ip)
        .filter(|it| !it.is_empty());
    let host = noted.or(spec.endpoint_host()).filter(|it| it.parse::<IpAddr>().is_ok());
    let address = host.map(|it| by_address(view, it)).transpose()?.flatten();
    let made = address.filter(is_owned).filter(|_| spec.floating_ip().is_none());
    made.map(|it| claim.take(it)).transpose()?;

    let servers = o.context.hosts.iter().filter_map(|it| server_id(it.spec.provider_id.as_ref()));
    let servers: Vec<_> = servers.take(WITNESSES).collect();
    let mut witnesses = Vec::new();
    if !servers.is_empty() {
        let ports = view.list(&Query::all(Kind::Port).with_each("device_id", &servers))?;
        witnesses.extend(ports.iter().filter(|it| servers.contains(&it.text("device_id"))));
    }
    for port in &witnesses {
        claim
            .vouch(port.items("security_groups").iter().map(text).chain([port.text("network_id")]));
    }

    if spec.load_balancer().is_some() {
        let query = Query::all(Kind::LoadBalancer).with("name", names.balancer());
        let leads_to = |it: &&Resource| match address {
            Some(address) => address["port_id"] == it["vip_port_id"],
            None => witnesses.iter().any(|port| port["network_id"] == it["vip_network_id"]),
        };
        claim.vouch(view.list(&query)?.iter().filter(leads_to).map(Resource::id));
        let balancer = claim.pick(&query, &names.balancer(), is_upstreams)?;
        claim.vouch(balancer.map(|it| it.text("vip_network_id")));
    }
    let (mut router, mut own_network) = (None, None);
    if !spec.managed_subnets.is_empty() {
        let (name, named) =
            (names.network(), |kind| Query::all(kind).with("name", names.network()));
        if let Some(network) =
            claim.pick(&named(Kind::Network), &name, |it| it.text("description").is_empty())?
        {
            let ports = view.list(&Query::all(Kind::Port).with("network_id", network.id()))?;
            own_network = Some(network.id());
            claim.vouch(network.items("subnets").iter().map(text));
            let users = ports.iter().filter(|it| it["network_id"] == network.id());
            claim.vouch(users.map(|port| port.text("device_id")));
        }
        claim.pick(&named(Kind::Subnet), &name, is_upstreams)?;
        match &spec.router {
            Some(own) => {
                router = own.id.clone().or(status.router.as_ref().map(|it| it.named.id.clone()))
            }
            None => _ = claim.pick(&named(Kind::Router), &name, is_upstreams)?,
        }
    }
    if spec.managed_security_groups.is_some() {
        let query =
            Query::all(Kind::SecurityGroup).with_each("name", ROLES.map(|it| names.group(it)));
        let known: Vec<_> = view.list(&query)?.iter().filter(|it| claim.is_vouched(it)).collect();
        let rules = known.iter().flat_map(|it| it.items("security_group_rules"));
        claim.vouch(rules.filter_map(|rule| rule["remote_group_id"].as_str()));
        for role in ROLES {
            claim.pick(&query, &names.group(role), is_upstreams)?;
        }
    }
    let (mark, unmarked) = claim.close(Mark::for_cluster(&names.lineage(), view.entropy));

    let (name, mut bastion) = (names.bastion(), None);
    if let Some(order) = bastion::order(object, &name) {
        let noted = status.bastion.clone().unwrap_or_default();
        let host = host::adopt::claim(
            &mut claim,
            &order,
            noted.id.as_deref().into_iter().collect(),
            own_network,
        )?;
        let (own_mark, parts) = claim.close(mark.for_host(view.entropy));
        let attached = on_ports(view, host.attempt_ports())?.into_iter();
        let noted = noted.floating_ip.map(|it| by_address(view, &it)).transpose()?.flatten();
        let is_named = spec.bastion.as_ref().is_some_and(|it| it.floating_ip.is_some());
        if let Some(address) = attached.chain(noted).find(|it| is_upstreams(it) && !is_named) {
            claim.take(address)?;
        }
        let mut addresses = claim.close(mark.clone()).1;
        addresses.iter_mut().for_each(|it| it.prefix = FOR_BASTION.into());
        let host = Host { unmarked: [parts, addresses].concat(), ..host };
        bastion = Some(Bastion::new(&order, own_mark, host));
    }
    let own = Own {
        resolved: None,
        router,
        has_balancer: spec.load_balancer().is_some(),
        has_own_endpoint: spec.endpoint_host().is_some() && address.is_none(),
        bastion,
        unmarked,
    };
    act(Step::Record(Record::new(object, mark, place, own).edit(object, FINALIZER)))
}

fn recorded_ids(status: &ClusterStatus) -> impl Iterator<Item = &str> {
    let named = [
        status.network.as_ref().map(|it| &it.named),
        status.router.as_ref().map(|it| &it.named),
        status.api_server_managed_load_balancer.as_ref().map(|it| &it.named),
        status.control_plane_security_group.as_ref(),
        status.worker_security_group.as_ref(),
        status.bastion_security_group.as_ref(),
    ];
    named.into_iter().flatten().map(|it| &*it.id)
}
