use super::forms::{Flag, NotEmpty, Required, comma_list, list};
use super::keys::{Form, Map, keys, map};
use super::node_match::non_empty_node_match;
use super::reader::{Field, Scope};
use super::taints::{EVICTION_HELP, TaintForm, refuse_evicting};
use super::{Gate, NodeMatch, Section, Source};
use crate::json::Json;
use crate::model::{Taint, marks};

keys! {
    /// The half of the settings for Nodes.
    pub struct NodeSettings<'a> {
        "removeTaints" => remove_taints: Vec<TaintRemoval<'a>> as list(map());
        "addTaints" => add_taints: Vec<TaintAddition<'a>> as list(map());
        "gates" => gates: Vec<Gate<'a>> as list(map());
        "wake" => wake: bool as Flag, default true;
    }
}

impl<'a> Map<'a> for NodeSettings<'a> {}

impl<'a> NodeSettings<'a> {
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
    pub fn written_fields(&self) -> Vec<Vec<&'a str>> {
        let gate_labels = self.gates.iter().flat_map(|gate| gate.labels.keys());
        let labels = gate_labels.chain([marks::WAITING]).map(|key| vec!["metadata", "labels", key]);
        let annotations =
            [marks::WAITING_FOR, marks::CORDONED_BY, marks::TTL].map(|key| vec!["metadata", "annotations", key]);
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
