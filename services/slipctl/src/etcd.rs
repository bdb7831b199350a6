//! `slipctl etcd`.

use anyhow::anyhow;
use serde_json::{Value, json};
use slipway_proto::etcd::{ListMembersRequest, Member, etcd_service_client::EtcdServiceClient};

use crate::{Output, daemons::Daemons, table::table};

pub async fn members(
    daemons: &Daemons,
    namespace: String,
    cluster: String,
    output: Output,
) -> anyhow::Result<String> {
    let mut proxy = EtcdServiceClient::new(daemons.connect("etcd-proxy")?);
    let answer = proxy.list_members(ListMembersRequest { namespace, cluster }).await;
    let members = answer
        .map_err(|status| anyhow!("etcd-proxy: {}", slipway_peer::cause(&status)))?
        .into_inner()
        .members;
    Ok(match output {
        Output::Json => {
            format!("{:#}", json!({"members": members.iter().map(object).collect::<Vec<_>>()}))
        }
        Output::Table => {
            table(["NAME", "ID", "ROLE", "VERSION", "SIZE", "HEALTH"], members.iter().map(row))
        }
    })
}

fn role(member: &Member) -> &'static str {
    match member {
        Member { leader: true, .. } => "leader",
        Member { learner: true, .. } => "learner",
        _ => "follower",
    }
}

fn row(member: &Member) -> [String; 6] {
    [
        member.name.clone(),
        format!("{:x}", member.id),
        role(member).into(),
        member.version.clone(),
        format!("{:.1} MB", member.database_bytes as f64 / 1e6),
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
       })
}
