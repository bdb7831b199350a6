//! The loop that drives one object: observe, plan, act, report, sleep.

use std::{sync::Arc, time::Duration};

use anyhow::anyhow;
use jiff::Timestamp;
use kube::{ResourceExt, core::object::HasStatus};
use serde_json::json;
use slipway_apiserver::{explain, is_conflict};
use slipway_panics::contain;
use tokio::time::{Instant, timeout};
use tracing::{Instrument, Span, debug, error, error_span, field::Empty, info, warn};

use crate::{
    Controller, Event, Gate, Journal, Key, Meta, Next, Pass, Report, patch::difference, run::Named,
    waits::Wait,
};

const STEP_TIMEOUT: Duration = Duration::from_secs(60);
/// See [`Controller::is_news`].
const STATUS_DELAY: Duration = Duration::from_secs(1);
const FIRST_RETRY: Duration = Duration::from_millis(100);
const LAST_RETRY: Duration = Duration::from_secs(30);
/// Which failure in a row users are told of. Most have passed by then.
const ALARMING_FAILURE: u32 = 4;

pub struct Driver<C: Controller> {
    controller: Arc<C>,
    gate: Arc<Gate>,
    journal: Journal,
    key: Key,
    /// Whom the memory is about.
    uid: Option<String>,
    memory: C::Memory,
    /// A step that is not to be taken again before the given time.
    held: Option<(&'static str, Instant)>,
    retry: Duration,
    failures: u32,
    /// When a status that has been held back is due.
    status_due: Option<Instant>,
    wait: Option<Wait>,
}

enum Outcome {
    Done,
    /// It was planned on a view that the watch is about to correct.
    Outdated,
    Failed(String),
}

impl<C: Controller> Driver<C> {
    pub fn new(controller: Arc<C>, gate: Arc<Gate>, journal: Journal, key: Key) -> Self {
        let memory = C::Memory::default();
        Self {
            controller,
            gate,
            journal,
            key,
            uid: None,
            memory,
            held: None,
            retry: FIRST_RETRY,
            failures: 0,
            status_due: None,
            wait: None,
        }
    }

    /// Returns the object's key once it is gone.
    pub async fn drive(mut self) -> Key {
        let mut previous = Pass::default();
        loop {
            let mut pass = Pass::default();
            let Some(object) = self.controller.objects().get(&mut pass, &self.key) else {
                return self.key;
            };
            let pause = match self.gate.enter(&mut pass, C::shard(&object)) {
                // Boxed, so that a sleeping task does not carry the state of its largest step.
                Some(permit) => permit.run(contain(Box::pin(self.pass(&mut pass, object)))).await,
                None => None,
            };
            let pause = match pause {
                Some(Some(pause)) => pause,
                Some(None) => {
                    error!(kind = C::NAME, object = %self.key, "the controller panicked");
                    self.back_off()
                }
                // It is another replica's now, so what we remember of it will be out of date.
                None => {
                    (self.uid, self.wait) = (None, None);
                    Duration::MAX
                }
            };
            // The earlier pass ends only now, so that the watches which both use stay open.
            drop(std::mem::replace(&mut previous, pass));
            if !pause.is_zero() {
                timeout(pause, previous.outdated()).await.ok();
            }
            tokio::task::yield_now().await;
        }
    }

    /// Returns how long to sleep if nothing that was read changes.
    async fn pass(&mut self, pass: &mut Pass, object: Arc<C::Object>) -> Duration {
        if object.is_finalized() {
            return Duration::MAX;
        }
        self.journal.passes.get_or_create(&[("kind", C::NAME)]).inc();
        if self.uid != object.uid() {
            (self.uid, self.memory, self.held) = (object.uid(), C::Memory::default(), None);
            self.wait = None;
        }
        let observed = self.controller.observe(pass, object.clone(), &self.memory);
        if pass.is_early() {
            return Duration::MAX;
        }
        let report = match C::plan(&observed) {
            Ok(()) => Report::settled(Timestamp::now()),
            Err(Next::Wait(reason)) => {
                let is_new = !self.is_waiting_for(reason.name(), &observed);
                if is_new && C::is_alarming(&reason) {
                    self.journal.events.post(&*object, Event::warning(reason.name(), &reason));
                }
                Report::held_up(reason.name(), reason, Timestamp::now())
            }
            Err(Next::Act(step)) => return self.advance(pass, &object, &observed, step).await,
        };
        self.held = None;
        let Some(status_pause) = self.report(&object, &observed, &report).await else {
            return self.back_off();
        };
        (self.retry, self.failures) = (FIRST_RETRY, 0);
        C::timer(&observed).map_or(status_pause, |timer| timer.min(status_pause))
    }

    /// The status is written only if the step fails: otherwise the next pass knows more.
    async fn advance(
        &mut self,
        pass: &Pass,
        object: &C::Object,
        observed: &C::Observed,
        step: C::Step,
    ) -> Duration {
        let name = step.name();
        if let Some((held, until)) = self.held.take()
            && held == name
            && Instant::now() < until
        {
            self.held = Some((held, until));
            return until - Instant::now();
        }
        let (is_remembered, event) = (C::is_remembered(&step), C::event(&step));
        self.wait.iter_mut().for_each(Wait::may_be_over);
        let outcome = self.take(observed, step).await;
        let labels = [("kind", C::NAME), ("step", name), ("outcome", outcome.label())];
        self.journal.steps.get_or_create(&labels).inc();
        if let (Outcome::Done, Some(event)) = (&outcome, event) {
            self.journal.events.post(object, event);
        }
        match outcome {
            Outcome::Done | Outcome::Failed(_) if is_remembered => return Duration::ZERO,
            Outcome::Done if pass.is_outdated() => return Duration::ZERO,
            // Nothing visible came of it yet, so planning it again would only spin.
            Outcome::Done => {}
            Outcome::Outdated => return self.back_off(),
            Outcome::Failed(cause) => {
                let report =
                    Report::held_up("StepFailed", format!("{name}: {cause}"), Timestamp::now());
                self.failures = self.failures.saturating_add(1);
                if self.failures == ALARMING_FAILURE {
                    self.journal
                        .events
                        .post(object, Event::warning("StepFailed", report.message()));
                }
                self.status_due = Some(Instant::now());
                self.report(object, observed, &report).await;
            }
        }
        self.held = Some((name, Instant::now() + self.back_off()));
        Duration::ZERO
    }

    async fn take(&mut self, observed: &C::Observed, step: C::Step) -> Outcome {
        let (kind, name, object) = (C::NAME, step.name(), self.key.to_string());
        let routine = C::is_routine(&step);
        let span = C::trace(observed).filter(|_| !routine).map_or_else(Span::none, |parent| {
            let title = format!("{kind} {name}");
            let span =
                error_span!(parent: None, "step", otel.name = title, object, trace_id = Empty);
            slipway_trace::child_of(parent, span)
        });
        let acting = self.controller.act(observed, step, &mut self.memory).instrument(span.clone());
        let result = timeout(STEP_TIMEOUT, acting).await;
        let _within = span.enter();
        match result.unwrap_or_else(|_| Err(anyhow!("timed out"))) {
            Ok(()) if routine => Outcome::Done,
            Ok(()) => {
                info!(kind, object, step = name, "done");
                Outcome::Done
            }
            Err(error) if error.downcast_ref().is_some_and(is_conflict) => {
                debug!(kind, object, step = name, "outdated");
                Outcome::Outdated
            }
            Err(error) => {
                let cause = explain(error.as_ref());
                warn!(kind, object, step = name, cause, "failed");
                slipway_trace::fail(&span, &cause);
                Outcome::Failed(cause)
            }
        }
    }

    /// Returns how soon the status needs another pass, or none if it could not be written.
    async fn report(
        &mut self,
        object: &C::Object,
        observed: &C::Observed,
        report: &Report,
    ) -> Option<Duration> {
        self.note_wait(observed, report);
        let (old, now) = (json!(object.status()), Instant::now());
        let (new, urgent, milestone) = {
            let new = C::status(observed, report);
            let urgent = report.obstacle.is_none() || C::is_news(object, &new);
            (json!(new), urgent, C::milestone(object, &new))
        };
        if let Some(patch) = difference(&old, &new) {
            let due = *self.status_due.get_or_insert(now + STATUS_DELAY);
            if now < due && !urgent {
                return Some(due - now);
            }
            if let Err(error) = self.controller.objects().patch_status(object, patch).await {
                if !matches!(&error, kube::Error::Api(status) if status.is_conflict() || status.is_not_found())
                {
                    warn!(kind = C::NAME, object = %self.key, cause = explain(&error), "cannot write the status");
                }
                return None;
            }
            if let Some(event) = milestone {
                self.journal.events.post(object, event);
            }
        }
        self.status_due = None;
        Some(Duration::MAX)
    }

    fn is_waiting_for(&self, reason: &str, observed: &C::Observed) -> bool {
        self.wait.as_ref().is_some_and(|wait| wait.is(reason, C::trace(observed)))
    }

    fn note_wait(&mut self, observed: &C::Observed, report: &Report) {
        if report.code().is_none_or(|reason| !self.is_waiting_for(reason, observed)) {
            self.wait = None;
        }
        if let Some((reason, message)) = &report.obstacle {
            let sort = (C::NAME, *reason);
            let begin = || self.journal.waits.begin(sort, self.key.to_string(), C::trace(observed));
            self.wait.get_or_insert_with(begin).goes_on(message);
        }
    }

    fn back_off(&mut self) -> Duration {
        let pause = self.retry;
        self.retry = (pause * 2).min(LAST_RETRY);
        pause
    }
}

impl Outcome {
    fn label(&self) -> &'static str {
        match self {
            Self::Done => "done",
            Self::Outdated => "outdated",
            Self::Failed(_) => "failed",
        }
    }
}
