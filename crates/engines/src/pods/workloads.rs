//! Finds the workload that owns a Pod, in CEL. It follows `policy_core::pods::workload`.

use policy_core::Settings;
use policy_core::model::WorkloadKind;
use policy_core::settings::WorkloadPattern;

use super::kind_group::KindGroup;
use crate::cel::{Expr, any, empty_list, global, list};
use crate::matching::{IfUnknown, matches_glob, metadata};

#[derive(Clone)]
pub struct Workloads<'w> {
    pub kind_group: &'w KindGroup<'w>,
    /// The result of [`names`].
    pub names: Expr,
    /// Whether a shorter test may be used, which also matches some other workloads.
    pub may_approximate: bool,
}

impl Workloads<'_> {
    /// The result is true if there are no patterns.
    pub fn has_one_of(&self, patterns: &[WorkloadPattern<'_>], if_unknown: IfUnknown) -> Expr {
        if patterns.is_empty() {
            return true.into();
        }
        let possible: Vec<_> = patterns.iter().filter(|it| can_match(it, self.kind_group)).collect();
        let start_of = |it: &&WorkloadPattern<'_>| it.name.as_str().split('*').next().unwrap_or_default().to_owned();
        let needs_owner = |it: &&WorkloadPattern<'_>| !start_of(it).is_empty() && !it.kind.matches_in_any_case("Pod");
        let is_pod = self.kind_group.class == WorkloadKind::Pod;
        if self.may_approximate && if_unknown == IfUnknown::True && is_pod && possible.iter().all(needs_owner) {
            let starts = |owner: &Expr, it| owner.field("name").method("startsWith", [start_of(it).into()]);
            return owners().exists("o", |owner| any(possible.iter().map(|it| starts(owner, it))));
        }
        match possible.as_slice() {
            [only] if !text_of(only).contains('*') => Expr::from(text_of(only)).is_in(&self.names),
            _ => self.names.exists("w", |name| any(possible.iter().map(|it| is_named(name, it)))),
        }
    }

    /// A DaemonSet, or one of its Pods.
    pub fn is_daemon(&self) -> Expr {
        let is_daemon_set = |it: &Expr| it.field("kind").is("DaemonSet");
        match self.kind_group.kinds.as_slice() {
            _ if self.kind_group.class == WorkloadKind::Pod => controllers().exists("o", is_daemon_set),
            [only] => (only.kind == "DaemonSet").into(),
            _ => is_daemon_set(&global("object")).and(self.kind_group.has("DaemonSet")),
        }
    }
}

fn text_of(pattern: &WorkloadPattern<'_>) -> String {
    format!("{}/{}", pattern.kind.as_str().to_ascii_lowercase(), pattern.name)
}

fn is_named(name: &Expr, pattern: &WorkloadPattern<'_>) -> Expr {
    if pattern.kind.literal().is_some() {
        return matches_glob(name, &text_of(pattern));
    }
    let regex = |glob: &str, star| Vec::from_iter(glob.split('*').map(regex_syntax::escape)).join(star);
    let kind = regex(&pattern.kind.as_str().to_ascii_lowercase(), "[^/]*");
    name.method("matches", [format!("(?s)^{kind}/{}$", regex(pattern.name.as_str(), ".*")).into()])
}

/// A Pod's owner can be of any kind.
fn can_match(pattern: &WorkloadPattern<'_>, kind_group: &KindGroup<'_>) -> bool {
    let fits = |kind| pattern.kind.matches_in_any_case(kind);
    kind_group.class == WorkloadKind::Pod
        || kind_group.kinds.iter().any(|it| fits(it.kind) || (it.kind == "Job" && fits("CronJob")))
}

fn owners() -> Expr {
    global("object").field("metadata").field_or("ownerReferences", empty_list())
}

/// A list with the owner reference that is the controller. The list is empty if there is no controller.
pub fn controllers() -> Expr {
    owners().filter("o", is_controller)
}

fn is_controller(owner: &Expr) -> Expr {
    owner.field_or("controller", false)
}

/// A list of `kind/name`, with the kind in lower case. It leaves out the names that no pattern of the settings can match.
///
/// `define` may store a subexpression in a variable.
pub fn names(settings: &Settings<'_>, kind_group: &KindGroup<'_>, define: &mut dyn FnMut(&str, Expr) -> Expr) -> Expr {
    let (object, matches) = (global("object"), settings.pod_matches());
    let is_asked =
        |kind: &str| matches.iter().flat_map(|(_, it)| &it.workloads).any(|it| it.kind.matches_in_any_case(kind));
    let named = |kind: &Expr, name: Expr| kind.method("lowerAscii", []).plus("/").plus(name);
    let without_end = |name: &Expr, length: Expr| name.method("substring", [0.into(), name.size().minus(length)]);
    let cron_job = |kind: &Expr, name: &Expr| {
        let is_scheduled = kind.is("Job").and(name.method("matches", ["-[0-9]{8}$".into()]));
        (is_scheduled.and(is_asked("CronJob")), Expr::from("cronjob/").plus(without_end(name, 9.into())))
    };
    let own_name = object.field("metadata").field_or("name", "");
    let own_name = own_name.is_not("").then(&own_name, object.field("metadata").field_or("generateName", ""));
    if kind_group.class != WorkloadKind::Pod {
        let (is_scheduled, scheduler) = cron_job(&object.field("kind"), &own_name);
        let has_jobs = kind_group.has("Job");
        return list([named(&object.field("kind"), own_name)])
            .plus(is_scheduled.and(has_jobs).then(list([scheduler]), empty_list()));
    }
    // Without the label, the suffix is `-?`. That never matches, because a name cannot contain a question mark.
    let hash = define("hashSuffix", Expr::from("-").plus(metadata(&object, "labels").at_or("pod-template-hash", "?")));
    let of_owner = owners().filter_map("o", |owner| {
        let (kind, name) = (owner.field("kind"), owner.field("name"));
        let is_of_deployment = kind.is("ReplicaSet").and(name.method("endsWith", [hash.clone()]));
        let deployment = Expr::from("deployment/").plus(without_end(&name, hash.size()));
        let is_of_deployment = is_of_deployment.and(is_asked("Deployment") || is_asked("ReplicaSet"));
        (is_controller(owner), is_of_deployment.then(deployment, named(&kind, name)))
    });
    let of_itself =
        controllers().is_empty().and(is_asked("Pod")).then(list([Expr::from("pod/").plus(own_name)]), empty_list());
    let of_job = controllers().filter_map("o", |owner| cron_job(&owner.field("kind"), &owner.field("name")));
    of_owner.plus(of_itself).plus(of_job)
}
