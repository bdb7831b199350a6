//! Ctrl-C.

use std::time::Duration;

use tokio::signal::unix::{SignalKind, signal};

/// Ctrl-C ends our children too, and the failure of one may reach us before the signal does.
const SIGNAL_LAG: Duration = Duration::from_millis(250);

#[derive(Debug, thiserror::Error)]
#[error("interrupted")]
pub struct Interrupted;

/// Cancels `work` on Ctrl-C or SIGTERM, so that what it holds is dropped in good order.
pub async fn interruptible<T>(work: impl Future<Output = anyhow::Result<T>>) -> anyhow::Result<T> {
    let (mut interrupt, mut terminate) =
        (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    let work = async {
        let outcome = work.await;
        if outcome.is_err() {
            tokio::time::sleep(SIGNAL_LAG).await;
        }
        outcome
    };
    tokio::select! {
        biased;
        _ = interrupt.recv() => Err(Interrupted.into()),
        _ = terminate.recv() => Err(Interrupted.into()),
        outcome = work => outcome,
    }
}
