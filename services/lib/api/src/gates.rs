//! Conditions of other controllers that an object is not ready without.

use macro_rules_attribute::apply;

use crate::{choice, conditions::Conditions, model};

#[apply(model)]
pub struct Gate {
    /// The type of one of the object's conditions.
    #[schemars(length(min = 1, max = 316))]
    pub condition_type: String,
    /// With Negative, the condition must be false.
    pub polarity: Option<Polarity>,
}

#[apply(choice)]
pub enum Polarity {
    Positive,
    Negative,
}

impl Gate {
    pub fn on(condition_type: &str) -> Self {
        Self { condition_type: condition_type.into(), polarity: None }
    }
}

/// The first gate that is shut, and why.
pub fn objection(gates: &[Gate], conditions: &Conditions) -> Option<String> {
    let shut = gates.iter().find(|gate| match gate.polarity {
        Some(Polarity::Negative) => !conditions.fails(&gate.condition_type),
        _ => !conditions.holds(&gate.condition_type),
    })?;
    Some(match conditions.get(&shut.condition_type) {
        Some(it) if it.message.is_empty() => format!("{} is {:?}", it.type_, it.status),
        Some(it) => format!("{} is {:?}: {}", it.type_, it.status, it.message),
        None => format!("{} has not been reported", shut.condition_type),
    })
}
