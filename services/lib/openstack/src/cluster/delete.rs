//! Deletes all that bears a cluster's mark. It reads no status, and resolves nothing.

use http::Method;
use kube::ResourceExt;
use serde_json::json;
use slipway_api::names::finalizer;
use slipway_controller::{Meta, wait};

use super::{
    FINALIZER, Observed, Own, balancer,
    endpoint::{self, FOR_BASTION},
    names::Names,
};
use crate::{
    adoption,
    api::{Change, Kind, Query, Resource},
    host,
    reason::{Plan, Reason},
    record::{Record, finish},
    step::Step,
    view::View,
};

/// All that is read of the ports of a whole project.
const PORT_FIELDS: [&str; 6] =
    ["id", "name", "description", "device_id", "device_owner", "trunk_details"];
const MOST_LISTED: usize = 10;

pub fn plan(o: &Observed, record: &Record<Own>, names: &Names) -> Plan {
    let (view, mark, spec) = (&o.view, &record.mark, &o.object.spec);
    let hosts = o.context.hosts.iter().filter(|it| it.has_finalizer(finalizer::OPENSTACK_MACHINE));
    let machines = o.context.machines.iter().map(|it| format!("Machine {}", it.name_any()));
    if let Some(first) =
        machines.chain(hosts.map(|it| format!("OpenStackMachine {}", it.name_any()))).next()
    {
        return wait(Reason::WaitingForDeletion(first));
    }
    if !view.memory.is_alone {
        return view.take(Step::ConfirmAlone(names.cluster.clone()));
    }
    view.outlast_doubt()?;
    adoption::mark_all(view, &record.own.unmarked, true)?;

    if record.own.has_balancer {
        for balancer in view.marked(&mark.described(Kind::LoadBalancer), mark)? {
            balancer::remove(view, balancer)?;
        }
    }
    if let Some(bastion) = &record.own.bastion {
        host::remove(view, &names.bastion(), (&bastion.host, &bastion.mark), false)?;
    }
    // What late requests have made, and the servers of machines that a restore did not bring back.
    let ports = Query::all(Kind::Port)
        .with("project_id", &record.place.project)
        .with_each("fields", PORT_FIELDS);
    host::remove_all(view, mark, &ports, true)?;
    remove_network(view, record)?;

    let named =
        [spec.floating_ip(), spec.bastion.as_ref().and_then(|it| it.floating_ip.as_deref())];
    for prefix in ["", FOR_BASTION] {
        for address in endpoint::own_addresses(view, mark, prefix)? {
            endpoint::release(view, address, &named)?;
        }
    }
    finish(&*o.object, FINALIZER)
}

/// Nothing is taken apart while something foreign uses any of it.
fn remove_network(view: &View, Record { mark, own, .. }: &Record<Own>) -> Plan {
    let kinds = [Kind::Network, Kind::Router, Kind::SecurityGroup];
    view.prefetch(kinds.map(|kind| mark.described(kind)))?;
    let [networks, routers, groups] = kinds.map(|kind| view.marked(&mark.described(kind), mark));
    let (networks, routers, groups) = (networks?, routers?, groups?);
    let searches = [
        (Kind::Port, "network_id", &networks),
        (Kind::Subnet, "network_id", &networks),
        (Kind::Port, "device_id", &routers),
        (Kind::Port, "security_groups", &groups),
    ];
    let (mut interfaces, mut foreign) = (Vec::new(), Vec::<&Resource>::new());
    for (kind, key, ours) in searches.into_iter().filter(|(.., ours)| !ours.is_empty()) {
        let is_ours = |id: &serde_json::Value| ours.iter().any(|it| id == it.id());
        let query = Query::all(kind).with_each(key, ours.iter().map(|it| it.id()));
        for user in view
            .list(&query)?
            .iter()
            .filter(|it| is_ours(&it[key]) || it.items(key).iter().any(is_ours))
        {
            let (owner, device) = (user.text("device_owner"), user.text("device_id"));
            let is_interface = owner.starts_with("network:")
                && owner.contains("_interface")
                && owner != "network:router_ha_interface";
            let is_routed =
                routers.iter().any(|it| it.id() == device) || own.router.as_deref() == Some(device);
            if is_interface && is_routed && networks.iter().any(|it| user["network_id"] == it.id())
            {
                interfaces.push(user);
            } else if (is_interface || !owner.starts_with("network:"))
                && !mark.covers(user)
                && foreign.iter().all(|it| it.id() != user.id())
            {
                foreign.push(user);
            }
        }
    }
    if let Some(first) = foreign.first() {
        return view.poll(&first.origin, Reason::DeletionBlocked(list(&foreign)));
    }
    if let Some(port) = interfaces.first() {
        let detach = Change::action(
            port,
            Method::PUT,
            "remove_router_interface",
            json!({"port_id": port.id()}),
        );
        return view
            .change(Change { target: Query::one(Kind::Router, port.text("device_id")), ..detach });
    }
    [routers, networks, groups].concat().first().map_or(Ok(()), |it| view.delete(it))
}

fn list(foreign: &[&Resource]) -> String {
    let describe = |it: &&Resource| match (it.text("device_owner"), it.text("device_id")) {
        (_, "") => it.to_string(),
        ("Octavia", device) => {
            format!("{it} of load balancer {}", device.trim_start_matches("lb-"))
        }
        (owner, device) if owner.starts_with("compute:") => format!("{it} of server {device}"),
        (owner, device) => format!("{it} of {owner} {device}"),
    };
    let mut listed: Vec<_> = foreign.iter().map(describe).collect();
    listed.sort();
    if listed.len() > MOST_LISTED {
        listed.splice(MOST_LISTED.., [format!("and {} more", foreign.len() - MOST_LISTED)]);
    }
    listed.join(", ")
}
