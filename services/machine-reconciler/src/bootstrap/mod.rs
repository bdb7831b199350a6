//! The KubeadmConfig controller: writes each Machine's bootstrap data, once.

mod act;
mod lock;
mod plan;
mod status;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use jiff::SignedDuration;
use k8s_openapi::api::core::v1::Secret;
use slipway_api::{
    Cluster, KubeadmConfig, Machine, bootstrap::KubeadmConfigStatus, names::label, secret::Purpose,
};
use slipway_controller::{Cache, Controller, Feed, Key, Meta, Pass, Report, Shared};

use crate::{
    credentials::Credentials,
    providers::Provided,
    reason::Reason,
    settings,
    stages::{Plan, unless_paused},
    world::{self, World},
};

pub struct Configs {
    world: Arc<World>,
    token_lifetime: Duration,
    /// The Machines that wait for an init lock, by their config and when they were refused.
    waiters: Shared<(Key, Instant), Feed<Option<String>>>,
}

#[derive(Default)]
pub struct Memory {
    lock_refused: Option<(Instant, String)>,
    /// When the token was last renewed, and how far the cluster's clock was ahead then.
    token_renewed: Option<(Instant, SignedDuration)>,
}

#[derive(Default)]
pub struct Observed {
    config: Arc<KubeadmConfig>,
    machine: Option<Arc<Machine>>,
    cluster: Option<Arc<Cluster>>,
    /// The bootstrap data's Secret.
    data: Option<Arc<Secret>>,
    /// A worker needs only the cluster's CA, to pin it.
    keys: Credentials,
    /// Looked up only for a file that is a template.
    control_plane: Option<Provided>,
    /// Why the workload cluster cannot be given a token now.
    unreachable: Option<Reason>,
    /// The state of the lock, while it is being waited for.
    lock_refused: Option<String>,
    /// How long the token can be left alone.
    token_fresh_for: Duration,
    clock_offset: Option<SignedDuration>,
}

impl Configs {
    pub fn new(world: Arc<World>, settings: settings::Bootstrap) -> Self {
        Self { world, token_lifetime: settings.token_lifetime, waiters: Shared::default() }
    }

    /// What the data is made from, which is of no interest once it exists.
    fn observe_inputs(&self, pass: &mut Pass, o: &mut Observed, memory: &Memory) {
        let (Some(cluster), Some(machine)) = (o.cluster.as_deref(), o.machine.as_deref()) else {
            return;
        };
        let spec = &o.config.spec;
        let purposes =
            if machine.is_control_plane() { spec.shared_keys() } else { vec![Purpose::Ca] };
        o.keys = Credentials::observe(&self.world, pass, cluster, purposes);
        if spec.files.iter().any(|file| file.content_format.is_some()) {
            let reference = cluster.spec.control_plane_ref.as_ref();
            o.control_plane = reference.map(|it| self.world.providers.get(pass, cluster, it));
        }
        if let Some((refused, state)) = &memory.lock_refused
            && !cluster.control_plane_initialized()
            && unless_paused(&*o.config, Some(cluster)).is_ok()
        {
            let wait = || Feed::start(Some(state.clone()), lock::wait(&self.world, machine));
            o.lock_refused =
                self.waiters.get(pass, (Key::of(&*o.config), *refused), wait).get(pass);
        }
    }
}

impl Controller for Configs {
    type Object = KubeadmConfig;
    type Memory = Memory;
    type Observed = Observed;
    type Step = plan::Step;
    type Reason = Reason;

    const NAME: &'static str = "KubeadmConfig";

    fn objects(&self) -> &Cache<KubeadmConfig> {
        &self.world.configs
    }

    fn shard(object: &KubeadmConfig) -> u8 {
        world::shard(object, object.label(label::CLUSTER_NAME))
    }

    fn observe(&self, pass: &mut Pass, config: Arc<KubeadmConfig>, memory: &Memory) -> Observed {
        let world = &self.world;
        let owner = config.owner::<Machine>().map(|owner| Key::beside(&*config, &owner.name));
        let machine = owner.and_then(|key| world.machines.get(pass, &key));
        let machine = machine.filter(|machine| config.is_owned_by(&**machine));
        let token_age = memory.token_renewed.map_or(Duration::MAX, |(at, _)| at.elapsed());
        let mut observed = Observed {
            cluster: machine
                .as_ref()
                .and_then(|machine| world.cluster(pass, &*config, &machine.spec.cluster_name)),
            data: world.secrets.get(pass, &Key::of(&*config)),
            token_fresh_for: (self.token_lifetime / 3).saturating_sub(token_age),
            clock_offset: memory.token_renewed.map(|(_, offset)| offset),
            machine,
            config,
            ..Observed::default()
        };
        if observed.awaits_node() && observed.data_secret_name().is_none() {
            self.observe_inputs(pass, &mut observed, memory);
        }
        if let Some(cluster) = observed.cluster.as_deref().filter(|_| observed.awaits_node())
            && cluster.control_plane_initialized()
            && !cluster.is_deleting()
        {
            observed.unreachable = world.workloads.get(pass, cluster).err();
        }
        observed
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
        act::act(self, observed, step, memory).await
    }

    fn status(observed: &Observed, report: &Report) -> KubeadmConfigStatus {
        status::status(observed, report)
    }

    fn timer(observed: &Observed) -> Option<Duration> {
        Some(observed.token_fresh_for).filter(|left| observed.awaits_node() && !left.is_zero())
    }

    fn trace(observed: &Observed) -> Option<&str> {
        observed.cluster.as_ref()?.trace()
    }
}
