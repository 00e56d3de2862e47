//! Checks the manual's settings and links.

use e2e_tests::{POLICY, files, items, merged, path, read, yaml};

use crate::schema::schema;

fn pages() -> Vec<std::path::PathBuf> {
    [files("", "md"), files("docs", "md")].concat()
}

#[test]
fn every_settings_snippet_is_valid() {
    let usage = yaml(&read("metadata.yml"))["annotations"]["io.kubewarden.policy.usage"].as_str().unwrap().to_owned();
    let mut checked = 0;
    for text in pages().into_iter().map(read).chain([usage]) {
        for block in text.split("```yaml\n").skip(1).map(|rest| rest.split("```").next().unwrap()) {
            let settings = yaml(block);
            let wrappers = ["/0/settings", "/spec/values", "/spec/source/helm/valuesObject"];
            let settings = wrappers.iter().find_map(|pointer| settings.pointer(pointer)).unwrap_or(&settings);
            let settings = &merged(settings.clone(), &serde_json::json!({"image": null}));
            assert_eq!(POLICY.settings_problems(settings).unwrap(), None, "{block}");
            assert!(jsonschema::is_valid(&schema(), settings), "{block}");
            checked += 1;
        }
    }
    assert!(checked >= 10, "only {checked} snippets were found");
}

#[test]
fn every_link_to_a_file_or_heading_leads_somewhere() {
    let anchor = |heading: &str| {
        heading
            .trim_start_matches(['#', ' '])
            .to_lowercase()
            .replace(' ', "-")
            .replace(|c: char| !c.is_alphanumeric() && c != '-', "")
    };
    for page in pages() {
        for target in read(&page)
            .split("](")
            .skip(1)
            .map(|rest| rest.split(')').next().unwrap())
            .filter(|target| !target.contains("://"))
        {
            let (file, heading) = target.split_once('#').unwrap_or((target, ""));
            let file = if file.is_empty() { page.clone() } else { path(page.with_file_name(file)) };
            let is_there = || read(&file).lines().any(|line| line.starts_with('#') && anchor(line) == heading);
            assert!(file.exists() && (heading.is_empty() || is_there()), "{}: {target}", page.display());
        }
    }
}

#[test]
fn the_page_for_teams_shows_the_settings_that_its_cases_test() {
    let page = read("docs/let-teams-choose-a-pool.md");
    let shown: Vec<_> = page.split("```yaml\n").skip(1).map(|rest| yaml(rest.split("```").next().unwrap())).collect();
    let cases = yaml(&read("e2e-tests/cases/teams.yaml"));
    let mut tested: Vec<_> = items(&cases["cases"]).iter().map(|case| case["settings"].clone()).collect();
    tested.dedup();
    assert_eq!(shown, tested);
}
