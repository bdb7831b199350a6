//! When each Machine's certificates expire, so that it can be replaced before that.

use std::sync::Arc;

use anyhow::Context;
use jiff::Timestamp;
use slipway_api::{Cluster, KubeadmConfig, KubeadmControlPlane, names::annotation};
use slipway_controller::{Edit, Pass};

use super::{Member, Observed, plan::Step};
use crate::{
    deadline::after,
    stages::{Plan, batch},
    world::World,
};

const DAY: i32 = 24 * 3600;
const DEFAULT_PORT: i32 = 6443;

pub fn replace_at(owner: &KubeadmControlPlane, member: &Member) -> Option<Timestamp> {
    let days = owner.spec.rollout.as_ref()?.before.as_ref()?.certificates_expiry_days?;
    Some(after(member.certificates_expiry()?, days.saturating_mul(-DAY)))
}

/// Each Machine is asked once.
pub fn plan(o: &Observed) -> Plan<Step> {
    let unknown = o.members.iter().filter(|it| it.certificates_expiry().is_none());
    let target = |it: &Member| Some((it.machine.node_name()?.into(), it.config.clone()?));
    batch(unknown.filter_map(target), Step::ReadCertificates)
}

pub async fn read(
    world: &World,
    cluster: &Cluster,
    node: &str,
    config: &Arc<KubeadmConfig>,
) -> anyhow::Result<()> {
    let (init, join) =
        (config.spec.init_configuration.as_ref(), config.spec.join_configuration.as_ref());
    let endpoint = (join.and_then(|it| it.control_plane.as_ref()?.local_api_endpoint.as_ref()))
        .or(init.and_then(|it| it.local_api_endpoint.as_ref()));
    let port = (endpoint.and_then(|it| it.bind_port))
        .or(cluster.spec.cluster_network.as_ref().and_then(|it| it.api_server_port))
        .unwrap_or(DEFAULT_PORT);
    let (_, access) = world.workloads.access(&mut Pass::default(), cluster)?;
    let expiry =
        slipway_workload::serving_certificate_expiry(&access, node, port.try_into()?).await;
    let expiry = expiry.with_context(|| format!("the API server on Node {node}"))?;
    let edit = Edit::of(&**config).annotation(annotation::CERTIFICATES_EXPIRY, &expiry.to_string());
    Ok(world.configs.edit(config, &edit).await?)
}
