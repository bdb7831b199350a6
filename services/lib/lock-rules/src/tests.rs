use jiff::Timestamp;

use crate::{
    CLAIM_LIFETIME, Decision,
    Decision::{Done, Refuse},
    Grant, Holder, Machine, Presence,
    Refusal::*,
    Request,
    Request::*,
    State, World, Write,
};

fn holder(name: &str, incarnation: u32) -> Holder {
    Holder {
        name: name.into(),
        uid: format!("uid-{name}{incarnation}"),
        id: format!("id-{name}{incarnation}"),
    }
}

fn a() -> Holder {
    holder("a", 1)
}

fn b() -> Holder {
    holder("b", 1)
}

fn machine(identity: Holder) -> Machine {
    Machine { identity, control_plane: true, ..Machine::default() }
}

/// A world with the Machines `a` and `b`, in which every write succeeds.
struct Store {
    world: World,
    version: u64,
    now: Timestamp,
}

impl Store {
    fn new() -> Self {
        let world = World { machines: vec![machine(a()), machine(b())], ..World::default() };
        Self { world, version: 0, now: Timestamp::UNIX_EPOCH }
    }

    /// `a` has the lock, with token 1, and may have init data.
    fn issued() -> Self {
        let mut store = Self::new();
        assert_eq!(store.ask(Acquire(a())), Done);
        assert_eq!(store.ask(Commit(a(), 1)), Done);
        store.world.machines[0].bootstrapped = true;
        store
    }

    fn ask(&mut self, request: Request) -> Decision {
        loop {
            match self.world.decide(&request, self.now) {
                Decision::Write(Write::Claim(grant)) => {
                    self.version += 1;
                    self.world.claim = Some(Grant { token: self.version, ..grant });
                }
                Decision::Write(Write::DropClaim) => self.world.claim = None,
                Decision::Write(Write::Record(record)) => self.world.record = Some(record),
                Decision::Write(Write::DropRecord) => self.world.record = None,
                answer => return answer,
            }
        }
    }

    /// Nothing but the Cluster and `b` is back yet.
    fn restored(mut self) -> Self {
        self.world.cluster_uid = "restored".into();
        self.world.machines.remove(0);
        self
    }
}

#[test]
fn the_holder_may_reenter_and_nobody_else() {
    let mut store = Store::issued();
    assert_eq!(store.ask(Acquire(a())), Done);
    assert_eq!(store.ask(Commit(a(), 1)), Done);
    assert_eq!(store.ask(Acquire(b())), Refuse(Taken));
    assert_eq!(store.ask(Commit(b(), 1)), Refuse(Taken));
}

#[test]
fn loser_cannot_release_the_winners_lock() {
    let mut store = Store::new();
    store.ask(Acquire(a()));
    assert_eq!(store.ask(Release(b(), 1)), Refuse(Taken));
    assert_eq!(store.ask(Acquire(b())), Refuse(Taken));
    store.ask(Release(a(), 1));
    assert_eq!(store.ask(Acquire(b())), Done);
}

#[test]
fn a_call_from_an_earlier_grant_changes_nothing() {
    let mut store = Store::new();
    store.ask(Acquire(a()));
    store.ask(Release(a(), 1));
    store.ask(Acquire(a()));
    assert_eq!(store.ask(Release(a(), 1)), Refuse(StaleToken));
    assert_eq!(store.ask(Commit(a(), 1)), Refuse(StaleToken));
    assert!(matches!(store.world.state(), State::Held(Grant { token: 2, .. })));
}

#[test]
fn a_claim_expires_and_its_holder_can_then_not_commit() {
    let mut store = Store::new();
    store.ask(Acquire(a()));
    store.now += CLAIM_LIFETIME;
    assert_eq!(store.ask(Acquire(b())), Done);
    assert_eq!(store.ask(Commit(a(), 1)), Refuse(Taken));
}

#[test]
fn an_issued_lock_survives_release_time_and_the_loss_of_its_config_map() {
    let mut store = Store::issued();
    assert_eq!(store.ask(Release(a(), 1)), Refuse(Issued));
    store.now += CLAIM_LIFETIME * 1000;
    assert_eq!(store.ask(Acquire(b())), Refuse(Taken));
    store.world.claim = None;
    assert_eq!(store.ask(Acquire(b())), Refuse(Taken));
}

#[test]
fn a_holder_is_replaced_only_once_it_is_gone() {
    let mut store = Store::issued();
    store.world.machines[0].deleting = true;
    assert_eq!(store.ask(Acquire(b())), Refuse(Taken));
    store.world.machines.remove(0);
    assert_eq!(store.ask(Acquire(b())), Done);
}

#[test]
fn a_new_machine_with_the_holders_name_is_not_the_holder() {
    let mut store = Store::issued();
    store.world.machines[0] = machine(holder("a", 2));
    assert_eq!(store.ask(Commit(holder("a", 2), 1)), Refuse(Taken));
    assert_eq!(store.ask(MarkInitialized(1)), Refuse(Ineligible));
}

#[test]
fn after_a_restore_the_holders_absence_proves_nothing_until_it_has_been_back() {
    let mut store = Store::issued().restored();
    assert_eq!(store.ask(Acquire(b())), Refuse(Taken));
    store.world.machines.push(machine(Holder { uid: "restored".into(), ..a() }));
    assert_eq!(store.ask(Acquire(b())), Refuse(Taken));
    store.world.machines.pop();
    assert_eq!(store.ask(Acquire(b())), Done);
}

#[test]
fn a_machine_in_deletion_cannot_found_the_cluster() {
    let mut store = Store::issued();
    store.world.machines[0].deleting = true;
    assert_eq!(store.ask(MarkInitialized(1)), Refuse(Ineligible));
}

#[test]
fn a_probe_from_before_the_grant_does_not_mark_it() {
    let mut store = Store::issued();
    store.world.machines.remove(0);
    store.ask(Acquire(b()));
    assert_eq!(store.ask(Commit(b(), 2)), Done);
    assert_eq!(store.ask(MarkInitialized(1)), Refuse(StaleToken));
}

#[test]
fn of_revoking_and_marking_only_the_first_takes_effect() {
    let mut store = Store::issued();
    assert_eq!(store.ask(Revoke(b())), Done);
    assert_eq!(store.ask(MarkInitialized(1)), Done);
    assert_eq!(store.ask(Revoke(a())), Refuse(Initialized));

    let mut store = Store::issued();
    assert_eq!(store.ask(Revoke(a())), Done);
    for request in [MarkInitialized(1), Acquire(a()), Commit(a(), 1), Acquire(b())] {
        assert_eq!(store.ask(request), Refuse(Revoked));
    }
    store.world.machines.remove(0);
    assert_eq!(store.ask(Acquire(b())), Done);
}

#[test]
fn initialized_is_final() {
    let mut store = Store::issued();
    assert_eq!(store.ask(MarkInitialized(1)), Done);
    assert_eq!(store.world.claim, None);
    let mut store = store.restored();
    assert_eq!(store.ask(Acquire(b())), Refuse(Initialized));
    assert_eq!(store.ask(Break("a".into(), 1)), Refuse(Initialized));
}

#[test]
fn a_running_cluster_without_a_record_is_not_founded_again() {
    let mut store = Store::new();
    store.world.machines[0].bootstrapped = true;
    assert_eq!(store.ask(Acquire(b())), Refuse(Unrecorded));
    assert_eq!(store.ask(MarkInitialized(0)), Done);
    assert_eq!(store.ask(Acquire(b())), Refuse(Initialized));
}

#[test]
fn what_only_the_status_knew_outlasts_it() {
    let mut store = Store::new();
    store.world.reported_initialized = true;
    assert_eq!(store.ask(Acquire(b())), Refuse(Initialized));
    store.world.reported_initialized = false;
    assert_eq!(store.ask(Acquire(b())), Refuse(Initialized));
}

#[test]
fn a_claim_of_cluster_api_is_honoured_and_never_expires() {
    let mut store = Store::new();
    let holder = Holder { name: "a".into(), ..Holder::default() };
    store.world.claim = Some(Grant { holder, ..Grant::default() });
    for caller in [b(), a(), b()] {
        store.now += CLAIM_LIFETIME;
        assert_eq!(store.ask(Acquire(caller.clone())) == Done, caller == a());
    }
}

#[test]
fn only_a_live_control_plane_machine_may_acquire() {
    let mut store = Store::new();
    store.world.machines[0].control_plane = false;
    store.world.machines[1].deleting = true;
    for stranger in [a(), b(), holder("c", 1)] {
        assert_eq!(store.ask(Acquire(stranger)), Refuse(Ineligible));
    }
}

#[test]
fn breaking_frees_only_the_named_grant_and_only_if_no_machine_is_left() {
    let mut store = Store::issued();
    assert_eq!(store.ask(Break("b".into(), 1)), Refuse(Taken));
    assert_eq!(store.ask(Break("a".into(), 7)), Refuse(StaleToken));
    assert_eq!(store.ask(Break("a".into(), 1)), Done);
    assert_eq!(store.ask(Acquire(b())), Refuse(Revoked));

    let mut store = store.restored();
    assert_eq!(store.world.presence(store.world.state().grant().unwrap()), Presence::Awaited);
    assert_eq!(store.ask(Break("a".into(), 1)), Done);
    assert_eq!(store.world.state(), State::Free);
}
