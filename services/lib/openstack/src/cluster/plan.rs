use std::collections::HashSet;

use serde_json::json;
use slipway_api::{cluster::FailureDomain, names::annotation, openstack::status::ClusterStatus};
use slipway_controller::{Meta, Next, act, wait};

use super::{
    FINALIZER, Observed, Own, Site, adopt, balancer, bastion, delete, endpoint, groups,
    names::{Names, ROLES},
    network,
    resolve::resolve,
};
use crate::{
    adoption,
    api::{Kind, Query},
    machine::server_id,
    mark::{ATTEMPT, Mark},
    reason::{PROVISIONED, Plan, Reason},
    record::{Record, finish, is_copy, keep_finalizer},
    secret::Access,
    step::Step,
};

pub fn plan(o: &Observed, status: &mut ClusterStatus) -> Plan {
    let (object, view, names) = (&*o.object, &o.view, Names::of(&o.object));
    if object.annotation(annotation::MANAGED_BY).is_some() {
        return wait(Reason::Unsupported("infrastructure that something else manages"));
    }
    if o.cluster.as_ref().is_none_or(|it| !object.is_owned_by(&**it)) && !object.is_deleting() {
        return wait(Reason::WaitingForOwner("Cluster"));
    }
    let Some(record) = &Record::<Own>::of(object)? else { return begin(o, &names) };
    view.expect(&record.place)?;
    if object.is_deleting() {
        return delete::plan(o, record, &names);
    }
    keep_finalizer(object, FINALIZER)?;
    let store = |record: Record<Own>| act(Step::Record(record.edit(object, FINALIZER)));
    if !record.own.unmarked.is_empty() {
        adoption::mark_all(view, &record.own.unmarked, false)?;
        return store(record.changed(|it| it.own.unmarked.clear()));
    }
    let Some(resolved) = &record.own.resolved else {
        let own = resolve(view, &object.spec, record.own.clone())?;
        return store(Record { own, ..record.clone() });
    };

    let site = &Site { o, view, spec: &object.spec, record, mark: &record.mark, resolved, names };
    network::ensure(site, status)?;
    groups::ensure(site, status)?;
    failure_domains(site, status)?;
    let balancer = balancer::ensure(site, status)?;
    let (host, address) = endpoint::ensure(site, balancer, status)?;
    if object.spec.control_plane_endpoint.as_ref().and_then(|it| it.address()).is_none() {
        let endpoint = json!({"host": host, "port": object.spec.api_port()});
        return act(Step::SetSpec(json!({"controlPlaneEndpoint": endpoint})));
    }
    status.initialization = PROVISIONED;

    // The status is written when a plan waits, and no machine must wait for the bastion.
    if object.spec.bastion().is_some()
        && object.status.as_ref().is_none_or(|it| it.initialization != PROVISIONED)
    {
        return wait(Reason::WaitingForCloud("the bastion comes next".into()));
    }

    let bastion = bastion::ensure(site, status);
    let upkeep = [
        address
            .filter(|_| balancer.is_none())
            .map_or(Ok(()), |it| endpoint::follow_machines(site, it)),
        balancer.map_or(Ok(()), |it| balancer::restrict(site, it, status)),
        sweep(site),
        bastion,
    ];
    // None of these waits for another.
    let rank = |outcome: &Plan| match outcome {
        Err(Next::Act(_)) => 0,
        Err(Next::Wait(_)) => 1,
        Ok(()) => 2,
    };
    upkeep.into_iter().min_by_key(rank).unwrap_or(Ok(()))
}

/// Stores the first record.
fn begin(o: &Observed, names: &Names) -> Plan {
    let (object, view) = (&*o.object, &o.view);
    if object.has_finalizer(FINALIZER) && !is_copy(object) {
        return adopt::plan(o, names);
    }
    if object.is_deleting() {
        return finish(object, FINALIZER);
    }
    let place = view.place()?;
    if matches!(view.access, Access::Granted { is_leaving: true, .. }) {
        return wait(Reason::Invalid(format!(
            "Secret {} is being deleted",
            object.spec.identity_ref.name
        )));
    }
    unless_inhabited(o, names)?;
    let own = Own {
        has_balancer: object.spec.load_balancer().is_some(),
        has_own_endpoint: object.spec.endpoint_host().is_some(),
        ..Own::default()
    };
    let mark = Mark::for_cluster(&names.lineage(), view.entropy);
    let record = Record::new(object, mark, place, resolve(view, &object.spec, own)?);
    act(Step::Record(record.edit(object, FINALIZER)))
}

/// The manifests of a cluster that is running have been applied without its state, if resources of
/// its lineage exist. Going on would found a second cluster beside it.
fn unless_inhabited(o: &Observed, names: &Names) -> Plan {
    let (view, lineage) = (&o.view, names.lineage());
    let named = |kind| Query::all(kind).with("name", names.network());
    let mut queries = vec![
        Query::all(Kind::Server).with("tags", &lineage),
        named(Kind::Network),
        named(Kind::Subnet),
        named(Kind::Router),
        Query::all(Kind::SecurityGroup).with_each("name", ROLES.map(|role| names.group(role))),
    ];
    queries.extend(
        o.object
            .spec
            .load_balancer()
            .map(|_| Query::all(Kind::LoadBalancer).with("name", names.balancer())),
    );
    view.prefetch(queries.clone())?;
    for query in &queries {
        for found in view.list(query)? {
            if Mark::on(found).map_or(names.looks_upstreams(found), |it| it.lineage() == lineage) {
                return view.poll(query, Reason::ResourcesExist(found.to_string()));
            }
        }
    }
    Ok(())
}

fn failure_domains(Site { view, spec, .. }: &Site, status: &mut ClusterStatus) -> Plan {
    let chosen = &spec.control_plane_availability_zones;
    let zones = view
        .list(&Query::all(Kind::Zone))?
        .iter()
        .filter(|it| it["zoneState"]["available"] == true);
    let domain = |name: &str| {
        let is_chosen = chosen.is_empty() || chosen.iter().any(|it| it == name);
        let control_plane =
            Some(is_chosen && spec.control_plane_omit_availability_zone != Some(true));
        FailureDomain { name: name.into(), control_plane, ..FailureDomain::default() }
    };
    status.failure_domains = zones.map(|zone| domain(zone.text("zoneName"))).collect();
    status.failure_domains.sort_by(|a, b| a.name.cmp(&b.name));
    Ok(())
}

/// Deletes servers that a late request has made after their machine had gone. Their ports went with
/// the machine. A server whose machine has only not been restored yet still has its port.
fn sweep(Site { o, view, mark, .. }: &Site) -> Plan {
    let hosts = o.context.hosts.iter();
    let claimed: HashSet<_> =
        hosts.filter_map(|it| server_id(it.spec.provider_id.as_ref())).collect();
    for server in view.marked(&mark.servers(), mark)? {
        if let Some(port) =
            server["metadata"][ATTEMPT].as_str().filter(|_| !claimed.contains(server.id()))
            && view.get(Kind::Port, port)?.is_none()
        {
            view.recheck(server)?;
            return view.delete(server);
        }
    }
    Ok(())
}
