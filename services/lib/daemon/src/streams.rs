//! Streamed answers, written as plain async functions.

use futures::{
    StreamExt,
    stream::{self, BoxStream},
};
use tokio::sync::mpsc;
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};
use tonic::{Response, Status};
use tracing::Instrument;

use crate::Permit;

pub type Stream<T> = BoxStream<'static, Result<T, Status>>;

/// Opens streams that end with their caller, with its permission, and with the daemon.
#[derive(Clone)]
pub struct Streams(pub(crate) CancellationToken);

/// Where a stream's messages go.
pub struct Outlet<T>(mpsc::Sender<T>);

impl<T> Outlet<T> {
    /// Waits while the caller is behind.
    pub async fn send(&self, message: T) {
        // Without a receiver, the task that calls this has been aborted already.
        self.0.send(message).await.ok();
    }
}

impl Streams {
    /// The stream has what `work` sends, and then its error. `work` is dropped with the stream, and
    /// runs even while the caller does not read, so that it can notice a failure and let go.
    pub fn open<T, F>(
        &self,
        permit: Permit,
        work: impl FnOnce(Outlet<T>) -> F,
    ) -> Result<Response<Stream<T>>, Status>
    where
        T: Send + 'static,
        F: Future<Output = Result<(), Status>> + Send + 'static,
    {
        let (sender, mut receiver) = mpsc::channel(1);
        let (lapse, work) = (permit.hold()?, work(Outlet(sender)));
        let work = self.0.clone().run_until_cancelled_owned(async {
            tokio::select! {
                outcome = work => outcome,
                cause = lapse => Err(cause),
            }
        });
        let task = AbortOnDropHandle::new(tokio::spawn(work.in_current_span()));
        let failure = stream::once(task).filter_map(async |ended| match ended {
            Ok(Some(outcome)) => outcome.err(),
            _ => Some(Status::unavailable("the daemon is stopping")),
        });
        let messages = stream::poll_fn(move |cx| receiver.poll_recv(cx));
        Ok(Response::new(messages.map(Ok).chain(failure.map(Err)).boxed()))
    }
}
