//! Whose Pods these are.

use crate::json::Json;
use crate::model::{Unreadable, WorkloadKind, unreadable};
use crate::request::Request;

const MIRROR: &str = "kubernetes.io/config.mirror";

pub(super) struct Workload<'a> {
    pub kind: WorkloadKind,
    /// The kind and name that `match.workloads` sees, and the CronJob's where there seems to be one.
    names: [Option<(&'a str, &'a str)>; 2],
    /// A mirror Pod, which runs from a file, or a ReplicaSet whose template belongs to its controller.
    pub is_off_limits: bool,
    pub is_being_deleted: bool,
}

impl<'a> Workload<'a> {
    pub fn read(request: &Request<'a>, kind: WorkloadKind) -> Result<Self, Unreadable> {
        let metadata = unreadable::object(request.object()?.get("metadata"), "metadata")?;
        let [name, generate_name, labels, annotations, owners, deleted] = unreadable::members(
            metadata,
            ["name", "generateName", "labels", "annotations", "ownerReferences", "deletionTimestamp"],
        );
        let mut workload = Self { kind, names: [None; 2], is_off_limits: false, is_being_deleted: deleted.is_some() };
        if kind == WorkloadKind::Pod && annotations.is_some_and(|map| map.members().any(|(key, _)| key == MIRROR)) {
            return Ok(Self { is_off_limits: true, ..workload });
        }
        let name = match unreadable::text(name, "metadata.name")? {
            "" => unreadable::text(generate_name, "metadata.generateName")?,
            name => name,
        };
        let own = match kind {
            WorkloadKind::Pod => controller(owners)?.map(|owner| deployment_behind(owner, labels).unwrap_or(owner)),
            WorkloadKind::Replicating => {
                workload.is_off_limits = controller(owners)?.is_some();
                None
            }
            _ => None,
        }
        .unwrap_or((request.kind, name));
        workload.names = [Some(own), cron_job_behind(own)];
        Ok(workload)
    }

    pub fn names(&self) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.names.into_iter().flatten()
    }

    /// A DaemonSet, or one of its Pods.
    pub fn is_daemon(&self) -> bool {
        self.names().any(|(kind, _)| kind == "DaemonSet")
    }

    /// Such a Pod is pinned to its node, so steering it or taking a toleration away would strand it.
    pub fn is_daemon_pod(&self) -> bool {
        self.kind == WorkloadKind::Pod && self.is_daemon()
    }
}

fn controller(owners: Option<Json<'_>>) -> Result<Option<(&str, &str)>, Unreadable> {
    for owner in unreadable::objects(owners, "metadata.ownerReferences")? {
        let [controller, kind, name] = owner.pick(["controller", "kind", "name"]);
        if unreadable::flag(controller, "metadata.ownerReferences.controller")? {
            let kind = unreadable::text(kind, "metadata.ownerReferences.kind")?;
            return Ok(Some((kind, unreadable::text(name, "metadata.ownerReferences.name")?)));
        }
    }
    Ok(None)
}

fn deployment_behind<'a>((kind, name): (&str, &'a str), labels: Option<Json<'a>>) -> Option<(&'a str, &'a str)> {
    let hash = labels.filter(|_| kind == "ReplicaSet")?.get("pod-template-hash")?.as_str()?;
    Some(("Deployment", name.strip_suffix(hash)?.strip_suffix('-')?))
}

/// The CronJob controller appends the scheduled minute since the epoch.
fn cron_job_behind<'a>((kind, name): (&str, &'a str)) -> Option<(&'a str, &'a str)> {
    let (cron_job, minute) = (kind == "Job").then(|| name.rsplit_once('-'))??;
    (minute.len() == 8 && minute.bytes().all(|byte| byte.is_ascii_digit())).then_some(("CronJob", cron_job))
}
