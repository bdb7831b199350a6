//! The LocalMachine controller.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use anyhow::Context;
use hosts::{Backend, Faults, Order, State};
use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use local_provider::{LocalMachine, Status};
use serde_json::json;
use slipway_api::{
    Cluster, Machine,
    machine::{Address, with_v},
    secret,
};
use slipway_controller::{Cache, Controller, Edit, Key, Meta, Pass, Report, act, wait};

use crate::{
    World,
    reason::{Plan, Reason, faults, status, unless_paused},
};

const FINALIZER: &str = "localmachine.infrastructure.cluster.x-k8s.io";
/// How often the back end is asked about a machine: while it boots, and afterwards.
const POLL_BOOTING: Duration = Duration::from_secs(1);
const POLL_RUNNING: Duration = Duration::from_secs(60);

pub struct Machines(pub Arc<World>);

#[derive(Default)]
pub struct Memory {
    /// What the back end last said about the machine, and when.
    seen: Option<(Instant, Option<hosts::Machine>)>,
    faults: Faults,
}

pub struct Observed {
    local: Arc<LocalMachine>,
    machine: Option<Arc<Machine>>,
    cluster: Option<Arc<Cluster>>,
    host: Option<hosts::Machine>,
    /// How long that answer is good for.
    fresh_for: Duration,
    /// Those that the back end has been told of.
    faults: Faults,
}

#[derive(strum::IntoStaticStr)]
pub enum Step {
    Begin,
    CreateMachine { data_secret: String, cluster: String, machine: Arc<Machine>, faults: Faults },
    SetFaults(Faults),
    Poll,
    DeleteMachine,
}

impl Controller for Machines {
    type Object = LocalMachine;
    type Memory = Memory;
    type Observed = Observed;
    type Step = Step;
    type Reason = Reason;

    const NAME: &'static str = "LocalMachine";

    fn objects(&self) -> &Cache<LocalMachine> {
        &self.0.local_machines
    }

    fn observe(
        &self,
        pass: &mut Pass,
        local: Arc<LocalMachine>,
        Memory { seen, faults }: &Memory,
    ) -> Observed {
        let key = |name| Key::beside(&*local, name);
        let machine =
            local.owner::<Machine>().and_then(|owner| self.0.machines.get(pass, &key(&owner.name)));
        let cluster = machine
            .as_ref()
            .and_then(|machine| self.0.clusters.outline(pass, &key(&machine.spec.cluster_name)));
        let host = seen.as_ref().and_then(|(_, host)| host.clone());
        let booting = host.as_ref().is_some_and(|host| host.state == State::Booting);
        let period = if booting { POLL_BOOTING } else { POLL_RUNNING };
        let fresh_for =
            seen.as_ref().map_or(Duration::ZERO, |(at, _)| period.saturating_sub(at.elapsed()));
        Observed { local, machine, cluster, host, fresh_for, faults: *faults }
    }

    fn plan(o: &Observed) -> Plan<Step> {
        let local = &*o.local;
        unless_paused(local, o.cluster.as_deref())?;
        if local.is_deleting() {
            return if local.has_finalizer(FINALIZER) { act(Step::DeleteMachine) } else { Ok(()) };
        }
        let faults = faults(local)?;
        // A machine that has had an id is never made again: its bootstrap data would run twice.
        if local.spec.provider_id.is_some() {
            return match o.host.as_ref().map(|host| &host.state) {
                _ if o.fresh_for.is_zero() => act(Step::Poll),
                Some(_) if faults != o.faults => act(Step::SetFaults(faults)),
                Some(State::Booting | State::Running) => Ok(()),
                Some(State::Failed(cause)) => wait(Reason::MachineFailed(cause.clone())),
                None => wait(Reason::MachineGone),
            };
        }
        let machine = o.machine.as_ref().filter(|machine| local.is_owned_by(&***machine));
        let machine = machine.ok_or(Reason::WaitingForOwner("Machine"))?;
        if machine.spec.provider_id.is_some() {
            return wait(Reason::MachineGone);
        }
        let network =
            o.cluster.as_ref().and_then(|cluster| cluster.spec.infrastructure_ref.as_ref());
        let network = network.ok_or(Reason::WaitingForOwner("Cluster"))?;
        if !local.has_finalizer(FINALIZER) {
            return act(Step::Begin);
        }
        act(Step::CreateMachine {
            data_secret: machine
                .spec
                .bootstrap
                .data_secret_name
                .clone()
                .ok_or(Reason::WaitingForBootstrapData)?,
            cluster: Key::beside(local, &network.name).to_string(),
            machine: machine.clone(),
            faults,
        })
    }

    async fn act(&self, o: &Observed, step: Step, memory: &mut Memory) -> anyhow::Result<()> {
        let (objects, backend, local) = (self.objects(), &self.0.backend, &*o.local);
        let key = Key::of(local);
        match step {
            Step::Begin => objects.edit(local, &Edit::of(local).finalizer(FINALIZER)).await?,
            Step::CreateMachine { data_secret, cluster, machine, faults } => {
                let data = Api::<Secret>::namespaced(self.0.kube.clone(), &key.namespace)
                    .get(&data_secret)
                    .await?;
                let user_data = secret::text(&data, secret::VALUE)
                    .context("the bootstrap data is not text")?
                    .into();
                let hostname = if faults.other_names {
                    format!("host-{}", key.name.rsplit('-').next().unwrap_or_default())
                } else {
                    key.name.clone()
                };
                let order = Order {
                    id: key.to_string(),
                    hostname,
                    cluster,
                    control_plane: machine.is_control_plane(),
                    version: machine.spec.version.as_deref().map(with_v).unwrap_or_default(),
                    user_data,
                    faults,
                    provider_id: None,
                };
                let host = backend.create_machine(order).await?;
                objects.patch(local, json!({"spec": {"providerID": host.provider_id}})).await?;
                *memory = Memory { seen: Some((Instant::now(), Some(host))), faults };
            }
            Step::Poll => {
                memory.seen = Some((Instant::now(), backend.machine(&key.to_string()).await?))
            }
            Step::SetFaults(faults) => {
                backend.set_faults(&key.to_string(), faults).await?;
                *memory = Memory { seen: None, faults };
            }
            Step::DeleteMachine => {
                backend.delete_machine(&key.to_string()).await?;
                objects.edit(local, &Edit::of(local).without_finalizer(FINALIZER)).await?;
            }
        }
        Ok(())
    }

    fn status(Observed { local, host, .. }: &Observed, report: &Report) -> Status {
        let mut status = status(
            &local.metadata,
            local.status.as_ref(),
            local.spec.provider_id.is_some(),
            report,
        );
        if let Some(host) = host {
            status.addresses =
                vec![Address { type_: "InternalIP".into(), address: host.address.to_string() }];
        }
        status
    }

    fn timer(observed: &Observed) -> Option<Duration> {
        Some(observed.fresh_for).filter(|left| !left.is_zero())
    }

    fn trace(observed: &Observed) -> Option<&str> {
        observed.cluster.as_ref()?.trace()
    }

    fn is_routine(step: &Step) -> bool {
        matches!(step, Step::Poll)
    }
}
