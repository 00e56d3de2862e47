use std::fs;
use std::net::TcpStream;
use std::process::{Command, Stdio};

use e2e_tests::cluster::{Process, eventually, free_port};
use e2e_tests::kwctl::{self, Kwctl};
use e2e_tests::{MODULE, module_bytes, path, preset, read, run, yaml};
use policy_host::{Lookups, Policy};
use serde_json::json;

#[test]
fn the_pushed_artifact_can_be_pulled_and_run() {
    let folder = tempfile::tempdir().unwrap();
    let address = format!("127.0.0.1:{}", free_port());
    let config = json!({"version": "0.1", "storage": {"filesystem": {"rootdirectory": folder.path().join("store")}}, "http": {"addr": address}});
    fs::write(folder.path().join("registry.yml"), config.to_string()).unwrap();
    let mut registry = Command::new("docker-registry");
    registry.arg("serve").arg(folder.path().join("registry.yml")).stdout(Stdio::null()).stderr(Stdio::null());
    let _registry =
        Process(registry.spawn().expect("docker-registry is missing: install Debian's package of that name"));
    eventually("the registry listens", || TcpStream::connect(&address).is_ok());

    let image = format!("{address}/policies/taints:v0");
    // Other tests are reading the module, so it must not be built again.
    run(
        Command::new("make").current_dir(path("")).args([
            "--old-file",
            MODULE,
            "push",
            "ORAS_FLAGS=--plain-http",
            &format!("IMAGE={image}"),
        ]),
        "",
    );
    let oras = |arguments: &[&str]| {
        run(Command::new("oras").current_dir(folder.path()).args(arguments).args(["--plain-http", &image]), "")
    };
    let manifest = yaml(&oras(&["manifest", "fetch"]));
    assert_eq!(
        (&manifest["config"]["mediaType"], &manifest["config"]["size"]),
        (&json!("application/vnd.wasm.config.v1+json"), &json!(2))
    );
    assert_eq!(manifest["layers"].as_array().unwrap().len(), 1);
    assert_eq!(manifest["layers"][0]["mediaType"], "application/vnd.wasm.content.layer.v1+wasm");
    assert_eq!(manifest["annotations"]["io.kubewarden.policy.title"], "taints-and-tolerations-policy");
    assert!(manifest["annotations"]["io.kubewarden.policy.usage"].is_null());

    oras(&["pull"]);
    let pulled = fs::read(folder.path().join(MODULE)).unwrap();
    assert!(pulled == module_bytes());
    let request = &yaml(&read("examples/pod-create.json"))["request"];
    let review = Policy::load(&pulled).unwrap().review(request, &preset("spot"), &Lookups::none()).unwrap();
    assert_eq!(review.applied(), Some("spot"));

    let Some(kwctl) = Kwctl::from_environment("kwctl on the pushed artifact") else { return };
    let sources = folder.path().join("sources.yml");
    fs::write(&sources, json!({"insecure_sources": [address]}).to_string()).unwrap();
    let uri = format!("registry://{image}");
    let mut command = kwctl.command("run");
    command.current_dir(path("")).args(["-s", "policy-settings/spot.yaml", "-r", "examples/pod-create.json", &uri]);
    let response = yaml(&run(command.arg("--sources-path").arg(&sources), ""));
    assert_eq!(kwctl::patched(&request["object"], &response), review.mutated_object);
    let inspected = yaml(&run(kwctl.command("inspect").args(["-o", "yaml"]).arg(path(MODULE)), ""));
    assert_eq!((&inspected["protocolVersion"], &inspected["mutating"]), (&json!("v1"), &json!(true)));
    let scaffold =
        yaml(&run(kwctl.command("scaffold").args(["manifest", "-t", "ClusterAdmissionPolicy"]).arg(path(MODULE)), ""));
    assert_eq!(scaffold["spec"]["rules"], yaml(&read("metadata.yml"))["rules"]);
}
