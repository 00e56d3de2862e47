//! Runs Kubewarden's own binaries, if `KWCTL` and `POLICY_SERVER` have their paths.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::case::RecordedCluster;
use crate::try_run;

pub fn binary(variable: &str) -> Option<PathBuf> {
    std::env::var_os(variable).filter(|path| !path.is_empty()).map(PathBuf::from)
}

/// Without a trust file, kwctl and policy-server download Sigstore's. An empty file prevents the download.
pub fn stay_offline(command: &mut Command, folder: &Path) {
    fs::write(folder.join("trust.json"), "{}").unwrap();
    command.arg("--sigstore-trust-config").arg(folder.join("trust.json"));
}

pub struct Kwctl {
    binary: PathBuf,
    folder: tempfile::TempDir,
}

impl Kwctl {
    pub fn from_environment() -> Self {
        Self { binary: binary("KWCTL").expect("KWCTL names Kubewarden's kwctl"), folder: tempfile::tempdir().unwrap() }
    }

    pub fn command(&self, subcommand: &str) -> Command {
        let mut command = Command::new(&self.binary);
        command.arg(subcommand).env("XDG_CACHE_HOME", self.folder.path()).env("NO_COLOR", "1");
        if subcommand == "run" {
            stay_offline(&mut command, self.folder.path());
        }
        command
    }

    /// Returns kwctl's AdmissionResponse. Look-ups get the answers that `cluster` has recorded.
    pub fn replay(
        &self,
        module: &Path,
        request: &Value,
        settings: &Value,
        cluster: Option<&RecordedCluster>,
    ) -> Result<Value, String> {
        let session = self.folder.path().join("session.yaml");
        fs::write(&session, Value::from_iter(cluster.into_iter().flat_map(recording)).to_string()).unwrap();
        let mut command = self.command("run");
        command.args(["--allow-context-aware", "--request-path", "-", "--settings-json", &settings.to_string()]);
        command.arg("--replay-host-capabilities-interactions").arg(session).arg(module);
        try_run(&mut command, &request.to_string()).map(|response| serde_json::from_str(&response).unwrap())
    }
}

fn recording(cluster: &RecordedCluster) -> Vec<Value> {
    let exchanges = cluster.exchanges.lock().unwrap();
    let recorded = exchanges.iter().map(|(query, found)| {
        let mut fields = json!({"api_version": query.api_version, "kind": query.kind, "namespace": query.namespace, "field_masks": query.field_masks});
        let (tag, reply) = if let Some(name) = &query.name {
            (fields["name"], fields["disable_cache"]) = (name.as_str().into(), false.into());
            ("KubernetesGetResource", found.as_ref().and_then(|found| found.first().cloned()))
        } else {
            fields["label_selector"] = query.label_selector.clone().into();
            ("KubernetesListResourceNamespace", found.as_ref().map(|found| json!({"metadata": {}, "items": found})))
        };
        let response = match reply {
            Some(reply) => json!({"type": "Success", "payload": reply.to_string()}),
            None => json!({"type": "Error", "message": "not found"}),
        };
        json!({"type": "Exchange", "request": format!("!{tag} {fields}"), "response": response})
    });
    recorded.collect()
}

/// The object with an AdmissionResponse's patch applied, if it has one.
pub fn patched(object: &Value, response: &Value) -> Option<Value> {
    let patch: json_patch::Patch =
        serde_json::from_slice(&BASE64_STANDARD.decode(response["patch"].as_str()?).unwrap()).unwrap();
    let mut object = object.clone();
    json_patch::patch(&mut object, &patch).unwrap();
    Some(object)
}
