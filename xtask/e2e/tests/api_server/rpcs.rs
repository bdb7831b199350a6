//! Every RPC with every kind of caller, and streams whose callers lose their rights.

use std::{
    collections::BTreeSet,
    fs,
    time::{Duration, SystemTime, UNIX_EPOCH},
};

use anyhow::{Context, Result};
use aws_lc_rs::{
    rand::SystemRandom,
    signature::{RSA_PKCS1_SHA256, RsaKeyPair},
};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD as BASE64};
use e2e::{etcd::Etcd, example::Example};
use futures::{
    Stream, StreamExt, TryStreamExt,
    future::{self, join_all},
    stream,
};
use http_body_util::Full;
use prost::{Message, bytes::Bytes};
use serde_json::Value;
use slipway_kubeadm::pki::Subject;
use slipway_peer::Credentials;
use slipway_proto::{
    etcd::{etcd_service_client::EtcdServiceClient, *},
    leader::{leader_service_client::LeaderServiceClient, *},
    lock::*,
};
use testbed::{Plane, Workload};
use tokio::time::timeout;
use tonic::{Code, Status, body::Body, transport::Identity};
use tower::ServiceExt;

use crate::{access::anonymous, account, connect, workload};

const VIEWER: &str = "viewer";
const OPERATOR: &str = "operator";
const DATA: &str = "etcd-data";

struct Rpc {
    daemon: &'static str,
    method: String,
    request: Vec<u8>,
    /// The ready-made roles that allow it.
    roles: &'static [&'static str],
}

/// About a cluster and an election that do not exist, so that none changes anything.
fn rpcs(namespace: &str) -> Vec<Rpc> {
    let (namespace, absent) = (|| namespace.to_owned(), || "absent".to_owned());
    macro_rules! about_cluster {
        ($request:ident $(, $field:ident: $value:expr)?) => {{
            let mut request = $request::default();
            (request.namespace, request.cluster) = (namespace(), absent());
            $(request.$field = $value;)?
            request.encode_to_vec()
        }};
    }
    let election =
        || Some(Election { namespace: namespace(), name: absent(), member: String::new() });
    let join = campaign_request::Message::Join(Join { election: election(), ..Join::default() });
    let (readers, health): (&[_], &[_]) = (&[VIEWER, OPERATOR], &[VIEWER, OPERATOR, DATA]);
    let lock: [(_, _, &[_]); _] = [
        ("Acquire", about_cluster!(AcquireRequest), &[]),
        ("AwaitAcquire", about_cluster!(AwaitAcquireRequest), &[]),
        ("Commit", about_cluster!(CommitRequest), &[]),
        ("Release", about_cluster!(ReleaseRequest), &[]),
        ("MarkInitialized", about_cluster!(MarkInitializedRequest), &[]),
        ("Revoke", about_cluster!(RevokeRequest), &[]),
        ("BreakLock", about_cluster!(BreakLockRequest), &[OPERATOR]),
        ("GetLock", about_cluster!(GetLockRequest), readers),
        ("ListLocks", ListLocksRequest { namespace: namespace() }.encode_to_vec(), readers),
    ];
    let etcd: [(_, _, &[_]); _] = [
        ("ListMembers", about_cluster!(ListMembersRequest), health),
        ("WatchMembers", about_cluster!(WatchMembersRequest), health),
        ("MoveLeader", about_cluster!(MoveLeaderRequest), &[OPERATOR]),
        ("RemoveMember", about_cluster!(RemoveMemberRequest, member_id: 1), &[OPERATOR]),
        ("Defragment", about_cluster!(DefragmentRequest), &[OPERATOR]),
        ("DisarmAlarm", about_cluster!(DisarmAlarmRequest, alarm: "NOSPACE".into()), &[OPERATOR]),
        ("Snapshot", about_cluster!(SnapshotRequest), &[DATA]),
        ("Tunnel", about_cluster!(TunnelRequest), &[DATA]),
    ];
    let leader: [(_, _, &[_]); _] = [
        ("Campaign", CampaignRequest { message: Some(join) }.encode_to_vec(), &[]),
        (
            "Resign",
            ResignRequest { election: election(), ..Default::default() }.encode_to_vec(),
            &[],
        ),
        (
            "Rebalance",
            RebalanceRequest { election: election(), ..Default::default() }.encode_to_vec(),
            &[],
        ),
        ("GetLeader", GetLeaderRequest { election: election() }.encode_to_vec(), readers),
        ("Observe", ObserveRequest { election: election() }.encode_to_vec(), readers),
        ("ListElections", ListElectionsRequest { namespace: namespace() }.encode_to_vec(), readers),
    ];
    let services = [
        ("lock-service", "slipway.lock.v1.LockService", lock.to_vec()),
        ("etcd-proxy", "slipway.etcd.v1.EtcdService", etcd.to_vec()),
        ("leader-coordinator", "slipway.leader.v1.LeaderService", leader.to_vec()),
    ];
    let of = |(daemon, service, rpcs): (_, _, Vec<_>)| {
        rpcs.into_iter().map(move |(name, request, roles)| Rpc {
            daemon,
            method: format!("{service}/{name}"),
            request,
            roles,
        })
    };
    services.into_iter().flat_map(of).collect()
}

impl Rpc {
    /// The refusal, if the caller is not let in.
    async fn refusal(&self, plane: &Plane, token: Option<&str>) -> Result<Option<Code>> {
        let length = u32::try_from(self.request.len())?.to_be_bytes();
        let frame = Bytes::from([&[0][..], &length, &self.request].concat());
        let mut request = http::Request::post(format!("/{}", self.method))
            .header("content-type", "application/grpc");
        if let Some(token) = token {
            request = request.header("authorization", format!("Bearer {token}"));
        }
        let request = request.body(Body::new(Full::new(frame)))?;
        let response = anonymous(plane, self.daemon, "https")?.oneshot(request).await?;
        let code = Status::from_header_map(response.headers()).map_or(Code::Ok, |it| it.code());
        Ok(Some(code).filter(|it| ![Code::Ok, Code::NotFound, Code::InvalidArgument].contains(it)))
    }
}

/// The same token with another end. The API server issues none for less than ten minutes.
fn resigned(plane: &Plane, token: &str, expiry: SystemTime) -> Result<String> {
    let parts: Vec<_> = token.split('.').collect();
    let mut claims: Value = serde_json::from_slice(&BASE64.decode(parts[1])?)?;
    let expiry = expiry.duration_since(UNIX_EPOCH)?.as_secs();
    for (claim, before) in [("exp", 0), ("iat", 7200), ("nbf", 7200)] {
        claims[claim] = (expiry - before).into();
    }
    let signed = format!("{}.{}", parts[0], BASE64.encode(claims.to_string()));
    let key =
        RsaKeyPair::from_pkcs8(pem::parse(fs::read(plane.state.join("pki/sa.key"))?)?.contents())?;
    let mut signature = vec![0; key.public_modulus_len()];
    key.sign(&RSA_PKCS1_SHA256, &SystemRandom::new(), signed.as_bytes(), &mut signature)?;
    Ok(format!("{signed}.{}", BASE64.encode(signature)))
}

#[tokio::test]
async fn each_rpc_lets_in_the_roles_that_are_meant_for_it_and_nobody_else() -> Result<()> {
    let (here, elsewhere) = (workload("rpcs").await, workload("rpcs-elsewhere").await);
    let (plane, rpcs) = (&here.plane, rpcs("rpcs"));
    assert_eq!(
        rpcs.iter().map(|it| it.method.clone()).collect::<BTreeSet<_>>(),
        slipway_proto::methods()
    );

    let (admin, hour) =
        (account(&here, "admin", "cluster-admin").await?, Duration::from_secs(3600));
    let (unknown, denied) = (Some(Code::Unauthenticated), Some(Code::PermissionDenied));
    let callers = [
        ("all rights", Some(resigned(plane, &admin, SystemTime::now() + hour)?), None),
        ("no token", None, unknown),
        ("an expired token", Some(resigned(plane, &admin, SystemTime::now() - hour)?), unknown),
        ("another audience", Some(plane.token("rpcs", "admin", &["another"]).await?), unknown),
        ("another namespace", Some(account(&elsewhere, "admin", "cluster-admin").await?), denied),
        ("no role of ours", Some(account(&here, "stranger", "view").await?), denied),
    ];
    for (caller, token, expected) in callers {
        for rpc in &rpcs {
            assert_eq!(
                rpc.refusal(plane, token.as_deref()).await?,
                expected,
                "{} with {caller}",
                rpc.method
            );
        }
    }
    for role in [VIEWER, OPERATOR, DATA] {
        let token = account(&here, role, &format!("slipway:{role}")).await?;
        for rpc in &rpcs {
            let expected = denied.filter(|_| !rpc.roles.contains(&role));
            assert_eq!(
                rpc.refusal(plane, Some(&token)).await?,
                expected,
                "{} as {role}",
                rpc.method
            );
        }
    }
    Ok(())
}

/// Opens a stream of each sort that lasts.
async fn streams(
    workload: &Workload,
    caller: Credentials,
    name: &str,
) -> Result<Vec<impl Stream<Item = tonic::Result<()>> + use<>>> {
    let (plane, namespace) = (&workload.plane, workload.namespace.clone());
    let proxy = EtcdServiceClient::new(connect(plane, "etcd-proxy", caller.clone()));
    let etcd = Etcd { proxy, namespace: namespace.clone(), cluster: Workload::NAME.into() };
    let mut leader = LeaderServiceClient::new(connect(plane, "leader-coordinator", caller));
    let election = Some(Election { namespace, name: name.into(), member: String::new() });
    let observed =
        leader.observe(ObserveRequest { election: election.clone() }).await?.into_inner();

    let session_timeout = Duration::from_secs(60).try_into().ok();
    let join =
        Join { election, identity: name.into(), connection: 1, session_timeout, resume: false };
    let heartbeats = stream::iter(1..).then(async |sequence| {
        tokio::time::sleep(Duration::from_secs(1)).await;
        campaign_request::Message::Heartbeat(Heartbeat { sequence })
    });
    let requests = stream::iter([campaign_request::Message::Join(join)]).chain(heartbeats);
    let campaign =
        leader.campaign(requests.map(|it| CampaignRequest { message: Some(it) })).await?;
    Ok(vec![
        etcd.watch().await?.map_ok(drop).boxed(),
        etcd.tunnel(b"").await?,
        observed.map_ok(drop).boxed(),
        campaign.into_inner().map_ok(drop).boxed(),
    ])
}

#[tokio::test]
async fn streams_end_with_their_callers_role_token_or_certificate_and_others_go_on() -> Result<()> {
    let workload = workload("lapse").await;
    Example::sized(1, 0)?.with_quick_keys().apply(&workload).await?;
    workload.built().await?;
    let open = async |name| {
        let token = Credentials::Token(account(&workload, name, "cluster-admin").await?);
        streams(&workload, token, name).await
    };
    let (demoted, dismissed, staying) =
        (open("demoted").await?, open("dismissed").await?, open("staying").await?);
    let subject = Subject {
        name: "brief",
        group: Some("stayings"),
        hosts: &[],
        valid_for: Duration::from_secs(30),
    };
    let pair = workload.plane.authority()?.issue(&subject, SystemTime::now())?;
    let brief = Credentials::Certificate(Identity::from_pem(pair.certificate, pair.key));
    let brief = streams(&workload, brief, "brief").await?;
    workload.kubectl(&["delete", "rolebinding/demoted", "serviceaccount/dismissed"], "").await?;

    let ends = async |streams: Vec<_>| {
        let ends = join_all(streams.into_iter().map(TryStreamExt::try_collect::<()>)).await;
        ends.into_iter()
            .map(|end: tonic::Result<()>| end.err().map(|it| it.code()))
            .collect::<Vec<_>>()
    };
    let lapsing =
        timeout(Duration::from_secs(120), join_all([demoted, dismissed, brief].map(ends)));
    let staying = future::select_all(staying.into_iter().map(TryStreamExt::try_collect::<()>));
    let lapsed = tokio::select! {
        lapsed = lapsing => lapsed.context("a stream has outlived its permission")?,
        (ended, ..) = staying => panic!("a permitted stream ended: {ended:?}"),
    };
    let expected = [Code::PermissionDenied, Code::Unauthenticated, Code::Unauthenticated];
    assert_eq!(lapsed, expected.map(|code| [Some(code); 4]));
    Ok(())
}
