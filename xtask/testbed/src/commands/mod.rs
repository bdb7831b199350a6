//! What each command does.

mod demo;
mod progress;
mod test;

use std::{
    io::{self, Write},
    path::Path,
};

use serde_json::json;
use testbed::{Guard, Options, Plane};
use tokio::signal::unix::{SignalKind, signal};

pub use demo::demo;
pub use test::test;

#[derive(Debug, thiserror::Error)]
#[error("interrupted")]
pub struct Interrupted;

/// Cancels `work` on Ctrl-C or SIGTERM, so that what it holds is dropped in good order.
async fn interruptible<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    tokio::select! {
        biased;
        _ = interrupt.recv() => Err(Interrupted.into()),
        _ = terminate.recv() => Err(Interrupted.into()),
        outcome = work => outcome,
    }
}

/// A first start that fails leaves nothing behind. A later one leaves the plane as it is.
pub async fn up(state: &Path, options: Options) -> anyhow::Result<()> {
    let guard = (!Plane::exists(state)).then(|| Guard::post(state)).transpose()?;
    let plane = interruptible(Plane::up(state, options)).await?;
    guard.map(Guard::dismiss).transpose()?;
    println!(
        "The management plane is up. To use it:\n\n    source {}",
        plane.state.join("env").display()
    );
    Ok(())
}

pub fn crds() -> anyhow::Result<()> {
    let list = json!({"apiVersion": "v1", "kind": "List", "items": slipway_api::crds::all()});
    Ok(writeln!(io::stdout(), "{list:#}")?)
}
