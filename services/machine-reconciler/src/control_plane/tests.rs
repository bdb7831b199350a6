use serde_json::json;
use slipway_api::names::{annotation, finalizer};

use super::{plan::plan, *};
use crate::fixtures::*;

fn member(node: &str) -> Member {
    let machine = control_plane_machine(
        &format!("machine-of-{node}"),
        json!({
            "metadata": {"annotations": {annotation::ETCD_CLEANUP_HOOK: ""}},
            "spec": {"version": "v1.34.3"},
            "status": {"nodeRef": {"name": node}, "conditions": [
                {"type": "UpToDate", "status": "True", "reason": "R", "message": ""},
            ]},
        }),
    );
    Member { machine, up_to_date: true, unready_pod: None }
}

fn voter(name: &str) -> etcd::Member {
    etcd::Member { name: format!("member-on-{name}"), node: name.into(), ..etcd::Member::default() }
}

/// Wants three Machines, has one on each of `nodes`, and has just heard that it is not initialized.
fn control_plane(nodes: &[&str]) -> Observed {
    Observed {
        control_plane: object(
            "cp",
            json!({
                "metadata": {"finalizers": [finalizer::CONTROL_PLANE]},
                "spec": {"replicas": 3, "version": "v1.34.3"},
            }),
        ),
        cluster: Some(cluster(false)),
        members: nodes.iter().map(|node| member(node)).collect(),
        initialized: Some((Duration::ZERO, false)),
        ..Observed::default()
    }
}

/// Initialized, with Machines on the Nodes `a` and `b`, and this answer from etcd.
fn growing(age: Duration, members: Vec<etcd::Member>) -> Observed {
    let o = control_plane(&["a", "b"]);
    let report = EtcdReport { serving: o.serving(), members: Ok(members) };
    Observed {
        initialized: Some((Duration::ZERO, true)),
        etcd: Some((age, report)),
        cluster: Some(cluster(true)),
        ..o
    }
}

#[test]
fn there_is_one_machine_until_the_cluster_is_initialized() {
    assert_eq!(next(plan(&control_plane(&[]))), "ReserveName");
    assert_eq!(
        next(plan(&control_plane(&["a"]))),
        "waiting for kubeadm init on Machine machine-of-a"
    );
}

#[test]
fn an_empty_status_is_not_taken_for_a_new_cluster() {
    let mut o = Observed { initialized: None, ..control_plane(&[]) };
    assert_eq!(next(plan(&o)), "CheckInitialized");
    o.initialized = Some((Duration::ZERO, true));
    assert!(next(plan(&o)).starts_with("every control-plane Machine is gone"));
}

#[test]
fn a_lost_ca_is_never_generated_again() {
    let lost = || vec![(Purpose::Ca, None)];
    assert_eq!(next(plan(&Observed { secrets: lost(), ..control_plane(&[]) })), "GenerateKeys");
    assert!(
        next(plan(&Observed { secrets: lost(), ..control_plane(&["a"]) }))
            .starts_with("Secret demo-ca is gone")
    );
}

#[test]
fn the_keys_of_a_deleted_cluster_of_the_same_name_are_not_used() {
    let earlier: Arc<KubeadmControlPlane> = object("earlier", json!({}));
    let secrets =
        vec![(Purpose::Ca, Some(object("demo-ca", json!({"metadata": owned_by(&*earlier)}))))];
    assert!(
        next(plan(&Observed { secrets, ..control_plane(&[]) }))
            .starts_with("Secret demo-ca belongs to")
    );
}

#[test]
fn a_machine_joins_only_on_a_fresh_report_of_a_healthy_etcd() {
    let healthy = || vec![voter("a"), voter("b")];
    assert_eq!(next(plan(&growing(Duration::ZERO, healthy()))), "ReserveName");
    assert_eq!(next(plan(&growing(Duration::from_secs(1), healthy()))), "CheckEtcd");

    for (members, cause) in [
        (vec![voter("a")], "Node b has no member"),
        (vec![voter("a"), etcd::Member { learner: true, ..voter("b") }], "is still a learner"),
        (
            vec![voter("a"), etcd::Member { problem: "has no leader".into(), ..voter("b") }],
            "has no leader",
        ),
        (vec![voter("a"), voter("b"), voter("c")], "belongs to no Machine"),
    ] {
        let reason = next(plan(&growing(Duration::ZERO, members)));
        assert!(reason.starts_with("etcd is not healthy") && reason.ends_with(cause), "{reason}");
    }
}

#[test]
fn a_machine_does_not_join_beside_an_outdated_one() {
    let mut o = growing(Duration::ZERO, vec![voter("a"), voter("b")]);
    o.members[0].up_to_date = false;
    assert_eq!(next(plan(&o)), "MarkUpToDate");
    Arc::make_mut(&mut o.members[0].machine).status = None;
    o.etcd.as_mut().unwrap().1.serving.remove(0);
    assert!(next(plan(&o)).contains("does not support rolling out"));
}

#[test]
fn the_control_plane_outlives_the_workers() {
    let mut o = control_plane(&["a"]);
    Arc::make_mut(&mut o.control_plane).metadata.deletion_timestamp =
        serde_json::from_value(json!(LONG_AGO)).unwrap();
    o.others.push(object("worker", json!({})));
    assert_eq!(next(plan(&o)), "waiting for Machine worker to be deleted");
    o.others.clear();
    assert_eq!(next(plan(&o)), "LetGo");
}

#[test]
fn it_is_available_with_a_quorum_and_not_without() {
    let down = |name| etcd::Member { problem: "refused".into(), ..voter(name) };
    assert_eq!(
        growing(Duration::ZERO, vec![voter("a"), voter("b"), down("c")]).availability_objection(),
        None
    );
    assert!(
        growing(Duration::ZERO, vec![voter("a"), down("b")]).availability_objection().is_some()
    );
}
