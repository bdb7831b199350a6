//! What one member says, and one list made of all their answers.

use std::collections::BTreeMap;

use etcd_client::{AlarmAction, AlarmType};
use slipway_proto::etcd::Member;

/// What one member says about itself and the others.
#[derive(Clone, Default)]
pub struct Answer {
    pub id: u64,
    pub leader: u64,
    applied: u64,
    version: String,
    database_bytes: u64,
    in_use_bytes: u64,
    /// Empty from a learner, which answers nothing but its status.
    pub members: Vec<Member>,
}

impl Answer {
    /// Takes in what a member that is known to be current says of the whole cluster.
    pub fn follow(&mut self, current: &Self) {
        (self.leader, self.applied) = (current.leader, 0);
    }
}

/// By Node.
pub type Answers = BTreeMap<String, Result<Answer, String>>;

/// In a healthy cluster this takes one round trip, and writes nothing to etcd's log.
pub async fn ask(mut etcd: etcd_client::Client) -> Result<Answer, etcd_client::Error> {
    let mut cluster = etcd.cluster_client();
    let (status, list) = tokio::join!(etcd.status(), cluster.member_list());
    let status = status?;
    let mut answer = Answer {
        id: status.header().map_or(0, |header| header.member_id()),
        leader: status.leader(),
        applied: status.raft_applied_index(),
        version: status.version().into(),
        database_bytes: status.db_size().try_into().unwrap_or(0),
        in_use_bytes: status.raft_used_db_size().try_into().unwrap_or(0),
        members: Vec::new(),
    };
    if status.is_learner() {
        return Ok(answer);
    }
    // The status has the alarms only as free text.
    let alarms = match answer.leader != 0 && !status.errors().is_empty() {
        true => etcd.alarm(AlarmAction::Get, AlarmType::None, None).await?.alarms().to_vec(),
        false => Vec::new(),
    };
    let member = |member: &etcd_client::Member| Member {
        id: member.id(),
        name: member.name().into(),
        peer_urls: member.peer_urls().to_vec(),
        learner: member.is_learner(),
        alarms: (alarms.iter().filter(|alarm| alarm.member_id() == member.id()))
            .map(|alarm| alarm.alarm().as_str_name().into())
            .collect(),
        ..Member::default()
    };
    answer.members = list?.members().iter().map(member).collect();
    Ok(answer)
}

/// Fails, with each member's cause, when none of them lists the others.
pub fn combine(answers: &Answers) -> Result<Vec<Member>, String> {
    let listing = answers.values().flatten().filter(|answer| !answer.members.is_empty());
    let Some(newest) = listing.max_by_key(|answer| (answer.leader != 0, answer.applied)) else {
        let causes = answers
            .iter()
            .filter_map(|(node, answer)| Some(format!("; {node}: {}", answer.as_ref().err()?)));
        return Err(format!(
            "no voter answered, of {} etcd Pods{}",
            answers.len(),
            causes.collect::<String>()
        ));
    };
    let mut members = newest.members.clone();
    for member in &mut members {
        let found = answers.iter().find_map(|(node, answer)| {
            Some((node, answer.as_ref().ok().filter(|it| it.id == member.id)?))
        });
        let own = found.map(|(_, answer)| answer);
        member.node = found.map_or(&member.name, |(node, _)| node).clone();
        member.leader = member.id == newest.leader;
        member.problem = match (own, answers.get(&member.name)) {
            (Some(Answer { leader: 0, .. }), _) => "has no leader".into(),
            (Some(_), _) if member.alarms.is_empty() => String::new(),
            (Some(_), _) => format!("has raised {}", member.alarms.join(" and ")),
            (None, _) if member.name.is_empty() => "has not started yet".into(),
            (None, None) => "has no Pod".into(),
            (None, Some(Err(cause))) => cause.clone(),
            (None, Some(Ok(_))) => "another member answers in its Pod".into(),
        };
        if let Some(own) = own {
            member.version = own.version.clone();
            (member.database_bytes, member.in_use_bytes) = (own.database_bytes, own.in_use_bytes);
            let is_corrupt = member.alarms.iter().any(|it| it == AlarmType::Corrupt.as_str_name());
            member.voting = own.leader != 0 && !member.learner && !is_corrupt;
        }
    }
    members.sort_by(|a, b| (&a.name, a.id).cmp(&(&b.name, b.id)));
    Ok(members)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// From the member `id`, which lists the named members with ids from 1.
    fn answer(id: u64, applied: u64, names: &[&str]) -> Result<Answer, String> {
        let members = (1..).zip(names).map(|(id, &name)| Member {
            id,
            name: name.into(),
            ..Member::default()
        });
        Ok(Answer { id, leader: 1, applied, members: members.collect(), ..Answer::default() })
    }

    fn problems<const N: usize>(answers: [(&str, Result<Answer, String>); N]) -> Vec<String> {
        let members = combine(&answers.map(|(node, answer)| (node.into(), answer)).into()).unwrap();
        members.into_iter().map(|member| member.problem).collect()
    }

    #[test]
    fn a_member_is_healthy_only_if_it_answered_itself() {
        let answers = [("a", answer(1, 5, &["a", "b", "c", ""])), ("b", Err("refused".into()))];
        assert_eq!(problems(answers), ["has not started yet", "", "refused", "has no Pod"]);
    }

    #[test]
    fn the_list_comes_from_the_member_that_is_furthest_ahead() {
        let answers = [("a", answer(1, 9, &["a", "b", "c"])), ("b", answer(2, 5, &["a", "b"]))];
        assert_eq!(problems(answers).len(), 3);
    }

    #[test]
    fn a_member_of_another_cluster_does_not_pass_for_one_of_this() {
        let answers = [("a", answer(1, 9, &["a", "b"])), ("b", answer(7, 1, &["b"]))];
        assert_eq!(problems(answers), ["", "another member answers in its Pod"]);
    }

    #[test]
    fn silence_is_an_error_and_not_an_empty_list() {
        let error = combine(&[("a".into(), Err("refused".into()))].into()).unwrap_err();
        assert_eq!(error, "no voter answered, of 1 etcd Pods; a: refused");
    }
}
