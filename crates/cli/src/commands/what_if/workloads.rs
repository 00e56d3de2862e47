//! Reads the workloads of `scale` and `rollout restart` in the same way as kubectl.

use anyhow::{Context, Result, bail, ensure};
use policy_analysis::what_if::Change;
use policy_cluster::{QualifiedIdentity, Snapshot, Workload};

use super::arguments::{KubectlArguments, Verb};
use crate::cluster::ResourceName;
use crate::flags::selector;

impl KubectlArguments {
    /// The words that name workloads: `KIND/NAME…`, `KIND NAME…`, or only a kind.
    pub fn workload_words(&self) -> Result<&[String]> {
        let words = match (self.verb, self.words.split_first()) {
            (Verb::Rollout, Some((first, rest))) if first == "restart" => rest,
            (Verb::Rollout, _) => {
                bail!("`what-if rollout` takes only restart: write what-if rollout restart deployment/NAME")
            }
            _ => &self.words,
        };
        ensure!(!words.is_empty(), "no workload is given: name one, such as deployment/web");
        ensure!(
            self.verb != Verb::Scale || self.replicas.is_some(),
            "`what-if scale` needs the number of replicas: add --replicas COUNT, or --replicas max"
        );
        Ok(words)
    }

    pub fn change_of_workloads(&self, snapshot: &Snapshot, namespace: Option<&str>) -> Result<Change<'_>> {
        let words = self.workload_words()?;
        let mut workloads = match words {
            [kind] if !kind.contains('/') => self.all_of_kind(kind, snapshot, namespace)?,
            [first, rest @ ..] => {
                ensure!(
                    self.selector.is_none() && !self.all,
                    "names cannot be combined with -l or --all: remove either the names or the flag"
                );
                let names = if first.contains('/') {
                    words.to_vec()
                } else {
                    rest.iter().map(|name| format!("{first}/{name}")).collect()
                };
                names
                    .iter()
                    .map(|name| ResourceName::parse(name, None)?.find_qualified(snapshot, namespace))
                    .collect::<Result<_>>()?
            }
            [] => Vec::new(),
        };
        workloads.sort();
        workloads.dedup();
        Ok(match self.replicas {
            Some(count) => Change::Scale(workloads, count),
            None => Change::Restart(workloads),
        })
    }

    fn all_of_kind(&self, kind: &str, snapshot: &Snapshot, namespace: Option<&str>) -> Result<Vec<QualifiedIdentity>> {
        let (wanted, labels) = (ResourceName::parse(kind, Some("any"))?, selector("-l", self.selector.as_deref())?);
        let all = snapshot.all::<Workload>().map(|it| it.object).filter(|it| {
            wanted.is_of_kind(&it.group, &it.identity.kind)
                && namespace.is_none_or(|name| it.identity.namespace == name)
                && labels.as_ref().is_none_or(|selector| it.labels.meet(selector))
        });
        let all = Some(Vec::from_iter(all.map(|it| it.qualified_identity()))).filter(|all| !all.is_empty());
        let all = all.with_context(|| {
            format!(
                "no workload of the kind {kind} was found: check -n and -l. If \
            {kind} is a name, write deployment/{kind}"
            )
        })?;
        ensure!(
            self.verb == Verb::Rollout || self.all || labels.is_some(),
            "no {kind} is named: add its name, -l or --all"
        );
        Ok(all)
    }
}
