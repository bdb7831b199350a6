//! Finds out how a cluster's members are, with as few dials as will do.

use futures::future::join_all;
use slipway_proto::etcd::Member;
use tonic::{Code, Status};

use crate::{
    cluster::{Cluster, within},
    members::{Answer, Answers, ask, combine},
};

#[derive(Clone)]
pub struct Survey {
    pub members: Vec<Member>,
    /// The Node of the one member whose connection is kept.
    pub home: String,
    answers: Answers,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Depth {
    /// One member's word is enough while it has no news.
    Brief,
    Everyone,
}

fn is_sound(members: &[Member]) -> bool {
    members.iter().all(|member| member.voting && member.problem.is_empty())
}

impl Cluster {
    pub async fn survey(&self, depth: Depth) -> Result<Vec<Member>, Status> {
        let last = self.last_survey.lock().clone();
        let (mut answers, home) = (Answers::new(), last.as_ref().map(|last| last.home.clone()));
        if let Some(mut last) = last.filter(|last| is_sound(&last.members)) {
            let nodes = last.members.iter().map(|member| &member.node);
            self.ask_each(
                &mut answers,
                nodes.filter(|&it| depth == Depth::Everyone || *it == last.home),
            )
            .await?;
            if let Some(Ok(current)) = answers.get(&last.home) {
                last.answers.values_mut().flatten().for_each(|earlier| earlier.follow(current));
                last.answers.extend(answers.clone());
                if let Some(members) = combine(&last.answers).ok().filter(|it| is_sound(it)) {
                    return Ok(self.note(members, last.answers, home));
                }
            }
        }
        // Something is new or wrong, so the Pods may not be where they were.
        match within(self.timeouts.member, Box::pin(self.route.nodes())).await {
            Ok(nodes) => {
                answers.retain(|node, _| nodes.contains(node));
                self.ask_each(&mut answers, nodes.iter()).await?;
            }
            Err(_) if depth == Depth::Everyone && combine(&answers).is_ok() => {}
            Err(cause) => {
                return Err(Status::unavailable(format!(
                    "cannot list etcd's Pods: {}",
                    cause.message()
                )));
            }
        }
        Ok(self.note(combine(&answers).map_err(Status::unavailable)?, answers, home))
    }

    /// Asks those that have not been asked yet. Our own limits say nothing of a member's health.
    async fn ask_each(
        &self,
        answers: &mut Answers,
        nodes: impl Iterator<Item = &String>,
    ) -> Result<(), Status> {
        let nodes: Vec<_> = nodes.filter(|&node| !answers.contains_key(node)).cloned().collect();
        let asked = join_all(nodes.iter().map(|node| self.ask(node))).await;
        for (node, answer) in nodes.into_iter().zip(asked) {
            match answer {
                Err(refusal) if refusal.code() == Code::ResourceExhausted => return Err(refusal),
                answer => answers.insert(node, answer.map_err(|cause| cause.message().into())),
            };
        }
        Ok(())
    }

    /// A connection that was kept may have died without a word, which is not the member's fault.
    async fn ask(&self, node: &str) -> Result<Answer, Status> {
        let mut patience = self.timeouts.member;
        if self.is_connected(node) {
            if let Ok(answer) = self.call(("status", node), patience / 4, ask).await {
                return Ok(answer);
            }
            patience -= patience / 4;
        }
        self.call(("status", node), patience, ask).await
    }

    fn note(&self, members: Vec<Member>, answers: Answers, home: Option<String>) -> Vec<Member> {
        let voters = members.iter().filter(|member| member.voting).map(|member| &member.node);
        let home =
            voters.min_by_key(|&node| Some(node) != home.as_ref()).cloned().unwrap_or_default();
        self.shared.lock().retain(|node, _| members.iter().any(|member| member.node == *node));
        let survey = Survey { members: members.clone(), home: home.clone(), answers };
        if self.last_survey.lock().replace(survey).is_none_or(|last| last.home != home) {
            self.rearranged.notify_one();
        }
        members
    }
}
