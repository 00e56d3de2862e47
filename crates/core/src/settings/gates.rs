use super::forms::{Choice, Flag, Optional, Required, comma_list, dns_label};
use super::keys::{Map, keys, map};
use super::node_match::{non_empty_node_match, positive_duration};
use super::pod_match::non_empty_pod_matches;
use super::reader::{Field, Scope};
use super::selectors::LabelMap;
use super::taints::{EVICTION_HELP, TaintForm, refuse_evicting};
use super::{NodeMatch, Path, PodMatch, Readiness, ReadyWhen, Rule, Section, Source};
use crate::json::Json;
use crate::model::{Duration, Effect, Glob, Taint, Toleration, names};

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Mode {
    #[default]
    Startup,
    Continuous,
}

keys! {
    /// Holds a node by taints or a cordon until it is ready.
    pub struct Gate<'a> {
        "name" => name: &'a str as Required(dns_label(), "a name, which marks the nodes that the gate holds");
        "match" => matcher: NodeMatch<'a> as map();
        "readyWhen" => ready_when: ReadyWhen<'a> as Required(
            non_empty_node_match("name what to wait for, such as {labels: warm=true}"),
            "what to wait for, such as {labels: warm=true}",
        );
        "mode" => mode: Mode as Choice(&[("startup", Mode::Startup), ("continuous", Mode::Continuous)]);
        "taints" => taints: Vec<Taint<'a>> as comma_list(TaintForm::Added);
        "cordon" => cordon: bool as Flag;
        "labels" => labels: GateLabels<'a> as map();
        "toleratedBy" =>
            /// `None` stands for the Pods that the gate waits for.
            tolerated_by: Option<Vec<PodMatch<'a>>> as Optional(non_empty_pod_matches());
        "allowEviction" => allow_eviction: bool as Flag;
        "timeout" => timeout: Option<Duration> as positive_duration();
        "adopt" =>
            /// `None` stands for "except in an AKS node pool".
            adopt: Option<bool> as Optional(Flag);
        "retired" => retired: bool as Flag;
    } with {
        source: Source<'a>,
    }
}

impl<'a> Map<'a> for Gate<'a> {
    /// A Pod request needs only the gates that give some Pod a toleration. A status update needs only the gates that
    /// can match the node's labels.
    fn is_needed(json: Json<'a>, scope: Scope<'_>) -> bool {
        let may_name_pods = || {
            let [tolerated_by, ready_when] = json.pick(["toleratedBy", "readyWhen"]);
            let awaited = ready_when.map(|ready_when| ready_when.pick(["pods", "anyOf"])).unwrap_or_default();
            tolerated_by.is_some() || awaited.iter().any(Option::is_some)
        };
        match scope {
            Scope::Everything => true,
            Scope::Pod { .. } => may_name_pods(),
            Scope::Node { can_skip_gate } => {
                // A gate's own labels are hidden from every JSONPath, so a gate with labels matters on nodes that it
                // does not match.
                let [matcher, own_labels] = json.pick(["match", "labels"]);
                let required = matcher.filter(|_| own_labels.is_none()).and_then(|it| it.get("labels")?.as_str());
                !required.and_then(names::leading_label).is_some_and(|(key, value)| can_skip_gate(key, value))
            }
        }
    }

    fn finish(&mut self, field: &Field<'a, '_>) {
        let name = Some(self.name).filter(|name| !name.is_empty());
        self.source = Source { section: Section::Gates, index: Some(field.index()), name };
        if self.taints.is_empty() && !self.cordon && !field.had_problem_in(&["taints", "cordon"]) {
            field.refuse(&"has no taints and no cordon, so it cannot hold a node", &"add taints, or cordon: true");
        }
        if self.mode == Mode::Continuous && (self.ready_when.has_pods() || self.ready_when.has_max_age()) {
            let help = "in a continuous gate with pods or maxAge, one bad rollout of the agent would evict Pods across \
                        the cluster, so use NoSchedule";
            refuse_evicting(field, &self.taints, help);
        } else if !self.allow_eviction {
            refuse_evicting(field, &self.taints, EVICTION_HELP);
        }
        if self.mode == Mode::Continuous && self.timeout.is_some() {
            let message = "counts from the node's creation, so it cannot be used with mode: continuous";
            field.member("timeout").refuse(&message, &"remove timeout, or use mode: startup");
        }
    }
}

impl<'a> Gate<'a> {
    /// The parts of `readyWhen`, each with its path.
    pub fn readiness(&self) -> impl Iterator<Item = (Path, &Readiness<'a>)> {
        let path = || self.source.path().key("readyWhen");
        let alternatives = self.ready_when.any_of.iter().map(move |part| (path().key("anyOf").index(part.index), part));
        std::iter::once((path(), &self.ready_when.all)).chain(alternatives)
    }

    /// Whether a hold evicts the Pods that do not tolerate it.
    pub fn evicts(&self) -> bool {
        self.taints.iter().any(|taint| taint.effect == Some(Effect::NoExecute))
    }

    /// The first taint of the gate that blocks scheduling, and that no entry of `tolerations` tolerates.
    pub fn first_untolerated(&self, tolerations: &[Toleration<'_>]) -> Option<&Taint<'a>> {
        self.taints.iter().filter(|taint| taint.effect != Some(Effect::PreferNoSchedule)).find(|taint| {
            let taint = Taint { value: Some(taint.value.unwrap_or_default()), ..**taint };
            !tolerations.iter().any(|toleration| toleration.tolerates(&taint))
        })
    }

    /// The Pod rule that `toleratedBy` is short for.
    pub fn toleration_rule(&self) -> Option<Rule<'a>> {
        let awaited = self.ready_when.pod_queries().map(|query| PodMatch {
            namespaces: vec![Glob::new(query.namespace)],
            labels: query.labels.clone(),
            ..PodMatch::default()
        });
        let tolerated_by = self.tolerated_by.clone().unwrap_or_else(|| awaited.collect());
        let tolerations: Vec<_> = self.taints.iter().map(|taint| Toleration::exists(taint.key, taint.effect)).collect();
        let acts = !tolerated_by.is_empty() && !tolerations.is_empty();
        acts.then(|| Rule { tolerated_by, ..Rule::adding(self.source, tolerations) })
    }
}

keys! {
    /// The labels that a gate sets, each sorted by key.
    pub struct GateLabels<'a> {
        "waiting" => waiting: Vec<(&'a str, &'a str)> as LabelMap::OfGate;
        "ready" => ready: Vec<(&'a str, &'a str)> as LabelMap::OfGate;
    }
}

impl<'a> Map<'a> for GateLabels<'a> {}

impl<'a> GateLabels<'a> {
    pub fn keys(&self) -> impl Iterator<Item = &'a str> {
        self.waiting.iter().chain(&self.ready).map(|(key, _)| *key)
    }
}
