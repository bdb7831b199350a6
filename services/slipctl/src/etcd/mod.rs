//! `slipctl etcd`.

mod forward;
mod members;
mod snapshot;

use std::path::{Path, PathBuf};

use anyhow::bail;
use serde_json::json;
use slipway_proto::etcd::{etcd_service_client::EtcdServiceClient, *};
use tokio::signal::unix::{SignalKind, signal};

use self::members::megabytes;
use crate::{
    Output,
    daemons::{Peer, failed},
};

pub const DAEMON: &str = "etcd-proxy";

type Proxy = EtcdServiceClient<Peer>;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the members and their health
    Members { cluster: String },
    /// Give free space back, one member at a time and the leader last
    Defrag { cluster: String },
    /// Clear an alarm, once its cause is gone
    Disarm {
        cluster: String,
        #[arg(default_value = "NOSPACE", value_parser = ["NOSPACE", "CORRUPT"])]
        alarm: String,
    },
    /// Save the database, which holds all of the cluster's Secrets
    Snapshot { cluster: String, file: PathBuf },
    /// Serve etcd on a Unix socket, for `etcdctl --endpoints unix://PATH`, until interrupted
    Forward {
        cluster: String,
        #[arg(long, value_name = "PATH")]
        socket: PathBuf,
    },
}

pub async fn run(
    proxy: Peer,
    namespace: String,
    command: Command,
    output: Output,
) -> anyhow::Result<String> {
    let mut proxy = Proxy::new(proxy);
    let either = |text: String, object| match output {
        Output::Table => text,
        Output::Json => format!("{object:#}"),
    };
    match command {
        Command::Members { cluster } => {
            let list = proxy.list_members(ListMembersRequest { namespace, cluster, brief: false });
            Ok(members::show(&list.await.map_err(failed(DAEMON))?.get_ref().members, output))
        }
        Command::Defrag { cluster } => {
            let request = DefragmentRequest { namespace, cluster, member_ids: Vec::new() };
            let mut progress =
                proxy.defragment(request).await.map_err(failed(DAEMON))?.into_inner();
            let mut done = Vec::new();
            while let Some(step) = progress.message().await.map_err(failed(DAEMON))? {
                let member = step.member.unwrap_or_default();
                let [before, after] = [step.bytes_before, member.database_bytes].map(megabytes);
                eprintln!("{}: from {before} to {after}", member.name);
                done.push(member);
            }
            Ok(members::show(&done, output))
        }
        Command::Disarm { cluster, alarm } => {
            let request = DisarmAlarmRequest { namespace, cluster, alarm: alarm.clone() };
            let ids =
                proxy.disarm_alarm(request).await.map_err(failed(DAEMON))?.into_inner().member_ids;
            let ids: Vec<_> = ids.iter().map(|id| format!("{id:x}")).collect();
            Ok(either(
                format!("{alarm} is cleared. Members that had raised it: {}", ids.len()),
                json!({"members": ids}),
            ))
        }
        Command::Snapshot { cluster, file } => {
            let saving = snapshot::save(proxy, SnapshotRequest { namespace, cluster }, &file);
            let Some(bytes) = until_interrupted(saving).await? else { bail!("interrupted") };
            let text =
                format!("Saved {} to {}, and verified its hash", megabytes(bytes), file.display());
            Ok(either(text, json!({"file": file.to_string_lossy(), "bytes": bytes})))
        }
        Command::Forward { cluster, socket } => {
            let opening = TunnelRequest { namespace, cluster, data: Vec::new() };
            until_interrupted(forward::serve(proxy, opening, &socket)).await?;
            Ok(String::new())
        }
    }
}

/// Drops `work` on a signal, so that it removes its files.
async fn until_interrupted<T>(
    work: impl Future<Output = anyhow::Result<T>>,
) -> anyhow::Result<Option<T>> {
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    tokio::select! {
        done = work => done.map(Some),
        _ = interrupt.recv() => Ok(None),
        _ = terminate.recv() => Ok(None),
    }
}

/// The folder in which a draft of `path` must be, to be renamed to it.
fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|parent| !parent.as_os_str().is_empty()).unwrap_or(".".as_ref())
}
