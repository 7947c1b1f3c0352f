//! Decides, after each read, whether a socket is [lazy](super::lazy_reads) until its next one.

use super::ack_ramp::RAMP_BATCH;
use super::flows::Expectation;
use super::lazy_reads::{AckNeed, Pace};
use super::reader::{ReceiveQueue, SocketReader};
use crate::sys::Host;

/// A lazy socket wakes the poll at this many bytes, which no batch reaches.
const LOW_WATER_BYTES: usize = 16 * 1024;
/// A reply is left unread only if this many events are still to come before its limit.
const MIN_EVENTS_LEFT: u64 = 4;

impl<H: Host> SocketReader<H> {
    /// Decides, after a read, whether the socket is lazy until the next one. `events_left` is how many
    /// events its reply may still have, or zero unless it is in mid-stream.
    #[inline]
    pub fn plan_next_read(
        &mut self,
        socket: &H::Socket,
        queue: &mut ReceiveQueue,
        events_left: u64,
    ) {
        if queue.flow.is_some() {
            self.plan_with_ring(socket, queue, events_left);
        }
    }

    fn plan_with_ring(&mut self, socket: &H::Socket, queue: &mut ReceiveQueue, events_left: u64) {
        let (pace, was_on_trial) =
            (queue.pace.take(), matches!(queue.ack_need, AckNeed::OnTrial { .. }));
        if queue.is_lazy {
            queue.path_stats.handle_state(self.host.tcp_state(socket), self.now);
        }
        let mut need = queue.ack_need.after(pace, queue.path_stats.state());
        if (queue.ack_need, need) == (AckNeed::Suspected, AckNeed::MayWait)
            && !self.lazy_reads.has_seemed_to_wait_before(&mut queue.seemed_to_wait)
        {
            need = AckNeed::Unknown;
        }
        self.lazy_reads.set_need(&mut queue.ack_need, need);
        let streams = self.poll_pacer.steady_streams();
        let is_overdue = queue.overdue_since.is_some();
        let pace = pace.filter(|pace| {
            !is_overdue
                && events_left >= MIN_EVENTS_LEFT
                && self.lazy_reads.allows(need, queue.path_stats.state(), *pace, streams)
        });
        // The last event before the limit is read at once, so that the next request is not late.
        let expectation = pace.map(|pace| self.begin_batch(socket, queue, pace, events_left - 1));
        if expectation.is_none() && matches!(queue.ack_need, AckNeed::OnTrial { .. }) {
            self.lazy_reads.set_need(&mut queue.ack_need, AckNeed::Unknown);
        }
        let is_unproven = was_on_trial && queue.ack_need != AckNeed::SendsFreely;
        if expectation.is_none() && (is_overdue || is_unproven) {
            self.host.acknowledge(socket);
        } else if queue.is_lazy && events_left == 1 && need == AckNeed::SendsFreely {
            // The next request can carry the last acknowledgement, which makes the refill cheaper.
            self.host.delay_acknowledgements(socket);
        }
        if let Some(since) = queue.overdue_since.take()
            && is_unproven
            && queue.ack_need == AckNeed::Unknown
        {
            let during = since..self.refresh_clock();
            queue.backpressure.handle_late_acknowledgement(during, queue.path_stats.state());
            self.lazy_reads.set_need(&mut queue.ack_need, AckNeed::Suspected);
        }
        self.expect(socket, queue, expectation);
    }

    /// Returns what the ring should show of the next batch, which has `most` segments at most.
    fn begin_batch(
        &mut self,
        socket: &H::Socket,
        queue: &mut ReceiveQueue,
        pace: Pace,
        most: u64,
    ) -> Expectation {
        if queue.ack_need == AckNeed::Unknown {
            let trial = AckNeed::on_trial(self.host.tcp_state(socket).as_ref());
            self.lazy_reads.set_need(&mut queue.ack_need, trial);
            queue.ack_ramp.restart();
        }
        let batch = if queue.ack_ramp.take_read() {
            // Prompt acknowledgements would prove nothing in a trial, and would undo the ramp.
            self.host.delay_acknowledgements(socket);
            RAMP_BATCH
        } else {
            self.lazy_reads.next_batch()
        };
        self.lazy_reads.latest_mean_gap = pace.mean_gap;
        let patience = pace.patience();
        let overdue_at = queue.floor + patience;
        Expectation { len: pace.latest_len, segments: batch.min(most), patience, overdue_at }
    }

    /// Makes the socket lazy if there is an `expectation`, and else lets every byte wake the poll.
    fn expect(
        &mut self,
        socket: &H::Socket,
        queue: &mut ReceiveQueue,
        expectation: Option<Expectation>,
    ) {
        let is_lazy = expectation.is_some();
        if is_lazy != queue.is_lazy {
            self.host.set_low_water(socket, if is_lazy { LOW_WATER_BYTES } else { 1 });
            self.lazy_reads.set_lazy(&mut queue.is_lazy, is_lazy);
        }
        if let Some((flows, flow)) = self.flows.as_mut().zip(queue.flow) {
            flows.expect(flow, expectation);
        }
    }
}
