/// A kind of object that holds Pods or pod templates, by what the API server lets an UPDATE do to them.
#[derive(Clone, Copy, PartialEq)]
pub enum WorkloadKind {
    Pod,
    /// A change to the template rolls out.
    Rolling,
    /// As `Rolling`, unless a controller owns it: that would answer a changed template with another copy, without end.
    Replicating,
    /// The template is immutable, or may be.
    Fixed,
}

/// The keys that lead to a pod template; `None` is `*`.
pub type TemplatePath<'a> = &'a [Option<&'a str>];

impl WorkloadKind {
    pub fn built_in(group: &str, kind: &str) -> Option<(Self, TemplatePath<'static>)> {
        const SPEC: Option<&str> = Some("spec");
        const TEMPLATE: Option<&str> = Some("template");
        Some(match (group, kind) {
            ("", "Pod") => (Self::Pod, &[]),
            ("", "PodTemplate") => (Self::Rolling, &[TEMPLATE]),
            ("apps", "DaemonSet" | "Deployment" | "StatefulSet") => (Self::Rolling, &[SPEC, TEMPLATE]),
            ("apps", "ReplicaSet") | ("", "ReplicationController") => (Self::Replicating, &[SPEC, TEMPLATE]),
            ("batch", "Job") => (Self::Fixed, &[SPEC, TEMPLATE]),
            ("batch", "CronJob") => (Self::Rolling, &[SPEC, Some("jobTemplate"), SPEC, TEMPLATE]),
            _ => return None,
        })
    }
}
