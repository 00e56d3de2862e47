//! The step that each gate takes, and the lists of gates that follow from the steps.

use policy_core::settings::{Gate, NodeSettings};

use super::gates::{HOLD, KEEP_FORMER, LET_GO, NodeRequest, RELEASE, TAINT_AGAIN, WAIT};
use crate::cel::patch::PlainList;
use crate::cel::{Expr, Program, empty_list, list};

/// The steps after which a gate holds the node.
pub const HOLDING: [&str; 4] = [HOLD, WAIT, TAINT_AGAIN, KEEP_FORMER];

pub struct Steps<'s> {
    pub of_gates: Vec<(&'s Gate<'s>, Expr)>,
    /// The names of the gates that stop holding the node.
    pub lifting: Expr,
    /// The names of the gates whose former hold stays for now.
    pub keeping_former: Expr,
}

impl<'s> Steps<'s> {
    pub fn new(program: &mut Program, settings: &'s NodeSettings<'s>, request: &NodeRequest<'_>) -> Self {
        let of_gates = settings.gates.iter().map(|gate| (gate, request.step(program, gate))).collect();
        let mut steps = Self { of_gates, lifting: empty_list(), keeping_former: empty_list() };
        steps.lifting = program.define("gatesLifting", steps.names(|_| true, &[RELEASE, LET_GO]));
        steps.keeping_former = program.define("gatesKeepingFormer", steps.names(Gate::evicts, &[KEEP_FORMER]));
        steps
    }

    /// The names of the gates that pass `test`, and take one of `steps`.
    pub fn names(&self, test: impl Fn(&Gate<'s>) -> bool, steps: &[&str]) -> Expr {
        let gates = self.of_gates.iter().filter(|(gate, _)| test(gate));
        let names = gates.map(|(gate, step)| PlainList::literal([gate.name.into()]).only_if(&is_among(step, steps)));
        (&PlainList::joined(names)).into()
    }
}

pub fn is_among(step: &Expr, steps: &[&str]) -> Expr {
    step.is_in(list(steps.iter().copied()))
}
