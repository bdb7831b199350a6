//! The Secrets with credentials, and the logins that they lead to.
//!
//! They carry no label of their own. One that is needed gets ours, by which it is then watched,
//! and a finalizer. The [keeper](crate::keeper) takes both off again.

use std::{collections::BTreeMap, sync::Arc};

use aws_lc_rs::digest::{Context, SHA256};
use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::{Resource, api::ObjectMeta, core::object::HasStatus};
use serde::Deserialize;
use slipway_api::{
    names::{annotation, finalizer, label},
    openstack::{Identity, IdentityType},
};
use slipway_controller::{Cache, Edit, Key, Meta, Options, Pass, Shared};

use crate::{
    api::{Credentials, Login},
    reason::Reason,
};

const CLOUDS: &str = "clouds.yaml";
const AUTHORITIES: &str = "cacert";

/// Equal for credentials that can share a login.
pub type Fingerprint = (Arc<[u8]>, String, Option<String>);

#[derive(Clone, Debug, Deserialize, Resource)]
#[resource(inherit = Secret)]
pub struct CloudSecret {
    metadata: ObjectMeta,
    #[serde(default)]
    data: BTreeMap<String, ByteString>,
    #[serde(skip)]
    digest: Arc<[u8]>,
    #[serde(skip)]
    status: Option<()>,
}

pub enum Access {
    Granted { login: Arc<Login>, fingerprint: Fingerprint, is_leaving: bool },
    Unheld(Key),
    Denied(Reason),
}

pub struct Secrets {
    pub held: Cache<CloudSecret>,
    logins: Shared<Fingerprint, Result<Arc<Login>, String>>,
}

impl CloudSecret {
    pub fn options() -> Options<Self> {
        let slim = |secret: &mut Self| {
            let mut digest = Context::new(&SHA256);
            for key in [CLOUDS, AUTHORITIES] {
                digest.update(&secret.value(key).len().to_be_bytes());
                digest.update(secret.value(key));
            }
            secret.digest = digest.finish().as_ref().into();
        };
        Options { labels: Some(label::CREDENTIALS), slim, ..Options::default() }
    }

    fn value(&self, key: &str) -> &[u8] {
        self.data.get(key).map_or(&[], |value| &value.0)
    }

    /// `clusterctl move` would copy the finalizer. It pauses the Cluster first, which ends the
    /// hold, and the annotation makes it wait for that.
    fn hold(&self) -> Option<Edit> {
        let edit = Edit::of(self).label(label::CREDENTIALS, "");
        match self.is_deleting() {
            true => edit.needed(),
            false => edit
                .finalizer(finalizer::CREDENTIALS)
                .annotation(annotation::BLOCK_MOVE, "")
                .needed(),
        }
    }

    pub fn release(&self) -> Option<Edit> {
        let edit = Edit::of(self).without_finalizer(finalizer::CREDENTIALS);
        match self.is_deleting() {
            true => edit.needed(),
            false => edit
                .without_label(label::CREDENTIALS)
                .without_annotation(annotation::BLOCK_MOVE)
                .needed(),
        }
    }
}

impl HasStatus for CloudSecret {
    type Status = ();

    fn status(&self) -> Option<&()> {
        self.status.as_ref()
    }

    fn status_mut(&mut self) -> &mut Option<()> {
        &mut self.status
    }
}

impl Secrets {
    pub fn new(held: Cache<CloudSecret>) -> Self {
        Self { held, logins: Shared::default() }
    }

    pub fn access(&self, pass: &mut Pass, user: &impl Resource, identity: &Identity) -> Access {
        let Identity { type_, name, cloud_name, region } = identity;
        if *type_ == Some(IdentityType::ClusterIdentity) {
            return Access::Denied(Reason::Unsupported("the identity type ClusterIdentity"));
        }
        let key = Key::beside(user, name);
        let Some(secret) = self.held.get(pass, &key).filter(|it| it.hold().is_none()) else {
            return Access::Unheld(key);
        };
        let fingerprint = (secret.digest.clone(), cloud_name.clone(), region.clone());
        let open = || {
            secret.data.get(CLOUDS).ok_or("there is no such key")?;
            let (yaml, authorities) = (secret.value(CLOUDS), secret.value(AUTHORITIES));
            Ok(Login::new(Credentials::read(yaml, authorities, cloud_name, region.as_deref())?)
                .into())
        };
        match &*self.logins.get(pass, fingerprint.clone(), open) {
            Ok(login) => Access::Granted {
                login: login.clone(),
                fingerprint,
                is_leaving: secret.is_deleting(),
            },
            Err(cause) => {
                Access::Denied(Reason::Invalid(format!("{CLOUDS} in Secret {name}: {cause}")))
            }
        }
    }

    pub async fn hold(&self, key: &Key) -> anyhow::Result<()> {
        let secret = self.held.api(&key.namespace).get_opt(&key.name).await?;
        let secret = secret.ok_or_else(|| Reason::Missing(format!("Secret {}", key.name)))?;
        // Even an empty patch brings it into the cache.
        let patch = secret.hold().map_or_else(|| serde_json::json!({}), |edit| edit.patch());
        Ok(self.held.patch(&secret, patch).await?)
    }
}

impl Access {
    pub fn login(&self) -> Option<&Arc<Login>> {
        if let Self::Granted { login, .. } = self { Some(login) } else { None }
    }

    pub fn fingerprint(&self) -> Option<Fingerprint> {
        if let Self::Granted { fingerprint, .. } = self { Some(fingerprint.clone()) } else { None }
    }
}
