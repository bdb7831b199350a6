//! A cluster's certificate authorities and its administrator's kubeconfig.

use std::{
    sync::{Arc, LazyLock},
    thread::available_parallelism,
    time::{Duration, SystemTime},
};

use anyhow::Context;
use futures::future::try_join_all;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use serde_json::json;
use slipway_api::{
    Cluster,
    bootstrap::KubeadmConfigSpec,
    names::label,
    secret::{self, Purpose},
};
use slipway_controller::{Meta, Pass};
use slipway_kubeadm::pki::{KeyPair, Subject, YEAR};
use tokio::sync::Semaphore;

use crate::{
    factory::controlled_by, providers::other_owner, reason::Reason, stages::Typed, world::World,
};

const ADMIN: Subject = Subject {
    name: "kubernetes-admin",
    group: Some("system:masters"),
    hosts: &[],
    valid_for: YEAR,
};

/// Some of a cluster's Secrets, and whether each exists.
#[derive(Default)]
pub struct Credentials {
    pub cluster: String,
    pub secrets: Vec<(Purpose, Option<Arc<Secret>>)>,
    /// The time until half the life of the kubeconfig's certificate is over.
    pub half_life_in: Option<Duration>,
}

impl Credentials {
    pub fn observe(
        world: &World,
        pass: &mut Pass,
        cluster: &Cluster,
        purposes: impl IntoIterator<Item = Purpose>,
    ) -> Self {
        let secret = |purpose| (purpose, world.secret(pass, cluster, purpose));
        let secrets = purposes.into_iter().map(secret).collect();
        let mut credentials = Self { cluster: cluster.name_any(), secrets, half_life_in: None };
        if credentials.get(Purpose::Kubeconfig).is_some() {
            let half_life =
                world.workloads.access(pass, cluster).ok().and_then(|(_, it)| it.half_life);
            let left =
                |at: Timestamp| at.duration_since(Timestamp::now()).try_into().unwrap_or_default();
            credentials.half_life_in = half_life.map(left);
        }
        credentials
    }

    /// When the kubeconfig is to be written. One that the user brought is theirs to renew.
    pub fn kubeconfig_due_in(&self, owner: &impl Typed) -> Option<Duration> {
        self.get(Purpose::Ca)?;
        match self.get(Purpose::Kubeconfig) {
            Some(secret) => self.half_life_in.filter(|_| secret.is_owned_by(owner)),
            None => Some(Duration::ZERO),
        }
    }

    pub fn get(&self, purpose: Purpose) -> Option<&Secret> {
        self.secrets.iter().find(|(of, _)| *of == purpose)?.1.as_deref()
    }

    pub fn present(&self) -> impl Iterator<Item = &Arc<Secret>> {
        self.secrets.iter().filter_map(|(_, secret)| secret.as_ref())
    }

    pub fn missing(&self) -> impl Iterator<Item = Purpose> {
        self.secrets.iter().filter(|(_, secret)| secret.is_none()).map(|&(purpose, _)| purpose)
    }

    pub fn title(&self, purpose: Purpose) -> String {
        format!("Secret {}", purpose.name(&self.cluster))
    }

    /// The key pairs that are to be generated, once the user has brought all the others.
    pub fn to_generate(&self, spec: &KubeadmConfigSpec) -> Result<Vec<Purpose>, Reason> {
        match self.missing().find(|&purpose| spec.is_brought(purpose)) {
            Some(purpose) => Err(Reason::Missing(self.title(purpose))),
            None => Ok(self.missing().filter(|&it| it != Purpose::Kubeconfig).collect()),
        }
    }

    /// Those of a deleted cluster of this name are about to be collected, and must not be used.
    pub fn belong_to(&self, owner: &impl Typed) -> Result<(), Reason> {
        let foreign = |secret: &Arc<Secret>| {
            Some(Reason::NotOurs { owner: other_owner(&**secret, owner)?, object: secret.title() })
        };
        self.present().find_map(foreign).map_or(Ok(()), Err)
    }

    /// Generated Secrets that have lost their owner. Those that users bring have another type.
    pub fn orphans(&self) -> Vec<Arc<Secret>> {
        let is_orphan = |secret: &&Arc<Secret>| {
            secret.type_.as_deref() == Some(secret::TYPE) && secret.owner_references().is_empty()
        };
        self.present().filter(is_orphan).cloned().collect()
    }

    pub async fn generate(
        &self,
        world: &World,
        owner: &impl Typed,
        spec: &KubeadmConfigSpec,
    ) -> anyhow::Result<()> {
        // More threads than cores would finish no key sooner, and would starve the heartbeats.
        static CORES: LazyLock<Semaphore> =
            LazyLock::new(|| Semaphore::new(available_parallelism().map_or(1, usize::from)));
        let one = async |purpose| {
            let settings = spec.cluster_configuration.clone().unwrap_or_default();
            let core = CORES.acquire().await?;
            let generating = tokio::task::spawn_blocking(move || {
                let _core = core;
                KeyPair::generate(purpose, &settings, SystemTime::now())
            });
            self.store(world, owner, purpose, generating.await??.into_secret()).await
        };
        try_join_all(self.to_generate(spec)?.into_iter().map(one)).await.map(drop)
    }

    pub async fn write_kubeconfig(
        &self,
        world: &World,
        owner: &impl Typed,
        endpoint: &str,
    ) -> anyhow::Result<()> {
        let ca = self.get(Purpose::Ca).context("the cluster has no CA")?;
        let issue = |authority: KeyPair| {
            Ok((authority.issue(&ADMIN, SystemTime::now())?, authority.certificate))
        };
        let (admin, authority) =
            KeyPair::from_secret(ca).and_then(issue).with_context(|| ca.title())?;
        let (name, user) = (&self.cluster, format!("{}-admin", self.cluster));
        let kubeconfig = slipway_kubeadm::kubeconfig(name, endpoint, &authority, &user, &admin);
        let secret = secret::holding([(secret::VALUE, kubeconfig)]);
        match self.get(Purpose::Kubeconfig) {
            Some(aged) => Ok(world.secrets.patch(aged, json!({"data": secret.data})).await?),
            None => self.store(world, owner, Purpose::Kubeconfig, secret).await,
        }
    }

    async fn store(
        &self,
        world: &World,
        owner: &impl Typed,
        purpose: Purpose,
        mut secret: Secret,
    ) -> anyhow::Result<()> {
        secret.metadata = controlled_by(owner, &purpose.name(&self.cluster));
        secret.labels_mut().insert(label::CLUSTER_NAME.into(), self.cluster.clone());
        world.create_secret(&secret).await
    }
}
