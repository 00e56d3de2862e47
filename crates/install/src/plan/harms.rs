//! The harm that a plan foresees. The analysis finds it; this adds what only the installer knows.

use policy_analysis::{Harm, HarmKind};

use policy_cluster::{Identity, Snapshot};
use policy_core::model::{Effect, Taint};
use policy_core::settings::{Gate, Mode};
use policy_core::{Arena, Settings};

use crate::resource::Resource;
use crate::{Facts, Target};

/// The gates of `next` that the target's controller runs, and that no running controller has in the same form.
pub fn gates_new_to_controller<'a>(facts: &Facts, old: Option<&Target>, next: &Settings<'a>) -> Vec<&'a str> {
    if !facts.target.as_ref().is_some_and(|it| it.options.has_controller()) {
        return Vec::new();
    }
    let (arena, is_running) =
        (Arena::new(), facts.installed().is_some_and(|it| it.objects.iter().any(Resource::has_available_replica)));
    let old = old.filter(|it| is_running && it.options.has_controller());
    let running = old.map(|it| it.acting_settings(&arena).nodes.gates).unwrap_or_default();
    let is_new = |gate: &&Gate<'a>| running.iter().all(|old| Gate { source: gate.source, ..old.clone() } != **gate);
    next.nodes.gates.iter().filter(is_new).map(|gate| gate.name).collect()
}

/// The plan itself replaces or deletes the controller and the waker, so their stored templates say nothing.
pub fn is_own_helper(Identity { namespace, kind, name }: &Identity, facts: &Facts) -> bool {
    facts
        .installed()
        .into_iter()
        .flat_map(|it| &it.objects)
        .any(|it| it.kind == **kind && it.metadata.namespace == **namespace && it.metadata.name == **name)
}

/// An eviction cannot be undone, so a NoExecute taint counts as harm where the user may not see what it would evict.
pub fn unchecked_evictions(next: &Settings<'_>, snapshot: &Snapshot) -> Vec<Harm> {
    let Some(cause) = ["Node", "Pod"].iter().find_map(|kind| snapshot.unlisted().get(*kind)) else {
        return Vec::new();
    };
    let gates = next.nodes.gates.iter().filter(|gate| !gate.retired && gate.mode == Mode::Continuous);
    let taints = gates.flat_map(|gate| &gate.taints).chain(next.nodes.add_taints.iter().flat_map(|it| &it.taints));
    let harm = |taint: &Taint<'_>| {
        let message = format!(
            "The taint {taint} evicts Pods, possibly from every node. This could not be checked, because {cause}."
        );
        Harm::new(HarmKind::Eviction, message)
    };
    taints.filter(|taint| taint.effect == Some(Effect::NoExecute)).map(harm).collect()
}
