//! `--ready-check-timeout-sec`: waits until the server can generate.

use std::sync::Arc;

use http::Method;

use super::client::ServerClient;
use crate::engine::Control;
use crate::protocol::Input;
use crate::record::{ClipLength, Lengths, Nanos, Slice, Tokens};
use crate::run::clock::PacketClock;
use crate::run::error::RunError;
use crate::run::loops::EventLoops;
use crate::run::pool_size::PoolSize;
use crate::workload::{Renderer, Seeds, Words, fillers, with_clips};

/// The lengths of the request that is sent. The Responses API refuses a lower output limit.
const PROBE: Lengths = Lengths { input: Tokens(8), output: Tokens(16) };
const PROBE_CLIP: Nanos = Nanos::from_secs(1);

/// If the user asked for a ready check, sends a small request until one succeeds.
pub fn await_ready(server: &mut ServerClient<'_>, renderer: &Renderer) -> Result<(), RunError> {
    let (plan, target) = (server.plan, server.target);
    if plan.load.ready_timeout.is_none() || plan.output.recording.dry_run {
        return Ok(());
    }
    log::debug!("waiting until the server is ready");
    let seeds = Seeds { text: !plan.seeds.text, ..plan.seeds };
    let clip = (plan.dialect.input == Input::Audio).then(|| ClipLength::nearest(PROBE_CLIP));
    let mut samples = with_clips(fillers(Words::of(None)?, PROBE, seeds), clip, seeds);
    let renderer = Renderer {
        heads: vec![target.head(&Method::POST, &target.endpoint)],
        slice: Slice::WHOLE,
        ..renderer.labelled("ready")
    };
    let probed = server.retry_until_ready(|server, time_left| {
        let mut config = match server.loop_config() {
            Ok(config) => config,
            Err(failure) => return Ok(Err(failure)),
        };
        let timeouts = &mut config.policy.timeouts;
        (timeouts.connect, timeouts.total) =
            (timeouts.connect.min(time_left), timeouts.total.min(time_left));
        let probe = renderer.clone().requests(samples.by_ref(), 1, None);
        let control = Control::new(Arc::clone(server.interrupt));
        let (loops, clock) = (&plan.loops, &mut PacketClock::unwanted());
        Ok(match EventLoops::connect(&[config], loops, PoolSize::ONE, clock, &control)? {
            Ok(mut loops) => {
                loops.send_unmeasured(probe, 1, server.interrupt)?.pop().map_or(Ok(()), Err)
            }
            Err((_, failure)) => Err(failure),
        })
    })?;
    probed.map_err(|failure| RunError::Unreachable { origin: target.origin(), failure })
}
