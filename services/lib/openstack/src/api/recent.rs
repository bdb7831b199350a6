//! Answers that all users of a login share for a moment, as the machines of one template ask alike.

use std::{collections::HashMap, sync::Arc, time::Duration};

use parking_lot::Mutex;
use tokio::{sync::OnceCell, time::Instant};

use super::{CloudError, Query, Resource};

const LASTS: Duration = Duration::from_secs(3);

type Answer = Arc<OnceCell<Vec<Resource>>>;

#[derive(Default)]
pub struct Recent(Mutex<HashMap<Arc<Query>, (Instant, Answer)>>);

impl Recent {
    /// Runs `read` unless another has, or is doing so. A failure is not shared.
    pub async fn get(
        &self,
        query: &Arc<Query>,
        read: impl Future<Output = Result<Vec<Resource>, CloudError>>,
    ) -> Result<Vec<Resource>, CloudError> {
        let answer = {
            let mut answers = self.0.lock();
            answers.retain(|_, (asked, _)| asked.elapsed() < LASTS);
            answers
                .entry(query.clone())
                .or_insert_with(|| (Instant::now(), Answer::default()))
                .1
                .clone()
        };
        answer.get_or_try_init(|| read).await.cloned()
    }
}
