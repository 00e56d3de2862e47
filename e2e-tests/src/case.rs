//! A case of `e2e-tests/cases`; CONTRIBUTING.md has the format.

use std::sync::{Arc, Mutex};

use anyhow::{Result, bail, ensure};
use policy_host::{Cluster, Grant, Lookups, Objects, Policy, Query, Review};
use serde_json::{Map, Value, json};

use crate::{files, items, merged, preset, read, yaml};

const KEYS: [&str; 16] = [
    "name", "settings", "preset", "kind", "object", "pod", "old", "request", "kubelet", "cluster", "want", "rejected",
    "invalid", "warns", "lookups", "applied",
];

pub struct Case {
    pub name: String,
    pub spec: Value,
}

/// The case's `cluster`. It records each query and its answer.
pub struct RecordedCluster {
    objects: Option<Objects>,
    pub exchanges: Mutex<Vec<(Query, Option<Vec<Value>>)>>,
}

impl Cluster for RecordedCluster {
    fn find(&self, query: &Query) -> Result<Vec<Value>> {
        let found = self.objects.as_ref().map(|objects| objects.find(query)).transpose()?;
        self.exchanges.lock().unwrap().push((query.clone(), found.clone()));
        found.ok_or_else(|| anyhow::anyhow!("cannot reach the API server"))
    }
}

pub fn all() -> Vec<Case> {
    let mut cases = Vec::new();
    for file in files("e2e-tests/cases", "yaml") {
        for spec in items(&yaml(&read(&file))["cases"]) {
            let name = format!("{}: {}", file.file_name().unwrap().display(), spec["name"].as_str().unwrap());
            let unknown = spec.as_object().unwrap().keys().find(|key| !KEYS.contains(&key.as_str()));
            assert_eq!(unknown, None, "{name}");
            cases.push(Case { name, spec: spec.clone() });
        }
    }
    cases
}

impl Case {
    pub fn settings(&self) -> Value {
        self.spec["preset"].as_str().map_or_else(|| self.spec["settings"].clone(), preset)
    }

    pub fn is_invalid(&self) -> bool {
        self.spec.get("invalid").is_some()
    }

    pub fn kind(&self) -> &str {
        self.spec["kind"].as_str().unwrap_or("Pod")
    }

    /// The kind's group, and the keys that lead to its Pod.
    fn layout(&self) -> (&str, &[&str]) {
        match self.kind() {
            "Pod" | "Node" | "ConfigMap" => ("", &[]),
            "PodTemplate" => ("", &["template"]),
            "ReplicationController" => ("", &["spec", "template"]),
            "DaemonSet" | "Deployment" | "StatefulSet" | "ReplicaSet" => ("apps", &["spec", "template"]),
            "Job" => ("batch", &["spec", "template"]),
            "CronJob" => ("batch", &["spec", "jobTemplate", "spec", "template"]),
            "PyTorchJob" => ("kubeflow.org", &["spec", "pytorchReplicaSpecs", "Worker", "template"]),
            other => panic!("{}: unknown kind {other}", self.name),
        }
    }

    /// Applies the merge patches `pod` and `object` of `edits`.
    fn edited(&self, object: Value, edits: &Value) -> Value {
        let pod =
            edits.get("pod").map(|pod| self.layout().1.iter().rfold(pod.clone(), |inner, key| json!({*key: inner})));
        pod.iter().chain(edits.get("object")).fold(object, |object, patch| merged(object, &expanded(patch, "")))
    }

    pub fn request(&self) -> Value {
        let (kind, (group, _)) = (self.kind(), self.layout());
        let unknown =
            json!({"futureField": {"big": 9007199254740993_u64, "text": "é \"\\ \n 😀", "none": null, "empty": []}});
        let mut object =
            json!({"apiVersion": format!("{group}/v1").trim_start_matches('/'), "kind": kind, "spec": unknown});
        if kind == "Node" {
            object["metadata"] = json!({"name": "node-1", "labels": {"kubernetes.io/os": "linux"}});
        } else {
            object["metadata"] = json!({"name": "web", "namespace": "shop"});
            let pod = json!({"metadata": {"labels": {"app": "web"}}, "spec": {"containers": [{"name": "main", "image": "web"}]}});
            object = self.edited(object, &json!({"pod": pod}));
        }
        let object = self.edited(object, &self.spec);
        let (user, users) = if self.spec["kubelet"] == true {
            ("system:node:node-1", "system:nodes")
        } else {
            ("admin", "system:masters")
        };
        let mut request = json!({
            "uid": "1",
            "kind": {"group": group, "version": "v1", "kind": kind},
            "resource": {"group": group, "version": "v1", "resource": kind.to_lowercase() + "s"},
            "operation": if self.spec.get("old").is_some() { "UPDATE" } else { "CREATE" },
            "userInfo": {"username": user, "groups": [users, "system:authenticated"]},
            "object": object,
        });
        request =
            merged(request, &json!({"name": object["metadata"]["name"], "namespace": object["metadata"]["namespace"]}));
        if let Some(old) = self.spec.get("old") {
            request["oldObject"] = self.edited(object, old);
        }
        self.spec.get("request").into_iter().fold(request, merged)
    }

    pub fn cluster(&self) -> RecordedCluster {
        let objects = self.spec.get("cluster").map(|objects| {
            Objects(items(objects).iter().map(|object| merged(json!({"apiVersion": "v1"}), object)).collect())
        });
        RecordedCluster { objects, exchanges: Mutex::default() }
    }

    pub fn review(&self, policy: &Policy, request: &Value) -> Result<(Review, Arc<RecordedCluster>)> {
        let cluster = Arc::new(self.cluster());
        let lookups = Lookups::new(cluster.clone(), Grant::namespaces_and_pods());
        Ok((policy.review(request, &self.settings(), &lookups)?, cluster))
    }

    pub fn check(&self, policy: &Policy) -> Result<()> {
        match (policy.settings_problems(&self.settings())?, self.is_invalid()) {
            (Some(problems), true) => return self.expect_words("invalid", &problems),
            (Some(problems), false) => bail!("the settings were refused: {problems}"),
            (None, true) => bail!("the settings were accepted"),
            (None, false) => {}
        }
        let request = self.request();
        let (review, cluster) = self.review(policy, &request)?;
        let queries = cluster.exchanges.lock().unwrap();
        ensure!(self.spec.get("lookups").is_none_or(|count| *count == queries.len()), "{} look-ups", queries.len());
        ensure!(
            queries.iter().all(|(query, _)| !format!("{query:?}").contains("node-1")),
            "a query names the node, which leaks a watch"
        );
        self.expect_words("warns", &review.warnings.join(" "))?;
        let is_expected =
            |warning: &&String| items(&self.spec["warns"]).iter().any(|word| warning.contains(word.as_str().unwrap()));
        let unexpected = review.warnings.iter().find(|warning| !is_expected(warning));
        ensure!(unexpected.is_none(), "warned: {unexpected:?}");
        match (&review.rejection, self.spec.get("rejected")) {
            (Some(_), Some(_)) if review.code != Some(403) => bail!("rejected with code {:?}", review.code),
            (Some(reason), Some(_)) => self.expect_words("rejected", reason),
            (Some(reason), None) => bail!("rejected: {reason}"),
            (None, Some(_)) => bail!("accepted"),
            (None, None) => self.check_result(policy, request, &review),
        }
    }

    fn check_result(&self, policy: &Policy, mut request: Value, review: &Review) -> Result<()> {
        let (result, want) = match (&review.mutated_object, self.spec.get("want")) {
            (None, None) => return Ok(()),
            (Some(_), None) => bail!("changed: {}", review.patch),
            (None, Some(_)) => bail!("unchanged"),
            (Some(result), Some(want)) => (result, self.edited(request["object"].clone(), want)),
        };
        let missing = json_patch::diff(&without_empty_fields(result), &without_empty_fields(&want));
        ensure!(missing.is_empty(), "the result still needs {missing}");
        let applied = review.applied().unwrap_or_default();
        ensure!(
            !applied.is_empty() && self.spec.get("applied").is_none_or(|want| want == applied),
            "applied is {applied:?}"
        );
        request["object"] = result.clone();
        let (again, _) = self.review(policy, &request)?;
        ensure!(
            again.mutated_object.is_none() && again.rejection.is_none(),
            "the result, sent again, is changed or rejected"
        );
        Ok(())
    }

    pub fn expect_words(&self, key: &str, text: &str) -> Result<()> {
        let missing = items(&self.spec[key]).iter().find(|word| !text.contains(word.as_str().unwrap()));
        missing.map_or(Ok(()), |word| bail!("{key}: no {word} in {text:?}"))
    }
}

/// Writes out the short form `key[=value][:Effect][/seconds]` of tolerations and taints.
fn expanded(patch: &Value, field: &str) -> Value {
    match patch {
        Value::Object(members) => members.iter().map(|(key, member)| (key.clone(), expanded(member, key))).collect(),
        Value::Array(entries) if field == "tolerations" || field == "taints" => entries
            .iter()
            .map(|entry| entry.as_str().map_or_else(|| entry.clone(), |text| entry_of(text, field)))
            .collect(),
        _ => patch.clone(),
    }
}

fn entry_of(text: &str, field: &str) -> Value {
    let (rest, effect) = text.split_once(':').unwrap_or((text, ""));
    let (effect, seconds) = effect.split_once('/').unwrap_or((effect, ""));
    let (key, value) = rest.split_once('=').unwrap_or((rest, ""));
    let operator = if rest.contains('=') { "Equal" } else { "Exists" };
    let texts = [
        ("key", key),
        ("value", value),
        ("effect", effect),
        ("operator", if field == "taints" { "" } else { operator }),
    ];
    let mut entry: Map<_, _> =
        texts.into_iter().filter(|(_, text)| !text.is_empty()).map(|(key, text)| (key.into(), text.into())).collect();
    entry.extend(seconds.parse::<i64>().ok().map(|seconds| ("tolerationSeconds".into(), seconds.into())));
    entry.into()
}

/// Removes the empty fields that the API server treats as absent.
pub fn without_empty_fields(value: &Value) -> Value {
    let Value::Object(members) = value else { return value.clone() };
    let is_empty = |key: &str, member: &Value| {
        ["taints", "tolerations", "annotations", "labels", "unschedulable"].contains(&key)
            && [json!(null), json!(false), json!([]), json!({})].contains(member)
    };
    members
        .iter()
        .filter(|(key, member)| !is_empty(key, member))
        .map(|(key, member)| (key.clone(), without_empty_fields(member)))
        .collect()
}
