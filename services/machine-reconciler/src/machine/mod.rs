//! The Machine controller: joins bootstrap data, a host and a Node, and takes them apart again.

mod act;
mod drain;
mod node;
mod occupants;
mod plan;
mod readiness;
mod status;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use kube::ResourceExt;
use slipway_api::{
    Cluster, Machine, MachineDeployment, MachineSet,
    conditions::{DELETING, READY, UP_TO_DATE},
    machine::MachineStatus,
    names::annotation,
};
use slipway_controller::{Cache, Controller, Event, Key, Meta, Pass, Report};

use self::occupants::Occupants;
use crate::{
    deadline, deployment,
    providers::Provided,
    reason::Reason,
    stages::Plan,
    workloads::Node,
    world::{self, World},
};

/// After an eviction has been refused, unless a disruption budget changes first.
const EVICTION_RETRY: Duration = Duration::from_secs(5);

pub struct Machines(pub Arc<World>);

#[derive(Default)]
pub struct Memory {
    /// When deleting the Node was first tried.
    node_tried: Option<Timestamp>,
    /// That has failed for too long. It may have gone with the API server.
    node_given_up: bool,
    eviction_refused: Option<Refusal>,
}

struct Refusal {
    at: Instant,
    /// See [`Occupants::budget_versions`].
    budgets: u64,
    cause: String,
}

fn budgets(occupants: &Option<Result<Occupants, Reason>>) -> u64 {
    occupants.iter().flatten().map(Occupants::budget_versions).sum()
}

pub struct Observed {
    machine: Arc<Machine>,
    cluster: Option<Arc<Cluster>>,
    bootstrap: Option<Provided>,
    infrastructure: Provided,
    /// Not looked for until there is a host, nor while the whole control plane is going.
    node: Option<Result<Arc<Node>, Reason>>,
    /// Known only for a Machine of a MachineDeployment. A control plane judges its own.
    up_to_date: Option<bool>,
    outdated_in: Option<Duration>,
    /// The cluster is going, and no control plane is left that would lift its hook from the
    /// Machine.
    abandoned: bool,
    /// Looked at only while the Machine has a Node to drain.
    occupants: Option<Result<Occupants, Reason>>,
    /// Why an eviction was refused a moment ago.
    eviction_refused: Option<String>,
    now: Timestamp,
}

impl Machines {
    /// One that cannot be seen counts as there.
    fn has_control_plane(
        &self,
        pass: &mut Pass,
        machine: &Machine,
        cluster: Option<&Cluster>,
    ) -> bool {
        let Some(reference) = cluster.and_then(|cluster| cluster.spec.control_plane_ref.as_ref())
        else {
            return false;
        };
        let lookup = self.0.providers.get(pass, machine, reference).lookup;
        lookup.map_or(true, |found| {
            found.is_some_and(|control_plane| machine.is_owned_by(&*control_plane))
        })
    }

    fn occupants(
        &self,
        pass: &mut Pass,
        cluster: &Cluster,
        machine: &Machine,
        node: &Result<Arc<Node>, Reason>,
    ) -> Option<Result<Occupants, Reason>> {
        if !machine.is_deleting() || machine.annotation(annotation::DRAINED).is_some() {
            return None;
        }
        match node {
            Ok(node) if !node::is_ours(node, machine) => None,
            Ok(node) => {
                Some(occupants::observe(&self.0, pass, (cluster, machine), &node.name_any()))
            }
            Err(Reason::WaitingForNode(_)) => None,
            Err(cause) => machine.node_name().map(|_| Err(cause.clone())),
        }
    }

    /// Whether it is up to date, and when a `rollout.after` will change that.
    fn up_to_date(&self, pass: &mut Pass, machine: &Machine) -> Option<(bool, Option<Duration>)> {
        let set = Key::beside(machine, &machine.owner::<MachineSet>()?.name);
        let set = self.0.sets.outline(pass, &set)?;
        let owner = Key::beside(machine, &set.owner::<MachineDeployment>()?.name);
        let (owner, now) = (self.0.deployments.outline(pass, &owner)?, Timestamp::now());
        Some((deployment::is_current(&owner, &set, now), deployment::cutoff(&owner, now).due_in()))
    }

    /// With the whole control plane going, nothing would evict its Pods or delete its Node.
    fn takes_the_api_along(&self, pass: &mut Pass, cluster: &Cluster, machine: &Machine) -> bool {
        let stays = |other: &Arc<Machine>| other.is_control_plane() && !other.is_deleting();
        machine.is_control_plane()
            && machine.is_deleting()
            && !self.0.machines.group(pass, &Key::of(cluster)).iter().any(stays)
    }
}

impl Controller for Machines {
    type Object = Machine;
    type Memory = Memory;
    type Observed = Observed;
    type Step = plan::Step;
    type Reason = Reason;

    const NAME: &'static str = "Machine";

    fn objects(&self) -> &Cache<Machine> {
        &self.0.machines
    }

    fn shard(object: &Machine) -> u8 {
        world::shard(object, Some(&object.spec.cluster_name))
    }

    fn observe(&self, pass: &mut Pass, machine: Arc<Machine>, memory: &Memory) -> Observed {
        let (world, spec) = (&self.0, &machine.spec);
        let cluster = world.cluster(pass, &*machine, &spec.cluster_name);
        let live_cluster = cluster.as_deref().filter(|cluster| !cluster.is_deleting());
        let node = live_cluster.zip(spec.provider_id.as_deref()).filter(|(cluster, _)| {
            !memory.node_given_up && !self.takes_the_api_along(pass, cluster, &machine)
        });
        let node = node.map(|(cluster, id)| world.workloads.get(pass, cluster)?.node(pass, id));
        let occupants = (live_cluster.zip(node.as_ref()))
            .and_then(|(cluster, node)| self.occupants(pass, cluster, &machine, node));
        let stands =
            |it: &&Refusal| it.at.elapsed() < EVICTION_RETRY && it.budgets == budgets(&occupants);
        let (up_to_date, outdated_in) = self.up_to_date(pass, &machine).unzip();
        Observed {
            eviction_refused: memory
                .eviction_refused
                .as_ref()
                .filter(stands)
                .map(|it| it.cause.clone()),
            occupants,
            now: Timestamp::now(),
            node,
            bootstrap: spec
                .bootstrap
                .config_ref
                .as_ref()
                .map(|config| world.providers.get(pass, &*machine, config)),
            infrastructure: world.providers.get(pass, &*machine, &spec.infrastructure_ref),
            up_to_date,
            outdated_in: outdated_in.flatten(),
            abandoned: live_cluster.is_none()
                && !self.has_control_plane(pass, &machine, cluster.as_deref()),
            cluster,
            machine,
        }
    }

    fn plan(observed: &Observed) -> Plan<plan::Step> {
        plan::plan(observed)
    }

    async fn act(
        &self,
        observed: &Observed,
        step: plan::Step,
        memory: &mut Memory,
    ) -> anyhow::Result<()> {
        act::act(&self.0, observed, step, memory).await
    }

    fn status(observed: &Observed, report: &Report) -> MachineStatus {
        status::status(observed, report)
    }

    fn is_news(old: &Machine, new: &MachineStatus) -> bool {
        let stage =
            |status: &MachineStatus| status.conditions.get(DELETING).map(|it| it.reason.clone());
        // A control plane waits for its Machine to reach the hook.
        (old.node_name().is_none() && new.node_ref.is_some())
            || old.holds(READY) != new.conditions.holds(READY)
            || (old.annotation(annotation::ETCD_CLEANUP_HOOK).is_some()
                && old.is_deleting()
                && old.status.as_ref().and_then(stage) != stage(new))
    }

    fn timer(observed: &Observed) -> Option<Duration> {
        let retry = observed.eviction_refused.as_ref().map(|_| EVICTION_RETRY);
        let deadlines = observed.stage_deadlines().into_iter().chain([observed.available_at()]);
        let pauses =
            [retry, observed.outdated_in, deadline::next(observed.now, deadlines.flatten())];
        pauses.into_iter().flatten().min()
    }

    fn is_routine(step: &plan::Step) -> bool {
        matches!(step, plan::Step::Evict { .. })
    }

    /// One that has just become outdated may have seen an upgrade before its Cluster has.
    fn trace(o: &Observed) -> Option<&str> {
        let is_news = o.up_to_date == Some(false) && o.machine.holds(UP_TO_DATE);
        o.cluster.as_ref()?.trace().filter(|_| !is_news)
    }

    fn event(step: &plan::Step) -> Option<Event> {
        let plan::Step::Cordon(node) = step else { return None };
        Some(Event::normal("Draining", format!("Draining Node {}", node.name_any())))
    }

    fn is_alarming(reason: &Reason) -> bool {
        reason.is_alarming()
    }
}
