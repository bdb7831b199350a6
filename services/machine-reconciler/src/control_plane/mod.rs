//! The KubeadmControlPlane controller: founds a cluster, and changes it one member at a time.

mod act;
mod blueprint;
mod certificates;
mod health;
mod inside;
mod member;
mod plan;
#[cfg(test)]
mod properties;
mod removal;
mod retries;
mod space;
mod status;
#[cfg(test)]
mod tests;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use kube::ResourceExt;
use slipway_api::{
    Cluster, KubeadmConfig, KubeadmControlPlane, Machine, contract::Reference,
    control_plane::KubeadmControlPlaneStatus, names::label, secret::Purpose,
};
use slipway_controller::{Cache, Controller, Event, Key, Meta, Pass, Report};
use slipway_proto::etcd;

use self::member::Member;
use crate::{
    adoption::orphans,
    credentials::Credentials,
    deadline::{self, Cutoff},
    events,
    factory::{Husk, find_husk},
    founding, operation,
    providers::Provided,
    reason::Reason,
    stages::Plan,
    world::{self, World},
};

pub struct ControlPlanes(pub Arc<World>);

/// What peers without a watch have answered, and when.
#[derive(Default)]
pub struct Memory {
    initialized: Option<(Instant, bool)>,
    etcd: Option<(Instant, EtcdReport)>,
    /// How many times in a row the next change has waited for etcd alone.
    etcd_checks: u32,
    /// The generation whose add-ons the cluster has been given.
    add_ons: Option<i64>,
}

#[derive(Clone)]
struct EtcdReport {
    /// The Machines that were serving then. When that changes, etcd is asked again at once.
    serving: Vec<String>,
    members: Result<Vec<etcd::Member>, String>,
}

#[derive(Default)]
pub struct Observed {
    control_plane: Arc<KubeadmControlPlane>,
    cluster: Option<Arc<Cluster>>,
    template: Option<Provided>,
    credentials: Credentials,
    /// Its own Machines.
    members: Vec<Member>,
    husk: Option<Husk>,
    /// The cluster's other Machines.
    others: Vec<Arc<Machine>>,
    orphans: Vec<Arc<Machine>>,
    /// Why the workload cluster cannot be read.
    unreachable: Option<Reason>,
    /// The answers in the memory, with their age.
    initialized: Option<(Duration, bool)>,
    etcd: Option<(Duration, EtcdReport)>,
    etcd_checks: u32,
    /// Looked at only until it is initialized.
    looks_founded: bool,
    add_ons_are_current: bool,
    now: Timestamp,
}

impl Controller for ControlPlanes {
    type Object = KubeadmControlPlane;
    type Memory = Memory;
    type Observed = Observed;
    type Step = plan::Step;
    type Reason = Reason;

    const NAME: &'static str = "KubeadmControlPlane";

    fn objects(&self) -> &Cache<KubeadmControlPlane> {
        &self.0.control_planes
    }

    fn shard(object: &KubeadmControlPlane) -> u8 {
        world::shard(object, object.label(label::CLUSTER_NAME))
    }

    fn observe(
        &self,
        pass: &mut Pass,
        control_plane: Arc<KubeadmControlPlane>,
        memory: &Memory,
    ) -> Observed {
        let (world, this) = (&self.0, &*control_plane);
        let Some(key) = this.label(label::CLUSTER_NAME).map(|name| Key::beside(this, name)) else {
            return Observed { control_plane, ..Observed::default() };
        };
        let cluster = world.clusters.get(pass, &key).filter(|cluster| this.is_owned_by(&**cluster));
        let (own, others): (Vec<_>, Vec<_>) =
            world.machines.group(pass, &key).into_iter().partition(|m| m.is_owned_by(this));

        let now = Timestamp::now();
        let has_host = own.iter().any(|machine| machine.spec.provider_id.is_some());
        let workload = match cluster.as_deref() {
            Some(cluster) if has_host && !cluster.is_deleting() => {
                world.workloads.get(pass, cluster)
            }
            _ => Err(Reason::WorkloadUnreachable("no control-plane Machine is running".into())),
        };
        // Configs are created through the contract, like any other parent's.
        world.providers.cache(pass, &Reference::to::<KubeadmConfig>("")).ok();
        let purposes = this.config().shared_keys().into_iter().chain([Purpose::Kubeconfig]);
        let credentials =
            cluster.as_ref().map(|it| Credentials::observe(world, pass, it, purposes));
        Observed {
            credentials: credentials.unwrap_or_default(),
            orphans: orphans(&others, label::CONTROL_PLANE_NAME, this),
            template: Some(world.providers.template_of(
                pass,
                this,
                &this.spec.machine_template.spec.infrastructure_ref,
            )),
            husk: find_husk(world, pass, &own),
            members: own
                .into_iter()
                .map(|machine| {
                    Member::observe(world, pass, this, (workload.as_ref().ok(), now), machine)
                })
                .collect(),
            looks_founded: !this.initialized()
                && workload.as_ref().is_ok_and(|it| founding::looks_founded(pass, it)),
            etcd_checks: memory.etcd_checks,
            unreachable: workload.err(),
            initialized: memory.initialized.map(|(at, answer)| (at.elapsed(), answer)),
            etcd: memory.etcd.clone().map(|(at, report)| (at.elapsed(), report)),
            add_ons_are_current: memory.add_ons == this.metadata.generation,
            now,
            others,
            cluster,
            control_plane,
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

    fn status(observed: &Observed, report: &Report) -> KubeadmControlPlaneStatus {
        status::status(observed, report)
    }

    fn is_news(old: &KubeadmControlPlane, new: &KubeadmControlPlaneStatus) -> bool {
        !old.initialized() && new.initialization.is_some()
    }

    fn timer(o: &Observed) -> Option<Duration> {
        let this = &*o.control_plane;
        let expiries = o.members.iter().filter_map(|it| certificates::replace_at(this, it));
        let pauses = [
            o.next_question_in(),
            o.credentials.kubeconfig_due_in(this),
            cutoff(this, o.now).due_in(),
            deadline::next(o.now, expiries.chain(o.retry_deadlines())),
        ];
        pauses.into_iter().flatten().filter(|pause| !pause.is_zero()).min()
    }

    fn trace(o: &Observed) -> Option<&str> {
        let machines = o.members.iter().map(|member| &*member.machine);
        let upgrade = operation::control_plane_upgrade(&o.control_plane.spec.version, machines);
        operation::trace(o.cluster.as_ref()?, upgrade)
    }

    fn event(step: &plan::Step) -> Option<Event> {
        use plan::Step::*;

        Some(match step {
            CreateMachine(names) => events::created(names),
            Retire(machine) => events::deleted([machine]),
            Remediate(_, machine) | GiveUpOn(_, machine) => events::remediated([machine]),
            SeeOut { member_ids, .. } if !member_ids.is_empty() => {
                events::members_removed(member_ids)
            }
            RemoveStray(id) => events::members_removed(&[*id]),
            Defragment(_) => Event::normal("EtcdDefragmented", "Freed space in etcd's database"),
            DisarmNoSpace => Event::normal("EtcdAlarmCleared", "Cleared etcd's NOSPACE alarm"),
            _ => return None,
        })
    }

    fn is_alarming(reason: &Reason) -> bool {
        reason.is_alarming()
    }

    fn is_routine(step: &plan::Step) -> bool {
        matches!(step, plan::Step::MonitorEtcd | plan::Step::UpdateAddOns)
    }
}

fn cutoff(this: &KubeadmControlPlane, now: Timestamp) -> Cutoff {
    Cutoff::of(this.spec.rollout.as_ref().and_then(|it| it.after.as_ref()), now)
}

impl Observed {
    fn machines(&self) -> Vec<Arc<Machine>> {
        self.members.iter().map(|member| member.machine.clone()).collect()
    }

    fn has_template(&self) -> Result<(), Reason> {
        self.template.iter().try_for_each(|template| template.require().map(drop))
    }

    fn cluster_name(&self) -> String {
        self.cluster.as_ref().map(|cluster| cluster.name_any()).unwrap_or_default()
    }
}
