//! The module of an earlier release refuses the settings that are set for the user, and the policy server then cannot
//! start.

use serde_json::Value;

use crate::Facts;
use crate::installed::kinds::is_kubewarden_policy;

pub const WARNING: &str = "the installed module may be from an earlier release, and would then refuse these settings. \
    Publish this release's module with `make push`, and pass its --image. If Kubewarden cannot start the new policy, \
    the change is rolled back";
pub const ADVICE: &str = "The module is probably from an earlier release. Publish this release's module with `make \
    push IMAGE=REFERENCE`, and run `apply` again with --image REFERENCE.";

pub const FOR_PODS: &str = "/spec/settings/pods/checkOnly";
pub const FOR_NODES: &str = "/spec/settings/nodes/installation";

/// Whether the plan gives either setting, for the first time, to a module that is installed already.
pub fn may_be_kept(facts: &Facts) -> bool {
    may_refuse(facts, FOR_PODS) || may_refuse(facts, FOR_NODES)
}

/// Like [`may_be_kept`], for one of the settings.
pub fn may_refuse(facts: &Facts, setting: &str) -> bool {
    let has_setting = |policy: &Value| policy.pointer(setting).is_some();
    let stored = || facts.installed().into_iter().flat_map(|it| &it.objects).filter(|it| is_kubewarden_policy(it));
    // A module that knows `nodes.installation` is from the same release as `pods.checkOnly`, or from a later one.
    let is_current = stored().any(|it| [FOR_PODS, FOR_NODES].iter().any(|known| it.pointer(known).is_some()));
    let wanted = facts.target.iter().filter(|_| stored().next().is_some() && !is_current);
    wanted
        .flat_map(|target| target.objects().unwrap_or_default())
        .any(|new| has_setting(&new) && stored().any(|old| old["spec"]["module"] == new["spec"]["module"]))
}
