//! Each entry of the settings as a plain sentence, for somebody who reviews the objects.

use policy_core::model::Selector;
use policy_core::settings::{Enforcement, Gate, Mode, NodeMatch, OnConflict, PodMatch, Readiness, Rule};

use crate::engine::Engine;
use crate::installation::Installation;
use crate::options;

impl Installation<'_> {
    /// One sentence for each rule, guard, gate and list of taints, followed by the limits that apply to all of them.
    pub fn summary(&self) -> Vec<String> {
        let (pods, nodes) = (&self.settings.pods, &self.settings.nodes);
        let mut sentences: Vec<_> = pods.rules.iter().chain(&self.settings.gate_rules()).map(of_rule).collect();
        let plugin_replacements = [
            (
                pods.extended_resources,
                "A Pod that asks for an extended resource gets a toleration with that resource's name.",
            ),
            (
                pods.namespace_annotations,
                "A Namespace's annotations give its Pods tolerations, a whitelist and a node selector.",
            ),
        ];
        sentences.extend(plugin_replacements.into_iter().filter(|(is_on, _)| *is_on).map(|(_, text)| text.to_owned()));
        let verb = |action| if action == Enforcement::Deny { "refuses" } else { "warns about" };
        for it in &pods.reserved_taints {
            let (source, verb, except) = (it.source, verb(it.action), except(&it.allow));
            sentences.push(format!("Guard {source} {verb} a toleration of {}{except}.", it.taint));
        }
        for it in &pods.allowed_tolerations {
            let but = with_words(" but ", &it.tolerations, "");
            let (source, verb, whom) = (it.source, verb(it.action), of_pods(&it.matcher));
            sentences.push(format!("Guard {source} {verb} any toleration{but} on {whom}{}.", except(&it.exclude)));
        }
        for it in &nodes.remove_taints {
            let (taints, nodes) = (listed(&it.taints, ", "), of_nodes(&it.matcher));
            sentences.push(format!("Entry {} takes {taints} off {nodes}, as they register.", it.source));
        }
        for it in &nodes.add_taints {
            sentences.push(format!(
                "Entry {} puts {} on {}.",
                it.source,
                listed(&it.taints, ", "),
                of_nodes(&it.matcher)
            ));
        }
        sentences.extend(nodes.gates.iter().map(of_gate));
        if self.engine != Engine::Kyverno && self.node_policies().iter().any(|(it, _)| it.nodes.is_idle()) {
            sentences.push(format!(
                "The policy {}-nodes sees only nodes that a former gate still holds, and releases them.",
                self.name
            ));
        }
        if pods.has_guards() {
            sentences
                .push("If a rule gives a Pod a toleration, the guards allow that toleration on that Pod.".to_owned());
        }
        let unseen = self.unseen_namespaces();
        if !unseen.is_empty() && (self.settings.changes_pods() || pods.has_guards()) {
            sentences.push(format!("These policies ignore the Pods in {}.", unseen.join(", ")));
        }
        if self.options.mode == options::Mode::Monitor {
            sentences.push(
                "In monitor mode, which is turned on here, these policies change nothing and refuse nothing."
                    .to_owned(),
            );
        }
        sentences
    }
}

fn listed(items: impl IntoIterator<Item = impl ToString>, separator: &str) -> String {
    items.into_iter().map(|it| it.to_string()).collect::<Vec<_>>().join(separator)
}

/// Returns an empty string if there are no items.
fn with_words(before: &str, items: &[impl ToString], after: &str) -> String {
    if items.is_empty() {
        String::new()
    } else {
        format!("{before}{}{after}", listed(items.iter().map(ToString::to_string), ", "))
    }
}

fn selecting(before: &str, selector: &Selector<'_>) -> String {
    if selector.is_empty() { String::new() } else { format!("{before}{selector}") }
}

fn joined(parts: impl IntoIterator<Item = String>, separator: &str) -> String {
    listed(parts.into_iter().filter(|part| !part.is_empty()), separator)
}

fn of_rule(rule: &Rule<'_>) -> String {
    let on_conflict = match rule.on_conflict {
        OnConflict::Extend => "",
        OnConflict::Keep => " unless they have that key",
        OnConflict::Replace => " in place of their own",
    };
    let labels: Vec<_> = rule.node_selector.iter().map(|(key, value)| format!("{key}={value}")).collect();
    let alternatives = Vec::from_iter((!rule.require_nodes.is_empty()).then(|| listed(&rule.require_nodes, " or ")));
    let actions = [
        with_words("tolerate ", &rule.tolerations, on_conflict),
        with_words("lose the toleration ", &rule.remove_tolerations, ""),
        with_words("get the node selector ", &labels, ""),
        with_words("require nodes with ", &alternatives, ""),
        selecting("prefer nodes with ", &rule.prefer_nodes),
    ];
    let whom = listed(rule.matches().iter().map(of_pods), ", and ");
    let (source, except) = (rule.source, except(&rule.exclude));
    format!("Rule {source} is for {whom}{except}. They will {}.", joined(actions, ", and "))
}

fn except(matches: &[PodMatch<'_>]) -> String {
    if matches.is_empty() {
        return String::new();
    }
    format!(", except for {}", listed(matches.iter().map(of_pods), " and "))
}

fn of_pods(matcher: &PodMatch<'_>) -> String {
    let PodMatch {
        namespaces,
        namespace_labels,
        workloads,
        labels,
        annotations,
        node_selector,
        requests,
        json_paths,
        index: _,
    } = matcher;
    let parts = [
        with_words("of ", workloads, ""),
        with_words("in ", namespaces, ""),
        selecting("in namespaces labelled ", namespace_labels),
        selecting("with the labels ", labels),
        selecting("with the annotations ", annotations),
        selecting("with the node selector ", node_selector),
        with_words("that ask for ", requests, ""),
        with_words("that have ", json_paths, ""),
    ];
    let description = joined(parts, " ");
    if description.is_empty() { "all Pods".to_owned() } else { format!("the Pods {description}") }
}

fn what_nodes_have(matcher: &NodeMatch<'_>) -> String {
    let NodeMatch { names, labels, annotations, conditions, allocatable, json_paths } = matcher;
    let parts = [
        with_words("the name ", names, ""),
        selecting("the labels ", labels),
        selecting("the annotations ", annotations),
        selecting("the conditions ", conditions),
        with_words("some allocatable ", allocatable, ""),
        with_words("", json_paths, ""),
    ];
    joined(parts, " and ")
}

fn of_nodes(matcher: &NodeMatch<'_>) -> String {
    let description = what_nodes_have(matcher);
    if description.is_empty() { "all nodes".to_owned() } else { format!("the nodes with {description}") }
}

fn of_gate(gate: &Gate<'_>) -> String {
    if gate.retired {
        return format!("Gate {} is retired, and releases the nodes that it holds.", gate.name);
    }
    let awaited = |part: &Readiness<'_>| {
        let pods = part.pods.iter().map(|it| format!("a Ready Pod with {} in {}", it.labels, it.namespace));
        let fresh = part.max_age.map(|age| format!("a heartbeat within {age}"));
        joined([what_nodes_have(&part.node)].into_iter().chain(fresh).chain(pods), " and ")
    };
    let either = joined(gate.ready_when.any_of.iter().map(awaited), ", or ");
    let awaited = joined([awaited(&gate.ready_when.all), either], ", and also ");
    let means = joined([listed(&gate.taints, ", "), if gate.cordon { "a cordon" } else { "" }.to_owned()], " and ");
    let when = if gate.mode == Mode::Startup { "until they have" } else { "whenever they do not have" };
    let limit = gate.timeout.map(|timeout| format!(", or are {timeout} old")).unwrap_or_default();
    format!("Gate {} holds {} by {means} {when} {awaited}{limit}.", gate.name, of_nodes(&gate.matcher))
}
