//! Lets go of a Secret once nothing needs it to delete cloud resources.

use std::sync::Arc;

use anyhow::ensure;
use kube::{Resource, ResourceExt, api::ListParams};
use slipway_api::{
    names::{annotation, finalizer},
    openstack::{Identity, OpenStackCluster, OpenStackMachine},
};
use slipway_controller::{Cache, Controller, Edit, Key, Meta, Pass, Plan, Report, act};

use crate::{
    reason::Reason,
    secret::CloudSecret,
    world::{World, shard},
};

pub struct Keeper(pub Arc<World>);

pub struct Observed {
    secret: Arc<CloudSecret>,
    is_needed: bool,
}

#[derive(strum::IntoStaticStr)]
pub enum Step {
    Release(Edit),
}

fn names(identity: Option<&Identity>, user: &impl Resource, secret: &CloudSecret) -> bool {
    identity.is_some_and(|it| it.name == secret.name_any())
        && user.namespace() == secret.namespace()
}

fn has_resources(user: &impl Resource) -> bool {
    let finalizers = [finalizer::OPENSTACK_CLUSTER, finalizer::OPENSTACK_MACHINE];
    finalizers.iter().any(|it| user.has_finalizer(it))
        || user.annotation(annotation::OPENSTACK).is_some()
}

impl Keeper {
    /// Whoever may ask for the Secret to be held must count. A Cluster's pause may be the start of
    /// a move, but a Secret that is being deleted is not being moved.
    fn counts(&self, pass: &mut Pass, user: &impl Resource, secret: &CloudSecret) -> bool {
        match self.0.cluster_of(pass, user).filter(|_| !secret.is_deleting()) {
            Some(cluster) => cluster.spec.paused != Some(true),
            None => has_resources(user),
        }
    }
}

impl Controller for Keeper {
    type Object = CloudSecret;
    type Memory = ();
    type Observed = Observed;
    type Step = Step;
    type Reason = Reason;

    const NAME: &'static str = "Secret";

    fn objects(&self) -> &Cache<CloudSecret> {
        &self.0.secrets.held
    }

    fn shard(secret: &CloudSecret) -> u8 {
        shard(secret)
    }

    fn observe(&self, pass: &mut Pass, secret: Arc<CloudSecret>, (): &()) -> Observed {
        let World { sites, hosts, templates, .. } = &*self.0;
        let is_needed = sites
            .group(pass, &Key::of(&*secret))
            .iter()
            .any(|it| self.counts(pass, &**it, &secret))
            || hosts.all(pass).iter().any(|it| {
                names(it.spec.identity_ref.as_ref(), &**it, &secret)
                    && self.counts(pass, &**it, &secret)
            })
            || templates
                .group(pass, &Key::of(&*secret))
                .iter()
                .any(|it| self.counts(pass, &**it, &secret));
        Observed { secret, is_needed }
    }

    fn plan(Observed { secret, is_needed }: &Observed) -> Plan<Step, Reason> {
        secret.release().filter(|_| !is_needed).map_or(Ok(()), |edit| act(Step::Release(edit)))
    }

    async fn act(
        &self,
        o: &Observed,
        Step::Release(edit): Step,
        (): &mut (),
    ) -> anyhow::Result<()> {
        let (secret, all) = (&*o.secret, ListParams::default());
        if secret.is_deleting() {
            let namespace = secret.namespace().unwrap_or_default();
            let by_site = |it: &OpenStackCluster| {
                names(Some(&it.spec.identity_ref), it, secret) && has_resources(it)
            };
            let by_host = |it: &OpenStackMachine| {
                names(it.spec.identity_ref.as_ref(), it, secret) && has_resources(it)
            };
            let is_needed = self.0.sites.api(&namespace).list(&all).await?.iter().any(by_site)
                || self.0.hosts.api(&namespace).list(&all).await?.iter().any(by_host);
            ensure!(!is_needed, "it has a user that the cache does not show yet");
        }
        Ok(self.objects().edit(secret, &edit).await?)
    }

    fn status(_: &Observed, _: &Report) {}

    fn trace(_: &Observed) -> Option<&str> {
        None
    }
}
