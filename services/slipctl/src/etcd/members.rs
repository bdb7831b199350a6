//! Members, as a table or as JSON.

use serde_json::{Value, json};
use slipway_proto::etcd::Member;

use crate::{Output, table::table};

pub fn show(members: &[Member], output: Output) -> String {
    match output {
        Output::Json => {
            format!("{:#}", json!({"members": members.iter().map(object).collect::<Value>()}))
        }
        Output::Table => {
            let header = ["NAME", "ID", "ROLE", "VERSION", "SIZE", "IN USE", "HEALTH"];
            table(header, members.iter().map(row))
        }
    }
}

pub fn megabytes(bytes: u64) -> String {
    format!("{:.1} MB", bytes as f64 / 1e6)
}

fn role(member: &Member) -> &'static str {
    match member {
        Member { leader: true, .. } => "leader",
        Member { learner: true, .. } => "learner",
        _ => "follower",
    }
}

fn row(member: &Member) -> [String; 7] {
    [
        member.name.clone(),
        format!("{:x}", member.id),
        role(member).into(),
        member.version.clone(),
        megabytes(member.database_bytes),
        megabytes(member.in_use_bytes),
        if member.problem.is_empty() { "healthy".into() } else { member.problem.clone() },
    ]
}

/// The id is in hex, as etcdctl takes it. As a number it would not survive most JSON readers.
fn object(member: &Member) -> Value {
    json!({
        "name": member.name,
        "node": member.node,
        "id": format!("{:x}", member.id),
        "role": role(member),
        "healthy": member.problem.is_empty(),
        "problem": member.problem,
        "alarms": member.alarms,
        "peerURLs": member.peer_urls,
        "version": member.version,
        "databaseBytes": member.database_bytes,
        "inUseBytes": member.in_use_bytes,
    })
}
