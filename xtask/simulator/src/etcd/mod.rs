//! etcd's membership rules, with etcd's own words for what they refuse.

pub mod grpc;

use hosts::Faults;
use tonic::Status;

pub struct Etcd {
    pub cluster_id: u64,
    pub members: Vec<Member>,
    /// Counts changes, as the log's index does.
    pub index: u64,
    leader: Option<u64>,
}

pub struct Member {
    pub id: u64,
    /// Empty until it has started.
    pub name: String,
    /// Where its Pod is.
    pub node: String,
    pub learner: bool,
    pub running: bool,
    pub no_space: bool,
    pub database_bytes: i64,
    pub in_use_bytes: i64,
}

const SMALL: i64 = 2 << 20;
const QUOTA: i64 = 2 << 30;

fn not_found() -> Status {
    Status::not_found("etcdserver: member not found")
}

impl Etcd {
    /// Returns a cluster of one, and that member's id.
    pub fn found(node: &str, name: &str) -> (Self, u64) {
        let mut etcd =
            Self { cluster_id: rand::random(), members: Vec::new(), index: 0, leader: None };
        let id = etcd.add(node);
        etcd.members[0].learner = false;
        etcd.start(id, name);
        (etcd, id)
    }

    pub fn is_running(&self) -> bool {
        self.members.iter().any(|member| member.running)
    }

    pub fn has_quorum(&self) -> bool {
        self.leader.is_some()
    }

    pub fn leader(&self) -> u64 {
        self.leader.unwrap_or(0)
    }

    pub fn member(&self, id: u64) -> Result<&Member, Status> {
        self.members.iter().find(|member| member.id == id).ok_or_else(not_found)
    }

    /// What goes through the log needs a leader.
    pub fn commit(&mut self) -> Result<(), Status> {
        self.leader.ok_or_else(|| Status::unavailable("etcdserver: request timed out"))?;
        self.index += 1;
        Ok(())
    }

    pub fn add_learner(&mut self, node: &str) -> Result<u64, Status> {
        self.commit()?;
        if self.members.iter().any(|member| member.learner) {
            return Err(Status::failed_precondition(
                "etcdserver: too many learner members in cluster",
            ));
        }
        if self.members.iter().any(|member| !member.running) {
            return Err(Status::unavailable("etcdserver: unhealthy cluster"));
        }
        Ok(self.add(node))
    }

    pub fn start(&mut self, id: u64, name: &str) {
        self.change(id, |member| (member.name, member.running) = (name.into(), true));
    }

    pub fn stop(&mut self, id: u64) {
        self.change(id, |member| member.running = false);
    }

    pub fn fill(&mut self, id: u64, &Faults { no_space, fragmented, .. }: &Faults) {
        self.change(id, |member| {
            member.no_space |= no_space;
            (member.database_bytes, member.in_use_bytes) = match (no_space, fragmented) {
                (true, true) => (QUOTA, SMALL),
                (true, false) => (QUOTA, QUOTA),
                (false, true) => (QUOTA / 10 * 9, SMALL),
                (false, false) => (SMALL, SMALL),
            }
        });
    }

    pub fn defragment(&mut self, id: u64) {
        self.change(id, |member| member.database_bytes = member.in_use_bytes);
    }

    pub fn disarm(&mut self, id: u64) {
        self.change(id, |member| member.no_space = false);
    }

    pub fn promote(&mut self, id: u64) -> Result<(), Status> {
        self.commit()?;
        if !self.member(id)?.running {
            return Err(Status::failed_precondition(
                "etcdserver: can only promote a learner member which is in sync with leader",
            ));
        }
        self.change(id, |member| member.learner = false);
        Ok(())
    }

    /// etcd's strict check: the voters that remain must have a quorum running.
    pub fn remove(&mut self, id: u64) -> Result<(), Status> {
        self.commit()?;
        let Member { learner, running, .. } = *self.member(id)?;
        if !learner && running && !self.would_have_quorum(|member| member.id != id) {
            return Err(Status::unavailable("etcdserver: unhealthy cluster"));
        }
        self.members.retain(|member| member.id != id);
        self.elect();
        Ok(())
    }

    pub fn move_leader(&mut self, asked: u64, target: u64) -> Result<(), Status> {
        if self.leader != Some(asked) {
            return Err(Status::failed_precondition("etcdserver: not leader"));
        }
        match self.member(target) {
            Ok(Member { learner: false, running: true, .. }) => self.leader = Some(target),
            Ok(Member { learner: false, .. }) => {
                return Err(Status::unavailable(
                    "etcdserver: request timed out, leader transfer took too long",
                ));
            }
            _ => return Err(Status::failed_precondition("etcdserver: bad leader transferee")),
        }
        Ok(())
    }

    fn add(&mut self, node: &str) -> u64 {
        let id = rand::random_range(1..=u64::MAX);
        self.members.push(Member {
            id,
            name: String::new(),
            node: node.into(),
            learner: true,
            running: false,
            no_space: false,
            database_bytes: SMALL,
            in_use_bytes: SMALL,
        });
        id
    }

    fn change(&mut self, id: u64, change: impl FnOnce(&mut Member)) {
        self.members.iter_mut().find(|member| member.id == id).map(change);
        self.elect();
    }

    fn would_have_quorum(&self, stays: impl Fn(&Member) -> bool) -> bool {
        let voters = || self.members.iter().filter(|member| !member.learner && stays(member));
        voters().filter(|member| member.running).count() > voters().count() / 2
    }

    fn elect(&mut self) {
        let eligible = || {
            self.members
                .iter()
                .filter(|member| member.running && !member.learner)
                .map(|member| member.id)
        };
        let leader = eligible().find(|&id| Some(id) == self.leader).or(eligible().next());
        self.leader = leader.filter(|_| self.would_have_quorum(|_| true));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn three() -> (Etcd, [u64; 3]) {
        let (mut etcd, first) = Etcd::found("a", "a");
        let [second, third] = ["b", "c"].map(|node| {
            let id = etcd.add_learner(node).unwrap();
            etcd.start(id, node);
            etcd.promote(id).unwrap();
            id
        });
        (etcd, [first, second, third])
    }

    #[test]
    fn a_learner_has_no_name_and_no_vote_and_blocks_the_next() {
        let (mut etcd, _) = Etcd::found("a", "a");
        let learner = etcd.add_learner("b").unwrap();
        assert_eq!(etcd.member(learner).unwrap().name, "");
        assert!(etcd.has_quorum());
        assert!(etcd.promote(learner).is_err());
        assert!(etcd.add_learner("c").unwrap_err().message().contains("too many learner"));
    }

    #[test]
    fn one_of_three_may_stop_and_two_may_not() {
        let (mut etcd, [first, second, third]) = three();
        etcd.stop(first);
        assert_eq!(etcd.leader(), second);
        etcd.stop(second);
        assert!(!etcd.has_quorum());
        assert!(etcd.remove(first).is_err());
        assert!(etcd.member(third).is_ok());
    }

    #[test]
    fn with_one_member_down_only_that_one_can_be_removed() {
        let (mut etcd, [first, second, _]) = three();
        etcd.stop(first);
        assert!(etcd.remove(second).is_err());
        etcd.remove(first).unwrap();
    }

    #[test]
    fn only_the_leader_hands_over() {
        let (mut etcd, [first, second, third]) = three();
        assert!(etcd.move_leader(second, third).is_err());
        etcd.move_leader(first, third).unwrap();
        assert_eq!(etcd.leader(), third);
    }
}
