//! Names for a parent's children.

use kube::ResourceExt;
use rand::seq::IndexedRandom;
use slipway_api::replicas::MachineNaming;

use crate::reason::Reason;

/// The longest label value, and the longest host name.
pub const NAME_LIMIT: usize = 63;
const SUFFIX_LENGTH: usize = 5;
/// No vowels, so that no words form.
const SUFFIX_ALPHABET: &[u8] = b"bcdfghjklmnpqrstvwxz2456789";

pub struct Naming {
    parent: String,
    cluster: String,
    /// The user's, and its variable for the parent.
    template: Option<(String, &'static str)>,
}

impl Naming {
    pub fn after(parent: &impl ResourceExt) -> Self {
        Self { parent: parent.name_any(), cluster: String::new(), template: None }
    }

    pub fn by(self, naming: Option<&MachineNaming>, cluster: &str, variable: &'static str) -> Self {
        let template = naming.and_then(|it| it.template.clone()).map(|text| (text, variable));
        Self { template, cluster: cluster.into(), ..self }
    }

    pub fn draw(&self) -> Result<String, Reason> {
        let invalid = |problem| Reason::Invalid(format!("machineNaming.template {problem}"));
        let letter = |_| SUFFIX_ALPHABET.choose(&mut rand::rng()).map(|&it| char::from(it));
        let random: String = (0..SUFFIX_LENGTH).filter_map(letter).collect();
        let mut name = match &self.template {
            Some((text, variable)) => slipway_kubeadm::machine_name(
                text,
                &self.cluster,
                (variable, &self.parent),
                &random,
            )
            .map_err(invalid)?,
            None => format!("{}-{random}", self.parent),
        };
        if !name.contains(&random) {
            return Err(invalid("gives the same name each time".into()));
        }
        if name.len() > NAME_LIMIT {
            let stem = &name[..name.floor_char_boundary(NAME_LIMIT - SUFFIX_LENGTH - 1)];
            name = format!("{}-{random}", stem.trim_end_matches('.'));
        }
        match name.split('.').all(|part| slipway_api::names::is_name(part) && !part.ends_with('-'))
        {
            true => Ok(name),
            false => Err(invalid(format!("gives {name:?}, which is not a DNS name"))),
        }
    }
}

#[cfg(test)]
mod tests {
    use slipway_api::MachineSet;

    use super::*;

    fn draw(parent: &str, template: Option<&str>) -> Result<String, String> {
        let naming = MachineNaming { template: template.map(Into::into) };
        let naming = Naming::after(&MachineSet::new(parent, Default::default())).by(
            Some(&naming),
            "demo",
            "machineSet",
        );
        naming.draw().map_err(|reason| reason.to_string())
    }

    #[test]
    fn a_long_name_is_cut_and_stays_random() {
        let [first, second] = [(); 2].map(|()| draw(&"a".repeat(100), None).unwrap());
        assert!(first.len() == NAME_LIMIT && first != second);
    }

    #[test]
    fn a_template_gives_a_name_or_says_why_not() {
        let template =
            r#"{{ .cluster.name }}-{{ trimSuffix "-0" .machineSet.name }}-{{ .random }}"#;
        assert!(draw("pool-0", Some(template)).unwrap().starts_with("demo-pool-"));
        for (template, problem) in [
            ("Big-{{ .random }}", "not a DNS name"),
            ("{{ .other.name }}-{{ .random }}", "machineNaming.template"),
            ("a{{/* {{ .random }} */}}", "the same name each time"),
        ] {
            assert!(draw("pool", Some(template)).unwrap_err().contains(problem), "{template}");
        }
    }
}
