//! Keeps a Pod Terminating until the change has begun, and finds out what the cluster would be without the change.

use super::generate::Workload;
use super::harm::Census;
use super::stage::Stage;

/// The Pod must not be overdue when the question is asked, however busy the machine is.
const LONG_GRACE_SECONDS: u32 = 300;

/// Returns the census that the cluster would have once the Pod is gone.
pub fn begin(stage: &Stage, workload: &Workload) -> Vec<Census> {
    let at_first = Census::take(stage);
    delete_a_pod(stage, workload);
    let has_pending_pod = stage.watch.pods().iter().any(|pod| pod.node().is_none());
    if !has_pending_pod && !stage.blueprint.workloads.iter().any(|it| stage.lacks_pods(it)) {
        return Census::take(stage);
    }

    // Another Pod may be waiting for this one, and only letting it go shows that.
    stage.kubelets.script().lingering.clear();
    stage.wait_for_rest();
    let mut at_last = Census::take(stage);
    let counts = |all: &[Census]| all.iter().map(|it| (it.nodes.len(), it.pending)).collect::<Vec<_>>();
    // A cluster that came back to where it was will do so again. But a Job counts its failures, and another workload's
    // Pending Pod may win the room next time.
    let has_rival = stage.watch.pods().iter().any(|pod| pod.node().is_none() && pod.app != workload.name);
    if counts(&at_last) == counts(&at_first) && workload.kind != "Job" && !has_rival {
        delete_a_pod(stage, workload);
        for (later, now) in at_last.iter_mut().zip(Census::take(stage)) {
            (later.has_ready_pod, later.terminating) = (now.has_ready_pod, now.terminating);
        }
    }
    at_last
}

fn delete_a_pod(stage: &Stage, workload: &Workload) {
    if let Some(pod) = stage.running_pod(&workload.name) {
        stage.kubelets.script().lingering.insert(pod.uid.clone());
        stage.api.delete_pod(&pod, LONG_GRACE_SECONDS);
        stage.wait_for_rest();
    }
}
