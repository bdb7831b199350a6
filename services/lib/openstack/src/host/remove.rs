//! Deletes hosts by their mark alone.

use http::Method;
use serde_json::json;

use super::Host;
use crate::{
    adoption,
    api::{Change, Kind, Query, Resource, text},
    mark::Mark,
    reason::{Plan, Reason},
    view::{DOUBT_LASTS, View},
};

/// `has_started` says that the latest attempt is known to have made its server.
pub fn remove(view: &View, name: &str, (host, mark): (&Host, &Mark), has_started: bool) -> Plan {
    view.outlast_doubt()?;
    adoption::mark_all(view, &host.unmarked, true)?;
    let open =
        host.attempt.as_ref().filter(|it| !has_started && view.memory.refused != Some(it.at));
    let is_open =
        open.is_some_and(|it| view.time.duration_since(it.at).unsigned_abs() < DOUBT_LASTS);
    if is_open && view.marked(&mark.servers(), mark)?.is_empty() {
        return view.poll(&mark.servers(), Reason::OutcomeUnknown("a request for a server"));
    }
    let has_volumes = host.resolved.as_ref().is_none_or(|it| it.has_volumes);
    remove_all(view, mark, &host.ports(mark), has_volumes)?;
    adoption::release(view, name)
}

/// Each deletion ends the plan, and the next one starts by looking for servers again.
pub fn remove_all(view: &View, mark: &Mark, ports: &Query, has_volumes: bool) -> Plan {
    for server in view.marked(&mark.servers(), mark)? {
        remove_server(view, server)?;
    }
    for port in view.marked(ports, mark)? {
        remove_port(view, port, mark)?;
    }
    for volume in if has_volumes { view.marked(&mark.volumes(), mark)? } else { Vec::new() } {
        match volume.status() {
            "available" | "error" | "error_extending" | "error_restoring" => view.delete(volume)?,
            _ => free_volume(view, volume)?,
        }
    }
    Ok(())
}

fn remove_server(view: &View, server: &Resource) -> Plan {
    match server.status() {
        // It would keep its ports and volumes for as long as the cloud cares to.
        "SOFT_DELETED" => view.change(Change::action(
            server,
            Method::POST,
            "action",
            json!({"forceDelete": null}),
        )),
        "DELETED" => view.await_change(server),
        _ => view.delete(server),
    }
}

pub fn remove_port(view: &View, port: &Resource, mark: &Mark) -> Plan {
    let blocked =
        |by: &Resource| view.poll(&by.origin, Reason::DeletionBlocked(format!("{by} uses {port}")));
    if port.text("device_owner").starts_with("compute:") && port.is_in_use() {
        // No list shows a server that is soft-deleted, or has lost its tags.
        return match view.get(Kind::Server, port.text("device_id"))? {
            Some(server) if mark.covers(server) => remove_server(view, server),
            Some(server) => {
                view.recheck(port)?;
                blocked(server)
            }
            None => {
                view.recheck(port)?;
                view.change(Change::update(port, json!({"device_id": "", "device_owner": ""})))
            }
        };
    }
    if let Some(id) = port["trunk_details"]["trunk_id"].as_str()
        && let Some(trunk) = view.get(Kind::Trunk, id)?
    {
        return if mark.covers(trunk) { view.delete(trunk) } else { blocked(trunk) };
    }
    view.delete(port)
}

/// Waits for a volume that is busy, and takes it off any server that does not exist.
pub fn free_volume(view: &View, volume: &Resource) -> Plan {
    if !["reserved", "attaching", "in-use", "detaching"].contains(&volume.status()) {
        return view.await_change(volume);
    }
    let query = Query::all(Kind::Attachment).with("volume_id", volume.id());
    let attachment = view.list(&query)?.iter().find(|it| it["volume_id"] == volume.id());
    let Some(attachment) = attachment else { return view.await_change(volume) };
    view.recheck(attachment)?;
    let holder = text(&attachment["instance"]);
    match if holder.is_empty() { None } else { view.get(Kind::Server, holder)? } {
        Some(server) => {
            view.poll(&server.origin, Reason::DeletionBlocked(format!("{server} uses {volume}")))
        }
        None => view.delete(attachment),
    }
}
