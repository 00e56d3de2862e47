use std::collections::BTreeSet;

use anyhow::{Result, anyhow, ensure};
use e2e_tests::case::{self, Case, RecordedCluster};
use e2e_tests::kwctl::{self, Kwctl};
use e2e_tests::{MODULE, POLICY, announce, files, items, path};
use policy_analysis::Verdict;
use policy_core::{Arena, Cluster, Json, Metadata, Pod, Settings};
use policy_host::Cluster as _;
use serde_json::{Value, json};

fn check_all(runner: &str, check: impl Fn(&Case) -> Result<()>) {
    let cases = case::all();
    let faults: Vec<_> =
        cases.iter().filter_map(|case| Some(format!("{}\n    {:#}", case.name, check(case).err()?))).collect();
    announce(&format!("{}/{} cases pass {runner}", cases.len() - faults.len(), cases.len()));
    assert!(!cases.is_empty() && faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn every_case_passes() {
    check_all("in our host", |case| case.check(&POLICY));
}

/// Answers the look-ups of `policy_core` from the case's cluster. Errors have the same text as in `policy-host`.
struct CaseCluster(RecordedCluster);

impl CaseCluster {
    fn find(&self, query: Value) -> Result<Vec<Value>, String> {
        self.0.find(&serde_json::from_value(query).unwrap()).map_err(|error| format!("Host error: {error}"))
    }
}

impl Cluster for CaseCluster {
    fn namespace(&self, name: &str) -> Result<Metadata, String> {
        let found = self.find(json!({"api_version": "v1", "kind": "Namespace", "name": name}))?.pop();
        let mut namespace = found.ok_or(format!("Host error: cannot find Namespace {name}"))?;
        Ok(serde_json::from_value(namespace["metadata"].take()).unwrap())
    }

    fn pods(&self, namespace: &str, selector: &str, _: &str) -> Result<Vec<Pod>, String> {
        let query = json!({"api_version": "v1", "kind": "Pod", "namespace": namespace, "label_selector": selector});
        Ok(serde_json::from_value(self.find(query)?.into()).unwrap())
    }
}

/// The results could differ, because the module reads only the settings that a request needs and the command reads all.
#[test]
fn the_command_answers_every_case_as_the_module_does() {
    check_all("alike natively and in the module", |case| {
        let arena = Arena::new();
        let read = |settings: &Value| Settings::read(Json::from_value(settings, &arena).unwrap());
        let settings = read(&case.settings());
        let errors =
            settings.as_ref().err().map(|errors| errors.iter().map(ToString::to_string).collect::<Vec<_>>().join("\n"));
        ensure!(errors == POLICY.settings_problems(&case.settings())?, "natively: {errors:?}");
        let Ok(settings) = settings else { return Ok(()) };

        let (request, cluster) = (case.request(), CaseCluster(case.cluster()));
        let (review, asked) = case.review(&POLICY, &request)?;
        let applied = review.applied().into_iter().flat_map(|names| names.split(',')).map(str::to_owned).collect();
        let expected =
            Verdict { changed: review.mutated_object, applied, warnings: review.warnings, rejection: review.rejection };
        let native = policy_analysis::admit(&request, &settings, &cluster)?;
        ensure!(native == expected, "natively: {native:?}");
        ensure!(cluster.0.exchanges.lock().unwrap().len() == asked.exchanges.lock().unwrap().len(), "other look-ups");

        let rewritten = read(&settings.to_value()).map_err(|errors| anyhow!("written back: {errors:?}"))?;
        let again = policy_analysis::admit(&request, &rewritten, &cluster)?;
        ensure!(
            again.changed == native.changed && again.rejection.is_some() == native.rejection.is_some(),
            "written back: {again:?}"
        );
        Ok(())
    });
}

#[test]
#[cfg_attr(not(has_kwctl), ignore = "SKIPPED: set KWCTL")]
fn kwctl_answers_every_case_as_our_host_does() {
    let kwctl = Kwctl::from_environment();
    check_all("in kwctl", |case| {
        let request = case.request();
        if case.is_invalid() {
            let refusal = kwctl.replay(&path(MODULE), &request, &case.settings(), None).err();
            return case
                .expect_words("invalid", &refusal.ok_or(anyhow!("the settings were accepted"))?.replace("\\\"", "\""));
        }
        let (ours, cluster) = case.review(&POLICY, &request)?;
        let theirs =
            kwctl.replay(&path(MODULE), &request, &case.settings(), Some(&cluster)).map_err(|error| anyhow!(error))?;
        // A mismatch reaches the policy as a failed look-up, which some cases expect.
        ensure!(!theirs.to_string().contains("Replay error"), "{theirs}");
        ensure!(
            theirs["allowed"] == ours.rejection.is_none() && items(&theirs["warnings"]).len() == ours.warnings.len(),
            "{theirs}"
        );
        ensure!(theirs["auditAnnotations"]["applied"].as_str() == ours.applied(), "{theirs}");
        ensure!(kwctl::patched(&request["object"], &theirs) == ours.mutated_object, "{theirs}");
        Ok(())
    });
}

#[test]
fn every_preset_has_a_case_in_which_it_acts() {
    let acting =
        case::all().into_iter().filter(|case| ["want", "rejected"].iter().any(|key| case.spec.get(key).is_some()));
    let tested: BTreeSet<_> = acting.filter_map(|case| Some(case.spec["preset"].as_str()?.to_owned())).collect();
    let presets =
        files("policy-settings", "yaml").into_iter().map(|file| file.file_stem().unwrap().display().to_string());
    assert_eq!(tested, presets.collect());
}
