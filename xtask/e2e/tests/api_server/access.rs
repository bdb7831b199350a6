//! Who may call the daemons.

use anyhow::Result;
use e2e::etcd::Etcd;
use slipway_peer::{AUDIENCE, Credentials};
use slipway_proto::{
    etcd::{ListMembersRequest, etcd_service_client::EtcdServiceClient},
    leader::{Election, GetLeaderRequest, leader_service_client::LeaderServiceClient},
    lock::{AcquireRequest, GetLockRequest, lock_service_client::LockServiceClient},
};
use testbed::{DAEMONS, Plane};
use tonic::{
    Code::{self, *},
    transport::{Certificate, Channel, ClientTlsConfig, Endpoint},
};
use tonic_health::pb::{
    HealthCheckRequest, health_check_response::ServingStatus, health_client::HealthClient,
};
use tonic_reflection::pb::v1::{
    ServerReflectionRequest, server_reflection_client::ServerReflectionClient,
    server_reflection_request::MessageRequest,
};

use crate::{as_person, as_reconciler, connect, shared, workload};

const VIEWER: &str = "
{apiVersion: v1, kind: ServiceAccount, metadata: {name: viewer}}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {name: viewer}
rules: [{apiGroups: [slipway.dev], resources: [initlocks, etcdmembers, elections], verbs: [get]}]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata: {name: viewer}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: Role, name: viewer}
subjects: [{kind: ServiceAccount, name: viewer}, {apiGroup: rbac.authorization.k8s.io, kind: Group, name: viewers}]
";

fn code<T>(result: Result<T, tonic::Status>) -> Code {
    result.map_or_else(|status| status.code(), |_| Ok)
}

/// Reads a lock, etcd's members and an election, and tries to take the lock. None of them exists.
async fn calls(plane: &Plane, caller: Credentials, namespace: &str) -> [Code; 4] {
    let (namespace, name) = (|| namespace.to_owned(), || "absent".to_owned());
    let mut lock = LockServiceClient::new(connect(plane, "lock-service", caller.clone()));
    let mut etcd = EtcdServiceClient::new(connect(plane, "etcd-proxy", caller.clone()));
    let mut leader = LeaderServiceClient::new(connect(plane, "leader-coordinator", caller));
    [
        code(lock.get_lock(GetLockRequest { namespace: namespace(), cluster: name() }).await),
        code(
            etcd.list_members(ListMembersRequest {
                namespace: namespace(),
                cluster: name(),
                brief: false,
            })
            .await,
        ),
        code(
            leader
                .get_leader(GetLeaderRequest {
                    election: Some(Election {
                        namespace: namespace(),
                        name: name(),
                        member: String::new(),
                    }),
                })
                .await,
        ),
        code(
            lock.acquire(AcquireRequest { namespace: namespace(), cluster: name(), machine: None })
                .await,
        ),
    ]
}

#[tokio::test]
async fn a_caller_gets_what_rbac_gives_it_in_that_namespace_and_no_more() -> Result<()> {
    let workload = workload("access").await;
    workload.apply(VIEWER).await?;
    let plane = &workload.plane;
    let token =
        async |audiences| plane.token("access", "viewer", audiences).await.map(Credentials::Token);
    for viewer in
        [token(&[AUDIENCE]).await?, token(&[]).await?, as_person(plane, "someone", Some("viewers"))]
    {
        assert_eq!(
            calls(plane, viewer.clone(), "access").await,
            [NotFound, NotFound, Ok, PermissionDenied]
        );
        assert_eq!(calls(plane, viewer, "default").await, [PermissionDenied; 4]);
    }
    assert_eq!(
        calls(plane, as_person(plane, "someone", None), "access").await,
        [PermissionDenied; 4]
    );
    assert_eq!(calls(plane, token(&["another"]).await?, "access").await, [Unauthenticated; 4]);
    assert_eq!(
        calls(plane, Credentials::Token("made-up".into()), "access").await,
        [Unauthenticated; 4]
    );
    anyhow::Ok(())
}

#[tokio::test]
async fn etcds_health_membership_and_data_are_separate_permissions() -> Result<()> {
    let workload = workload("access-etcd").await;
    let rules = ["get etcdmembers", "update etcdmembers", "get etcddata", "create etcddata"];
    for (index, rule) in rules.into_iter().enumerate() {
        let (verb, resource) = rule.split_once(' ').unwrap();
        let name = format!("{verb}-{resource}");
        let role = VIEWER
            .replace("initlocks, etcdmembers, elections", resource)
            .replace("[get]", &format!("[{verb}]"));
        workload.apply(&role.replace("viewer", &name)).await?;
        let caller = as_person(&workload.plane, "someone", Some(&format!("{name}s")));
        let proxy = EtcdServiceClient::new(connect(&workload.plane, "etcd-proxy", caller));
        let etcd = Etcd { proxy, namespace: "access-etcd".into(), cluster: "absent".into() };
        let mut expected = [PermissionDenied; 4];
        expected[index] = NotFound;
        let answers = [
            code(etcd.watch().await),
            code(etcd.remove(1).await),
            code(etcd.snapshot().await),
            code(etcd.tunnel(b"").await),
        ];
        assert_eq!(answers, expected);
    }
    anyhow::Ok(())
}

#[tokio::test]
async fn a_name_that_would_widen_a_request_is_refused() {
    let plane = shared().await;
    for namespace in ["", "default/secrets/x?", "a,b"] {
        assert_eq!(
            calls(&plane, as_reconciler(&plane).await, namespace).await,
            [InvalidArgument; 4]
        );
    }
}

pub fn anonymous(plane: &Plane, daemon: &str, scheme: &str) -> Result<Channel> {
    let address = plane.addresses(daemon).split(',').next().unwrap().to_owned();
    let tls = ClientTlsConfig::new()
        .ca_certificate(Certificate::from_pem(plane.authority()?.certificate));
    anyhow::Ok(
        Endpoint::from_shared(format!("{scheme}://{address}"))?.tls_config(tls)?.connect_lazy(),
    )
}

#[tokio::test]
async fn without_credentials_only_health_answers_and_only_over_tls() -> Result<()> {
    let plane = shared().await;
    for daemon in DAEMONS {
        let health = async |scheme| {
            anyhow::Ok(
                HealthClient::new(anonymous(&plane, daemon, scheme)?)
                    .check(HealthCheckRequest::default())
                    .await?,
            )
        };
        assert_eq!(health("https").await?.get_ref().status(), ServingStatus::Serving);
        assert!(health("http").await.is_err());
    }
    let mut lock = LockServiceClient::new(anonymous(&plane, "lock-service", "https")?);
    assert_eq!(code(lock.get_lock(GetLockRequest::default()).await), Unauthenticated);
    anyhow::Ok(())
}

#[tokio::test]
async fn reflection_describes_the_service() -> Result<()> {
    let plane = shared().await;
    let mut client =
        ServerReflectionClient::new(connect(&plane, "lock-service", as_reconciler(&plane).await));
    let question = MessageRequest::FileContainingSymbol("slipway.lock.v1.LockService".into());
    let request = ServerReflectionRequest { message_request: Some(question), ..Default::default() };
    let answer = client
        .server_reflection_info(futures::stream::iter([request]))
        .await?
        .into_inner()
        .message()
        .await?;
    assert!(format!("{answer:?}").contains("FileDescriptorResponse"));
    anyhow::Ok(())
}
