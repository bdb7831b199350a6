//! OpenStack's dialect. Callers put `/<scope>/<port>` before each path of the service at that port.

use std::net::Ipv4Addr;

use http::Method;

use crate::{Call, Meaning};

/// The scope, the port, and the rest.
fn parts(path: &str) -> [&str; 3] {
    let mut parts = path.splitn(4, '/').skip(1);
    [(); 3].map(|()| parts.next().unwrap_or_default())
}

pub fn route(cloud: Ipv4Addr, path: &str) -> String {
    let [_, port, rest] = parts(path);
    format!("http://{cloud}:{port}/{rest}")
}

/// As in `GET servers/detail?tags`.
pub fn describe(call: &Call) -> String {
    let [.., rest] = parts(&call.path);
    let (path, query) = rest.split_once('?').unwrap_or((rest, ""));
    let is_id = |part: &str| part.len() >= 32;
    let path: Vec<_> =
        path.split('/').skip(1).map(|part| if is_id(part) { "ID" } else { part }).collect();
    let filter = query.split('=').next().unwrap_or_default();
    format!("{} {}?{filter}", call.method, path.join("/")).trim_end_matches('?').into()
}

pub fn dialect(call: &Call) -> Meaning {
    let (what, is_read) = (describe(call), call.method == Method::GET);
    Meaning {
        scope: parts(&call.path)[0].into(),
        read: is_read.then(|| what.clone()),
        write: (!is_read).then_some(what),
        is_watch: false,
    }
}
