//! Suggests what the user can try after a failed request.

mod fields;

use std::borrow::Cow;

use crate::record::{FailureClass, FailureKind};

/// Returns advice for a failure whose own message gives none.
pub fn hint_for(class: FailureClass, message: &str) -> Option<Cow<'static, str>> {
    if let Some(field_hint) =
        fields::field_hint(message).filter(|_| matches!(class.status, Some(400 | 422)))
    {
        return Some(field_hint.into());
    }
    Some(Cow::Borrowed(match (class.kind, class.status) {
        _ if class.is_overflow(message) => "Lower --input-len or --output-len",
        (FailureKind::Status, Some(300..=399)) => {
            "Redirects are not followed: give --base-url the final address"
        }
        (FailureKind::Status, Some(401 | 403)) => {
            "Check --api-key or OPENAI_API_KEY, or ANTHROPIC_API_KEY for Anthropic's API"
        }
        (FailureKind::Status, Some(404 | 405)) => "Check --model, --backend and --endpoint",
        (FailureKind::Status, Some(429 | 503)) => {
            "Lower --request-rate or --max-concurrency, or allow --retries"
        }
        (FailureKind::Connect, _) => "Check that the server is running",
        _ => return None,
    }))
}
