//! Builds the verdict of a run or a study, and puts it in words.

mod run;
mod self_audit;
mod study;
#[cfg(test)]
mod tests;

use std::fmt;

pub(super) use self::self_audit::doubted_figure;
use crate::model::{Audited, ConcernKind, Verdict};

const CLEAN: &str = "the figures describe the server, not the client.";

/// One paragraph, the same in every medium.
impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let concerns = self.concerns().iter().map(|concern| concern.text.clone());
        let kept = (!self.kept_limits.is_empty())
            .then(|| format!("these limits were kept: {}.", self.kept_limits.join(", ")));
        let mut sentences = concerns.chain(on_the_audit(self)).chain(kept);
        f.write_str(&sentences.next().unwrap_or_default())?;
        sentences.try_for_each(|sentence| write!(f, " {}", capitalised(&sentence)))
    }
}

/// What the self-audit has to say, unless a concern has said it.
fn on_the_audit(verdict: &Verdict) -> Option<String> {
    if verdict.has(ConcernKind::ClientLimited) || verdict.has(ConcernKind::NoSuccess) {
        return None;
    }
    let found = match verdict.concerns() {
        [] => CLEAN,
        _ => "the self-audit found no fault in the client.",
    };
    Some(match verdict.audited {
        Audited::All => found.to_owned(),
        Audited::Some => format!("another tool's results have no self-audit. In ours, {found}"),
        Audited::None => "no run has a self-audit.".to_owned(),
    })
}

fn capitalised(sentence: &str) -> String {
    let mut rest = sentence.chars();
    rest.next().map(|first| first.to_ascii_uppercase()).into_iter().chain(rest).collect()
}
