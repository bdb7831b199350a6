//! The words of the Events about Machines and etcd's members.

use std::sync::Arc;

use kube::ResourceExt;
use slipway_api::Machine;
use slipway_controller::Event;

use crate::world::Marks;

pub fn created(names: &[String]) -> Event {
    Event::normal("MachineCreated", format!("Created {}", names.join(", ")))
}

pub fn deleted<'a>(machines: impl IntoIterator<Item = &'a Arc<Machine>>) -> Event {
    Event::normal("MachineDeleted", format!("Deleting {}", names(machines)))
}

pub fn remediated<'a>(machines: impl IntoIterator<Item = &'a Arc<Machine>>) -> Event {
    Event::warning("MachineRemediated", format!("Deleting the unhealthy {}", names(machines)))
}

pub fn unhealthy(marks: &[Marks]) -> Event {
    let verdict = |(machine, conditions): &Marks| {
        let cause = conditions.iter().map(|it| it.message.as_str()).find(|it| !it.is_empty());
        format!("{}: {}", machine.name_any(), cause.unwrap_or("unhealthy"))
    };
    Event::warning("MachineUnhealthy", marks.iter().map(verdict).collect::<Vec<_>>().join("; "))
}

pub fn members_removed(ids: &[u64]) -> Event {
    let ids: Vec<_> = ids.iter().map(|id| format!("{id:x}")).collect();
    Event::normal("EtcdMemberRemoved", format!("Removed {} from etcd", ids.join(", ")))
}

fn names<'a>(machines: impl IntoIterator<Item = &'a Arc<Machine>>) -> String {
    machines.into_iter().map(|machine| machine.name_any()).collect::<Vec<_>>().join(", ")
}
