//! Campaigns, and runs the controllers for as long as a term lasts.

use std::{sync::Arc, time::Duration};

use anyhow::ensure;
use slipway_controller::{Metrics, run};
use slipway_daemon::Readiness;
use slipway_election::{Campaign, Term};
use slipway_proto::leader::{GetLeaderRequest, leader_service_client::LeaderServiceClient};
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, info, info_span, warn};

use crate::{
    bootstrap, cluster, control_plane, deployment, machine,
    peers::{Peers, answer},
    set,
    settings::Election,
    world::World,
};

const RETRY: Duration = Duration::from_millis(500);

pub struct Candidate {
    pub kube: kube::Client,
    pub peers: Peers,
    pub election: Election,
    pub metrics: Metrics,
    pub readiness: Readiness,
    pub stopping: CancellationToken,
}

/// The term within which the controllers run.
pub struct Mandate {
    election: Election,
    token: u64,
}

impl Candidate {
    pub async fn run(self) -> anyhow::Result<()> {
        while let Some(term) = self.stopping.run_until_cancelled(self.win()).await {
            let mandate = Mandate { election: self.election.clone(), token: term.token() };
            info!(token = term.token(), "won the election");
            match term.lead(self.stopping.run_until_cancelled(self.work(mandate))).await {
                Ok(outcome) => return outcome.unwrap_or(Ok(())),
                Err(lost) => warn!(%lost, "lost the election"),
            }
        }
        Ok(())
    }

    async fn win(&self) -> Term {
        let Election { namespace, name } = &self.election;
        let host = std::env::var("HOSTNAME").unwrap_or_else(|_| name.clone());
        let mut last_cause = String::new();
        loop {
            let campaign = async {
                let campaign =
                    Campaign::enter(self.peers.leader.clone(), namespace, name, &host).await?;
                self.readiness.ready();
                campaign.win().await
            };
            let cause = match campaign.instrument(info_span!("campaign", election = name)).await {
                Ok(term) => return term,
                Err(status) => format!("leader-coordinator: {}", slipway_peer::cause(&status)),
            };
            if cause != last_cause {
                warn!(cause, "cannot campaign");
            }
            self.readiness.not_ready(&cause);
            last_cause = cause;
            sleep(RETRY).await;
        }
    }

    /// The caches are filled after the term has begun, so none is older than the predecessor's work.
    async fn work(&self, mandate: Mandate) -> anyhow::Result<()> {
        let world = Arc::new(World::open(&self.kube, self.peers.clone(), mandate).await?);
        let metrics = || self.metrics.clone();
        let (never, ..) = tokio::join!(
            run(cluster::Clusters(world.clone()), metrics()),
            run(machine::Machines(world.clone()), metrics()),
            run(bootstrap::Configs(world.clone()), metrics()),
            run(control_plane::ControlPlanes(world.clone()), metrics()),
            run(deployment::Deployments(world.clone()), metrics()),
            run(set::Sets(world), metrics()),
        );
        match never {}
    }
}

impl Mandate {
    /// Asks whether the Lease still names this term, instead of trusting our own clock for that.
    pub async fn confirm(&self, peers: &Peers) -> anyhow::Result<()> {
        let Election { namespace, name: election } = self.election.clone();
        let mut coordinator = LeaderServiceClient::new(peers.leader.clone());
        let leader = coordinator.get_leader(GetLeaderRequest { namespace, election }).await;
        let token = answer("leader-coordinator", leader)?.token;
        ensure!(token == self.token, "term {} has ended", self.token);
        Ok(())
    }
}
