//! The cases. Each has one feature, so that one bug fails few of them, and cites the rule that it rests on.
//!
//! To add one, add a line to its family in `framing`, `content` or `endings`. Never change an id, since
//! users list the ids of their known failures.

mod content;
mod endings;
mod framing;

use super::api::Api;
use super::script::Script;

pub const CONTROL: &str = "control";
const PLAIN_TOKENS: [&str; 3] = ["Hello", " there", " world"];

pub struct Case {
    /// The family and the name, as in `line-ends/cr`.
    pub id: String,
    pub rule: &'static str,
    pub procedure: Procedure,
}

/// Which requests a case makes.
pub enum Procedure {
    Once(Script),
    /// Several requests at once. A fault that needs bad luck takes several rounds of them.
    Together {
        scripts: Vec<Script>,
        rounds: usize,
    },
    /// A reply that leaves its connection open, and then a plain one.
    Reuse(Script, Staleness),
}

/// What becomes of an open connection before the next request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Staleness {
    StaysOpen,
    ClosesWhileIdle,
    ClosesAsTheRequestComes,
}

impl From<Script> for Procedure {
    fn from(script: Script) -> Self {
        Self::Once(script)
    }
}

impl Procedure {
    pub fn scripts(&self) -> &[Script] {
        match self {
            Self::Once(script) | Self::Reuse(script, _) => std::slice::from_ref(script),
            Self::Together { scripts, .. } => scripts,
        }
    }

    /// An adapter makes one request at a time and answers only at its end, so it cannot show these.
    pub fn needs_gateway(&self) -> bool {
        let is_watched = |script: &Script| {
            script.delivery.ending.is_hang_up()
                || script.steps.iter().any(|step| step.rest.is_some() && step.part.is_output())
        };
        matches!(self, Self::Together { .. }) || self.scripts().iter().any(is_watched)
    }
}

pub fn plain(api: Api) -> Script {
    Script::saying(api, PLAIN_TOKENS)
}

/// Returns all cases of an API, with the control case first.
pub fn all(api: Api) -> Vec<Case> {
    let rule = "The API: a plain stream arrives whole";
    let control = Case { id: CONTROL.to_owned(), rule, procedure: plain(api).into() };
    let mut list = List { api, family: "", rule, cases: vec![control] };
    framing::add(&mut list);
    content::add(&mut list);
    // Errors come last, since a gateway may shun its upstream for a while after them.
    endings::add(&mut list);
    list.cases
}

/// Collects the cases, each under the latest family and rule.
struct List {
    api: Api,
    family: &'static str,
    rule: &'static str,
    cases: Vec<Case>,
}

impl List {
    fn begin(&mut self, family: &'static str, rule: &'static str) {
        (self.family, self.rule) = (family, rule);
    }

    fn add(&mut self, name: &str, procedure: impl Into<Procedure>) {
        let id = format!("{}/{name}", self.family);
        self.cases.push(Case { id, rule: self.rule, procedure: procedure.into() });
    }

    /// Adds a case that only some APIs have.
    fn add_for(&mut self, apis: &[Api], name: &str, procedure: impl Into<Procedure>) {
        if apis.contains(&self.api) {
            self.add(name, procedure);
        }
    }
}
