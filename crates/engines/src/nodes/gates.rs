//! Decides in CEL what each gate does with one request.

use policy_core::model::marks;
use policy_core::settings::{Gate, Mode, NodeSettings};

use super::matching::{NodeFacts, is_one_of, is_restricted};
use super::record::Record;
use crate::cel::{Expr, Program, all, any, empty_list, list};
use crate::matching::{IfUnknown, is_create};
use crate::policy::variable_of;

/// Add the taints, the cordon and the waiting labels.
pub const HOLD: &str = "hold";
/// Remove the taints, the cordon and the waiting labels, and set the ready labels.
pub const RELEASE: &str = "release";
/// Remove the taints, the cordon and the waiting labels, but do not set the ready labels.
pub const LET_GO: &str = "let go";
/// Keep the marks of a startup gate.
pub const WAIT: &str = "wait";
/// Like `WAIT`, but also restore the taints that a client dropped by sending a stale list of taints.
pub const TAINT_AGAIN: &str = "taint again";
/// Like `WAIT`, but also keep the gate's former taints. Only the controller can tell whether the new ones must evict.
pub const KEEP_FORMER: &str = "keep former";
const LEAVE_ALONE: &str = "leave alone";

/// The facts about one request that all gates read.
pub struct NodeRequest<'w> {
    pub node: NodeFacts<'w>,
    old: NodeFacts<'w>,
    pub record: Record<'w>,
    /// If this request cordons the node, the claims on the old object. They are left over from an earlier cordon.
    pub stale_claims: Expr,
    is_in_aks_pool: Expr,
    adds_a_foreign_taint: Expr,
}

impl<'w> NodeRequest<'w> {
    pub fn new(program: &mut Program, settings: &'w NodeSettings<'w>) -> Self {
        let (node, old) = (NodeFacts::requested(settings), NodeFacts::stored(settings));
        let cordons = all([is_create().not(), node.is_cordoned(), old.is_cordoned().not()]);
        let is_of_aks = node.labels().exists("key", |key| key.method("startsWith", [marks::AKS_PREFIX.into()]));
        let is_in_aks_pool = is_of_aks.and(Expr::from(marks::KARPENTER_POOL).is_in(node.labels()).not());
        let identity = |taint: &Expr| list(["key", "value", "effect"].map(|member| taint.field_or(member, "")));
        let is_foreign = |taint: &Expr| {
            let is_stored = old.taints().exists("other", |other| identity(other).is(identity(taint)));
            is_stored.not().and(is_one_of(taint, settings.added_taints()).not())
        };
        Self {
            record: Record::new(program, settings),
            stale_claims: program.define("staleClaims", cordons.then(old.names_in(marks::CORDONED_BY), empty_list())),
            is_in_aks_pool: program.define("isInAksPool", is_in_aks_pool),
            adds_a_foreign_taint: program.define("addsForeignTaint", node.taints().exists("t", is_foreign)),
            node,
            old,
        }
    }

    /// Whether admission may act on the update that makes an existing node match a startup gate. If not, the controller
    /// acts.
    ///
    /// If readiness is unknown, admission may hold the node, but not with a NoExecute taint, and never marks it ready.
    fn can_start_late(&self, gate: &Gate<'_>, is_ready: &Expr) -> Expr {
        // A node that is older than the timeout is left alone, and CEL has no clock.
        if gate.timeout.is_some() {
            return is_ready.not().and(self.can_hold_late(gate));
        }
        is_ready.or(self.can_hold_late(gate))
    }

    /// Whether admission may hold an existing node that it does not find ready.
    fn can_hold_late(&self, gate: &Gate<'_>) -> Expr {
        let may_be_ready = self.node.is_ready(gate, &true.into(), &true.into(), IfUnknown::False);
        let needs_controller = gate.ready_when.has_pods() || gate.ready_when.has_max_age();
        may_be_ready.not().or(!needs_controller).and(gate.timeout.is_none()).or(!gate.evicts())
    }

    /// Whether the node was released from this gate by hand. A stored Node that is both released and held was not.
    fn is_released_from(&self, gate: &Gate<'_>) -> Expr {
        let is_in = |node: &NodeFacts<'_>, mark| Expr::from(gate.name).is_in(node.names_in(mark));
        let was_held = is_in(&self.old, marks::WAITING_FOR).or(self.old.has_one_of(&gate.taints));
        let is_forged = all([is_create().not(), is_in(&self.old, marks::RELEASED_BY), was_held]);
        all([(gate.mode == Mode::Continuous).into(), is_in(&self.node, marks::RELEASED_BY), is_forged.not()])
    }

    /// Evaluates to one of the step constants. Other gates cannot affect the step, because gates share no taint or
    /// label.
    pub fn step(&self, program: &mut Program, gate: &Gate<'_>) -> Expr {
        let (node, name) = (&self.node, Expr::from(gate.name));
        let mut define =
            |suffix: &str, expr| program.define_part(&format!("{}_{suffix}", variable_of(gate.source)), expr);
        let (is_waiting, is_claim_stale) = (name.is_in(&self.record.waiting), name.is_in(&self.stale_claims));
        let has_claim = name.is_in(&self.record.claims).and(is_claim_stale.not());
        let is_marked = define("isMarked", is_waiting.or(&has_claim).or(self.record.has_taint_of(gate)));
        let takes_over = define("takesOver", self.record.passes_to(gate).and(is_claim_stale.not()));
        let is_released = define("isReleased", self.is_released_from(gate));
        let has_taint = define("hasTaint", node.has_one_of(&gate.taints));
        let adopts = gate.adopt.map_or_else(|| self.is_in_aks_pool.not(), Expr::from);
        let is_late_match = is_restricted().not().and(self.old.matches(&gate.matcher, IfUnknown::False).not());
        let starts_matching = define("startsMatching", is_create().or(is_late_match));

        // Only the controller can check `pods` and `maxAge`, so admission assumes that an unheld node meets them. That
        // lets the controller release a node, because its update removes both the mark and the taint.
        let is_assumed_ready =
            any([&starts_matching, &is_marked, &has_taint, &takes_over, &is_released].map(Expr::clone)).not();
        let is_ready = define("isReady", node.is_ready(gate, &is_assumed_ready, &is_assumed_ready, IfUnknown::False));
        let by_readiness = is_ready.then(RELEASE, HOLD);

        let is_brought_back =
            all([is_create().not(), gate.adopt.is_none().into(), self.old.has_one_of(&gate.taints).not()]);
        let for_foreign_taint = is_brought_back.and(&is_ready).then(RELEASE, LEAVE_ALONE);
        let for_own_node = match gate.mode {
            Mode::Continuous => by_readiness,
            Mode::Startup => {
                let drops = gate.taints.iter().map(|it| node.has_one_of(&[*it]).not().and(self.old.has_one_of(&[*it])));
                let is_stale_copy =
                    all([is_waiting.or(&adopts), is_restricted().not(), any(drops), self.adds_a_foreign_taint.clone()]);
                let is_stale_copy = define("isStaleCopy", is_stale_copy);
                let while_held = is_ready.then(RELEASE, is_stale_copy.then(TAINT_AGAIN, WAIT));
                let is_held = any([has_taint.clone(), has_claim, is_stale_copy]);
                let later = is_held.then(while_held, is_waiting.then(LET_GO, LEAVE_ALONE));
                starts_matching.and(is_create().or(self.can_start_late(gate, &is_ready))).then(by_readiness, later)
            }
        };
        let taking_over = is_ready.then(RELEASE, self.can_hold_late(gate).then(HOLD, KEEP_FORMER));
        let when_released = is_ready.then(RELEASE, is_marked.or(&has_taint).then(LET_GO, LEAVE_ALONE));
        let for_own_node = is_released.then(when_released, takes_over.then(taking_over, for_own_node));
        let is_foreign = all([has_taint.clone(), is_marked.not(), adopts.not()]);
        let when_skipped = is_marked.or(all([has_taint, is_create().not(), adopts])).then(LET_GO, LEAVE_ALONE);
        let when_matching =
            node.is_skipped().or(gate.retired).then(when_skipped, is_foreign.then(for_foreign_taint, for_own_node));
        let step = node.meets(&gate.matcher, IfUnknown::False).then(when_matching, is_marked.then(LET_GO, LEAVE_ALONE));
        define("step", step)
    }
}
