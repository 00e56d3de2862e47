//! The kinds of object that an installation has, and what each object is for.

use anyhow::Result;
use policy_client::Api;
use policy_client::snapshot::{DISRUPTION_BUDGETS, Kind};

use crate::resource::{Content, Resource};

pub const ADMISSION: &str = "admissionregistration.k8s.io/v1";
const BETA_ADMISSION: &str = "admissionregistration.k8s.io/v1beta1";
const RBAC: &str = "rbac.authorization.k8s.io/v1";
pub const KUBEWARDEN_POLICIES: Kind<'_> = ("policies.kubewarden.io/v1", "ClusterAdmissionPolicy");
pub const KYVERNO_POLICIES: Kind<'_> = ("policies.kyverno.io/v1", "MutatingPolicy");
pub const WEBHOOKS: Kind<'_> = (ADMISSION, "MutatingWebhookConfiguration");
pub const CLUSTER_ROLES: Kind<'_> = (RBAC, "ClusterRole");
pub const CLUSTER_ROLE_BINDINGS: Kind<'_> = (RBAC, "ClusterRoleBinding");
/// Where the engines' policies may be served.
pub const API_VERSIONS: [&str; 4] = [ADMISSION, BETA_ADMISSION, KUBEWARDEN_POLICIES.0, KYVERNO_POLICIES.0];
/// The kinds of object that the controller or the waker has in its namespace.
pub const IN_HELPER_NAMESPACE: [Kind<'_>; 5] = [
    ("v1", "ServiceAccount"),
    ("v1", "ConfigMap"),
    DISRUPTION_BUDGETS,
    ("apps/v1", "Deployment"),
    ("batch/v1", "CronJob"),
];

/// Returns the API version in which the cluster serves MutatingAdmissionPolicies, if it serves them.
pub fn native_version(api: &Api) -> Result<Option<&'static str>> {
    for version in [ADMISSION, BETA_ADMISSION] {
        if api.plural(version, "MutatingAdmissionPolicy")?.is_some() {
            return Ok(Some(version));
        }
    }
    Ok(None)
}

/// Whether this is the policy that only cleans up after former gates. No other policy selects objects by label.
pub fn is_clean_up(object: &Resource) -> bool {
    match &object.content {
        Content::KubewardenPolicy(policy) => policy.spec.object_selector.match_expressions.is_some(),
        Content::CelPolicy(policy) => policy.spec.match_constraints.object_selector.match_expressions.is_some(),
        _ => false,
    }
}

/// Whether this object is for the guards on the workloads that no rule changes.
pub fn only_checks_workloads(object: &Resource) -> bool {
    let name = &object.metadata.name;
    if object.kubewarden_policy().is_some() {
        return name.ends_with("-workloads");
    }
    ["-templates-deny", "-templates-warn", "-cronjobs-deny", "-cronjobs-warn"].iter().any(|end| name.ends_with(end))
}

/// What an object of an installation is for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Purpose {
    /// Refuses Pods, and changes none.
    Guard,
    Pods,
    Nodes,
    /// The controller or the waker, and what it needs to run.
    Helper,
}

impl Purpose {
    pub fn of(object: &Resource) -> Self {
        let (kind, name) = (&object.kind, &object.metadata.name);
        if !kind.contains("Policy") && kind != WEBHOOKS.1 {
            Self::Helper
        } else if ["-nodes", "-monitor", "-untaint"].iter().any(|suffix| name.ends_with(suffix)) {
            Self::Nodes
        } else if name.ends_with("-deny") {
            Self::Guard
        } else {
            Self::Pods
        }
    }
}
