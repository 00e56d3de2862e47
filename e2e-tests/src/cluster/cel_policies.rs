//! Installs the policies of `native` or Kyverno directly, without the other steps of `apply`.

use policy_engines::Engine;
use serde_json::{Value, json};

use super::{ControlPlane, engines, eventually, pod};
use crate::merged;

const NATIVE_KINDS: [&str; 4] = [
    "MutatingAdmissionPolicyBinding",
    "MutatingAdmissionPolicy",
    "ValidatingAdmissionPolicyBinding",
    "ValidatingAdmissionPolicy",
];

impl ControlPlane {
    fn policy_kinds(&self) -> &'static [&'static str] {
        if self.engine == Engine::Kyverno { &["MutatingPolicy", "ValidatingPolicy"] } else { &NATIVE_KINDS }
    }

    /// An engine loads policies in the order of their creation. So all policies act when the sentinels, created last,
    /// act.
    pub(super) fn install_cel(&mut self, values: &Value) -> Vec<Value> {
        self.uninstall_cel();
        let values = merged(json!({"kyverno": {"hiddenNamespaces": []}}), values);
        let objects = engines::compile(self.engine, "placement", &values).unwrap();
        let rule = json!({"match": {"labels": "sentinel"}, "tolerations": "seen"});
        let last = json!({"pods": {"rules": rule, "reservedTaints": {"taint": "sentinel:NoSchedule", "allow": {"labels": "!sentinel"}}}});
        let sentinel = engines::compile(self.engine, "sentinel", &last).unwrap();
        let policies = objects
            .iter()
            .chain(&sentinel)
            .filter(|object| self.policy_kinds().iter().any(|kind| object["kind"] == *kind));
        for object in policies {
            self.api.create(object);
        }
        eventually("the policies act", || self.sentinels() == [true; 2]);
        objects
    }

    pub(super) fn uninstall_cel(&mut self) {
        self.policy_kinds().iter().for_each(|kind| self.api.delete_all(kind, ""));
        eventually("the policies no longer act", || self.sentinels() == [false; 2]);
    }

    /// Whether the last mutation and the last validation act.
    fn sentinels(&self) -> [bool; 2] {
        let answer = |tolerations: Value| {
            let probe = json!({"metadata": {"labels": {"sentinel": "1"}}, "spec": {"tolerations": tolerations}});
            self.api.try_create(&pod("default", "sentinel", &probe), "?dryRun=All")
        };
        let is_changed = answer(json!([])).is_ok_and(|pod| pod["spec"]["tolerations"].to_string().contains("seen"));
        [is_changed, answer(json!([{"key": "sentinel", "operator": "Exists"}])).is_err()]
    }
}
