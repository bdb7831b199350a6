//! Keeps a set from creating Machines that lack a template, or could not join its control plane.

use slipway_api::names::annotation;
use slipway_kubeadm::parse_version;

use super::Observed;
use crate::{inheritance::listed, reason::Reason};

/// Cluster API runs the last only for a ClusterClass.
const NAMES: [&str; 5] = [
    "All",
    "ControlPlaneIsStable",
    "KubernetesVersionSkew",
    "KubeadmVersionSkew",
    "ControlPlaneVersionSkew",
];

pub fn check(o: &Observed) -> Result<(), Reason> {
    o.templates.iter().try_for_each(|template| template.require().map(drop))?;
    let skipped =
        listed(&*o.set, annotation::SKIP_PREFLIGHT).map(str::trim).filter(|it| !it.is_empty());
    let skipped: Vec<_> = skipped.collect();
    if let Some(unknown) = skipped.iter().find(|name| !NAMES.contains(name)) {
        let key = annotation::SKIP_PREFLIGHT;
        return Err(Reason::Invalid(format!(
            "the annotation {key} names {unknown:?}, which is no check"
        )));
    }
    let Some(control_plane) = &o.control_plane else { return Ok(()) };
    let (control_plane, template) = (control_plane.require()?, &o.set.spec.template.spec);
    let version = |text: &Option<String>| text.as_deref().and_then(parse_version);
    let Some(target) = version(&control_plane.spec.version) else { return Ok(()) };
    let own = version(&template.version).unwrap_or(target.clone());
    let is_kubeadm =
        template.bootstrap.config_ref.as_ref().is_some_and(|it| it.kind == "KubeadmConfigTemplate");
    let checks = [
        (
            "ControlPlaneIsStable",
            version(&control_plane.status.version).is_none_or(|it| it == target),
        ),
        (
            "KubernetesVersionSkew",
            (target.minor.saturating_sub(3)..=target.minor).contains(&own.minor),
        ),
        ("KubeadmVersionSkew", !is_kubeadm || own.minor == target.minor),
    ];
    match checks
        .into_iter()
        .find(|&(name, passes)| !passes && !skipped.iter().any(|&it| it == name || it == "All"))
    {
        Some((name, _)) => Err(Reason::PreflightCheckFailed(format!(
            "the check {name} fails, for v{own} under a control plane that is to run v{target}"
        ))),
        None => Ok(()),
    }
}
