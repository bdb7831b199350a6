//! What is known about one of the control plane's Machines.

use std::sync::Arc;

use jiff::Timestamp;
use kube::ResourceExt;
use slipway_api::{
    KubeadmConfig, KubeadmControlPlane, Machine,
    conditions::{AVAILABLE, Condition, SETTLED, UP_TO_DATE},
    gates::{self, Gate},
    names::label,
};
use slipway_controller::{Key, Meta, Pass};

use super::{Observed, blueprint, certificates, cutoff, health::ailment, space};
use crate::{
    deadline,
    reason::Reason,
    workloads::{SYSTEM, Workload},
    world::{Marks, World, marks},
};

/// Each static Pod, and the condition that reports on it.
const COMPONENTS: [(&str, &str); 4] = [
    ("kube-apiserver", "APIServerPodHealthy"),
    ("etcd", "EtcdPodHealthy"),
    ("kube-controller-manager", "ControllerManagerPodHealthy"),
    ("kube-scheduler", "SchedulerPodHealthy"),
];
const JOINED: &str = "NodeKubeadmLabelsAndTaintsSet";
const ETCD_MEMBER: &str = "EtcdMemberHealthy";

#[derive(Default)]
pub struct Member {
    pub machine: Arc<Machine>,
    pub config: Option<Arc<KubeadmConfig>>,
    pub up_to_date: bool,
    pub etcd_quota: u64,
    /// What its Node lacks of a control plane's, by the condition that says so. Empty while the
    /// cluster cannot be seen.
    pub findings: Vec<(&'static str, Option<Reason>)>,
    pub is_unseen: bool,
}

fn components(owner: &KubeadmControlPlane) -> impl Iterator<Item = (&'static str, &'static str)> {
    let has_own_etcd = owner.config().external_etcd().is_none();
    COMPONENTS.into_iter().filter(move |&(component, _)| has_own_etcd || component != "etcd")
}

/// A Node alone is not a finished join.
pub fn readiness_gates(owner: &KubeadmControlPlane) -> Vec<Gate> {
    let member = owner.config().external_etcd().is_none().then_some(ETCD_MEMBER);
    let own = components(owner).map(|(_, condition)| condition).chain([JOINED]).chain(member);
    let users = &owner.spec.machine_template.spec.readiness_gates;
    let own = own.filter(|&type_| !users.iter().any(|gate| gate.condition_type == type_));
    own.map(Gate::on).chain(users.iter().cloned()).collect()
}

impl Member {
    pub fn observe(
        world: &World,
        pass: &mut Pass,
        owner: &KubeadmControlPlane,
        (workload, now): (Option<&Workload>, Timestamp),
        machine: Arc<Machine>,
    ) -> Self {
        let host = world.providers.get(pass, owner, &machine.spec.infrastructure_ref);
        let config = machine.spec.bootstrap.config_ref.as_ref();
        let config = config.and_then(|it| world.configs.get(pass, &Key::beside(owner, &it.name)));
        let mut findings = Vec::new();
        if let Some((workload, node)) = workload.zip(machine.node_name()) {
            for (component, condition) in components(owner) {
                let name = format!("{component}-{node}");
                let pod = workload.pods.get(pass, &Key::new(SYSTEM, &name));
                let is_ready = pod.is_some_and(|pod| pod.status.objection().is_none());
                findings
                    .push((condition, (!is_ready).then_some(Reason::WaitingForComponent(name))));
            }
            let unmarked = (workload.nodes.get(pass, &Key::new("", node)))
                .filter(|node| node.label(label::NODE_CONTROL_PLANE).is_none());
            findings.push((JOINED, unmarked.map(|node| Reason::WaitingForJoin(node.name_any()))));
        }
        let is_current =
            blueprint::is_current(owner, &machine, host.of(&*machine), config.as_deref());
        let mut member = Self {
            etcd_quota: space::quota(config.as_ref().map_or(owner.config(), |it| &it.spec)),
            up_to_date: is_current && !cutoff(owner, now).excludes(&*machine),
            is_unseen: workload.is_none(),
            findings,
            config,
            machine,
        };
        member.up_to_date &= certificates::replace_at(owner, &member).is_none_or(|at| now < at);
        member
    }

    pub fn certificates_expiry(&self) -> Option<Timestamp> {
        deadline::certificates_expiry(&self.machine, self.config.as_deref())
    }

    pub fn is_available(&self) -> bool {
        self.machine.holds(AVAILABLE) && self.objection().is_none()
    }

    /// It is neither joining nor leaving.
    pub fn is_at_rest(&self) -> bool {
        self.machine.node_name().is_some() && !self.machine.is_deleting()
    }

    /// Its gates have opened, and its own controller is about to say so.
    pub fn is_catching_up(&self) -> bool {
        let Self { machine, .. } = self;
        machine.condition(SETTLED).is_some_and(|it| it.reason == "WaitingForGate")
            && gates::objection(&machine.spec.readiness_gates, machine.conditions()).is_none()
    }

    pub fn objection(&self) -> Option<Reason> {
        if self.machine.is_deleting() {
            Some(Reason::WaitingForDeletion(format!("Machine {}", self.machine.name_any())))
        } else if self.machine.node_name().is_none() || self.is_unseen {
            Some(Reason::WaitingForMachine(self.machine.name_any()))
        } else {
            self.findings.iter().find_map(|(_, objection)| objection.clone())
        }
    }

    /// What cannot be seen keeps its last state. Until there is a Node, nothing is said at all, as
    /// the Machine's own controller is busy with its status.
    pub fn marks(&self, o: &Observed) -> Option<Marks> {
        let finding = |(type_, objection): &(&str, Option<Reason>)| {
            Condition::unless(type_, objection.as_ref())
        };
        let mut conditions = vec![Condition::new(UP_TO_DATE, self.up_to_date)];
        conditions.extend(self.findings.iter().map(finding));
        if let (Ok(members), false) = (o.etcd_members(), self.findings.is_empty()) {
            let own = members.iter().find(|member| self.runs(member));
            conditions
                .push(Condition::unless(ETCD_MEMBER, own.map_or(Some("it has none"), ailment)));
        }
        marks(&self.machine, conditions).filter(|_| self.is_at_rest())
    }
}
