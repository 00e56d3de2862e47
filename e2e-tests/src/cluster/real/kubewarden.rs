//! Kubewarden's controller, with its own webhooks and one PolicyServer.

use std::fs;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::policy_servers::PolicyServers;
use super::{LoggedProcess, command_of};
use crate::cluster::{Api, ControlPlane, chart, eventually, free_port, kubewarden};
use crate::{MODULE, items, merged, path, run};

const POLICY: &str = "ClusterAdmissionPolicy";

pub struct RealKubewarden {
    api: Api,
    pub servers: PolicyServers,
    _controller: LoggedProcess,
}

impl RealKubewarden {
    /// The value for `--image`.
    pub fn image() -> String {
        format!("file://{}", path(MODULE).display())
    }

    /// The control plane must have a controller manager, which makes the policy server's Pods.
    pub fn start(plane: &ControlPlane) -> Self {
        kubewarden::add_crd(plane);
        plane.api.add_namespace("kubewarden", &json!({}));
        add_certificates(plane);
        let (port, mut command) = (free_port(), command_of(plane, "KUBEWARDEN_CONTROLLER"));
        command.args([
            "--deployments-namespace=kubewarden",
            "--metrics-bind-address=0",
            "--health-probe-bind-address=0",
        ]);
        let mut controller =
            LoggedProcess::spawn(command.arg(format!("--webhook-server-port={port}")), plane.file("kubewarden.log"));
        eventually("Kubewarden's controller listens", || controller.listens_on(port));
        add_controller_webhooks(plane, port);

        let server = json!({"apiVersion": "policies.kubewarden.io/v1", "kind": "PolicyServer", "metadata": {"name": "default"}, "spec": {"image": "unused", "replicas": 1}});
        // Kubewarden's webhook adds a finalizer to a PolicyServer.
        eventually("its webhooks are in use", || {
            plane
                .try_kubectl("create --dry-run=server -o json -f -", &server.to_string())
                .is_ok_and(|it| it.contains("finalizers"))
        });
        plane.kubectl("create -f -", &server.to_string());
        Self { api: plane.api.clone(), servers: PolicyServers::start(plane), _controller: controller }
    }

    pub fn install(&self, manifests: &[Value]) {
        self.uninstall();
        self.servers.set_running(true);
        let image = json!({"spec": {"module": Self::image()}});
        chart::of_kind(manifests, POLICY).for_each(|policy| drop(self.api.create(&merged(policy.clone(), &image))));
        let is_active = |policy: &Value| {
            let is_everywhere = |it: &Value| it["type"] == "PolicyUniquelyReachable" && it["status"] == "True";
            policy["status"]["policyStatus"] == "active"
                && items(&policy["status"]["conditions"]).iter().any(is_everywhere)
        };
        eventually("the policies are active", || self.api.list(POLICY, "", "").iter().all(is_active));
        // The API server takes a moment to use a new webhook.
        std::thread::sleep(std::time::Duration::from_secs(1));
    }

    pub fn uninstall(&self) {
        self.api.delete_all(POLICY, "");
        eventually("the policies are gone", || {
            let configuration = self.api.try_get("ConfigMap", "kubewarden", "policy-server-default");
            self.api.list(POLICY, "", "").is_empty() && configuration.is_ok_and(|it| it["data"]["policies.yml"] == "{}")
        });
    }
}

fn add_certificates(plane: &ControlPlane) {
    let openssl =
        |arguments: &str| run(plane.command("openssl").current_dir(plane.file("")).args(arguments.split(' ')), "");
    openssl("ecparam -name prime256v1 -genkey -noout -out ca.key");
    openssl("req -x509 -key ca.key -days 400 -subj /CN=kubewarden -out ca.crt");
    let files = ["ca.crt", "ca.key"].map(|name| format!("--from-file={}", plane.file(name).display())).join(" ");
    plane.kubectl(&format!("create secret generic kubewarden-ca -n kubewarden {files}"), "");
    // controller-runtime looks for the certificate of its webhooks in this folder.
    let folder = plane.file("k8s-webhook-server/serving-certs");
    fs::create_dir_all(&folder).unwrap();
    for name in ["tls.crt", "tls.key"] {
        fs::copy(plane.file(name), folder.join(name)).unwrap();
    }
}

fn add_controller_webhooks(plane: &ControlPlane, port: u16) {
    let ca = BASE64_STANDARD.encode(fs::read(plane.file("tls.crt")).unwrap());
    for (kind, verb) in [("MutatingWebhookConfiguration", "mutate"), ("ValidatingWebhookConfiguration", "validate")] {
        let webhook = |(singular, plural): (&str, &str)| {
            json!({
                "name": format!("{singular}.kubewarden.io"), "admissionReviewVersions": ["v1"], "sideEffects": "None",
                "clientConfig": {"url": format!("https://127.0.0.1:{port}/{verb}-policies-kubewarden-io-v1-{singular}"), "caBundle": ca},
                "rules": [{"apiGroups": ["policies.kubewarden.io"], "apiVersions": ["v1"], "operations": ["CREATE", "UPDATE"], "resources": [plural]}],
            })
        };
        let webhooks =
            [("clusteradmissionpolicy", "clusteradmissionpolicies"), ("policyserver", "policyservers")].map(webhook);
        plane.api.create(&json!({"kind": kind, "metadata": {"name": "kubewarden-controller"}, "webhooks": webhooks}));
    }
}
