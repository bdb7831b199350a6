use super::*;

const SESSION: Duration = at(3);
const TIMINGS: Timings =
    Timings { lease_duration: at(15), renew_deadline: at(10), retry_period: at(2) };
const TAKE: Write = Write::Take { version: Some(1) };
const OURS: Holder = Holder::Us { token: 2 };

const fn at(second: u64) -> Duration {
    Duration::from_secs(second)
}

fn lease(version: u64, holder: Holder) -> Lease {
    Lease { version, holder, duration: Some(at(15)) }
}

fn candidate(entry: Entry, lease: Option<Lease>) -> Candidacy {
    let mut candidacy = Candidacy::new(TIMINGS, SESSION, entry, at(0));
    candidacy.observe(lease, at(0));
    candidacy
}

/// Leads since second 0, with token 2.
fn leader() -> Candidacy {
    let mut candidacy = candidate(Entry::Contest, Some(lease(1, Holder::Nobody)));
    assert_eq!(candidacy.next(at(0)), Next::Write(TAKE));
    assert_eq!(candidacy.grant(), None);
    candidacy.written(TAKE, at(0), lease(2, OURS), at(0));
    candidacy
}

/// Sends a heartbeat each second, and returns the second at which a write is first asked for.
fn first_write(candidacy: &mut Candidacy, from: u64) -> Option<u64> {
    (from..100).find(|&second| {
        candidacy.heartbeat(at(second));
        matches!(candidacy.next(at(second)), Next::Write(_))
    })
}

#[test]
fn anothers_lease_is_waited_out_from_when_it_was_last_seen_to_change() {
    let mut candidacy = candidate(Entry::Contest, Some(lease(1, Holder::Other)));
    candidacy.observe(Some(lease(2, Holder::Other)), at(2));
    assert_eq!(first_write(&mut candidacy, 2), Some(17));
}

#[test]
fn a_missing_lease_is_granted_only_after_a_full_duration() {
    let mut candidacy = candidate(Entry::Contest, None);
    assert_eq!(candidacy.next(at(0)), Next::Write(Write::Placeholder));
    candidacy.written(Write::Placeholder, at(0), lease(1, Holder::Other), at(0));
    assert_eq!(first_write(&mut candidacy, 0), Some(15));
}

#[test]
fn a_grant_never_reaches_past_the_renew_deadline() {
    let mut candidacy = leader();
    assert_eq!(candidacy.grant(), Some(Grant { token: 2, valid_for: SESSION }));
    (1..=9).for_each(|second| candidacy.heartbeat(at(second)));
    assert_eq!(candidacy.grant().unwrap().valid_for, at(1));
    candidacy.heartbeat(at(10));
    assert_eq!(candidacy.grant(), None);
}

#[test]
fn a_broken_stream_releases_nothing_before_the_session_times_out() {
    let mut candidacy = leader();
    candidacy.disconnected();
    assert_eq!(candidacy.next(at(1)), Next::SleepUntil(Duration::from_millis(2060)));
    assert_eq!(candidacy.next(at(3)), Next::Write(Write::Release { version: 2 }));
}

#[test]
fn a_late_heartbeat_does_not_revive_a_term() {
    let mut candidacy = leader();
    candidacy.heartbeat(at(3));
    assert_eq!(candidacy.grant(), None);
}

#[test]
fn a_new_connection_is_written_to_the_lease_before_it_is_granted_anything() {
    let mut candidacy = candidate(Entry::Resume, Some(lease(5, Holder::Earlier { token: 2 })));
    let attach = Write::Renew { version: 5, token: 2 };
    assert_eq!((candidacy.grant(), candidacy.next(at(0))), (None, Next::Write(attach)));
    candidacy.written(attach, at(0), lease(6, OURS), at(0));
    assert_eq!(candidacy.grant().unwrap().token, 2);
}

#[test]
fn a_connection_that_broke_while_it_attached_still_waits_out_a_session() {
    let mut candidacy = candidate(Entry::Resume, Some(lease(5, Holder::Earlier { token: 2 })));
    candidacy.disconnected();
    candidacy.written(Write::Renew { version: 5, token: 2 }, at(0), lease(6, OURS), at(0));
    assert_eq!(candidacy.next(at(0)), Next::SleepUntil(SESSION));
}

#[test]
fn resuming_never_begins_a_term_and_a_late_connection_takes_nothing_back() {
    for lease in [None, Some(lease(1, Holder::Nobody)), Some(lease(1, Holder::Other))] {
        assert_eq!(first_write(&mut candidate(Entry::Resume, lease), 0), None);
    }
    assert_eq!(candidate(Entry::Contest, Some(lease(1, Holder::Later))).next(at(0)), Next::Finish);
}

#[test]
fn a_deposed_leader_writes_nothing_more() {
    let mut candidacy = leader();
    candidacy.observe(Some(lease(3, Holder::Other)), at(1));
    assert_eq!((candidacy.grant(), candidacy.next(at(1))), (None, Next::Finish));
}

#[test]
fn a_lagging_watch_does_not_depose_the_leader() {
    let mut candidacy = leader();
    candidacy.observe(Some(lease(1, Holder::Nobody)), at(1));
    assert!(candidacy.grant().is_some());
}
