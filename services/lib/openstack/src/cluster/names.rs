//! The names of a cluster's resources. They are upstream's, which finds things by name.

use kube::ResourceExt;
use slipway_api::openstack::{OpenStackCluster, cluster::Role};

use crate::{adoption::upstream_description, api::Resource, mark, world::cluster_name};

pub const ROLES: [Role; 3] = [Role::ControlPlane, Role::Worker, Role::Bastion];

pub struct Names {
    namespace: String,
    pub cluster: String,
}

impl Names {
    pub fn of(site: &OpenStackCluster) -> Self {
        let cluster = cluster_name(site).unwrap_or_default().into();
        Self { namespace: site.namespace().unwrap_or_default(), cluster }
    }

    pub fn lineage(&self) -> String {
        mark::lineage(&self.namespace, &self.cluster)
    }

    /// Also the subnet's and the router's.
    pub fn network(&self) -> String {
        format!("k8s-clusterapi-cluster-{}-{}", self.namespace, self.cluster)
    }

    pub fn balancer(&self) -> String {
        format!("{}-kubeapi", self.network())
    }

    pub fn group(&self, role: Role) -> String {
        format!("k8s-cluster-{}-{}-secgroup-{role}", self.namespace, self.cluster)
    }

    pub fn bastion(&self) -> String {
        format!("{}-bastion", self.cluster)
    }

    /// Whether it has the description that upstream would have given it for this cluster.
    pub fn looks_upstreams(&self, resource: &Resource) -> bool {
        let usual = upstream_description(&format!("{}-{}", self.namespace, self.cluster));
        [&usual, "Cluster API managed group"].contains(&resource.text("description"))
    }
}
