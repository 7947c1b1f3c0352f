//! What a pass found, in the form that its files hold. No text here holds a secret.

use std::path::Path;

use serde::Serialize;

use super::answer::{Content, End};
use super::api::Api;
use super::fuzz::Traits;
use super::judge::{Outcome, Reason};
use super::player::Trial;
use crate::net::Secrets;
use crate::record::Nanos;
use crate::render::shortened;

/// The writes of a failure are shown up to this many bytes, and its texts up to this many characters.
const SHOWN_BYTES: usize = 2000;
const SHOWN_CHARS: usize = 300;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum Role {
    Gateway,
    Client,
}

/// Why a pass did not play all its cases.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum EarlyEnd {
    #[error("the control case failed, so no other was played. Check {check}")]
    ControlFailed { check: String },
    #[error(
        "the gateway stopped passing plain streams after {after}, so no later case was played. Check its log"
    )]
    GatewayDown { after: String },
    #[error("the pass was interrupted, so its results are partial")]
    Interrupted,
}

#[derive(Serialize)]
pub struct Results {
    pub role: Role,
    pub subject: String,
    pub backend: Api,
    pub cases: Vec<CaseRow>,
    /// It is `None` without `--fuzz`.
    pub fuzzed_streams: Option<u64>,
    pub found: Vec<FoundRow>,
    #[serde(skip)]
    pub early_end: Option<EarlyEnd>,
    #[serde(skip)]
    pub secrets: Secrets,
}

#[derive(Serialize)]
pub struct CaseRow {
    pub id: String,
    pub outcome: Outcome,
    /// Whether `--known-failures` lists the case.
    pub known: bool,
    pub rule: &'static str,
    pub duration_ms: f64,
    #[serde(flatten)]
    pub remark: Option<Remark>,
}

/// A stream that failed under fuzzing or in a replay.
#[derive(Serialize)]
pub struct FoundRow {
    /// It is `None` if the stream could not be saved.
    pub file: Option<String>,
    pub body_bytes: usize,
    pub features: Traits,
    #[serde(flatten)]
    pub remark: Option<Remark>,
}

/// Why a case did not pass.
#[derive(Serialize)]
pub struct Remark {
    pub reason: &'static str,
    pub message: String,
    #[serde(flatten)]
    pub evidence: Option<Evidence>,
}

#[derive(Serialize)]
pub struct Evidence {
    /// The upstream's writes, with escapes for all that is not printable ASCII.
    pub sent: Vec<String>,
    pub expected: Shown,
    /// It is `None` if the subject gave no answer.
    pub got: Option<Shown>,
}

/// An expected or a real answer, with its long texts cut short.
#[derive(Serialize)]
pub struct Shown {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub end: Option<End>,
    #[serde(flatten)]
    pub content: Content,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

impl Results {
    pub fn new(role: Role, subject: String, backend: Api, secrets: Secrets) -> Self {
        let (cases, found) = Default::default();
        Self {
            role,
            subject,
            backend,
            cases,
            fuzzed_streams: None,
            found,
            early_end: None,
            secrets,
        }
    }

    pub fn count(&self, outcome: Outcome) -> usize {
        self.cases.iter().filter(|case| case.outcome == outcome).count()
    }
}

impl CaseRow {
    /// `trial` is the case's trial, or why it had none.
    pub fn new(
        id: &str,
        rule: &'static str,
        trial: Result<&Trial, &Reason>,
        duration: Nanos,
        secrets: &Secrets,
    ) -> Self {
        let (outcome, remark) = match trial {
            Ok(trial) => (trial.outcome(), Remark::of(trial, secrets)),
            Err(reason) => (reason.outcome(), Some(Remark::new(reason, secrets))),
        };
        Self {
            id: id.to_owned(),
            outcome,
            known: false,
            rule,
            duration_ms: duration.as_millis_f64(),
            remark,
        }
    }

    /// Marks the case as a known failure, which only warns.
    pub fn excuse(&mut self) {
        (self.known, self.outcome) = (true, self.outcome.min(Outcome::Warn));
    }
}

impl FoundRow {
    pub fn new(trial: &Trial, file: Option<&Path>, features: Traits, secrets: &Secrets) -> Self {
        let file = file.map(|path| path.to_string_lossy().into_owned());
        Self {
            file,
            body_bytes: trial.exchange.stream.body_bytes(),
            features,
            remark: Remark::of(trial, secrets),
        }
    }
}

impl Remark {
    fn new(reason: &Reason, secrets: &Secrets) -> Self {
        Self {
            reason: reason.kind(),
            message: secrets.clean_message(&reason.to_string()),
            evidence: None,
        }
    }

    fn of(trial: &Trial, secrets: &Secrets) -> Option<Self> {
        let reason = trial.reason.as_ref()?;
        let evidence = (reason.outcome() >= Outcome::Warn).then(|| {
            let expected = &trial.exchange.stream.expected;
            let got = trial
                .answer
                .as_ref()
                .map(|it| Shown::new(None, &it.content, it.error.as_deref(), secrets));
            Evidence {
                sent: writes_of(trial),
                expected: Shown::new(Some(expected.end), &expected.content, None, secrets),
                got,
            }
        });
        Some(Self { evidence, ..Self::new(reason, secrets) })
    }
}

impl Shown {
    fn new(end: Option<End>, content: &Content, error: Option<&str>, secrets: &Secrets) -> Self {
        let (mut content, error) = (content.clone(), error.map(|it| secrets.clean_message(it)));
        let calls =
            content.tool_calls.iter_mut().flat_map(|call| [&mut call.name, &mut call.arguments]);
        let texts = [&mut content.text, &mut content.reasoning].into_iter().chain(calls);
        for text in texts.chain(&mut content.finish) {
            *text = shortened(&secrets.clean_text(std::mem::take(text)), SHOWN_CHARS).into_owned();
        }
        Self { end, content, error }
    }
}

fn writes_of(trial: &Trial) -> Vec<String> {
    let (mut shown, mut left) = (Vec::new(), SHOWN_BYTES);
    for (write, _) in &trial.exchange.log().sent {
        let part = &write.bytes[..write.bytes.len().min(left)];
        shown.push(part.escape_ascii().to_string().replace("\\\"", "\""));
        left -= part.len();
        if part.len() < write.bytes.len() {
            shown.push("… (cut short)".to_owned());
            break;
        }
    }
    shown
}
