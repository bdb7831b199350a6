//! Creates Machines under reserved names, each with its infrastructure and bootstrap objects.
//!
//! The Machine comes first and owns the others from their birth, so none of them can be orphaned.

use std::{collections::BTreeMap, sync::Arc};

use futures::future::try_join_all;
use kube::{Resource, api::ObjectMeta};
use serde_json::{Value, json};
use slipway_api::{
    Machine,
    contract::Reference,
    machine::with_v,
    names::{annotation, finalizer},
    replicas::TemplateMeta,
    workers::MachineTemplate,
};
use slipway_apiserver::is_conflict;
use slipway_controller::{Key, Meta, Pass};

use crate::{
    inheritance::{FROM_PARENT, Inheritance},
    providers::Template,
    stages::Typed,
    world::World,
};

/// What a parent's Machines are made from.
#[derive(Debug)]
pub struct Blueprint {
    pub manager: &'static str,
    /// Its references name templates.
    pub template: MachineTemplate,
    /// For the Machine alone, and only at its birth.
    pub annotations: BTreeMap<String, String>,
    /// The bootstrap object's spec, if the parent has that instead of a template.
    pub bootstrap: Option<Value>,
}

pub fn new_machine_id() -> String {
    format!("{:032x}", rand::random::<u128>())
}

/// May be repeated: what exists is left as it is.
pub async fn create(
    world: &World,
    parent: &impl Typed,
    blueprint: &Blueprint,
    names: &[String],
) -> anyhow::Result<()> {
    let read = async |reference: &Reference| {
        let cache = world.providers.observed(reference)?;
        world.providers.read_template(parent, reference, &cache.kind().version).await
    };
    let infrastructure = &blueprint.template.spec.infrastructure_ref;
    let mut templates = vec![(infrastructure, read(infrastructure).await?)];
    match (&blueprint.template.spec.bootstrap.config_ref, &blueprint.bootstrap) {
        (Some(kind), Some(spec)) => {
            templates.push((kind, Template { spec: spec.clone(), ..Template::default() }))
        }
        (Some(template), None) => templates.push((template, read(template).await?)),
        (None, _) => {}
    }
    try_join_all(names.iter().map(|name| create_one(world, parent, blueprint, &templates, name)))
        .await?;
    Ok(())
}

async fn create_one(
    world: &World,
    parent: &impl Typed,
    blueprint: &Blueprint,
    templates: &[(&Reference, Template)],
    name: &str,
) -> anyhow::Result<()> {
    let key = Key::beside(parent, name);
    let mut metadata = child(parent, name, &TemplateMeta::default(), blueprint);
    metadata.finalizers = Some(vec![finalizer::MACHINE.into()]);
    let annotations = metadata.annotations.get_or_insert_default();
    annotations.extend(blueprint.annotations.clone());
    annotations.insert(annotation::MACHINE_ID.into(), new_machine_id());
    let mut spec = blueprint.template.spec.clone();
    spec.version = spec.version.as_deref().map(with_v);
    spec.infrastructure_ref = spec.infrastructure_ref.instance(name);
    spec.bootstrap.config_ref = spec.bootstrap.config_ref.map(|template| template.instance(name));
    unless_there(world.machines.apply_new(blueprint.manager, metadata, json!(spec)).await)?;

    let machine = match world.machines.get(&mut Pass::default(), &key) {
        Some(machine) => Machine::clone(&machine),
        None => world.machines.api(&key.namespace).get(name).await?,
    };
    // A Machine that has had a host never gets another: its bootstrap data would run twice.
    if !machine.is_owned_by(parent) || machine.is_deleting() || machine.spec.provider_id.is_some() {
        return Ok(());
    }
    for (reference, template) in templates {
        let cache = world.providers.observed(&reference.instance(name))?;
        let metadata = child(&machine, name, &template.metadata, blueprint);
        unless_there(cache.apply_new(blueprint.manager, metadata, template.spec.clone()).await)?;
    }
    Ok(())
}

fn child(
    owner: &impl Typed,
    name: &str,
    template: &TemplateMeta,
    blueprint: &Blueprint,
) -> ObjectMeta {
    let TemplateMeta { mut labels, mut annotations } = template.clone();
    let inherited = blueprint.template.metadata.clone().unwrap_or_default();
    let Inheritance { metadata: inherited, .. } = Inheritance::new(inherited, FROM_PARENT);
    labels.extend(inherited.labels);
    annotations.extend(inherited.annotations);
    ObjectMeta {
        labels: Some(labels),
        annotations: Some(annotations),
        ..controlled_by(owner, name)
    }
}

/// The metadata of a new object that `owner` controls.
pub fn controlled_by(owner: &impl Resource<DynamicType = ()>, name: &str) -> ObjectMeta {
    ObjectMeta {
        namespace: owner.meta().namespace.clone(),
        name: Some(name.into()),
        owner_references: Some(owner.controller_owner_ref(&()).into_iter().collect()),
        ..ObjectMeta::default()
    }
}

/// For the creation of something that an earlier attempt may have created.
pub fn unless_there(created: kube::Result<()>) -> kube::Result<()> {
    created.or_else(|error| if is_conflict(&error) { Ok(()) } else { Err(error) })
}

/// A Machine that has not started and lacks one of its objects. Outside a reservation, its creation
/// was given up, or landed late, after an earlier copy had been made and deleted. Nothing would
/// ever complete it.
#[derive(Clone, Debug)]
pub struct Husk {
    pub machine: Arc<Machine>,
    pub lacks: Reference,
}

pub fn find_husk(world: &World, pass: &mut Pass, machines: &[Arc<Machine>]) -> Option<Husk> {
    let mut unstarted =
        machines.iter().filter(|machine| !machine.is_bootstrapped() && !machine.is_deleting());
    unstarted.find_map(|machine| {
        let mut parts = machine.spec.references();
        let lacks = parts
            .find(|it| matches!(world.providers.get(pass, &**machine, it).lookup, Ok(None)))?;
        Some(Husk { machine: machine.clone(), lacks: lacks.clone() })
    })
}

pub async fn discard_husk(world: &World, Husk { machine, lacks }: &Husk) -> anyhow::Result<()> {
    world.providers.confirm_gone(&**machine, lacks, |_| true).await?;
    Ok(world.machines.delete(machine).await?)
}
