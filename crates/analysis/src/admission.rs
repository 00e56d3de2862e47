use std::cell::OnceCell;

use anyhow::Result;
use policy_cluster::Object;
use policy_core::{Arena, Cluster, Decision, Json, Request, Settings, pods};
use serde_json::Value;

use crate::Surroundings;

/// The answer to one admission request.
#[derive(Debug, Default, PartialEq)]
pub struct Verdict {
    /// The object as it would be stored. `None` if admission does not change it.
    pub changed: Option<Value>,
    /// The rules and gates behind the change.
    pub applied: Vec<String>,
    pub warnings: Vec<String>,
    pub rejection: Option<String>,
}

/// Something that answers the `request` of an AdmissionReview.
pub trait Admission: Sync {
    fn admit(&self, request: &Value, surroundings: &Surroundings<'_>) -> Result<Verdict>;

    /// False if it never changes or refuses a Pod, so that nobody need build the request.
    fn acts_on_pods(&self) -> bool {
        true
    }

    /// Which of its matches select the Pod. One answer serves all Pods of a workload that agree in this and in their
    /// spec. `None` if that is unknown, so that the Pod needs an answer of its own.
    fn matches_met(&self, _pod: &Object) -> Option<Vec<bool>> {
        None
    }
}

impl Admission for Settings<'_> {
    fn admit(&self, request: &Value, surroundings: &Surroundings<'_>) -> Result<Verdict> {
        admit(request, self, surroundings)
    }

    fn acts_on_pods(&self) -> bool {
        self.changes_pods() || self.pods.has_guards()
    }

    fn matches_met(&self, pod: &Object) -> Option<Vec<bool>> {
        matches_met([self], pod)
    }
}

/// [`Admission::matches_met`], for several settings together.
pub(crate) fn matches_met<'s>(all: impl IntoIterator<Item = &'s Settings<'s>>, pod: &Object) -> Option<Vec<bool>> {
    let (arena, json, mut met) = (Arena::new(), OnceCell::new(), Vec::new());
    for settings in all.into_iter().filter(|it| it.acts_on_pods()) {
        let object = Json::parse(json.get_or_init(|| pod.json()), &arena).ok()?;
        met.extend(
            pods::matches_met(&Request::create("", "Pod", &pod.identity.namespace, object), settings, &arena).ok()?,
        );
    }
    Some(met)
}

/// Gives the answer that the Wasm module would give, without running the module.
pub fn admit(request: &Value, settings: &Settings<'_>, cluster: &dyn Cluster) -> Result<Verdict> {
    let verdict = admit_keeping_change(request, settings, cluster)?;
    Ok(if verdict.rejection.is_some() { Verdict { changed: None, applied: Vec::new(), ..verdict } } else { verdict })
}

/// Like `admit`, but keeps the changed object even if a guard rejects it.
pub(crate) fn admit_keeping_change(request: &Value, settings: &Settings<'_>, cluster: &dyn Cluster) -> Result<Verdict> {
    let arena = Arena::new();
    let mut decision = match Request::read(Some(Json::from_value(request, &arena)?).filter(|json| !json.is_null())) {
        Ok(Some(request)) => policy_core::decide(&request, settings, cluster, &arena),
        Ok(None) => Decision::default(),
        Err(cause) => Decision::unreadable(&cause),
    };
    let rejection = decision.rejection.take();
    let changed: Option<Value> = decision.changed_object().map(|text| serde_json::from_str(&text)).transpose()?;
    let applied = changed.as_ref().map(|_| decision.applied().split(',').map(str::to_owned).collect());
    Ok(Verdict { changed, applied: applied.unwrap_or_default(), warnings: decision.warnings, rejection })
}
