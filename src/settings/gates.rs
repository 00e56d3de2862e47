use super::nodes::added_taints;
use super::reader::Field;
use super::{NodeMatch, PodMatch, Rule, forms};
use crate::model::wording::Quoted;
use crate::model::{Glob, Section, Source, Taint, Toleration, duration, marks, names};

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Startup,
    Continuous,
}

pub struct Gate<'a> {
    pub source: Source<'a>,
    pub name: &'a str,
    pub matcher: NodeMatch<'a>,
    pub ready_when: NodeMatch<'a>,
    pub mode: Mode,
    pub taints: Vec<Taint<'a>>,
    pub cordon: bool,
    pub waiting_labels: Vec<(&'a str, &'a str)>,
    pub ready_labels: Vec<(&'a str, &'a str)>,
    /// `None` stands for the Pods of `readyWhen.pods`.
    pub tolerated_by: Option<Vec<PodMatch<'a>>>,
    pub timeout_seconds: Option<i64>,
    /// `None` stands for "except on AKS".
    pub adopt: Option<bool>,
    pub retired: bool,
}

impl<'a> Gate<'a> {
    pub(super) fn from_field(field: &Field<'a, '_>) -> Self {
        #[rustfmt::skip]
        let [name, matcher, ready_when, mode, taints, cordon, labels, tolerated_by, allow_eviction, timeout, adopt, retired] =
            field.fields([
                "name", "match", "readyWhen", "mode", "taints", "cordon", "labels", "toleratedBy", "allowEviction",
                "timeout", "adopt", "retired",
            ]);
        let name =
            name.required("a name, which marks the nodes that the gate holds").checked_text(names::check_dns_label);
        let ((taints, cordon), clean) =
            field.cleanly(|| (added_taints(&taints, &allow_eviction), cordon.flag() == Some(true)));
        if clean && taints.is_empty() && !cordon {
            field.refuse(&"holds no node: add taints, or cordon: true");
        }
        let [waiting_labels, ready_labels] = labels.fields(["waiting", "ready"]).map(|field| gate_labels(&field));
        let gate = Self {
            source: Source { section: Section::Gates, index: Some(field.index()), name },
            name: name.unwrap_or_default(),
            matcher: NodeMatch::from_match(&matcher),
            ready_when: NodeMatch::required(
                &ready_when,
                NodeMatch::from_ready_when,
                "what to wait for, such as {labels: warm=true}",
            ),
            mode: mode.choice(("startup", Mode::Startup), &[("continuous", Mode::Continuous)]),
            taints,
            cordon,
            waiting_labels,
            ready_labels,
            tolerated_by: tolerated_by.is_present().then(|| PodMatch::narrowing_list(&tolerated_by)),
            timeout_seconds: timeout.parsed(positive_seconds),
            adopt: adopt.flag(),
            retired: retired.flag().unwrap_or_default(),
        };
        if gate.mode == Mode::Continuous {
            if !gate.ready_when.pods.is_empty() {
                ready_when.member("pods").refuse(
                    &"cannot go with mode: continuous, since a Pod's change writes no Node: \
                      use mode: startup, or have the Pod label its node",
                );
            }
            if timeout.is_present() {
                timeout
                    .refuse(&"counts from the node's birth, so it cannot go with mode: continuous: remove one of them");
            }
        }
        gate
    }

    pub fn label_keys(&self) -> impl Iterator<Item = &'a str> {
        self.waiting_labels.iter().chain(&self.ready_labels).map(|(key, _)| *key)
    }

    /// The Pod rule that `toleratedBy` is short for.
    pub(super) fn pass(&self) -> Option<Rule<'a>> {
        let awaited = self.ready_when.pods.iter().map(|query| PodMatch {
            namespaces: vec![Glob::new(query.namespace)],
            labels: query.labels.clone(),
            ..PodMatch::default()
        });
        let matches = self.tolerated_by.clone().unwrap_or_else(|| awaited.collect());
        let tolerations: Vec<_> = self.taints.iter().map(|taint| Toleration::exists(taint.key, taint.effect)).collect();
        (!matches.is_empty() && !tolerations.is_empty()).then(|| Rule::adding(self.source, matches, tolerations))
    }
}

/// The gates that a Pod's request needs: those that let some Pod pass.
pub(super) fn with_passes<'a>(nodes: &Field<'a, '_>) -> Vec<Gate<'a>> {
    nodes.member("gates").list(|gate| {
        let [tolerated_by, ready_when] = gate.json()?.pick(["toleratedBy", "readyWhen"]);
        tolerated_by.or_else(|| ready_when?.get("pods")).map(|_| Gate::from_field(gate))
    })
}

fn positive_seconds(text: &str) -> Result<i64, String> {
    let seconds = Some(duration::parse_seconds(text)?).filter(|seconds| *seconds > 0);
    seconds.ok_or_else(|| format!("{} leaves no time to wait: write it like 10m, or remove it", Quoted(text)))
}

fn gate_labels<'a>(field: &Field<'a, '_>) -> Vec<(&'a str, &'a str)> {
    let labels = forms::label_map(field);
    for &(key, _) in &labels {
        let within = |domains: [&str; 2]| domains.iter().any(|domain| names::is_in_domain(key, domain));
        let reason = if within(["kubernetes.io", "k8s.io"]) && !within(["node.kubernetes.io", "kubelet.kubernetes.io"])
        {
            "a kubelet may not set it, so nodes could not register"
        } else if key.starts_with(marks::AKS_PREFIX) {
            "AKS manages it"
        } else if key == marks::WAITING {
            "it is the policy's own mark"
        } else {
            continue;
        };
        field
            .member(key)
            .refuse(&format_args!("a gate cannot use {}, since {reason}: use a key of your own", Quoted(key)));
    }
    labels
}
