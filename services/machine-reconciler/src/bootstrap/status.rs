use jiff::SignedDuration;
use slipway_api::{
    bootstrap::{BootstrapInitialization, KubeadmConfigStatus},
    conditions::{Condition, READY},
};
use slipway_controller::Report;

use super::Observed;

/// kubeadm backdates its certificates by this much. Beyond it, new ones may look not yet valid.
const TOLERATED_SKEW: SignedDuration = SignedDuration::from_mins(5);

pub fn status(o: &Observed, report: &Report) -> KubeadmConfigStatus {
    let mut status = o.config.status.clone().unwrap_or_default();
    if o.machine.is_some() {
        status.data_secret_name = o.data_secret_name();
    }
    let exists = status.data_secret_name.is_some();
    status.initialization =
        exists.then_some(BootstrapInitialization { data_secret_created: Some(true) });
    status.observed_generation = o.config.metadata.generation;
    let objection = || (!exists).then(|| report.message());
    let conditions =
        [READY, "DataSecretAvailable"].map(|type_| Condition::unless(type_, objection()));
    let conditions = conditions.into_iter().chain(o.clock_offset.map(clocks_agree));
    report.record(&o.config.metadata, &mut status.conditions, conditions);
    status
}

fn clocks_agree(offset: SignedDuration) -> Condition {
    let direction = if offset.is_positive() { "ahead of" } else { "behind" };
    let skew = (offset.abs() > TOLERATED_SKEW).then(|| {
        format!("the cluster's clock is {:#} {direction} the management cluster's", offset.abs())
    });
    Condition::unless("ClocksAgree", skew)
}
