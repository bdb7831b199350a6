//! The rules' values as `slipway.lock.v1` spells them.

use std::time::SystemTime;

use slipway_apiserver::explain;
use slipway_lock_rules::{Holder, Presence, Refusal, State, World};
use slipway_proto::lock as proto;
use tonic::Status;

use crate::lock::Error;

pub fn holder(machine: Option<proto::Holder>) -> Holder {
    let proto::Holder { name, uid, id } = machine.unwrap_or_default();
    Holder { name, uid, id }
}

pub fn lock(world: &World) -> proto::Lock {
    let state = match world.state() {
        State::Free => proto::State::Free,
        State::Held(_) => proto::State::Held,
        State::Issued(_) => proto::State::Issued,
        State::Revoked(_) => proto::State::Revoked,
        State::Initialized(_) => proto::State::Initialized,
        State::Unrecorded => proto::State::Unrecorded,
    };
    let Some(grant) = world.state().grant() else {
        return proto::Lock { state: state.into(), ..proto::Lock::default() };
    };
    let presence = match world.presence(grant) {
        _ if state == proto::State::Initialized => proto::Presence::Unspecified,
        Presence::Live => proto::Presence::Live,
        Presence::Deleting => proto::Presence::Deleting,
        Presence::Gone => proto::Presence::Gone,
        Presence::Awaited => proto::Presence::Awaited,
    };
    let Holder { name, uid, id } = grant.holder.clone();
    proto::Lock {
        state: state.into(),
        holder: (!name.is_empty()).then_some(proto::Holder { name, uid, id }),
        token: grant.token,
        since: Some(SystemTime::from(grant.since).into()),
        expires: grant.expires.map(|time| SystemTime::from(time).into()),
        presence: presence.into(),
    }
}

pub fn refusal(refusal: Option<Refusal>) -> i32 {
    i32::from(match refusal {
        None => proto::Refusal::Unspecified,
        Some(Refusal::Taken) => proto::Refusal::Taken,
        Some(Refusal::StaleToken) => proto::Refusal::StaleToken,
        Some(Refusal::Issued) => proto::Refusal::Issued,
        Some(Refusal::Revoked) => proto::Refusal::Revoked,
        Some(Refusal::Initialized) => proto::Refusal::Initialized,
        Some(Refusal::Unrecorded) => proto::Refusal::Unrecorded,
        Some(Refusal::Ineligible) => proto::Refusal::Ineligible,
    })
}

impl From<Error> for Status {
    fn from(error: Error) -> Self {
        match error {
            Error::NoCluster(_) => Self::not_found(explain(&error)),
            Error::Damaged(_) => Self::data_loss(explain(&error)),
            Error::Contended => Self::aborted(explain(&error)),
            Error::Api(_) => Self::unavailable(explain(&error)),
        }
    }
}
