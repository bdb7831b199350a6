//! Turns what a cluster's spec names into ids, once.

use serde::{Deserialize, Serialize};
use slipway_api::openstack::{
    cluster::OpenStackClusterSpec,
    selection::{Selection, SubnetFilter},
    status::Named,
};
use slipway_controller::wait;

use super::Own;
use crate::{
    api::{Kind, Query, Resource},
    lookup::{find, only},
    reason::{Plan, Reason},
    view::View,
};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Resolved {
    pub external: Option<Named>,
    /// The subnet of each of `managedRouter.externalIPs`.
    pub gateway_subnets: Vec<String>,
    pub existing: Option<Existing>,
    /// Where the load balancer is, if not on the cluster's network.
    pub balancer_network: Option<Existing>,
    pub balancer_flavor: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Existing {
    pub network: String,
    pub subnets: Vec<String>,
}

pub fn resolve(view: &View, spec: &OpenStackClusterSpec, own: Own) -> Plan<Own> {
    let invalid = |problem: &str| wait(Reason::Invalid(problem.into()));
    let (external, balancer) = (external(view, spec)?, spec.load_balancer());
    let existing = existing(view, spec.network.as_ref(), &spec.subnets)?;
    let balancer_network = match balancer {
        Some(balancer) => self::existing(view, balancer.network.as_ref(), &balancer.subnets)?,
        None => None,
    };
    let is_managed = !spec.managed_subnets.is_empty();
    let api = spec.api_server.clone().unwrap_or_default();
    let has_endpoint = balancer.is_none() && spec.endpoint_host().is_some();
    if is_managed && existing.is_some() {
        return invalid(
            "managedSubnets creates a network, so it does not go with network or subnets",
        );
    }
    if balancer.is_some() && !is_managed && existing.is_none() && balancer_network.is_none() {
        return invalid("the load balancer needs a network");
    }
    match api.enable_floating_ip {
        _ if has_endpoint => {}
        Some(false) if balancer.is_none() && api.fixed_ip.is_none() => {
            return invalid(
                "the endpoint needs a load balancer, a floating IP, apiServer.fixedIP \
                 or controlPlaneEndpoint",
            );
        }
        None | Some(true) if external.is_none() => {
            return invalid(
                "there is no external network, so apiServer.enableFloatingIP must be false",
            );
        }
        _ => {}
    }

    let gateways = spec.managed_router.iter().flat_map(|it| &it.external_ips);
    let gateways = gateways.map(|it| match &it.subnet.id {
        // A tenant cannot see the subnets of most external networks.
        Some(id) => Ok(id.clone()),
        None => Ok(find(view, Query::all(Kind::Subnet), &it.subnet)?.id().into()),
    });
    let flavor = balancer.and_then(|it| it.flavor.as_ref());
    let flavor =
        flavor.map(|name| only(view, &Query::all(Kind::BalancerFlavor).with("name", name)));
    let router = spec.router.as_ref().map(|it| find(view, Query::all(Kind::Router), it));
    let resolved = Resolved {
        external: external.map(Resource::named),
        gateway_subnets: gateways.collect::<Plan<_>>()?,
        existing,
        balancer_network,
        balancer_flavor: flavor.transpose()?.map(|it| it.id().into()),
    };
    Ok(Own {
        resolved: Some(resolved),
        router: router.transpose()?.map(|it| it.id().into()),
        ..own
    })
}

fn external<'a>(view: &'a View, spec: &OpenStackClusterSpec) -> Plan<Option<&'a Resource>> {
    let all = Query::all(Kind::Network).with("router:external", true);
    let network = match &spec.external_network {
        _ if spec.enable_external_network == Some(false) => return Ok(None),
        Some(selection) => find(view, all, selection)?,
        None if view.list(&all)?.is_empty() => return Ok(None),
        None => only(view, &all)?,
    };
    if network["router:external"] != true {
        return view
            .poll(&network.origin, Reason::Unresolved(format!("{network} is not external")));
    }
    Ok(Some(network))
}

fn existing(
    view: &View,
    network: Option<&Selection>,
    subnets: &[Selection<SubnetFilter>],
) -> Plan<Option<Existing>> {
    let named = network.map(|it| find(view, Query::all(Kind::Network), it)).transpose()?;
    let scope = Query::all(Kind::Subnet).with_each("network_id", named.map(Resource::id));
    let subnets: Vec<_> = match named {
        Some(_) if subnets.is_empty() => view.list(&scope)?.iter().collect(),
        _ => subnets.iter().map(|it| find(view, scope.clone(), it)).collect::<Plan<_>>()?,
    };
    let Some(network) = named.map(Resource::id).or(subnets.first().map(|it| it.text("network_id")))
    else {
        return Ok(None);
    };
    if let Some(stray) = subnets.iter().find(|it| it["network_id"] != network) {
        return wait(Reason::Invalid(format!("{stray} is not on network {network}")));
    }
    if subnets.is_empty() {
        return view.poll(&scope, Reason::Unresolved(format!("network {network} has no subnet")));
    }
    Ok(Some(Existing {
        network: network.into(),
        subnets: subnets.iter().map(|it| it.id().into()).collect(),
    }))
}
