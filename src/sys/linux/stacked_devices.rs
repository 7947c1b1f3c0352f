//! Finds network devices that lie under another device, so that the ring does not capture a packet twice.
//!
//! Linux shows a packet to the ring once for each device that it passes: a card, then its bond, VLAN
//! or bridge. The repeats would fill the ring, and would look like segments that were sent twice. The
//! uppermost device is the one to keep, since a bond spreads its connections over the lower ones.

use crate::record::Nanos;
use crate::sys::Segment;

/// The longest time in which a packet passes from one device to the next. A bridge stamps a packet again
/// after microseconds, whereas a retransmission takes far longer.
const MAX_REPEAT_DELAY: Nanos = Nanos::from_micros(500);
/// The most devices that the filter ignores, since it tests each of them for every packet. Repeats from
/// further devices reach the ring, and are skipped here.
const MAX_LOWER_DEVICES: usize = 32;

/// A device's index, as the kernel numbers them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Device(pub u32);

/// Whether a captured segment is new, or the previous one again on another device.
#[derive(Debug, PartialEq, Eq)]
pub enum Sighting {
    First,
    Repeat,
    /// A repeat that has added a device to [`StackedDevices::lower`], so the filter needs updating.
    RepeatOfNewDevice,
}

#[derive(Default)]
pub struct StackedDevices {
    previous: Option<(Device, Segment)>,
    lower: Vec<Device>,
}

impl StackedDevices {
    #[inline]
    pub fn handle_segment(&mut self, device: Device, segment: Segment) -> Sighting {
        let is_same_packet = |(earlier_device, earlier): &(Device, Segment)| {
            *earlier_device != device
                && segment == Segment { at: segment.at, ..*earlier }
                && segment.at.0 - earlier.at.0 < MAX_REPEAT_DELAY
        };
        let Some((lower, _)) = self.previous.replace((device, segment)).filter(is_same_packet)
        else {
            return Sighting::First;
        };
        // One of the two devices must stay watched, also where a bond gets each packet by two cards.
        let is_known = self.lower.contains(&lower) || self.lower.contains(&device);
        if is_known || self.lower.len() == MAX_LOWER_DEVICES {
            return Sighting::Repeat;
        }
        self.lower.push(lower);
        Sighting::RepeatOfNewDevice
    }

    /// Returns the devices that the ring does not need to watch.
    pub fn lower(&self) -> &[Device] {
        &self.lower
    }
}

#[cfg(test)]
mod tests {
    use super::Sighting::*;
    use super::*;
    use crate::record::WallTime;

    #[test]
    fn only_a_segment_that_another_device_has_just_shown_is_a_repeat() {
        let (card, other_card, bond, vlan) = (Device(2), Device(3), Device(4), Device(5));
        let mut devices = StackedDevices::default();
        for (device, sequence, at, expected) in [
            (card, 1, 10, First),
            (bond, 1, 10, RepeatOfNewDevice),
            (vlan, 1, 15, RepeatOfNewDevice),
            (other_card, 2, 20, First),
            (bond, 2, 20, Repeat),
            (vlan, 2, 20, Repeat),
            // The server sent it again, and it came by another way.
            (Device(9), 2, 5000, First),
            (vlan, 3, 5010, First),
            // The vlan is not given up for a device that is ignored already.
            (card, 3, 5010, Repeat),
        ] {
            let (to, at) = ("10.0.0.2:513".parse().unwrap(), WallTime(Nanos::from_micros(at)));
            let segment = Segment { to, sequence, len: 100, opens: false, at };
            assert_eq!(devices.handle_segment(device, segment), expected, "{segment:?}");
        }
        assert_eq!(devices.lower(), [card, bond]);
    }
}
