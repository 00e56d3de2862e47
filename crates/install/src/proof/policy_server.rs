//! Whether Kubewarden's policy server runs a policy's present settings.
//!
//! A probe reaches only one replica, and cannot show that a dropped rule has stopped acting. A policy's conditions do
//! not help either, because they stay true while old settings are served. So this module reads a label on each Pod,
//! which has the version of the ConfigMap that the Pod started with.

use std::collections::BTreeMap;

use anyhow::Result;
use policy_client::snapshot::{CONFIG_MAPS, PODS};
use policy_client::{Api, unless_refused};
use serde::Deserialize;
use serde_json::Value;

use super::Finding;
use crate::Target;
use crate::resource::{self, ConfigMap, Metadata, Pod, Resource, typed};

const SERVER_LABEL: &str = "kubewarden/policy-server";
const VERSION_LABEL: &str = "kubewarden/config-version";

/// A policy in the policy server's ConfigMap.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default)]
struct Configured {
    module: String,
    settings: Value,
    policy_mode: Option<String>,
}

/// Checks Kubewarden's policies among the stored `objects`, and ignores the other objects.
pub fn runs(api: &Api, target: &Target, objects: &[Resource]) -> Result<Finding> {
    let policies: Vec<_> = objects.iter().filter(|it| it.kubewarden_policy().is_some()).collect();
    if policies.is_empty() {
        return Ok(Finding::shown());
    }
    let server = &target.options.kubewarden.policy_server;
    let unknown = |cause| {
        Ok(Finding::not_checked(format!(
            "cannot tell whether the policy server has the newest settings, because {cause}"
        )))
    };
    let (namespace, name) = (&target.options.kubewarden.namespace, format!("policy-server-{server}"));
    let Some(pods) = unless_refused(403, resource::list(api, PODS, namespace, &format!("{SERVER_LABEL}={server}")))?
    else {
        return unknown(format!("you do not have permission to list Pods in {namespace}"));
    };
    match unless_refused(403, api.list_named(CONFIG_MAPS, namespace, &name))?.as_deref() {
        Some([configuration, ..]) => Ok(judge(&policies, &typed(configuration)?, &pods)),
        Some([]) => unknown(format!(
            "there is no ConfigMap {namespace}/{name}. If Kubewarden is in another namespace, install with --set kubewarden.namespace=NAME"
        )),
        None => unknown(format!("you do not have permission to list the ConfigMap {namespace}/{name}")),
    }
}

fn judge(policies: &[&Resource], configuration: &ConfigMap, pods: &[Pod]) -> Finding {
    let entries: BTreeMap<String, Configured> =
        serde_json::from_str(configuration.text("policies.yml")).unwrap_or_default();
    let is_configured = |policy: &Resource| {
        let wanted = policy.kubewarden_policy().map(|it| (&it.spec.settings, &it.spec.module, &it.spec.mode));
        let mut own = entries.iter().filter(|(id, _)| id.ends_with(&policy.metadata.name));
        own.any(|(_, it)| Some((&it.settings, &it.module, &it.policy_mode)) == wanted)
    };
    let Metadata { namespace, name, resource_version, .. } = &*configuration.metadata;
    if let Some(policy) = policies.iter().find(|policy| !is_configured(policy)) {
        return Finding::refuted(format!(
            "Kubewarden has not yet put the settings of {policy} into ConfigMap {namespace}/{name}. Check the logs of \
             Kubewarden's controller"
        ));
    }
    let is_current = |pod: &Pod| pod.metadata.label(VERSION_LABEL) == resource_version;
    let advice = format!("To check the Pods: kubectl get pods -n {namespace}");
    match pods.iter().find(|pod| pod.is_running() && !is_current(pod)) {
        Some(pod) => Finding::refuted(format!("{pod} still runs with older settings. {advice}")),
        None if pods.iter().any(|pod| is_current(pod) && pod.is_ready()) => Finding::shown(),
        None => Finding::refuted(format!("no Pod of the policy server is ready with these settings. {advice}")),
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::proof::Verdict::{Refuted, Shown};

    #[test]
    fn settings_serve_once_the_config_map_has_them_and_every_running_pod_has_that_config_map() {
        let spec = json!({"settings": {"new": true}});
        let policy =
            Resource::new(json!({"kind": "ClusterAdmissionPolicy", "metadata": {"name": "a-pods"}, "spec": spec}))
                .unwrap();
        let pod = |&(version, ready): &(&str, &str)| {
            let status = json!({"phase": "Running", "conditions": [{"type": "Ready", "status": ready}]});
            typed(&json!({"metadata": {"labels": {VERSION_LABEL: version}}, "status": status})).unwrap()
        };
        let cases: [(bool, &[(&str, &str)], _); 5] = [
            (true, &[("2", "True"), ("2", "False")], Shown),
            (false, &[("2", "True")], Refuted),
            (true, &[("2", "True"), ("1", "True")], Refuted),
            (true, &[("2", "False")], Refuted),
            (true, &[], Refuted),
        ];
        for (is_new, pods, expected) in cases {
            let entries = json!({"clusterwide-a-pods": {"settings": {"new": is_new}}}).to_string();
            let configuration = json!({"metadata": {"resourceVersion": "2"}, "data": {"policies.yml": entries}});
            let finding = judge(&[&policy], &typed(&configuration).unwrap(), &pods.iter().map(pod).collect::<Vec<_>>());
            assert_eq!(finding.verdict, expected, "{is_new} {pods:?}");
        }
    }
}
