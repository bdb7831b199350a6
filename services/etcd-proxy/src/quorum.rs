//! Whether a member may be removed.

use std::collections::BTreeSet;

use slipway_proto::etcd::Member;

/// `begun` are the removals that have been recorded, each of which may or may not land. The worst
/// case is that exactly those of members that vote do.
pub fn check_removal(members: &[Member], begun: &BTreeSet<u64>, id: u64) -> Result<(), String> {
    if members.iter().any(|member| member.id == id && member.learner) {
        return Ok(());
    }
    let leaves = |member: &Member| member.id == id || (member.voting && begun.contains(&member.id));
    let remaining = || members.iter().filter(|member| !member.learner && !leaves(member));
    let (voters, voting) = (remaining().count(), remaining().filter(|it| it.voting).count());
    let others: Vec<_> = members.iter().filter(|it| it.id != id && leaves(it)).collect();
    let counting = others.first().map(|it| format!(", as the removal of {:x} has begun", it.id));
    let counting = counting.unwrap_or_default();
    match voters {
        0 => Err(format!("it is the last member{counting}")),
        _ if voting > voters / 2 => Ok(()),
        _ => {
            Err(format!("{voting} of the {voters} voters that would remain are healthy{counting}"))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `h` is a healthy voter, `d` one that is down, and `l` a learner. Ids count from 0.
    fn members(kinds: &str) -> Vec<Member> {
        let member = |(id, kind)| Member {
            id,
            voting: kind == 'h',
            learner: kind == 'l',
            ..Member::default()
        };
        (0..).zip(kinds.chars()).map(member).collect()
    }

    #[test]
    fn a_refusal_says_what_would_be_left() {
        let check = |kinds, begun: &[u64], id| {
            check_removal(&members(kinds), &begun.iter().copied().collect(), id)
        };
        assert_eq!(check("hl", &[], 0).unwrap_err(), "it is the last member");
        assert_eq!(check("hl", &[], 1), Ok(()));
        assert_eq!(check("hhd", &[], 2), Ok(()));
        assert_eq!(
            check("hhd", &[2], 0).unwrap_err(),
            "1 of the 2 voters that would remain are healthy"
        );
        assert_eq!(check("hhhd", &[0], 0), Ok(()));
        assert!(check("hhhd", &[0], 1).unwrap_err().ends_with("the removal of 0 has begun"));
    }

    #[test]
    fn whichever_of_the_allowed_removals_land_a_quorum_remains() {
        fn explore(all: &[Member], begun: BTreeSet<u64>) {
            for landed in 0..1u32 << all.len() {
                let stays = |it: &&Member| !begun.contains(&it.id) || landed >> it.id & 1 == 0;
                let left: Vec<_> = all.iter().filter(stays).collect();
                assert!(left.iter().filter(|it| it.voting).count() > left.len() / 2, "{begun:?}");
            }
            for id in all.iter().map(|member| member.id).filter(|id| !begun.contains(id)) {
                if check_removal(all, &begun, id).is_ok() {
                    explore(all, begun.iter().copied().chain([id]).collect());
                }
            }
        }
        for kinds in ["h", "hh", "hhh", "hhd", "hhhd", "hhhhd", "hhhdd", "hhhhdd"] {
            explore(&members(kinds), BTreeSet::new());
        }
    }
}
