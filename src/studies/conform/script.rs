//! A reply as a list of steps, from which both its bytes and its right reading follow. Cases are written
//! as scripts, and fuzzing draws and shrinks them.

use memchr::memmem;

use super::answer::{Content, End, Expected, ToolCall};
use super::api::{Api, Finish, Part};
use super::stream::{Delivery, Ending, Piece, Rest, Split, Stream};
use crate::mock::{Feature, Features, Scope, forms};
use crate::record::Nanos;

/// The pause after a paced token. It is twice the delay at which a token counts as held back.
pub const PACE: Nanos = Nanos::from_millis(160);

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Script {
    pub api: Api,
    pub steps: Vec<Step>,
    pub delivery: Delivery,
    /// This many bytes at the end of the body are left out.
    pub missing_bytes: usize,
}

/// A part of the reply, and the form in which it is sent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Step {
    pub part: Part,
    /// The part goes into the event of the step before, if the API allows that.
    pub shares_event: bool,
    pub features: Features,
    /// The size of an unknown field in each of its events.
    pub padding: usize,
    /// The offsets in the step's bytes at which a new piece begins, in rising order.
    pub cuts: Vec<usize>,
    /// The step's last piece goes on into the next step.
    pub joins_next: bool,
    pub rest: Option<Nanos>,
}

impl From<Part> for Step {
    fn from(part: Part) -> Self {
        let (features, cuts) = Default::default();
        Self {
            part,
            shares_event: false,
            features,
            padding: 0,
            cuts,
            joins_next: false,
            rest: None,
        }
    }
}

impl Part {
    pub fn text(text: &str) -> Self {
        Self::Text(text.to_owned())
    }

    /// A step in which this part shares the event before it.
    pub fn shared(self) -> Step {
        Step { shares_event: true, ..self.into() }
    }
}

impl Script {
    /// A reply that opens, has these steps, and then neither finishes nor ends.
    pub fn unfinished(api: Api, steps: impl IntoIterator<Item: Into<Step>>) -> Self {
        let steps = [Part::Opening.into()].into_iter().chain(steps.into_iter().map(Into::into));
        Self { api, steps: steps.collect(), delivery: Delivery::default(), missing_bytes: 0 }
    }

    /// A whole reply with these steps.
    pub fn of(api: Api, steps: impl IntoIterator<Item: Into<Step>>) -> Self {
        let script = Self::unfinished(api, steps);
        let finish = script.usual_finish();
        script.then([Part::Finish(finish), Part::End])
    }

    pub fn usual_finish(&self) -> Finish {
        let has_calls = self.steps.iter().any(|step| matches!(step.part, Part::Call { .. }));
        if has_calls { Finish::ToolCalls } else { Finish::Stop }
    }

    pub fn saying<'a>(api: Api, tokens: impl IntoIterator<Item = &'a str>) -> Self {
        Self::of(api, tokens.into_iter().map(Part::text))
    }

    pub fn then(mut self, steps: impl IntoIterator<Item: Into<Step>>) -> Self {
        self.steps.extend(steps.into_iter().map(Into::into));
        self
    }

    /// Gives the feature to the response, or else to every step.
    pub fn with(self, feature: Feature) -> Self {
        match feature.scope() {
            Scope::Response | Scope::Chunk => self.delivered(|it| _ = it.features.insert(feature)),
            _ => self.each_step(|step| _ = step.features.insert(feature)),
        }
    }

    pub fn delivered(mut self, adjust: impl FnOnce(&mut Delivery)) -> Self {
        adjust(&mut self.delivery);
        self
    }

    pub fn split(self, split: Split) -> Self {
        self.delivered(|delivery| delivery.split = split)
    }

    pub fn ending(self, ending: Ending) -> Self {
        self.delivered(|delivery| delivery.ending = ending)
    }

    pub fn missing(self, missing_bytes: usize) -> Self {
        Self { missing_bytes, ..self }
    }

    pub fn each_step(mut self, adjust: impl FnMut(&mut Step)) -> Self {
        self.steps.iter_mut().for_each(adjust);
        self
    }

    /// Sends all events in one piece, apart from any cuts.
    pub fn joined(self) -> Self {
        self.each_step(|step| step.joins_next = true)
    }

    /// Cuts each step at the offsets that `find` gives for its bytes.
    pub fn cut(mut self, mut find: impl FnMut(&[u8]) -> Vec<usize>) -> Self {
        for (bytes, step) in self.bytes_of_steps().iter().zip(&mut self.steps) {
            step.cuts.extend(find(bytes));
            step.cuts.sort_unstable();
        }
        self
    }

    pub fn cut_every(self, len: usize) -> Self {
        self.cut(|bytes| (len..bytes.len()).step_by(len).collect())
    }

    /// Cuts `offset` bytes into each occurrence of `text`.
    pub fn cut_in(self, text: &str, offset: usize) -> Self {
        self.cut(|bytes| memmem::find_iter(bytes, text).map(|at| at + offset).collect())
    }

    pub fn to_stream(&self) -> Stream {
        let (mut pieces, mut open, mut output_bytes) = (Vec::<Piece>::new(), Vec::new(), 0);
        for (step, bytes) in self.steps.iter().zip(self.bytes_of_steps()) {
            let mut start = 0;
            for &cut in step.cuts.iter().filter(|cut| **cut < bytes.len()) {
                open.extend(&bytes[std::mem::replace(&mut start, cut)..cut]);
                pieces.push(std::mem::take(&mut open).into());
            }
            open.extend(&bytes[start..]);
            output_bytes += step.part.output().len();
            if !step.joins_next {
                let rest = step.rest.map(|duration| Rest { duration, output_bytes });
                pieces.push(Piece { bytes: std::mem::take(&mut open), rest });
            }
        }
        pieces.push(open.into());
        let mut missing = self.missing_bytes;
        for piece in pieces.iter_mut().rev() {
            let kept = piece.bytes.len().saturating_sub(missing);
            missing -= piece.bytes.drain(kept..).len();
        }
        pieces.retain(|piece| !piece.bytes.is_empty());
        let expected = Expected { end: self.end(), content: self.content() };
        Stream { api: self.api, delivery: self.delivery.clone(), pieces, expected }
    }

    pub fn bytes_of_steps(&self) -> Vec<Vec<u8>> {
        let events = self.api.events(self.steps.iter().map(|step| (&step.part, step.shares_event)));
        let mut all = Vec::from_iter(self.steps.iter().zip(events).map(|(step, events)| {
            let texts = events.iter().map(|event| {
                let data = forms::json(&event.data, step.padding, &step.features);
                forms::event(event.name.as_deref(), &data, &step.features)
            });
            String::from_iter(texts).into_bytes()
        }));
        if let Some(first) = all.first_mut()
            && self.delivery.features.contains(&Feature::ByteOrderMark)
        {
            first.splice(..0, forms::BYTE_ORDER_MARK.bytes());
        }
        all
    }

    fn content(&self) -> Content {
        let mut content = Content::default();
        for step in &self.steps {
            match &step.part {
                Part::Text(text) => content.text += text,
                Part::Reasoning(text) => content.reasoning += text,
                Part::Call { name, .. } => {
                    content
                        .tool_calls
                        .push(ToolCall { name: (*name).to_owned(), arguments: String::new() });
                }
                Part::Arguments { index, text } => {
                    content
                        .tool_calls
                        .get_mut(*index)
                        .into_iter()
                        .for_each(|it| it.arguments += text);
                }
                Part::Finish(finish) => {
                    content.finish = Some(self.api.finish_reason(*finish).to_owned())
                }
                Part::Usage(usage) => content.usage = Some(*usage),
                Part::Opening | Part::End | Part::Error(_) | Part::Garbled | Part::Filler(_) => {}
            }
        }
        content
    }

    fn end(&self) -> End {
        let has = |is_it: fn(&Part) -> bool| self.steps.iter().any(|step| is_it(&step.part));
        let is_clean = self.delivery.ending == Ending::Clean;
        if self.delivery.ending.is_hang_up() {
            End::HungUp
        } else if self.delivery.refusal.is_some() || has(|part| matches!(part, Part::Error(_))) {
            End::Failed
        } else if has(|part| *part == Part::Garbled) {
            End::Garbled
        } else if !has(|part| matches!(part, Part::Finish(_))) {
            if is_clean { End::Stopped } else { End::Cut }
        } else if is_clean && self.missing_bytes == 0 && has(|part| *part == Part::End) {
            End::Whole
        } else {
            End::Unsealed
        }
    }
}
