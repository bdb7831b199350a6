use super::{Decision::*, Request::*, *};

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
}

impl Store {
    fn new() -> Self {
        let world = World { machines: vec![machine(a()), machine(b())], ..World::default() };
        Self { world, version: 0 }
    }

    /// `a` has the lock, with token 1, and may have init data.
    fn issued() -> Self {
        let mut store = Self::new();
        assert_eq!(store.ask(Acquire(a())), Yes);
        assert_eq!(store.ask(Commit(a(), 1)), Yes);
        store.world.machines[0].bootstrapped = true;
        store
    }

    fn ask(&mut self, request: Request) -> Decision {
        loop {
            let Decision::Write(write) = self.world.decide(&request, Timestamp::UNIX_EPOCH) else {
                return self.world.decide(&request, Timestamp::UNIX_EPOCH);
            };
            self.version += 1;
            match write {
                super::Write::Claim(holder) => {
                    self.world.claim =
                        Some(Grant { holder, token: self.version, ..Grant::default() });
                }
                super::Write::DropClaim => self.world.claim = None,
                super::Write::Record(record) => self.world.record = Some(record),
                super::Write::DropRecord => self.world.record = None,
            }
        }
    }
}

#[test]
fn the_holder_may_reenter_and_nobody_else() {
    let mut store = Store::issued();
    assert_eq!(store.ask(Acquire(a())), Yes);
    assert_eq!(store.ask(Commit(a(), 1)), Yes);
    assert_eq!(store.ask(Acquire(b())), No);
    assert_eq!(store.ask(Commit(b(), 1)), No);
}

#[test]
fn loser_cannot_release_the_winners_lock() {
    let mut store = Store::new();
    store.ask(Acquire(a()));
    store.ask(Release(b(), 1));
    assert_eq!(store.ask(Acquire(b())), No);
    store.ask(Release(a(), 1));
    assert_eq!(store.ask(Acquire(b())), Yes);
}

#[test]
fn a_call_from_an_earlier_grant_changes_nothing() {
    let mut store = Store::new();
    store.ask(Acquire(a()));
    store.ask(Release(a(), 1));
    store.ask(Acquire(a()));
    store.ask(Release(a(), 1));
    assert_eq!(store.ask(Commit(a(), 1)), No);
    assert!(matches!(store.world.state(), State::Held(Grant { token: 3, .. })));
}

#[test]
fn an_issued_lock_survives_release_and_the_loss_of_its_config_map() {
    let mut store = Store::issued();
    store.ask(Release(a(), 1));
    store.world.claim = None;
    assert_eq!(store.ask(Acquire(b())), No);
}

#[test]
fn a_holder_is_replaced_only_once_it_is_gone() {
    let mut store = Store::issued();
    store.world.machines[0].deleting = true;
    assert_eq!(store.ask(Acquire(b())), No);
    store.world.machines.remove(0);
    assert_eq!(store.ask(Acquire(b())), Yes);
}

#[test]
fn a_new_machine_with_the_holders_name_is_not_the_holder() {
    let mut store = Store::issued();
    store.world.machines[0] = machine(holder("a", 2));
    assert_eq!(store.ask(Commit(holder("a", 2), 1)), No);
    assert_eq!(store.ask(MarkInitialized(1)), No);
}

#[test]
fn after_a_restore_the_holders_absence_proves_nothing() {
    let mut store = Store::issued();
    store.world.cluster_uid = "restored".into();
    store.world.machines.remove(0);
    assert_eq!(store.ask(Acquire(b())), No);
    store.world.machines.push(machine(Holder { uid: "restored".into(), ..a() }));
    assert_eq!(store.ask(MarkInitialized(1)), Yes);
}

#[test]
fn a_machine_in_deletion_cannot_found_the_cluster() {
    let mut store = Store::issued();
    store.world.machines[0].deleting = true;
    assert_eq!(store.ask(MarkInitialized(1)), No);
}

#[test]
fn a_probe_from_before_the_grant_does_not_mark_it() {
    let mut store = Store::issued();
    store.world.machines.remove(0);
    store.ask(Acquire(b()));
    assert_eq!(store.ask(Commit(b(), 4)), Yes);
    assert_eq!(store.ask(MarkInitialized(1)), No);
}

#[test]
fn initialized_is_final() {
    let mut store = Store::issued();
    assert_eq!(store.ask(MarkInitialized(1)), Yes);
    assert_eq!(store.world.claim, None);
    store.world.machines.remove(0);
    assert_eq!(store.ask(Acquire(b())), No);
}

#[test]
fn a_running_cluster_without_a_record_is_not_founded_again() {
    let mut store = Store::new();
    store.world.machines[0].bootstrapped = true;
    assert_eq!(store.ask(Acquire(b())), No);
    assert_eq!(store.ask(MarkInitialized(0)), Yes);
}

#[test]
fn a_claim_of_cluster_api_is_honoured() {
    let mut store = Store::new();
    let holder = Holder { name: "a".into(), ..Holder::default() };
    store.world.claim = Some(Grant { holder, ..Grant::default() });
    assert_eq!(store.ask(Acquire(b())), No);
    assert_eq!(store.ask(Acquire(a())), Yes);
}

#[test]
fn only_a_live_control_plane_machine_may_acquire() {
    let mut store = Store::new();
    store.world.machines[0].control_plane = false;
    store.world.machines[1].deleting = true;
    for stranger in [a(), b(), holder("c", 1)] {
        assert_eq!(store.ask(Acquire(stranger)), Ineligible);
    }
}
