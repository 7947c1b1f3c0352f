//! Finds the network devices whose packets another device shows again.
//!
//! Linux shows a packet to the ring once for each device that it passes: a card, then its bond, VLAN
//! or bridge. The repeats would fill the ring, and would look like segments that were sent twice. The
//! uppermost device is the one to keep, since a bond spreads its connections over the lower ones.

use crate::sys::Segment;

/// The filter tests each one for every packet. Repeats from further devices are still skipped.
const MOST_LOWER_DEVICES: usize = 32;

/// A device's index, as the kernel numbers them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Device(pub u32);

#[derive(Debug, PartialEq, Eq)]
pub enum Sighting {
    First,
    Repeat,
    /// A repeat that has added to [`StackedDevices::lower`].
    RepeatOfNewDevice,
}

#[derive(Default)]
pub struct StackedDevices {
    previous: Option<(Device, Segment)>,
    lower: Vec<Device>,
}

impl StackedDevices {
    /// A repeat has the very same stamp, which a segment that was sent again has not.
    #[inline]
    pub fn handle_segment(&mut self, device: Device, segment: Segment) -> Sighting {
        let previous = self.previous.replace((device, segment));
        let Some((lower, _)) = previous.filter(|(on, seen)| *on != device && *seen == segment)
        else {
            return Sighting::First;
        };
        if self.lower.contains(&lower) || self.lower.len() == MOST_LOWER_DEVICES {
            return Sighting::Repeat;
        }
        self.lower.push(lower);
        Sighting::RepeatOfNewDevice
    }

    /// The devices that the ring has no need to watch.
    pub fn lower(&self) -> &[Device] {
        &self.lower
    }
}

#[cfg(test)]
mod tests {
    use super::Sighting::*;
    use super::*;
    use crate::model::{Nanos, WallTime};

    #[test]
    fn only_a_segment_with_the_same_stamp_on_another_device_is_a_repeat() {
        let (card, other_card, bond, vlan) = (Device(2), Device(3), Device(4), Device(5));
        let mut devices = StackedDevices::default();
        for (device, sequence, at, expected) in [
            (card, 1, 10, First),
            (bond, 1, 10, RepeatOfNewDevice),
            (vlan, 1, 10, RepeatOfNewDevice),
            (other_card, 2, 20, First),
            (bond, 2, 20, RepeatOfNewDevice),
            (vlan, 2, 20, Repeat),
            // The server sent it again, and it came by another way.
            (Device(9), 2, 30, First),
            (vlan, 3, 40, First),
        ] {
            let (to, at) = ("10.0.0.2:513".parse().unwrap(), WallTime(Nanos(at)));
            let segment = Segment { to, sequence, len: 100, opens: false, at };
            assert_eq!(devices.handle_segment(device, segment), expected, "{segment:?}");
        }
        assert_eq!(devices.lower(), [card, bond, other_card]);
    }
}
