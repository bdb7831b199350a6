//! The way to one workload cluster, which outlasts its credentials and notices silence.

use std::{sync::Arc, time::Duration};

use futures::stream;
use kube::Client;
use parking_lot::Mutex;
use slipway_controller::{Feed, Pass, WATCH_SECONDS};
use tokio::{sync::watch, time::timeout};

/// Each watch is asked for anew well within this time, so there is no need for a probe.
const SILENCE: Duration = Duration::from_secs(WATCH_SECONDS as u64 + 8);

pub struct Link {
    /// Sends each request with the newest credentials, so that watches need not list again.
    pub client: Client,
    /// With the version of the Secret that it was made from.
    newest: Arc<Mutex<(u64, Client)>>,
    is_silent: Feed<bool>,
}

impl Link {
    pub fn new(version: u64, client: &Client) -> Self {
        let newest = Arc::new(Mutex::new((version, client.clone())));
        let (current, (answers, heard)) = (newest.clone(), watch::channel(()));
        let send = tower::service_fn(move |request| {
            let (client, answers) = (current.lock().1.clone(), answers.clone());
            async move { client.send(request).await.inspect(|_| answers.send_replace(())) }
        });
        let changes = stream::unfold((heard, false), async |(mut heard, was_silent)| {
            if was_silent {
                heard.changed().await.ok()?;
            } else {
                while let Ok(answer) = timeout(SILENCE, heard.changed()).await {
                    answer.ok()?;
                }
            }
            Some((!was_silent, (heard, !was_silent)))
        });
        Self {
            client: Client::new(send, "default"),
            newest,
            is_silent: Feed::start(false, changes),
        }
    }

    pub fn offer(&self, version: u64, client: &Client) {
        let mut newest = self.newest.lock();
        if version > newest.0 {
            *newest = (version, client.clone());
        }
    }

    pub fn check(&self, pass: &mut Pass) -> Result<(), String> {
        match self.is_silent.get(pass) {
            true => Err(format!("it has not answered for {SILENCE:?}")),
            false => Ok(()),
        }
    }
}
