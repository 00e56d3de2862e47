//! What the command makes of a server that is slow, busy or cut off. The server is a fake, on loopback.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::process::Command;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use e2e_tests::cluster::CommandOutput;
use e2e_tests::{output, program};
use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::{Value, json};

/// The kinds that the fake serves: the path of each API version, a plural and a kind.
const KINDS: [(&str, &str, &str); 8] = [
    ("/api/v1", "nodes", "Node"),
    ("/api/v1", "pods", "Pod"),
    ("/api/v1", "namespaces", "Namespace"),
    ("/api/v1", "resourcequotas", "ResourceQuota"),
    ("/apis/apps/v1", "deployments", "Deployment"),
    ("/apis/apps/v1", "replicasets", "ReplicaSet"),
    ("/apis/policy/v1", "poddisruptionbudgets", "PodDisruptionBudget"),
    ("/apis/karpenter.sh/v1", "nodepools", "NodePool"),
];

#[derive(Clone, Copy)]
enum Answer {
    Usual,
    After(Duration),
    Refusal(u16),
    /// The connection closes in the middle of the body.
    CutConnection,
    /// The HTTP is whole, but its JSON is not.
    CutJson,
    NotAList,
}

struct Server {
    kubeconfig: tempfile::NamedTempFile,
    /// The head of each request.
    requests: Arc<Mutex<Vec<String>>>,
}

impl Server {
    /// Each request whose path and query contain `part` gets `answer`.
    fn start(part: &'static str, answer: Answer) -> Self {
        let (listener, requests) = (TcpListener::bind("127.0.0.1:0").unwrap(), Arc::<Mutex<Vec<String>>>::default());
        let config = json!({
            "clusters": [{"name": "a", "cluster": {"server": format!("http://{}", listener.local_addr().unwrap())}}],
            "contexts": [{"name": "a", "context": {"cluster": "a"}}],
            "current-context": "a",
        });
        let server = Self { kubeconfig: tempfile::NamedTempFile::new().unwrap(), requests: requests.clone() };
        std::fs::write(&server.kubeconfig, config.to_string()).unwrap();
        thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let lines = BufReader::new(&client).lines().map_while(Result::ok);
                let head = Vec::from_iter(lines.take_while(|line| !line.is_empty())).join("\n");
                let Some(path) = head.split(' ').nth(1).map(str::to_owned) else { continue };
                requests.lock().unwrap().push(head);
                thread::spawn(move || serve(client, &path, if path.contains(part) { answer } else { Answer::Usual }));
            }
        });
        server
    }

    fn run(&self, words: &str) -> CommandOutput {
        let mut command = Command::new(program("kubectl-placement"));
        output(command.args(words.split(' ')).arg("--kubeconfig").arg(self.kubeconfig.path()), "").into()
    }

    /// How many requests contained `part` since the last call.
    fn take_count(&self, part: &str) -> usize {
        self.requests.lock().unwrap().drain(..).filter(|head| head.contains(part)).count()
    }
}

fn serve(mut client: TcpStream, path: &str, answer: Answer) {
    let (code, body) = match (answer, body_of(path)) {
        (Answer::Refusal(code), _) => (code, json!({"kind": "Status", "message": "the fake says no"}).to_string()),
        (Answer::NotAList, _) => (200, "{}".to_owned()),
        (Answer::CutJson, Some(body)) => (200, body.to_string()[..40].to_owned()),
        (_, Some(body)) => (200, body.to_string()),
        (_, None) => (404, String::new()),
    };
    let mut packed = GzEncoder::new(Vec::new(), Compression::fast());
    packed.write_all(body.as_bytes()).unwrap();
    let mut body = packed.finish().unwrap();
    let head = format!(
        "HTTP/1.1 {code} -\r\nConnection: close\r\nContent-Encoding: gzip\r\nContent-Length: {}\r\n\r\n",
        body.len()
    );
    match answer {
        Answer::After(pause) => thread::sleep(pause),
        Answer::CutConnection => body.truncate(20),
        _ => {}
    }
    // The command may have given up.
    let _ = client.write_all(&[head.as_bytes(), &body].concat());
}

/// One node, with one healthy Pod of the Deployment `default/web`.
fn body_of(path_and_query: &str) -> Option<Value> {
    let path = path_and_query.split('?').next()?;
    let served = KINDS.iter().filter(|it| it.0 == path).map(|(_, name, kind)| json!({"name": name, "kind": kind}));
    let resources: Vec<_> = served.collect();
    if !resources.is_empty() {
        return Some(json!({"resources": resources}));
    }
    if path == "/apis/karpenter.sh" {
        return Some(json!({"versions": [{"groupVersion": "karpenter.sh/v1"}]}));
    }
    let (_, _, kind) = KINDS.iter().find(|(root, plural, _)| path.starts_with(root) && path.ends_with(plural))?;
    let (labels, spec) = (json!({"app": "web"}), json!({"containers": [{"name": "main"}]}));
    let metadata = |name: &str, owner: Option<(&str, &str)>| {
        let owner = owner.map(|(kind, name)| json!({"apiVersion": "apps/v1", "kind": kind, "name": name, "uid": name, "controller": true}));
        json!({"name": name, "namespace": "default", "uid": name, "labels": labels, "ownerReferences": Vec::from_iter(owner)})
    };
    let workload = |metadata: Value| {
        let template = json!({"metadata": {"labels": labels}, "spec": spec});
        let spec = json!({"replicas": 1, "selector": {"matchLabels": labels}, "template": template});
        json!({"metadata": metadata, "spec": spec, "status": {"replicas": 1, "readyReplicas": 1}})
    };
    let ready = json!([{"type": "Ready", "status": "True"}]);
    let item = match *kind {
        "Node" => Some(json!({
            "metadata": {"name": "node-1", "labels": {"agentpool": "apps"}},
            "status": {"allocatable": {"cpu": "4", "pods": "10"}, "conditions": ready},
        })),
        "Pod" => Some(json!({
            "metadata": metadata("web-1-a", Some(("ReplicaSet", "web-1"))),
            "spec": {"nodeName": "node-1", "containers": spec["containers"]},
            "status": {"phase": "Running", "conditions": ready},
        })),
        "ReplicaSet" => Some(workload(metadata("web-1", Some(("Deployment", "web"))))),
        "Deployment" => Some(workload(metadata("web", None))),
        "Namespace" => Some(json!({"metadata": {"name": "default"}})),
        _ => None,
    };
    Some(json!({"kind": format!("{kind}List"), "metadata": {}, "items": Vec::from_iter(item)}))
}

#[test]
fn lists_run_side_by_side_with_gzip_and_a_user_agent() {
    let pause = Duration::from_secs(1);
    let (server, start) = (Server::start("limit=", Answer::After(pause)), Instant::now());
    server.run("what-if drain node-1").expect(1, &["default/web"]);
    let (elapsed, requests) = (start.elapsed(), server.requests.lock().unwrap().clone());
    assert!(server.take_count("limit=") >= 7 && elapsed < 5 * pause, "{elapsed:?}");
    for head in &requests {
        assert!(head.contains("accept-encoding: gzip") && head.contains("user-agent: kubectl-placement/0."), "{head}");
        assert_eq!(requests.iter().filter(|other| *other == head).count(), 1, "{head}");
    }
}

#[test]
fn a_lasting_429_or_503_is_reported_as_that_within_the_timeout() {
    for (code, words) in [(429, "429, too many requests"), (503, "503, unavailable")] {
        let (server, start) = (Server::start("/pods", Answer::Refusal(code)), Instant::now());
        let result = server.run("pools --request-timeout 2s").expect(2, &[words, "the fake says no"]);
        result.expect_absent(&["cannot reach", "no answer"]);
        assert!(start.elapsed() < Duration::from_secs(4) && server.take_count("/pods") <= 3, "{:?}", start.elapsed());
    }
}

#[test]
fn a_silent_server_ends_the_command_at_either_timeout() {
    let server = Server::start("/", Answer::After(Duration::from_secs(60)));
    for (command, words) in
        [("pools --request-timeout 2s", "--request-timeout"), ("uninstall --timeout 2s", "longer --timeout")]
    {
        let start = Instant::now();
        server.run(command).expect(2, &["no answer in", words]);
        assert!(start.elapsed() < Duration::from_secs(5), "{command}: {:?}", start.elapsed());
    }
}

#[test]
fn a_page_that_breaks_off_is_an_error() {
    for (answer, words) in [
        (Answer::CutConnection, "breaks off"),
        (Answer::CutJson, "breaks off"),
        (Answer::NotAList, "missing field `items`"),
    ] {
        assert_eq!(Server::start("/pods", answer).run("pools").expect(2, &[words]).stdout, "");
    }
}

#[test]
fn an_optional_kind_that_fails_is_not_checked_and_stops_nothing() {
    for (part, code, kind) in [
        ("/nodepools", 500, "NodePool"),
        ("/apis/karpenter.sh", 500, "NodePool"),
        ("/resourcequotas", 403, "permission to list resourcequotas"),
    ] {
        Server::start(part, Answer::Refusal(code))
            .run("what-if drain node-1")
            .expect(1, &["default/web", "effects may be missed", kind]);
    }
    Server::start("/nodes", Answer::Refusal(500)).run("what-if drain node-1").expect(2, &["the fake says no"]);
}

#[test]
fn a_misspelt_name_fails_before_the_pods_are_downloaded() {
    let server = Server::start("/", Answer::Usual);
    for (command, words) in [
        ("what-if drain node-2", "node-2"),
        ("what-if drain -l agentpool=aps", "agentpool=aps"),
        ("why node/node-2", "node-2"),
        ("why deploy/wep", "Did you mean web?"),
        ("why -n shop", "there is no namespace shop"),
        ("pools aps", "aps"),
    ] {
        server.run(command).expect(2, &[words]);
        assert_eq!(server.take_count("/api/v1/pods"), 0, "{command}");
    }
}

#[test]
fn a_healthy_workload_needs_only_the_pods_of_its_namespace() {
    let server = Server::start("/", Answer::Usual);
    for command in ["why", "why deploy/web"] {
        server.run(command).expect(0, &[]);
        assert_eq!(server.take_count("/api/v1/pods"), 0, "{command}");
    }
}
