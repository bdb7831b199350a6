//! `slipctl leader`.

use serde_json::json;
use slipway_proto::leader::{
    Leader, ListElectionsRequest, leader_service_client::LeaderServiceClient,
};

use crate::{
    Output,
    daemons::{Daemons, failed},
    table::table,
};

pub async fn list(daemons: &Daemons, namespace: String, output: Output) -> anyhow::Result<String> {
    let mut coordinator = LeaderServiceClient::new(daemons.connect("leader-coordinator").await?);
    let answer = coordinator.list_elections(ListElectionsRequest { namespace }).await;
    let leaders = answer.map_err(failed("leader-coordinator"))?.into_inner().leaders;
    let token = |leader: &Leader| Some(leader.token).filter(|&token| token != 0);
    Ok(match output {
        Output::Json => {
            let object = |it: &Leader| {
                json!({
                    "lease": it.lease,
                    "holder": it.identity,
                    "token": token(it),
                    "shards": it.shards,
                })
            };
            format!("{:#}", json!({"elections": leaders.iter().map(object).collect::<Vec<_>>()}))
        }
        Output::Table => {
            let shown = |text: Option<String>| {
                text.filter(|text| !text.is_empty()).unwrap_or("<none>".into())
            };
            let row = |it: &Leader| {
                let [token, shards] = [token(it), it.shards.map(u64::from)]
                    .map(|number| number.map(|n| n.to_string()));
                [it.lease.clone(), shown(Some(it.identity.clone())), shown(token), shown(shards)]
            };
            table(["LEASE", "HOLDER", "TOKEN", "SHARDS"], leaders.iter().map(row))
        }
    })
}
