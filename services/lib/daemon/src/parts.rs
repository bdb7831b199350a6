//! The running parts of a daemon. They stop in the reverse of the order in which they started.

use std::time::Duration;

use anyhow::{Context, anyhow};
use futures::future::select_all;
use tokio::time::{Instant, timeout_at};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use tracing::info;

/// For all parts together.
const STOP_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Default)]
pub struct Parts(Vec<Part>);

struct Part {
    name: &'static str,
    stop: CancellationToken,
    task: AbortOnDropHandle<anyhow::Result<()>>,
}

impl Parts {
    /// `work` is to run until the token that it is given is cancelled.
    pub fn start<F>(&mut self, name: &'static str, work: impl FnOnce(CancellationToken) -> F)
    where
        F: Future<Output = anyhow::Result<()>> + Send + 'static,
    {
        let stop = CancellationToken::new();
        let task = AbortOnDropHandle::new(tokio::spawn(work(stop.clone())));
        self.0.push(Part { name, stop, task });
        info!(part = name, "started");
    }

    /// Waits for a part to end by itself, which none should.
    pub async fn failure(&mut self) -> anyhow::Error {
        let (outcome, index, _) = select_all(self.0.iter_mut().map(|part| &mut part.task)).await;
        let name = self.0.remove(index).name;
        outcome
            .unwrap_or_else(|panic| Err(panic.into()))
            .err()
            .unwrap_or(anyhow!("ended unexpectedly"))
            .context(name)
    }

    /// A part that does not stop in time is abandoned as it is, so a leader does not resign.
    pub async fn stop(self) -> anyhow::Result<()> {
        let (deadline, mut outcome) = (Instant::now() + STOP_TIMEOUT, Ok(()));
        for Part { name, stop, task } in self.0.into_iter().rev() {
            stop.cancel();
            let stopped = timeout_at(deadline, task)
                .await
                .map_err(|_| anyhow!("{name} did not stop within {STOP_TIMEOUT:?}"))?;
            outcome = outcome.and(stopped.unwrap_or_else(|panic| Err(panic.into())).context(name));
            info!(part = name, "stopped");
        }
        outcome
    }
}

#[cfg(test)]
mod tests {
    use std::future::pending;

    use super::*;

    #[tokio::test]
    async fn a_part_that_ends_by_itself_is_a_failure_even_if_it_reports_none() {
        let mut parts = Parts::default();
        parts.start("the lasting part", |_| pending());
        parts.start("the short part", async |_| Ok(()));
        assert_eq!(format!("{:#}", parts.failure().await), "the short part: ended unexpectedly");
    }

    #[tokio::test(start_paused = true)]
    async fn a_part_that_does_not_stop_is_named_at_the_deadline() {
        let mut parts = Parts::default();
        parts.start("the stuck part", |_| pending());
        assert_eq!(
            parts.stop().await.unwrap_err().to_string(),
            "the stuck part did not stop within 10s"
        );
    }
}
