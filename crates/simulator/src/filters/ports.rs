//! What only one Pod on a node can have: a host port, or a disk that is named without a claim.

use super::Obstacles;
use crate::pod_index::Key;
use crate::{Cause, Pod, State, VolumeFault};

pub fn filter(state: &State<'_>, pod: &Pod<'_>, found: &mut Obstacles) {
    let mut close_by = |key, clashes: &dyn Fn(&Pod<'_>) -> bool, cause: &dyn Fn(&Pod<'_>) -> Cause| {
        for other in state.index.get(key).map(|id| &state[id]) {
            if let Some(node) = other.occupied().filter(|_| clashes(other)) {
                found.take(&[node].into_iter().collect(), || cause(other));
                found.is_in_the_way(other, pod);
            }
        }
    };
    for port in pod.spec.host_ports() {
        let clashes = |other: &Pod<'_>| {
            other.spec.host_ports().any(|its| {
                (its.number, its.protocol) == (port.number, port.protocol)
                    && its.address.zip(port.address).is_none_or(|(its, own)| its == own)
            })
        };
        close_by(Key::HostPort(port.number), &clashes, &|other| Cause::HostPort { port, user: other.object.identity });
    }
    for &(disk, only_reads) in &pod.spec.mounts.inline_disks {
        let clashes = |other: &Pod<'_>| !only_reads || other.spec.mounts.inline_disks.contains(&(disk, false));
        let cause =
            |other: &Pod<'_>| Cause::Volume { claim: disk, fault: VolumeFault::DiskInUse(other.object.identity) };
        close_by(Key::InlineDisk(disk), &clashes, &cause);
    }
}
