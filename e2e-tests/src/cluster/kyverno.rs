//! Kyverno's CRDs, and a fake Kyverno that copies each Kyverno policy to a Kubernetes admission policy.

use std::collections::HashMap;
use std::time::Duration;

use serde_json::{Value, json};

use super::{Api, BackgroundLoop, ControlPlane};
use crate::merged;

const VERBS: [&str; 2] = ["Mutating", "Validating"];

/// Adds the CRDs. The cluster then accepts Kyverno's policies, but nothing runs them.
pub fn add_kinds(plane: &ControlPlane) {
    for verb in VERBS {
        plane.add_kind("policies.kyverno.io", &format!("{verb}Policy"));
    }
}

pub fn start(plane: &ControlPlane) -> BackgroundLoop {
    let (api, mut copied) = (plane.api.clone(), HashMap::new());
    BackgroundLoop::every(Duration::from_millis(200), move || reconcile(&api, &mut copied))
}

/// `copied` has the spec of each policy that has a copy.
fn reconcile(api: &Api, copied: &mut HashMap<(&'static str, String), Value>) {
    for verb in VERBS {
        let name_of = |policy: &Value| format!("kyverno.{}", policy["metadata"]["name"].as_str().unwrap());
        let wanted: HashMap<_, _> =
            api.list(&format!("{verb}Policy"), "", "").iter().map(|it| (name_of(it), it["spec"].clone())).collect();
        let kinds = [format!("{verb}AdmissionPolicy"), format!("{verb}AdmissionPolicyBinding")];
        for ((_, name), _) in copied.extract_if(|(own, name), spec| *own == verb && wanted.get(name) != Some(spec)) {
            kinds.iter().for_each(|kind| api.delete(kind, "", &name));
        }
        for (name, spec) in wanted {
            if copied.insert((verb, name.clone()), spec.clone()).is_none() {
                let binding = json!({"policyName": name, "validationActions": spec["validationActions"]});
                let policy = merged(spec, &json!({"autogen": null, "evaluation": null, "validationActions": null}));
                for (kind, spec) in kinds.iter().zip([policy, binding]) {
                    api.create(&json!({"kind": kind, "metadata": {"name": name}, "spec": spec}));
                }
            }
        }
    }
}
