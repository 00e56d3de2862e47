use crate::{SPOT, assert_has, folder};

#[test]
fn the_objects_carry_their_settings_and_are_the_same_each_time() {
    let flags = "--name own --kube-version v1.34.3 --set kinds=[Job] --controller-image a/b --image a/c";
    for engine in ["kubewarden", "native", "kyverno"] {
        let first = folder(SPOT, "").run(&format!("manifests -s s.yaml --preset mig --engine {engine} {flags}"));
        assert_has(&first.out, &["name: own-pods", "[jobs]", "image: a/b"]);
        let again = folder(&first.out, "")
            .run(&format!("manifests -s s.yaml --engine {engine} --name own --kube-version 1.34"));
        assert_eq!((again.status, again.out), (0, first.out), "{}", again.err);
    }
}

#[test]
fn the_version_of_kubernetes_decides_that_of_the_api() {
    let with = |flag: &str| folder(SPOT, "").run(format!("manifests -s s.yaml --engine native {flag}").trim());
    assert_has(&with("--kube-version 1.35").out, &["k8s.io/v1beta1\nkind: MutatingAdmissionPolicy\n"]);
    assert_has(&with("").out, &["k8s.io/v1\nkind: MutatingAdmissionPolicy\n"]);
    assert_has(&with("--kube-version 1.33").err, &["1.34 or later"]);
}

#[test]
fn what_cannot_be_installed_prints_nothing_and_gives_the_next_step() {
    for (settings, flags, words) in [
        ("pods: {rules: {tolerations: 'a:NoShedule'}}", "--engine native", "s.yaml:1"),
        ("{}", "--engine native", "empty"),
        (SPOT, "--name a", "--engine"),
        (SPOT, "--engine native -f s.yaml", "with -s, not -f"),
        (SPOT, "--engine kubewarden", "--image"),
        (SPOT, "--image a --aks", "aks.caBundle"),
        (SPOT, "--engine native --name A_b", "is not a valid installation name"),
        (SPOT, "--engine native --set timeoutSecond=1", "timeoutSecond"),
        (SPOT, "--engine native --set controller.tolerations=[{}]", "without a key"),
        (
            "pods: {rules: {match: {jsonPath: $..image}, tolerations: a}}",
            "--engine native",
            "pods.rules[0].match.jsonPath[0]",
        ),
        ("nodes: {gates: {name: a, readyWhen: {labels: a}, cordon: true}}", "--engine kyverno", "--controller-image"),
        (SPOT, "--image a --set timeoutSeconds=1", "at least 2"),
        (
            "pods: {rules: {match: {namespaces: kube-system}, tolerations: a}}",
            "--engine kyverno",
            "filters hide kube-system",
        ),
        (SPOT, "--engine kyverno --set kyverno.hiddenNamespaces=[shop]", "filters hide shop"),
        (SPOT, "--engine kyverno --set kyverno.hiddenKinds=[Pod]", "filters hide every Pod"),
        (
            "nodes: {gates: {name: a, readyWhen: {labels: a}, taints: 'a:NoExecute', allowEviction: true}}",
            "--engine kyverno --controller-image a",
            "use NoSchedule",
        ),
    ] {
        let run = folder(settings, "").run(&format!("manifests -s s.yaml {flags}"));
        assert_eq!((run.status, run.out.as_str()), (2, ""), "{flags}");
        assert_has(&run.err, &[words]);
    }
}

#[test]
fn without_a_cluster_the_commands_that_need_one_say_so() {
    for arguments in ["why", "status", "apply -s s.yaml", "uninstall", "explain --live", "controller -s s.yaml"] {
        let run = folder(SPOT, "").run(&format!("{arguments} --kubeconfig absent"));
        assert_eq!(run.status, 2);
        assert_has(&run.err, &["cannot find a cluster", "absent"]);
    }
}

#[test]
fn a_wrong_value_for_the_controller_gets_the_next_step() {
    for (assignment, words) in [
        ("maxheld=2", "did you mean maxHeld?"),
        ("maxHeld=120%", "a percentage up to 100"),
        ("priorityClassName=High", "system-cluster-critical"),
    ] {
        let run = folder(SPOT, "")
            .run(&format!("manifests -s s.yaml --engine native --kube-version 1.36 --set controller.{assignment}"));
        assert_eq!(run.status, 2);
        assert_has(&run.err, &[words]);
    }
}
