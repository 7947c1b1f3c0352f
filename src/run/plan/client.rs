//! Plans the client itself: its event loops, timeouts and limits.

use std::collections::HashSet;

use super::error::PlanError;
use crate::engine::settings::{ClockChoice, LoopSettings};
use crate::engine::{BUSY_SPACING, Policy, Timeouts};
use crate::protocol::Dialect;
use crate::record::Nanos;
use crate::run::config::Config;
use crate::sys;

/// The event loops of a run.
#[derive(Clone, Debug)]
pub struct LoopPlan {
    pub count: usize,
    /// The CPU of each loop. Empty if the loops are not pinned.
    pub cpus: Vec<usize>,
    pub clock: ClockChoice,
}

impl LoopPlan {
    pub fn new(settings: &LoopSettings) -> Result<Self, PlanError> {
        let (clock, threads, allowed) = (settings.clock, settings.threads, sys::allowed_cpus());
        let cpus: Vec<_> = match &settings.pin_cpus {
            None => return Ok(Self { count: threads, cpus: Vec::new(), clock }),
            Some(_) if allowed.is_empty() => return Err(PlanError::NoPinning),
            Some(given) if given.0.is_empty() => {
                allowed.iter().rev().take(threads).copied().collect()
            }
            Some(given) => given.0.clone(),
        };
        if cpus.iter().take(threads).collect::<HashSet<_>>().len() < threads
            || !cpus.iter().all(|cpu| allowed.contains(cpu))
        {
            return Err(PlanError::Cpus { threads, allowed });
        }
        Ok(Self { count: threads, cpus: cpus[..threads].to_vec(), clock })
    }
}

pub fn policy(Config { client, loops, limits, .. }: &Config, dialect: &Dialect) -> Policy {
    Policy {
        timeouts: Timeouts {
            connect: client.connect_timeout,
            idle: client.idle_timeout,
            total: client.timeout,
        },
        requests_per_connection: client.requests_per_connection,
        limits: limits.or(dialect.usual_limits()),
        retries: client.retries.into(),
        kernel_stamps: loops.clock != ClockChoice::User,
        quick_ack: client.quick_ack,
        busy_poll: loops.busy_poll,
        // Both flags ask for a client that reacts to every token at once.
        busy_spacing: if client.quick_ack || loops.busy_poll { Nanos::ZERO } else { BUSY_SPACING },
    }
}
