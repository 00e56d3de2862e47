//! Identifies the workload that a Pod or template belongs to.

use crate::json::Json;
use crate::model::{Unreadable, WorkloadKind, unreadable};
use crate::request::Request;

const MIRROR: &str = "kubernetes.io/config.mirror";

pub(super) struct Workload<'a> {
    pub kind: WorkloadKind,
    /// The kind and name that `match.workloads` sees, then the CronJob's if a Job's name suggests a CronJob.
    names: [Option<(&'a str, &'a str)>; 2],
    /// True for a mirror Pod, which runs from a file, and for a ReplicaSet whose template belongs to its controller.
    pub must_not_change: bool,
    pub is_controlled_job: bool,
    pub is_being_deleted: bool,
}

impl<'a> Workload<'a> {
    pub fn read(request: &Request<'a>, kind: WorkloadKind) -> Result<Self, Unreadable> {
        let metadata = unreadable::object(request.object()?.get("metadata"), "metadata")?;
        let [name, generate_name, labels, annotations, owners, deleted] = unreadable::members(
            metadata,
            ["name", "generateName", "labels", "annotations", "ownerReferences", "deletionTimestamp"],
        );
        let mut workload = Self {
            kind,
            names: [None; 2],
            must_not_change: false,
            is_controlled_job: false,
            is_being_deleted: deleted.is_some(),
        };
        if kind == WorkloadKind::Pod && annotations.is_some_and(|map| map.members().any(|(key, _)| key == MIRROR)) {
            return Ok(Self { must_not_change: true, ..workload });
        }
        let name = match unreadable::text(name, "metadata.name")? {
            "" => unreadable::text(generate_name, "metadata.generateName")?,
            name => name,
        };
        let own = match kind {
            WorkloadKind::Pod => controller(owners)?.map(|owner| owning_deployment(owner, labels).unwrap_or(owner)),
            WorkloadKind::Replicating => {
                workload.must_not_change = controller(owners)?.is_some();
                None
            }
            WorkloadKind::Fixed if request.group == "batch" => {
                workload.is_controlled_job = matches!(controller(owners), Ok(Some(_)));
                None
            }
            _ => None,
        }
        .unwrap_or((request.kind, name));
        workload.names = [Some(own), owning_cron_job(own)];
        Ok(workload)
    }

    pub fn names(&self) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.names.into_iter().flatten()
    }

    /// Whether this is a DaemonSet, or a Pod of a DaemonSet.
    pub fn is_daemon(&self) -> bool {
        self.names().any(|(kind, _)| kind == "DaemonSet")
    }

    /// A DaemonSet's Pod is pinned to its node. Steering it, or removing a toleration, would make it unschedulable.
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

fn owning_deployment<'a>((kind, name): (&str, &'a str), labels: Option<Json<'a>>) -> Option<(&'a str, &'a str)> {
    let hash = labels.filter(|_| kind == "ReplicaSet")?.get("pod-template-hash")?.as_str()?;
    Some(("Deployment", name.strip_suffix(hash)?.strip_suffix('-')?))
}

/// The CronJob controller names a Job by appending the scheduled time, in minutes since the Unix epoch.
fn owning_cron_job<'a>((kind, name): (&str, &'a str)) -> Option<(&'a str, &'a str)> {
    let (cron_job, minute) = (kind == "Job").then(|| name.rsplit_once('-'))??;
    (minute.len() == 8 && minute.bytes().all(|byte| byte.is_ascii_digit())).then_some(("CronJob", cron_job))
}
