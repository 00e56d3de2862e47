use crate::{POD, SPOT, assert_has, folder};

#[test]
fn every_problem_has_its_file_and_line() {
    let settings = "pods:\n  rules:\n    - tolerations:\n        - ok\n        - a:NoSchedul\n    - toleration: b\nnodes:\n  wake: sure\n";
    let run = folder(settings, SPOT).run("check s.yaml in.yaml");
    assert_eq!(run.status, 1);
    assert_has(
        &run.out,
        &[
            "s.yaml:5: error: pods.rules[0].tolerations[1]: \"NoSchedul\" is not an effect: did you mean \"NoSchedule\"?",
            "s.yaml:6: error: pods.rules[1].toleration: unknown key",
            "s.yaml:8: error: nodes.wake",
            "in.yaml: valid",
        ],
    );
}

#[test]
fn settings_may_be_values_or_policies() {
    let policy = |settings: &str| {
        format!(
            "apiVersion: policies.kubewarden.io/v1\nkind: ClusterAdmissionPolicy\nspec:\n  settings:\n    {settings}"
        )
    };
    let clean = folder(SPOT, POD).run("diff -s s.yaml in.yaml");
    assert_eq!(clean.status, 1);
    let values = format!("image: a/b\naks: {{enabled: true}}\n{SPOT}");
    for settings in [values, policy(SPOT), format!("{POD}---\n{}---\n{}", policy(SPOT), policy("nodes: {}"))] {
        assert_eq!(folder(&settings, POD).run("diff -s s.yaml in.yaml"), clean, "{settings}");
    }
    assert_has(&folder(&policy("pods: {rule: []}"), "").run("check s.yaml").out, &["s.yaml:5: error: pods.rule"]);
    assert_has(&folder("pod: {}", "").run("check s.yaml").out, &["did you mean \"pods\""]);
    assert_has(&folder(POD, "").run("check s.yaml").err, &["no settings"]);
    assert_has(&folder(&format!("{SPOT}---\npods: {{}}"), POD).run("diff -s s.yaml").err, &["pods twice"]);
}

#[test]
fn what_is_legal_but_will_hurt_is_a_warning() {
    let good = "taints: 'startup-taint.cluster-autoscaler.kubernetes.io/a:NoSchedule'";
    let warnings = |gate: &str| {
        let run = folder(&format!("nodes: {{gates: {{name: a, {gate}}}}}"), "").run("check s.yaml");
        assert_eq!(run.status, 0);
        run.out.lines().filter(|line| line.contains("warning")).collect::<Vec<_>>().join("\n")
    };
    let pass = "toleratedBy: {workloads: DaemonSet}";
    assert_eq!(warnings(&format!("{good}, {pass}, readyWhen: {{labels: a}}")), "");
    assert_has(
        &warnings(&format!("taints: 'a:NoSchedule', {pass}, readyWhen: {{labels: a}}")),
        &["gates[0].taints", "cluster-autoscaler"],
    );
    assert_has(&warnings("cordon: true, readyWhen: {labels: a}"), &["gates[0].cordon", "cluster-autoscaler"]);
    assert_has(&warnings(&format!("{good}, readyWhen: {{labels: a}}")), &["gives no Pod a toleration"]);
    for ready in [
        "readyWhen: {conditions: '!KernelDeadlock'}",
        "match: {labels: a=b}, readyWhen: {labels: a=b, allocatable: cpu}",
    ] {
        assert_has(&warnings(&format!("{good}, {pass}, {ready}")), &["every node meets this when it registers"]);
    }
}

#[test]
fn mistakes_that_are_valid_text_are_warnings() {
    let settings = "pods: {rules: {match: {workloads: [Deployments, ds/a]}, tolerations: NoSchedule}}
nodes: {gates: {name: a, cordon: true, readyWhen: {conditions: ready}}}";
    let words = ["write Deployment", "write DaemonSet", "write KEY:NoSchedule", "write Ready"];
    assert_has(&folder(settings, "").run("check s.yaml").out, &words);
}

#[test]
fn yamls_traps_are_named() {
    let run = folder("pods:\n  rules:\n    nodeSelector: {ssd: yes, rack: 010}\n", "").run("check s.yaml");
    assert_has(&run.out, &["s.yaml:3: warning: kubectl reads yes as true", "reads 010 as 8"]);
    let run =
        folder("nodes:\n  gates:\n    readyWhen:\n      conditions: !KernelDeadlock, Ready\n", "").run("check s.yaml");
    assert_eq!(run.status, 2);
    assert_has(&run.err, &["s.yaml:4:", "in quotes"]);
}

#[test]
fn more_mistakes_are_warnings_and_strict_fails_on_them() {
    let gate = |text| format!("nodes: {{gates: {{name: a, cordon: true, {text}}}}}");
    let system =
        "pods: {rules: {match: {namespaces: kube-system}, tolerations: kubernetes.azure.com/scalesetpriority}}";
    for (settings, words) in [
        (
            "pods: {rules: {match: {jsonPath: '$.spec.containers[*].resources.limits.nvidia.com/gpu'}, tolerations: a}}".to_owned(),
            "write ['nvidia.com/gpu']",
        ),
        (gate("readyWhen: {jsonPath: '$.metadata[?(@.labels.a.b/c == 1)]'}"), "write ['a.b/c']"),
        ("pods: {rules: {exclude: {workloads: Deploymnet}, tolerations: a}}".to_owned(), "write Deployment"),
        ("pods: {rules: {tolerations: sla=9 op=Gt}}".to_owned(), "feature gate"),
        ("pods: {rules: {tolerations: op=Gt}}".to_owned(), "read as the key op"),
        (gate("readyWhen: {conditions: a, maxAge: 9m}"), "readyWhen.maxAge: is under 10 minutes"),
        ("pods: {rules: {nodeSelector: {id: 12345678901234567890}}}".to_owned(), "Helm would change"),
        (gate("match: {allocatable: a.com/b}, readyWhen: {labels: a}"), "status update cannot start"),
        (system.to_owned(), "aks: {enabled: true}"),
    ] {
        let folder = folder(&settings, "");
        let (run, strict) = (folder.run("check s.yaml"), folder.run("check --strict s.yaml"));
        assert_has(&run.out, &[words]);
        assert_eq!((run.status, strict.status), (0, 1), "{settings}");
    }
    for settings in [
        format!("{system}\naks: {{enabled: true}}"),
        "pods: {rules: {match: {workloads: 'TFJob, JobSet, Rollout, CloneSet'}, tolerations: a}}".to_owned(),
        "pods: {rules: {match: {jsonPath: $.spec.containers.*.resources.limits.cpu}, tolerations: a}}".to_owned(),
    ] {
        assert_eq!(folder(&settings, "").run("check --strict s.yaml").out, "s.yaml: valid\n");
    }
}

#[test]
fn gates_that_wait_for_each_others_agents_draw_a_warning() {
    let gate = |name: &str, more: &str| {
        let taint = format!("startup-taint.cluster-autoscaler.kubernetes.io/{name}:NoSchedule");
        format!("{{name: {name}, taints: '{taint}', {more}}}")
    };
    let awaits = |app: &str, more: &str| format!("readyWhen: {{pods: {{namespace: agents, labels: {app}}}}}, {more}");
    let tolerates = |apps: &str| format!("toleratedBy: {{labels: 'app in ({apps})'}}");
    let check = |gates: &[String], pods: &str| {
        let gates = Vec::from_iter(["a", "b", "c"].iter().zip(gates).map(|(name, more)| gate(name, more))).join(", ");
        folder(&format!("nodes: {{gates: [{gates}]}}\npods: {{{pods}}}"), "").run("check --strict s.yaml")
    };
    let labelled =
        |namespace: &str| format!("readyWhen: {{labels: {namespace}}}, toleratedBy: {{namespaces: {namespace}}}");
    let plain = [awaits("app=a", ""), awaits("k8s-app=b", "")];
    let of_three =
        [awaits("app=a", &tolerates("a,b")), awaits("app=b", &tolerates("b,c")), awaits("app=c", &tolerates("c,a"))];
    for (gates, names) in
        [(&plain[..], "a and b"), (&[labelled("one"), labelled("two")], "a and b"), (&of_three, "a and b and c")]
    {
        let run = check(gates, "");
        assert_has(&run.out, &[&format!("the gates {names} wait for each other's agents")]);
        assert_eq!(run.status, 1);
    }
    let rule = "rules: {match: {namespaces: agents}, tolerations: startup-taint.cluster-autoscaler.kubernetes.io/a}";
    for (gates, pods) in [
        (&[awaits("app=a", &tolerates("a,b")), awaits("app=b", "")], ""),
        (&[awaits("app=a", "match: {labels: pool=a}"), awaits("app=b", "match: {labels: pool=b}")], ""),
        (&[awaits("app=a", ""), awaits("app=b", "retired: true")], ""),
        (&plain, rule),
    ] {
        assert_eq!(check(gates, pods).out, "s.yaml: valid\n", "{gates:?}");
    }
}
