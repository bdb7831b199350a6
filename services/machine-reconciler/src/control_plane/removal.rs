//! Which Machine goes next, whether it safely can, and what happens to its etcd member.

use std::cmp::Reverse;

use kube::ResourceExt;
use slipway_api::{Machine, conditions::DELETING, contract::Reference, names::annotation};
use slipway_controller::{Meta, act, wait};
use slipway_proto::etcd;

use super::{Member, Observed, plan::Step, retries};
use crate::{reason::Reason, stages::Plan};

impl Member {
    pub(super) fn is_hooked(&self) -> bool {
        self.machine.annotation(annotation::ETCD_CLEANUP_HOOK).is_some()
    }

    /// It has been drained, and no hook but ours is left. Its kubelet needed its member until now.
    pub(super) fn is_ready_to_leave(&self) -> bool {
        let hooks = self
            .machine
            .annotations()
            .keys()
            .filter(|key| key.starts_with(annotation::PRE_TERMINATE_HOOK));
        self.machine.is_deleting()
            && self.is_hooked()
            && hooks.count() == 1
            && self
                .machine
                .condition(DELETING)
                .is_some_and(|it| it.reason == "WaitingForPreTerminateHook")
    }

    pub(super) fn is(&self, other: Option<&Member>) -> bool {
        other.is_some_and(|other| std::ptr::eq(self, other))
    }

    pub(super) fn runs(&self, member: &etcd::Member) -> bool {
        self.machine.node_name() == Some(&member.node)
    }

    fn cannot_go<T>(&self, why: impl ToString) -> Plan<Step, T> {
        wait(Reason::UnsafeToRemove { machine: self.machine.name_any(), why: why.to_string() })
    }
}

/// Sees Machines that are being deleted out, one at a time.
pub fn see_out(o: &Observed) -> Plan<Step> {
    if let Some(leaving) = o.members.iter().find(|member| member.is_ready_to_leave()) {
        if o.serving().is_empty() {
            return leaving.cannot_go(format!(
                "no other Machine serves the cluster. To give the cluster up, remove the \
                 annotation {}",
                annotation::ETCD_CLEANUP_HOOK
            ));
        }
        let member_ids = o.members_of(leaving)?.iter().map(|member| member.id).collect();
        return act(Step::SeeOut { machine: leaving.machine.clone(), member_ids });
    }
    match o.members.iter().find(|member| member.machine.is_deleting()) {
        Some(Member { machine, .. }) => wait(Reason::WaitingForObject {
            reference: Reference::to::<Machine>(&machine.name_any()),
            detail: machine.condition(DELETING).map(|it| it.message.clone()).unwrap_or_default(),
        }),
        None => Ok(()),
    }
}

/// A member that no Machine can own, such as a failed join leaves. One that still votes may be what
/// makes the quorum, so it stays while any other does not.
pub fn remove_strays(o: &Observed) -> Plan<Step> {
    let all_vote = o.etcd_members().is_ok_and(|all| all.iter().all(|member| member.voting));
    let stray = o.unowned(None).and_then(|all| all.into_iter().find(|it| all_vote || !it.voting));
    stray.map_or(Ok(()), |stray| act(Step::RemoveStray(stray.id)))
}

/// Deletes a Machine that a health check has marked. Its replacement follows as for any other.
pub fn remediate(o: &Observed) -> Plan<Step> {
    let Some(victim) = o.unhealthy() else { return Ok(()) };
    let others = || o.members.iter().filter(|it| !it.is(Some(victim)));
    if let Some(joining) = others().find(|it| !it.is_at_rest() && !it.machine.needs_remediation()) {
        return victim
            .cannot_go(format!("Machine {} is still joining", joining.machine.name_any()));
    }
    if others().all(|other| other.objection().is_some()) {
        return victim.cannot_go("no other Machine serves the cluster");
    }
    if o.missing() > 0 && o.join_objection().is_none() {
        return victim.cannot_go("a missing Machine can join first");
    }
    let own = o.members_of(victim)?;
    let voters =
        o.etcd_members().unwrap_or_default().iter().filter(|it| !it.learner && !own.contains(it));
    let (voting, voters) = (voters.clone().filter(|member| member.voting).count(), voters.count());
    if !o.has_external_etcd() && voting <= voters / 2 {
        return victim
            .cannot_go(format!("{voting} of the {voters} voters that would remain are healthy"));
    }
    act(Step::Remediate(retries::admit(o, &victim.machine)?, victim.machine.clone()))
}

/// Deletes one Machine, if all the others are well.
pub fn scale_down(o: &Observed) -> Plan<Step> {
    let Some(victim) = o.victim() else { return Ok(()) };
    if let Some(reason) =
        o.components_objection_but(Some(victim)).or(o.etcd_objection_but(Some(victim)))
    {
        return wait(reason);
    }
    if let Some(newest) = o.members.iter().find(|member| member.is_catching_up()) {
        return victim.cannot_go(format!("Machine {} is not Ready yet", newest.machine.name_any()));
    }
    act(Step::Retire(victim.machine.clone()))
}

impl Observed {
    /// A failed joiner comes first, as it may hold up every other change.
    pub(super) fn unhealthy(&self) -> Option<&Member> {
        let marked = self.members.iter().filter(|member| member.machine.needs_remediation());
        marked.min_by_key(|it| {
            let is_asked_for = it.machine.annotation(annotation::REMEDIATE_MACHINE).is_some();
            (
                it.machine.node_name().is_some(),
                it.objection().is_none(),
                !is_asked_for,
                it.machine.created(),
            )
        })
    }

    pub(super) fn victim(&self) -> Option<&Member> {
        let domains = self
            .cluster
            .as_ref()
            .and_then(|it| it.status.as_ref())
            .map_or(&[][..], |it| &it.failure_domains);
        self.members.iter().min_by_key(|member| {
            let (machine, domain) = (&member.machine, &member.machine.spec.failure_domain);
            let is_marked = machine.annotation(annotation::DELETE_MACHINE).is_some();
            let is_placed = domains
                .iter()
                .any(|it| Some(&it.name) == domain.as_ref() && it.control_plane == Some(true));
            let neighbours =
                self.members.iter().filter(|it| it.machine.spec.failure_domain == *domain).count();
            (
                !is_marked,
                member.up_to_date,
                member.objection().is_none(),
                is_placed,
                Reverse(neighbours),
                machine.created(),
            )
        })
    }

    /// The members that no Machine runs, leaving one out. A member that has not started has no
    /// name, and one that is down may have any, so this is known only if each Machine has its own.
    fn unowned(&self, leaving: Option<&Member>) -> Option<Vec<&etcd::Member>> {
        let members = self.etcd_members().ok()?;
        let staying = self.members.iter().filter(|it| !it.is(leaving));
        let is_unowned = |member: &&etcd::Member| !staying.clone().any(|it| it.runs(member));
        let is_known = staying.clone().all(|it| members.iter().any(|member| it.runs(member)));
        is_known.then(|| members.iter().filter(is_unowned).collect())
    }

    pub(super) fn members_of(&self, leaving: &Member) -> Plan<Step, Vec<&etcd::Member>> {
        if self.has_external_etcd() {
            return Ok(Vec::new());
        }
        let members = self.etcd_members().or_else(|cause| leaving.cannot_go(cause))?;
        let is_unmatched = |member: &etcd::Member| !self.members.iter().any(|it| it.runs(member));
        match members.iter().find(|member| leaving.runs(member)) {
            Some(own) => Ok(vec![own]),
            None if !members.iter().any(is_unmatched) => Ok(Vec::new()),
            None => self.unowned(Some(leaving)).map_or_else(
                || leaving.cannot_go("its etcd member cannot be told from another Machine's"),
                Ok,
            ),
        }
    }
}
