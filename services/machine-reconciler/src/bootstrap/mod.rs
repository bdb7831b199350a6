//! The KubeadmConfig controller: writes each Machine's bootstrap data, once.

mod act;
mod plan;
mod status;

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use k8s_openapi::api::core::v1::Secret;
use slipway_api::{
    Cluster, KubeadmConfig, Machine, bootstrap::KubeadmConfigStatus, names::label, secret::Purpose,
};
use slipway_controller::{Cache, Controller, Key, Meta, Pass, Report};

use crate::{
    reason::Reason,
    stages::Plan,
    world::{self, World},
};

const TOKEN_LIFETIME: Duration = Duration::from_secs(15 * 60);
const TOKEN_RENEWAL: Duration = Duration::from_secs(5 * 60);
const LOCK_RETRY: Duration = Duration::from_secs(2);

pub struct Configs(pub Arc<World>);

#[derive(Default)]
pub struct Memory {
    lock_refused: Option<(Instant, String)>,
    token_renewed: Option<Instant>,
}

#[derive(Default)]
pub struct Observed {
    config: Arc<KubeadmConfig>,
    machine: Option<Arc<Machine>>,
    cluster: Option<Arc<Cluster>>,
    /// The bootstrap data's Secret.
    data: Option<Arc<Secret>>,
    keys: Vec<(Purpose, Option<Arc<Secret>>)>,
    /// Why the workload cluster cannot be given a token now.
    unreachable: Option<Reason>,
    /// The state in which the lock was refused a moment ago.
    lock_refused: Option<String>,
    /// How long the token can be left alone.
    token_fresh_for: Duration,
}

impl Controller for Configs {
    type Object = KubeadmConfig;
    type Memory = Memory;
    type Observed = Observed;
    type Step = plan::Step;
    type Reason = Reason;

    const NAME: &'static str = "KubeadmConfig";

    fn objects(&self) -> &Cache<KubeadmConfig> {
        &self.0.configs
    }

    fn shard(object: &KubeadmConfig) -> u8 {
        world::shard(object, object.label(label::CLUSTER_NAME))
    }

    fn observe(&self, pass: &mut Pass, config: Arc<KubeadmConfig>, memory: &Memory) -> Observed {
        let world = &self.0;
        let owner = config.owner::<Machine>().map(|owner| Key::beside(&*config, &owner.name));
        let machine = owner.and_then(|key| world.machines.get(pass, &key));
        let machine = machine.filter(|machine| config.is_owned_by(&**machine));
        let refusal = memory.lock_refused.clone().filter(|(at, _)| at.elapsed() < LOCK_RETRY);
        let token_age = memory.token_renewed.map_or(TOKEN_RENEWAL, |at| at.elapsed());
        let mut observed = Observed {
            cluster: machine
                .as_ref()
                .and_then(|machine| world.cluster(pass, &*config, &machine.spec.cluster_name)),
            data: world.secrets.get(pass, &Key::of(&*config)),
            lock_refused: refusal.map(|(_, state)| state),
            token_fresh_for: TOKEN_RENEWAL.saturating_sub(token_age),
            machine,
            config,
            ..Observed::default()
        };
        if let Some(cluster) = observed.cluster.as_deref().filter(|_| observed.awaits_node()) {
            observed.keys = Purpose::KEY_PAIRS
                .map(|purpose| (purpose, world.secret(pass, cluster, purpose)))
                .into();
            if cluster.control_plane_initialized() && !cluster.is_deleting() {
                observed.unreachable = world.workloads.get(pass, cluster).err();
            }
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
        act::act(&self.0, observed, step, memory).await
    }

    fn status(observed: &Observed, report: &Report) -> KubeadmConfigStatus {
        status::status(observed, report)
    }

    fn timer(observed: &Observed) -> Option<Duration> {
        let token =
            Some(observed.token_fresh_for).filter(|left| observed.awaits_node() && !left.is_zero());
        observed.lock_refused.as_ref().map(|_| LOCK_RETRY).or(token)
    }

    fn trace(observed: &Observed) -> Option<&str> {
        world::trace(observed.cluster.as_deref())
    }
}
