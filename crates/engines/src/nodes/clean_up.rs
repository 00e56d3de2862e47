//! The policy of an installation without entries for Nodes: it ends every hold that the installation's mark names.
//!
//! Nearly every installation has this policy, so it is written to be short. The general policy gives the same result.

use policy_core::model::held_by::Fact;
use policy_core::model::marks;
use policy_core::settings::NodeSettings;
use serde_json::json;

use super::matching::{NodeFacts, is_restricted};
use super::record::{self, ending, has_entry, identity_of, is_stamped, names_label, names_taint};
use crate::cel::patch::{Operation, Patch, Plain, pointer_step, pointer_step_of};
use crate::cel::{Expr, Program, all, empty_list, empty_map, global, list, map};

/// `key` is the key of the installation's mark.
pub fn patch(program: &mut Program, settings: &NodeSettings<'_>, key: &str) -> Patch {
    let (node, metadata) = (NodeFacts::requested(settings), global("object").field("metadata"));
    let annotations = program.define("annotations", metadata.field_or("annotations", empty_map()));
    let taints = program.define("taints", node.taints());
    let names_in = |mark: &str| annotations.at_or(mark, "").method("split", [",".into()]);
    let ours = program.define("ours", names_in(key));
    let others = program.define("others", record::of_others(&annotations, key));

    let stamped = taints.plus(NodeFacts::stored(settings).taints()).filter("t", is_stamped);
    let is_named_in = |entries: &Expr, taint: &Expr| entries.exists("entry", |entry| names_taint(entry, taint));
    let lifted =
        stamped.filter_map("t", |it| (is_named_in(&ours, it).and(is_named_in(&others, it).not()), identity_of(it)));
    let lifted = program.define("taintsToLift", lifted);
    let is_lifted = |taint: &Expr| identity_of(taint).is_in(&lifted);

    let gates_in = |mark| names_in(mark).filter_map("name", |name| (name.is_not(""), name.method("trim", [])));
    let stays = |name: &Expr, fact| has_entry(&ours, name, fact).not().or(has_entry(&others, name, fact));
    let waiting =
        program.define("waitingFor", gates_in(marks::WAITING_FOR).filter("name", |it| stays(it, Fact::Holds)));
    let can_claim = node.is_cordoned().and(record::is_cordon_of_another_manager(settings).not());
    let claims = program.define("claims", can_claim.then(gates_in(marks::CORDONED_BY), empty_list()));
    let is_drained = taints.exists("t", |it| it.field("key").is_in(list(marks::LEAVING_TAINTS)));
    let is_leaving = program.define("isLeaving", metadata.has("deletionTimestamp").or(is_drained));
    let kept_claims = program.define("keptClaims", claims.filter("name", |it| stays(it, Fact::Cordon).or(&is_leaving)));
    let uncordons = program.define("uncordons", all([claims.is_not_empty(), kept_claims.is_empty()]));
    let own_claims = kept_claims
        .filter_map("name", |it| (is_leaving.and(has_entry(&ours, it, Fact::Cordon)), it.plus(ending(Fact::Cordon))));
    let record = program.define("keptEntries", own_claims);

    let path = |map: &str, key: &str| format!("/metadata/{map}{}", pointer_step(key));
    let joined = |names: &Expr| names.method("join", [",".into()]);
    let flag = |names: &Expr| names.is_not_empty().then("true", "");
    let new_marks = map([
        (path("annotations", marks::WAITING_FOR), joined(&waiting)),
        (path("annotations", marks::CORDONED_BY), joined(&kept_claims)),
        (path("annotations", key), joined(&record)),
        (path("labels", marks::WAITING), flag(&waiting)),
        (path("labels", key), flag(&record)),
    ]);
    let new_marks = program.define("marks", new_marks);
    let labels = metadata.field("labels");
    let is_former = |key: &Expr| names_label(&ours, &labels, key).and(record::can_gate_set(key));
    let former_labels =
        labels.filter_map("key", |key| (is_former(key), Expr::from("/metadata/labels").plus(pointer_step_of(key))));
    // Each mark is set before an empty one is removed, since a patch cannot remove what is not there.
    let removed = new_marks.filter("path", |path| new_marks.at(path).is("")).plus(former_labels);

    let change = Patch::remove_items(&"/spec/taints".into(), &taints, is_lifted)
        .followed_by(&Operation::remove("/spec/unschedulable").only_if(&uncordons))
        .followed_by(
            &Operation::add("/metadata/annotations", &Plain::literal(&json!({}))).only_if(&annotations.is_empty()),
        )
        .followed_by(&Patch::repeated(&new_marks, "path", |path| {
            Operation::add(path, &Plain::text(&new_marks.at(path)))
        }))
        .followed_by(&Patch::repeated(&removed, "path", |path| Operation::remove(path)));
    let needs_waking =
        joined(&record).is_not(annotations.at_or(key, "")).and(Expr::from(marks::TTL).is_in(&annotations));
    Patch::choose(&is_restricted(), &Operation::remove(path("annotations", marks::TTL)).only_if(&needs_waking), &change)
}
