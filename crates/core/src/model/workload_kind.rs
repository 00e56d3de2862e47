/// Classifies the kinds that hold Pods or pod templates, by what the API server lets an UPDATE change.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum WorkloadKind {
    Pod,
    /// A change to the template rolls out.
    Rolling,
    /// Like `Rolling`, unless a controller owns the object. The owner would react to each changed template by creating
    /// another copy.
    Replicating,
    /// The template is immutable, or may be.
    Fixed,
}

/// The keys that lead to a pod template; `None` is `*`.
pub type TemplateKeys<'a> = &'a [Option<&'a str>];

const SPEC: Option<&str> = Some("spec");
const TEMPLATE: Option<&str> = Some("template");

impl WorkloadKind {
    /// The group and kind of each built-in workload, and the keys that lead to its template.
    pub const BUILT_IN: [(&str, &str, Self, TemplateKeys<'static>); 9] = [
        ("", "Pod", Self::Pod, &[]),
        ("apps", "DaemonSet", Self::Rolling, &[SPEC, TEMPLATE]),
        ("apps", "Deployment", Self::Rolling, &[SPEC, TEMPLATE]),
        ("apps", "StatefulSet", Self::Rolling, &[SPEC, TEMPLATE]),
        ("apps", "ReplicaSet", Self::Replicating, &[SPEC, TEMPLATE]),
        ("", "ReplicationController", Self::Replicating, &[SPEC, TEMPLATE]),
        ("batch", "Job", Self::Fixed, &[SPEC, TEMPLATE]),
        ("batch", "CronJob", Self::Rolling, &[SPEC, Some("jobTemplate"), SPEC, TEMPLATE]),
        ("", "PodTemplate", Self::Rolling, &[TEMPLATE]),
    ];

    pub fn built_in(group: &str, kind: &str) -> Option<(Self, TemplateKeys<'static>)> {
        let found = Self::BUILT_IN.iter().find(|known| known.1 == kind && known.0 == group);
        found.map(|&(_, _, workload, keys)| (workload, keys))
    }
}
