//! What the kinds that own several Machines have in common.

use std::{collections::BTreeMap, iter::Sum};

use macro_rules_attribute::apply;

use crate::{Machine, conditions, model, validation};

/// Labels and annotations for the objects that are made from a template.
#[apply(model)]
pub struct TemplateMeta {
    /// Labels to set.
    #[schemars(transform = validation::labels)]
    pub labels: BTreeMap<String, String>,
    /// Annotations to set.
    #[schemars(transform = validation::annotations)]
    pub annotations: BTreeMap<String, String>,
}

#[apply(model)]
pub struct MachineNaming {
    /// A Go template that must contain `{{ .random }}`. It may use .cluster.name, and
    /// .machineSet.name or .kubeadmControlPlane.name.
    #[schemars(length(min = 1, max = 256), pattern(r"\{\{ \.random \}\}"))]
    pub template: Option<String>,
}

#[apply(model)]
pub struct VersionCount {
    /// A Kubernetes version.
    pub version: String,
    /// How many Machines have it.
    pub replicas: Option<i32>,
}

#[apply(model)]
#[derive(Copy)]
pub struct ReplicaCounts {
    /// How many Machines exist.
    pub replicas: Option<i32>,
    /// How many of them are Ready.
    pub ready_replicas: Option<i32>,
    /// How many of them are Available.
    pub available_replicas: Option<i32>,
    /// How many of them match the current template.
    pub up_to_date_replicas: Option<i32>,
}

impl ReplicaCounts {
    /// The counts for a single Machine, to be summed.
    pub fn of(machine: &Machine) -> Self {
        let one_if = |type_| Some(machine.holds(type_).into());
        Self {
            replicas: Some(1),
            ready_replicas: one_if(conditions::READY),
            available_replicas: one_if(conditions::AVAILABLE),
            // One that no template stands behind has nothing to differ from.
            up_to_date_replicas: Some((!machine.conditions().fails(conditions::UP_TO_DATE)).into()),
        }
    }

    pub fn available(&self) -> i32 {
        self.available_replicas.unwrap_or(0)
    }
}

impl Sum for ReplicaCounts {
    fn sum<I: Iterator<Item = Self>>(counts: I) -> Self {
        let add = |a: Option<i32>, b: Option<i32>| Some(a.unwrap_or(0) + b.unwrap_or(0));
        // Starting from a zero makes the sum of nothing say 0 instead of leaving the counts out.
        counts.chain([Self::default()]).fold(Self::default(), |a, b| Self {
            replicas: add(a.replicas, b.replicas),
            ready_replicas: add(a.ready_replicas, b.ready_replicas),
            available_replicas: add(a.available_replicas, b.available_replicas),
            up_to_date_replicas: add(a.up_to_date_replicas, b.up_to_date_replicas),
        })
    }
}
