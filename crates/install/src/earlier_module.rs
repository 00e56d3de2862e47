//! The module of an earlier release refuses the setting `nodes.installation`, and the policy server then cannot start.

use serde_json::Value;

use crate::Facts;
use crate::installed::kinds::is_kubewarden_policy;

pub const WARNING: &str = "the installed module may be from an earlier release, and would then refuse these settings. \
    Publish this release's module with `make push`, and pass its --image. If Kubewarden cannot start the new policy, \
    the change is rolled back";
pub const ADVICE: &str = "The module is probably from an earlier release. Publish this release's module with `make \
    push IMAGE=REFERENCE`, and run `apply` again with --image REFERENCE.";

/// Whether the plan gives that setting, for the first time, to a module that is installed already.
pub fn may_be_kept(facts: &Facts) -> bool {
    let is_named = |policy: &Value| policy["spec"]["settings"]["nodes"]["installation"].is_string();
    let stored = || facts.installed().into_iter().flat_map(|it| &it.objects).filter(|it| is_kubewarden_policy(it));
    let wanted = facts.target.iter().filter(|_| stored().next().is_some() && !stored().any(is_named));
    wanted
        .flat_map(|target| target.objects().unwrap_or_default())
        .any(|new| is_named(&new) && stored().any(|old| old["spec"]["module"] == new["spec"]["module"]))
}
