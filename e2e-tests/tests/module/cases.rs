use std::collections::BTreeSet;

use anyhow::{Result, anyhow, ensure};
use e2e_tests::case::{self, Case};
use e2e_tests::kwctl::{self, Kwctl};
use e2e_tests::{MODULE, POLICY, announce, files, items, path};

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

#[test]
fn kwctl_answers_every_case_as_our_host_does() {
    let Some(kwctl) = Kwctl::from_environment("the cases in kwctl") else { return };
    check_all("in kwctl", |case| {
        let request = case.request();
        if case.is_invalid() {
            let refusal = kwctl.replay(&path(MODULE), &request, &case.settings(), None).err();
            return case
                .has_words("invalid", &refusal.ok_or(anyhow!("the settings were accepted"))?.replace("\\\"", "\""));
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
