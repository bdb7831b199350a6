//! tokio lets a task panic and the process live on without it. This makes that the exception.

use std::panic::{self, AssertUnwindSafe};

use futures::FutureExt;
use tokio::sync::mpsc;

tokio::task_local! {
    static CONTAINED: ();
}

/// Runs `work` so that a panic in it yields `None`, and concerns nobody else.
pub async fn contain<T>(work: impl Future<Output = T>) -> Option<T> {
    CONTAINED.scope((), AssertUnwindSafe(work).catch_unwind()).await.ok()
}

/// From now on, each panic in the process that is not contained is also described here.
pub fn watch() -> mpsc::UnboundedReceiver<String> {
    let ((sender, panics), print) = (mpsc::unbounded_channel(), panic::take_hook());
    panic::set_hook(Box::new(move |panic| {
        print(panic);
        if CONTAINED.try_with(|()| ()).is_err() {
            sender.send(panic.to_string().replace('\n', " ")).ok();
        }
    }));
    panics
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_forgotten_tasks_panic_is_reported_and_a_contained_one_is_not() {
        let mut panics = watch();
        assert_eq!(contain(async { panic!("contained") }).await, None::<()>);
        tokio::spawn(async { panic!("loose") });
        assert!(panics.recv().await.unwrap().ends_with("loose"));
    }
}
