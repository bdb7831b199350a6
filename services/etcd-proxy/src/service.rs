//! `slipway.etcd.v1`.

use std::{sync::Arc, time::Duration};

use etcd_client::AlarmType;
use slipway_controller::Key;
use slipway_daemon::{AUDIT, Access, Outlet, Permission, Permit, Stream, Streams};
use slipway_proto::etcd::{etcd_service_server::EtcdService, *};
use tonic::{Extensions, Request, Response, Status, Streaming};
use tracing::info;

use crate::{cluster::Cluster, fleet::Fleet, survey::Depth};

const READ_MEMBERS: Permission = Permission { verb: "get", resource: "etcdmembers" };
const CHANGE_MEMBERS: Permission = Permission { verb: "update", resource: "etcdmembers" };
const READ_DATA: Permission = Permission { verb: "get", resource: "etcddata" };
const TUNNEL: Permission = Permission { verb: "create", resource: "etcddata" };
/// etcd has no watch on its members.
const WATCH_EVERY: Duration = Duration::from_secs(1);

pub struct Service {
    pub fleet: Arc<Fleet>,
    pub access: Access,
    pub streams: Streams,
}

type Answer<T> = Result<Response<T>, Status>;

impl Service {
    /// Whatever goes beyond reading health is logged, with `action` and who asked for it.
    async fn admit(
        &self,
        call: &Extensions,
        (permission, action): (Permission, &str),
        namespace: String,
        name: String,
    ) -> Result<(Arc<Cluster>, Permit), Status> {
        let permit = self.access.require(call, permission, &namespace, &name).await?;
        if permission != READ_MEMBERS {
            let caller = permit.caller();
            info!(target: AUDIT, namespace, cluster = name, caller, action, "was asked");
        }
        Ok((self.fleet.cluster(Key { namespace, name }).await?, permit))
    }

    fn stream<T, F>(
        &self,
        (cluster, permit): (Arc<Cluster>, Permit),
        work: impl FnOnce(Arc<Cluster>, Outlet<T>) -> F,
    ) -> Answer<Stream<T>>
    where
        T: Send + 'static,
        F: Future<Output = Result<(), Status>> + Send + 'static,
    {
        let (place, ending) = (cluster.streams.take()?, cluster.ending.clone());
        self.streams.open(permit, |outlet| {
            let work = work(cluster, outlet);
            async move {
                let _place = place;
                ending.bound(work).await
            }
        })
    }
}

async fn watch(cluster: Arc<Cluster>, changes: Outlet<WatchMembersResponse>) -> Result<(), Status> {
    let mut told = None;
    loop {
        let news = match cluster.survey(Depth::Everyone).await {
            Ok(members) => WatchMembersResponse { members, problem: String::new() },
            Err(cause) => WatchMembersResponse { members: vec![], problem: cause.message().into() },
        };
        if told.replace(news.clone()).as_ref() != Some(&news) {
            changes.send(news).await;
        }
        tokio::time::sleep(WATCH_EVERY).await;
    }
}

#[tonic::async_trait]
impl EtcdService for Service {
    type WatchMembersStream = Stream<WatchMembersResponse>;
    type DefragmentStream = Stream<DefragmentResponse>;
    type SnapshotStream = Stream<SnapshotResponse>;
    type TunnelStream = Stream<TunnelResponse>;

    async fn list_members(&self, call: Request<ListMembersRequest>) -> Answer<ListMembersResponse> {
        let (_, call, ListMembersRequest { namespace, cluster, brief }) = call.into_parts();
        let (cluster, _) = self.admit(&call, (READ_MEMBERS, "list"), namespace, cluster).await?;
        let depth = if brief { Depth::Brief } else { Depth::Everyone };
        Ok(ListMembersResponse { members: cluster.ending.bound(cluster.survey(depth)).await? }
            .into())
    }

    async fn watch_members(
        &self,
        call: Request<WatchMembersRequest>,
    ) -> Answer<Self::WatchMembersStream> {
        let (_, call, WatchMembersRequest { namespace, cluster }) = call.into_parts();
        self.stream(self.admit(&call, (READ_MEMBERS, "watch"), namespace, cluster).await?, watch)
    }

    async fn move_leader(&self, call: Request<MoveLeaderRequest>) -> Answer<MoveLeaderResponse> {
        let (_, call, MoveLeaderRequest { namespace, cluster, from, candidates }) =
            call.into_parts();
        let (cluster, _) =
            self.admit(&call, (CHANGE_MEMBERS, "move the leader"), namespace, cluster).await?;
        let leader = cluster.ending.bound(cluster.move_leader(from, &candidates)).await?;
        Ok(MoveLeaderResponse { leader }.into())
    }

    async fn remove_member(
        &self,
        call: Request<RemoveMemberRequest>,
    ) -> Answer<RemoveMemberResponse> {
        let (_, call, RemoveMemberRequest { namespace, cluster, member_id }) = call.into_parts();
        if member_id == 0 {
            return Err(Status::invalid_argument("member_id is not set"));
        }
        let action = format!("remove member {member_id:x}");
        let (cluster, _) = self.admit(&call, (CHANGE_MEMBERS, &action), namespace, cluster).await?;
        cluster.ending.bound(cluster.remove_member(&self.fleet.management, member_id)).await?;
        Ok(RemoveMemberResponse {}.into())
    }

    async fn defragment(&self, call: Request<DefragmentRequest>) -> Answer<Self::DefragmentStream> {
        let (_, call, DefragmentRequest { namespace, cluster, member_ids }) = call.into_parts();
        let admitted =
            self.admit(&call, (CHANGE_MEMBERS, "defragment"), namespace, cluster).await?;
        let management = self.fleet.management.clone();
        self.stream(admitted, |cluster, progress| async move {
            cluster.defragment(&management, &member_ids, progress).await
        })
    }

    async fn disarm_alarm(&self, call: Request<DisarmAlarmRequest>) -> Answer<DisarmAlarmResponse> {
        let (_, call, DisarmAlarmRequest { namespace, cluster, alarm }) = call.into_parts();
        let alarm = AlarmType::from_str_name(&alarm).filter(|&alarm| alarm != AlarmType::None);
        let alarm =
            alarm.ok_or_else(|| Status::invalid_argument("alarm must be NOSPACE or CORRUPT"))?;
        let action = format!("disarm {}", alarm.as_str_name());
        let (cluster, _) = self.admit(&call, (CHANGE_MEMBERS, &action), namespace, cluster).await?;
        Ok(DisarmAlarmResponse { member_ids: cluster.ending.bound(cluster.disarm(alarm)).await? }
            .into())
    }

    async fn snapshot(&self, call: Request<SnapshotRequest>) -> Answer<Self::SnapshotStream> {
        let (_, call, SnapshotRequest { namespace, cluster }) = call.into_parts();
        let admitted =
            self.admit(&call, (READ_DATA, "take a snapshot"), namespace, cluster).await?;
        self.stream(admitted, |cluster, parts| async move { cluster.snapshot(parts).await })
    }

    async fn tunnel(&self, call: Request<Streaming<TunnelRequest>>) -> Answer<Self::TunnelStream> {
        let (_, call, mut requests) = call.into_parts();
        let TunnelRequest { namespace, cluster, data } =
            requests.message().await?.unwrap_or_default();
        let admitted = self.admit(&call, (TUNNEL, "open a tunnel"), namespace, cluster).await?;
        self.stream(admitted, |cluster, responses| async move {
            cluster.tunnel(data, requests, responses).await
        })
    }
}
