//! Moving leadership, and removing members.

use std::{collections::BTreeSet, time::Duration};

use etcd_client::{AlarmAction, AlarmType};
use kube::Client;
use slipway_proto::etcd::Member;
use tokio::time::{Instant, sleep};
use tonic::{Code, Status};

use crate::{cluster::Cluster, note::Note, quorum::check_removal, survey::Depth};

/// The ids of members whose removal has begun. One stays until that member is seen to be gone,
/// since a request that was sent may land at any time.
const REMOVALS: &str = "slipway.dev/etcd-removals";
/// etcd refuses a removal for five seconds after a member has connected.
const RETRY_FOR: Duration = Duration::from_secs(10);
const RETRY: Duration = Duration::from_millis(200);

type Ids = BTreeSet<u64>;

fn leader(members: &[Member]) -> Result<&Member, Status> {
    let leader = members.iter().find(|member| member.leader && !member.version.is_empty());
    leader.ok_or_else(|| Status::unavailable("etcd has no leader that answers"))
}

/// A member through which to write to the log. The leader itself may be out of our reach.
pub fn any_voter(members: &[Member]) -> Result<&Member, Status> {
    let answering = members.iter().filter(|it| !it.learner && !it.version.is_empty());
    let voter = answering.max_by_key(|member| member.voting);
    voter.ok_or_else(|| Status::unavailable("no voter answers"))
}

impl Cluster {
    /// Returns who leads afterwards.
    pub async fn move_leader(&self, from: u64, candidates: &[u64]) -> Result<u64, Status> {
        let members = self.survey(Depth::Everyone).await?;
        let leader = leader(&members)?;
        if (from != 0 && from != leader.id) || (from == 0 && candidates.contains(&leader.id)) {
            return Ok(leader.id);
        }
        let mut heirs: Vec<_> = members.iter().filter(|it| it.voting && !it.leader).collect();
        heirs.retain(|it| candidates.is_empty() || candidates.contains(&it.id));
        heirs.sort_by_key(|heir| candidates.iter().position(|&id| id == heir.id));
        self.hand_over(leader, &heirs).await
    }

    async fn hand_over(&self, leader: &Member, heirs: &[&Member]) -> Result<u64, Status> {
        let mut failure = Status::failed_precondition("no candidate is a healthy voter");
        for &&Member { id, .. } in heirs {
            let transfer = async move |mut etcd: etcd_client::Client| etcd.move_leader(id).await;
            match self.call(("move leader", &leader.node), self.timeouts.member, transfer).await {
                Ok(_) => return Ok(id),
                Err(cause) => failure = cause,
            }
        }
        Err(failure)
    }

    pub async fn remove_member(&self, management: &Client, id: u64) -> Result<(), Status> {
        let deadline = Instant::now() + RETRY_FOR;
        loop {
            match self.try_to_remove(management, id).await {
                Err(cause) if cause.code() == Code::Unavailable && Instant::now() < deadline => {
                    sleep(RETRY).await
                }
                outcome => return outcome,
            }
        }
    }

    async fn try_to_remove(&self, management: &Client, id: u64) -> Result<(), Status> {
        // The survey may take seconds, so it stays outside the compare-and-swap.
        let mut members = self.survey(Depth::Everyone).await?;
        let mut note = Note::<Ids>::read(management, &self.key, REMOVALS).await?;
        let current = self.current_ids(any_voter(&members)?).await?;
        if members.iter().map(|member| member.id).collect::<Ids>() != current {
            return Err(Status::unavailable("etcd's members are changing"));
        }
        let mut begun = &note.value & &current;
        if current.contains(&id) {
            let refuse = |why| Status::failed_precondition(format!("cannot remove {id:x}: {why}"));
            check_removal(&members, &begun, id).map_err(refuse)?;
            begun.insert(id);
        }
        if begun != note.value && !note.replace(begun.clone()).await? {
            return Err(Status::unavailable("the Cluster is changing"));
        }
        if !current.contains(&id) {
            return Ok(());
        }

        members.sort_by_key(|member| begun.contains(&member.id));
        let stays: Vec<_> = members.iter().filter(|it| it.voting && it.id != id).collect();
        let through =
            stays.first().ok_or_else(|| Status::unavailable("no other member answers"))?;
        // A leader that cannot be reached cannot be asked, and steps down when it is removed.
        if let Some(leader) = leader(&members).ok().filter(|leader| leader.id == id) {
            self.hand_over(leader, &stays).await?;
        }
        let remove = async move |mut etcd: etcd_client::Client| etcd.member_remove(id).await;
        self.call(("remove member", &through.node), self.timeouts.member, remove).await?;
        self.shared
            .lock()
            .retain(|node, _| !members.iter().any(|it| it.id == id && it.node == *node));
        self.last_survey.lock().take();

        // etcd's answer shows that it is gone. If this write is lost, the next removal tidies up.
        let mut note = Note::<Ids>::read(management, &self.key, REMOVALS).await?;
        note.replace(&note.value - &[id].into()).await.map(drop)
    }

    /// A member list can be stale. Reading the alarms first goes through the log, and so brings the
    /// member up to date.
    async fn current_ids(&self, through: &Member) -> Result<Ids, Status> {
        let list = async |mut etcd: etcd_client::Client| {
            etcd.alarm(AlarmAction::Get, AlarmType::None, None).await?;
            Ok(etcd.member_list().await?.members().iter().map(etcd_client::Member::id).collect())
        };
        self.call(("list members", &through.node), self.timeouts.member, list).await
    }
}
