//! The kinds that are sent to the policy, grouped by the location of their Pod templates.

use policy_core::Settings;
use policy_core::model::WorkloadKind;
use serde_json::{Value, json};

use crate::cel::lists::flattened;
use crate::cel::patch::{pointer_step, pointer_step_of};
use crate::cel::{Expr, call, empty_map, list, map, null};
use crate::matching::is_collection;
use crate::options::Options;

/// A group of kinds that can share the same CEL expressions.
pub struct KindGroup<'a> {
    /// The suffix of the names of the group's policies.
    pub name: String,
    pub class: WorkloadKind,
    pub kinds: Vec<Kind<'a>>,
    /// The keys that lead to the templates, with `None` for `*`. A built-in kind has one path, without `*`.
    pub paths: Vec<Vec<Option<&'a str>>>,
    pub is_custom: bool,
    /// Whether the guards judge these kinds in place of their Pods, and no rule changes them.
    pub is_only_checked: bool,
}

pub struct Kind<'a> {
    pub group: &'a str,
    pub kind: &'a str,
    plural: String,
}

pub fn kind_groups<'a>(settings: &Settings<'a>, options: &Options) -> Vec<KindGroup<'a>> {
    let mut kind_groups: Vec<KindGroup<'a>> = Vec::new();
    for (group, kind, class, keys) in WorkloadKind::BUILT_IN.into_iter().filter(|(_, kind, ..)| options.sends(kind)) {
        let kind = Kind { group, kind, plural: plural(kind) };
        match kind_groups.iter_mut().find(|kind_group| kind_group.class == class && kind_group.paths == [keys]) {
            Some(kind_group) => kind_group.kinds.push(kind),
            None => {
                let name = match (class, kind.kind) {
                    (_, "DaemonSet") => "workloads".to_owned(),
                    (WorkloadKind::Replicating, _) => "replicas".to_owned(),
                    _ => kind.plural.clone(),
                };
                kind_groups.push(KindGroup {
                    name,
                    class,
                    kinds: vec![kind],
                    paths: vec![keys.to_vec()],
                    is_custom: false,
                    is_only_checked: false,
                });
            }
        }
    }
    for custom in &settings.pods.custom_resources {
        let plural = options.plurals.get(custom.kind).cloned().unwrap_or_else(|| plural(custom.kind));
        let name = format!("{plural}.{}", custom.group);
        let paths = custom.templates.iter().map(|path| path.keys.clone());
        match kind_groups.iter_mut().find(|kind_group| kind_group.name == name) {
            Some(kind_group) => kind_group.paths.extend(paths),
            None => {
                let kinds = vec![Kind { group: custom.group, kind: custom.kind, plural }];
                kind_groups.push(KindGroup {
                    name,
                    class: WorkloadKind::Fixed,
                    kinds,
                    paths: paths.collect(),
                    is_custom: true,
                    is_only_checked: false,
                });
            }
        }
    }
    kind_groups
}

/// The built-in workloads that [`kind_groups`] leaves out. No controller creates Pods from a PodTemplate.
pub fn checked_kind_groups<'a>(options: &Options) -> Vec<KindGroup<'a>> {
    let mut kind_groups: Vec<KindGroup<'a>> = Vec::new();
    let is_checked = |kind: &str| !options.sends(kind) && kind != "PodTemplate";
    for (group, kind, _, keys) in WorkloadKind::BUILT_IN.into_iter().filter(|(_, kind, ..)| is_checked(kind)) {
        let kind = Kind { group, kind, plural: plural(kind) };
        match kind_groups.iter_mut().find(|kind_group| kind_group.paths == [keys]) {
            Some(kind_group) => kind_group.kinds.push(kind),
            None => kind_groups.push(KindGroup {
                name: if kind.kind == "CronJob" { "cronjobs" } else { "templates" }.to_owned(),
                // The next Pod gets every change, even where the template is immutable.
                class: WorkloadKind::Rolling,
                kinds: vec![kind],
                paths: vec![keys.to_vec()],
                is_custom: false,
                is_only_checked: true,
            }),
        }
    }
    kind_groups
}

/// The English plural in lower case, which is also what CRD generators use.
fn plural(kind: &str) -> String {
    let singular = kind.to_ascii_lowercase();
    match singular.strip_suffix('y') {
        Some(stem) if !stem.is_empty() && !stem.ends_with(['a', 'e', 'i', 'o', 'u']) => format!("{stem}ies"),
        _ if ["s", "x", "z", "ch", "sh"].iter().any(|end| singular.ends_with(end)) => format!("{singular}es"),
        _ => format!("{singular}s"),
    }
}

impl KindGroup<'_> {
    pub fn has(&self, kind: &str) -> bool {
        self.kinds.iter().any(|own| own.kind == kind)
    }

    pub fn resource_rules(&self) -> Vec<Value> {
        let version = if self.is_custom { "*" } else { "v1" };
        let rule = |Kind { group, plural, .. }: &Kind<'_>| json!({"apiGroups": [group], "apiVersions": [version], "resources": [plural], "operations": ["CREATE", "UPDATE"]});
        self.kinds.iter().map(rule).collect()
    }

    /// The template of a built-in kind.
    pub fn template(&self, object: &Expr) -> Expr {
        self.paths[0].iter().flatten().fold(object.clone(), |outer, key| outer.field(key))
    }

    /// Like `template`, for an object that may be null.
    pub fn template_if_any(&self, object: &Expr) -> Expr {
        self.paths[0].iter().flatten().fold(object.clone(), |outer, key| outer.field_or(key, empty_map()))
    }

    /// The JSON Pointer to the template of a built-in kind.
    pub fn pointer(&self) -> String {
        self.paths[0].iter().flatten().map(|key| pointer_step(key)).collect()
    }

    /// The templates of a custom resource, each as `pointer` and `pod`.
    pub fn templates(&self, object: &Expr) -> Expr {
        let found = |pointer: Expr, pod: &Expr| map([("pointer", pointer), ("pod", pod.clone())]);
        let members = |of: &Expr, key: &str| {
            let has_key = |at: &Expr| at.field("pod").has_type("map").and(Expr::from(key).is_in(at.field("pod")));
            of.select("at", |_, at| {
                (has_key(at), found(at.field("pointer").plus(pointer_step(key)), &at.field("pod").at(key)))
            })
        };
        let all_members = |of: &Expr| {
            flattened(&of.select("at", |_, at| {
                let pointer = |key: &Expr| at.field("pointer").plus(pointer_step_of(&call("string", [key])));
                let members =
                    at.field("pod").select("member", |key, member| (true.into(), found(pointer(key), member)));
                (is_collection(&at.field("pod")), members)
            }))
        };
        let along = |keys: &Vec<Option<&str>>| {
            let step = |of: Expr, key: &Option<&str>| key.map_or_else(|| all_members(&of), |key| members(&of, key));
            keys.iter().fold(list([found("".into(), object)]), step)
        };
        let candidates = self.paths.iter().map(along).reduce(|a, b| a.plus(b)).expect("a place has a path");
        candidates.filter("at", |at| {
            at.field("pod").has_type("map").and(at.field("pod").field_or("spec", null()).is_not(null()))
        })
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn plurals_are_english() {
        let plurals = ["Job", "Policy", "Ray", "Box", "Batch"].map(super::plural);
        assert_eq!(plurals, ["jobs", "policies", "rays", "boxes", "batches"]);
    }
}
