//! Sessions: requests that depend on one another, such as the turns of a conversation, or an agent
//! and its sub-agents.
//!
//! A dataset describes a session as a [`Script`] of steps. A conversation is a chain of steps, and
//! an agent with sub-agents is a graph with forks and joins. A [`Play`] builds each step's request,
//! and a [`Session`] decides when each step is due.

mod blocks;
mod builder;
mod ideal_cache;
mod live_reply;
mod player;
mod recorded;
mod script;
mod source;
#[cfg(test)]
mod tests;

use std::sync::Arc;

pub use self::blocks::{BlockSpan, BlockText};
pub use self::builder::{BuildQueue, builder};
pub use self::ideal_cache::IdealCache;
pub use self::player::Play;
pub use self::recorded::PartBuilder;
pub use self::script::{
    AfterFailure, BodyFields, Context, Cue, Gate, History, Part, Quote, Script, Step, ToolCallRef,
};
pub use self::source::{Pauses, PlayPosition, ReplaySpec, SessionSource};
use crate::record::{Failure, Instant, Outcome, Reply};

/// The state machine of one running session. The engine tells it when a request has started or
/// ended, and it says which steps are now due. It reads no clock and does no I/O.
///
/// Every step is either handed out once as due, or counted as unsent.
pub struct Session {
    play: Arc<Play>,
    states: Vec<State>,
    /// For each step, the steps that wait for it, and whether they wait for its start or its end.
    dependents: Vec<Vec<(usize, Cue)>>,
    began: Instant,
    /// How many steps have neither ended nor been given up.
    open: usize,
    /// How many steps were given up since the last call of [`Self::take_unsent`].
    unsent: u64,
    /// The steps that [`Self::poll_due`] has yet to hand out, and their due times.
    due: Vec<(usize, Instant)>,
}

#[derive(Clone, Copy)]
enum State {
    /// The step waits for so many more starts or ends of other steps.
    Waiting {
        cues: usize,
    },
    Due,
    Sent {
        at: Instant,
    },
    Ended {
        sent: Instant,
        at: Instant,
    },
    Unsent,
}

impl Session {
    pub fn new(play: Play) -> Self {
        let steps = &play.script.steps;
        let mut dependents = vec![Vec::new(); steps.len()];
        for (nth, step) in steps.iter().enumerate() {
            debug_assert!(step.gate.cues().all(|cue| cue.step() < nth), "a step waits for a later");
            step.gate.cues().for_each(|cue| dependents[cue.step()].push((nth, cue)));
        }
        let waiting = |step: &Step| State::Waiting { cues: step.gate.cues().count() };
        Self {
            states: steps.iter().map(waiting).collect(),
            dependents,
            began: Instant::default(),
            open: steps.len(),
            unsent: 0,
            due: Vec::new(),
            play: Arc::new(play),
        }
    }

    pub fn play(&self) -> &Arc<Play> {
        &self.play
    }

    pub fn script(&self) -> &Script {
        &self.play.script
    }

    pub fn own_bytes(&self) -> usize {
        size_of::<Self>() + size_of_val(&*self.states) + self.play.script.own_bytes()
    }

    /// Starts the session at `at`, and returns when its first step is due. [`Self::poll_due`] does
    /// not report that step.
    pub fn begin(&mut self, at: Instant) -> Instant {
        self.began = at;
        for step in (0..self.states.len()).rev() {
            if matches!(self.states[step], State::Waiting { cues: 0 }) {
                self.make_due(step);
            }
        }
        self.due.pop().map_or(at, |(_, due)| due)
    }

    /// Takes a step that no longer waits for any other, with the time at which it is due.
    pub fn poll_due(&mut self) -> Option<(usize, Instant)> {
        self.due.pop()
    }

    /// Reports that a step's request has started. `at` is the time at which it was meant to start,
    /// so that the client's lateness does not delay the steps that wait for it.
    pub fn handle_start(&mut self, step: usize, at: Instant) {
        self.states[step] = State::Sent { at };
        self.notify_dependents(Cue::Start(step));
    }

    /// Reports that a step's request has ended. After a failure, the script's [`AfterFailure`]
    /// decides which steps are still sent.
    pub fn handle_end(&mut self, step: usize, outcome: &Outcome, reply: &Reply, at: Instant) {
        let sent = if let State::Sent { at } = self.states[step] { at } else { at };
        (self.states[step], self.open) = (State::Ended { sent, at }, self.open - 1);
        match (outcome, self.play.script.after_failure) {
            (Outcome::Success, _) => {
                self.play.keep_reply(step, reply);
                self.notify_dependents(Cue::End(step));
            }
            // The session goes on, and later prompts hold the recorded tool call, just as if the
            // server had passed the broken call on.
            (Outcome::Failure(failure), AfterFailure::EndSession)
                if self.play.script.steps[step].forces_call()
                    && is_tool_call_parse_error(failure) =>
            {
                self.notify_dependents(Cue::End(step));
            }
            (_, AfterFailure::EndSession) => self.give_up_all(),
            (Outcome::Failure(failure), AfterFailure::GoOnUnlessTooLong)
                if failure.is_overflow() =>
            {
                self.end_agent(step, at);
            }
            (Outcome::Failure(_), AfterFailure::GoOn | AfterFailure::GoOnUnlessTooLong) => {
                self.notify_dependents(Cue::End(step));
            }
            _ => {
                let waiting =
                    self.dependents[step].iter().filter(|(_, cue)| *cue == Cue::End(step));
                self.give_up_each(waiting.map(|(dependent, _)| *dependent).collect());
            }
        }
    }

    /// Skips the later requests of a failed step's agent, and the sub-agents that they would start.
    /// A parent that waits for the agent goes on.
    fn end_agent(&mut self, failed: usize, at: Instant) {
        let (mut ended, mut next) = (vec![failed], 0);
        while let Some(&step) = ended.get(next) {
            for &(dependent, cue) in &self.dependents[step] {
                let follows = self.play.script.steps[dependent].gate.after.contains(&cue);
                if follows && matches!(self.states[dependent], State::Waiting { .. }) {
                    self.states[dependent] = State::Ended { sent: at, at };
                    (self.open, self.unsent) = (self.open - 1, self.unsent + 1);
                    ended.push(dependent);
                }
            }
            next += 1;
        }
        ended.into_iter().for_each(|step| self.notify_dependents(Cue::End(step)));
    }

    /// Marks a step as unsent, and with it every step that waits for it.
    pub fn give_up(&mut self, step: usize) {
        self.give_up_each(vec![step]);
    }

    pub fn give_up_all(&mut self) {
        self.give_up_each((0..self.states.len()).collect());
    }

    pub fn is_given_up(&self, step: usize) -> bool {
        matches!(self.states[step], State::Unsent)
    }

    /// How many steps were given up since the last call.
    pub fn take_unsent(&mut self) -> u64 {
        std::mem::take(&mut self.unsent)
    }

    pub fn is_over(&self) -> bool {
        self.open == 0
    }

    fn give_up_each(&mut self, mut steps: Vec<usize>) {
        while let Some(step) = steps.pop() {
            if matches!(self.states[step], State::Waiting { .. } | State::Due) {
                self.states[step] = State::Unsent;
                (self.open, self.unsent) = (self.open - 1, self.unsent + 1);
                steps.extend(self.dependents[step].iter().map(|(dependent, _)| *dependent));
            }
        }
        self.due.retain(|(step, _)| matches!(self.states[*step], State::Due));
    }

    /// Tells the steps that wait for `cue` that it has happened.
    fn notify_dependents(&mut self, cue: Cue) {
        for nth in 0..self.dependents[cue.step()].len() {
            let (dependent, awaited) = self.dependents[cue.step()][nth];
            if let (State::Waiting { cues }, true) = (&mut self.states[dependent], awaited == cue) {
                *cues -= 1;
                if *cues == 0 {
                    self.make_due(dependent);
                }
            }
        }
    }

    /// Computes the due time of a step that waits for nothing more, by the rules of [`Gate`].
    fn make_due(&mut self, step: usize) {
        let gate = &self.play.script.steps[step].gate;
        let time_of = |cue: Cue| match (cue, self.states[cue.step()]) {
            (Cue::Start(_), State::Sent { at } | State::Ended { sent: at, .. })
            | (Cue::End(_), State::Ended { at, .. }) => at,
            _ => self.began,
        };
        let ready = gate.after.iter().copied().map(time_of).max().unwrap_or(self.began);
        let joined = gate.joins.iter().map(|step| time_of(Cue::End(*step))).max();
        let due = joined.filter(|joined| *joined > ready).unwrap_or(ready + gate.delay);
        self.due.push((step, due.max(self.began + gate.not_before)));
        self.states[step] = State::Due;
    }
}

/// Whether the server failed a request because it could not parse the model's tool call, as
/// llama.cpp and Groq do.
fn is_tool_call_parse_error(failure: &Failure) -> bool {
    let message = failure.message.to_lowercase().replace('_', " ");
    let names_call = ["tool call", "tool use", "call a function"];
    names_call.iter().any(|words| message.contains(words)) && !failure.is_overflow()
}
