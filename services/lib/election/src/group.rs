//! Holding a share of a group's shards.

use std::{convert::Infallible, time::Duration};

use slipway_proto::leader::RebalanceRequest;
use tokio::time::{sleep, timeout};

use crate::{Mandate, Shards};

const CALL_TIMEOUT: Duration = Duration::from_secs(3);
/// How long an offer that has been acted on is ignored. It lingers if the coordinator's cache lags.
const SAME_OFFER: Duration = Duration::from_secs(2);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_millis(500);

/// Does the work of whichever shards it is given.
pub trait ShardOwner {
    /// Starts on shards whose previous owner has stopped.
    fn take(&self, shards: &Shards) -> impl Future<Output = ()>;
    /// Returns once the work on them has stopped.
    fn give_up(&self, shards: &Shards) -> impl Future<Output = ()>;
}

impl Mandate {
    /// Keeps `owner` at this member's share. Run it within the term of a [`join_group`] campaign.
    ///
    /// [`join_group`]: crate::Campaign::join_group
    pub async fn hold_shards(&self, owner: &impl ShardOwner) -> Infallible {
        let (mut news, mut using) = (self.news.clone(), Shards::new());
        // Until a call is answered, the table may differ from what we use.
        let (mut request, mut in_doubt) = (0, true);
        loop {
            let offer = news.borrow_and_update().offer.clone().unwrap_or_default();
            // An empty share is from a cache that has not seen this member yet.
            let surplus = if offer.share.is_empty() {
                Shards::new()
            } else {
                &using - &offer.share.iter().copied().collect()
            };
            if surplus.is_empty() && !offer.request_due && !in_doubt {
                if news.changed().await.is_err() {
                    return std::future::pending().await;
                }
                continue;
            }
            if !surplus.is_empty() {
                owner.give_up(&surplus).await;
                using = &using - &surplus;
            }

            request += 1;
            let call = RebalanceRequest {
                election: Some(self.election.clone()),
                request,
                using: using.iter().copied().collect(),
            };
            let answer = timeout(CALL_TIMEOUT, self.coordinator().rebalance(call))
                .await
                .ok()
                .and_then(Result::ok);
            in_doubt = answer.is_none();
            let gained = &answer
                .into_iter()
                .flat_map(|answer| answer.into_inner().shards)
                .collect::<Shards>()
                - &using;
            if !gained.is_empty() {
                owner.take(&gained).await;
                using.extend(gained);
            }
            if in_doubt {
                sleep(PAUSE_AFTER_FAILURE).await;
            } else {
                timeout(SAME_OFFER, news.wait_for(|news| news.offer.as_ref() != Some(&offer)))
                    .await
                    .ok();
            }
        }
    }
}
