use slipway_api::{
    bootstrap::{BootstrapInitialization, KubeadmConfigStatus},
    conditions::{Condition, READY},
};
use slipway_controller::Report;

use super::Observed;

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
    report.record(&o.config.metadata, &mut status.conditions, conditions);
    status
}
