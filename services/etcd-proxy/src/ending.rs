//! The end of something that others depend on, and its cause.

use std::sync::{Arc, OnceLock};

use tokio_util::sync::CancellationToken;
use tonic::Status;

#[derive(Clone, Default)]
pub struct Ending {
    signal: CancellationToken,
    cause: Arc<OnceLock<String>>,
}

impl Ending {
    /// The first cause is the one that stays.
    pub fn end(&self, cause: &str) {
        self.cause.get_or_init(|| cause.into());
        self.signal.cancel();
    }

    pub fn has_come(&self) -> bool {
        self.signal.is_cancelled()
    }

    /// Drops `work` at the end. A failure after the end is put down to its cause.
    pub async fn bound<T>(
        &self,
        work: impl Future<Output = Result<T, Status>>,
    ) -> Result<T, Status> {
        match (self.signal.run_until_cancelled(work).await, self.cause.get()) {
            (Some(Err(_)) | None, Some(cause)) => Err(Status::unavailable(cause)),
            (outcome, _) => outcome.expect("the cause is set before the signal"),
        }
    }
}

/// Spawned tasks are aborted at the end.
impl<F: Future<Output = ()> + Send + 'static> hyper::rt::Executor<F> for Ending {
    fn execute(&self, task: F) {
        tokio::spawn(self.signal.clone().run_until_cancelled_owned(task));
    }
}
