use std::sync::Arc;

use k8s_openapi::api::core::v1::Secret;
use kube::ResourceExt;
use slipway_api::{Cluster, Machine, names::annotation};
use slipway_controller::{Meta, act, wait};

use super::Observed;
use crate::{
    reason::Reason,
    stages::{Plan, Typed, existing, infrastructure, unless_deleting, unless_paused},
};

#[derive(Debug, strum::IntoStaticStr)]
pub enum Step {
    OwnData(Vec<Arc<Secret>>),
    /// For a Cluster without a control-plane object, and only if the lock is granted.
    GenerateKeys,
    /// Writes init data if the lock is granted.
    AttemptInit,
    RecordDiscovery {
        endpoint: String,
    },
    RenewToken,
    WriteJoinData,
}

pub fn plan(o: &Observed) -> Plan<Step> {
    unless_paused(&*o.config, o.cluster.as_deref())?;
    let machine = o.machine.as_deref().ok_or(Reason::WaitingForOwner("Machine"))?;
    let cluster = existing(o.cluster.as_deref(), &machine.spec.cluster_name)?;
    if o.data_secret_name().is_some() {
        let is_orphan = |data: &Arc<Secret>| {
            let is_in_use = machine.spec.bootstrap.data_secret_name == data.metadata.name;
            let id = data.annotation(annotation::MACHINE_ID);
            data.owner_references().is_empty()
                && id.map_or(is_in_use, |id| Some(id) == machine.id())
        };
        if let Some(data) = o.data.clone().filter(is_orphan).filter(|_| !o.config.is_deleting()) {
            return act(Step::OwnData(vec![data]));
        }
        return if o.awaits_node() && !cluster.is_deleting() {
            keep_token_alive(o)
        } else {
            Ok(())
        };
    }
    if let Some(secret) = &o.data {
        return wait(Reason::NotOurs { object: secret.title(), owner: "another Machine".into() });
    }
    unless_deleting(cluster)?;
    if machine.is_deleting() || machine.id().is_none() {
        return wait(Reason::WaitingForOwner("live Machine"));
    }
    let endpoint = infrastructure(cluster)?;
    slipway_kubeadm::check_version(machine.spec.version.as_deref().unwrap_or_default())
        .map_err(|version| Reason::Invalid(version.to_string()))?;

    if !cluster.control_plane_initialized() {
        return found(o, cluster, machine);
    }
    keys(o, cluster)?;
    if !has_discovery(o) {
        return act(Step::RecordDiscovery { endpoint });
    }
    keep_token_alive(o)?;
    act(Step::WriteJoinData)
}

/// Every control-plane Machine asks for the lock. The others join once the winner has initialized.
fn found(o: &Observed, cluster: &Cluster, machine: &Machine) -> Plan<Step> {
    if !machine.is_control_plane() {
        return wait(Reason::WaitingForControlPlane);
    }
    if let Some(state) = &o.lock_refused {
        return wait(Reason::WaitingForInitLock(state.clone()));
    }
    if cluster.spec.control_plane_ref.is_none() && !o.keys.to_generate(&o.config.spec)?.is_empty() {
        return act(Step::GenerateKeys);
    }
    keys(o, cluster)?;
    act(Step::AttemptInit)
}

fn keep_token_alive(o: &Observed) -> Plan<Step> {
    let is_handed_out = o.config.token_discovery().is_some() && o.data_secret_name().is_some();
    let is_initialized = o.cluster.as_ref().is_some_and(|it| it.control_plane_initialized());
    match (o.config.annotation(annotation::GENERATED_TOKEN), o.unreachable.clone()) {
        _ if !o.token_fresh_for.is_zero() => Ok(()),
        (Some(_), unreachable) => unreachable.map_or(act(Step::RenewToken), wait),
        // It is the user's own, or else Cluster API's, which it has left to us.
        (None, None) if is_initialized && is_handed_out => act(Step::RenewToken),
        (None, _) => Ok(()),
    }
}

fn keys(o: &Observed, cluster: &Cluster) -> Result<(), Reason> {
    o.keys.belong_to(cluster)?;
    o.keys.missing().next().map_or(Ok(()), |purpose| Err(Reason::Missing(o.keys.title(purpose))))
}

fn has_discovery(o: &Observed) -> bool {
    let by_file = o.config.spec.discovery().is_some_and(|discovery| discovery.file.is_some());
    by_file
        || o.config.token_discovery().is_some_and(|discovery| {
            discovery.token.is_some()
                && discovery.api_server_endpoint.is_some()
                && (!discovery.ca_cert_hashes.is_empty()
                    || discovery.unsafe_skip_ca_verification == Some(true))
        })
}

impl Observed {
    pub(super) fn awaits_node(&self) -> bool {
        self.machine
            .as_ref()
            .is_some_and(|machine| machine.node_name().is_none() && !machine.is_deleting())
    }

    /// Data that a Machine has been given is never written again, even if its Secret is lost.
    pub(super) fn data_secret_name(&self) -> Option<String> {
        let machine = self.machine.as_ref()?;
        let secret =
            self.data.as_deref().filter(|secret| match secret.annotation(annotation::MACHINE_ID) {
                Some(id) => Some(id) == machine.id(),
                None => secret.is_owned_by(&*self.config),
            });
        machine.spec.bootstrap.data_secret_name.clone().or(secret.map(ResourceExt::name_any))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use serde_json::{Value, json};

    use super::*;
    use crate::fixtures::*;

    fn machine() -> Value {
        json!({
            "metadata": {"annotations": {annotation::MACHINE_ID: "new"}},
            "spec": {"version": "v1.34.3"},
        })
    }

    fn observed(machine: Arc<Machine>, initialized: bool) -> Observed {
        Observed {
            machine: Some(machine),
            cluster: Some(cluster(initialized)),
            ..Observed::default()
        }
    }

    fn joining() -> Observed {
        let token = json!({"token": "t", "apiServerEndpoint": "e", "caCertHashes": ["h"]});
        let config = object(
            "m",
            json!({
                "metadata": {"annotations": {annotation::GENERATED_TOKEN: ""}},
                "spec": {"joinConfiguration": {"discovery": {"bootstrapToken": token}}},
            }),
        );
        Observed { config, ..observed(object("m", machine()), true) }
    }

    #[test]
    fn only_a_control_plane_machine_asks_to_init_and_only_before_initialization() {
        let control_plane = control_plane_machine("m", machine());
        assert_eq!(next(plan(&observed(control_plane.clone(), false))), "AttemptInit");
        assert_eq!(next(plan(&observed(control_plane, true))), "RecordDiscovery");
        assert_eq!(
            next(plan(&observed(object("m", machine()), false))),
            "the control plane is not initialized yet"
        );
    }

    #[test]
    fn the_data_of_an_earlier_machine_of_the_same_name_is_not_used() {
        let mut o = observed(control_plane_machine("m", machine()), false);
        o.data = Some(object(
            "m",
            json!({"metadata": {"annotations": {annotation::MACHINE_ID: "old"}}}),
        ));
        assert_eq!(o.data_secret_name(), None);
        assert_eq!(next(plan(&o)), "Secret m belongs to another Machine");
    }

    #[test]
    fn lost_data_is_not_written_a_second_time() {
        let mut fields = machine();
        fields["spec"]["bootstrap"] = json!({"dataSecretName": "m"});
        assert_eq!(next(plan(&observed(control_plane_machine("m", fields), false))), "settled");
    }

    #[test]
    fn the_token_works_before_the_data_exists() {
        assert_eq!(next(plan(&joining())), "RenewToken");
        assert_eq!(
            next(plan(&Observed { token_fresh_for: Duration::from_secs(1), ..joining() })),
            "WriteJoinData"
        );
    }

    #[test]
    fn the_token_is_kept_alive_until_there_is_a_node() {
        let mut fields = machine();
        fields["spec"]["bootstrap"] = json!({"dataSecretName": "m"});
        fields["spec"]["providerID"] = json!("x://1");
        assert_eq!(
            next(plan(&Observed { machine: Some(object("m", fields.clone())), ..joining() })),
            "RenewToken"
        );
        fields["status"] = json!({"nodeRef": {"name": "n"}});
        assert_eq!(
            next(plan(&Observed { machine: Some(object("m", fields)), ..joining() })),
            "settled"
        );
    }
}
