//! The MachineHealthCheck controller: marks unhealthy Machines. It is their owners that act.

mod external;
mod plan;
mod verdict;

use std::{collections::HashMap, sync::Arc, time::Duration};

use anyhow::Context;
use jiff::Timestamp;
use kube::ResourceExt;
use slipway_api::{
    Cluster, Machine, MachineHealthCheck, conditions::Condition, contract::ProviderObject,
    health::MachineHealthCheckStatus,
};
use slipway_controller::{Cache, Controller, Event, Key, Meta, Next, Pass, Report, selects};

use self::{
    plan::Step,
    verdict::{Verdict, judge},
};
use crate::{
    deadline, events,
    reason::Reason,
    stages::Plan,
    world::{self, World},
};

pub struct HealthChecks(pub Arc<World>);

pub struct Observed {
    check: Arc<MachineHealthCheck>,
    cluster: Option<Arc<Cluster>>,
    targets: Vec<(Arc<Machine>, Verdict)>,
    /// The external requests that there are, by the name of their Machine.
    requests: Option<Result<HashMap<String, Arc<ProviderObject>>, Reason>>,
    /// The cluster's other checks.
    others: Vec<Arc<MachineHealthCheck>>,
    now: Timestamp,
}

impl Controller for HealthChecks {
    type Object = MachineHealthCheck;
    type Memory = ();
    type Observed = Observed;
    type Step = Step;
    type Reason = Reason;

    const NAME: &'static str = "MachineHealthCheck";

    fn objects(&self) -> &Cache<MachineHealthCheck> {
        &self.0.health_checks
    }

    fn shard(object: &MachineHealthCheck) -> u8 {
        world::shard(object, Some(&object.spec.cluster_name))
    }

    fn observe(&self, pass: &mut Pass, check: Arc<MachineHealthCheck>, (): &()) -> Observed {
        let (world, spec) = (&self.0, &check.spec);
        let cluster = world.cluster(pass, &*check, &spec.cluster_name);
        let mut targets = Vec::new();
        if let Some(cluster) = cluster.as_deref().filter(|cluster| !cluster.is_deleting()) {
            let checks = spec.checks.clone().unwrap_or_default();
            let mut machines = world.machines.group(pass, &Key::of(cluster));
            let selects = selects(&spec.selector);
            machines
                .retain(|machine| selects(machine.labels()) && !machine.is_exempt_from_checks());
            let has_host = machines.iter().any(|machine| machine.spec.provider_id.is_some());
            let workload = (has_host || cluster.control_plane_initialized())
                .then(|| world.workloads.get(pass, cluster));
            for machine in machines {
                let node = match (&workload, &machine.spec.provider_id) {
                    (Some(Err(unseen)), _) => Some(Err(unseen.clone())),
                    (Some(Ok(workload)), Some(id)) => Some(workload.node(pass, id)),
                    _ => None,
                };
                let verdict = if machine.is_deleting() {
                    Verdict::Open
                } else {
                    judge(&checks, cluster, &machine, node)
                };
                targets.push((machine, verdict));
            }
        }
        let mut others = world.health_checks.group(pass, &Key::beside(&*check, &spec.cluster_name));
        others.retain(|other| other.name_any() != check.name_any());
        let requests = check.request_template().map(|template| {
            let cache = external::requests(world, pass, template)?;
            let request = |(machine, _): &(Arc<Machine>, _)| {
                let request =
                    cache.get(pass, &Key::of(&**machine)).filter(|it| it.is_owned_by(&**machine));
                Some((machine.name_any(), request?))
            };
            Ok(targets.iter().filter_map(request).collect())
        });
        Observed { check, cluster, targets, requests, others, now: Timestamp::now() }
    }

    fn plan(observed: &Observed) -> Plan<Step> {
        plan::plan(observed)
    }

    async fn act(&self, o: &Observed, step: Step, (): &mut ()) -> anyhow::Result<()> {
        let template = || o.check.request_template().context("it has no template");
        match step {
            Step::Begin(edit) => self.0.health_checks.edit(&o.check, &edit).await?,
            Step::Mark(marks) => self.0.mark(&marks).await?,
            Step::Condemn(_) => {
                // An API server that has lost its etcd serves a watch that never changes again.
                self.0
                    .workloads
                    .refresh_nodes(o.cluster.as_deref().context("it has no Cluster")?)
                    .await;
                let again = self.observe(&mut Pass::default(), o.check.clone(), &());
                if let Err(Next::Act(Step::Condemn(marks))) = plan::plan(&again) {
                    self.0.mark(&marks).await?;
                }
            }
            Step::Request(machines) => external::request(&self.0, template()?, &machines).await?,
            Step::Withdraw(requests) => {
                let cache = external::requests(&self.0, &mut Pass::default(), template()?)?;
                cache.delete_all(&requests).await?;
            }
        }
        Ok(())
    }

    fn status(o: &Observed, report: &Report) -> MachineHealthCheckStatus {
        let mut conditions = o.check.status.clone().unwrap_or_default().conditions;
        let brake = Condition::unless("RemediationAllowed", o.brake());
        report.record(&o.check.metadata, &mut conditions, [brake]);
        let (checked, healthy) = (o.targets.len(), o.healthy());
        MachineHealthCheckStatus {
            conditions,
            expected_machines: checked.try_into().ok(),
            current_healthy: healthy.try_into().ok(),
            remediations_allowed: o
                .allowed()
                .end()
                .saturating_sub(checked - healthy)
                .try_into()
                .ok(),
            targets: o.targets.iter().map(|(machine, _)| machine.name_any()).collect(),
            observed_generation: o.check.metadata.generation,
        }
    }

    fn timer(observed: &Observed) -> Option<Duration> {
        let deadline = |(_, verdict): &(_, Verdict)| match verdict {
            Verdict::Failing(at, _) => Some(*at),
            _ => None,
        };
        deadline::next(observed.now, observed.targets.iter().filter_map(deadline))
    }

    fn trace(observed: &Observed) -> Option<&str> {
        observed.cluster.as_ref()?.trace()
    }

    fn event(step: &plan::Step) -> Option<Event> {
        let plan::Step::Condemn(marks) = step else { return None };
        Some(events::unhealthy(marks))
    }

    fn is_alarming(reason: &Reason) -> bool {
        reason.is_alarming()
    }
}
