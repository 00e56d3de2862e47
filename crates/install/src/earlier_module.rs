//! The module of an earlier release refuses the settings that are set for the user, and the policy server then cannot
//! start.

use crate::Facts;
use crate::resource::{KubewardenPolicy, Resource};

pub const WARNING: &str = "the installed module may be from an earlier release, and would then refuse these settings. \
    Publish this release's module with `make push`, and pass its --image. If Kubewarden cannot start the new policy, \
    the change is rolled back";
pub const ADVICE: &str = "The module is probably from an earlier release. Publish this release's module with `make \
    push IMAGE=REFERENCE`, and run `apply` again with --image REFERENCE.";

pub const FOR_PODS: &str = "/pods/checkOnly";
pub const FOR_NODES: &str = "/nodes/installation";

/// Whether the plan gives either setting, for the first time, to a module that is installed already.
pub fn may_be_kept(facts: &Facts) -> bool {
    may_refuse(facts, FOR_PODS) || may_refuse(facts, FOR_NODES)
}

/// Like [`may_be_kept`], for one of the settings.
pub fn may_refuse(facts: &Facts, setting: &str) -> bool {
    let has = |policy: &KubewardenPolicy, setting| policy.spec.settings.pointer(setting).is_some();
    let stored = || facts.installed().into_iter().flat_map(|it| &it.objects).filter_map(Resource::kubewarden_policy);
    // A module that knows `nodes.installation` is from the same release as `pods.checkOnly`, or from a later one.
    if stored().next().is_none() || stored().any(|it| has(it, FOR_PODS) || has(it, FOR_NODES)) {
        return false;
    }
    let wanted = facts.target.as_ref().and_then(|target| target.resources().ok()).unwrap_or_default();
    let mut policies = wanted.iter().filter_map(Resource::kubewarden_policy);
    policies.any(|new| has(new, setting) && stored().any(|old| old.spec.module == new.spec.module))
}
