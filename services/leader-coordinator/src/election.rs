//! Reads and writes one election's Lease.

use std::{sync::Arc, time::Duration};

use jiff::Timestamp;
use k8s_openapi::{api::coordination::v1::Lease, apimachinery::pkg::apis::meta::v1::MicroTime};
use kube::api::{Patch, PatchParams, PostParams};
use serde_json::{Value, json};
use slipway_apiserver::{is_conflict, version};
use slipway_controller::{Cache, Key, Pass};
use slipway_election_rules::candidacy::Write;

use crate::lease::{self, GROUP, PLACEHOLDER, Seat, TERM, Term};

#[derive(Clone)]
pub struct Election {
    pub leases: Cache<Lease>,
    pub key: Key,
    /// Set if the Lease is a member's.
    pub group: Option<String>,
    pub lease_duration: Duration,
}

impl Election {
    pub fn cached(&self, pass: &mut Pass) -> Option<Arc<Lease>> {
        self.leases.get(pass, &self.key)
    }

    pub async fn read(&self) -> kube::Result<Option<Lease>> {
        self.leases.api(&self.key.namespace).get_opt(&self.key.name).await
    }

    pub async fn write(&self, write: Write, seat: &Seat) -> kube::Result<Lease> {
        let held = |token| {
            let term = json!(Term { seat: seat.clone(), token }).to_string();
            json!({"metadata": {"annotations": {TERM: term}}, "spec": self.held_by(&seat.identity)})
        };
        match write {
            Write::Placeholder => self.hold_place().await,
            Write::Take { version } => {
                let before = self
                    .cached(&mut Pass::default())
                    .and_then(|lease| lease.spec.as_ref()?.lease_transitions);
                let mut lease = held(None);
                lease["spec"]["acquireTime"] = lease["spec"]["renewTime"].clone();
                lease["spec"]["leaseTransitions"] =
                    before.map_or(0, |count| count.saturating_add(1)).into();
                self.swap(version, lease).await
            }
            Write::Renew { version, token } => self.swap(Some(version), held(Some(token))).await,
            Write::Release { version } => self.release(version).await,
        }
    }

    pub async fn hold_place(&self) -> kube::Result<Lease> {
        self.swap(None, json!({"spec": self.held_by(PLACEHOLDER)})).await
    }

    pub async fn release(&self, version: u64) -> kube::Result<Lease> {
        self.swap(
            Some(version),
            json!({"metadata": {"annotations": {TERM: null}}, "spec": {"holderIdentity": null}}),
        )
        .await
    }

    /// Any replica may do this: the client has stopped, and will not resume the term.
    pub async fn resign(&self, identity: &str, token: u64) -> kube::Result<()> {
        let is_it =
            |lease: &Lease| lease::holder(lease) == identity && lease::leader(lease).token == token;
        // A conflict is a renewal, and those are seconds apart.
        while let Some(lease) = self.read().await?.filter(is_it) {
            match self.release(version(&lease.metadata)).await {
                Err(error) if is_conflict(&error) => {}
                released => return released.map(drop),
            }
        }
        Ok(())
    }

    /// Patches the Lease if it has that version. Without one, creates it.
    pub async fn swap(&self, version: Option<u64>, mut fields: Value) -> kube::Result<Lease> {
        let api = self.leases.api(&self.key.namespace);
        if let Some(version) = version {
            fields["metadata"]["resourceVersion"] = version.to_string().into();
            return api.patch(&self.key.name, &PatchParams::default(), &Patch::Merge(fields)).await;
        }
        let mut lease: Lease = serde_json::from_value(fields).map_err(kube::Error::SerdeError)?;
        lease.metadata.name = Some(self.key.name.clone());
        lease.metadata.labels = self.group.clone().map(|group| [(GROUP.into(), group)].into());
        api.create(&PostParams::default(), &lease).await
    }

    fn held_by(&self, identity: &str) -> Value {
        let seconds = self.lease_duration.as_secs_f64().ceil() as i32;
        json!({
            "holderIdentity": identity,
            "leaseDurationSeconds": seconds,
            "renewTime": MicroTime(Timestamp::now()),
        })
    }
}
