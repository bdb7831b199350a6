//! The LocalCluster controller.

use std::{net::Ipv4Addr, sync::Arc};

use hosts::{Backend, LinkFaults};
use local_provider::{LocalCluster, Status};
use serde_json::json;
use slipway_api::Cluster;
use slipway_controller::{Cache, Controller, Edit, Key, Meta, Pass, Report, act, wait};

use crate::{
    World,
    reason::{Plan, Reason, faults, status, unless_paused},
};

const FINALIZER: &str = "localcluster.infrastructure.cluster.x-k8s.io";

pub struct Networks(pub Arc<World>);

pub struct Observed {
    local: Arc<LocalCluster>,
    cluster: Option<Arc<Cluster>>,
    /// The faults that the back end has been told of.
    told: LinkFaults,
}

#[derive(strum::IntoStaticStr)]
pub enum Step {
    Begin,
    CreateNetwork,
    SetFaults(LinkFaults),
    DeleteNetwork,
}

impl Controller for Networks {
    type Object = LocalCluster;
    type Memory = LinkFaults;
    type Observed = Observed;
    type Step = Step;
    type Reason = Reason;

    const NAME: &'static str = "LocalCluster";

    fn objects(&self) -> &Cache<LocalCluster> {
        &self.0.local_clusters
    }

    fn observe(&self, pass: &mut Pass, local: Arc<LocalCluster>, faults: &LinkFaults) -> Observed {
        let owner = local.owner::<Cluster>().map(|owner| Key::beside(&*local, &owner.name));
        Observed {
            cluster: owner.and_then(|key| self.0.clusters.get(pass, &key)),
            local,
            told: *faults,
        }
    }

    fn plan(Observed { local, cluster, told }: &Observed) -> Plan<Step> {
        unless_paused(&**local, cluster.as_deref())?;
        match (local.is_deleting(), local.has_finalizer(FINALIZER)) {
            (true, true) => act(Step::DeleteNetwork),
            (true, false) => Ok(()),
            _ if cluster.is_none() => wait(Reason::WaitingForOwner("Cluster")),
            (false, false) => act(Step::Begin),
            _ if local.spec.control_plane_endpoint.is_none() => act(Step::CreateNetwork),
            _ => match faults(&**local)? {
                wanted if wanted != *told => act(Step::SetFaults(wanted)),
                _ => Ok(()),
            },
        }
    }

    async fn act(
        &self,
        Observed { local, .. }: &Observed,
        step: Step,
        told: &mut LinkFaults,
    ) -> anyhow::Result<()> {
        let (objects, id, local) = (self.objects(), Key::of(&**local).to_string(), &**local);
        match step {
            Step::Begin => objects.edit(local, &Edit::of(local).finalizer(FINALIZER)).await?,
            Step::CreateNetwork => {
                let port = self.0.backend.create_network(&id).await?;
                let host = match &self.0.manager {
                    Some(manager) => self.0.backend.share_network(&id, manager).await?,
                    None => Ipv4Addr::LOCALHOST,
                };
                let endpoint = json!({"host": host, "port": port});
                objects.patch(local, json!({"spec": {"controlPlaneEndpoint": endpoint}})).await?;
            }
            Step::SetFaults(faults) => {
                self.0.backend.set_link_faults(&id, faults).await?;
                *told = faults;
            }
            Step::DeleteNetwork => {
                self.0.backend.delete_network(&id).await?;
                objects.edit(local, &Edit::of(local).without_finalizer(FINALIZER)).await?;
            }
        }
        Ok(())
    }

    fn status(Observed { local, .. }: &Observed, report: &Report) -> Status {
        let is_there = local.spec.control_plane_endpoint.is_some();
        Status {
            failure_domains: local.spec.failure_domains.clone(),
            ..status(&local.metadata, local.status.as_ref(), is_there, report)
        }
    }

    fn trace(observed: &Observed) -> Option<&str> {
        observed.cluster.as_ref()?.trace()
    }
}
