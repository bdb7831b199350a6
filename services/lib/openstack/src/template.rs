//! The OpenStackMachineTemplate controller: tells an autoscaler what a Node would have.

use k8s_openapi::apimachinery::pkg::util::intstr::IntOrString;
use slipway_api::{
    Cluster,
    conditions::SETTLED,
    openstack::{
        OpenStackMachineTemplate,
        status::{NodeInfo, TemplateStatus},
    },
};
use slipway_controller::{Cache, Pass, Report, wait};

use crate::{
    controller::{Observed, Subject},
    host::flavor_and_image,
    lookup::only,
    reason::{Plan, Reason},
    secret::Access,
    view::View,
    world::World,
};

impl Subject for OpenStackMachineTemplate {
    const NAME: &'static str = "OpenStackMachineTemplate";
    type Context = ();

    fn objects(world: &World) -> &Cache<Self> {
        &world.templates
    }

    fn observe(
        &self,
        world: &World,
        pass: &mut Pass,
        cluster: Option<&Cluster>,
        open: impl FnOnce(Access) -> View,
    ) -> (View, ()) {
        let site = world.site_of(pass, self, cluster);
        let own = self.spec.template.spec.identity_ref.as_ref();
        (open(world.access(pass, self, own, site.as_deref())), ())
    }

    fn plan(
        Observed { object, cluster, view, .. }: &Observed<Self>,
        status: &mut TemplateStatus,
    ) -> Plan {
        // Neither a template nor a flavor ever changes.
        if status.conditions.holds(SETTLED) {
            return Ok(());
        }
        if cluster.is_none() {
            return wait(Reason::WaitingForOwner("Cluster"));
        }
        let spec = &object.spec.template.spec;
        let [flavor, image] = flavor_and_image(spec)?;
        let flavor = only(view, &flavor)?;
        let root = spec.root_volume.as_ref().map(|it| i64::from(it.size_gib));
        let amounts = [
            ("cpu", flavor["vcpus"].as_i64(), ""),
            ("memory", flavor["ram"].as_i64(), "Mi"),
            ("ephemeral-storage", flavor["OS-FLV-EXT-DATA:ephemeral"].as_i64(), "Gi"),
            ("storage", root.or(flavor["disk"].as_i64()), "Gi"),
        ];
        let entry = |(name, amount, unit): (&str, Option<i64>, &str)| {
            Some((
                name.into(),
                IntOrString::String(format!("{}{unit}", amount.filter(|it| *it > 0)?)),
            ))
        };
        status.capacity = amounts.into_iter().filter_map(entry).collect();
        let system = only(view, &image)?["os_type"].as_str();
        status.node_info = system.map(|it| NodeInfo { operating_system: Some(it.into()) });
        Ok(())
    }

    fn report(&self, status: &mut TemplateStatus, _: Plan, report: &Report) {
        report.record(&self.metadata, &mut status.conditions, []);
    }
}
