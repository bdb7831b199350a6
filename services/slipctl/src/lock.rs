//! `slipctl lock`.

use std::time::SystemTime;

use anyhow::{bail, ensure};
use futures::TryStreamExt;
use serde_json::{Value, json};
use slipway_proto::lock::{lock_service_client::LockServiceClient, *};

use crate::{
    Output,
    daemons::{Peer, failed},
    table::table,
};

pub const DAEMON: &str = "lock-service";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Explain a cluster's init lock
    Show { cluster: String },
    /// List the init locks of a namespace
    List,
    /// End the grant of a holder whose host is dead. If it still runs, the cluster may init twice
    Break {
        cluster: String,
        /// The Machine that holds the lock, as `show` prints it
        #[arg(long, value_name = "MACHINE")]
        dead_holder: String,
        /// The grant's token, as `show` prints it
        #[arg(long)]
        token: u64,
    },
}

pub async fn run(
    service: Peer,
    namespace: String,
    command: Command,
    output: Output,
) -> anyhow::Result<String> {
    let mut service = LockServiceClient::new(service);
    let (cluster, lock) = match command {
        Command::List => {
            let locks = service.list_locks(ListLocksRequest { namespace }).await;
            let locks = locks.map_err(failed(DAEMON))?.into_inner().try_collect().await;
            return Ok(list(locks.map_err(failed(DAEMON))?, output));
        }
        Command::Show { cluster } => {
            let request = GetLockRequest { namespace: namespace.clone(), cluster: cluster.clone() };
            (cluster, service.get_lock(request).await.map_err(failed(DAEMON))?.into_inner().lock)
        }
        Command::Break { cluster, dead_holder: holder, token } => {
            let (namespace, name) = (namespace.clone(), cluster.clone());
            let request = BreakLockRequest { namespace, cluster: name, holder, token };
            let answer = service.break_lock(request).await.map_err(failed(DAEMON))?.into_inner();
            let lock = answer.lock.clone().unwrap_or_default();
            if answer.refusal() == Refusal::StaleToken {
                bail!("nothing was changed: the token of this grant is {}", lock.token);
            }
            ensure!(answer.refusal == 0, "nothing was changed: the lock is {lock}");
            (cluster, answer.lock)
        }
    };
    let lock = lock.unwrap_or_default();
    Ok(match output {
        Output::Json => format!("{:#}", object(&cluster, &lock)),
        Output::Table => explain(&namespace, &cluster, &lock),
    })
}

fn list(locks: Vec<ListLocksResponse>, output: Output) -> String {
    let entry = |ListLocksResponse { cluster, lock, damage }| match lock {
        Some(lock) => object(&cluster, &lock),
        None => json!({"cluster": cluster, "state": "Damaged", "damage": damage}),
    };
    let entries = locks.into_iter().map(entry);
    let row = |entry: Value| {
        [&entry["cluster"], &entry["state"], &entry["holder"]["name"], &entry["since"]]
            .map(|cell| cell.as_str().unwrap_or("<none>").into())
    };
    match output {
        Output::Json => format!("{:#}", json!({"locks": entries.collect::<Value>()})),
        Output::Table => table(["CLUSTER", "STATE", "HOLDER", "SINCE"], entries.map(row)),
    }
}

fn time(time: Option<prost_types::Timestamp>) -> Option<String> {
    Some(humantime::format_rfc3339_seconds(SystemTime::try_from(time?).ok()?).to_string())
}

fn object(cluster: &str, lock: &Lock) -> Value {
    let presence = Some(lock.presence()).filter(|&it| it != Presence::Unspecified);
    let holder = |Holder { name, uid, id }| {
        let presence = presence.map(|it| format!("{it:?}"));
        json!({"name": name, "uid": uid, "id": id, "presence": presence})
    };
    json!({
        "cluster": cluster,
        "state": format!("{:?}", lock.state()),
        "holder": lock.holder.clone().map(holder),
        "token": lock.token,
        "since": time(lock.since),
        "expires": time(lock.expires),
    })
}

fn explain(namespace: &str, cluster: &str, lock: &Lock) -> String {
    let (name, token) = (lock.holder.as_ref().map_or("", |holder| &holder.name), lock.token);
    let since = time(lock.since).map(|time| format!(", since {time}")).unwrap_or_default();
    let grant = if token == 0 { String::new() } else { format!(" (token {token})") };
    let next = match (lock.state(), lock.presence(), time(lock.expires)) {
        (State::Free, ..) => "The first control-plane Machine that asks runs kubeadm init.".into(),
        (State::Initialized, ..) => "Every Machine joins, and none will init again.".into(),
        (State::Unrecorded, ..) => "A Machine got bootstrap data without this lock. Others join \
             once its API server answers, or one inits once it is gone."
            .into(),
        (_, Presence::Gone, _) => "That Machine is gone. The next one that asks takes over.".into(),
        (_, Presence::Awaited, _) => format!(
            "The Cluster was moved or restored, and that Machine is not back. Restore it. Only if \
             you know that its host is dead, run:\n\n    \
             slipctl lock break {cluster} -n {namespace} --dead-holder {name} --token {token}"
        ),
        (State::Held, _, Some(expiry)) => {
            format!("It has no init data yet. Another Machine may take over at {expiry}.")
        }
        (State::Revoked, ..) | (_, Presence::Deleting, _) => {
            "It cannot found the cluster. The lock passes on once it and its host are deleted."
                .into()
        }
        _ => "It may be running kubeadm init. The others wait until its API server answers, or \
             until it has been deleted."
            .into(),
    };
    format!("The init lock of {namespace}/{cluster} is {lock}{grant}{since}.\n{next}")
}
