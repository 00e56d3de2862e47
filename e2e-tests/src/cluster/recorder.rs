//! A webhook that allows every request, and records the requests.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};

use axum::extract::{Path, State};
use axum::routing::post;
use axum::{Json, Router};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use super::server::{ServedPolicy, listen};
use super::{ControlPlane, free_port, install};
use crate::merged;

type Requests = Arc<Mutex<HashMap<String, Value>>>;

pub struct Recorder {
    requests: Requests,
    port: u16,
    ca_bundle: String,
    _running: tokio::runtime::Runtime,
}

impl Recorder {
    pub fn start(plane: &ControlPlane) -> Self {
        let (requests, port) = (Requests::default(), free_port());
        let router = Router::new().route("/{id}", post(record)).with_state(requests.clone());
        let ca_bundle = BASE64_STANDARD.encode(std::fs::read(plane.file("tls.crt")).unwrap());
        Self { requests, port, ca_bundle, _running: listen(plane, router, port) }
    }

    /// A webhook that records under `id` what Kubewarden would send to a policy with this `spec`.
    pub fn webhook(&self, id: &str, spec: &Value) -> Value {
        let served = ServedPolicy { id: id.to_owned(), module: Default::default(), spec: spec.clone() };
        let client = json!({"url": format!("https://127.0.0.1:{}/{id}", self.port), "caBundle": self.ca_bundle});
        let own = json!({"clientConfig": client, "admissionReviewVersions": ["v1"], "sideEffects": "None", "failurePolicy": "Fail"});
        merged(install::webhook(&served, &["kubewarden"]), &own)
    }

    /// The last request for each id since the last call.
    pub fn take(&self) -> HashMap<String, Value> {
        std::mem::take(&mut self.requests.lock().unwrap())
    }
}

async fn record(
    State(requests): State<Requests>,
    Path(id): Path<String>,
    Json(mut review): Json<Value>,
) -> Json<Value> {
    let response = json!({"uid": review["request"]["uid"], "allowed": true});
    requests.lock().unwrap().insert(id, review["request"].take());
    Json(json!({"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}))
}
