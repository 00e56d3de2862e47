//! Keeps an installation's `HELD_BY` mark true, and undoes what the mark names and no gate wants any more.

use bumpalo::Bump;

use super::Write;
use super::state::NodeState;
use crate::model::held_by::{self, Entry, Fact};
use crate::model::{Budget, Unreadable, marks, names};
use crate::settings::{Gate, Section, Source};

/// The node's `HELD_BY` marks as the request has them. Settings without an installation's name see none.
#[derive(Default)]
pub(super) struct Record<'a> {
    own: Vec<Entry<'a>>,
    /// This installation's entries for former gates that this write leaves as they are.
    spared: Vec<Entry<'a>>,
    /// The entries of other installations, and the spared ones.
    others: Vec<Entry<'a>>,
    /// The entries of `own` for a taint or a cordon that is in effect, and that its gate no longer has.
    abandoned: Vec<Entry<'a>>,
}

fn gate_named<'a>(write: &Write<'a>, name: &str) -> Result<Option<&'a Gate<'a>>, Unreadable> {
    write.budget.spend_each(write.settings.gates.len() + 1, 16)?;
    Ok(write.settings.gates.iter().find(|gate| gate.name == name))
}

fn any_of(entries: &[Entry<'_>], budget: &Budget, test: &dyn Fn(&Entry<'_>) -> bool) -> Result<bool, Unreadable> {
    budget.spend_each(entries.len(), 64)?;
    Ok(entries.iter().any(test))
}

impl<'a> Record<'a> {
    /// Also leaves in `state` only this installation's holds and claims, since two installations may share a gate's name.
    pub fn read(write: &Write<'a>, state: &mut NodeState<'a>) -> Result<Self, Unreadable> {
        let (mut record, budget) = (Self::default(), &write.budget);
        let Some(own_key) = write.settings.held_by_key() else { return Ok(record) };
        for (key, mark) in write.node.annotations()?.with_prefix(marks::HELD_BY) {
            for entry in held_by::entries(Some(mark)) {
                if key != own_key {
                    record.others.push(entry);
                } else if gate_named(write, entry.gate)?.is_some() || (write.cleans_up_after)(entry.gate) {
                    record.own.push(entry);
                } else {
                    record.spared.push(entry);
                    record.others.push(entry);
                }
            }
        }
        for entry in &record.others {
            let is_shared = any_of(&record.own, budget, &|own| own == entry)?;
            state.leave_to_others(*entry, is_shared);
        }
        record.forget_forged_holds(write, state)?;
        for &entry in &record.own {
            let gate = gate_named(write, entry.gate)?;
            let is_abandoned = match entry.fact {
                Fact::Taint(taint) => {
                    !gate.is_some_and(|gate| gate.taints.iter().any(|own| own.names(&taint)))
                        && state.has_any_taint(&[taint], budget)?
                }
                Fact::Cordon => !gate.is_some_and(|gate| gate.cordon) && state.has_claim(entry.gate),
                _ => false,
            };
            record.abandoned.extend(is_abandoned.then_some(entry));
        }
        Ok(record)
    }

    /// A kubelet can write any mark on its Node, but cannot stamp a taint. So an entry for a taint without the stamp
    /// is not ours, and nor is the hold that it describes.
    fn forget_forged_holds(&mut self, write: &Write<'a>, state: &mut NodeState<'a>) -> Result<(), Unreadable> {
        for entry in std::mem::take(&mut self.own) {
            match entry.fact {
                Fact::Taint(taint)
                    if state.has_any_taint(&[taint], &write.budget)? && !write.has_stamp_on(&taint)? =>
                {
                    state.set_waiting(entry.gate, false);
                }
                _ => self.own.push(entry),
            }
        }
        Ok(())
    }

    /// Whether the node has a taint of this gate from any gate of the installation.
    pub fn has_taint_of(&self, gate: &Gate<'a>, state: &NodeState<'a>, budget: &Budget) -> Result<bool, Unreadable> {
        for taint in gate.taints.iter().take_while(|_| !self.own.is_empty()) {
            let is_named = |entry: &Entry<'_>| matches!(entry.fact, Fact::Taint(named) if named.names(taint));
            if any_of(&self.own, budget, &is_named)? && state.has_any_taint(&[*taint], budget)? {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Whether a hold passes to this gate: its own, after a change of taint or cordon, or that of a gate that is gone.
    ///
    /// A renamed gate looks like a new one, so every new gate takes over, unless it would evict Pods to do so.
    pub fn passes_to(&self, gate: &Gate<'a>, write: &Write<'a>, state: &NodeState<'a>) -> Result<bool, Unreadable> {
        // The first format of the marks has the claim, and no entry for it.
        if write.settings.installation.is_some() && !gate.cordon && state.has_claim(gate.name) {
            return Ok(true);
        }
        let mut is_any_gate_gone = false;
        for entry in &self.abandoned {
            if entry.gate == gate.name {
                return Ok(true);
            }
            is_any_gate_gone |= gate_named(write, entry.gate)?.is_none();
        }
        Ok(is_any_gate_gone && !gate.evicts() && !any_of(&self.own, &write.budget, &|own| own.gate == gate.name)?)
    }

    /// Removes the taints that no gate has. Call this before `addTaints`, which may want one of them back.
    pub fn lift_former_taints(&self, write: &Write<'a>, state: &mut NodeState<'a>) -> Result<(), Unreadable> {
        let (gates, budget) = (&write.settings.gates, &write.budget);
        for entry in &self.abandoned {
            let Fact::Taint(taint) = entry.fact else { continue };
            budget.spend_each(gates.iter().map(|gate| gate.taints.len()).sum(), taint.cost())?;
            let is_wanted = gates.iter().flat_map(|gate| &gate.taints).any(|own| own.names(&taint));
            if !is_wanted && !any_of(&self.others, budget, &|other| other.fact == entry.fact)? {
                state.attribute_to(source_of(entry)).remove_taints(&[taint], budget)?;
            }
        }
        Ok(())
    }

    /// Ends the rest of the former holds, and writes the mark. Call this after the gates, so that a new gate has
    /// joined a cordon before its last claim goes.
    pub fn update(&self, write: &Write<'a>, state: &mut NodeState<'a>, arena: &'a Bump) -> Result<(), Unreadable> {
        let Some(key) = write.settings.held_by_key() else { return Ok(()) };
        let mut entries = Vec::new();
        for gate in &write.settings.gates {
            if !gate.cordon {
                state.attribute_to(gate.source).release_claim(gate.name);
            }
            let facts = facts_of(gate, write, state.attribute_to(gate.source))?;
            entries.extend(facts.into_iter().map(|fact| Entry { gate: gate.name, fact }));
        }
        for entry in &self.own {
            let is_gone = gate_named(write, entry.gate)?.is_none();
            state.attribute_to(source_of(entry));
            match entry.fact {
                Fact::Holds if is_gone => state.set_waiting(entry.gate, false),
                Fact::Cordon if is_gone => {
                    state.release_claim(entry.gate);
                    entries.extend(state.has_claim(entry.gate).then_some(*entry));
                }
                Fact::Label(key, value)
                    if state.labels().get(key) == Some(value) && !is_label_wanted((key, value), &entries, write)? =>
                {
                    state.set_labels(&[], &[(key, value)], &write.budget)?;
                }
                _ => {}
            }
        }
        entries.extend(&self.spared);
        let is_held = entries.iter().any(|entry| entry.fact != Fact::Open);
        state.set_record(key, is_held.then(|| &*arena.alloc_str(&held_by::to_text(&entries))));
        Ok(())
    }
}

/// What the gate has on the node now. Stamps the taints that it names.
fn facts_of<'a>(gate: &'a Gate<'a>, write: &Write<'a>, state: &mut NodeState<'a>) -> Result<Vec<Fact<'a>>, Unreadable> {
    let mut facts = Vec::new();
    if state.is_waiting_for(gate.name) {
        facts.push(Fact::Holds);
        for taint in &gate.taints {
            facts.extend(state.stamp(taint, &write.budget)?.then_some(Fact::Taint(*taint)));
        }
        let labels = gate.labels.waiting.iter().filter(|&&(key, value)| state.labels().get(key) == Some(value));
        facts.extend(labels.map(|&(key, value)| Fact::Label(key, value)));
    } else if write.node.first_unmet(&gate.matcher, &write.budget)?.is_none() {
        facts.push(Fact::Open);
    }
    facts.extend(state.has_claim(gate.name).then_some(Fact::Cordon));
    Ok(facts)
}

/// A label that a kubelet may not set is never a gate's, whatever a mark says.
fn is_label_wanted(label: (&str, &str), entries: &[Entry<'_>], write: &Write<'_>) -> Result<bool, Unreadable> {
    let (gates, (key, value)) = (&write.settings.gates, label);
    write.budget.spend_each(gates.iter().map(|gate| gate.labels.ready.len()).sum(), 64)?;
    Ok(!names::can_kubelet_set(key)
        || key.starts_with(marks::AKS_PREFIX)
        || gates.iter().any(|gate| gate.labels.ready.contains(&label))
        || any_of(entries, &write.budget, &|entry| entry.fact == Fact::Label(key, value))?)
}

fn source_of<'a>(entry: &Entry<'a>) -> Source<'a> {
    Source { name: Some(entry.gate), ..Source::whole(Section::Gates) }
}
