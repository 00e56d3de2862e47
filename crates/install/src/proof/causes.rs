//! Why an installation may not act.

use anyhow::Result;
use policy_core::model::marks;
use policy_engines::{Engine, PATH_PREFIXES};
use serde_json::Value;

use super::{Proof, Verdict};
use crate::Target;
use crate::cluster::snapshot::{DISRUPTION_BUDGETS, NODES};
use crate::cluster::{Api, describe, is_same_object, items, text};
use crate::facts::kubewarden_ca;
use crate::installed::Installed;
use crate::installed::kinds::{KUBEWARDEN_POLICIES, WEBHOOKS};

const REINSTALL: &str = "install it again, with kubectl placement apply or with the tool that manages it";

/// What is plainly broken among the objects that should be there.
pub fn in_objects(api: &Api, target: &Target, installed: &Installed, expected: &[Value]) -> Result<Vec<String>> {
    let (mut causes, mut stored) = (Vec::new(), Vec::new());
    let has_unread_namespace = installed.unread.iter().any(|it| it.starts_with("Namespace "));
    for object in expected {
        let (name, is_namespaced) = (describe(object), !object["metadata"]["namespace"].is_null());
        match installed.objects.iter().find(|it| is_same_object(it, object)) {
            Some(found) => stored.push(found.clone()),
            None if installed.unread.contains(&name) || (is_namespaced && has_unread_namespace) => {}
            // The first release made none, and the controller runs without it.
            None if object["kind"] == DISRUPTION_BUDGETS.1 => {}
            None if object["kind"] == "Namespace" => causes.push(format!(
                "{name} is missing, or this installation did not make it: delete it if it is there, and {REINSTALL}"
            )),
            None if text(&object["kind"]).ends_with("Binding") => {
                causes.push(format!("the binding {name} is missing: {REINSTALL}"));
            }
            None => causes.push(format!("{name} is missing: {REINSTALL}")),
        }
    }
    if target.engine == Engine::Kubewarden {
        let configurations = api.list(WEBHOOKS, "", "")?;
        let webhooks: Vec<_> = configurations
            .iter()
            .flat_map(|it| items(&it["webhooks"]).iter().map(move |webhook| (it, webhook)))
            .collect();
        let ca = kubewarden_ca(api, &target.options);
        for policy in stored.iter().filter(|object| object["kind"] == KUBEWARDEN_POLICIES.1) {
            causes.extend(of_policy(policy, &webhooks, ca.as_deref()));
        }
        for configuration in stored.iter().filter(|object| object["kind"] == WEBHOOKS.1) {
            causes.extend(of_aks_webhooks(configuration, &stored, &webhooks, ca.as_deref()));
        }
    }
    Ok(causes)
}

/// Each webhook of the cluster, after its configuration.
type Webhooks<'w> = [(&'w Value, &'w Value)];

/// The webhook that Kubewarden's controller made for a policy, and the policy's name in the policy server.
fn own_webhook<'w>(policy: &Value, webhooks: &Webhooks<'w>) -> Option<(&'w Value, &'w Value, String)> {
    let ids = PATH_PREFIXES.map(|prefix| format!("{prefix}{}", text(&policy["metadata"]["name"])));
    webhooks.iter().find_map(|&(configuration, webhook)| {
        let id = ids.iter().find(|id| webhook["name"] == format!("{id}.kubewarden.admission"))?;
        Some((configuration, webhook, id.clone()))
    })
}

fn path_of(webhook: &Value) -> &str {
    let client = &webhook["clientConfig"];
    let in_url = || text(&client["url"]).match_indices('/').nth(2).map(|(at, _)| &text(&client["url"])[at..]);
    client["service"]["path"].as_str().or_else(in_url).unwrap_or_default()
}

/// A bundle has two certificates while Kubewarden rotates its CA.
fn trusts(webhook: &Value, ca: &str) -> bool {
    let decoded =
        |text: &str| serde_json::from_value::<k8s_openapi::ByteString>(text.into()).map(|it| it.0).unwrap_or_default();
    let [bundle, ca] =
        [text(&webhook["clientConfig"]["caBundle"]), ca].map(|it| String::from_utf8_lossy(&decoded(it)).into_owned());
    bundle.contains(ca.trim())
}

fn of_policy(policy: &Value, webhooks: &Webhooks<'_>, ca: Option<&str>) -> Option<String> {
    let Some((configuration, webhook, id)) = own_webhook(policy, webhooks) else {
        let state = policy["status"]["policyStatus"].as_str().unwrap_or("not yet seen");
        return Some(format!(
            "Kubewarden has made no webhook for {}, which is {state}: see the logs of its controller",
            describe(policy)
        ));
    };
    let (configuration, way_out) = (describe(configuration), "delete it, and Kubewarden makes it again");
    if !path_of(webhook).ends_with(&format!("/validate/{id}")) {
        return Some(format!(
            "{configuration} calls the wrong path, {}, and not /validate/{id}: {way_out}",
            path_of(webhook)
        ));
    }
    ca.filter(|ca| !trusts(webhook, ca))
        .map(|_| format!("{configuration} has a stale CA, which is not that of the Secret kubewarden-ca: {way_out}"))
}

fn of_aks_webhooks(configuration: &Value, stored: &[Value], webhooks: &Webhooks<'_>, ca: Option<&str>) -> Vec<String> {
    let (ours, name, mut causes) = (items(&configuration["webhooks"]), describe(configuration), Vec::new());
    let policies = stored.iter().filter(|object| object["kind"] == KUBEWARDEN_POLICIES.1);
    let served: Vec<_> = policies.filter_map(|policy| own_webhook(policy, webhooks)).collect();
    let Some((_, own, id)) = served.first() else { return causes };
    if !ours.iter().any(|webhook| served.iter().any(|(.., id)| path_of(webhook).ends_with(&format!("/validate/{id}"))))
    {
        let called: Vec<_> = ours.iter().map(path_of).collect();
        causes.push(format!(
            "{name} calls the wrong path, {}, while the policy server has such as /validate/{id}: {REINSTALL}",
            called.join(" or ")
        ));
    }
    if !ours.iter().all(|webhook| trusts(webhook, ca.unwrap_or(text(&own["clientConfig"]["caBundle"])))) {
        causes.push(format!(
            "{name} has a stale CA, as after Kubewarden was reinstalled: {REINSTALL}, with no aks.caBundle"
        ));
    }
    if configuration["metadata"]["annotations"]["admissions.enforcer/disabled"] != "true" {
        causes.push(format!("{name} has lost the annotation that keeps AKS's admissions enforcer off it: {REINSTALL}"));
    }
    causes
}

/// Why an entry does not act. It adds to the causes that `in_objects` found, so that there is at least one.
pub fn of_failure(api: &Api, target: &Target, proof: &Proof, mut causes: Vec<String>) -> Result<Vec<String>> {
    let with_verdict = |verdict| proof.trials().map(|(_, trial)| trial).filter(move |it| it.finding.verdict == verdict);
    let only_system_fails = with_verdict(Verdict::Refuted).all(|trial| trial.namespace == "kube-system");
    if only_system_fails && target.engine == Engine::Kubewarden && !target.options.aks.enabled {
        let acts_elsewhere = with_verdict(Verdict::Shown).next().is_some();
        if acts_elsewhere || !api.list(NODES, "", &format!("{}cluster", marks::AKS_PREFIX))?.is_empty() {
            causes.push("AKS's admissions enforcer hides kube-system from Kubewarden's webhooks: install with --aks, or the value aks.enabled".into());
        }
    }
    if causes.is_empty() {
        causes.push(match target.engine {
            Engine::Kubewarden => format!(
                "the policy server is down, or has other settings: see kubectl get pods -n {}",
                target.options.kubewarden.namespace
            ),
            Engine::Native => format!(
                "a policy or binding was edited, or the API server has MutatingAdmissionPolicy off: {REINSTALL}"
            ),
            Engine::Kyverno => "Kyverno is down, or its filters hide the request: see its logs".to_owned(),
        });
    }
    Ok(causes)
}
