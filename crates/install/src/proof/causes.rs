//! Finds the likely reasons why an installation does not act.

use anyhow::Result;
use k8s_openapi::ByteString;
use policy_client::Api;
use policy_client::snapshot::{DISRUPTION_BUDGETS, NODES};
use policy_core::model::marks;
use policy_engines::{Engine, PATH_PREFIXES, checksum};

use super::{Proof, Verdict};
use crate::Target;
use crate::facts::kubewarden_ca;
use crate::installed::Installed;
use crate::installed::kinds::{WEBHOOKS, only_checks_workloads};
use crate::resource::{Resource, Webhook};

const REINSTALL: &str = "apply the installation again, with `kubectl placement apply` or with the tool that manages \
    the installation";

/// Reports each expected object that is missing or clearly misconfigured.
pub fn in_objects(api: &Api, target: &Target, installed: &Installed, expected: &[Resource]) -> Result<Vec<String>> {
    let (mut causes, mut stored) = (Vec::new(), Vec::new());
    let has_unread_namespace = installed.unread.iter().any(|it| it.starts_with("Namespace "));
    let has_checksums = installed.objects.iter().any(|it| checksum::is_intact(it.json()).is_some());
    for object in expected {
        let (name, is_namespaced) = (object.to_string(), !object.metadata.namespace.is_empty());
        match installed.stored(object) {
            Some(found) => stored.push(found),
            None if installed.unread.contains(&name) || (is_namespaced && has_unread_namespace) => {}
            // An earlier release created no PodDisruptionBudget, and the controller runs without one.
            None if object.kind == DISRUPTION_BUDGETS.1 => {}
            // Nor did it judge workloads or write checksums. Its guards still judge every Pod.
            None if only_checks_workloads(object) && !has_checksums => {}
            None if object.is_namespace() => causes.push(format!(
                "{name} is missing, or this installation did not create it. Delete the Namespace if it \
                 exists, and {REINSTALL}"
            )),
            None => causes.push(format!("{name} is missing: {REINSTALL}")),
        }
    }
    if target.engine == Engine::Kubewarden {
        let configurations = Resource::all(api.list(WEBHOOKS, "", "")?)?;
        let ca = kubewarden_ca(api, &target.options).and_then(|base64| serde_json::from_value(base64.into()).ok());
        let policies = stored.iter().filter(|it| it.kubewarden_policy().is_some());
        causes.extend(policies.clone().filter_map(|policy| of_policy(policy, &configurations, ca.as_ref())));
        let served: Vec<_> = policies.filter_map(|policy| Served::find(policy, &configurations)).collect();
        for configuration in stored.iter().filter(|it| it.kind == WEBHOOKS.1) {
            causes.extend(of_aks_webhooks(configuration, &served, ca.as_ref()));
        }
    }
    Ok(causes)
}

/// The webhook that Kubewarden's controller made for a policy.
struct Served<'s> {
    configuration: &'s Resource,
    webhook: &'s Webhook,
    /// Where the policy server serves the policy.
    path: String,
}

impl<'s> Served<'s> {
    fn find(policy: &Resource, configurations: &'s [Resource]) -> Option<Self> {
        let ids = PATH_PREFIXES.map(|prefix| format!("{prefix}{}", policy.metadata.name));
        let mut webhooks = configurations.iter().flat_map(|it| it.webhooks().iter().map(move |webhook| (it, webhook)));
        webhooks.find_map(|(configuration, webhook)| {
            let id = ids.iter().find(|id| webhook.name == format!("{id}.kubewarden.admission"))?;
            Some(Self { configuration, webhook, path: format!("/validate/{id}") })
        })
    }
}

fn of_policy(policy: &Resource, configurations: &[Resource], ca: Option<&ByteString>) -> Option<String> {
    let Some(Served { configuration, webhook, path }) = Served::find(policy, configurations) else {
        let state = policy.kubewarden_policy()?.status.policy_status.as_ref();
        let state = state.map(|state| format!(" The policy's status is {state:?}.")).unwrap_or_default();
        return Some(format!(
            "Kubewarden has not created a webhook for {policy}.{state} Check that Kubewarden's controller is running, \
             and read its logs"
        ));
    };
    let advice = "Delete the configuration, and Kubewarden will recreate it";
    if !webhook.path().ends_with(&path) {
        return Some(format!("{configuration} calls the wrong path, {}, instead of {path}. {advice}", webhook.path()));
    }
    ca.filter(|ca| !webhook.trusts(ca)).map(|_| {
        format!("{configuration} has a stale CA, which differs from the CA in the Secret kubewarden-ca. {advice}")
    })
}

fn of_aks_webhooks(configuration: &Resource, served: &[Served<'_>], ca: Option<&ByteString>) -> Vec<String> {
    let (ours, name, mut causes) = (configuration.webhooks(), configuration.to_string(), Vec::new());
    let Some(Served { webhook: own, path, .. }) = served.first() else { return causes };
    if !ours.iter().any(|webhook| served.iter().any(|it| webhook.path().ends_with(&it.path))) {
        let called: Vec<_> = ours.iter().map(Webhook::path).collect();
        causes.push(format!(
            "{name} calls the wrong path, {}, but the policy server uses paths such as {path}: {REINSTALL}",
            called.join(" or ")
        ));
    }
    if ca.or(own.client_config.ca_bundle.as_ref()).is_some_and(|ca| !ours.iter().all(|webhook| webhook.trusts(ca))) {
        causes.push(format!(
            "{name} has a stale CA, for example because Kubewarden was reinstalled. Leave aks.caBundle \
             unset, and {REINSTALL}"
        ));
    }
    if configuration.metadata.annotation("admissions.enforcer/disabled") != "true" {
        causes.push(format!(
            "{name} has lost the annotation admissions.enforcer/disabled, which stops AKS's admissions enforcer \
             from changing the webhooks: {REINSTALL}"
        ));
    }
    causes
}

/// Explains why an entry does not act. Adds to the `causes` that `in_objects` found, and returns at least one cause.
pub fn of_failure(api: &Api, target: &Target, proof: &Proof, mut causes: Vec<String>) -> Result<Vec<String>> {
    let with_verdict = |verdict| proof.trials().map(|(_, trial)| trial).filter(move |it| it.finding.verdict == verdict);
    let only_system_fails = with_verdict(Verdict::Refuted).all(|trial| trial.namespace == "kube-system");
    if only_system_fails && target.engine == Engine::Kubewarden && !target.options.aks.enabled {
        let acts_elsewhere = with_verdict(Verdict::Shown).next().is_some();
        if acts_elsewhere || !api.list(NODES, "", &format!("{}cluster", marks::AKS_PREFIX))?.is_empty() {
            causes.push(
                "AKS's admissions enforcer hides kube-system from Kubewarden's webhooks. Run `apply` with --aks, \
                 or set the chart value aks.enabled=true"
                    .into(),
            );
        }
    }
    if causes.is_empty() {
        causes.push(match target.engine {
            Engine::Kubewarden => format!(
                "the policy server is down, or runs different settings. To check its Pods: kubectl get pods -n {}",
                target.options.kubewarden.namespace
            ),
            Engine::Native => format!(
                "a policy or binding was edited, or MutatingAdmissionPolicy is disabled in the API server. \
                 Check that the feature is enabled, and {REINSTALL}"
            ),
            Engine::Kyverno => "Kyverno is down, or its filters hide the request. Check Kyverno's logs".to_owned(),
        });
    }
    Ok(causes)
}
