//! The bastion: a host like any machine's, with a floating IP and no bootstrap data.

use serde::{Deserialize, Serialize};
use slipway_api::openstack::{
    OpenStackCluster,
    cluster::Role,
    machine::OpenStackMachineSpec,
    status::{self, ClusterStatus},
};
use slipway_controller::{Next, act, wait};

use super::{
    Site,
    endpoint::{self, FOR_BASTION},
};
use crate::{
    api::{Kind, Resource},
    host::{self, Host, Order},
    mark::Mark,
    reason::{Plan, Reason},
    step::Step,
};

/// What is recorded about it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Bastion {
    pub mark: Mark,
    /// What it was made from.
    pub spec: OpenStackMachineSpec,
    pub zone: Option<String>,
    pub host: Host,
}

pub fn order<'a>(site: &'a OpenStackCluster, name: &'a str) -> Option<Order<'a>> {
    let (bastion, spec) = site.spec.bastion()?;
    let zone = bastion.availability_zone.as_deref();
    Some(Order { name, spec, site, role: Role::Bastion, zone, data_secret: None })
}

impl Bastion {
    pub fn new(order: &Order, mark: Mark, host: Host) -> Self {
        Self { mark, spec: order.spec.clone(), zone: order.zone.map(Into::into), host }
    }
}

pub fn ensure(site: &Site, status: &mut ClusterStatus) -> Plan {
    // A failed bastion says nothing about the cluster's readiness.
    run(site, status).map_err(|next| match next {
        Next::Wait(failure @ (Reason::ResourceFailed(_) | Reason::NotActive { .. })) => {
            Reason::WaitingForCloud(failure.to_string()).into()
        }
        next => next,
    })
}

fn run(site: &Site, status: &mut ClusterStatus) -> Plan {
    let (view, name) = (site.view, site.names.bastion());
    // Its ports are resolved from the status as this pass has found it.
    let object = OpenStackCluster {
        status: Some(status.clone()),
        ..OpenStackCluster::clone(&site.o.object)
    };
    let order = order(&object, &name);
    let recorded = site.record.own.bastion.as_ref();
    let is_current = |it: &&Bastion| {
        order
            .as_ref()
            .is_some_and(|order| *order.spec == it.spec && order.zone == it.zone.as_deref())
    };
    let Some((order, bastion)) = order.as_ref().zip(recorded.filter(is_current)) else {
        if order.as_ref().is_some_and(|it| it.spec.identity_ref.is_some()) {
            return wait(Reason::Unsupported("bastion.spec.identityRef"));
        }
        // The old one stays until the new one's spec resolves.
        let resolved = order.as_ref().map(|order| host::resolve(view, order)).transpose()?;
        if let Some(old) = recorded {
            host::remove(view, &name, (&old.host, &old.mark), false)?;
        }
        status.bastion = None;
        if order.is_none() && recorded.is_none() {
            return clear_up(site);
        }
        let new = order.map(|it| {
            Bastion::new(
                &it,
                site.mark.for_host(view.entropy),
                Host { resolved, ..Host::default() },
            )
        });
        return act(Step::Record(site.edit(|own| own.bastion = new)));
    };

    let store = |host| site.edit(|own| own.bastion = Some(Bastion { host, ..bastion.clone() }));
    host::adopt::finish(view, &name, &bastion.host, store)?;
    let server = host::build(view, order, (&bastion.host, &bastion.mark), store)?;
    let (named, ports) = (named(site), bastion.host.attempt_ports());
    let is_here = |address: &Resource| ports.iter().any(|port| address["port_id"] == *port);
    let address = match named {
        _ if site.resolved.external.is_none() => None,
        Some(named) => {
            for old in endpoint::own_addresses(view, site.mark, FOR_BASTION)?
                .filter(|it| it.name() != named)
            {
                match is_here(old) {
                    true => view.delete(old)?,
                    false => endpoint::release(view, old, &[])?,
                }
            }
            Some(endpoint::named_address(site, named)?)
        }
        None => Some(endpoint::any_address(site, ports, FOR_BASTION)?),
    };
    if let Some((address, port)) = address.filter(|it| !is_here(it)).zip(ports.first()) {
        endpoint::attach(view, address, port, |_| false)?;
    }
    status.bastion = Some(status::Bastion {
        id: Some(server.id().into()),
        name: Some(server.name().into()),
        state: Some(server.status().into()),
        ip: server.addresses().find(|(_, is_floating)| !is_floating).map(|(it, _)| it.into()),
        floating_ip: address.map(|it| it.name().into()),
        ssh_key_name: order.spec.ssh_key_name.clone(),
    });
    Ok(())
}

/// Removes what a bastion leaves when it is switched off.
fn clear_up(site: &Site) -> Plan {
    let Site { view, mark, .. } = site;
    if site.resolved.external.is_some() {
        for address in endpoint::own_addresses(view, mark, FOR_BASTION)? {
            endpoint::release(view, address, &[named(site)])?;
        }
    }
    if site.spec.managed_security_groups.is_none() {
        return Ok(());
    }
    let groups = view.marked(&mark.described(Kind::SecurityGroup), mark)?;
    groups
        .iter()
        .find(|it| it.name() == site.names.group(Role::Bastion))
        .map_or(Ok(()), |it| view.delete(it))
}

fn named<'a>(site: &Site<'a>) -> Option<&'a str> {
    site.spec.bastion.as_ref()?.floating_ip.as_deref()
}
