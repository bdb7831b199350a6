//! The servers of one cluster, listed once for all its machines.

use std::{collections::HashMap, sync::Arc, time::Duration};

use futures::stream;
use slipway_controller::{Feed, Pass, Shared};
use tokio::time::{Instant, sleep};

use crate::{
    api::{CloudError, Login, Query, Resource},
    mark::Mark,
    memory::Answer,
    reason::Reason,
    secret::Fingerprint,
    view::View,
};

const RETRY: Duration = Duration::from_secs(10);

struct Roster {
    asked: Instant,
    servers: Result<HashMap<Mark, Arc<Vec<Resource>>>, CloudError>,
}

pub struct Rosters {
    interval: Duration,
    feeds: Shared<(Fingerprint, Mark), Feed<Option<Arc<Roster>>>>,
}

impl Rosters {
    pub fn new(interval: Duration) -> Self {
        Self { interval, feeds: Shared::default() }
    }

    /// Answers the view's question for the servers with this mark, unless it knows better.
    pub fn inform(&self, pass: &mut Pass, view: &mut View, mark: &Mark) -> Result<(), Reason> {
        let Some((login, fingerprint)) = view.access.login().zip(view.access.fingerprint()) else {
            return Ok(());
        };
        let start = || follow(login.clone(), mark.cluster().servers().into(), self.interval);
        let roster = self.feeds.get(pass, (fingerprint, mark.cluster()), start).get(pass);
        let (query, memory) = (mark.servers(), &mut view.memory);
        let known = memory.answers.get(&query).map(|answer| answer.at);
        let Some(roster) = roster else {
            let pending =
                || Reason::WaitingForCloud("the cluster's servers are being listed".into());
            return known.map(drop).ok_or_else(pending);
        };
        if known.max(memory.last_change).is_none_or(|at| at < roster.asked) {
            let servers = roster.servers.as_ref().map_err(|error| Reason::Cloud(error.clone()))?;
            let resources = servers.get(mark).cloned().unwrap_or_default();
            memory.answers.insert(query.into(), Answer { resources, at: roster.asked });
        }
        Ok(())
    }
}

fn follow(login: Arc<Login>, query: Arc<Query>, interval: Duration) -> Feed<Option<Arc<Roster>>> {
    let next = move |pause| {
        let (login, query) = (login.clone(), query.clone());
        async move {
            sleep(pause).await;
            let asked = Instant::now();
            let servers = login.read(&query).await.map(by_mark);
            let pause = if servers.is_ok() { interval } else { interval.min(RETRY) };
            Some((Some(Arc::new(Roster { asked, servers })), pause))
        }
    };
    Feed::start(None, stream::unfold(Duration::ZERO, next))
}

fn by_mark(servers: Vec<Resource>) -> HashMap<Mark, Arc<Vec<Resource>>> {
    let mut groups = HashMap::<_, Arc<Vec<_>>>::new();
    for mut server in servers {
        if let Some(mark) = Mark::on(&server) {
            server.origin = mark.servers().into();
            Arc::make_mut(groups.entry(mark).or_default()).push(server);
        }
    }
    groups
}
