//! Defragmentation, and alarms.

use std::sync::Arc;

use etcd_client::{AlarmAction, AlarmOptions, AlarmType};
use jiff::Timestamp;
use kube::Client;
use slipway_daemon::Outlet;
use slipway_proto::etcd::{DefragmentResponse, Member};
use tonic::Status;
use tracing::Instrument;

use crate::{
    cluster::Cluster, membership::any_voter, note::Note, route::unavailable, survey::Depth,
};

/// Until when a member may be busy with one. It is removed as soon as that member has answered.
const DEFRAGMENTING: &str = "slipway.dev/etcd-defragmenting-until";

type Turn = Note<Option<Timestamp>>;

impl Cluster {
    pub async fn defragment(
        self: &Arc<Self>,
        management: &Client,
        wanted: &[u64],
        progress: Outlet<DefragmentResponse>,
    ) -> Result<(), Status> {
        let mut members = self.survey(Depth::Everyone).await?;
        if let Some(id) = wanted.iter().find(|&&id| members.iter().all(|member| member.id != id)) {
            return Err(Status::failed_precondition(format!("there is no member {id:x}")));
        }
        let mut left: Vec<_> = members.iter().map(|member| member.id).collect();
        left.retain(|id| wanted.is_empty() || wanted.contains(id));
        // A member serves nothing meanwhile, and a leader that is busy may be voted out.
        while let Some(next) =
            members.iter().filter(|it| left.contains(&it.id)).min_by_key(|it| it.leader)
        {
            if let Some(Member { id, problem, .. }) = members.iter().find(|member| !member.voting) {
                let why = if problem.is_empty() { "is a learner" } else { problem };
                return Err(Status::failed_precondition(format!(
                    "member {id:x} does not vote: {why}"
                )));
            }
            let (id, bytes_before) = (next.id, next.database_bytes);
            // etcd goes on when the caller leaves, so the turn must be seen through all the same.
            let turn = self.clone().take_turn(management.clone(), next.node.clone());
            tokio::spawn(turn.in_current_span()).await.map_err(unavailable)??;
            left.retain(|&other| other != id);
            members = self.survey(Depth::Everyone).await?;
            let member = members.iter().find(|member| member.id == id).cloned();
            progress.send(DefragmentResponse { member, bytes_before }).await;
        }
        Ok(())
    }

    async fn take_turn(self: Arc<Self>, management: Client, node: String) -> Result<(), Status> {
        let patience = self.timeouts.defragment;
        let ours = loop {
            let mut turn = Turn::read(&management, &self.key, DEFRAGMENTING).await?;
            if let Some(until) = turn.value.filter(|&until| until > Timestamp::now()) {
                let busy = format!("another defragmentation may run until {until:.0}");
                return Err(Status::failed_precondition(busy));
            }
            if turn.replace(Some(Timestamp::now() + patience)).await? {
                break turn.value;
            }
        };
        // After a failure the member may still be at it, so the turn is left to run out.
        let defragment = async |mut etcd: etcd_client::Client| etcd.defragment().await;
        self.ending.bound(self.call(("defragment", &node), patience, defragment)).await?;
        loop {
            let mut turn = Turn::read(&management, &self.key, DEFRAGMENTING).await?;
            if turn.value != ours || turn.replace(None).await? {
                return Ok(());
            }
        }
    }

    /// Returns the members that had raised it.
    pub async fn disarm(&self, alarm: AlarmType) -> Result<Vec<u64>, Status> {
        let members = self.survey(Depth::Brief).await?;
        // Asked anew, since the alarm of a member that has been removed stays in force too.
        let disarm = async move |mut etcd: etcd_client::Client| {
            let raised = etcd.alarm(AlarmAction::Get, AlarmType::None, None).await?;
            let raised = raised.alarms().iter().filter(|it| it.alarm() == alarm);
            let ids: Vec<_> = raised.map(|it| it.member_id()).collect();
            for &id in &ids {
                let mut options = AlarmOptions::new();
                options.with_member(id);
                etcd.alarm(AlarmAction::Deactivate, alarm, Some(options)).await?;
            }
            Ok(ids)
        };
        self.call(("disarm", &any_voter(&members)?.node), self.timeouts.member, disarm).await
    }
}
