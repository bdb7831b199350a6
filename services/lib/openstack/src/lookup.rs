//! Finds what a spec names by id or by filter.

use slipway_api::openstack::selection::{Filter, ImageFilter, NameFilter, Selection, SubnetFilter};

use crate::{
    api::{Query, Resource},
    reason::{Plan, Reason},
    view::View,
};

pub trait Search {
    fn narrow(&self, query: Query) -> Query;
}

impl Search for NameFilter {
    fn narrow(&self, query: Query) -> Query {
        query.with_each("name", &self.name)
    }
}

impl Search for ImageFilter {
    fn narrow(&self, query: Query) -> Query {
        query.with_each("name", &self.name).with_each("tag", &self.tags).with("status", "active")
    }
}

impl Search for Filter {
    fn narrow(&self, query: Query) -> Query {
        let joined = |tags: &[String]| (!tags.is_empty()).then(|| tags.join(","));
        query
            .with_each("name", &self.name)
            .with_each("description", &self.description)
            .with_each("project_id", &self.project_id)
            .with_each("tags", joined(&self.tags))
            .with_each("tags-any", joined(&self.tags_any))
            .with_each("not-tags", joined(&self.not_tags))
            .with_each("not-tags-any", joined(&self.not_tags_any))
    }
}

impl Search for SubnetFilter {
    fn narrow(&self, query: Query) -> Query {
        (self.common.narrow(query))
            .with_each("cidr", &self.cidr)
            .with_each("gateway_ip", &self.gateway_ip)
            .with_each("ip_version", self.ip_version)
            .with_each("ipv6_address_mode", &self.ipv6_address_mode)
            .with_each("ipv6_ra_mode", &self.ipv6_ra_mode)
    }
}

/// A filter searches within `scope`.
pub fn query(scope: Query, selection: &Selection<impl Search>) -> Query {
    match (&selection.id, &selection.filter) {
        (Some(id), _) => Query::one(scope.kind, id),
        (None, Some(filter)) => filter.narrow(scope),
        (None, None) => scope,
    }
}

pub fn find<'a>(
    view: &'a View,
    scope: Query,
    selection: &Selection<impl Search>,
) -> Plan<&'a Resource> {
    only(view, &query(scope, selection))
}

/// Waits until there is exactly one.
pub fn only<'a>(view: &'a View, query: &Query) -> Plan<&'a Resource> {
    match some(view, query)?[..] {
        [one] => Ok(one),
        ref many => {
            let (count, noun) = (many.len(), query.kind.noun());
            let problem =
                format!("there are {count} {noun}s with {}, and there must be one", terms(query));
            view.poll(query, Reason::Unresolved(problem))
        }
    }
}

/// Waits until there is at least one.
pub fn some<'a>(view: &'a View, query: &Query) -> Plan<Vec<&'a Resource>> {
    // Nova ignores the name of a flavor or a server group, and Glance reads operators into it.
    let name = query.filters.iter().find(|(key, _)| *key == "name").map(|(_, name)| name);
    let mut found: Vec<_> = view.list(query)?.iter().collect();
    found.retain(|it| name.is_none_or(|name| it.name() == name));
    if found.is_empty() {
        let problem = format!("there is no {} with {}", query.kind.noun(), terms(query));
        return view.poll(query, Reason::Unresolved(problem));
    }
    Ok(found)
}

fn terms(query: &Query) -> String {
    let filters = query.filters.iter().map(|(key, value)| (*key, value));
    let terms = query.id.iter().map(|id| ("id", id)).chain(filters);
    Vec::from_iter(terms.map(|(key, value)| format!("{key} {value:?}"))).join(" and ")
}
