//! Sends each request to a real API server twice, as dry runs: first with no policy, then with the native policies.
//!
//! A webhook records both requests. The module is run on the first, and the second must equal the module's result. Many
//! sets of settings are installed at once. A label on the object chooses the set.

use std::sync::Arc;

use anyhow::{Context, Result, anyhow, bail, ensure};
use e2e_tests::case::without_empty_fields;
use e2e_tests::cluster::policy_plugins::PolicyPlugins;
use e2e_tests::cluster::recorder::Recorder;
use e2e_tests::cluster::{Api, ControlPlane, Refusal, collection, engines, eventually, namespaced_crd, pod};
use e2e_tests::{POLICY, merged};
use policy_engines::Engine;
use policy_host::{Grant, Lookups};
use serde_json::{Value, json};

const ENGINE_LABEL: &str = "engine";
const DELETE_NOW: &str = "?gracePeriodSeconds=0&propagationPolicy=Background";

pub struct Harness {
    pub api: Api,
    recorder: Recorder,
    webhooks: Vec<Value>,
    /// The policies of the engine `native`, in the API version `v1`.
    stable_policies: Vec<Value>,
    pub plugins: Vec<PolicyPlugins>,
    plane: ControlPlane,
}

pub struct Installed {
    id: String,
    pub settings: Value,
    pub is_native: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Outcome {
    /// The API server refused the request before admission.
    NotSent,
    /// The Kubewarden engine's filters would not have sent the request to the module.
    FilteredOut,
    Unchanged,
    Changed,
    Rejected,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Verb {
    Create,
    Update,
    Status,
}

impl Harness {
    pub fn start() -> Self {
        let plane = ControlPlane::start_api_server_only();
        plane.api.create(&namespaced_crd("kubeflow.org", "v1", "PyTorchJob"));
        let (webhooks, stable_policies, plugins) = Default::default();
        Self { api: plane.api.clone(), recorder: Recorder::start(&plane), webhooks, stable_policies, plugins, plane }
    }

    /// Installs the policies for `kinds`. They fail closed, because Ignore would hide an error in an expression.
    pub fn install(&mut self, id: usize, settings: &Value, kinds: &[&str]) -> Installed {
        let is_extra = |kind: &&&str| !["Node", "PyTorchJob", "ConfigMap"].contains(kind);
        let extra: Vec<_> = kinds.iter().filter(is_extra).collect();
        let values = merged(json!({"kinds": extra, "podFailurePolicy": "Ignore"}), settings);
        let mut settings = merged(settings.clone(), &json!({"controller": null}));
        let id = format!("s{id}");
        // Settings that name their installation keep the name, and only the objects get the id.
        let name = settings["nodes"]["installation"].as_str().map_or(id.clone(), str::to_owned);
        if kinds == ["Node"] {
            settings["nodes"]["installation"] = name.as_str().into();
        }
        let settings = &settings;
        for (index, policy) in engines::compile(Engine::Kubewarden, &name, &values).unwrap().iter().enumerate() {
            // The policy that only checks gets none of `kinds`.
            if policy["kind"] == "ClusterAdmissionPolicy" && policy["spec"]["settings"]["pods"]["checkOnly"].is_null() {
                let selector = json!({"objectSelector": {"matchLabels": {ENGINE_LABEL: format!("module-{id}")}}});
                self.webhooks
                    .push(merged(self.recorder.webhook(&format!("sent-{id}-{index}"), &policy["spec"]), &selector));
            }
        }
        let plurals: Vec<_> = kinds.iter().map(|kind| format!("\"{}s\"", kind.to_lowercase())).collect();
        let selector = json!({"objectSelector": {"matchLabels": {ENGINE_LABEL: format!("native-{id}")}}});
        let chosen = |objects: Vec<Value>| -> Vec<Value> {
            let rules = |policy: &Value| policy["spec"]["matchConstraints"]["resourceRules"].to_string();
            let pairs =
                objects.chunks_exact(2).filter(|pair| plurals.iter().any(|plural| rules(&pair[0]).contains(plural)));
            let strict = json!({"spec": {"failurePolicy": "Fail", "matchConstraints": selector}});
            let renamed = |pair: &[Value]| {
                let own = format!("{id}-{}", pair[0]["metadata"]["name"].as_str().unwrap());
                let named = json!({"metadata": {"name": own}});
                let binding = merged(pair[1].clone(), &json!({"spec": {"policyName": own}}));
                [merged(merged(pair[0].clone(), &strict), &named), merged(binding, &named)]
            };
            pairs.flat_map(renamed).collect()
        };
        let [native, stable] =
            [34, 36].map(|minor| engines::compile_for(minor, Engine::Native, &name, &values).map(chosen));
        for object in native.iter().flatten() {
            self.api.try_create(object, "").unwrap_or_else(|refusal| panic!("{settings}: {}", refusal.message));
        }
        self.stable_policies.extend(stable.unwrap_or_default().into_iter().map(with_defaults));
        Installed { id, settings: settings.clone(), is_native: native.is_ok() }
    }

    /// Waits until all installed policies are active. The API server loads policies in the order of their creation.
    pub fn activate(&mut self) {
        let rule = json!({"apiGroups": ["*"], "apiVersions": ["*"], "resources": ["*", "nodes/status"], "operations": ["CREATE", "UPDATE"]});
        let selector = json!({"objectSelector": {"matchExpressions": [{"key": ENGINE_LABEL, "operator": "Exists"}]}});
        let all = merged(self.recorder.webhook("all", &json!({"rules": [rule]})), &selector);
        let sentinel =
            json!({"pods": {"rules": {"tolerations": "added"}, "reservedTaints": {"taint": "kept:NoSchedule"}}});
        self.install(usize::MAX, &sentinel, &["Pod"]);
        self.plugins = PolicyPlugins::start_all(&self.plane, &self.stable_policies);
        let (version, kind) = ("admissionregistration.k8s.io/v1", "MutatingWebhookConfiguration");
        let webhooks = [std::mem::take(&mut self.webhooks), vec![all]].concat();
        self.api.create(
            &json!({"apiVersion": version, "kind": kind, "metadata": {"name": "recorder"}, "webhooks": webhooks}),
        );
        let labels = json!({ENGINE_LABEL: format!("native-s{}", usize::MAX)});
        let probe = pod(
            "default",
            "probe",
            &json!({"metadata": {"labels": labels}, "spec": {"tolerations": [{"key": "kept", "operator": "Exists"}]}}),
        );
        eventually("the policies act", || {
            self.api.try_create(&probe, "?dryRun=All").is_err_and(|refusal| refusal.message.contains("reserved"))
                && self
                    .recorder
                    .take()
                    .get("all")
                    .is_some_and(|request| request["object"].to_string().contains("added"))
        });
    }

    /// Returns the module's outcome, and the object with the module's changes.
    pub fn compare(&self, installed: &Installed, api: &Api, verb: Verb, object: &Value) -> Result<(Outcome, Value)> {
        self.compare_by(installed, (api, verb, object), |(outcome, expected), result| {
            let missing = json_patch::diff(&comparable(result), expected);
            ensure!(missing.is_empty() || outcome == Outcome::Rejected, "native still needs {missing}");
            Ok(())
        })
    }

    /// `check` gets the module's outcome and object, and the object of `native` in each version of Kubernetes.
    pub fn compare_by(
        &self,
        installed: &Installed,
        (api, verb, object): (&Api, Verb, &Value),
        mut check: impl FnMut((Outcome, &Value), &Value) -> Result<()>,
    ) -> Result<(Outcome, Value)> {
        let send = |engine: &str| {
            let mut object = object.clone();
            object["metadata"]["labels"][ENGINE_LABEL] = format!("{engine}-{}", installed.id).into();
            let answer = write(api, verb, &object, "?dryRun=All");
            (answer, self.recorder.take())
        };
        let (_, recorded) = send("module");
        let Some(request) = recorded.get("all") else { return Ok((Outcome::NotSent, object.clone())) };
        let lookups = Lookups::new(Arc::new(self.api.clone()), Grant::namespaces_and_pods());
        let review = POLICY.review(request, &installed.settings, &lookups)?;
        let outcome = match (&review.rejection, &review.mutated_object) {
            (Some(_), _) => Outcome::Rejected,
            (None, Some(_)) => Outcome::Changed,
            (None, None) if recorded.len() > 1 => Outcome::Unchanged,
            (None, None) => Outcome::FilteredOut,
        };
        ensure!(recorded.len() > 1 || outcome == Outcome::FilteredOut, "withheld from the module, but {outcome:?}");
        let expected = comparable(review.mutated_object.as_ref().unwrap_or(&request["object"]));
        if installed.is_native {
            let (answer, recorded) = send("native");
            let on_server = (recorded.get("all").map(|it| it["object"].clone()), answer.err());
            let mut request = request.clone();
            request["object"]["metadata"]["labels"][ENGINE_LABEL] = format!("native-{}", installed.id).into();
            let in_plugins = self.plugins.iter().map(|plugins| {
                let mut answer = plugins.admit(&request);
                let code = answer["code"].as_u64().unwrap_or_default().try_into().unwrap();
                let refusal = answer["refusal"].as_str().map(|message| Refusal { code, message: message.to_owned() });
                (plugins.name.as_str(), (Some(answer["object"].take()).filter(Value::is_object), refusal))
            });
            for (name, (result, refusal)) in [("the API server", on_server)].into_iter().chain(in_plugins) {
                let Some(result) = result else {
                    bail!("in {name}, the mutation failed: {refusal:?}\n    for {request}")
                };
                let compared =
                    compare_verdicts(&request, outcome, refusal).and_then(|()| check((outcome, &expected), &result));
                compared
                    .with_context(|| format!("in {name}"))
                    .map_err(|fault| anyhow!("{fault:#}\n    for {request}"))?;
            }
        }
        Ok((outcome, expected))
    }

    pub fn send_to_native(&self, installed: &Installed, verb: Verb, object: &Value) -> Result<Value, Refusal> {
        let labels = json!({"metadata": {"labels": {ENGINE_LABEL: format!("native-{}", installed.id)}}});
        write(&self.api, verb, &merged(object.clone(), &labels), "?dryRun=All")
    }

    /// Deletes the stored object with the same name, if there is one.
    pub fn delete_if_stored(&self, object: &Value) {
        let _ = self.api.send("PATCH", &path_of(object), r#"{"metadata": {"finalizers": null}}"#);
        let _ = self.api.send("DELETE", &(path_of(object) + DELETE_NOW), "");
    }

    /// Stores `object` without any policy acting on it. Replaces a stored object with the same name.
    pub fn store(&self, object: &Value) -> Option<Value> {
        self.delete_if_stored(object);
        let (kind, metadata, path) = (&object["kind"], &object["metadata"], path_of(object));
        let is_deleted = !metadata["deletionTimestamp"].is_null();
        let finalizers = is_deleted.then(|| json!(["example.com/kept"]));
        let object =
            merged(object.clone(), &json!({"metadata": {"finalizers": finalizers, "deletionTimestamp": null}}));
        write(&self.api, Verb::Create, &object, "").ok()?;
        if kind == "Node" {
            // Kubernetes has added a taint of its own.
            write(&self.api, Verb::Update, &object, "").ok()?;
        }
        if is_deleted {
            self.api.send("DELETE", &(path.clone() + DELETE_NOW), "").ok()?;
        }
        self.api.send_json("GET", &path, None).ok()
    }
}

fn compare_verdicts(request: &Value, outcome: Outcome, refusal: Option<Refusal>) -> Result<()> {
    match (refusal, outcome) {
        // A guard runs after validation, so it never sees an invalid object.
        (Some(refusal), _) if !refusal.message.contains("ValidatingAdmissionPolicy") => {}
        (Some(refusal), Outcome::Rejected) => {
            ensure!(refusal.code == 403 || request["kind"]["kind"] == "PyTorchJob", "{refusal:?}")
        }
        (Some(refusal), _) => bail!("only native rejects: {}", refusal.message),
        (None, Outcome::Rejected) => bail!("only the module rejects"),
        (None, _) => {}
    }
    Ok(())
}

/// An API server fills in these defaults, and its admission plugins depend on them.
fn with_defaults(policy: Value) -> Value {
    let defaults = json!({"matchPolicy": "Equivalent", "namespaceSelector": {}});
    match policy["spec"]["matchConstraints"].is_object() {
        true => merged(json!({"spec": {"matchConstraints": defaults}}), &policy),
        false => policy,
    }
}

fn collection_of(object: &Value) -> String {
    collection(object["kind"].as_str().unwrap_or("Pod"), object["metadata"]["namespace"].as_str().unwrap_or_default())
}

fn path_of(object: &Value) -> String {
    format!("{}/{}", collection_of(object), object["metadata"]["name"].as_str().unwrap_or("nameless"))
}

pub fn write(api: &Api, verb: Verb, object: &Value, query: &str) -> Result<Value, Refusal> {
    match verb {
        Verb::Create => api.send_json("POST", &(collection_of(object) + query), Some(object)),
        Verb::Update => api.send_json("PUT", &(path_of(object) + query), Some(object)),
        Verb::Status => api.send_json("PUT", &format!("{}/status{query}", path_of(object)), Some(object)),
    }
}

/// Returns `object` with the metadata that an UPDATE of `stored` must keep.
pub fn as_update_of(object: &Value, stored: &Value) -> Value {
    let kept = ["resourceVersion", "finalizers", "deletionTimestamp", "deletionGracePeriodSeconds"];
    merged(
        object.clone(),
        &json!({"metadata": kept.iter().map(|key| (*key, stored["metadata"][key].clone())).collect::<Value>()}),
    )
}

pub fn comparable(object: &Value) -> Value {
    without_empty_fields(&merged(
        object.clone(),
        &json!({"metadata": {"managedFields": null, "labels": {ENGINE_LABEL: null}}}),
    ))
}

/// Adds the fields that the API server requires in a workload. The policy never reads them.
pub fn with_required_fields(mut object: Value) -> Value {
    let kind = object["kind"].as_str().unwrap_or_default().to_owned();
    for owner in object.pointer_mut("/metadata/ownerReferences").and_then(Value::as_array_mut).into_iter().flatten() {
        *owner = merged(json!({"apiVersion": "apps/v1", "uid": "1"}), owner);
    }
    let labels = json!({"chosen": "yes"});
    let never = json!({"template": {"spec": {"restartPolicy": "Never"}}});
    let selecting = |selector| json!({"selector": selector, "template": {"metadata": {"labels": labels}}});
    let spec = match kind.as_str() {
        "DaemonSet" | "Deployment" | "StatefulSet" | "ReplicaSet" => selecting(json!({"matchLabels": labels})),
        "ReplicationController" => selecting(labels.clone()),
        "Job" => merged(selecting(json!({"matchLabels": labels})), &merged(never, &json!({"manualSelector": true}))),
        "CronJob" => json!({"schedule": "* * * * *", "jobTemplate": {"spec": never}}),
        _ => return object,
    };
    merged(object, &json!({"spec": spec}))
}
