//! Carries what admission has added to a Pod over to another template.

use policy_cluster::Spec;
use policy_cluster::spec::{Container, Containers};

/// `today` is a Pod of the template `old`. Returns `None` if it says nothing about a Pod of `new`.
pub(crate) fn on_template(today: Spec, old: Spec, new: Spec) -> Option<Spec> {
    let (own, earlier) = (today.placement, old.placement);
    if earlier.runtime_class != new.placement.runtime_class {
        return None;
    }
    let mut spec = new.with_placement(|placement| {
        let labels = own.node_selector.iter().filter(|(key, _)| earlier.node_selector.get(*key).is_none());
        placement.node_selector = labels.chain(placement.node_selector.iter()).collect();
        placement.tolerations.extend(own.tolerations.iter().filter(|it| !earlier.tolerations.contains(it)));
        if (&earlier.required, &earlier.preferred) == (&placement.required, &placement.preferred) {
            (placement.required, placement.preferred) = (own.required.clone(), own.preferred.clone());
        }
    });
    // These are the sidecars, and the containers whose resources a webhook would change in the same way again.
    let kept = |containers: &[Container]| {
        let resources_in =
            |template: Spec, name| template.containers.all().find(|it| it.name == name).map(|it| it.resources);
        containers.iter().filter(|it| resources_in(old, it.name) == resources_in(new, it.name)).cloned().collect()
    };
    let Containers { main, init, of_pod, overhead } = &*today.containers;
    spec.containers =
        Containers { main: kept(main), init: kept(init), of_pod: *of_pod, overhead: overhead.clone() }.into();
    if old.scheduling == new.scheduling {
        spec.scheduling = today.scheduling;
    }
    if old.neighbours == new.neighbours {
        spec.neighbours = today.neighbours;
    }
    Some(spec)
}
