//! The analysis, on small clusters that are written out here.

mod combined_admission;
mod differences;
mod filters;
mod identity;
mod leftovers;
mod situations;
mod warnings;

use policy_analysis::{Forecast, Installer, Layer, Progress, forecast};
use policy_cluster::{Object, Origin, Snapshot};
use policy_core::{Arena, Json, Settings};
use serde_json::{Value, json};

struct Silent;

impl Progress for Silent {
    fn start(&self, _: &str, _: usize) {}
    fn advance(&self) {}
    fn finish(&self) {}
}

fn yaml(text: &str) -> Value {
    kube_yaml::from_str(text).unwrap()
}

/// The settings live as long as the test.
fn layer(installation: &'static str, settings: &str) -> Layer<'static> {
    let arena: &Arena = Box::leak(Box::default());
    let settings = Settings::read(Json::from_value(&yaml(settings), arena).unwrap()).unwrap();
    Layer { installation, settings: Box::leak(Box::new(settings)), unseen_namespaces: Vec::new() }
}

/// The installation `own`, with one rule that has these keys.
fn rule(keys: &str) -> Layer<'static> {
    layer("own", &format!("pods: {{rules: {{{keys}}}}}"))
}

/// `kind` is such as `apps/v1 Deployment`. The object is stored, in the namespace `shop`.
fn object(kind: &str, name: &str, spec: Value) -> Value {
    let (api_version, kind) = kind.split_once(' ').unwrap();
    json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "uid": name}, "spec": spec})
}

fn workload(kind: &str, name: &str, pod_spec: &str) -> Value {
    object(kind, name, json!({"template": {"spec": yaml(pod_spec)}}))
}

/// A Pod of the controller `owner`, which is of that kind.
fn pod(name: &str, (kind, owner): (&str, &str), spec: &str) -> Value {
    let (api_version, kind) = kind.split_once(' ').unwrap();
    let mut pod = object("v1 Pod", name, yaml(spec));
    pod["metadata"]["ownerReferences"] =
        json!([{"apiVersion": api_version, "kind": kind, "name": owner, "controller": true}]);
    pod["metadata"]["labels"] = json!({"pod-template-hash": "1"});
    pod
}

fn node(name: &str, spec: &str) -> Value {
    let mut node = object("v1 Node", name, yaml(spec));
    node["metadata"]["labels"] = json!({"pool": name});
    node
}

fn objects(values: &[Value]) -> Vec<Object> {
    let read = |value: &Value| {
        let kind = (value["apiVersion"].as_str().unwrap(), value["kind"].as_str().unwrap());
        Object::from_value(value, kind, "shop", Origin { source: "test".into(), line: 0, item: 0 }).unwrap()
    };
    values.iter().map(read).collect()
}

/// With the nodes `plain` and `spot`, of which the second has the taint `spot`.
fn cluster(values: &[Value]) -> Snapshot {
    let nodes = [node("plain", "{}"), node("spot", "taints: [{key: spot, effect: NoSchedule}]")];
    Snapshot::new(objects(&[&nodes, values].concat()))
}

/// Objects on one line each, as `apiVersion Kind name: members`. A Node has 2 CPUs and its name as its `host`.
fn snapshot_of(lines: &str) -> Snapshot {
    let read = |line: &str| {
        let (head, members) = line.split_once(':').unwrap();
        let (kind, name) = head.trim().rsplit_once(' ').unwrap();
        let mut value = object(kind, name, json!({}));
        if kind == "v1 Node" {
            value["metadata"]["labels"] = json!({"host": name});
            value["status"] = json!({"allocatable": {"cpu": 2, "pods": 9}});
        }
        let members = members.replace("REQUIRED", "requiredDuringSchedulingIgnoredDuringExecution");
        json_patch::merge(&mut value, &yaml(&format!("{{{members}}}")));
        value
    };
    Snapshot::new(objects(&Vec::from_iter(lines.lines().filter(|line| !line.trim().is_empty()).map(read))))
}

fn change(snapshot: &Snapshot, others: &[Layer<'_>], old: Option<&Layer<'_>>, new: Option<&Layer<'_>>) -> Forecast {
    forecast(snapshot, others, old, new, &Installer::default(), &Silent).unwrap()
}

/// Each difference, as `Kind/name +gained -lost`.
fn differences(forecast: &Forecast) -> Vec<String> {
    let line = |it: &policy_analysis::Difference| {
        let nodes = it
            .gains
            .iter()
            .map(|node| format!(" +{}", node.name))
            .chain(it.loses.iter().map(|it| format!(" -{}", it.name)));
        let rest = if it.rejected.is_some() { " rejected".to_owned() } else { nodes.collect() };
        format!("{}/{}{rest}", it.identity.kind, it.identity.name)
    };
    forecast.differences.iter().map(line).collect()
}

const SPOT: &str = "tolerations: 'spot:NoSchedule'";
const TOLERATES: &str = "tolerations: [{key: spot, operator: Exists, effect: NoSchedule}]";
const DEPLOYMENT: &str = "apps/v1 Deployment";
const DAEMON_SET: &str = "apps/v1 DaemonSet";
const OF_OPERATOR: (&str, &str) = ("example.com/v1 Database", "db");

/// A required node affinity with these terms, each of which is a list of expressions.
fn requiring(terms: &[&str]) -> String {
    let terms: Vec<_> = terms.iter().map(|expressions| format!("{{matchExpressions: [{expressions}]}}")).collect();
    let required = format!("{{nodeSelectorTerms: [{}]}}", terms.join(", "));
    format!("affinity: {{nodeAffinity: {{requiredDuringSchedulingIgnoredDuringExecution: {required}}}}}")
}
