//! Installing on Kubernetes' own policies, without all else that `apply` does.

use policy_engines::Engine;
use serde_json::{Value, json};

use super::{ControlPlane, engines, eventually, pod};

const KINDS: [&str; 4] = [
    "MutatingAdmissionPolicyBinding",
    "MutatingAdmissionPolicy",
    "ValidatingAdmissionPolicyBinding",
    "ValidatingAdmissionPolicy",
];

impl ControlPlane {
    /// The API server takes policies in the order of their creation, so all act once the last do.
    pub(super) fn install_native(&mut self, values: &Value) -> Vec<Value> {
        self.uninstall_native();
        let objects = engines::compile(Engine::Native, "placement", values).unwrap();
        let rule = json!({"match": {"labels": "sentinel"}, "tolerations": "seen"});
        let last = json!({"pods": {"rules": rule, "reservedTaints": {"taint": "sentinel:NoSchedule", "allow": {"labels": "!sentinel"}}}});
        let sentinel = engines::compile(Engine::Native, "sentinel", &last).unwrap();
        let policies =
            objects.iter().chain(&sentinel).filter(|object| KINDS.iter().any(|kind| object["kind"] == *kind));
        policies.for_each(|object| drop(self.api.create(object)));
        eventually("the policies act", || self.sentinels() == [true; 2]);
        objects
    }

    pub(super) fn uninstall_native(&mut self) {
        KINDS.iter().for_each(|kind| self.api.delete_all(kind, ""));
        eventually("the policies no longer act", || self.sentinels() == [false; 2]);
    }

    /// Whether the last mutation and the last validation act.
    fn sentinels(&self) -> [bool; 2] {
        let answer = |tolerations: Value| {
            let probe = json!({"metadata": {"labels": {"sentinel": "1"}}, "spec": {"tolerations": tolerations}});
            self.api.try_create(&pod("kube-public", "sentinel", &probe), "?dryRun=All")
        };
        let is_changed = answer(json!([])).is_ok_and(|pod| pod["spec"]["tolerations"].to_string().contains("seen"));
        [is_changed, answer(json!([{"key": "sentinel", "operator": "Exists"}])).is_err()]
    }
}
