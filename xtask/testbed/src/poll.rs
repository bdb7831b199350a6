//! Waiting for something that gives no signal.

use std::time::Duration;

use anyhow::anyhow;
use tokio::time::{Instant, sleep, timeout_at};

/// Repeats `attempt` until it succeeds. After `seconds`, fails with its latest error.
pub async fn eventually<T>(
    seconds: u64,
    mut attempt: impl AsyncFnMut() -> anyhow::Result<T>,
) -> anyhow::Result<T> {
    let start = Instant::now();
    let deadline = start + Duration::from_secs(seconds);
    let mut error = anyhow!("no answer");
    while let Ok(result) = timeout_at(deadline, attempt()).await {
        match result {
            Ok(value) => return Ok(value),
            Err(latest) => error = latest,
        }
        if Instant::now() >= deadline {
            break;
        }
        sleep((start.elapsed() / 20).clamp(Duration::from_millis(20), Duration::from_millis(500)))
            .await;
    }
    Err(error.context(format!("gave up after {seconds} s")))
}
