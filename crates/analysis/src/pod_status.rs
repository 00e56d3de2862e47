//! What a kubelet says of a Pod's containers.

use serde_json::Value;

use crate::values::{items, text};

/// A container that is waiting because of a problem, and not just starting.
pub struct StuckContainer<'p> {
    pub name: &'p str,
    /// Such as `ImagePullBackOff`.
    pub reason: &'p str,
    pub message: &'p str,
}

/// Init containers come first, because the other containers wait for them.
pub fn stuck_container(pod: &Value) -> Option<StuckContainer<'_>> {
    let containers =
        ["initContainerStatuses", "containerStatuses"].into_iter().flat_map(|key| items(&pod["status"][key]));
    let mut waiting = containers.map(|container| {
        let state = &container["state"]["waiting"];
        StuckContainer {
            name: text(&container["name"]),
            reason: text(&state["reason"]),
            message: text(&state["message"]),
        }
    });
    waiting.find(|it| !["", "ContainerCreating", "PodInitializing"].contains(&it.reason))
}
