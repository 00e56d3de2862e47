//! Refuses settings that an engine cannot run exactly as the module does, or that exceed the engine's limits.

use std::collections::{BTreeMap, BTreeSet};

use policy_core::model::{Effect, JsonPath, Operator, marks, quantity};
use policy_core::needs::Reach;
use policy_core::settings::{Enforcement, Mode, Path, PodSettings, Rule};
use policy_core::{Diagnostic, Settings};

use crate::engine::Engine;
use crate::installation::Installation;
use crate::limits::{MAX_GATES, MAX_TOLERATIONS_IN_A_NAMESPACE};
use crate::matching::exact_keys;
use crate::options::{Kyverno, Options, path};
use crate::pods;

/// The API server converts each number in a patch to floating point, so larger numbers lose digits.
const MAX_EXACT_NUMBER: u64 = 1 << 53;
const USE_KUBEWARDEN: &str = "or use the engine kubewarden";
const ADD_CONTROLLER: &str =
    "install the controller by giving --controller-image a value, or use the engine kubewarden";

struct Refusals {
    engine: Engine,
    found: Vec<Diagnostic>,
}

impl Refusals {
    fn add(&mut self, path: Path, cause: &str, help: &str) {
        self.found.push(Diagnostic::error(
            path,
            &format_args!("the engine {} cannot do this, because {cause}", self.engine),
            &help,
        ));
    }

    fn add_inexact(&mut self, path: Path, cause: &str, help: &str) {
        self.add(path, cause, &format!("{help}, {USE_KUBEWARDEN}"));
    }

    fn json_paths(&mut self, at: &Path, paths: &[JsonPath<'_>], is_exact: impl Fn(&JsonPath<'_>) -> bool) {
        for (index, _) in paths.iter().enumerate().filter(|(_, path)| !is_exact(path)) {
            let cause = "CEL supports only a JSONPath that is made of keys and *, \
                         and that cannot select nodeName or a field that the policy changes";
            self.add_inexact(at.clone().key("jsonPath").index(index), cause, "match on labels instead");
        }
    }
}

pub fn of(installation: &Installation<'_>) -> Vec<Diagnostic> {
    let Installation { settings, options, engine, .. } = installation;
    let mut refusals = Refusals { engine: *engine, found: Vec::new() };
    if let Some(other) = settings.nodes.installation.filter(|given| *given != installation.name) {
        let message = format_args!("is {other}, but the installation is named {}", installation.name);
        let help = format_args!("remove the key, which is set for you, or pass --name {other}");
        refusals.found.push(Diagnostic::error(path("nodes.installation"), &message, &help));
    }
    if !settings.pods.check_only.is_empty() {
        let help = "remove the key, which is set for you: guards judge every kind that the value kinds leaves out";
        refusals.found.push(Diagnostic::error(path("pods.checkOnly"), &"is only for a policy that you write", &help));
    }
    let can_clean_up = match engine {
        Engine::Kyverno => options.has_controller(),
        _ => !installation.node_policies().is_empty(),
    };
    if settings.is_idle() && !(can_clean_up && options.clean_up_nodes) {
        let help = "leave cleanUpNodes on and the mode at protect, and on Kyverno keep --controller-image; \
                    or run `kubectl placement release`, and remove the installation";
        refusals.add(path("nodes.gates"), "nothing would be installed that releases the nodes of former gates", help);
    }
    match engine {
        Engine::Kubewarden => for_kubewarden(settings, options, &mut refusals),
        Engine::Native => {
            for_pods(settings, &mut refusals);
            for_nodes(settings, options.has_controller(), &mut refusals);
        }
        Engine::Kyverno => {
            for_pods(settings, &mut refusals);
            for_kyverno(settings, options, &mut refusals);
        }
    }
    refusals.found
}

fn for_kubewarden(settings: &Settings<'_>, options: &Options, refusals: &mut Refusals) {
    if options.image.is_empty() {
        let help = "publish the module with `make push IMAGE=REFERENCE`, then pass --image REFERENCE";
        refusals.found.push(Diagnostic::error(path("image"), &"Kubewarden needs the module's image", &help));
    }
    if options.aks.enabled && options.aks.ca_bundle.is_empty() && settings.changes_pods() {
        let help =
            "`manifests` cannot read Secrets, so set aks.caBundle to ca.crt of the Secret kubewarden-ca, in base64";
        refusals.found.push(Diagnostic::error(
            path("aks.caBundle"),
            &"the webhook for AKS needs Kubewarden's CA certificate",
            &help,
        ));
    }
    if options.timeout_seconds < 2 {
        refusals.add(
            path("timeoutSeconds"),
            "a Kubewarden policy needs a timeout of at least 2 seconds",
            "use 2 to 30",
        );
    }
}

fn for_kyverno(settings: &Settings<'_>, options: &Options, refusals: &mut Refusals) {
    const OTHER_ENGINE: &str = "or use the engine native or kubewarden";
    let Kyverno { hidden_namespaces, hidden_kinds, .. } = &options.kyverno;
    let unhide = format!(
        "change config.resourceFilters and config.webhooks in Kyverno's chart \
         (then give `kubectl placement manifests` the flag --set kyverno.hiddenNamespaces=[]), {OTHER_ENGINE}"
    );
    let of_rules = settings.pods.rules.iter().map(|it| (it.source, &it.matcher));
    for (source, matcher) in of_rules.chain(settings.pods.allowed_tolerations.iter().map(|it| (it.source, &it.matcher)))
    {
        let is_hidden = |names: &BTreeSet<&str>| names.iter().all(|name| hidden_namespaces.iter().any(|it| it == name));
        if let Some(names) = Reach::of([matcher]).names.filter(is_hidden) {
            refusals.add(
                source.path(),
                &format!("Kyverno's filters hide {}", Vec::from_iter(names).join(", ")),
                &unhide,
            );
        }
    }
    if hidden_kinds.iter().any(|kind| kind == "Pod") && (settings.changes_pods() || settings.pods.has_guards()) {
        refusals.add(
            path("pods"),
            "Kyverno's filters hide every Pod",
            &format!("change config.resourceFilters in Kyverno's chart, {OTHER_ENGINE}"),
        );
    }
    for entry in &settings.nodes.remove_taints {
        let cause = "Kyverno does not see a node register, and the controller would remove the taint too late";
        refusals.add(entry.source.path(), cause, &format!("add a rule that tolerates the taint, {OTHER_ENGINE}"));
    }
    let entries = settings.nodes.entries().skip(settings.nodes.remove_taints.len());
    for (source, ..) in entries.filter(|_| !options.has_controller()) {
        refusals.add(
            source.path(),
            "Kyverno's default filters hide Nodes",
            &format!("install the controller by giving --controller-image a value, {OTHER_ENGINE}"),
        );
    }
    for gate in settings.nodes.gates.iter().filter(|gate| gate.mode == Mode::Startup && !gate.retired) {
        if gate.evicts() {
            let cause = "Pods can be scheduled on a new node before the controller adds the taint, \
                 and NoExecute would then evict those Pods";
            refusals.add(gate.source.path().key("taints"), cause, &format!("use NoSchedule, {OTHER_ENGINE}"));
        }
    }
}

fn for_pods(settings: &Settings<'_>, refusals: &mut Refusals) {
    let pods = &settings.pods;
    if pods.namespace_annotations {
        let help = "label the Namespaces and match them with namespaceLabels";
        refusals.add_inexact(path("pods.namespaceAnnotations"), "CEL cannot read the JSON in an annotation", help);
    }
    let hidden = pods::hidden_fields(pods);
    for (at, matcher) in settings.pod_matches() {
        refusals.json_paths(&at, &matcher.json_paths, |path| exact_keys(path, &hidden).is_some());
    }
    for rule in &pods.rules {
        for (index, toleration) in rule.tolerations.iter().enumerate() {
            let at = || rule.source.path().key("tolerations").index(index);
            if matches!(toleration.operator, Operator::Lt | Operator::Gt) && toleration.applies_to(Effect::NoExecute) {
                refusals.add_inexact(
                    at(),
                    "its policies cannot work out the eviction order of a toleration with Lt or Gt",
                    "give the toleration the effect NoSchedule",
                );
            }
            if toleration.seconds.is_some_and(|seconds| seconds.unsigned_abs() >= MAX_EXACT_NUMBER) {
                refusals.add_inexact(
                    at(),
                    "tolerationSeconds is too large for a CEL patch",
                    "remove the duration from the toleration",
                );
            }
        }
    }
    for reserved in pods.reserved_taints.iter().filter(|it| pods.extended_resources && it.action == Enforcement::Deny) {
        if quantity::is_extended(reserved.taint.key) && reserved.taint.effect.is_none_or(|it| it == Effect::NoSchedule)
        {
            let cause = "on an update, a guard in CEL cannot tell whether extendedResources or the user \
                         added the toleration";
            refusals.add_inexact(
                reserved.source.path(),
                cause,
                "replace extendedResources with a rule that has match.requests",
            );
        }
    }
    for_overlapping_templates(pods, refusals);
    let count = most_tolerations_in_a_namespace(&[pods.rules.clone(), settings.gate_rules()].concat());
    if count > MAX_TOLERATIONS_IN_A_NAMESPACE {
        let cause = format!(
            "{count} tolerations can apply in one namespace, and the API server's cost limit allows {MAX_TOLERATIONS_IN_A_NAMESPACE}"
        );
        refusals.add_inexact(path("pods.rules"), &cause, "list the namespaces of each rule in match.namespaces");
    }
}

fn for_overlapping_templates(pods: &PodSettings<'_>, refusals: &mut Refusals) {
    let templates =
        || pods.custom_resources.iter().flat_map(|custom| custom.templates.iter().map(move |it| (custom, it)));
    for (index, (custom, template)) in templates().enumerate() {
        let overlaps = templates().take(index).any(|(other, earlier)| {
            let may_meet = |(a, b): (&Option<&str>, &Option<&str>)| a.is_none() || b.is_none() || a == b;
            (other.group, other.kind) == (custom.group, custom.kind)
                && earlier.keys.iter().zip(&template.keys).all(may_meet)
        });
        if overlaps {
            let cause = "two paths can select the same template, or a template inside another template";
            refusals.add_inexact(custom.source.path().key("templates"), cause, "remove one of the two paths");
        }
    }
}

fn most_tolerations_in_a_namespace(rules: &[Rule<'_>]) -> usize {
    let (mut anywhere, mut by_name) = (0, BTreeMap::new());
    for rule in rules {
        match Reach::of([&rule.matcher]).names {
            Some(names) => {
                names.into_iter().for_each(|name| *by_name.entry(name).or_default() += rule.tolerations.len())
            }
            None => anywhere += rule.tolerations.len(),
        }
    }
    anywhere + by_name.into_values().max().unwrap_or(0)
}

fn for_nodes(settings: &Settings<'_>, has_controller: bool, refusals: &mut Refusals) {
    let hidden = settings.nodes.written_fields();
    for (at, matcher) in settings.node_matches() {
        let is_exact = |path: &JsonPath<'_>| matches!(exact_keys(path, &hidden).as_deref(), Some([Some(_), ..]));
        refusals.json_paths(&at, &matcher.json_paths, is_exact);
    }
    let count = settings.nodes.gates.len();
    if count > MAX_GATES {
        let cause = format!("there are {count} gates, and the API server's cost limit allows {MAX_GATES}");
        refusals.add_inexact(path("nodes.gates"), &cause, "split the gates into installations with --name");
    }
    for gate in &settings.nodes.gates {
        if gate.taints.iter().any(|taint| marks::LEAVING_TAINTS.contains(&taint.key)) {
            refusals.add_inexact(
                gate.source.path().key("taints"),
                "autoscalers use this taint key to mark a node that they are removing",
                "use another taint key",
            );
        }
        if has_controller || gate.retired {
            continue;
        }
        if gate.timeout.is_some() {
            refusals.add(gate.source.path().key("timeout"), "CEL cannot read the current time", ADD_CONTROLLER);
        }
        for (at, part) in gate.readiness() {
            if !part.pods.is_empty() {
                refusals.add(at.clone().key("pods"), "CEL cannot look up Pods", ADD_CONTROLLER);
            }
            if part.max_age.is_some() {
                refusals.add(at.key("maxAge"), "CEL cannot read the current time", ADD_CONTROLLER);
            }
        }
    }
}
