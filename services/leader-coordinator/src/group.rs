//! A group: one Lease with the table of shards, and one for each member's term.

use std::{collections::HashMap, convert::Infallible, sync::Arc, time::Duration};

use k8s_openapi::api::coordination::v1::Lease;
use kube::{ResourceExt, api::ListParams};
use parking_lot::Mutex;
use serde_json::json;
use slipway_apiserver::{explain, is_conflict, version};
use slipway_controller::{Key, Pass};
use slipway_election_rules::shards::{self, Offer, Shards, Standing};
use slipway_proto::leader as proto;
use tokio::time::{Instant, sleep, timeout_at};
use tracing::{info, warn};

use crate::{
    election::Election,
    lease::{self, GROUP, TABLE},
};

const RETRY: Duration = Duration::from_millis(500);

/// For each group, when each version of its Leases was first seen. It outlasts the sessions.
pub type Sightings = Arc<Mutex<HashMap<Key, HashMap<u64, Instant>>>>;

pub struct Group {
    /// The Lease of the group's own name.
    pub table: Election,
    pub sightings: Sightings,
}

fn view<'a>(table: Option<&Lease>, members: impl Iterator<Item = &'a Lease>) -> shards::Group {
    shards::Group {
        table: table.map(lease::table).unwrap_or_default(),
        frozen: table.is_none_or(|table| !lease::holder(table).is_empty()),
        members: members.filter_map(lease::member).collect(),
    }
}

impl Group {
    pub fn member(&self, member: &str) -> Election {
        let Key { namespace, name } = &self.table.key;
        Election {
            key: Key::new(namespace, &lease::member_lease(name, member)),
            group: Some(name.clone()),
            ..self.table.clone()
        }
    }

    /// From the cache, as it is only advice.
    pub fn offer(&self, pass: &mut Pass, member: &str) -> proto::Offer {
        let (table, members) = self.cached(pass);
        let Offer { share, request_due } =
            view(table.as_deref(), members.iter().map(Arc::as_ref)).offer(member);
        let table_version = table.map_or(0, |table| version(&table.metadata));
        proto::Offer { share: share.into_iter().collect(), request_due, table_version }
    }

    /// Returns what the member holds now, or none if the request is late or its term is over.
    pub async fn rebalance(
        &self,
        member: &str,
        request: u64,
        using: &Shards,
    ) -> kube::Result<Option<Shards>> {
        let Key { namespace, name } = &self.table.key;
        let selector = ListParams::default().labels(&format!("{GROUP}={name}"));
        loop {
            let attempt = async {
                let table = match self.table.read().await? {
                    Some(table) => table,
                    None => self.table.hold_place().await?,
                };
                let members = self.table.leases.api(namespace).list(&selector).await?;
                let Some(mut dealt) =
                    view(Some(&table), members.iter()).deal(member, request, using)
                else {
                    return Ok(None);
                };
                let fields =
                    json!({"metadata": {"annotations": {TABLE: json!(dealt).to_string()}}});
                self.table.swap(Some(version(&table.metadata)), fields).await?;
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
        loop {
            let mut pass = Pass::default();
            match self.tidy(&mut pass).await {
                Ok(due) => timeout_at(due, pass.outdated()).await.unwrap_or_default(),
                Err(error) => {
                    if !is_conflict(&error) {
                        warn!(group = %self.table.key, cause = explain(&error), "cannot tidy up");
                    }
                    sleep(RETRY).await;
                }
            }
        }
    }

    /// Returns when the next Lease runs out.
    async fn tidy(&self, pass: &mut Pass) -> kube::Result<Instant> {
        let (table, members) = self.cached(pass);
        let (group, now) =
            (view(table.as_deref(), members.iter().map(Arc::as_ref)), Instant::now());
        let held = || table.iter().chain(&members).filter(|lease| !lease::holder(lease).is_empty());
        let changed = {
            let mut sightings = self.sightings.lock();
            let seen = sightings.entry(self.table.key.clone()).or_default();
            *seen = held()
                .map(|lease| version(&lease.metadata))
                .map(|at| (at, seen.get(&at).copied().unwrap_or(now)))
                .collect();
            seen.clone()
        };

        let mut due = now + self.table.lease_duration;
        for lease in held() {
            let at = version(&lease.metadata);
            let expiry = changed[&at] + lease::duration(lease).unwrap_or(self.table.lease_duration);
            if expiry > now {
                due = due.min(expiry);
                continue;
            }
            Election { key: Key::of(&**lease), ..self.table.clone() }.release(at).await?;
            info!(lease = lease.name_any(), "waited out a Lease that nobody renews");
        }
        for missing in group.table.keys().filter(|&name| !group.members.contains_key(name)) {
            self.member(missing).hold_place().await?;
        }
        for lease in &members {
            if lease::member(lease).is_some_and(|(name, standing)| {
                standing == Standing::Ended && !group.table.contains_key(&name)
            }) {
                self.table.leases.delete(lease).await?;
            }
        }
        Ok(due)
    }

    fn cached(&self, pass: &mut Pass) -> (Option<Arc<Lease>>, Vec<Arc<Lease>>) {
        (self.table.cached(pass), self.table.leases.group(pass, &self.table.key))
    }
}
