//! Requests to another controller, which repairs Machines in place of their owners.

use std::sync::Arc;

use kube::{Resource, ResourceExt, api::ObjectMeta};
use slipway_api::{
    Machine,
    contract::ProviderObject,
    health::RequestTemplate,
    names::{label, manager},
};
use slipway_controller::{Cache, Pass, try_all};

use crate::{factory::unless_there, reason::Reason, world::World};

pub fn requests(
    world: &World,
    pass: &mut Pass,
    template: &RequestTemplate,
) -> Result<Cache<ProviderObject>, Reason> {
    world.providers.cache_at(pass, &template.reference().instance(""), template.version())
}

/// A request has its Machine's name, and goes with it.
pub async fn request(
    world: &World,
    template: &RequestTemplate,
    machines: &[Arc<Machine>],
) -> anyhow::Result<()> {
    let requests = requests(world, &mut Pass::default(), template)?;
    let (reference, version) = (template.reference(), template.version());
    let template = world.providers.read_template(&*machines[0], &reference, version).await?;
    let create = |machine: &Arc<Machine>| {
        let mut labels = template.metadata.labels.clone();
        labels.insert(label::CLUSTER_NAME.into(), machine.spec.cluster_name.clone());
        let metadata = ObjectMeta {
            namespace: machine.namespace(),
            name: Some(machine.name_any()),
            labels: Some(labels),
            annotations: Some(template.metadata.annotations.clone()),
            owner_references: Some(machine.owner_ref(&()).into_iter().collect()),
            ..ObjectMeta::default()
        };
        requests.apply_new(manager::PATCH, metadata, template.spec.clone())
    };
    Ok(unless_there(try_all(machines.iter().map(create).collect()).await)?)
}
