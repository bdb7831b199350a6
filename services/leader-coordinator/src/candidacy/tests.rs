use std::sync::LazyLock;

use super::*;

const SESSION: Duration = Duration::from_secs(3);

fn at(second: u64) -> Instant {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    *START + Duration::from_secs(second)
}

fn lease(version: u64, holder: Holder) -> Lease {
    Lease { version, holder, duration: Some(Duration::from_secs(15)) }
}

fn candidate(lease: Option<Lease>) -> Candidacy {
    let mut candidacy = Candidacy::new(Timings::default(), SESSION, at(0));
    candidacy.observe(lease, at(0));
    candidacy
}

/// Leads since second 0, with token 2.
fn leader() -> Candidacy {
    let mut candidacy = candidate(Some(lease(1, Holder::Nobody)));
    assert_eq!(candidacy.next(at(0)), Next::Write(Write::Take { version: 1 }));
    assert_eq!(candidacy.grant(), None);
    candidacy.written(Write::Take { version: 1 }, at(0), lease(2, Holder::Us), at(0));
    candidacy
}

/// Sends a heartbeat each second, and returns the second at which a write is first asked for.
fn first_write(candidacy: &mut Candidacy, from: u64) -> u64 {
    let asks = |&second: &u64| {
        candidacy.heartbeat(at(second));
        matches!(candidacy.next(at(second)), Next::Write(_))
    };
    (from..100).find(asks).unwrap()
}

#[test]
fn the_token_is_the_version_of_the_granting_write() {
    let mut candidacy = leader();
    assert_eq!(candidacy.next(at(2)), Next::Write(Write::Renew { version: 2, token: 2 }));
    candidacy.written(Write::Renew { version: 2, token: 2 }, at(2), lease(7, Holder::Us), at(2));
    assert_eq!(candidacy.grant(), Some(Grant { token: 2, valid_for: SESSION }));
}

#[test]
fn anothers_lease_is_waited_out_from_when_it_was_last_seen_to_change() {
    let mut candidacy = candidate(Some(lease(1, Holder::Other)));
    candidacy.observe(Some(lease(2, Holder::Other)), at(2));
    assert_eq!(first_write(&mut candidacy, 2), 17);
}

#[test]
fn a_missing_lease_is_granted_only_after_a_full_duration() {
    let mut candidacy = candidate(None);
    assert_eq!(candidacy.next(at(0)), Next::Write(Write::Placeholder));
    candidacy.written(Write::Placeholder, at(0), lease(1, Holder::Other), at(0));
    assert_eq!(first_write(&mut candidacy, 0), 15);
}

#[test]
fn a_grant_never_reaches_past_the_renew_deadline() {
    let mut candidacy = leader();
    (1..=9).for_each(|second| candidacy.heartbeat(at(second)));
    assert_eq!(candidacy.grant().unwrap().valid_for, Duration::from_secs(1));
    candidacy.heartbeat(at(10));
    assert_eq!(candidacy.grant(), None);
}

#[test]
fn a_broken_stream_releases_nothing_before_the_session_times_out() {
    let mut candidacy = leader();
    candidacy.disconnected(at(1));
    assert_eq!(candidacy.next(at(1)), Next::SleepUntil(at(2)));
    assert_eq!(candidacy.next(at(3)), Next::Write(Write::Release { version: 2 }));
}

#[test]
fn a_late_heartbeat_does_not_revive_a_term() {
    let mut candidacy = leader();
    candidacy.heartbeat(at(3));
    assert_eq!(candidacy.grant(), None);
}

#[test]
fn a_resignation_ends_only_the_term_that_it_names() {
    let mut candidacy = leader();
    candidacy.resign(1, at(1));
    assert!(candidacy.grant().is_some());
    candidacy.resign(2, at(1));
    assert_eq!(candidacy.grant(), None);
    assert_eq!(candidacy.next(at(1)), Next::Write(Write::Release { version: 2 }));
}

#[test]
fn a_deposed_leader_writes_nothing_more() {
    let mut candidacy = leader();
    candidacy.observe(Some(lease(3, Holder::Other)), at(1));
    assert_eq!(candidacy.grant(), None);
    assert_eq!(candidacy.next(at(1)), Next::Finish);
}

#[test]
fn a_lagging_watch_does_not_depose_the_leader() {
    let mut candidacy = leader();
    candidacy.observe(Some(lease(1, Holder::Nobody)), at(1));
    assert!(candidacy.grant().is_some());
}
