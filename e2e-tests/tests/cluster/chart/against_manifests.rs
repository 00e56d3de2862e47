//! Compares the chart with `manifests --engine kubewarden`, on whole objects.
//!
//! [`INTENDED`] lists every difference that is on purpose. Any other difference fails the test. So does an entry of the
//! list that no longer applies to any object.

use std::collections::{BTreeMap, BTreeSet};

use e2e_tests::cluster::controller::with_controller;
use e2e_tests::cluster::{chart, engines};
use e2e_tests::mistakes::valid_settings;
use e2e_tests::{files, items, merged, read, yaml};
use policy_core::model::marks;
use policy_core::settings::{Gate, Mode, NodeMatch, NodeSettings};
use policy_core::{Arena, Json, Settings};
use policy_engines::{Engine, record};
use rayon::prelude::*;
use serde_json::{Value, json};

/// The two versions of one object. A version is `null` if that side does not have the object.
#[derive(Clone, Default, PartialEq)]
struct Pair {
    chart: Value,
    manifests: Value,
}

impl Pair {
    /// Whether `manifests` has this object, with this kind and a name that ends with `suffix`.
    fn is(&self, kind: &str, suffix: &str) -> bool {
        self.manifests["kind"] == kind && self.manifests["metadata"]["name"] == format!("placement-{suffix}")
    }

    fn is_for_nodes(&self) -> bool {
        ["nodes", "monitor", "untaint"].iter().any(|suffix| self.is(POLICY, suffix))
    }
}

struct Input<'i> {
    values: &'i Value,
    settings: &'i Settings<'i>,
}

/// Edits a pair so that one intended difference is gone. It never copies from one side to the other.
type Cancel = fn(&mut Pair, &Input<'_>);

const POLICY: &str = "ClusterAdmissionPolicy";

const INTENDED: [(&str, Cancel); 11] = [
    // Bookkeeping. These differences do not change which requests reach the module.
    ("only the chart has a hook that checks the settings", |pair, _| {
        let metadata = &pair.chart["metadata"];
        if metadata["name"] == "placement-check" && metadata["annotations"]["helm.sh/hook"].is_string() {
            pair.chart = Value::Null;
        }
    }),
    ("only the chart has a hook that stops an uninstall while nodes are held", |pair, Input { settings, .. }| {
        if pair.chart["metadata"]["annotations"]["helm.sh/hook"] == "pre-delete" && !settings.nodes.gates.is_empty() {
            pair.chart = Value::Null;
        }
    }),
    ("the chart's labels name Helm and the chart's version", |pair, _| {
        remove_keys(&mut pair.chart, "/metadata/labels", &[record::MANAGER_LABEL, "app.kubernetes.io/version"]);
    }),
    ("the labels of manifests name the plugin and the engine", |pair, _| {
        remove_keys(&mut pair.manifests, "/metadata/labels", &[record::MANAGER_LABEL, record::ENGINE_LABEL]);
    }),
    ("the chart records its other values on the policies", |pair, _| {
        if pair.chart["kind"] == POLICY {
            remove_keys(&mut pair.chart, "/metadata/annotations", &[record::VALUES]);
        }
    }),
    ("manifests records the installation on every object", |pair, _| {
        let keys = [record::NAME, record::REVISION, record::VALUES, record::CHECKSUM];
        remove_keys(&mut pair.manifests, "/metadata/annotations", &keys);
    }),
    ("the chart restarts the controller by a checksum, and manifests by the revision", |pair, _| {
        remove_keys(&mut pair.chart, "/spec/template/metadata/annotations", &["checksum/settings"]);
        remove_keys(&mut pair.manifests, "/spec/template/metadata/annotations", &[record::REVISION]);
    }),
    ("with guards alone, only manifests tells the controller to skip kube-system", cancel_controller_exclusion),
    // Filters. Helm's templates cannot compile a match, so the chart's filters read much less of the settings.
    ("only manifests skips the probes of other revisions", cancel_probe_condition),
    ("the chart's match condition for Pods is the same for all settings", cancel_pod_condition),
    ("the chart's match condition for Nodes skips only status updates", cancel_node_condition),
];

/// The controller only adds tolerations to Pods. With guards alone it watches no Pods, so the entry has no effect.
fn cancel_controller_exclusion(pair: &mut Pair, Input { values, settings }: &Input<'_>) {
    let is_excluded_by_user = items(&values["excludeNamespaces"]).contains(&json!("kube-system"));
    if pair.is("ConfigMap", "controller") && !settings.changes_pods() && !is_excluded_by_user {
        remove_items(&mut pair.manifests["data"]["values.json"], "excludeNamespaces", |name| name == "kube-system");
    }
}

/// A Helm release has no revision for a probe to name.
fn cancel_probe_condition(pair: &mut Pair, _: &Input<'_>) {
    for webhook in webhooks(&mut pair.manifests) {
        remove_items(webhook, "matchConditions", |condition| condition["name"] == "is-no-probe-for-another-revision");
    }
}

/// The chart sends every request that `manifests` sends, and more. The chart skips only:
///
/// - mirror Pods;
/// - updates of a scheduled or terminating Pod that keep its tolerations, node selector and affinity;
/// - updates of a Job, or of a workload in the group `apps`, that keep its template.
///
/// `manifests` skips these too. It also skips each request that no rule or guard can match, a ReplicaSet or
/// ReplicationController that has an owner, and the updates of other built-in kinds that keep the template.
fn cancel_pod_condition(pair: &mut Pair, _: &Input<'_>) {
    const NAME: &str = "may-be-changed-or-refused";
    const EXPRESSION: &str = "request.kind.group == '' && request.kind.kind == 'Pod'
        ? !(has(object.metadata.annotations) && 'kubernetes.io/config.mirror' in object.metadata.annotations)
          && (request.operation == 'CREATE' || !(has(object.spec.nodeName) || has(object.metadata.deletionTimestamp))
              || ['tolerations', 'nodeSelector', 'affinity'].exists(k, k in object.spec
                  ? !(k in oldObject.spec) || object.spec[k] != oldObject.spec[k] : k in oldObject.spec))
        : request.operation == 'CREATE'
          || !(request.kind.group == 'apps' || request.kind.kind == 'Job' && request.kind.group == 'batch')
          || object.spec.template != oldObject.spec.template";
    // `manifests` also skips the templates that no guard can refuse.
    const FOR_WORKLOADS: &str = "(request.operation == 'CREATE' || (request.kind.kind == 'CronJob'
          ? object.spec.jobTemplate.spec.template.spec.?tolerations != oldObject.spec.jobTemplate.spec.template.spec.?tolerations
          : object.spec.template.spec.?tolerations != oldObject.spec.template.spec.?tolerations))
        && !(request.kind.kind in ['ReplicaSet', 'ReplicationController', 'Job']
          && object.metadata.?ownerReferences.orValue([]).exists(o, o.?controller.orValue(false)))
        && object.metadata.?labels[?'app.kubernetes.io/name'].orValue('') != 'taints-and-tolerations-policy'";
    if !pair.is_for_nodes() {
        let expression = on_one_line(if pair.is(POLICY, "workloads") { FOR_WORKLOADS } else { EXPRESSION });
        for webhook in webhooks(&mut pair.manifests) {
            replace_compiled_condition(webhook, Some(json!({"name": NAME, "expression": expression})));
        }
    }
}

/// Neither filter contains the other. `manifests` sends a request if the Node's state may need a change.
///
/// The chart sends every request for the Node itself. It sends a status update if the Node has marks, or if the update
/// changes a part of the status that a continuous gate or an entry of `addTaints` reads. The policy that only cleans up
/// needs no condition beside its `objectSelector`.
fn cancel_node_condition(pair: &mut Pair, Input { settings, .. }: &Input<'_>) {
    if pair.is_for_nodes() && pair.manifests["spec"]["objectSelector"].is_null() {
        let condition = chart_node_expression(&settings.nodes)
            .map(|expression| json!({"name": "not-a-routine-heartbeat", "expression": expression}));
        replace_compiled_condition(&mut pair.manifests["spec"], condition);
    } else if pair.is_for_nodes() {
        replace_compiled_condition(&mut pair.manifests["spec"], None);
    }
}

#[derive(PartialEq)]
enum StatusPart {
    Conditions,
    Allocatable,
    /// `maxAge` reads the time of the last heartbeat.
    Heartbeats,
    /// A JSONPath outside `metadata` and `spec` can read any part.
    Anything,
}

fn read_by_match(matcher: &NodeMatch<'_>) -> Vec<StatusPart> {
    let is_outside_status = |path: String| {
        let first_key = path.split(['$', '.', '[', ']', '\'', '"']).find(|key| !key.is_empty());
        !path.starts_with("$..") && matches!(first_key, Some("metadata" | "spec"))
    };
    let parts = [
        (!matcher.conditions.is_empty(), StatusPart::Conditions),
        (!matcher.allocatable.is_empty(), StatusPart::Allocatable),
        (!matcher.json_paths.iter().map(ToString::to_string).all(is_outside_status), StatusPart::Anything),
    ];
    parts.into_iter().filter_map(|(is_read, part)| is_read.then_some(part)).collect()
}

fn read_by_gate(gate: &Gate<'_>) -> Vec<StatusPart> {
    if gate.retired {
        return Vec::new();
    }
    let mut parts = read_by_match(&gate.matcher);
    for (_, readiness) in gate.readiness() {
        parts.extend(read_by_match(&readiness.node));
        parts.extend(readiness.max_age.map(|_| StatusPart::Heartbeats));
    }
    parts
}

/// The parts of the status whose change can matter on a Node that is not held.
fn watched_parts(nodes: &NodeSettings<'_>) -> Vec<StatusPart> {
    let of_gates = nodes.gates.iter().filter(|gate| gate.mode == Mode::Continuous).flat_map(read_by_gate);
    of_gates.chain(nodes.add_taints.iter().flat_map(|entry| read_by_match(&entry.matcher))).collect()
}

/// Returns `None` if the chart needs no condition: it sends no status update, or all of them.
fn chart_node_expression(nodes: &NodeSettings<'_>) -> Option<String> {
    let watched = watched_parts(nodes);
    let sends_status = nodes.wake && !(nodes.gates.is_empty() && nodes.add_taints.is_empty());
    if !sends_status || watched.contains(&StatusPart::Heartbeats) {
        return None;
    }
    let changes = |value: &str| format!("{value} != {}", value.replace("object.", "oldObject."));
    let conditions = "(has(object.status.conditions) ? object.status.conditions : [])";
    let mut alternatives = vec![
        "!has(request.subResource) || request.subResource != 'status'".to_owned(),
        "(has(object.metadata.labels) && ('taints-and-tolerations/waiting' in object.metadata.labels".to_owned(),
        format!("'{}' in object.metadata.labels))", marks::held_by("placement")),
    ];
    if nodes.gates.iter().any(|gate| gate.mode == Mode::Continuous && !gate.retired) {
        let annotations = "object.metadata.annotations";
        alternatives.push(format!("(has({annotations}) && '{}' in {annotations})", marks::RELEASED_BY));
    }
    let mut keys = Vec::new();
    for taint in nodes.gates.iter().flat_map(|gate| &gate.taints) {
        if !keys.contains(&taint.key) {
            keys.push(taint.key);
        }
    }
    if !keys.is_empty() {
        alternatives
            .push(format!("(has(object.spec.taints) && object.spec.taints.exists(t, t.key in {}))", json!(keys)));
    }
    if watched.contains(&StatusPart::Conditions) {
        alternatives.push(changes(&format!("{conditions}.map(c, [c.type, c.status])")));
    }
    if watched.contains(&StatusPart::Allocatable) {
        alternatives.push(changes("(has(object.status.allocatable) ? object.status.allocatable : {})"));
    }
    if watched.contains(&StatusPart::Anything) {
        let all_but_times = "[c.type, c.status, has(c.reason) ? c.reason : '', has(c.message) ? c.message : '']";
        let other_field = "!(k in oldObject.status) || (k != 'conditions' && object.status[k] != oldObject.status[k])";
        alternatives.extend([
            changes("size(object.status)"),
            format!("object.status.exists(k, {other_field})"),
            changes(&format!("{conditions}.map(c, {all_but_times})")),
        ]);
    }
    Some(alternatives.join(" || "))
}

/// Puts the condition that the chart must have in place of the condition that `manifests` compiles from the settings.
fn replace_compiled_condition(webhook: &mut Value, of_chart: Option<Value>) {
    remove_items(webhook, "matchConditions", |condition| condition["name"] == "may-be-changed-or-refused");
    if let Some(condition) = of_chart {
        webhook["matchConditions"] = [items(&webhook["matchConditions"]), &[condition]].concat().into();
    }
}

/// The parts of an object that have `rules`, `namespaceSelector` and `matchConditions`.
fn webhooks(object: &mut Value) -> Vec<&mut Value> {
    if object["kind"] == POLICY { vec![&mut object["spec"]] } else { items_mut(object, "/webhooks").collect() }
}

fn items_mut<'v>(value: &'v mut Value, pointer: &str) -> impl Iterator<Item = &'v mut Value> + use<'v> {
    value.pointer_mut(pointer).and_then(Value::as_array_mut).into_iter().flatten()
}

/// Removes keys from the map at `pointer`, and then the map if it is empty.
fn remove_keys(object: &mut Value, pointer: &str, keys: &[&str]) {
    let Some(map) = object.pointer_mut(pointer).and_then(Value::as_object_mut) else { return };
    map.retain(|key, _| !keys.contains(&key.as_str()));
    if map.is_empty() {
        let (parent, name) = pointer.rsplit_once('/').unwrap();
        object.pointer_mut(parent).unwrap().as_object_mut().unwrap().remove(name);
    }
}

/// Removes items from the list `parent[key]`, and then the list if it is empty.
fn remove_items(parent: &mut Value, key: &str, is_removed: impl Fn(&Value) -> bool) {
    let Some(list) = parent.get_mut(key).and_then(Value::as_array_mut) else { return };
    list.retain(|item| !is_removed(item));
    if list.is_empty() {
        parent.as_object_mut().unwrap().remove(key);
    }
}

/// Sorts the list `parent[key]` and removes duplicates.
fn sort(parent: &mut Value, key: &str) {
    if let Some(list) = parent.get_mut(key).and_then(Value::as_array_mut) {
        list.iter_mut().for_each(Value::sort_all_objects);
        list.sort_by_key(Value::to_string);
        list.dedup();
    }
}

fn on_one_line(text: &str) -> String {
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}

fn with_settings<T>(values: &Value, read: impl FnOnce(&Settings<'_>) -> T) -> T {
    let (arena, settings) = (Arena::new(), json!({"pods": values["pods"], "nodes": values["nodes"]}));
    read(&Settings::read(Json::from_value(&settings, &arena).unwrap()).unwrap())
}

/// Removes the differences that have no meaning: the order of sets, white space in CEL, and how settings are spelled.
fn normalized(mut object: Value) -> Value {
    if let Some(settings) = object.pointer_mut("/spec/settings") {
        *settings = with_settings(settings, |settings| settings.to_value());
    }
    if let Some(file) = object.pointer_mut("/data/values.json") {
        let mut values: Value = serde_json::from_str(file.as_str().unwrap()).unwrap();
        let settings = with_settings(&values, |settings| settings.to_value());
        values = merged(merged(values, &json!({"pods": null, "nodes": null})), &settings);
        sort(&mut values, "excludeNamespaces");
        *file = values;
    }
    for pointer in ["/spec/template/spec", "/spec/jobTemplate/spec/template/spec"] {
        if let Some(pod) = object.pointer_mut(pointer) {
            sort(pod, "tolerations");
        }
    }
    for webhook in webhooks(&mut object) {
        sort(webhook, "rules");
        items_mut(webhook, "/namespaceSelector/matchExpressions").for_each(|expression| sort(expression, "values"));
        for condition in items_mut(webhook, "/matchConditions") {
            condition["expression"] = on_one_line(condition["expression"].as_str().unwrap()).into();
        }
    }
    object
}

fn pairs(values: &Value) -> BTreeMap<String, Pair> {
    let name = |object: &Value| format!("{} {}", object["kind"], object["metadata"]["name"]);
    let mut pairs = BTreeMap::<String, Pair>::new();
    for object in chart::try_render(values).unwrap_or_else(|error| panic!("{values}: {error}")) {
        let pair = pairs.entry(name(&object)).or_default();
        pair.chart = normalized(object);
    }
    let objects = match engines::compile(Engine::Kubewarden, "placement", values) {
        // `manifests` refuses to print nothing. A release may be empty, so the chart must then render nothing.
        Err(refusal) if refusal.contains("nothing would be installed") => Vec::new(),
        compiled => compiled.unwrap(),
    };
    for object in objects {
        let pair = pairs.entry(name(&object)).or_default();
        pair.manifests = normalized(object);
    }
    pairs
}

const NAMESPACES_IN_EVERY_FORM: [&str; 8] = [
    "pods: {rules: [{match: {namespaces: ' b, a,'}, tolerations: a}, {match: {namespaces: [1000000, a, 0]}, tolerations: a}]}",
    "pods: {rules: [{match: {namespaces: a}, tolerations: a}, {match: {namespaces: 'b:c'}, tolerations: a}]}",
    "pods: {allowedTolerations: {match: {namespaces: a}, exclude: {namespaces: b}, tolerations: []}}",
    "pods: {allowedTolerations: {match: {namespaces: a}, tolerations: []}, customResources: {group: a.io, kind: B, templates: $.a}}",
    "pods: {allowedTolerations: {match: {namespaceLabels: 'a, ! b, c == d,e != f, g=, h NOTIN (j, i), k in(l,)'}, tolerations: []}}",
    "pods: {rules: [{match: {namespaceLabels: 'a=1, b, c'}, tolerations: a}, {tolerations: a, match: {namespaceLabels:
        {matchLabels: {a: 1}, matchExpressions: [{key: ' b', operator: exists}, {key: c, operator: NotIn, values: false}]}}}]}",
    "pods: {rules: {match: {namespaceLabels: {b: true, a: ''}}, tolerations: a}}",
    "nodes: {gates: [{name: a, taints: 'a:NoSchedule', readyWhen: {anyOf: {pods: {namespace: a, labels: a}}}},
        {name: b, taints: 'b:NoSchedule', readyWhen: {pods: {namespace: b, labels: a}}, toleratedBy: {namespaces: c}},
        {name: d, cordon: true, readyWhen: {pods: {namespace: d, labels: a}}}]}",
];

/// Every preset with each set of options, and the settings of every valid case with one set of options.
fn all_values() -> Vec<Value> {
    let options = [
        json!({}),
        with_controller(&yaml("cleanUpNodes: false")),
        with_controller(&yaml("controller: {maxHeld: 20%, priorityClassName: high, replicas: 3}")),
        yaml("{aks: {enabled: true, caBundle: Cg==, namespaces: [calico, shop]}, excludeNamespaces: [shop, games]}"),
        with_controller(&yaml(
            "{mode: monitor, kinds: [Job, CronJob, Deployment, ReplicationController, PodTemplate]}",
        )),
        yaml(
            "{podFailurePolicy: Fail, aks: {enabled: true, caBundle: Cg==}, kubewarden: {namespace: a, policyServer: b}}",
        ),
        with_controller(&yaml(
            "{excludeNamespaces: [kube-system], timeoutSeconds: 5, aks: {enabled: true, caBundle: Cg==}}",
        )),
    ];
    let combine = |(settings, options): (&Value, &Value)| {
        let mut values = merged(options.clone(), &json!({"pods": settings["pods"], "nodes": settings["nodes"]}));
        remove_keys(&mut values, "/nodes", &["installation"]);
        values
    };
    let retired = yaml("nodes: {gates: {name: a, readyWhen: {labels: a}, cordon: true, retired: true}}");
    let presets = files("policy-settings", "yaml").into_iter().map(|file| yaml(&read(file)));
    let presets: Vec<_> = presets.chain([json!({}), retired]).collect();
    let of_cases = [valid_settings(), NAMESPACES_IN_EVERY_FORM.map(yaml).into()].concat();
    let of_presets = presets.iter().flat_map(|preset| options.iter().map(move |options| (preset, options)));
    of_presets.chain(of_cases.iter().zip(options.iter().cycle())).map(combine).collect()
}

/// This also shows that Helm accepts the schema's patterns. Helm uses Go's regular expressions, and no other test does.
#[test]
fn the_chart_differs_from_manifests_only_as_intended() {
    let mut unused: BTreeSet<_> = INTENDED.iter().map(|(description, _)| *description).collect();
    let mut faults = Vec::new();
    let rendered: Vec<_> = all_values().into_par_iter().map(|values| (pairs(&values), values)).collect();
    for (pairs, values) in rendered {
        for (name, mut pair) in pairs {
            with_settings(&values, |settings| {
                for (description, cancel) in INTENDED {
                    let before = pair.clone();
                    cancel(&mut pair, &Input { values: &values, settings });
                    if before.chart != before.manifests && pair != before {
                        unused.remove(description);
                    }
                }
            });
            if pair.chart != pair.manifests {
                let patch = json_patch::diff(&pair.chart, &pair.manifests);
                faults.push(format!("{name} of the chart needs {patch}\n    with {values}"));
            }
        }
    }
    assert!(
        faults.is_empty(),
        "{} unintended differences:\n{}",
        faults.len(),
        faults[..faults.len().min(20)].join("\n")
    );
    assert!(unused.is_empty(), "these differences no longer exist, so remove them from INTENDED: {unused:#?}");
}
