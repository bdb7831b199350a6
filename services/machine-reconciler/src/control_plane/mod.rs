//! The KubeadmControlPlane controller: founds a cluster, and grows it one healthy member at a time.

mod act;
mod blueprint;
mod health;
mod plan;
mod status;
#[cfg(test)]
mod tests;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use slipway_api::{
    Cluster, KubeadmConfig, KubeadmControlPlane, Machine, contract::Reference,
    control_plane::KubeadmControlPlaneStatus, names::label, secret::Purpose,
};
use slipway_controller::{Cache, Controller, Key, Meta, Pass, Report};
use slipway_proto::etcd;

use crate::{
    factory::find_husk,
    providers::Provided,
    reason::Reason,
    stages::Plan,
    workloads::Workload,
    world::{self, World},
};

const COMPONENTS: [&str; 4] =
    ["kube-apiserver", "etcd", "kube-controller-manager", "kube-scheduler"];

pub struct ControlPlanes(pub Arc<World>);

/// What peers without a watch have answered, and when.
#[derive(Default)]
pub struct Memory {
    initialized: Option<(Instant, bool)>,
    etcd: Option<(Instant, EtcdReport)>,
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
    secrets: Vec<(Purpose, Option<Arc<Secret>>)>,
    /// Its own Machines.
    members: Vec<Member>,
    husk: Option<Arc<Machine>>,
    /// The cluster's other Machines.
    others: Vec<Arc<Machine>>,
    /// Why the workload cluster cannot be read.
    unreachable: Option<Reason>,
    /// The answers in the memory, with their age.
    initialized: Option<(Duration, bool)>,
    etcd: Option<(Duration, EtcdReport)>,
}

struct Member {
    machine: Arc<Machine>,
    up_to_date: bool,
    /// The first of its static Pods that is not ready.
    unready_pod: Option<String>,
}

impl ControlPlanes {
    fn member(
        &self,
        pass: &mut Pass,
        owner: &KubeadmControlPlane,
        workload: Option<&Workload>,
        machine: Arc<Machine>,
    ) -> Member {
        let host = self.0.providers.get(pass, owner, &machine.spec.infrastructure_ref);
        let config = machine.spec.bootstrap.config_ref.as_ref();
        let config =
            config.and_then(|config| self.0.configs.get(pass, &Key::beside(owner, &config.name)));
        let node = machine.node_name().unwrap_or_default();
        let mut is_ready = |pod: &String| {
            let pod = workload
                .and_then(|workload| workload.pods.get(pass, &Key::new("kube-system", pod)));
            pod.is_some_and(|pod| pod.status.objection().is_none())
        };
        Member {
            unready_pod: COMPONENTS
                .iter()
                .map(|component| format!("{component}-{node}"))
                .find(|pod| !is_ready(pod)),
            up_to_date: blueprint::is_current(
                owner,
                &machine,
                host.of(&*machine),
                config.as_deref(),
            ),
            machine,
        }
    }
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
        let (own, others): (Vec<_>, _) =
            world.machines.group(pass, &key).into_iter().partition(|m| m.is_owned_by(this));

        let has_host = own.iter().any(|machine| machine.spec.provider_id.is_some());
        let workload = match cluster.as_deref() {
            Some(cluster) if has_host && !cluster.is_deleting() => {
                world.workloads.get(pass, cluster)
            }
            _ => Err(Reason::WorkloadUnreachable("no control-plane Machine is running".into())),
        };
        // Configs are created through the contract, like any other parent's.
        world.providers.cache(pass, &Reference::to::<KubeadmConfig>("")).ok();
        let secret = |purpose: Purpose| {
            (purpose, world.secrets.get(pass, &Key::beside(this, &purpose.name(&key.name))))
        };
        Observed {
            secrets: Purpose::KEY_PAIRS
                .into_iter()
                .chain([Purpose::Kubeconfig])
                .map(secret)
                .collect(),
            template: Some(world.providers.template_of(
                pass,
                this,
                &this.spec.machine_template.spec.infrastructure_ref,
            )),
            husk: find_husk(world, pass, &own),
            members: own
                .into_iter()
                .map(|machine| self.member(pass, this, workload.as_ref().ok(), machine))
                .collect(),
            unreachable: workload.err(),
            initialized: memory.initialized.map(|(at, answer)| (at.elapsed(), answer)),
            etcd: memory.etcd.clone().map(|(at, report)| (at.elapsed(), report)),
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

    fn timer(observed: &Observed) -> Option<Duration> {
        observed.next_question_in().filter(|pause| !pause.is_zero())
    }

    fn trace(observed: &Observed) -> Option<&str> {
        world::trace(observed.cluster.as_deref())
    }

    fn is_routine(step: &plan::Step) -> bool {
        matches!(step, plan::Step::MonitorEtcd)
    }
}

impl Observed {
    fn machines(&self) -> Vec<Arc<Machine>> {
        self.members.iter().map(|member| member.machine.clone()).collect()
    }

    fn cluster_name(&self) -> String {
        self.cluster.as_ref().map(|cluster| cluster.name_any()).unwrap_or_default()
    }
}
