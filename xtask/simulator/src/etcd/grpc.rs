//! One member's gRPC port: the maintenance and cluster calls that controllers make.

use std::{
    convert::Infallible,
    future::{pending, ready},
    pin::pin,
    sync::Arc,
};

use etcd_client::{AlarmAction, AlarmType, proto::*};
use http::{Request, Response};
use hyper::{body::Incoming, server::conn::http2, service::service_fn};
use hyper_util::rt::{TokioExecutor, TokioIo};
use tokio::io::DuplexStream;
use tonic::{Status, body::Body, server::Grpc};
use tonic_prost::ProstCodec;

use super::Etcd;
use crate::cluster::Cluster;

const VERSION: &str = "3.6.5";

/// Serves one connection until it ends, or falls silent when the member stops.
pub async fn serve(cluster: Arc<Cluster>, member: u64, stream: DuplexStream) -> anyhow::Result<()> {
    let stream = TokioIo::new(cluster.etcd_tls.accept(stream).await?);
    let port = Port { cluster: cluster.clone(), member };
    let service = service_fn(move |request| {
        let port = port.clone();
        async move { Ok::<_, Infallible>(port.answer(request).await) }
    });
    let mut changes = cluster.changes.subscribe();
    let stopped = changes
        .wait_for(|()| !cluster.state().etcd.member(member).is_ok_and(|member| member.running));
    let mut connection =
        pin!(http2::Builder::new(TokioExecutor::new()).serve_connection(stream, service));
    tokio::select! {
        served = &mut connection => return Ok(served?),
        _ = stopped => {}
    }
    // A dead host says nothing, so a client that does not close the tunnel keeps it for good.
    pending().await
}

#[derive(Clone)]
struct Port {
    cluster: Arc<Cluster>,
    member: u64,
}

impl Port {
    async fn answer(self, request: Request<Incoming>) -> Response<Body> {
        let method = request.uri().path().trim_start_matches("/etcdserverpb.");
        let is_learner =
            self.cluster.state().etcd.member(self.member).is_ok_and(|member| member.learner);
        match method {
            "Maintenance/Status" => self.call(request, status).await,
            _ if is_learner => {
                Status::unavailable("etcdserver: rpc not supported for learner").into_http()
            }
            "Maintenance/Alarm" => self.call(request, alarm).await,
            "Maintenance/Defragment" => self.call(request, defragment).await,
            "Maintenance/MoveLeader" => self.call(request, move_leader).await,
            "Cluster/MemberList" => self.call(request, list).await,
            "Cluster/MemberRemove" => self.call(request, remove).await,
            _ => Status::unimplemented(format!("{method} is not simulated")).into_http(),
        }
    }

    async fn call<In, Out>(
        &self,
        request: Request<Incoming>,
        handler: fn(&mut Etcd, u64, In) -> Result<Out, Status>,
    ) -> Response<Body>
    where
        In: prost::Message + Default + 'static,
        Out: prost::Message + 'static,
    {
        let service = tower::service_fn(|request: tonic::Request<In>| {
            ready(
                self.cluster
                    .change(|state| handler(&mut state.etcd, self.member, request.into_inner()))
                    .map(tonic::Response::new),
            )
        });
        Grpc::new(ProstCodec::default()).unary(service, request).await
    }
}

fn header(etcd: &Etcd, member_id: u64) -> Option<PbResponseHeader> {
    Some(PbResponseHeader { cluster_id: etcd.cluster_id, member_id, ..Default::default() })
}

fn members(etcd: &Etcd) -> Vec<PbMember> {
    let member = |member: &super::Member| PbMember {
        id: member.id,
        name: member.name.clone(),
        peer_ur_ls: vec![format!("https://{}.invalid:2380", member.node)],
        client_ur_ls: (!member.name.is_empty())
            .then(|| format!("https://{}.invalid:2379", member.node))
            .into_iter()
            .collect(),
        is_learner: member.learner,
    };
    etcd.members.iter().map(member).collect()
}

fn status(etcd: &mut Etcd, asked: u64, (): ()) -> Result<PbStatusResponse, Status> {
    let alarms = etcd.members.iter().filter(|member| member.no_space);
    let alarms = alarms.map(|member| format!("memberID:{} alarm:NOSPACE ", member.id));
    let leaderless = (!etcd.has_quorum()).then(|| "etcdserver: no leader".into());
    Ok(PbStatusResponse {
        header: header(etcd, asked),
        version: VERSION.into(),
        db_size: etcd.member(asked)?.database_bytes,
        db_size_in_use: etcd.member(asked)?.in_use_bytes,
        leader: etcd.leader(),
        raft_index: etcd.index,
        raft_applied_index: etcd.index,
        is_learner: etcd.member(asked)?.learner,
        errors: leaderless.into_iter().chain(alarms).collect(),
        ..Default::default()
    })
}

fn defragment(etcd: &mut Etcd, asked: u64, (): ()) -> Result<PbDefragmentResponse, Status> {
    etcd.defragment(asked);
    Ok(PbDefragmentResponse::default())
}

fn alarm(etcd: &mut Etcd, asked: u64, request: PbAlarmRequest) -> Result<PbAlarmResponse, Status> {
    etcd.commit()?;
    if request.action() == AlarmAction::Deactivate {
        etcd.disarm(request.member_id);
    }
    let raised = etcd.members.iter().filter(|member| member.no_space);
    let alarms = raised
        .map(|member| PbAlarmMember { member_id: member.id, alarm: AlarmType::Nospace.into() })
        .collect();
    Ok(PbAlarmResponse { header: header(etcd, asked), alarms })
}

fn move_leader(
    etcd: &mut Etcd,
    asked: u64,
    request: PbMoveLeaderRequest,
) -> Result<PbMoveLeaderResponse, Status> {
    etcd.move_leader(asked, request.target_id)?;
    Ok(PbMoveLeaderResponse { header: header(etcd, asked) })
}

fn list(
    etcd: &mut Etcd,
    asked: u64,
    request: PbMemberListRequest,
) -> Result<PbMemberListResponse, Status> {
    if request.linearizable {
        etcd.commit()?;
    }
    Ok(PbMemberListResponse { header: header(etcd, asked), members: members(etcd) })
}

fn remove(
    etcd: &mut Etcd,
    asked: u64,
    request: PbMemberRemoveRequest,
) -> Result<PbMemberRemoveResponse, Status> {
    etcd.remove(request.id)?;
    Ok(PbMemberRemoveResponse { header: header(etcd, asked), members: members(etcd) })
}
