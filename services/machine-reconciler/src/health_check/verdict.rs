//! Whether one Machine is healthy.

use std::sync::Arc;

use jiff::Timestamp;
use slipway_api::{
    Cluster, Machine,
    conditions::{CONNECTION_DOWN, Conditions, Truth},
    health::{Checks, Symptom},
    names::annotation,
};
use slipway_controller::Meta;

use crate::{deadline::after, reason::Reason, workloads::Node};

const DEFAULT_STARTUP_SECONDS: i32 = 600;

#[derive(Debug, PartialEq)]
pub enum Verdict {
    Healthy,
    /// Unhealthy from then on, for this reason, unless something changes.
    Failing(Timestamp, String),
    /// Nothing can be said, as when the cluster cannot be seen.
    Open,
}

/// `node` is none until the Machine has a host, unless the cluster cannot be seen.
pub fn judge(
    checks: &Checks,
    cluster: &Cluster,
    machine: &Machine,
    node: Option<Result<Arc<Node>, Reason>>,
) -> Verdict {
    if machine.annotation(annotation::REMEDIATE_MACHINE).is_some() {
        return Verdict::Failing(Timestamp::MIN, "it is marked for remediation".into());
    }
    let is_founding = !cluster.control_plane_initialized();
    if !cluster.infrastructure_provisioned() || (is_founding && !machine.is_control_plane()) {
        return Verdict::Open;
    }
    let node = match node {
        Some(Ok(node)) => node,
        Some(Err(Reason::WaitingForNode(_))) if machine.node_name().is_some() => {
            return Verdict::Failing(Timestamp::MIN, "its Node has been deleted".into());
        }
        None | Some(Err(Reason::WaitingForNode(_))) => return starting(checks, cluster, machine),
        // There is no API server to see before the first Machine has made one.
        Some(Err(_)) if is_founding && machine.node_name().is_none() => {
            return starting(checks, cluster, machine);
        }
        Some(Err(_)) => return Verdict::Open,
    };
    let failing = |whose, symptom: &Symptom, status: Truth, since: Option<Timestamp>| {
        let text = format!("{whose} condition {} is {status:?}", symptom.type_);
        Some((after(since.filter(|_| status == symptom.status)?, symptom.timeout_seconds), text))
    };
    let of_node = checks.unhealthy_node_conditions.iter().filter_map(|symptom| {
        let condition = node.status.condition(&symptom.type_)?;
        failing("its Node's", symptom, condition.status, condition.last_transition_time)
    });
    let of_machine = checks.unhealthy_machine_conditions.iter().filter_map(|symptom| {
        // The cluster is in sight again, and the Machine's status is about to show that.
        let condition =
            machine.condition(&symptom.type_).filter(|it| it.reason != CONNECTION_DOWN)?;
        failing(
            "its",
            symptom,
            condition.status,
            condition.last_transition_time.as_ref().map(|it| it.0),
        )
    });
    of_node.chain(of_machine).min().map_or(Verdict::Healthy, |(at, why)| Verdict::Failing(at, why))
}

/// The time counts from the last thing that the Machine had to wait for.
fn starting(checks: &Checks, cluster: &Cluster, machine: &Machine) -> Verdict {
    let since = |conditions: Option<&Conditions>, type_| {
        let condition = conditions?.get(type_).filter(|it| it.status == Truth::True)?;
        Some(condition.last_transition_time.as_ref()?.0)
    };
    let (its, own) = (
        cluster.status.as_ref().map(|it| &it.conditions),
        machine.status.as_ref().map(|it| &it.conditions),
    );
    let milestones = [
        since(its, "InfrastructureReady"),
        since(its, "ControlPlaneInitialized"),
        since(own, "InfrastructureReady"),
    ];
    let start = milestones.into_iter().flatten().fold(machine.created(), Timestamp::max);
    match checks.node_startup_timeout_seconds.unwrap_or(DEFAULT_STARTUP_SECONDS) {
        0 => Verdict::Open,
        seconds => {
            Verdict::Failing(after(start, seconds), format!("it has had no Node for {seconds}s"))
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::fixtures::*;

    #[test]
    fn losing_sight_of_the_cluster_is_no_symptom() {
        let verdict = |initialized, machine: Arc<Machine>, cause| {
            judge(&Checks::default(), &cluster(initialized), &machine, Some(Err(cause)))
        };
        let (unseen, absent) =
            (Reason::WorkloadUnreachable("silence".into()), Reason::WaitingForNode("id".into()));
        let joined = || object("m", json!({"status": {"nodeRef": {"name": "n"}}}));
        assert_eq!(verdict(true, joined(), unseen.clone()), Verdict::Open);
        assert_eq!(verdict(true, object("m", json!({})), unseen.clone()), Verdict::Open);
        assert!(
            matches!(verdict(true, joined(), absent), Verdict::Failing(at, _) if at == Timestamp::MIN)
        );
        assert_eq!(verdict(false, object("m", json!({})), unseen.clone()), Verdict::Open);
        assert!(matches!(
            verdict(false, control_plane_machine("m", json!({})), unseen),
            Verdict::Failing(..)
        ));
    }
}
