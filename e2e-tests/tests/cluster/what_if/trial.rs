//! Asks about one cluster, really makes the change, and keeps the evidence.

use std::collections::BTreeSet;
use std::fs;
use std::path::Path;
use std::sync::Arc;

use e2e_tests::cluster::pod_watch::WatchedPod;
use e2e_tests::{announce, seed};
use serde_json::Value;

use super::claims::Verdict;
use super::forecast::Forecast;
use super::generate::Verb;
use super::harm::{Census, Harm};
use super::leaving;
use super::real::{Outcome, RealChange, maximum};
use super::stage::{Stage, count};

pub struct Trial<'a> {
    pub stage: &'a Stage<'a>,
    pub forecast: Forecast,
    /// The Pods at the time of the question.
    pub asked: Vec<Arc<WatchedPod>>,
    pub is_in_named_order: bool,
    pub outcome: Outcome,
    before: Vec<Census>,
    change: Option<RealChange<'a>>,
}

impl<'a> Trial<'a> {
    pub fn ask(stage: &'a Stage) -> Self {
        stage.suffer_mishaps();
        let change = Some(RealChange::prepare(stage));
        let before = match stage.blueprint.leaving {
            Some(index) => leaving::begin(stage, &stage.blueprint.workloads[index]),
            None => Census::take(stage),
        };
        let (asked, forecast) = (stage.watch.pods(), Forecast::ask(stage));
        stage.watch.take_outages();
        Self { stage, forecast, asked, is_in_named_order: false, outcome: Outcome::default(), before, change }
    }

    /// Adds the nodes, and makes the change so that one of the alarms that matter comes true, if luck can decide that.
    pub fn make_change(&mut self, new_nodes: &[Value], matters: impl Fn(&Value) -> bool) {
        let stage = self.stage;
        for (index, node) in new_nodes.iter().enumerate() {
            stage.add_node(&format!("{}-new{index}", stage.namespace), node);
        }
        let again = (!new_nodes.is_empty()).then(|| {
            stage.wait_for_rest();
            (stage.watch.pods(), Forecast::ask_again(stage))
        });
        let (asked, guide) = again.as_ref().map_or((&self.asked, &self.forecast), |(pods, it)| (pods, it));
        let luck = guide.bad_luck(&Vec::from_iter(guide.alarms().into_iter().filter(|it| matters(it))));
        let change = &stage.blueprint.change;
        if change.verb != Verb::ScaleToMax {
            self.is_in_named_order = luck.order.is_some();
            self.outcome = self.change.take().unwrap().make(&luck, asked, &self.before);
        } else if !maximum::fits(stage, count(&self.forecast.answer["maxReplicas"])) {
            self.outcome.harms.insert((change.workloads[0].name.clone(), Harm::FewerPods));
        }
        for pod in stage.watch.pods().iter().filter(|pod| pod.node().is_none()) {
            let message = &pod.object["status"]["conditions"][0]["message"];
            stage.watch.note(&format!("{} stays Pending: {message}", pod.name));
        }
    }

    /// Saves the question, the answer and the history. `mistake` says what is wrong with the alarm, if anything is.
    pub fn save(&self, mistake: Option<&str>, verdicts: &[Verdict]) {
        let (Forecast { question, dump, answer, .. }, blueprint) = (&self.forecast, self.stage.blueprint);
        let said =
            self.forecast.alarms().into_iter().map(|it| format!("{} {}", it["name"], it["effect"]).replace('"', ""));
        let verbs = std::env::var("WHAT_IF_VERBS").map(|it| format!(" WHAT_IF_VERBS={it}")).unwrap_or_default();
        let summary = format!(
            "SEED={}{verbs} WHAT_IF_ONLY={}: {question}{}\n  said {:?}\n  seen {:?}\n  {verdicts:?}",
            seed(),
            blueprint.number,
            if self.is_in_named_order { ", in a named order" } else { "" },
            said.collect::<BTreeSet<_>>(),
            self.outcome.harms,
        );
        let (name, verb) = (&blueprint.name, blueprint.change.verb);
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("what-if/{}-{verb:?}-{name}", seed()));
        fs::create_dir_all(&folder).unwrap();
        let files = [
            (format!("{name}.json"), dump.to_string()),
            (format!("{name}.yaml"), blueprint.change.manifests_as_yaml()),
            ("answer.json".into(), format!("{answer:#}")),
            ("history.txt".into(), format!("{summary}\n{}\n", self.stage.watch.history())),
        ];
        for (file, text) in files.iter().filter(|(_, text)| !text.is_empty()) {
            fs::write(folder.join(file), text).unwrap();
        }
        if let Some(mistake) = mistake.or(verdicts.iter().any(|it| !it.holds).then_some("WRONG CLAIM")) {
            announce(&format!("{mistake}: {summary}\n  The evidence is in {}", folder.display()));
        }
    }
}
