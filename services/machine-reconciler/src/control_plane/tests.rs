use serde_json::json;
use slipway_api::names::{annotation, finalizer};
use slipway_controller::Next;

use super::{
    plan::{Step, plan},
    *,
};
use crate::fixtures::*;

fn member(node: &str) -> Member {
    let owner: Arc<_> = object("cp", json!({"spec": {"version": "v1.34.3"}}));
    let template = blueprint::template(&owner, &cluster(true));
    let machine = control_plane_machine(
        &format!("machine-of-{node}"),
        json!({
            "metadata": {
                "labels": template.metadata.unwrap().labels,
                "annotations": {annotation::ETCD_CLEANUP_HOOK: ""},
            },
            "spec": template.spec,
            "status": {"nodeRef": {"name": node}, "conditions": [
                {"type": "UpToDate", "status": "True", "reason": "R", "message": ""},
            ]},
        }),
    );
    Member { machine, up_to_date: true, etcd_quota: 2 << 30, ..Member::default() }
}

pub fn voter(name: &str) -> etcd::Member {
    etcd::Member {
        name: format!("member-on-{name}"),
        node: name.into(),
        voting: true,
        version: "3".into(),
        ..etcd::Member::default()
    }
}

/// Wants three Machines, has one on each of `nodes`, and has just heard that it is not initialized.
fn control_plane(nodes: &[&str]) -> Observed {
    Observed {
        control_plane: object(
            "cp",
            json!({
                "metadata": {
                    "finalizers": [finalizer::CONTROL_PLANE],
                    "annotations": counted("cp", 3),
                },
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
    let lost = || Credentials {
        cluster: "demo".into(),
        secrets: vec![(Purpose::Ca, None)],
        half_life_in: None,
    };
    assert_eq!(next(plan(&Observed { credentials: lost(), ..control_plane(&[]) })), "GenerateKeys");
    assert!(
        next(plan(&Observed { credentials: lost(), ..control_plane(&["a"]) }))
            .starts_with("Secret demo-ca is gone")
    );
}

#[test]
fn the_keys_of_a_deleted_cluster_of_the_same_name_are_not_used() {
    let earlier: Arc<KubeadmControlPlane> = object("earlier", json!({}));
    let secrets =
        vec![(Purpose::Ca, Some(object("demo-ca", json!({"metadata": owned_by(&*earlier)}))))];
    assert!(
        next(plan(&Observed {
            credentials: Credentials { secrets, ..Default::default() },
            ..control_plane(&[])
        }))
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
        (vec![voter("a"), voter("c")], "belongs to no Machine"),
    ] {
        let reason = next(plan(&growing(Duration::ZERO, members)));
        assert!(reason.starts_with("etcd is not healthy") && reason.ends_with(cause), "{reason}");
    }
}

pub fn edited(member: &mut Member, fields: serde_json::Value) {
    let mut whole = json!(member.machine);
    merge(&mut whole, fields);
    member.machine = serde_json::from_value(whole).unwrap();
}

pub fn conditions(all: &[(&str, &str, &str)]) -> serde_json::Value {
    let condition = |(type_, status, reason): &(_, _, _)| {
        json!({
            "type": type_, "status": status, "reason": reason, "message": "",
        })
    };
    let all: Vec<_> = all.iter().chain([&("UpToDate", "True", "")]).map(condition).collect();
    json!({"conditions": all})
}

pub fn unhealthy(member: &mut Member) {
    let marks = [("HealthCheckSucceeded", "False", ""), ("OwnerRemediated", "False", "")];
    edited(member, json!({"status": conditions(&marks)}));
}

/// With Machines on these Nodes, after `change`, and a fresh report of these members.
pub fn running(
    nodes: &[&str],
    members: Vec<etcd::Member>,
    change: impl FnOnce(&mut [Member]),
) -> Observed {
    let mut o =
        Observed { members: control_plane(nodes).members, ..growing(Duration::ZERO, vec![]) };
    change(&mut o.members);
    Arc::make_mut(&mut o.control_plane).metadata.annotations =
        serde_json::from_value(counted("cp", nodes.len())).unwrap();
    o.etcd = Some((Duration::ZERO, EtcdReport { serving: o.serving(), members: Ok(members) }));
    o
}

pub fn down(name: &str) -> etcd::Member {
    etcd::Member { problem: "refused".into(), voting: false, version: String::new(), ..voter(name) }
}

#[test]
fn a_member_goes_after_the_drain_and_other_hooks_and_only_once() {
    let leaving = |reason, hook: &str, members| {
        let status = conditions(&[("Deleting", "True", reason)]);
        let metadata = json!({"deletionTimestamp": LONG_AGO, "annotations": {hook: ""}});
        plan(&running(&["a", "b"], members, |all| {
            edited(&mut all[1], json!({"metadata": metadata, "status": status}))
        }))
    };
    let both = || vec![voter("a"), etcd::Member { id: 2, ..voter("b") }];
    let other_hook = format!("{}/other", annotation::PRE_TERMINATE_HOOK);
    assert!(next(leaving("DrainingNode", "none", both())).starts_with("waiting for Machine"));
    assert!(
        next(leaving("WaitingForPreTerminateHook", &other_hook, both()))
            .starts_with("waiting for Machine")
    );
    for (members, expected) in [(both(), vec![2]), (vec![voter("a")], vec![])] {
        let step = leaving("WaitingForPreTerminateHook", "none", members);
        assert!(
            matches!(step, Err(Next::Act(Step::SeeOut { member_ids, .. })) if member_ids == expected)
        );
    }
}

#[test]
fn a_nameless_learner_is_removed_only_if_no_machine_can_own_it() {
    let members = || vec![voter("a"), etcd::Member { learner: true, ..down("") }];
    assert_eq!(next(plan(&running(&["a"], members(), |_| ()))), "RemoveStray");
    assert!(
        next(plan(&running(&["a", "joining"], members(), |_| ())))
            .starts_with("etcd is not healthy")
    );
}

#[test]
fn a_stray_that_votes_is_removed_only_while_all_others_vote_too() {
    let of = |b| {
        next(removal::remove_strays(&running(
            &["a", "b"],
            vec![voter("a"), b, voter("stray")],
            |_| (),
        )))
    };
    assert_eq!(of(voter("b")), "RemoveStray");
    assert_eq!(of(down("b")), "settled");
}

#[test]
fn without_its_template_it_shrinks_but_gives_up_no_machine_that_it_would_replace() {
    let of = |nodes: &[&str], change: fn(&mut Member)| {
        let o = running(nodes, nodes.iter().map(|node| voter(node)).collect(), |all| {
            change(&mut all[0])
        });
        next(plan(&Observed { template: Some(absent()), add_ons_are_current: true, ..o }))
    };
    assert_eq!(of(&["a", "b", "c", "d"], |_| ()), "Retire");
    assert_eq!(of(&["a", "b", "c"], unhealthy), "Thing it does not exist");
    assert_eq!(of(&["a", "b"], |_| ()), "Thing it does not exist");
}

#[test]
fn the_kubelet_of_1_31_and_1_32_is_kept_to_its_own_api_server() {
    const GATE: &str = "ControlPlaneKubeletLocalMode";
    let gate = |version, switched_off: &str| {
        let config = json!({"clusterConfiguration": {"featureGates": {switched_off: false}}});
        let spec = json!({"version": version, "kubeadmConfigSpec": config});
        blueprint::settings(&object("cp", json!({"spec": spec}))).feature_gates.get(GATE).copied()
    };
    let gates = ["v1.30.9", "v1.31.0", "1.32.4", "v1.33.0"].map(|it| gate(it, "Other"));
    assert_eq!(gates, [None, Some(true), Some(true), None]);
    assert_eq!(gate("v1.31.0", GATE), Some(false));
}

#[test]
fn remediation_keeps_the_quorum_and_waits_for_a_join() {
    let nodes = ["a", "b", "c"];
    let of = |members| next(plan(&running(&nodes, members, |all| unhealthy(&mut all[2]))));
    assert_eq!(of(vec![voter("a"), voter("b"), down("c")]), "Remediate");
    assert_eq!(of(vec![voter("a"), voter("b"), down("named-otherwise")]), "Remediate");
    assert!(
        of(vec![voter("a"), down("b"), voter("c")])
            .ends_with("1 of the 2 voters that would remain are healthy")
    );

    let joining = running(&nodes, vec![voter("a"), voter("c")], |all| {
        unhealthy(&mut all[2]);
        Arc::make_mut(&mut all[1].machine).status = None;
    });
    assert!(next(plan(&joining)).ends_with("Machine machine-of-b is still joining"));
}

#[test]
fn a_marked_machine_that_still_serves_goes_only_from_a_full_control_plane() {
    let of = |nodes: &[&str]| {
        let members = nodes.iter().map(|node| voter(node)).collect();
        next(plan(&running(nodes, members, |all| unhealthy(&mut all[0]))))
    };
    assert_eq!(of(&["a"]), "ReserveName");
    assert_eq!(of(&["a", "b"]), "ReserveName");
    assert_eq!(of(&["a", "b", "c"]), "Remediate");
}

#[test]
fn a_mark_does_not_count_on_a_machine_that_has_been_exempted_since() {
    for exemption in [annotation::SKIP_REMEDIATION, annotation::PAUSED] {
        let o = running(&["a", "b", "c"], ["a", "b", "c"].map(voter).into(), |all| {
            unhealthy(&mut all[0]);
            edited(&mut all[0], json!({"metadata": {"annotations": {exemption: ""}}}));
        });
        assert_eq!(next(removal::remediate(&o)), "settled");
    }
}

#[test]
fn an_outdated_machine_whose_join_failed_is_not_held_by_its_own_learner() {
    let mut members = Vec::from(["a", "b", "c"].map(voter));
    members.push(etcd::Member { learner: true, ..down("") });
    let o = running(&["a", "b", "c", "failed"], members, |all| {
        Arc::make_mut(&mut all[3].machine).status = None;
        all[3].up_to_date = false;
    });
    assert!(matches!(plan(&o), Err(Next::Act(Step::Retire(it))) if it.node_name().is_none()));
}

#[test]
fn what_cluster_api_adds_to_a_config_does_not_make_it_outdated() {
    let spec = json!({"version": "v1.34.3", "kubeadmConfigSpec": {"preKubeadmCommands": ["a"]}});
    let owner: Arc<KubeadmControlPlane> = object("cp", json!({"spec": spec}));
    let is_current = |command| {
        let config: Arc<KubeadmConfig> = object(
            "m",
            json!({"spec": {
                "format": "cloud-config",
                "preKubeadmCommands": [command],
                "clusterConfiguration": {"featureGates": {"ControlPlaneKubeletLocalMode": true}},
                "joinConfiguration": {
                    "controlPlane": {},
                    "discovery": {"bootstrapToken": {"token": "t"}},
                    "nodeRegistration": {"imagePullPolicy": "IfNotPresent"},
                },
            }}),
        );
        blueprint::is_current(&owner, &member("a").machine, None, Some(&config))
    };
    assert!(is_current("a") && !is_current("b"));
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
    assert_eq!(
        growing(Duration::ZERO, vec![voter("a"), voter("b"), down("c")]).availability_objection(),
        None
    );
    assert!(
        growing(Duration::ZERO, vec![voter("a"), down("b")]).availability_objection().is_some()
    );
}

#[test]
fn a_node_alone_is_not_a_finished_join() {
    let mut o = growing(Duration::ZERO, vec![voter("a"), voter("b")]);
    o.members[1].findings = vec![("Joined", Some(Reason::WaitingForJoin("b".into())))];
    o.etcd.as_mut().unwrap().1.serving.pop();
    assert_eq!(next(plan(&o)), "Mark");
    let marks = [("Joined", "False", ""), ("EtcdMemberHealthy", "True", "")];
    edited(&mut o.members[1], json!({"status": conditions(&marks)}));
    assert!(next(plan(&o)).starts_with("kubeadm has not finished on Node b"));
}

#[test]
fn etcd_is_defragmented_only_when_it_is_nearly_full_of_free_space() {
    let filled = |percent: u64, in_use: u64, alarms: &[&str]| {
        let [database_bytes, in_use_bytes] = [percent, in_use].map(|it| (2 << 30) / 100 * it);
        let alarms = alarms.iter().map(|&alarm| alarm.into()).collect();
        let full = etcd::Member { database_bytes, in_use_bytes, alarms, ..voter("b") };
        growing(Duration::ZERO, vec![voter("a"), full])
    };
    let next = |o: &Observed| next(space::reclaim(o));
    assert_eq!(next(&filled(70, 5, &[])), "settled");
    assert_eq!(next(&filled(90, 5, &[])), "Defragment");
    assert_eq!(next(&filled(99, 90, &["NOSPACE"])), "settled");
    assert_eq!(next(&filled(5, 5, &["NOSPACE"])), "DisarmNoSpace");
    assert_eq!(next(&filled(5, 5, &["CORRUPT"])), "settled");

    for (alarms, in_a_rollout) in [(&[][..], "settled"), (&["NOSPACE"], "Defragment")] {
        let mut o = filled(90, 5, alarms);
        o.members[0].up_to_date = false;
        assert_eq!(next(&o), in_a_rollout);
    }
}

#[test]
fn a_second_upgrade_waits_for_the_first() {
    let mut o = running(&["a", "b", "c"], ["a", "b", "c"].map(voter).into(), |_| ());
    Arc::make_mut(&mut o.control_plane).spec.version = "v1.36.0".into();
    assert!(next(plan(&o)).ends_with("a Machine runs v1.34, so go to v1.35 first"));
}
