//! Kubernetes Events. No step waits for one, and one that cannot be written is dropped.

use std::{convert::Infallible, fmt::Display};

use futures::{StreamExt, stream};
use jiff::Timestamp;
use k8s_openapi::{api::events::v1, apimachinery::pkg::apis::meta::v1::MicroTime};
use kube::{
    Api, Client, Resource, ResourceExt,
    api::{ObjectMeta, PostParams},
};
use slipway_apiserver::explain;
use tokio::sync::mpsc;
use tracing::debug;

const BACKLOG: usize = 4096;
const AT_ONCE: usize = 4;
/// The API server's limit.
const NOTE_BYTES: usize = 1024;

/// Something that a user would want to see in `kubectl describe`.
pub struct Event {
    type_: &'static str,
    reason: &'static str,
    note: String,
}

impl Event {
    pub fn normal(reason: &'static str, note: impl Display) -> Self {
        let mut note = note.to_string();
        note.truncate(note.floor_char_boundary(NOTE_BYTES));
        Self { type_: "Normal", reason, note }
    }

    pub fn warning(reason: &'static str, note: impl Display) -> Self {
        Self { type_: "Warning", ..Self::normal(reason, note) }
    }
}

#[derive(Clone, Default)]
pub struct Outbox(Option<mpsc::Sender<Box<v1::Event>>>);

/// Writes the Events of a [`Journal`](crate::Journal).
pub struct Publisher(mpsc::Receiver<Box<v1::Event>>);

pub fn queue() -> (Outbox, Publisher) {
    let (sender, receiver) = mpsc::channel(BACKLOG);
    (Outbox(Some(sender)), Publisher(receiver))
}

impl Outbox {
    pub fn post(&self, object: &impl Resource<DynamicType = ()>, event: Event) {
        let Some(place) = self.0.as_ref().and_then(|it| it.try_reserve().ok()) else { return };
        place.send(Box::new(v1::Event {
            metadata: ObjectMeta {
                generate_name: Some(format!("{}-", object.name_any())),
                namespace: object.namespace(),
                ..ObjectMeta::default()
            },
            regarding: Some(object.object_ref(&())),
            event_time: Some(MicroTime(Timestamp::now())),
            type_: Some(event.type_.into()),
            reason: Some(event.reason.into()),
            action: Some(event.reason.into()),
            note: Some(event.note),
            ..v1::Event::default()
        }));
    }
}

impl Publisher {
    /// kube's `Recorder` would fold the Events of one reason together, and lose their notes.
    pub async fn run(mut self, kube: Client, controller: &str, instance: &str) -> Infallible {
        let publish = |mut event: Box<v1::Event>| {
            event.reporting_controller = Some(controller.into());
            event.reporting_instance = Some(instance.into());
            let events = Api::namespaced(kube.clone(), &event.namespace().unwrap_or_default());
            async move {
                if let Err(error) = events.create(&PostParams::default(), &*event).await {
                    debug!(cause = explain(&error), "an Event was dropped");
                }
            }
        };
        stream::poll_fn(|cx| self.0.poll_recv(cx)).for_each_concurrent(AT_ONCE, publish).await;
        std::future::pending().await
    }
}
