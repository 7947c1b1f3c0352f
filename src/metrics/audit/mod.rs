//! The self-audit: how far the client or the network may have moved the figures.

mod auditor;
mod error_bounds;
mod findings;
mod network;
mod shortfall;
mod words;

pub use self::auditor::Auditor;
pub use self::findings::{Audit, Cause, Clock, NoPackets, Scope, Shortfall};
#[cfg(test)]
pub use self::findings::{Impact, Lateness};
pub use self::network::{AckWaits, DELAYED_ACK, NetworkAuditor, NetworkFigures};
pub use self::words::{client_limited, uncertain_figure_name};
