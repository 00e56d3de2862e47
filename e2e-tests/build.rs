//! Tells the tests which optional programs they have, so that a test without its program is reported as ignored.

/// Each `cfg`, and the variables that must all be set for it.
const PROGRAMS: [(&str, &[&str]); 4] = [
    ("has_kwctl", &["KWCTL"]),
    ("has_kubewarden_crds", &["KUBEWARDEN_CRDS"]),
    ("has_kubewarden", &["KUBEWARDEN_CONTROLLER", "POLICY_SERVER", "KUBEWARDEN_CRDS"]),
    ("has_kyverno", &["KYVERNO", "KYVERNO_CRDS"]),
];

fn main() {
    for (cfg, variables) in PROGRAMS {
        println!("cargo::rustc-check-cfg=cfg({cfg})");
        variables.iter().for_each(|variable| println!("cargo::rerun-if-env-changed={variable}"));
        if variables.iter().all(|variable| std::env::var_os(variable).is_some_and(|value| !value.is_empty())) {
            println!("cargo::rustc-cfg={cfg}");
        }
    }
}
