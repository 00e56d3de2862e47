//! Helpers for the end-to-end tests and the benchmark. A helper panics when it fails.

pub mod case;
#[cfg(feature = "harness")]
pub mod cluster;
pub mod kwctl;
pub mod mistakes;
pub mod worst_cases;

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::{Command, Output, Stdio};
use std::sync::LazyLock;

use policy_host::Policy;
use serde_json::Value;

pub const MODULE: &str = "annotated-policy.wasm";

pub static POLICY: LazyLock<Policy> = LazyLock::new(|| Policy::load(&module_bytes()).unwrap());

/// A path in the project.
pub fn path(relative: impl AsRef<Path>) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap().join(relative)
}

/// The path of a program that cargo has built in the same target folder as the running test.
pub fn program(name: &str) -> PathBuf {
    let own = std::env::current_exe().unwrap();
    own.ancestors().skip(1).find(|folder| !folder.ends_with("deps")).unwrap().join(name)
}

pub fn module_bytes() -> Vec<u8> {
    fs::read(path(MODULE)).unwrap_or_else(|error| panic!("{MODULE}: {error}; run make {MODULE}"))
}

pub fn read(relative: impl AsRef<Path>) -> String {
    let file = path(relative);
    fs::read_to_string(&file).unwrap_or_else(|error| panic!("{}: {error}", file.display()))
}

pub fn yaml(text: &str) -> Value {
    kube_yaml::from_str(text).unwrap_or_else(|problem| panic!("{problem}\n{text}"))
}

pub fn yaml_documents(text: &str) -> Vec<Value> {
    kube_yaml::documents(text).unwrap().into_iter().map(|document| document.value).collect()
}

/// The files in a folder that have this extension, sorted by name.
pub fn files(folder: impl AsRef<Path>, extension: &str) -> Vec<PathBuf> {
    let mut files: Vec<_> = fs::read_dir(path(folder)).unwrap().map(|entry| entry.unwrap().path()).collect();
    files.retain(|file| file.extension().is_some_and(|found| found == extension));
    files.sort();
    files
}

pub fn preset(name: &str) -> Value {
    yaml(&read(format!("policy-settings/{name}.yaml")))
}

/// A request that was captured from kube-apiserver 1.34.3.
pub fn captured(name: &str) -> Value {
    serde_json::from_str(&read(format!("e2e-tests/requests/{name}.json"))).unwrap()
}

/// The items of a list. An absent list has no items.
pub fn items(list: &Value) -> &[Value] {
    list.as_array().map_or(&[], Vec::as_slice)
}

pub fn merged(mut value: Value, patch: &Value) -> Value {
    json_patch::merge(&mut value, patch);
    value
}

pub fn output(command: &mut Command, input: &str) -> Output {
    let spawned = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
    let mut child =
        spawned.unwrap_or_else(|error| panic!("cannot run {:?}: {error}; is it installed?", command.get_program()));
    let mut stdin = child.stdin.take().unwrap();
    std::thread::scope(|scope| {
        scope.spawn(move || stdin.write_all(input.as_bytes()));
        child.wait_with_output().unwrap()
    })
}

/// Standard output, or standard error if the command fails.
pub fn try_run(command: &mut Command, input: &str) -> Result<String, String> {
    let Output { status, stdout, stderr } = output(command, input);
    if status.success() { Ok(String::from_utf8(stdout).unwrap()) } else { Err(String::from_utf8_lossy(&stderr).into()) }
}

pub fn run(command: &mut Command, input: &str) -> String {
    try_run(command, input).unwrap_or_else(|error| panic!("{command:?} failed: {error}"))
}

/// Prints a message that the test harness does not capture, so that it is visible when the test passes.
pub fn announce(message: &str) {
    std::io::stderr().write_all(format!("{message}\n").as_bytes()).unwrap();
}

/// The number in an environment variable, or `default` if the variable is not set.
pub fn number_from_env(variable: &str, default: usize) -> usize {
    let Ok(text) = std::env::var(variable) else { return default };
    text.parse().unwrap_or_else(|_| panic!("{variable} must be a number, not {text:?}"))
}

/// The seed for generated tests. Set `SEED` to test other inputs.
pub fn seed() -> u64 {
    number_from_env("SEED", 1) as u64
}
