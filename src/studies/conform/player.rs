//! Plays streams through the subject, and judges what comes of them.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::{io, thread};

use super::adapter::Adapter;
use super::answer::{Answer, End};
use super::api::Api;
use super::cases::{Procedure, Staleness, plain};
use super::gateway::Gateway;
use super::judge::{Outcome, Reason, judge};
use super::patience::{POLL, Patience};
use super::script::Script;
use super::stream::Stream;
use super::upstream::{Exchange, Upstream};
use crate::record::Nanos;
use crate::sys::{self, scoped_thread};

/// A token is held back if it takes this long. A busy machine delays one by far less.
const MAX_DELAY: Nanos = Nanos::from_millis(80);
/// A subject has this long to notice that a connection is free again, or that it has been closed.
const SETTLING: Nanos = Nanos::from_millis(100);
/// A case begins no further round after this time, so that a slow gateway still ends its pass soon.
const ROUNDS_TIME: Nanos = Nanos::from_secs(1);
/// A gateway has this many time limits to let the control case through.
const RECOVERY_LIMITS: f64 = 2.0;

pub enum Subject {
    Gateway(Box<Gateway>),
    Client(Adapter),
}

/// One stream, and what came of it.
pub struct Trial {
    pub exchange: Arc<Exchange>,
    pub answer: Option<Answer>,
    /// It is `None` if the trial passed.
    pub reason: Option<Reason>,
}

impl Trial {
    pub fn outcome(&self) -> Outcome {
        self.reason.as_ref().map_or(Outcome::Pass, Reason::outcome)
    }

    pub fn has_reached_upstream(&self) -> bool {
        self.exchange.log().active_at.is_some()
    }
}

pub struct Player<'a> {
    pub upstream: Upstream,
    pub subject: Subject,
    pub patience: Patience<'a>,
}

impl Player<'_> {
    pub fn is_interrupted(&self) -> bool {
        self.patience.interrupt.load(Relaxed)
    }

    pub fn is_gateway(&self) -> bool {
        matches!(self.subject, Subject::Gateway(_))
    }

    /// Makes the requests of a case, and returns the worst of their trials.
    pub fn play_case(&mut self, procedure: &Procedure) -> Option<Trial> {
        let mut trial = match procedure {
            Procedure::Once(script) => self.play(script.to_stream()),
            Procedure::Together { scripts, rounds } => {
                let deadline = sys::now() + ROUNDS_TIME;
                let rounds = (0..*rounds).take_while(|nth| *nth == 0 || sys::now() < deadline);
                let mut trials = rounds.filter_map(|_| self.play_together(scripts));
                let first = trials.next()?;
                let has_failed = |trial: &Trial| trial.outcome() == Outcome::Fail;
                if has_failed(&first) { first } else { trials.find(has_failed).unwrap_or(first) }
            }
            Procedure::Reuse(script, staleness) => self.play_reuse(script, *staleness),
        };
        let needs_http_11 = procedure.scripts().iter().any(|it| it.delivery.needs_http_11());
        if needs_http_11 && trial.exchange.log().is_http_10 {
            trial.reason = Some(Reason::OldHttp);
        }
        Some(trial)
    }

    pub fn play(&mut self, stream: Stream) -> Trial {
        let mut trial = self.try_once(stream);
        // A delay may be the machine's, so it counts only if it comes again.
        if matches!(trial.reason, Some(Reason::HeldBack(_))) {
            trial = self.try_once(trial.exchange.stream.clone());
        }
        self.upstream.clear();
        trial
    }

    /// Plays the control case, and again for a while if it does not get through. A gateway may still be
    /// starting, or may shun its upstream after an error.
    pub fn play_control(&mut self, api: Api) -> Trial {
        let deadline = sys::now() + self.patience.limit.times(RECOVERY_LIMITS);
        loop {
            let trial = self.play(plain(api).to_stream());
            let status = trial.answer.as_ref().and_then(|it| it.wire.as_ref()?.status);
            let may_mend = self.is_gateway()
                && !trial.has_reached_upstream()
                && status.is_none_or(|it| it >= 500);
            if !may_mend || sys::now() > deadline || self.is_interrupted() {
                return trial;
            }
            thread::sleep(SETTLING.into());
        }
    }

    /// Whether the subject still works. An adapter does, since it is started again.
    pub fn recovers(&mut self, api: Api) -> bool {
        !self.is_gateway() || (0..2).any(|_| self.play_control(api).outcome() != Outcome::Fail)
    }

    /// Leaves the upstream's connections as they are.
    fn try_once(&mut self, stream: Stream) -> Trial {
        let exchange = self.upstream.offer(stream);
        let answer = match &mut self.subject {
            Subject::Gateway(gateway) => gateway.ask(&exchange, self.patience),
            Subject::Client(adapter) => adapter.ask(&exchange, self.patience),
        };
        self.conclude(exchange, answer)
    }

    fn play_together(&self, scripts: &[Script]) -> Option<Trial> {
        let Subject::Gateway(gateway) = &self.subject else { return None };
        let exchanges =
            Vec::from_iter(scripts.iter().map(|it| self.upstream.offer(it.to_stream())));
        let patience = self.patience;
        let answers = thread::scope(|scope| {
            let call = |it| scoped_thread::spawn(scope, "call", move || gateway.ask(it, patience));
            let calls = Vec::from_iter(exchanges.iter().map(Arc::as_ref).map(call));
            if let Some(Err(error)) = calls.iter().find(|call| call.is_err()) {
                log::warn!("{error}");
            }
            let answer =
                |call: io::Result<_>| call.map_or(Err(Reason::NotRun), scoped_thread::join);
            Vec::from_iter(calls.into_iter().map(answer))
        });
        self.upstream.clear();
        let trials =
            exchanges.into_iter().zip(answers).map(|(it, answer)| self.conclude(it, answer));
        trials.max_by_key(Trial::outcome)
    }

    /// Only the second request is judged, since other cases judge replies like the first.
    fn play_reuse(&mut self, first: &Script, staleness: Staleness) -> Trial {
        self.try_once(first.to_stream());
        thread::sleep(SETTLING.into());
        if staleness == Staleness::ClosesWhileIdle {
            self.upstream.clear();
            thread::sleep(SETTLING.into());
        }
        let is_stale = staleness == Staleness::ClosesAsTheRequestComes;
        let mut trial =
            self.play(plain(first.api).delivered(|it| it.is_stale = is_stale).to_stream());
        if trial.exchange.log().was_stale
            && matches!(trial.reason, Some(Reason::HealthyStreamFailed(_)))
        {
            trial.reason = Some(Reason::NotSentAgain);
        }
        thread::sleep(SETTLING.into());
        trial
    }

    fn conclude(&self, exchange: Arc<Exchange>, answer: Result<Answer, Reason>) -> Trial {
        let reason = match &answer {
            Err(reason) => Some(reason.clone()),
            Ok(answer) if exchange.stream.expected.end == End::HungUp => {
                self.judge_hang_up(&exchange, answer)
            }
            // A subject that fails every request would otherwise look right on every broken stream.
            Ok(Answer { error: Some(error), .. }) if exchange.log().active_at.is_none() => {
                Some(Reason::NotForwarded(error.clone()))
            }
            Ok(answer) => {
                let delay = longest_delay(&exchange, answer).map(Reason::HeldBack);
                [delay, judge(&exchange.stream.expected, answer)]
                    .into_iter()
                    .flatten()
                    .max_by_key(Reason::outcome)
            }
        };
        Trial { exchange, answer: answer.ok(), reason }
    }

    /// The caller has just hung up, unless the reply ended before that.
    fn judge_hang_up(&self, exchange: &Exchange, answer: &Answer) -> Option<Reason> {
        if exchange.log().waiting_since.is_none() {
            let error = answer.error.as_deref().unwrap_or("the reply ended early");
            return Some(Reason::HealthyStreamFailed(error.to_owned()));
        }
        let deadline = sys::now() + self.patience.limit;
        while !exchange.log().has_seen_hang_up {
            if self.is_interrupted() {
                return Some(Reason::NotRun);
            } else if sys::now() > deadline {
                return Some(Reason::LostHangUp(self.patience.limit));
            }
            thread::sleep(POLL.into());
        }
        None
    }
}

/// Returns the longest delay of a paced token, if at least half of them were held back.
fn longest_delay(exchange: &Exchange, answer: &Answer) -> Option<Nanos> {
    let (log, arrivals) = (exchange.log(), &answer.wire.as_ref()?.arrivals);
    let delays = Vec::from_iter(log.sent.iter().filter_map(|(write, written_at)| {
        let due = Some(write.rest?.output_bytes).filter(|bytes| *bytes > 0)?;
        Some(arrivals.iter().find(|(len, _)| *len >= due)?.1 - *written_at)
    }));
    let held = delays.iter().filter(|delay| **delay > MAX_DELAY).count();
    delays.iter().copied().max().filter(|_| 2 * held >= delays.len())
}
