use kube::ResourceExt;
use serde_json::json;
use slipway_api::{
    machine::Address,
    names::{finalizer::OPENSTACK_MACHINE as FINALIZER, label},
    openstack::{OpenStackCluster, OpenStackMachine, cluster::Role, status::MachineStatus},
};
use slipway_controller::{Meta, act, wait};

use super::{Own, members, server_id};
use crate::{
    adoption::Claim,
    api::{Kind, Resource},
    cluster, controller,
    host::{self, Host, Order},
    mark::Mark,
    reason::{PROVISIONED, Plan, Reason},
    record::{Record, finish, is_copy, keep_finalizer},
    step::Step,
};

type Observed = controller::Observed<OpenStackMachine>;

pub fn plan(o: &Observed, status: &mut MachineStatus) -> Plan {
    let (object, view, name) = (&*o.object, &o.view, o.object.name_any());
    let Some(record) = o.context.record.as_ref().map_err(Reason::clone)? else { return begin(o) };
    view.expect(&record.place)?;
    if object.is_deleting() {
        return delete(o, record);
    }
    keep_finalizer(object, FINALIZER)?;
    let edit = |host| record.changed(|it| it.own.host = host).edit(object, FINALIZER);
    host::adopt::finish(view, &name, &record.own.host, edit)?;

    let server = match known_server(o) {
        Some(id) => only_server(o, record, id, status)?,
        None => {
            host::build(view, &order(o, &name, ready(o)?), (&record.own.host, &record.mark), edit)?
        }
    };
    describe(server, status);
    if object.spec.provider_id.is_none() {
        let region = object.spec.identity_ref.as_ref().and_then(|it| it.region.as_deref());
        let id = format!("openstack://{}/{}", region.unwrap_or_default(), server.id());
        return act(Step::SetSpec(json!({"providerID": id})));
    }
    if server.status() != "ACTIVE" {
        return wait(Reason::not_active(server));
    }
    if record.own.is_member {
        members::join(view, &name, record)?;
    }
    status.initialization = PROVISIONED;
    Ok(())
}

/// Stores the first record.
fn begin(o: &Observed) -> Plan {
    let (object, view, name) = (&*o.object, &o.view, o.object.name_any());
    if !is_copy(object) && (object.has_finalizer(FINALIZER) || object.spec.provider_id.is_some()) {
        return adopt(o);
    }
    if object.is_deleting() {
        return finish(object, FINALIZER);
    }
    if let Some(id) = known_server(o) {
        return wait(Reason::NotOurs(format!("server {id}")));
    }
    let site = ready(o)?;
    if view.predecessor(&name)?.is_some() {
        return adopt(o);
    }
    if site.is_deleting() {
        return wait(Reason::WaitingForInfrastructure);
    }
    let (place, parent) = (view.place()?, parent(site)?.mark);
    let namesakes = host::named(parent.servers(), &name);
    view.prefetch(host::flavor_and_image(&object.spec)?.into_iter().chain([namesakes.clone()]))?;
    // It has a server already if the object is from a backup that is older than its record.
    let found = view.marked(&namesakes, &parent)?.into_iter().find(|it| it.name() == name);
    let host =
        Host { resolved: Some(host::resolve(view, &order(o, &name, site))?), ..Host::default() };
    let fresh = parent.for_host(view.entropy);
    let (searches, mark) = match found.and_then(Mark::on) {
        Some(mark) => (Vec::new(), mark),
        None => (vec![fresh.servers(), fresh.volumes(), host.ports(&fresh)], fresh),
    };
    act(Step::Begin(
        Record::new(object, mark, place, own(o, site, host)).edit(object, FINALIZER),
        searches,
    ))
}

fn adopt(o: &Observed) -> Plan {
    let (object, view, name) = (&*o.object, &o.view, o.object.name_any());
    let site = o.context.site.as_deref().ok_or(Reason::Missing("its OpenStackCluster".into()))?;
    let parent = parent(site)?;
    if o.cluster.is_none() && !object.has_finalizer(FINALIZER) {
        return wait(Reason::WaitingForOwner("Cluster"));
    }
    // It needs to find the load balancer by its mark, and to know which network is the cluster's.
    let is_ready = parent.own.unmarked.is_empty() && is_provisioned(site);
    if !is_ready && !object.is_deleting() {
        return wait(Reason::WaitingForInfrastructure);
    }
    let (place, mut claim) = (view.place()?, Claim::new(view, object, parent.mark.lineage()));
    let noted = object.status.as_ref().and_then(|it| it.instance_id.as_deref());
    let ids = known_server(o).into_iter().chain(noted).collect();
    let host = host::adopt::claim(&mut claim, &order(o, &name, site), ids, None)?;
    let (mark, unmarked) = claim.close(parent.mark.for_host(view.entropy));
    let record = Record::new(object, mark, place, own(o, site, Host { unmarked, ..host }));
    act(Step::Record(record.edit(object, FINALIZER)))
}

fn delete(o: &Observed, record: &Record<Own>) -> Plan {
    let (view, name) = (&o.view, o.object.name_any());
    if record.own.is_member {
        view.outlast_doubt()?;
        members::leave(view, &name, &record.mark)?;
    }
    host::remove(view, &name, (&record.own.host, &record.mark), known_server(o).is_some())?;
    finish(&*o.object, FINALIZER)
}

/// A machine that has had a server never gets another: its bootstrap data would run twice.
fn only_server<'a>(
    o: &'a Observed,
    record: &Record<Own>,
    id: &str,
    status: &mut MachineStatus,
) -> Plan<&'a Resource> {
    o.context.roster.clone()?;
    let servers = o.view.marked(&record.mark.servers(), &record.mark)?;
    if let Some(late) = servers.iter().find(|it| it.id() != id) {
        return o.view.delete(late);
    }
    if let Some(server) = servers.first() {
        return Ok(server);
    }
    // A list does not prove that it is gone.
    o.view.get(Kind::Server, id)?.ok_or_else(|| {
        (status.instance_state, status.addresses) = (Some("DELETED".into()), Vec::new());
        Reason::Irreplaceable(format!("server {id}")).into()
    })
}

fn describe(server: &Resource, status: &mut MachineStatus) {
    status.instance_id = Some(server.id().into());
    status.instance_state = Some(server.status().into());
    let type_ = |is_floating| if is_floating { "ExternalIP" } else { "InternalIP" };
    let mut addresses: Vec<_> = server.addresses().collect();
    addresses.sort_by_key(|&(address, is_floating)| (is_floating, address.contains(':')));
    let addresses =
        addresses.into_iter().map(|(address, is_floating)| (type_(is_floating), address));
    status.addresses = (addresses.chain([("InternalDNS", server.name())]))
        .map(|(type_, address)| Address { type_: type_.into(), address: address.into() })
        .collect();
}

fn known_server(o: &Observed) -> Option<&str> {
    let machines = o.context.machine.as_ref().and_then(|it| it.spec.provider_id.as_ref());
    server_id(o.object.spec.provider_id.as_ref()).or(server_id(machines))
}

/// Returns the site, once a server can be made.
fn ready(o: &Observed) -> Result<&OpenStackCluster, Reason> {
    let machine = o.context.machine.as_ref().ok_or(Reason::WaitingForOwner("Machine"))?;
    let site = o.context.site.as_deref().filter(|it| is_provisioned(it) && o.cluster.is_some());
    let site = site.ok_or(Reason::WaitingForInfrastructure)?;
    machine.spec.bootstrap.data_secret_name.as_ref().ok_or(Reason::WaitingForBootstrapData)?;
    Ok(site)
}

fn is_provisioned(site: &OpenStackCluster) -> bool {
    site.status.as_ref().is_some_and(|it| it.initialization == PROVISIONED)
}

fn parent(site: &OpenStackCluster) -> Result<Record<cluster::Own>, Reason> {
    Record::of(site).ok().flatten().ok_or(Reason::WaitingForInfrastructure)
}

fn is_control_plane(o: &Observed) -> bool {
    o.context
        .machine
        .as_ref()
        .map_or(o.object.label(label::CONTROL_PLANE).is_some(), |it| it.is_control_plane())
}

fn order<'a>(o: &'a Observed, name: &'a str, site: &'a OpenStackCluster) -> Order<'a> {
    let machine = o.context.machine.as_ref().map(|it| &it.spec);
    Order {
        name,
        spec: &o.object.spec,
        site,
        role: if is_control_plane(o) { Role::ControlPlane } else { Role::Worker },
        zone: machine.and_then(|it| it.failure_domain.as_deref()).filter(|zone| !zone.is_empty()),
        data_secret: machine.and_then(|it| it.bootstrap.data_secret_name.as_deref()),
    }
}

fn own(o: &Observed, site: &OpenStackCluster, host: Host) -> Own {
    let is_member = is_control_plane(o) && site.spec.load_balancer().is_some();
    Own { site: site.name_any(), is_member, host }
}
