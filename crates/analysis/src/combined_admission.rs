//! Admission by several installations, one after another.

use anyhow::Result;
use policy_cluster::Object;
use policy_core::Settings;
use policy_core::settings::OnConflict;
use serde_json::Value;

use crate::admission::{admit_keeping_change, matches_met};
use crate::{Admission, Surroundings, Verdict};

/// One installation that changes objects. An installation in monitor mode has no layer.
#[derive(Clone)]
pub struct Layer<'a> {
    pub installation: &'a str,
    pub settings: &'a Settings<'a>,
    /// The namespaces whose objects its engine never gets.
    pub unseen_namespaces: Vec<String>,
}

impl Layer<'_> {
    pub(crate) fn sees(&self, request: &Value) -> bool {
        !self.unseen_namespaces.iter().any(|namespace| request["namespace"] == **namespace)
    }

    fn can_reject(&self) -> bool {
        self.settings.pods.has_guards() || self.settings.pods.namespace_annotations
    }

    /// Runs the guards on an object that no rule will change any more.
    fn judge(&self, request: &Value, surroundings: &Surroundings<'_>) -> Result<Verdict> {
        if !self.settings.pods.rules.iter().any(|rule| rule.can_take_tolerations_away()) {
            return admit_keeping_change(request, self.settings, surroundings);
        }
        // These rules have already run. They must not run again and remove what a later layer added before the guards
        // see it.
        let mut settings = self.settings.clone();
        for rule in &mut settings.pods.rules {
            rule.remove_tolerations.clear();
            rule.on_conflict = OnConflict::Keep;
        }
        let rejection = admit_keeping_change(request, &settings, surroundings)?.rejection;
        Ok(Verdict { rejection, ..admit_keeping_change(request, self.settings, surroundings)? })
    }
}

/// Each layer changes the object once, in this order. Then the guards of every layer judge the result.
pub struct CombinedAdmission<'a>(pub Vec<Layer<'a>>);

impl<'a> CombinedAdmission<'a> {
    /// Sorts the layers by name, which is the order in which the API server calls policies.
    pub fn by_name(layers: impl IntoIterator<Item = Layer<'a>>) -> Self {
        let mut layers: Vec<_> = layers.into_iter().collect();
        layers.sort_by_key(|layer| layer.installation);
        Self(layers)
    }
}

impl Admission for CombinedAdmission<'_> {
    fn matches_met(&self, pod: &Object) -> Option<Vec<bool>> {
        matches_met(self.0.iter().map(|layer| layer.settings), pod)
    }

    fn acts_on_pods(&self) -> bool {
        self.0.iter().any(|layer| layer.settings.acts_on_pods())
    }

    fn admit(&self, request: &Value, surroundings: &Surroundings<'_>) -> Result<Verdict> {
        let (mut verdict, mut changed_request) = (Verdict::default(), None);
        let (mut rejections, mut last_to_change) = (Vec::new(), 0);
        for (index, layer) in self.0.iter().filter(|layer| layer.sees(request)).enumerate() {
            let own = admit_keeping_change(changed_request.as_ref().unwrap_or(request), layer.settings, surroundings)?;
            if let Some(object) = own.changed {
                changed_request.get_or_insert_with(|| request.clone())["object"] = object;
                last_to_change = index;
            }
            add_new(&mut verdict.applied, own.applied);
            add_new(&mut verdict.warnings, own.warnings);
            rejections.push((layer, own.rejection));
        }
        for (index, (layer, mut rejection)) in rejections.into_iter().enumerate() {
            // The last layer to change the object, and each layer after it, has judged the result already.
            if index < last_to_change && layer.can_reject() {
                let again = layer.judge(changed_request.as_ref().unwrap_or(request), surroundings)?;
                add_new(&mut verdict.warnings, again.warnings);
                rejection = again.rejection;
            }
            if let Some(reason) = rejection {
                let rejection = Some(format!("{reason} (a guard of the installation \"{}\")", layer.installation));
                return Ok(Verdict { rejection, warnings: verdict.warnings, ..Verdict::default() });
            }
        }
        Ok(Verdict { changed: changed_request.map(|mut request| request["object"].take()), ..verdict })
    }
}

fn add_new(list: &mut Vec<String>, items: Vec<String>) {
    for item in items {
        if !list.contains(&item) {
            list.push(item);
        }
    }
}
