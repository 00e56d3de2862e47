//! `what-if --fix`: the rules that keep workloads on the tainted nodes, and the order in which to go on.

use anyhow::{Result, ensure};
use policy_analysis::fix::{Fixer, some_of};
use policy_analysis::what_if::{Effect, Prediction};
use policy_analysis::{Object, QualifiedIdentity, Step};
use policy_core::Arena;

use super::Arguments;
use super::words::Question;
use crate::Status;
use crate::case::{Base, Case, Named};
use crate::settings::{self, SettingsFile};
use crate::terminal::{self, BOLD, PLAIN, Page, RED};

pub struct Fix<'f> {
    pub arguments: &'f Arguments,
    pub question: &'f Question<'f>,
    pub case: &'f Case,
    pub file: Option<&'f SettingsFile>,
}

impl Fix<'_> {
    /// `namespace` is that of `-n`, for `--keep`.
    pub fn run(&self, prediction: &Prediction, namespace: Option<&str>) -> Result<Status> {
        let taints = self.question.added_taints();
        ensure!(
            !taints.is_empty(),
            "--fix writes tolerations for a new taint, and none helps with a drain or a removal: leave it out"
        );
        let in_file = self.file.and_then(|file| file.loaded.as_ref());
        let (mut base, arena) = (Base::of(&self.arguments.inputs.which, self.case, in_file)?, Arena::new());
        let all_settings = settings::read_all(&self.case.all_settings(), &arena);
        let fixer = Fixer { snapshot: &self.case.snapshot, all_settings: &Vec::from_iter(&all_settings), to: None };

        let (mut kept, mut is_changed, mut status) = (Vec::new(), false, Status::Success);
        for workload in self.workloads_to_keep(prediction, namespace)? {
            let rule = match base.sees(&workload) {
                true => fixer.keep(&workload, &taints, &mut base.loaded.settings).map_err(|no_fix| no_fix.to_string()),
                false => {
                    Err("the policy does not see its namespace: add the toleration to its own manifest".to_owned())
                }
            };
            match &rule {
                Ok(Some(rule)) => terminal::note(format_args!("{workload}: the rule {rule} keeps it on these nodes")),
                Ok(None) => terminal::note(format_args!("{workload}: it needs no new rule")),
                Err(cause) => {
                    let mut page = Page::default();
                    page.line(RED, format_args!("{workload}: {cause}"));
                    page.print_to_stderr();
                    status = Status::Found;
                    continue;
                }
            }
            is_changed |= matches!(rule, Ok(Some(_)));
            kept.push(workload);
        }
        if kept.is_empty() && status == Status::Success {
            terminal::note("No DaemonSet would miss a node, so no rule is needed.");
        }
        // Run again, it gives the same settings, and does not empty the file that they were saved in.
        if !base.loaded.read(&arena)?.is_idle() {
            base.hand_over(self.file, is_changed)?;
        }
        self.warn_of_the_rest(prediction, &kept);
        if !kept.is_empty() {
            self.next_steps(&kept).print_to_stderr();
        }
        Ok(status)
    }

    fn workloads_to_keep(&self, prediction: &Prediction, namespace: Option<&str>) -> Result<Vec<QualifiedIdentity>> {
        let daemon_sets = prediction.workloads.iter().filter(|impact| impact.effect == Effect::MissesNodes);
        let mut all: Vec<_> = daemon_sets.map(|impact| impact.workload.clone()).collect();
        for text in &self.arguments.keep {
            let (namespace, name) = match text.split_once('/').filter(|(_, rest)| rest.contains('/')) {
                Some((namespace, name)) => (Some(namespace), name),
                None => (namespace, text.as_str()),
            };
            ensure!(name.contains('/'), "--keep {text} lacks the kind: write it as deployment/{text}");
            let workload = Named::parse(name, None)?.find_qualified(&self.case.snapshot, namespace)?;
            if !all.contains(&workload) {
                all.push(workload);
            }
        }
        Ok(all)
    }

    fn warn_of_the_rest(&self, prediction: &Prediction, kept: &[QualifiedIdentity]) {
        let harmed = prediction.workloads.iter().filter(|it| matches!(it.effect, Effect::Pending | Effect::Lost));
        let left: Vec<_> = harmed.filter(|it| !kept.contains(&it.workload)).map(|it| it.workload.to_string()).collect();
        if !left.is_empty() {
            terminal::warn(format_args!(
                "these may still be Pending or lost: {}. To keep one, add --keep KIND/NAME",
                some_of(&left)
            ));
        }
    }

    /// A Pod that runs gets no toleration from a rule. So a taint before the restart would still evict it.
    fn next_steps(&self, kept: &[QualifiedIdentity]) -> Page {
        let mut page = Page::default();
        let file = self.arguments.write.as_ref().map_or("placement.yaml".to_owned(), |path| path.display().to_string());
        let name = self.arguments.inputs.which.name.iter().flat_map(|name| ["--name", name]);
        let apply: Vec<_> = ["placement", "apply", "-s", &file].into_iter().chain(name).collect();
        let is_restartable = |workload: &&QualifiedIdentity| {
            let stored = self.case.snapshot.get_qualified(workload).map(Object::value).unwrap_or_default();
            workload.group == "apps" && stored["spec"]["updateStrategy"]["type"] != "OnDelete"
        };
        let (restartable, others): (Vec<_>, Vec<_>) = kept.iter().partition(is_restartable);
        let for_each = |verb| {
            restartable.iter().filter_map(move |workload| Step::new("").on(verb, &workload.identity, &[]).command)
        };

        page.line(BOLD, "Go on in this order. The taint comes last, since Pods that run now lack the toleration.");
        page.line(
            PLAIN,
            if self.file.is_some() {
                "1. Apply the settings:"
            } else {
                "1. Save the settings as placement.yaml, and apply them:"
            },
        );
        Step::new("").kubectl(&apply).command.iter().for_each(|command| page.command(3, command));
        page.line(PLAIN, "2. Restart the workloads, and wait for their new Pods:");
        for_each("rollout restart").chain(for_each("rollout status")).for_each(|command| page.command(3, &command));
        for workload in others {
            // A DaemonSet's template gets the toleration only when it is written.
            if workload.is("apps", "DaemonSet") {
                Step::new("")
                    .on("rollout restart", &workload.identity, &[])
                    .command
                    .iter()
                    .for_each(|it| page.command(3, it));
            }
            page.paragraph(
                PLAIN,
                3,
                format_args!("No restart replaces the Pods of {workload}. Delete them, or wait until they end."),
            );
        }
        page.line(PLAIN, "3. Taint the nodes:");
        page.command(3, &format!("kubectl {}", self.question.taint_command()));
        page
    }
}
