//! The plugin and the controller connect where kubectl does. Most cases run kubectl too, which must agree.

mod answers;
mod certificates;
mod servers;

use std::fs;
use std::net::TcpListener;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::Command;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE_NO_PAD, Engine};
use e2e_tests::cluster::{CommandOutput, ControlPlane, Process, eventually, free_port};
use e2e_tests::{merged, output};
use k8s_openapi::jiff::Timestamp;
use serde_json::{Value, json};

use certificates::Certificates;
use servers::{Issuer, Proxy};

/// The cases are one test so that they share a control plane. Each case runs even if an earlier case fails.
#[test]
fn connects_wherever_kubectl_does() {
    let certificates = Certificates::make();
    let tokens = format!("admin,admin,1,system:masters\n{},oidc,2,system:masters\n", id_token(FAR_FUTURE));
    fs::write(certificates.path("tokens.csv"), tokens).unwrap();
    let flags = format!("{} --token-auth-file {}", certificates.api_server_flags(), certificates.path("tokens.csv"));
    let plane = ControlPlane::start_with(&[("API_ONLY", "1"), ("APISERVER_FLAGS", &flags)]);
    let fixture = Fixture { plane, certificates };
    let cases = [
        proxies_of_the_environment,
        the_proxy_of_the_kubeconfig,
        lists_of_kubeconfigs,
        impersonation,
        server_certificates,
        client_certificates,
        token_files,
        oidc,
        exec_plugins_run_once,
        the_controller_renews_an_expired_certificate,
        the_controller_renews_a_refused_token,
        timeouts,
    ];
    let failed = cases.iter().filter(|case| catch_unwind(AssertUnwindSafe(|| case(&fixture))).is_err()).count();
    assert_eq!(failed, 0, "cases failed; see above");
}

const FAR_FUTURE: u64 = 4_000_000_000;
const CONFIG: &str = "connection.yaml";

struct Fixture {
    plane: ControlPlane,
    certificates: Certificates,
}

/// Flags and variables for a command that reads `CONFIG`.
struct Attempt<'a> {
    plane: &'a ControlPlane,
    flags: Vec<String>,
    variables: Vec<(String, String)>,
}

impl Fixture {
    /// Writes `CONFIG`. `cluster` is merged into the control plane's entry.
    fn with(&self, cluster: Value, user: Value) -> Attempt<'_> {
        let server = format!("https://127.0.0.1:{}", self.plane.api.port);
        let cluster = merged(json!({"server": server, "certificate-authority": "tls.crt"}), &cluster);
        let config = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": "it", "cluster": cluster}],
            "users": [{"name": "it", "user": user}],
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
            "current-context": "it",
        });
        self.write(CONFIG, &format!("# Mine.\n{}", kube_yaml::to_yaml(&config)));
        self.attempt()
    }

    fn as_admin(&self, cluster: Value) -> Attempt<'_> {
        self.with(cluster, json!({"token": "admin"}))
    }

    fn as_user(&self, user: Value) -> Attempt<'_> {
        self.with(json!({}), user)
    }

    fn attempt(&self) -> Attempt<'_> {
        Attempt { plane: &self.plane, flags: Vec::new(), variables: Vec::new() }
    }

    fn write(&self, name: &str, text: &str) {
        fs::write(self.plane.file(name), text).unwrap();
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.plane.file(name)).unwrap()
    }

    /// An exec plugin that prints the first status on its first run, and the second from then on.
    fn with_plugin(&self, first: &Value, later: &Value) -> Attempt<'_> {
        let version = "client.authentication.k8s.io/v1";
        for (file, status) in [("first", first), ("later", later)] {
            self.write(file, &json!({"apiVersion": version, "kind": "ExecCredential", "status": status}).to_string());
        }
        self.write("runs", "");
        let script = r#"if [ -s "$LOG" ]; then cat later; else cat first; fi; echo "$KUBERNETES_EXEC_INFO" >>"$LOG""#;
        self.as_user(json!({"exec": {
            "apiVersion": version,
            "command": "sh",
            "args": ["-c", script],
            "env": [{"name": "LOG", "value": "runs"}],
            "interactiveMode": "IfAvailable",
            "provideClusterInfo": true,
        }}))
    }

    fn plugin_runs(&self) -> usize {
        self.read("runs").matches("ExecCredential").count()
    }

    fn certificate_status(&self, name: &str) -> Value {
        let read = |extension| self.certificates.read(&format!("{name}.{extension}"));
        json!({"clientCertificateData": read("crt"), "clientKeyData": read("key")})
    }
}

impl Attempt<'_> {
    fn flags(mut self, flags: &str) -> Self {
        self.flags.extend(flags.split(' ').map(str::to_owned));
        self
    }

    fn variable(mut self, name: &str, value: &str) -> Self {
        self.variables.push((name.to_owned(), value.to_owned()));
        self
    }

    fn prepare(&self, mut command: Command) -> Command {
        for name in ["HTTP_PROXY", "HTTPS_PROXY", "NO_PROXY", "KUBERNETES_SERVICE_HOST"] {
            command.env_remove(name).env_remove(name.to_lowercase());
        }
        command.current_dir(self.plane.file("")).env("KUBECONFIG", CONFIG);
        command.envs(self.variables.clone()).args(&self.flags);
        command
    }

    fn why(&self) -> CommandOutput {
        output(&mut self.prepare(self.plane.placement_command("why -A")), "").into()
    }

    fn kubectl(&self) -> Result<String, String> {
        e2e_tests::try_run(self.prepare(self.plane.command("kubectl")).args(["get", "--raw", "/api/v1/pods"]), "")
    }

    #[track_caller]
    fn both_connect(&self) {
        self.why().expect(0, &[]);
        self.kubectl().unwrap();
    }

    #[track_caller]
    fn both_fail(&self, our_words: &[&str]) {
        self.why().expect(2, our_words);
        self.kubectl().unwrap_err();
    }

    /// Returns the plugin's requests to the proxy. kubectl must use the proxy in the same cases.
    #[track_caller]
    fn requests_to(&self, proxy: &Proxy) -> String {
        self.why().expect(0, &[]);
        let requests = proxy.requests();
        self.kubectl().unwrap();
        assert_eq!(requests.is_empty(), proxy.requests().is_empty(), "kubectl differs with {:?}", self.variables);
        requests
    }

    #[track_caller]
    fn controller_gets_ready(&self) {
        let gate = json!({"name": "warm", "readyWhen": {"labels": "warm"}, "taints": ["example.com/warm:NoSchedule"]});
        let settings = json!({"nodes": {"gates": [gate]}});
        fs::write(self.plane.file("nodes.json"), settings.to_string()).unwrap();
        let (port, log) = (free_port(), fs::File::create(self.plane.file("controller.log")).unwrap());
        let arguments = format!("controller -s nodes.json --address 127.0.0.1 --port {port}");
        let mut controller =
            Process(self.prepare(self.plane.placement_command(&arguments)).stderr(log).spawn().unwrap());
        let agent = ureq::Agent::new_with_config(ureq::Agent::config_builder().proxy(None).build());
        eventually("the controller is ready", || {
            let log = fs::read_to_string(self.plane.file("controller.log")).unwrap();
            assert!(controller.0.try_wait().unwrap().is_none(), "{log}");
            agent.get(format!("http://127.0.0.1:{port}/readyz")).call().is_ok()
        });
    }
}

fn id_token(expiry: u64) -> String {
    format!("e30.{}.c2ln", BASE64_URL_SAFE_NO_PAD.encode(json!({"exp": expiry}).to_string()))
}

fn proxies_of_the_environment(fixture: &Fixture) {
    let (port, proxy) = (fixture.plane.api.port, Proxy::to(fixture.plane.api.port));
    let address = &proxy.address;
    // 0.0.0.0 leads to this machine, but does not count as loopback.
    let remote =
        || fixture.as_admin(json!({"server": format!("https://0.0.0.0:{port}"), "tls-server-name": "localhost"}));
    let through = |url: &str| remote().variable("HTTPS_PROXY", url);

    assert!(through(address).requests_to(&proxy).starts_with(&format!("CONNECT 0.0.0.0:{port} ")));
    assert!(through(&format!("{address}/")).requests_to(&proxy).starts_with("CONNECT"));
    assert!(through("").variable("https_proxy", address).requests_to(&proxy).starts_with("CONNECT"));
    assert!(
        through(&format!("http://me:p%40ss@{address}"))
            .requests_to(&proxy)
            .contains(&BASE64_STANDARD.encode("me:p@ss"))
    );
    assert!(through(&format!("socks5://{address}")).requests_to(&proxy).starts_with("SOCKS [0, 0, 0, 0]"));

    let with_port = format!("a.test, 0.0.0.0:{port}");
    for (name, list) in [("NO_PROXY", "*"), ("NO_PROXY", &with_port), ("no_proxy", "0.0.0.0/8")] {
        assert_eq!(through(address).variable(name, list).requests_to(&proxy), "");
    }
    assert_ne!(through(address).variable("NO_PROXY", "0.0.0.0:1,10.0.0.0/8").requests_to(&proxy), "");
    assert_eq!(fixture.as_admin(json!({})).variable("HTTPS_PROXY", address).requests_to(&proxy), "");

    let closed = format!("127.0.0.1:{}", free_port());
    let result = through(&format!("http://me:secret@{closed}")).why().expect(2, &[&closed, "HTTPS_PROXY", "refused"]);
    assert!(!result.stderr.contains("secret"));
    through(&format!("socks4://{address}")).why().expect(2, &["HTTPS_PROXY must be"]);
}

fn the_proxy_of_the_kubeconfig(fixture: &Fixture) {
    let (port, proxy) = (fixture.plane.api.port, Proxy::to(fixture.plane.api.port));
    let url = format!("socks5://me:secret@{}", proxy.address);
    let attempt = fixture.as_admin(json!({"server": format!("https://localhost:{port}"), "proxy-url": url}));
    let attempt = attempt.variable("HTTPS_PROXY", &format!("127.0.0.1:{}", free_port())).variable("NO_PROXY", "*");
    assert!(attempt.requests_to(&proxy).starts_with("SOCKS me:secret@localhost"));
}

fn lists_of_kubeconfigs(fixture: &Fixture) {
    fixture.write("blank", "apiVersion: v1\nkind: Config\ncurrent-context: \"\"\n");
    fixture.write("broken", "clusters: [");
    let list = |list: &str| fixture.as_admin(json!({})).variable("KUBECONFIG", list);
    list(&format!("absent::blank:{CONFIG}:absent/too")).both_connect();
    list(&format!("absent:{CONFIG}")).flags("--context it").both_connect();
    list(&format!("broken:{CONFIG}")).both_fail(&["cannot read broken"]);
    list(CONFIG).flags("--kubeconfig absent").both_fail(&["cannot read absent"]);
    list("absent:blank").why().expect(2, &["no current context in absent, blank"]);
}

fn impersonation(fixture: &Fixture) {
    let admin = || fixture.as_admin(json!({}));
    admin().flags("--as ann").both_fail(&["you do not have permission to list pods"]);
    admin().flags("--as ann --as-group a --as-group system:masters --as-group b").both_connect();
    admin().flags("--as-group system:masters").both_fail(&["add --as USER"]);
    let master = || fixture.as_user(json!({"token": "admin", "as": "ann", "as-groups": ["system:masters"]}));
    master().both_connect();
    master().flags("--as-group a").both_fail(&["you do not have permission"]);
}

fn server_certificates(fixture: &Fixture) {
    let connecting_to = |name: &str, trusted: &str| {
        let authority = fixture.certificates.path(&format!("{trusted}.crt"));
        fixture.as_admin(json!({"tls-server-name": format!("{name}.test"), "certificate-authority": authority}))
    };
    connecting_to("marked", "marked").both_connect();
    connecting_to("misnamed", "misnamed").both_fail(&["another name", "elsewhere.test", "tls-server-name"]);
    connecting_to("expired", "expired").both_fail(&["has expired"]);
    connecting_to("marked", "other").both_fail(&["marked as a CA", "certificate-authority"]);

    connecting_to("signed", "ca").both_connect();
    connecting_to("signed", "signed").both_connect();
    connecting_to("signed", "marked").both_fail(&["not signed by a trusted authority"]);
    connecting_to("old", "ca").both_fail(&["X.509 version 1", "subjectAltName"]);
    // kubectl accepts this certificate and the plugin does not, so the advice in the plugin's error must work.
    connecting_to("issued", "ca")
        .why()
        .expect(2, &["marked as a CA", "make it the kubeconfig's certificate-authority"]);
    connecting_to("issued", "issued").both_connect();

    fixture.as_admin(json!({"certificate-authority": null, "insecure-skip-tls-verify": true})).both_connect();
    let system = |file: &str| fixture.as_admin(json!({"certificate-authority": null})).variable("SSL_CERT_FILE", file);
    if cfg!(target_os = "linux") {
        system(&fixture.certificates.path("ca.crt")).both_fail(&["not signed by a trusted authority"]);
        system("tls.crt").both_connect();
    }
}

fn client_certificates(fixture: &Fixture) {
    let with_client_certificate = |certificate, key| {
        let (file, key) =
            (fixture.certificates.path(certificate), BASE64_STANDARD.encode(fixture.certificates.read(key)));
        fixture.as_user(json!({"client-certificate": file, "client-key-data": key}))
    };
    with_client_certificate("client.crt", "client.key").both_connect();
    with_client_certificate("old.crt", "old.key").both_connect();
    with_client_certificate("client.crt", "old.key").both_fail(&["does not belong to the client certificate"]);
    with_client_certificate("client.crt", "p521.key").why().expect(2, &["client key's type or size", "P-256"]);
}

fn token_files(fixture: &Fixture) {
    fixture.write("token", "admin\n");
    fixture.as_user(json!({"tokenFile": "token"})).both_connect();
    fixture.as_user(json!({"tokenFile": "absent"})).both_fail(&["cannot read the token file"]);
}

fn oidc(fixture: &Fixture) {
    let issuer = Issuer::start(&fixture.plane, id_token(FAR_FUTURE));
    let with = |settings: Value| {
        let common =
            json!({"idp-issuer-url": issuer.url, "idp-certificate-authority": "tls.crt", "client-id": "public"});
        fixture.as_user(json!({"auth-provider": {"name": "oidc", "config": merged(common, &settings)}}))
    };
    with(json!({"id-token": id_token(FAR_FUTURE)})).both_connect();
    assert_eq!(issuer.refreshes(), 0);

    // The second run and kubectl find the saved token.
    with(json!({"id-token": id_token(1), "refresh-token": "refresh-0"})).why().expect(0, &[]);
    fixture.attempt().both_connect();
    assert_eq!(issuer.refreshes(), 1);
    let saved = fixture.read(CONFIG);
    assert!(saved.starts_with("# Mine.\n") && saved.contains("refresh-1"), "{saved}");

    with(json!({"client-id": "private", "client-secret": "secret", "refresh-token": "refresh-1"})).both_connect();
    assert_eq!(issuer.refreshes(), 2);
    with(json!({"id-token": id_token(1), "refresh-token": "refresh-0"})).both_fail(&["invalid_grant", "log in again"]);
    with(json!({"id-token": id_token(1)})).both_fail(&["no refresh-token"]);
}

fn exec_plugins_run_once(fixture: &Fixture) {
    let expiring = |time: Timestamp| json!({"token": "admin", "expirationTimestamp": time.to_string()});
    let (soon, past) = (expiring(Timestamp::now() + Duration::from_secs(50)), expiring(Timestamp::UNIX_EPOCH));
    for status in [json!({"token": "admin"}), soon, past, fixture.certificate_status("client")] {
        fixture.with_plugin(&status, &status).why().expect(0, &[]);
        assert_eq!(fixture.plugin_runs(), 1, "{status}");
    }
    let exec_info: Value = serde_json::from_str(&fixture.read("runs")).unwrap();
    assert_eq!(
        (&exec_info["spec"]["interactive"], &exec_info["spec"]["cluster"]["proxy-url"]),
        (&json!(false), &Value::Null)
    );
    assert!(exec_info["spec"]["cluster"]["server"].is_string());

    fixture.with_plugin(&json!({"token": "wrong"}), &json!({})).why().expect(2, &["log in again"]);
    assert_eq!(fixture.plugin_runs(), 1);
    fixture.with_plugin(&json!({}), &json!({})).both_fail(&["plugin sh failed", "neither a token nor a certificate"]);
    let absent =
        json!({"apiVersion": "client.authentication.k8s.io/v1beta1", "command": "./absent", "installHint": "Ask Ann."});
    fixture.as_user(json!({"exec": absent})).both_fail(&["Ask Ann."]);
}

/// The first certificate has no permissions, so the controller becomes ready only if it reconnects with the second.
fn the_controller_renews_an_expired_certificate(fixture: &Fixture) {
    let expiry = json!({"expirationTimestamp": (Timestamp::now() + Duration::from_secs(5)).to_string()});
    let first = merged(fixture.certificate_status("nobody"), &expiry);
    fixture.with_plugin(&first, &fixture.certificate_status("client")).controller_gets_ready();
    assert_eq!(fixture.plugin_runs(), 2);
}

fn the_controller_renews_a_refused_token(fixture: &Fixture) {
    fixture.with_plugin(&json!({"token": "revoked"}), &json!({"token": "admin"})).controller_gets_ready();
    assert_eq!(fixture.plugin_runs(), 2);
}

fn timeouts(fixture: &Fixture) {
    fixture.as_admin(json!({})).flags("--request-timeout 0").both_connect();
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, start) = (silent.local_addr().unwrap(), Instant::now());
    let with_short_timeout = |cluster| fixture.as_admin(cluster).flags("--request-timeout 300ms").why();
    with_short_timeout(json!({"server": format!("https://{address}")})).expect(2, &["no connection after"]);
    with_short_timeout(json!({"proxy-url": format!("http://{address}")}))
        .expect(2, &["no connection through the proxy"]);
    assert!(start.elapsed() < Duration::from_secs(25));
}
