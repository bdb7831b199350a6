//! How the members of a group share its shards.
//!
//! Each member has a term of its own, and one table says who holds what. A member may use its
//! shards while its term lasts, so the table is written only when they change hands.

use std::collections::{BTreeMap, BTreeSet};

use aws_lc_rs::digest::{SHA256, digest};
use serde::{Deserialize, Serialize};

/// There are 256, one for each value of a byte.
pub type Shards = BTreeSet<u8>;

fn hash(text: &str) -> [u8; 8] {
    *digest(&SHA256, text.as_bytes()).as_ref().first_chunk().expect("a digest is longer")
}

/// Replicas of different releases must agree on this.
pub fn shard_of(namespace: &str, name: &str) -> u8 {
    hash(&format!("{namespace}/{name}"))[0]
}

pub type Table = BTreeMap<String, Holding>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Holding {
    /// The number of the member's latest request, by which a late one is recognized.
    pub request: u64,
    pub shards: Shards,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Standing {
    Live,
    /// Its term is over for certain.
    Ended,
    /// Its Lease was deleted, and it may still be acting.
    Unknown,
}

/// A group as it was read: the table first, and then its members.
#[derive(Clone, Debug, Default)]
pub struct Group {
    pub table: Table,
    /// The table was lost a moment ago, or an elector that knows nothing of shards holds its Lease.
    pub frozen: bool,
    pub members: BTreeMap<String, Standing>,
}

/// What a member is told with each grant.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Offer {
    /// The shards that it should end up with.
    pub share: Shards,
    /// A request would gain it some, or is what others wait for.
    pub request_due: bool,
}

impl Group {
    pub fn offer(&self, member: &str) -> Offer {
        let share = self.share(member);
        let has_news = |holding: &Holding| !self.free(&share, member).is_subset(&holding.shards);
        Offer {
            request_due: self.table.get(member).is_none_or(has_news) || self.has_leavers(),
            share,
        }
    }

    /// The table after a request by a member that uses only `using`. None if the request is late.
    pub fn deal(&self, member: &str, request: u64, using: &Shards) -> Option<Table> {
        let is_new = self.table.get(member).is_none_or(|holding| request > holding.request);
        (is_new && self.standing(member) == Standing::Live).then(|| {
            let mut table = self.table.clone();
            table.retain(|name, _| self.standing(name) != Standing::Ended);
            table.insert(
                member.into(),
                Holding { request, shards: using | &self.free(&self.share(member), member) },
            );
            table
        })
    }

    pub fn standing(&self, member: &str) -> Standing {
        self.members.get(member).copied().unwrap_or(Standing::Unknown)
    }

    /// Each shard goes to the member that scores highest for it, so a newcomer takes only its own.
    fn share(&self, member: &str) -> Shards {
        let live = || {
            self.members
                .iter()
                .filter(|(_, standing)| **standing == Standing::Live)
                .map(|(name, _)| name)
        };
        let winner = |shard: &u8| live().max_by_key(|name| hash(&format!("{name}/{shard}")));
        (0..=u8::MAX).filter(|shard| winner(shard).is_some_and(|name| name == member)).collect()
    }

    /// Those of `wanted` that no other member can be using.
    fn free(&self, wanted: &Shards, member: &str) -> Shards {
        let may_act = |name: &&String| *name != member && self.standing(name) != Standing::Ended;
        // One that the table does not name may have got anything from a table that was lost.
        if self.frozen
            || self.members.keys().filter(may_act).any(|name| !self.table.contains_key(name))
        {
            return Shards::new();
        }
        let others = self.table.iter().filter(|(name, _)| may_act(name));
        others.fold(wanted.clone(), |free, (_, holding)| &free - &holding.shards)
    }

    fn has_leavers(&self) -> bool {
        self.table.keys().any(|name| self.standing(name) == Standing::Ended)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    impl Group {
        fn held(&self, member: &str) -> Shards {
            self.table.get(member).map(|holding| holding.shards.clone()).unwrap_or_default()
        }

        /// The member gives up what is not its share, and asks.
        fn turn(&mut self, member: &str) {
            let request = self.table.get(member).map_or(1, |holding| holding.request + 1);
            self.table = self
                .deal(member, request, &(&self.held(member) & &self.offer(member).share))
                .unwrap();
            let held: Vec<_> = self.table.values().flat_map(|holding| &holding.shards).collect();
            assert_eq!(held.len(), BTreeSet::from_iter(&held).len(), "a shard is held twice");
        }

        fn settled(members: &[&str]) -> Self {
            let mut group = Self {
                members: members.iter().map(|&name| (name.into(), Standing::Live)).collect(),
                ..Self::default()
            };
            members.iter().chain(members).for_each(|member| group.turn(member));
            assert!(members.iter().all(|member| !group.offer(member).request_due));
            group
        }
    }

    #[test]
    fn a_newcomer_takes_only_its_share_and_only_once_that_is_given_up() {
        let before = Group::settled(&["a", "b"]);
        let mut group = before.clone();
        group.members.insert("c".into(), Standing::Live);
        group.turn("c");
        assert_eq!(group.held("c").len(), 0);
        ["a", "b", "c"].iter().for_each(|member| group.turn(member));
        assert!(
            group.held("a").is_subset(&before.held("a"))
                && group.held("b").is_subset(&before.held("b"))
        );
        let sizes = ["a", "b", "c"].map(|member| group.held(member).len());
        assert!(
            sizes.iter().sum::<usize>() == 256 && sizes.iter().all(|&size| size > 60),
            "{sizes:?}"
        );
    }

    #[test]
    fn a_members_shards_pass_on_only_when_its_term_is_certainly_over() {
        let mut group = Group::settled(&["a", "b"]);
        group.members.remove("b");
        group.turn("a");
        assert!(group.held("a").len() < 256);
        group.members.insert("b".into(), Standing::Ended);
        group.turn("a");
        assert_eq!((group.held("a").len(), group.table.len()), (256, 1));
    }

    #[test]
    fn a_late_request_gives_up_nothing() {
        assert_eq!(Group::settled(&["a"]).deal("a", 1, &Shards::new()), None);
    }

    #[test]
    fn after_the_table_is_lost_nothing_is_taken_until_everyone_has_reported() {
        let mut group = Group::settled(&["a"]);
        group.table.clear();
        group.members.insert("b".into(), Standing::Live);
        group.turn("b");
        assert!(group.held("b").is_empty() && group.offer("a").request_due);
    }

    #[test]
    fn a_clusters_shard_never_changes() {
        // The first byte of the SHA-256 of "default/demo".
        assert_eq!(shard_of("default", "demo"), 0x02);
    }
}
