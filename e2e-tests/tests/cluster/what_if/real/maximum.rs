//! Scales a workload to the most replicas that `what-if` says fit, and then to one more.

use crate::what_if::generate::Workload;
use crate::what_if::stage::Stage;

/// Whether that many Pods are scheduled, and no Pod is preempted for them.
pub fn fits(stage: &Stage, replicas: usize) -> bool {
    let change = &stage.blueprint.change;
    let workload = Workload { replicas, ..change.workloads[0].clone() };
    // The count is that of the cluster at rest.
    if !std::mem::take(&mut stage.kubelets.script().lingering).is_empty() {
        stage.wait_for_rest();
    }
    let mut others = stage.watch.pods();
    others.retain(|pod| pod.app != workload.name && pod.is_active() && pod.node().is_some());
    stage.kubectl(&change.scale_command(replicas));
    stage.expect_workloads(std::slice::from_ref(&workload));
    stage.wait_for_rest();
    let scheduled = stage.active_pods(&workload.name).iter().filter(|pod| pod.node().is_some()).count();
    scheduled >= replicas && others.iter().all(|pod| stage.watch.get(&pod.uid).is_some_and(|it| it.is_active()))
}
