//! Kyverno's admission controller.

use serde_json::json;

use super::{LoggedProcess, command_of};
use crate::cluster::{ControlPlane, eventually, free_port};
use crate::{kwctl, run};

/// The default resource filters of Kyverno's chart that affect Pods and Nodes.
pub const DEFAULT_FILTERS: &str = "[*/*,kyverno,*] [Event,*,*] [*/*,kube-system,*] [*/*,kube-public,*] \
                                   [*/*,kube-node-lease,*] [Node,*,*] [Node/?*,*,*] [ReplicaSet,*,*] [ReplicaSet/?*,*,*]";

/// Kyverno runs until the result is dropped.
pub fn start_kyverno(plane: &ControlPlane, resource_filters: &str) -> LoggedProcess {
    run(plane.command("kubectl").args(["create", "-R", "-f"]).arg(kwctl::binary("KYVERNO_CRDS").unwrap()), "");
    plane.kubectl("wait --for=condition=Established crd --all --timeout=120s", "");
    plane.api.add_namespace("kyverno", &json!({}));
    let data = json!({"resourceFilters": resource_filters, "excludeGroups": "system:nodes"});
    plane
        .api
        .create(&json!({"kind": "ConfigMap", "metadata": {"name": "kyverno", "namespace": "kyverno"}, "data": data}));

    let (port, mut command) = (free_port(), command_of(plane, "KYVERNO"));
    let names =
        ["KYVERNO_NAMESPACE", "KYVERNO_SERVICEACCOUNT_NAME", "KYVERNO_DEPLOYMENT", "KYVERNO_POD_NAME", "INIT_CONFIG"];
    command.envs(names.map(|variable| (variable, "kyverno"))).env("METRICS_CONFIG", "kyverno-metrics");
    command.args([
        format!("--serverIP=127.0.0.1:{port}"),
        format!("--webhookServerPort={port}"),
        format!("--metricsPort={}", free_port()),
    ]);
    command.args([
        "--kubeconfig=kubeconfig",
        "--webhookServerHost=127.0.0.1",
        "--metricsHost=127.0.0.1",
        "--controllerRuntimeMetricsAddress=0",
        "--enableTuf=false",
        "--caSecretName=kyverno-ca",
        "--tlsSecretName=kyverno-tls",
        "--backgroundServiceAccountName=system:serviceaccount:kyverno:background",
        "--reportsServiceAccountName=system:serviceaccount:kyverno:reports",
    ]);
    let mut kyverno = LoggedProcess::spawn(&mut command, plane.file("kyverno.log"));
    eventually("Kyverno checks new policies", || {
        let broken = json!({"apiVersion": "policies.kyverno.io/v1", "kind": "ValidatingPolicy", "metadata": {"name": "broken"}, "spec": {"validations": [{"expression": "("}]}});
        kyverno.listens_on(port)
            && plane.api.try_create(&broken, "?dryRun=All").is_err_and(|it| it.message.contains("denied"))
    });
    kyverno
}
