//! The steps of all the provider's plans, and how they are taken.

use std::sync::Arc;

use anyhow::{Context, ensure};
use base64::{Engine, prelude::BASE64_STANDARD};
use futures::future::try_join_all;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::{Api, ResourceExt};
use serde_json::{Value, json};
use slipway_api::secret::VALUE;
use slipway_apiserver::{explain, is_conflict};
use slipway_controller::{Cache, Edit, Key, Kind};
use tokio::time::Instant;
use tracing::info;

use crate::{
    adoption,
    api::{self, Change, CloudError, Login, Query},
    memory::Memory,
    reason::Reason,
    view::View,
    world::World,
};

/// Nova's, in base64.
const USER_DATA_LIMIT: usize = 65535;

#[derive(Debug, strum::IntoStaticStr)]
pub enum Step {
    /// Stores a record whose mark is new, so that these searches for it can have no result.
    Begin(Edit, Vec<Query>),
    Record(Edit),
    SetSpec(Value),
    Finish(Edit),

    HoldSecret(Key),
    ConfirmAlone(String),
    FindServerObject(String),
    ReleaseServerObject(String),
    LogIn,
    Look(Vec<Arc<Query>>),
    Create(Box<Change>),
    Update(Box<Change>),
    Delete(Box<Change>),
    LaunchServer(Box<Launch>),
}

/// The one request of an attempt. It is sent only if the edit, which records it, has landed.
#[derive(Debug)]
pub struct Launch {
    pub edit: Edit,
    pub at: Timestamp,
    pub server: Change,
    pub data_secret: Option<String>,
}

impl Step {
    pub fn is_routine(&self) -> bool {
        matches!(
            self,
            Self::LogIn | Self::Look(_) | Self::FindServerObject(_) | Self::ConfirmAlone(_)
        )
    }

    pub fn is_remembered(&self) -> bool {
        !matches!(self, Self::Begin(..) | Self::Record(_) | Self::SetSpec(_) | Self::Finish(_))
    }
}

pub struct Actor<'a, K: Kind> {
    pub world: &'a World,
    pub objects: &'a Cache<K>,
    pub object: &'a K,
    pub view: &'a View,
}

impl<K: Kind> Actor<'_, K> {
    pub async fn take(&self, step: Step, memory: &mut Memory) -> anyhow::Result<()> {
        let (mut next, is_remembered) = (self.view.memory.clone(), step.is_remembered());
        let creates = matches!(step, Step::Create(_) | Step::LaunchServer(_));
        let failed = |mut memory: Memory, reason: Reason| {
            if creates && matches!(reason, Reason::Cloud(CloudError::CloudUnavailable(_))) {
                memory.doubt = Some(Instant::now());
            }
            memory.fail(reason);
            memory
        };
        // This is what stays if the step is cancelled.
        let timed_out = CloudError::CloudUnavailable("the cloud has not answered in time".into());
        *memory = failed(next.clone(), Reason::Cloud(timed_out));
        let outcome = self.perform(step, &mut next).await;
        *memory = match &outcome {
            Err(error) if is_remembered && !error.downcast_ref().is_some_and(is_conflict) => {
                let reason = error
                    .downcast_ref()
                    .cloned()
                    .map(Reason::Cloud)
                    .or(error.downcast_ref().cloned());
                failed(next, reason.unwrap_or_else(|| Reason::StepFailed(explain(&**error))))
            }
            _ => next,
        };
        outcome
    }

    async fn perform(&self, step: Step, memory: &mut Memory) -> anyhow::Result<()> {
        let Self { world, objects, object, view } = *self;
        let login = || view.access.login().context("there is no login");
        match step {
            Step::Begin(edit, searches) => {
                objects.edit(object, &edit).await?;
                searches.into_iter().for_each(|query| memory.learn(query.into(), Vec::new()));
            }
            Step::Record(edit) | Step::Finish(edit) => objects.edit(object, &edit).await?,
            Step::SetSpec(spec) => objects.patch(object, json!({"spec": spec})).await?,
            Step::HoldSecret(secret) => world.secrets.hold(&secret).await?,
            Step::ConfirmAlone(cluster) => {
                world.confirm_alone(&Key::beside(object, &cluster)).await?;
                memory.is_alone = true;
            }
            Step::FindServerObject(name) => {
                let found = adoption::find_object(&world.kube, &Key::beside(object, &name)).await?;
                memory.predecessors.insert(name, found.map(Arc::new));
            }
            Step::ReleaseServerObject(name) => {
                adoption::release_object(&world.kube, &Key::beside(object, &name)).await?;
                memory.predecessors.insert(name, None);
            }
            Step::LogIn => memory.place = Some(login()?.place().await?),
            Step::Look(queries) => {
                let (login, start) = (login()?, Instant::now());
                let answers = try_join_all(queries.iter().map(|query| look(login, query))).await?;
                memory.latency = start.elapsed();
                queries
                    .into_iter()
                    .zip(answers)
                    .for_each(|(query, found)| memory.learn(query, found));
            }
            Step::Create(change) | Step::Update(change) | Step::Delete(change) => {
                let result = login()?.write(&change).await?;
                info!(object = %Key::of(object), %change, "changed the cloud");
                memory.apply(*change, result);
            }
            Step::LaunchServer(launch) => self.launch(login()?, *launch, memory).await?,
        }
        Ok(())
    }

    async fn launch(
        &self,
        login: &Login,
        launch: Launch,
        memory: &mut Memory,
    ) -> anyhow::Result<()> {
        let Launch { edit, at, mut server, data_secret } = launch;
        if let Some((name, body)) = data_secret.zip(server.body.as_mut()) {
            body["server"]["user_data"] = self.user_data(&name).await?.into();
        }
        self.objects.edit(self.object, &edit).await?;
        let outcome = login.write(&server).await;
        if outcome.as_ref().is_err_and(|it| !matches!(it, CloudError::CloudUnavailable(_))) {
            memory.refused = Some(at);
        }
        outcome?;
        // Nova's answer has little but the id, so the server is looked for like any other time.
        memory.apply(Change { body: None, ..server }, None);
        Ok(())
    }

    async fn user_data(&self, name: &str) -> anyhow::Result<String> {
        let namespace = self.object.namespace().unwrap_or_default();
        let secret =
            Api::<Secret>::namespaced(self.world.kube.clone(), &namespace).get(name).await?;
        let data = secret.data.and_then(|mut data| data.remove(VALUE));
        let data = data.with_context(|| format!("Secret {name} has no key {VALUE}"))?.0;
        let encoded = BASE64_STANDARD.encode(&data);
        ensure!(
            encoded.len() <= USER_DATA_LIMIT,
            "the bootstrap data has {} bytes, and Nova takes {}",
            data.len(),
            USER_DATA_LIMIT / 4 * 3
        );
        Ok(encoded)
    }
}

/// A cloud without Cinder has no volumes.
async fn look(login: &Login, query: &Arc<Query>) -> Result<Vec<api::Resource>, CloudError> {
    match login.read(query).await {
        Err(CloudError::NoSuchService(_)) if query.kind == api::Kind::Volume => Ok(Vec::new()),
        answer => answer,
    }
}
