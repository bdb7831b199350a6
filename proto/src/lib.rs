//! Slipway's gRPC APIs, generated from the files under `slipway/`.

use std::collections::BTreeSet;

use prost::Message;
use prost_types::FileDescriptorSet;

/// All of the APIs, encoded as a `FileDescriptorSet` for server reflection.
pub const DESCRIPTORS: &[u8] = include_bytes!(concat!(env!("OUT_DIR"), "/descriptors.bin"));

/// Each method of those APIs, as `package.Service/Method`.
pub fn methods() -> BTreeSet<String> {
    let files = FileDescriptorSet::decode(DESCRIPTORS).expect("the build has encoded it");
    let mut methods = BTreeSet::new();
    for file in &files.file {
        for service in &file.service {
            let prefix = format!("{}.{}", file.package(), service.name());
            methods.extend(service.method.iter().map(|it| format!("{prefix}/{}", it.name())));
        }
    }
    methods
}

/// `slipway.etcd.v1`, served by etcd-proxy.
pub mod etcd {
    tonic::include_proto!("slipway.etcd.v1");
}

/// `slipway.leader.v1`, served by leader-coordinator.
pub mod leader {
    tonic::include_proto!("slipway.leader.v1");
}

/// `slipway.lock.v1`, served by lock-service.
pub mod lock {
    tonic::include_proto!("slipway.lock.v1");

    /// Completes "the lock is ...".
    impl std::fmt::Display for Lock {
        fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
            let holder = self.holder.as_ref().map_or("", |holder| &holder.name);
            match self.state() {
                State::Unspecified => write!(f, "in an unknown state"),
                State::Free => write!(f, "free"),
                State::Held => write!(f, "held by Machine {holder}"),
                State::Issued => write!(f, "issued to Machine {holder}"),
                State::Revoked => write!(f, "revoked from Machine {holder}"),
                State::Initialized => write!(f, "closed, as the cluster has been initialized"),
                State::Unrecorded => {
                    write!(f, "withheld, as a control-plane Machine may be running")
                }
            }
        }
    }
}
