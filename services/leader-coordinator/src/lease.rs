//! How a term is written on a standard Lease.

use std::time::Duration;

use futures::{Stream, StreamExt};
use jiff::Timestamp;
use k8s_openapi::{api::coordination::v1::Lease, apimachinery::pkg::apis::meta::v1::MicroTime};
use kube::{
    Api, ResourceExt,
    api::{Patch, PatchParams, PostParams},
    runtime::{WatchStreamExt, watcher},
};
use serde::{Deserialize, Serialize};
use serde_json::json;
use slipway_apiserver::{explain, version};

use crate::candidacy::{self, Holder, Write};

const TERM: &str = "slipway.dev/term";
const PLACEHOLDER: &str = "slipway-placeholder";

/// A candidate, and the way by which it is connected. Only that replica renews or ends its term.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Seat {
    pub identity: String,
    pub replica: String,
    pub connection: u64,
}

#[derive(Serialize, Deserialize)]
struct Term {
    #[serde(flatten)]
    seat: Seat,
    /// The granting write cannot know its own version, so the first renewal adds it.
    token: Option<u64>,
}

/// The holder, and its token if a coordinator granted it the Lease.
pub fn leader(lease: &Lease) -> (&str, Option<u64>) {
    (holder(lease), term(lease).map(|term| term.token.unwrap_or(version(&lease.metadata))))
}

fn holder(lease: &Lease) -> &str {
    lease.spec.as_ref().and_then(|spec| spec.holder_identity.as_deref()).unwrap_or_default()
}

/// Another kind of elector leaves our annotation in place when it takes the Lease.
fn term(lease: &Lease) -> Option<Term> {
    let term: Term = serde_json::from_str(lease.annotations().get(TERM)?).ok()?;
    (term.seat.identity == holder(lease)).then_some(term)
}

/// One election's Lease, as one seat reads and writes it.
pub struct Election {
    pub leases: Api<Lease>,
    pub name: String,
    pub seat: Seat,
    pub lease_duration: Duration,
}

impl Election {
    pub fn watch(&self) -> impl Stream<Item = Option<Lease>> + use<> {
        let events = watcher::watch_object(self.leases.clone(), &self.name).default_backoff();
        events.filter_map(async |event| {
            event
                .inspect_err(|error| tracing::warn!(cause = explain(error), "cannot watch a Lease"))
                .ok()
        })
    }

    pub fn read(&self, lease: &Lease) -> candidacy::Lease {
        let seconds = lease.spec.as_ref().and_then(|spec| spec.lease_duration_seconds);
        candidacy::Lease {
            version: version(&lease.metadata),
            duration: seconds.and_then(|seconds| seconds.try_into().ok()).map(Duration::from_secs),
            holder: match term(lease) {
                Some(term) if term.seat == self.seat => Holder::Us,
                _ if holder(lease).is_empty() => Holder::Nobody,
                _ => Holder::Other,
            },
        }
    }

    /// `transitions` is the Lease's count of holders so far.
    pub async fn write(&self, write: Write, transitions: i32) -> Result<Lease, kube::Error> {
        let now = MicroTime(Timestamp::now());
        let seconds = self.lease_duration.as_secs_f64().ceil() as i32;
        let term = |token| Some(json!(Term { seat: self.seat.clone(), token }).to_string());
        let (version, term, spec) = match write {
            Write::Placeholder => {
                let mut lease = Lease::default();
                lease.metadata.name = Some(self.name.clone());
                let spec = lease.spec.get_or_insert_default();
                spec.holder_identity = Some(PLACEHOLDER.into());
                (spec.lease_duration_seconds, spec.renew_time) = (Some(seconds), Some(now));
                return self.leases.create(&PostParams::default(), &lease).await;
            }
            Write::Take { version } => {
                let spec = json!({
                    "holderIdentity": self.seat.identity,
                    "leaseDurationSeconds": seconds,
                    "leaseTransitions": transitions.saturating_add(1),
                    "acquireTime": now,
                    "renewTime": now,
                });
                (version, term(None), spec)
            }
            Write::Renew { version, token } => {
                (version, term(Some(token)), json!({"renewTime": now}))
            }
            Write::Release { version } => (version, None, json!({"holderIdentity": null})),
        };
        let metadata = json!({"resourceVersion": version.to_string(), "annotations": {TERM: term}});
        let patch = Patch::Merge(json!({"metadata": metadata, "spec": spec}));
        self.leases.patch(&self.name, &PatchParams::default(), &patch).await
    }
}
