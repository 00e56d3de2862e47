use super::forms::{Flag, NotEmpty, Optional, Required, Text, comma_list, list};
use super::keys::{Form, Map, keys, map};
use super::node_match::non_empty_node_match;
use super::reader::{Field, Scope};
use super::taints::{EVICTION_HELP, TaintForm, refuse_evicting};
use super::{Gate, NodeMatch, Section, Source, Syntax};
use crate::json::Json;
use crate::model::{Invalid, Taint, marks, names};

keys! {
    /// The half of the settings for Nodes.
    pub struct NodeSettings<'a> {
        "removeTaints" => remove_taints: Vec<TaintRemoval<'a>> as list(map());
        "addTaints" => add_taints: Vec<TaintAddition<'a>> as list(map());
        "gates" => gates: Vec<Gate<'a>> as list(map());
        "wake" => wake: bool as Flag, default true;
        "installation" =>
            /// Set this with [`Self::of_installation`].
            installation: Option<&'a str> as Optional(Text(Syntax::Name, check_installation));
    } with {
        held_by_key: Option<String>,
    }
}

impl<'a> Map<'a> for NodeSettings<'a> {
    fn finish(&mut self, _: &Field<'a, '_>) {
        self.held_by_key = self.installation.map(marks::held_by);
    }
}

/// The name ends the key of a label. Helm allows dots in the name of a release.
fn check_installation(name: &str) -> Result<&str, Invalid> {
    if name.len() <= names::MAX_NAME_BYTES && names::is_dns_subdomain(name) {
        Ok(name)
    } else {
        names::check_dns_label(name)
    }
}

impl<'a> NodeSettings<'a> {
    /// These settings as part of the named installation, which records its holds on each node.
    #[must_use]
    pub fn of_installation(self, name: Option<&'a str>) -> Self {
        Self { installation: name, held_by_key: name.map(marks::held_by), ..self }
    }

    /// The key of the label and the annotation that record this installation's holds.
    pub fn held_by_key(&self) -> Option<&str> {
        self.held_by_key.as_deref()
    }

    /// Settings that only clean up can change no node but those with this label.
    pub fn label_of_concerned_nodes(&self) -> Option<&str> {
        self.held_by_key().filter(|_| self.is_idle())
    }

    /// Whether there is no entry. The settings of an installation then still clean up after its former gates.
    pub fn is_idle(&self) -> bool {
        self.remove_taints.is_empty() && self.add_taints.is_empty() && self.gates.is_empty()
    }

    /// Each entry of `removeTaints`, `addTaints` and `gates`, in that order, with its `match` and its `taints`.
    pub fn entries(&self) -> impl Iterator<Item = (Source<'a>, &NodeMatch<'a>, &[Taint<'a>])> {
        let removals = self.remove_taints.iter().map(|entry| (entry.source, &entry.matcher, &*entry.taints));
        let additions = self.add_taints.iter().map(|entry| (entry.source, &entry.matcher, &*entry.taints));
        removals.chain(additions).chain(self.gates.iter().map(|gate| (gate.source, &gate.matcher, &*gate.taints)))
    }

    /// The taints that `addTaints` and the gates can put on a node.
    pub fn added_taints(&self) -> impl Iterator<Item = &Taint<'a>> {
        self.add_taints.iter().flat_map(|entry| &entry.taints).chain(self.gates.iter().flat_map(|gate| &gate.taints))
    }

    /// The fields of a Node that these settings can change. No match may read them, or a change could alter what
    /// matches.
    pub fn written_fields(&self) -> Vec<Vec<&str>> {
        let gate_labels = self.gates.iter().flat_map(|gate| gate.labels.keys());
        let labels =
            gate_labels.chain([marks::WAITING]).chain(self.held_by_key()).map(|key| vec!["metadata", "labels", key]);
        let annotations = [marks::WAITING_FOR, marks::CORDONED_BY, marks::RELEASED_BY, marks::TTL].into_iter();
        let annotations = annotations.chain(self.held_by_key()).map(|key| vec!["metadata", "annotations", key]);
        labels.chain(annotations).chain([vec!["spec", "taints"], vec!["spec", "unschedulable"]]).collect()
    }
}

keys! {
    /// Taints to remove from a node when it registers.
    pub struct TaintRemoval<'a> {
        "match" => matcher: NodeMatch<'a> as map();
        "taints" => taints: Vec<Taint<'a>> as required_taints(TaintForm::Removed);
    } with {
        source: Source<'a>,
    }
}

impl<'a> Map<'a> for TaintRemoval<'a> {
    fn is_needed(_: Json<'a>, scope: Scope<'_>) -> bool {
        !matches!(scope, Scope::Pod { .. })
    }

    fn finish(&mut self, field: &Field<'a, '_>) {
        self.source = Source { section: Section::RemoveTaints, index: Some(field.index()), name: None };
    }
}

keys! {
    /// Taints to add to a node permanently.
    pub struct TaintAddition<'a> {
        "match" => matcher: NodeMatch<'a> as Required(
            non_empty_node_match("name the nodes to taint, such as {labels: pool=web}"),
            "the nodes to taint, such as {labels: pool=web}",
        );
        "taints" => taints: Vec<Taint<'a>> as required_taints(TaintForm::Added);
        "allowEviction" => allow_eviction: bool as Flag;
    } with {
        source: Source<'a>,
    }
}

impl<'a> Map<'a> for TaintAddition<'a> {
    fn is_needed(_: Json<'a>, scope: Scope<'_>) -> bool {
        !matches!(scope, Scope::Pod { .. })
    }

    fn finish(&mut self, field: &Field<'a, '_>) {
        self.source = Source { section: Section::AddTaints, index: Some(field.index()), name: None };
        if !self.allow_eviction {
            refuse_evicting(field, &self.taints, EVICTION_HELP);
        }
    }
}

fn required_taints<'a>(form: TaintForm) -> impl Form<'a, Value = Vec<Taint<'a>>> {
    let taints =
        NotEmpty { form: comma_list(form), message: "is empty, so the entry does nothing", help: "add taints" };
    Required(taints, "taints, or the entry does nothing")
}
