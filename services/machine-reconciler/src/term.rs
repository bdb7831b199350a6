//! Keeps this replica a member of its group, and runs the controllers on the shards that it holds.

use std::sync::Arc;

use anyhow::anyhow;
use prometheus_client::metrics::gauge::Gauge;
use slipway_controller::{Gate, Journal, run};
use slipway_daemon::{Daemon, Readiness};
use slipway_election::{Campaign, Mandate, ShardOwner, Shards, Term};
use slipway_openstack::Provider;
use tokio_util::sync::CancellationToken;
use tracing::{info, warn};

use crate::{
    binding, bootstrap, cluster, control_plane, deployment, health_check, machine, resource_set,
    set,
    settings::{Election, Settings},
    world::World,
};

pub struct Member {
    world: Arc<World>,
    openstack: Provider,
    settings: Settings,
    readiness: Readiness,
    journal: Journal,
    shards: Gauge,
}

/// In a Pod, its name.
pub fn host() -> String {
    std::env::var("HOSTNAME").unwrap_or_else(|_| "machine-reconciler".into())
}

/// The member within one term.
struct Owner<'a> {
    member: &'a Member,
    gate: Arc<Gate>,
}

impl Member {
    pub fn new(
        daemon: &Daemon,
        world: Arc<World>,
        openstack: Provider,
        settings: Settings,
        journal: Journal,
    ) -> Self {
        let (mut registry, shards) = (daemon.metrics.lock(), Gauge::default());
        registry.register(
            "shards",
            "How many of the 256 shards this replica works on",
            shards.clone(),
        );
        Self { world, openstack, settings, readiness: daemon.readiness.clone(), journal, shards }
    }

    pub async fn run(self, stopping: CancellationToken) -> anyhow::Result<()> {
        tokio::select! {
            outcome = self.serve(&stopping) => outcome,
            error = self.world.broken() => Err(error),
            error = self.openstack.broken() => Err(error),
        }
    }

    async fn serve(&self, stopping: &CancellationToken) -> anyhow::Result<()> {
        while let Some(term) = stopping.run_until_cancelled(self.join()).await.transpose()? {
            let mandate = term.mandate();
            info!(token = mandate.token(), "won a term");
            let outcome = term.lead(self.work(mandate, stopping)).await;
            self.shards.set(0);
            if let Err(lost) = outcome {
                warn!(%lost, "lost its term");
            }
        }
        Ok(())
    }

    async fn join(&self) -> anyhow::Result<Term> {
        let Election { namespace, name } = &self.settings.election;
        let waiting = "waiting for a term from leader-coordinator";
        self.readiness.not_ready(waiting);
        let report = |trouble: Option<&str>| {
            let reason = trouble
                .map_or(waiting.into(), |cause| format!("retrying leader-coordinator: {cause}"));
            if self.readiness.not_ready(&reason) {
                warn!(reason, "not ready");
            }
        };
        let term = Campaign::join_group(&self.world.peers.coordinators, namespace, name, &host())
            .win(report)
            .await;
        term.map_err(|refusal| anyhow!("leader-coordinator: {refusal}"))
    }

    /// When the daemon stops, the steps under way are finished before this returns.
    async fn work(&self, mandate: Mandate, stopping: &CancellationToken) {
        let (world, current) = (&self.world, mandate.clone());
        let owner = Owner { member: self, gate: Gate::new(move || current.is_current()) };
        *world.mandate.lock() = Some(mandate.clone());
        self.readiness.ready();
        let (gate, journal) = (|| owner.gate.clone(), || self.journal.clone());
        let controllers = async {
            tokio::join!(
                run(cluster::Clusters(world.clone()), gate(), journal()),
                run(machine::Machines(world.clone()), gate(), journal()),
                run(
                    bootstrap::Configs::new(world.clone(), self.settings.bootstrap),
                    gate(),
                    journal()
                ),
                run(control_plane::ControlPlanes(world.clone()), gate(), journal()),
                run(deployment::Deployments(world.clone()), gate(), journal()),
                run(health_check::HealthChecks(world.clone()), gate(), journal()),
                run(resource_set::ResourceSets(world.clone()), gate(), journal()),
                run(binding::Bindings(world.clone()), gate(), journal()),
                run(set::Sets(world.clone()), gate(), journal()),
                self.openstack.run(gate(), journal()),
            )
        };
        let serving = async {
            stopping.run_until_cancelled(mandate.hold_shards(&owner)).await;
            owner.give_up(&owner.gate.open_shards()).await;
        };
        tokio::select! {
            (never, ..) = controllers => match never {},
            () = serving => {}
        }
    }
}

impl ShardOwner for Owner<'_> {
    async fn take(&self, shards: &Shards) {
        tokio::join!(self.member.world.refresh(), self.member.openstack.refresh());
        self.gate.open(shards.iter().copied());
        self.changed("took shards", shards);
    }

    async fn give_up(&self, shards: &Shards) {
        self.gate.close(shards.iter().copied()).await;
        self.changed("gave up shards", shards);
    }
}

impl Owner<'_> {
    fn changed(&self, how: &str, shards: &Shards) {
        let held = self.gate.open_shards().len();
        self.member.shards.set(held as i64);
        info!(?shards, held, "{how}");
    }
}
