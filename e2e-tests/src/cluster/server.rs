//! The webhook server: `policy-host` behind HTTPS, or Kubewarden's policy-server if `POLICY_SERVER` is set.

use std::collections::HashMap;
use std::fs;
use std::net::{SocketAddr, TcpStream};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::sync::{Arc, Mutex};

use axum::extract::{Path, State};
use axum::http::StatusCode;
use axum::routing::post;
use axum::{Json, Router};
use axum_server::tls_rustls::RustlsConfig;
use base64::prelude::{BASE64_STANDARD, Engine};
use policy_host::{Lookups, Policy};
use serde_json::{Value, json};

use super::{Api, ControlPlane, Process, eventually, free_port};
use crate::{items, kwctl};

/// A module, its policy ID, and the `spec` of its ClusterAdmissionPolicy.
pub struct ServedPolicy {
    pub id: String,
    pub module: PathBuf,
    pub spec: Value,
}

/// Serves until it is dropped.
pub struct Server {
    pub port: u16,
    _running: Box<dyn Send + Sync>,
}

impl Server {
    pub fn start(plane: &ControlPlane, policies: &[ServedPolicy]) -> Self {
        let port = free_port();
        let running: Box<dyn Send + Sync> = match kwctl::binary("POLICY_SERVER") {
            Some(binary) => Box::new(policy_server(binary, plane, policies, port)),
            None => {
                let host = Host::new(plane.api.clone());
                policies.iter().for_each(|policy| host.serve(policy));
                Box::new(host.listen(plane, port))
            }
        };
        Self { port, _running: running }
    }
}

fn wait_for_port(port: u16, mut is_running: impl FnMut() -> bool) {
    eventually("the webhook listens", || {
        assert!(is_running(), "the webhook ended as it started");
        TcpStream::connect(("127.0.0.1", port)).is_ok()
    });
}

fn policy_server(binary: PathBuf, plane: &ControlPlane, policies: &[ServedPolicy], port: u16) -> Process {
    let entry = |ServedPolicy { id, module, spec }: &ServedPolicy| {
        let entry = json!({
            "module": format!("file://{}", module.display()),
            "policyMode": spec["mode"].as_str().unwrap_or("protect"),
            "allowedToMutate": spec["mutating"],
            "settings": spec["settings"],
            "contextAwareResources": items(&spec["contextAwareResources"]),
            "timeoutEvalSeconds": spec["timeoutEvalSeconds"],
            "hostCapabilities": ["kubernetes/get_resource", "kubernetes/list_resources_by_namespace"],
        });
        (id.clone(), entry)
    };
    fs::write(plane.file("policies.yml"), policies.iter().map(entry).collect::<Value>().to_string()).unwrap();
    let mut command = Command::new(binary);
    command.current_dir(plane.file("")).env("KUBECONFIG", plane.file("kubeconfig")).stdout(Stdio::null());
    command.args([
        "--addr",
        "127.0.0.1",
        "--port",
        &port.to_string(),
        "--readiness-probe-port",
        &free_port().to_string(),
    ]);
    command.args([
        "--cert-file",
        "tls.crt",
        "--key-file",
        "tls.key",
        "--policies",
        "policies.yml",
        "--log-level",
        "error",
    ]);
    kwctl::stay_offline(&mut command, &plane.file(""));
    let mut process = Process(command.spawn().unwrap());
    wait_for_port(port, || process.0.try_wait().unwrap().is_none());
    process
}

struct LoadedPolicy {
    policy: Policy,
    settings: Value,
    lookups: Lookups,
}

/// A replacement for policy-server that runs modules in `policy-host`.
#[derive(Clone)]
pub(super) struct Host {
    api: Api,
    policies: Arc<Mutex<HashMap<String, Arc<LoadedPolicy>>>>,
}

impl Host {
    pub fn new(api: Api) -> Self {
        Self { api, policies: Arc::default() }
    }

    pub fn serve(&self, ServedPolicy { id, module, spec }: &ServedPolicy) {
        let policy = Policy::load(&fs::read(module).unwrap()).unwrap();
        assert!(policy.metadata().unwrap().is_some(), "policy-server refuses a module without metadata");
        assert_eq!(policy.settings_problems(&spec["settings"]).unwrap(), None);
        let grants = serde_json::from_value(items(&spec["contextAwareResources"]).into()).unwrap();
        let lookups = Lookups::new(Arc::new(self.api.clone()), grants);
        self.policies
            .lock()
            .unwrap()
            .insert(id.clone(), Arc::new(LoadedPolicy { policy, settings: spec["settings"].clone(), lookups }));
    }

    pub fn listen(&self, plane: &ControlPlane, port: u16) -> tokio::runtime::Runtime {
        listen(plane, Router::new().route("/validate/{id}", post(validate)).with_state(self.clone()), port)
    }
}

/// Serves over HTTPS, with the control plane's certificate, until the result is dropped.
pub(super) fn listen(plane: &ControlPlane, router: Router, port: u16) -> tokio::runtime::Runtime {
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().max_blocking_threads(8).build().unwrap();
    let tls = runtime.block_on(RustlsConfig::from_pem_file(plane.file("tls.crt"), plane.file("tls.key"))).unwrap();
    // The API server would choose HTTP/2, which this build of the server does not support.
    let mut config = (*tls.get_inner()).clone();
    config.alpn_protocols = vec![b"http/1.1".to_vec()];
    let server =
        axum_server::bind_rustls(SocketAddr::from(([127, 0, 0, 1], port)), RustlsConfig::from_config(config.into()));
    let task = runtime.spawn(server.serve(router.into_make_service()));
    wait_for_port(port, || !task.is_finished());
    runtime
}

async fn validate(
    State(host): State<Host>,
    Path(id): Path<String>,
    Json(review): Json<Value>,
) -> Result<Json<Value>, StatusCode> {
    let hosted = host.policies.lock().unwrap().get(&id).ok_or(StatusCode::NOT_FOUND)?.clone();
    let response = tokio::task::spawn_blocking(move || hosted.respond(&review["request"])).await;
    let response = response.map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)?;
    Ok(Json(json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response})))
}

impl LoadedPolicy {
    fn respond(&self, request: &Value) -> Value {
        let review = match self.policy.review(request, &self.settings, &self.lookups) {
            Ok(review) => review,
            // As in policy-server, a trap is a denial.
            Err(error) => {
                return json!({"uid": request["uid"], "allowed": false, "status": {"code": 500, "message": format!("{error:#}")}});
            }
        };
        let patch = (!review.patch.is_empty()).then(|| BASE64_STANDARD.encode(review.patch.to_string()));
        json!({
            "uid": request["uid"],
            "allowed": review.rejection.is_none(),
            "status": review.rejection.map(|message| json!({"code": review.code, "message": message})),
            "patchType": patch.as_ref().map(|_| "JSONPatch"),
            "patch": patch,
            "warnings": review.warnings,
            "auditAnnotations": review.audit_annotations,
        })
    }
}
