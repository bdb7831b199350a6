//! Brings a host about, with never two working servers.
//!
//! Nova has no idempotency key, so a request without an answer may make a server at any later time.
//! Each attempt therefore has ports of its own, and a server counts only while they exist.

use std::time::Duration;

use serde_json::json;
use slipway_api::openstack::port::Port;
use slipway_controller::{Edit, act};

use super::{
    Attempt, Host, Order, Resolved,
    remove::{free_volume, remove_port},
    resolve, server,
};
use crate::{
    api::{Change, Kind, Query, Resource, text},
    mark::{ATTEMPT, Mark},
    reason::{Plan, Reason},
    step::{Launch, Step},
    view::{DOUBT_LASTS, View},
};

const LONGEST_PATIENCE: Duration = Duration::from_secs(300);

/// Returns its server once that has started. `store` records a change to the host.
pub fn build<'a>(
    view: &'a View,
    order: &Order,
    (host, mark): (&Host, &Mark),
    store: impl Fn(Host) -> Edit,
) -> Plan<&'a Resource> {
    let volumes = host.resolved.iter().filter(|it| it.has_volumes && host.attempt.is_none());
    view.prefetch(
        [mark.servers(), host.ports(mark)].into_iter().chain(volumes.map(|_| mark.volumes())),
    )?;
    let (servers, ports) =
        (view.marked(&mark.servers(), mark)?, view.marked(&host.ports(mark), mark)?);
    let is_disowned = |server: &Resource| {
        server["metadata"][ATTEMPT].as_str().is_some_and(|id| ports.iter().all(|it| it.id() != id))
    };
    if let Some(late) = servers.iter().find(|it| is_disowned(it)) {
        return view.delete(late);
    }
    let attempt = host.attempt.as_ref().filter(|it| view.memory.refused != Some(it.at));
    let patience = DOUBT_LASTS.saturating_mul(1 << host.failures.min(8)).min(LONGEST_PATIENCE);
    let is_overdue =
        attempt.is_some_and(|it| view.time.duration_since(it.at).unsigned_abs() > patience);
    match (servers.first(), attempt) {
        // The object is from a backup that is older than the server.
        (Some(_), None) => {
            let attempt = Some(Attempt::new(view, order, &ports));
            act(Step::Record(store(Host { attempt, ..host.clone() })))
        }
        (Some(server), _) if server.has_run() => Ok(server),
        (Some(server), _) if server.status() != "ERROR" => view.await_change(server),
        (Some(failed), _) if is_overdue => view.delete(failed),
        (Some(failed), _) => {
            let fault = format!("{failed} has failed: {}", text(&failed["fault"]["message"]));
            view.poll(&failed.origin, Reason::ResourceFailed(fault))
        }
        (None, Some(_)) if !is_overdue => {
            view.poll(&mark.servers(), Reason::OutcomeUnknown("a request for a server"))
        }
        (None, Some(attempt)) => {
            // After each of these, the plan starts over by looking for servers.
            for port in ports.iter().filter(|port| attempt.ports.iter().any(|id| id == port.id())) {
                remove_port(view, port, mark)?;
            }
            act(Step::Record(store(Host {
                attempt: None,
                failures: host.failures + 1,
                ..host.clone()
            })))
        }
        (None, None) => {
            let Some(resolved) = &host.resolved else {
                return act(Step::Record(store(Host {
                    resolved: Some(resolve(view, order)?),
                    ..host.clone()
                })));
            };
            let volumes = ensure_volumes(view, order, resolved, mark)?;
            let ports = ensure_ports(view, order, resolved, (host, mark))?;
            volumes.iter().try_for_each(|volume| await_volume(view, volume))?;
            let attempt = Attempt::new(view, order, &ports);
            view.call(Step::LaunchServer(Box::new(Launch {
                server: server::server(
                    order,
                    resolved,
                    mark,
                    (&ports, &attempt.ports[0]),
                    &volumes,
                ),
                at: attempt.at,
                edit: store(Host { attempt: Some(attempt), ..host.clone() }),
                data_secret: order.data_secret.map(Into::into),
            })))
        }
    }
}

impl Attempt {
    pub(super) fn new(view: &View, order: &Order, ports: &[&Resource]) -> Self {
        let mut ports = ports.to_vec();
        ports.sort_by_key(|port| port["network_id"].as_str() != order.cluster_network());
        Self { ports: ports.iter().map(|port| port.id().into()).collect(), at: view.time }
    }
}

fn ensure_volumes<'a>(
    view: &'a View,
    order: &Order,
    resolved: &Resolved,
    mark: &Mark,
) -> Plan<Vec<&'a Resource>> {
    let ensure = |disk: server::Disk| {
        let query = mark.volumes();
        let mut candidates = view.marked(&query, mark)?;
        candidates.retain(|it| it.name() == disk.name && it.status() != "deleting");
        // A twin can be deleted only once it is ready.
        if let [_, _, ..] = candidates[..] {
            candidates.iter().try_for_each(|volume| await_volume(view, volume))?;
        }
        view.ensure(&query, candidates, || server::volume(order, resolved, mark, &disk))
    };
    server::volumes(order).map(ensure).collect()
}

fn await_volume(view: &View, volume: &Resource) -> Plan {
    match volume.status() {
        "available" => Ok(()),
        "error" => view.discard(volume, Change::delete(volume)),
        _ => free_volume(view, volume),
    }
}

fn ensure_ports<'a>(
    view: &'a View,
    order: &Order,
    resolved: &Resolved,
    (host, mark): (&Host, &Mark),
) -> Plan<Vec<&'a Resource>> {
    let (query, default) = (host.ports(mark), Port::default());
    let mut ports = Vec::new();
    for (index, (name, resolved)) in order.port_names().zip(&resolved.ports).enumerate() {
        let spec = order.spec.ports.get(index).unwrap_or(&default);
        let is_trusted = spec.profile.as_ref().is_some_and(|it| it.trusted_vf == Some(true));
        let has_trust_field =
            is_trusted && view.get(Kind::Extension, "port-trusted-vif")?.is_some();
        let candidates = view.marked(&query, mark)?.into_iter().filter(|it| it.name() == name);
        let port = view.ensure(&query, candidates, || {
            server::port(&name, spec, resolved, mark, has_trust_field)
        })?;
        let tags = || order.tags().chain(&spec.tags);
        view.tag(port, tags())?;
        if spec.trunk.or(order.spec.trunk) == Some(true) {
            let query = Query::all(Kind::Trunk).with("port_id", port.id());
            let fields = || json!({"name": name, "description": mark, "port_id": port.id()});
            view.tag(view.ensure(&query, view.marked(&query, mark)?, fields)?, tags())?;
        }
        ports.push(port);
    }
    Ok(ports)
}
