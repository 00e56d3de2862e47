//! Our admission, as the simulator asks it. The simulator has types, and admission reads JSON.

use std::cell::OnceCell;

use anyhow::Result;
use policy_cluster::{Intern, Object, Placement, Pod, Snapshot, Typed};
use policy_core::Settings;
use policy_simulator::{Likeness, Policy};
use serde_json::Value;

use crate::admission::matches_met;
use crate::constraints;
use crate::provenance::Provenance;
use crate::simulation::request_for;
use crate::templates::{new_pod_like, placement_in, template_in};
use crate::{Admission, Layer, Surroundings};

pub(crate) struct Admitting<'a> {
    snapshot: &'a Snapshot,
    admission: &'a dyn Admission,
    /// The installed settings that `admission` no longer has.
    replaced: Option<Provenance<'a>>,
    replaced_settings: Option<&'a Settings<'a>>,
    /// The simulator has no use for an error, so the first is kept for `finish`.
    error: OnceCell<String>,
}

impl<'a> Admitting<'a> {
    pub fn new(snapshot: &'a Snapshot, admission: &'a dyn Admission, replaced: Option<&'a Layer<'a>>) -> Self {
        let replaced_settings = replaced.map(|it| it.settings);
        Self { snapshot, admission, replaced: replaced.map(Provenance::new), replaced_settings, error: OnceCell::new() }
    }

    /// Fails if an object could not be sent through admission.
    pub fn finish(&self) -> Result<()> {
        self.error.get().map_or(Ok(()), |error| Err(anyhow::anyhow!("{error}")))
    }

    fn noting_error<T>(&self, object: &Object, work: impl FnOnce() -> Result<Option<T>>) -> Option<T> {
        work().inspect_err(|error| drop(self.error.set(format!("{object}: {error:#}")))).ok().flatten()
    }

    /// `None` if admission leaves the object alone.
    fn admit_object(
        &self,
        object: &Object,
        template: fn(&Value) -> &Value,
        is_daemon: bool,
    ) -> Result<Option<Result<Intern<Placement>, String>>> {
        let verdict = self
            .admission
            .admit(&request_for(object, object.value(), false), &Surroundings::of(self.snapshot, object))?;
        let changed =
            verdict.changed.map(|it| placement_in(&template(&it)["spec"].to_string(), is_daemon)).transpose()?;
        Ok(verdict.rejection.map(Err).or(changed.map(Ok)))
    }
}

impl Policy for Admitting<'_> {
    fn likeness(&self, pod: &Object) -> Likeness {
        let met = self.admission.matches_met(pod).zip(matches_met(self.replaced_settings, pod));
        met.map_or(Likeness::Unique(pod.identity.name), |(now, earlier)| {
            Likeness::Matches([now, earlier].concat().into())
        })
    }

    fn before_admission(&self, pod: Typed<'_, Pod>) -> Intern<Placement> {
        let (object, placement) = (pod.object, pod.spec.placement);
        let without = self.noting_error(object, || {
            let Some((replaced, new)) =
                self.replaced.as_ref().and_then(|it| Some((it, new_pod_like(object, &placement)?)))
            else {
                return Ok(None);
            };
            let mut request = request_for(&new, new.value(), false);
            let given = replaced.given(&request, "/spec", &Surroundings::of(self.snapshot, object))?;
            constraints::remove(&mut request["object"]["spec"], |it| given.contains(it));
            placement_in(&request["object"]["spec"].to_string(), placement.is_daemon).map(Some)
        });
        without.unwrap_or(placement)
    }

    fn admit(&self, model: &Object, placement: Intern<Placement>) -> Result<Intern<Placement>, String> {
        let new = self.admission.acts_on_pods().then(|| new_pod_like(model, &placement)).flatten();
        new.and_then(|new| self.noting_error(model, || self.admit_object(&new, |pod| pod, placement.is_daemon)))
            .unwrap_or(Ok(placement))
    }

    fn restart(&self, daemon_set: &Object, placement: Intern<Placement>) -> Intern<Placement> {
        let admitted = self.noting_error(daemon_set, || self.admit_object(daemon_set, template_in, true));
        admitted.and_then(Result::ok).unwrap_or(placement)
    }
}
