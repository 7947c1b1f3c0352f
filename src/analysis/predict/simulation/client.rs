//! The simulated client: when each request is sent. It follows the rules of `tokenwire run`.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, HashMap, VecDeque};

use super::outcome::Served;
use crate::record::Nanos;
use crate::run::Turn;
use crate::workload::Cue;

/// The time between two requests of an opening burst, which cannot all be written at once.
const SEND_TIME: Nanos = Nanos::from_micros(20);

/// All that a run sends. It needs a `count`, or else a `duration` and a `concurrency`.
#[derive(Clone, Copy, Default)]
pub struct Traffic<'a> {
    /// The prompts or sessions. They repeat if the run needs more.
    pub samples: &'a [Vec<Turn>],
    pub count: Option<u64>,
    /// When each sample is due. It is empty for a closed loop.
    pub due_times: &'a [Nanos],
    pub concurrency: Option<usize>,
    /// Nothing is sent after this time.
    pub duration: Option<Nanos>,
    /// The time that the client takes to fill a slot again.
    pub refill: Nanos,
}

/// A prompt or a session that has begun, and not yet ended.
struct Session<'a> {
    turns: &'a [Turn],
    start: Nanos,
    /// When each turn started and ended, as far as that is known.
    times: Vec<[Nanos; 2]>,
    /// For each turn, how many cues it still waits for, and which turns wait for one of its own.
    missing: Vec<usize>,
    followers: Vec<Vec<(Cue, usize)>>,
    in_flight: usize,
}

pub struct Client<'a> {
    traffic: Traffic<'a>,
    /// Every request that has been planned. Its place here is its id.
    pub requests: Vec<Served>,
    /// The session and the turn of each request.
    places: Vec<(u64, usize)>,
    sessions: HashMap<u64, Session<'a>>,
    opened: u64,
    /// The times from which slots are free.
    free_slots: VecDeque<Nanos>,
    unsent: BinaryHeap<Reverse<(Nanos, usize)>>,
}

impl<'a> Client<'a> {
    pub fn new(traffic: Traffic<'a>) -> Self {
        let slots =
            traffic.concurrency.map(|slots| slots as u64).into_iter().chain(traffic.count).min();
        let stagger = if traffic.due_times.is_empty() { SEND_TIME } else { Nanos::ZERO };
        let mut client = Self {
            traffic,
            requests: Vec::new(),
            places: Vec::new(),
            sessions: HashMap::new(),
            opened: 0,
            free_slots: (0..slots.unwrap_or(1)).map(|nth| stagger.times(nth as f64)).collect(),
            unsent: BinaryHeap::new(),
        };
        client.open_sessions();
        client
    }

    /// When the next request is sent, if no reply comes first.
    pub fn next_start(&self) -> Option<Nanos> {
        self.unsent.peek().map(|Reverse((start, _))| *start)
    }

    /// Takes the next request, with its id.
    pub fn send(&mut self) -> Option<(usize, &'a Turn)> {
        let Reverse((_, id)) = self.unsent.pop()?;
        let (session, turn) = self.places[id];
        Some((id, self.sessions.get(&session)?.turns.get(turn)?))
    }

    pub fn handle_end(&mut self, id: usize, now: Nanos) {
        let (number, turn) = self.places[id];
        let Some(session) = self.sessions.get_mut(&number) else { return };
        (session.times[turn][1], session.in_flight) = (now, session.in_flight - 1);
        let ready = session.release(Cue::End(turn));
        self.plan(number, ready, None);
        if self.sessions.get(&number).is_some_and(|session| session.in_flight == 0) {
            self.sessions.remove(&number);
            self.free_slots.push_back(now + self.traffic.refill);
            self.open_sessions();
        }
    }

    fn open_sessions(&mut self) {
        let Traffic { samples, count, due_times, duration, .. } = self.traffic;
        while count.is_none_or(|count| self.opened < count)
            && let Some(free) = self.free_slots.pop_front()
            && let Some(nth) = (self.opened as usize).checked_rem(samples.len())
        {
            let due = due_times.get(self.opened as usize).copied();
            let start = free.max(due.unwrap_or_default());
            if duration.is_some_and(|end| start > end) {
                return;
            }
            let session = Session::new(&samples[nth], start);
            let ready =
                Vec::from_iter((0..session.turns.len()).filter(|it| session.missing[*it] == 0));
            self.sessions.insert(self.opened, session);
            self.plan(self.opened, ready, due);
            self.opened += 1;
        }
    }

    /// Plans the turns that wait for nothing more. `due` is when a session that just opened was due.
    fn plan(&mut self, number: u64, mut ready: Vec<usize>, due: Option<Nanos>) {
        let Some(session) = self.sessions.get_mut(&number) else { return };
        while let Some(turn) = ready.pop() {
            let start = session.start_of(turn);
            if turn > 0 && self.traffic.duration.is_some_and(|end| start > end) {
                continue;
            }
            (session.times[turn][0], session.in_flight) = (start, session.in_flight + 1);
            ready.extend(session.release(Cue::Start(turn)));
            self.unsent.push(Reverse((start, self.requests.len())));
            self.places.push((number, turn));
            let due = due.filter(|_| turn == 0).unwrap_or(start);
            self.requests.push(Served {
                due,
                start,
                lengths: session.turns[turn].lengths,
                ..Served::default()
            });
        }
    }
}

impl<'a> Session<'a> {
    fn new(turns: &'a [Turn], start: Nanos) -> Self {
        let mut followers = vec![Vec::new(); turns.len()];
        for (nth, turn) in turns.iter().enumerate() {
            turn.gate.cues().for_each(|cue| followers[cue.step()].push((cue, nth)));
        }
        let missing = turns.iter().map(|turn| turn.gate.cues().count()).collect();
        Self {
            turns,
            start,
            times: vec![[start; 2]; turns.len()],
            missing,
            followers,
            in_flight: 0,
        }
    }

    /// Returns the turns for which `cue` was the last thing that they waited for.
    fn release(&mut self, cue: Cue) -> Vec<usize> {
        let waiting = self.followers[cue.step()].iter().filter(|(own, _)| *own == cue);
        let is_ready = |turn: &usize| {
            self.missing[*turn] -= 1;
            self.missing[*turn] == 0
        };
        waiting.map(|(_, turn)| *turn).filter(is_ready).collect()
    }

    fn start_of(&self, turn: usize) -> Nanos {
        let gate = &self.turns[turn].gate;
        let time = |cue: &Cue| self.times[cue.step()][usize::from(matches!(cue, Cue::End(_)))];
        let cued = gate.after.iter().map(time).max().unwrap_or(self.start);
        let joined =
            gate.joins.iter().map(|step| self.times[*step][1]).max().filter(|end| *end > cued);
        joined.unwrap_or(cued + gate.delay).max(self.start + gate.not_before)
    }
}
