//! Prints a generated cluster as `kubectl get` would.

use std::io::{BufWriter, Write};

use anyhow::Result;
use e2e_tests::{captured, items};
use serde::Serialize;
use serde_json::ser::{PrettyFormatter, Serializer};
use serde_json::{Value, json};

use super::cluster::Item;

#[derive(Clone, Copy, Debug, PartialEq, clap::ValueEnum)]
pub enum Format {
    Json,
    Yaml,
}

/// With `is_padded`, each Pod and template also has the bulk of a real one, which no forecast reads.
pub fn write<'a>(
    cluster: impl IntoIterator<Item = &'a Item>,
    format: Format,
    is_padded: bool,
    out: impl Write,
) -> Result<()> {
    let (mut out, real_pod) = (BufWriter::with_capacity(1 << 16, out), captured("pod-create")["object"].take());
    let (start, end) = match format {
        Format::Json => ("{\n    \"apiVersion\": \"v1\",\n    \"items\": [", "\n    ],\n    \"kind\": \"List\"\n}\n"),
        Format::Yaml => ("apiVersion: v1\nitems:\n", "kind: List\n"),
    };
    out.write_all(start.as_bytes())?;
    for (index, item) in cluster.into_iter().enumerate() {
        let mut object: Value = serde_json::from_str(&item.json)?;
        if is_padded {
            pad(&mut object, &real_pod["spec"], index);
        }
        object.sort_all_objects();
        if format == Format::Yaml {
            out.write_all(kube_yaml::to_yaml(&json!([object])).as_bytes())?;
            continue;
        }
        let mut text = Vec::new();
        object.serialize(&mut Serializer::with_formatter(&mut text, PrettyFormatter::with_indent(b"    ")))?;
        out.write_all(if index == 0 { b"" } else { b"," })?;
        for line in str::from_utf8(&text)?.lines() {
            write!(out, "\n        {line}")?;
        }
    }
    out.write_all(end.as_bytes())?;
    Ok(out.flush()?)
}

fn pad(object: &mut Value, real_spec: &Value, index: usize) {
    let (is_pod, is_running) = (object["kind"] == "Pod", object["status"]["phase"] == "Running");
    let Some(spec) = object.pointer_mut(if is_pod { "/spec" } else { "/spec/template/spec" }) else { return };
    let container = &mut spec["containers"][0];
    for (key, value) in real_spec["containers"][0].as_object().into_iter().flatten() {
        container.as_object_mut().unwrap().entry(key).or_insert_with(|| value.clone());
    }
    let image = container["image"].as_str().unwrap().to_owned();
    let variable = |number| json!({"name": format!("SETTING_{number}"), "value": format!("https://{image}/{number}")});
    container["env"] = (0..25).map(variable).collect();
    // As in a real cluster, the token's volume has another name in each Pod.
    let token = is_pod.then(|| format!("kube-api-access-{index:05x}"));
    let secrets = ["config", "certificates"].map(str::to_owned).into_iter().chain(token);
    let mounts: Value =
        secrets.clone().map(|name| json!({"name": name, "mountPath": format!("/run/{name}")})).collect();
    container["volumeMounts"] = mounts.clone();
    let sources = json!([{"serviceAccountToken": {"expirationSeconds": 3607, "path": "token"}}, {"configMap": {"name": "kube-root-ca.crt"}}]);
    let volumes = secrets.map(|name| json!({"name": name, "projected": {"defaultMode": 420, "sources": sources}}));
    spec["volumes"] = items(&spec["volumes"]).iter().cloned().chain(volumes).collect();
    if is_running {
        let (resources, address) =
            (spec["containers"][0]["resources"].clone(), std::net::Ipv4Addr::from(10 << 24 | index as u32));
        object["status"]["podIPs"] = json!([{"ip": address.to_string()}]);
        object["status"]["containerStatuses"] = json!([{
            "name": "main",
            "image": image,
            "imageID": format!("{image}@sha256:{:064x}", image.len()),
            "containerID": format!("containerd://{}", String::from_iter((0..64).map(|_| fastrand::digit(16)))),
            "ready": true,
            "restartCount": 0,
            "allocatedResources": resources["requests"],
            "resources": resources,
            "state": {"running": {"startedAt": "2026-01-01T00:00:00Z"}},
            "volumeMounts": mounts,
        }]);
    }
}
