//! Reads and writes an installation's `held-by` mark in CEL, as `policy_core`'s record of holds does.

use policy_core::model::held_by::{Entry, Fact};
use policy_core::model::{Taint, marks};
use policy_core::settings::{Gate, NodeSettings};

use super::matching::NodeFacts;
use crate::cel::patch::{Plain, PlainList};
use crate::cel::{Expr, Program, all, any, call, empty_list, empty_map, global, list};
use crate::matching::is_create;

/// The labels that a kubelet may not set, and those under the same domains that it may.
const RESERVED_LABEL: &str = "^(([^/]*[.])?(kubernetes|k8s)[.]io|kubernetes[.]azure[.]com)/";
const KUBELET_LABEL: &str = "^([^/]*[.])?(node|kubelet)[.]kubernetes[.]io/";

/// The node's marks as the request has them. Without an installation's name, every list of entries is empty.
pub struct Record<'w> {
    settings: &'w NodeSettings<'w>,
    own: Expr,
    others: Expr,
    /// The entries of `own` for a taint or a cordon that is in effect, and that its gate no longer has.
    abandoned: Expr,
    /// The names in `waiting-for` that are this installation's, and those that others have put there.
    pub waiting: Expr,
    pub others_waiting: Expr,
    /// Likewise for `cordoned-by`. Both are empty if the node is schedulable, or the cordon is another manager's.
    pub claims: Expr,
    pub others_claims: Expr,
}

pub fn entry(gate: &Gate<'_>, fact: Fact<'_>) -> String {
    Entry { gate: gate.name, fact }.to_string()
}

fn gate_of(entry: &Expr) -> Expr {
    entry.method("split", [" ".into()]).at(0)
}

fn ends_with(entry: &Expr, end: impl Into<Expr>) -> Expr {
    entry.method("endsWith", [end.into()])
}

/// The end of any gate's entry for this fact.
pub fn ending(fact: Fact<'_>) -> String {
    Entry { gate: "", fact }.to_string()
}

/// Whether the entries have this fact about the gate with this name.
pub fn has_entry(entries: &Expr, name: &Expr, fact: Fact<'_>) -> Expr {
    name.plus(ending(fact)).is_in(entries)
}

pub fn identity_of(taint: &Expr) -> Expr {
    taint.field("key").plus(":").plus(taint.field("effect"))
}

pub fn names_taint(entry: &Expr, taint: &Expr) -> Expr {
    ends_with(entry, Expr::from(" taint ").plus(taint.field("key")).plus(":").plus(taint.field("effect")))
}

pub fn is_stamped(taint: &Expr) -> Expr {
    call("string", [&taint.field_or("timeAdded", "")]).is(marks::STAMP)
}

/// Whether an entry names the label with this key, and the value that it has in `labels`.
pub fn names_label(entries: &Expr, labels: &Expr, key: &Expr) -> Expr {
    entries.exists("entry", |entry| ends_with(entry, Expr::from(" label ").plus(key).plus("=").plus(labels.at(key))))
}

/// A label that a kubelet may not set is never a gate's, whatever a mark says.
pub fn can_gate_set(key: &Expr) -> Expr {
    let matches = |pattern: &str| key.method("matches", [pattern.into()]);
    matches(RESERVED_LABEL).not().or(matches(KUBELET_LABEL))
}

/// The entries of every mark but the one with this key.
pub fn of_others(annotations: &Expr, key: &str) -> Expr {
    let is_others = |other: &Expr| other.method("startsWith", [marks::HELD_BY.into()]).and(other.is_not(key));
    let marks = annotations.filter_map("key", |key| (is_others(key), annotations.at(key)));
    marks.method("join", [",".into()]).method("split", [",".into()])
}

pub fn is_cordon_of_another_manager(settings: &NodeSettings<'_>) -> Expr {
    global("object").field("metadata").field_or("managedFields", empty_list()).exists("writer", |writer| {
        let under = |parent: &Expr, key: &str| parent.at_or(key, empty_map());
        let fields = writer.field_or("fieldsV1", empty_map());
        let owns_claims =
            under(&under(&fields, "f:metadata"), "f:annotations").has_key(&format!("f:{}", marks::CORDONED_BY));
        let is_ours = writer.field_or("manager", "").is_in(list(marks::OWN_MANAGERS));
        let is_distrusted = all([settings.installation.is_some().into(), is_ours.not(), owns_claims.not()]);
        let has_applied = writer.field_or("operation", "").is("Apply");
        under(&fields, "f:spec").has_key("f:unschedulable").and(has_applied.or(is_distrusted))
    })
}

impl<'w> Record<'w> {
    pub fn new(program: &mut Program, settings: &'w NodeSettings<'w>) -> Self {
        let (node, old) = (NodeFacts::requested(settings), NodeFacts::stored(settings));
        let (written, others) = settings
            .held_by_key()
            .map_or((empty_list(), empty_list()), |key| (node.names_in(key), of_others(&node.annotations(), key)));
        let (written, others) = (program.define("entries", written), program.define("othersEntries", others));

        let had_stamp = |taint: &Expr| {
            let is_same = |stored: &Expr| identity_of(stored).is(identity_of(taint));
            is_create().not().and(old.taints().exists("stored", |stored| is_same(stored).and(is_stamped(stored))))
        };
        let unstamped = node.taints().filter("t", |taint| is_stamped(taint).not().and(had_stamp(taint).not()));
        let unstamped = program.define("unstampedTaints", unstamped);
        let is_forged = |entry: &Expr| unstamped.exists("t", |taint| names_taint(entry, taint));
        let forged = program.define("forgedHolds", written.filter("entry", is_forged).map("entry", gate_of));
        let is_cordon = |entry: &Expr| ends_with(entry, ending(Fact::Cordon));
        let own = program.define("ownEntries", written.filter("entry", |entry| is_forged(entry).not()));

        let can_claim = node.is_cordoned().and(is_cordon_of_another_manager(settings).not());
        let all_claims = program.define("allClaims", can_claim.then(node.names_in(marks::CORDONED_BY), empty_list()));
        let all_waiting = program.define("allWaitedFor", node.names_in(marks::WAITING_FOR));
        let is_own = |name: &Expr, fact| has_entry(&written, name, fact).or(has_entry(&others, name, fact).not());
        let waiting = all_waiting.filter("name", |name| is_own(name, Fact::Holds).and(name.is_in(&forged).not()));
        let claims = program.define("cordonClaims", all_claims.filter("name", |name| is_own(name, Fact::Cordon)));

        let current = settings.gates.iter().flat_map(|gate| {
            let facts = gate.taints.iter().copied().map(Fact::Taint).chain(gate.cordon.then_some(Fact::Cordon));
            facts.map(|fact| entry(gate, fact))
        });
        let abandoned = own.filter("entry", |entry| {
            let is_claim = is_cordon(entry).and(gate_of(entry).is_in(&claims));
            let is_in_effect = node.taints().exists("t", |taint| names_taint(entry, taint)).or(is_claim);
            entry.is_in(list(current)).not().and(is_in_effect)
        });
        Self {
            settings,
            abandoned: program.define("abandonedEntries", abandoned),
            waiting: program.define("gatesWaitedFor", waiting),
            others_waiting: all_waiting.filter("name", |name| has_entry(&others, name, Fact::Holds)),
            others_claims: program
                .define("othersClaims", all_claims.filter("name", |name| has_entry(&others, name, Fact::Cordon))),
            claims,
            own,
            others,
        }
    }

    fn node(&self) -> NodeFacts<'w> {
        NodeFacts::requested(self.settings)
    }

    fn is_gone(&self, name: &Expr) -> Expr {
        name.is_in(list(self.settings.gates.iter().map(|gate| gate.name))).not()
    }

    /// Whether the mark has this fact about a gate that the settings lack.
    pub fn is_former(&self, name: &Expr, fact: Fact<'_>) -> Expr {
        has_entry(&self.own, name, fact).and(self.is_gone(name))
    }

    /// Whether the node has a taint of this gate from any gate of the installation.
    pub fn has_taint_of(&self, gate: &Gate<'_>) -> Expr {
        let is_named = |taint: &Taint<'_>| self.own.exists("entry", |it| ends_with(it, ending(Fact::Taint(*taint))));
        any(gate.taints.iter().map(|taint| is_named(taint).and(self.node().has_one_of(&[*taint]))))
    }

    /// Whether a hold passes to this gate: its own, after a change of taint or cordon, or that of a gate that is gone.
    pub fn passes_to(&self, gate: &Gate<'_>) -> Expr {
        let is_own = |entry: &Expr| gate_of(entry).is(gate.name);
        let is_any_gate_gone = self.abandoned.exists("entry", |entry| self.is_gone(&gate_of(entry)));
        any([
            Expr::from(gate.name).is_in(&self.claims).and(self.settings.installation.is_some() && !gate.cordon),
            self.abandoned.exists("entry", is_own),
            all([is_any_gate_gone, (!gate.evicts()).into(), self.own.exists("entry", is_own).not()]),
        ])
    }

    /// The abandoned entries of these gates.
    pub fn abandoned_by(&self, gates: &Expr) -> Expr {
        self.abandoned.filter("entry", |entry| gate_of(entry).is_in(gates))
    }

    /// Whether a former hold has put this taint on the node, and no gate of any installation has it now.
    pub fn is_abandoned(&self, taint: &Expr, kept_entries: &Expr) -> Expr {
        let is_in = |entries: &Expr| entries.exists("entry", |entry| names_taint(entry, taint));
        let is_wanted = super::is_one_of(taint, self.settings.gates.iter().flat_map(|gate| &gate.taints));
        all([is_in(&self.abandoned), is_wanted.not(), is_in(&self.others).not(), is_in(kept_entries).not()])
    }

    /// The keys of the labels that a former hold has set, and that neither `entries` nor a ready node has.
    pub fn abandoned_labels(&self, entries: &Expr) -> PlainList {
        let labels = self.node().labels();
        let ready = self.settings.gates.iter().flat_map(|gate| &gate.labels.ready);
        let ready = list(ready.map(|(key, value)| format!("{key}={value}")));
        let keys = labels.filter("key", |key| {
            let is_wanted = key.plus("=").plus(labels.at(key)).is_in(ready).or(names_label(entries, &labels, key));
            all([names_label(&self.own, &labels, key), can_gate_set(key), is_wanted.not()])
        });
        PlainList::made_from(&keys, "key", Plain::text)
    }
}
