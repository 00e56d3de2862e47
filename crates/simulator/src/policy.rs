//! What the simulator asks of our own admission.

use policy_cluster::{Intern, Name, Object, Placement, Pod, Typed};

/// What admission sees in a Pod besides its [`Spec`](policy_cluster::Spec), such as a label that only one replica has.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Likeness {
    /// Which of admission's matches select the Pod.
    Matches(Intern<Vec<bool>>),
    /// Admission may treat the Pod of this name unlike any other.
    Unique(Name),
}

pub trait Policy {
    /// A workload's Pods share one answer from the other methods if they agree in this, and in their spec.
    fn likeness(&self, pod: &Object) -> Likeness {
        Likeness::Unique(pod.identity.name)
    }

    /// The placement of today's Pod, without what the settings that are being replaced have added.
    fn before_admission(&self, pod: Typed<'_, Pod>) -> Intern<Placement> {
        pod.spec.placement
    }

    /// What becomes of `placement` in a new Pod like `model`, which is a Pod or a workload. An error is a guard's.
    fn admit(&self, _model: &Object, placement: Intern<Placement>) -> Result<Intern<Placement>, String> {
        Ok(placement)
    }

    /// The placement in a DaemonSet's template, once the DaemonSet is restarted.
    fn restart(&self, _daemon_set: &Object, placement: Intern<Placement>) -> Intern<Placement> {
        placement
    }
}

pub struct NoPolicy;

impl Policy for NoPolicy {
    fn likeness(&self, _: &Object) -> Likeness {
        Likeness::Matches(Intern::default())
    }
}
