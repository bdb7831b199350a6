//! What holds for every plan, checked on control planes in random states.

use std::{collections::BTreeSet, sync::Arc};

use rand::{RngExt, SeedableRng, rngs::StdRng};
use serde_json::json;
use slipway_controller::{Meta, Next};
use slipway_proto::etcd;

use super::{
    Member, Observed,
    plan::{Step, plan},
    tests::{conditions, down, edited, running, unhealthy, voter},
};
use crate::{fixtures::LONG_AGO, reason::Reason};

const NODES: [&str; 6] = ["a", "b", "c", "d", "e", "f"];
/// The id of a member that no Machine has made. Every other has its Machine's index.
const STRAY: u64 = 99;

fn any_member(rng: &mut StdRng, id: u64, node: &str) -> Option<etcd::Member> {
    let member = match rng.random_range(0..16) {
        0 => return None,
        1 => down(node),
        2 => down("named-otherwise"),
        3 => etcd::Member { learner: true, ..down("") },
        4 => etcd::Member { learner: true, voting: false, ..voter(node) },
        _ => voter(node),
    };
    Some(etcd::Member { id, ..member })
}

fn disturb(rng: &mut StdRng, member: &mut Member) {
    match rng.random_range(0..16) {
        0 => Arc::make_mut(&mut member.machine).status = None,
        1 | 2 => unhealthy(member),
        3 => member.findings.push(("Pod", Some(Reason::WaitingForComponent("it".into())))),
        stage @ (4 | 5) => {
            let reason = if stage == 4 { "DrainingNode" } else { "WaitingForPreTerminateHook" };
            let status = conditions(&[("Deleting", "True", reason)]);
            edited(member, json!({"metadata": {"deletionTimestamp": LONG_AGO}, "status": status}));
        }
        _ => {}
    }
    member.up_to_date = rng.random_bool(0.8);
}

fn has_quorum<'a>(members: impl Iterator<Item = &'a etcd::Member> + Clone) -> bool {
    let voters = members.filter(|member| !member.learner);
    voters.clone().filter(|member| member.voting).count() > voters.count() / 2
}

fn any_control_plane(rng: &mut StdRng) -> Observed {
    let nodes = &NODES[..rng.random_range(1..=NODES.len())];
    let stray = rng.random_bool(0.1).then_some((STRAY, &"stray"));
    let members = (0..).zip(nodes).chain(stray).filter_map(|(id, node)| any_member(rng, id, node));
    let mut members: Vec<_> = members.collect();
    if !has_quorum(members.iter()) {
        members.iter_mut().for_each(|it| (it.voting, it.problem) = (false, "has no leader".into()));
    }
    let mut o = running(nodes, members, |all| all.iter_mut().for_each(|it| disturb(rng, it)));
    Arc::make_mut(&mut o.control_plane).spec.replicas = Some(1 + 2 * rng.random_range(0..3));
    for index in 0..o.members.len() {
        if let Some((_, marks)) = o.members[index].marks(&o) {
            let machine = Arc::make_mut(&mut o.members[index].machine);
            machine.status.get_or_insert_default().conditions.update(marks, None, o.now);
        }
    }
    o
}

#[test]
fn no_plan_risks_the_quorum_or_takes_a_member_from_a_machine_that_stays() {
    let mut taken = BTreeSet::<&str>::new();
    for seed in 0..5000 {
        let o = any_control_plane(&mut StdRng::seed_from_u64(seed));
        let Err(Next::Act(step)) = plan(&o) else { continue };
        let (machines, members) = (o.machines(), o.etcd_members().unwrap());
        let id = |it| (0..).zip(&machines).find(|(_, other)| Arc::ptr_eq(other, it)).unwrap().0;
        let nobody_is_leaving = !machines.iter().any(|it| it.is_deleting());
        let desired = usize::try_from(o.control_plane.desired()).unwrap();
        let is_safe = match &step {
            Step::Retire(victim) | Step::Remediate(_, victim) => {
                let is_due = match step {
                    Step::Retire(_) => machines.len() > desired,
                    _ => victim.needs_remediation(),
                };
                is_due
                    && nobody_is_leaving
                    && has_quorum(members.iter().filter(|it| it.id != id(victim)))
            }
            Step::SeeOut { machine, member_ids } => {
                let is_its_own = |member: &u64| [id(machine), STRAY].contains(member);
                let is_left =
                    |it: &etcd::Member| it.id == id(machine) && !member_ids.contains(&it.id);
                machine.is_deleting()
                    && member_ids.iter().all(is_its_own)
                    && !members.iter().any(is_left)
            }
            Step::RemoveStray(member) => {
                let rest = members.iter().filter(|it| it.id != STRAY);
                *member == STRAY && has_quorum(rest) == has_quorum(members.iter())
            }
            Step::ReserveName => {
                nobody_is_leaving && machines.len() <= desired && members.iter().all(|it| it.voting)
            }
            _ => true,
        };
        let step: &str = step.into();
        assert!(is_safe, "seed {seed}: {step} with {} Machines and {members:?}", machines.len());
        taken.insert(step);
    }
    let checked = ["Retire", "Remediate", "SeeOut", "RemoveStray", "ReserveName"];
    assert!(taken.is_superset(&checked.into()), "{taken:?}");
}
