//! A group: one Lease with the table of shards, and one for each member's term.

use std::{collections::HashMap, convert::Infallible, sync::Arc, time::Duration};

use k8s_openapi::api::coordination::v1::Lease;
use kube::{ResourceExt, api::ListParams};
use serde_json::json;
use slipway_apiserver::{explain, is_conflict, version};
use slipway_controller::{Key, Pass};
use slipway_election_rules::shards::{self, Offer, Shards, Standing};
use tokio::time::{Instant, sleep, timeout_at};
use tracing::{info, warn};

use crate::{
    election::Election,
    lease::{self, GROUP, TABLE},
};

const RETRY: Duration = Duration::from_millis(500);

/// It is the election of the group's own name that holds the table.
pub struct Group(pub Election);

fn view<'a>(table: Option<&Lease>, members: impl Iterator<Item = &'a Lease>) -> shards::Group {
    shards::Group {
        table: table.map(lease::table).unwrap_or_default(),
        frozen: table.is_none_or(|table| !lease::holder(table).is_empty()),
        members: members.filter_map(lease::member).collect(),
    }
}

impl Group {
    pub fn member(&self, member: &str) -> Election {
        let Key { namespace, name } = &self.0.key;
        Election {
            key: Key::new(namespace, &lease::member_lease(name, member)),
            group: Some(name.clone()),
            ..self.0.clone()
        }
    }

    /// From the cache, as it is only advice.
    pub fn offer(&self, pass: &mut Pass, member: &str) -> Offer {
        let (table, members) = self.cached(pass);
        view(table.as_deref(), members.iter().map(Arc::as_ref)).offer(member)
    }

    /// Returns what the member holds now, or none if the request is late or its term is over.
    pub async fn rebalance(
        &self,
        member: &str,
        request: u64,
        using: &Shards,
    ) -> kube::Result<Option<Shards>> {
        let Key { namespace, name } = &self.0.key;
        let selector = ListParams::default().labels(&format!("{GROUP}={name}"));
        loop {
            let attempt = async {
                let table = match self.0.read().await? {
                    Some(table) => table,
                    None => self.0.hold_place().await?,
                };
                let members = self.0.leases.api(namespace).list(&selector).await?;
                let Some(mut dealt) =
                    view(Some(&table), members.iter()).deal(member, request, using)
                else {
                    return Ok(None);
                };
                let fields =
                    json!({"metadata": {"annotations": {TABLE: json!(dealt).to_string()}}});
                self.0.swap(Some(version(&table.metadata)), fields).await?;
                Ok(dealt.remove(member).map(|holding| holding.shards))
            };
            match attempt.await {
                Err(error) if is_conflict(&error) => {}
                outcome => return outcome,
            }
        }
    }

    /// Ends the terms that no replica serves any more, and removes what ended terms leave behind.
    ///
    /// Nobody contends for a member's Lease, so without this it would never be waited out.
    pub async fn tend(&self) -> Infallible {
        let mut changed = HashMap::new();
        loop {
            let mut pass = Pass::default();
            match self.tidy(&mut pass, &mut changed).await {
                Ok(due) => timeout_at(due, pass.outdated()).await.unwrap_or_default(),
                Err(error) => {
                    if !is_conflict(&error) {
                        warn!(group = %self.0.key, cause = explain(&error), "cannot tidy up");
                    }
                    sleep(RETRY).await;
                }
            }
        }
    }

    /// `changed` has the time at which each version of a Lease was first seen. Returns the next expiry.
    async fn tidy(
        &self,
        pass: &mut Pass,
        changed: &mut HashMap<u64, Instant>,
    ) -> kube::Result<Instant> {
        let (table, members) = self.cached(pass);
        let (group, now) =
            (view(table.as_deref(), members.iter().map(Arc::as_ref)), Instant::now());
        let held = || table.iter().chain(&members).filter(|lease| !lease::holder(lease).is_empty());
        *changed = held()
            .map(|lease| version(&lease.metadata))
            .map(|at| (at, changed.get(&at).copied().unwrap_or(now)))
            .collect();

        let mut due = now + self.0.lease_duration;
        for lease in held() {
            let at = version(&lease.metadata);
            let expiry = changed[&at] + lease::duration(lease).unwrap_or(self.0.lease_duration);
            if expiry > now {
                due = due.min(expiry);
                continue;
            }
            Election { key: Key::of(&**lease), ..self.0.clone() }.release(at).await?;
            info!(lease = lease.name_any(), "waited out a Lease that nobody renews");
        }
        for missing in group.table.keys().filter(|&name| !group.members.contains_key(name)) {
            self.member(missing).hold_place().await?;
        }
        for lease in &members {
            if lease::member(lease).is_some_and(|(name, standing)| {
                standing == Standing::Ended && !group.table.contains_key(&name)
            }) {
                self.0.leases.delete(lease).await?;
            }
        }
        Ok(due)
    }

    fn cached(&self, pass: &mut Pass) -> (Option<Arc<Lease>>, Vec<Arc<Lease>>) {
        (self.0.cached(pass), self.0.leases.group(pass, &self.0.key))
    }
}
