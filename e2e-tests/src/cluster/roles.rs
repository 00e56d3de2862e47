//! The tests run each command as a user who has only the ClusterRole that we ship for it.

use serde_json::json;

use super::{ControlPlane, eventually};
use crate::{read, yaml};

pub const DIAGNOSER: &str = "diagnoser";
pub const INSTALLER: &str = "installer";
/// The comments in the roles tell users to add their custom resources. These are the API groups that the tests add.
const CUSTOM_GROUPS: [&str; 3] = ["kubeflow.org", "batch.volcano.sh", "example.com"];

/// Returns the user who runs a command. `arguments` must start with the command's name.
pub fn user_for(arguments: &str) -> &'static str {
    if ["apply", "uninstall", "status", "release"].iter().any(|it| arguments.starts_with(it)) {
        INSTALLER
    } else {
        DIAGNOSER
    }
}

impl ControlPlane {
    /// Writes `kubeconfig-diagnoser` and `kubeconfig-installer`.
    pub(super) fn add_users(&self) {
        let rbac = "rbac.authorization.k8s.io";
        let rules = json!([{"apiGroups": CUSTOM_GROUPS, "resources": ["*"], "verbs": ["get", "list"]}]);
        let custom = json!({"apiVersion": format!("{rbac}/v1"), "kind": "ClusterRole", "metadata": {"name": "custom"}, "rules": rules});
        let [diagnoser, installer] = [DIAGNOSER, INSTALLER].map(|it| yaml(&read(format!("deploy/roles/{it}.yaml"))));
        let both = [DIAGNOSER, INSTALLER];
        for (role, users) in [(custom, &both[..]), (diagnoser, &both), (installer, &[INSTALLER])] {
            let name = self.api.create(&role)["metadata"]["name"].take();
            let subjects: Vec<_> = users.iter().map(|user| json!({"kind": "User", "name": user})).collect();
            self.api.create(&json!({
                "apiVersion": format!("{rbac}/v1"), "kind": "ClusterRoleBinding", "metadata": {"name": name},
                "roleRef": {"apiGroup": rbac, "kind": "ClusterRole", "name": name}, "subjects": subjects,
            }));
        }
        let admin_config = std::fs::read_to_string(self.file("kubeconfig")).unwrap();
        for user in both {
            let own = admin_config.replace("token: admin", &format!("token: admin, as: {user}"));
            std::fs::write(self.file(&format!("kubeconfig-{user}")), own).unwrap();
        }
        eventually("the roles are in force", || self.api.as_user(INSTALLER).try_list("ConfigMap", "", "").is_ok());
    }
}
