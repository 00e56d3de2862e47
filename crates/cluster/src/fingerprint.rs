//! Tells whether two Pod templates are the same, without holding either.
//!
//! The API server fills in defaults and drops empty values, so a manifest's text differs from the stored object's. Both
//! are reduced to one form. A default that is missing here makes two templates differ, which is the safe mistake.

use std::hash::{Hash, Hasher};

use serde::Deserialize;
use serde_json::{Map, Value};

use crate::{Object, Quantity};

/// A dump writes this annotation on each workload, because it leaves most of the template out. The value is the
/// fingerprint of the whole template, a slash, and the fingerprint of the part that is in the dump.
pub const TEMPLATE_FINGERPRINT: &str = "taints-and-tolerations/template-fingerprint";

const RESTARTED_AT: &str = "kubectl.kubernetes.io/restartedAt";
const LABELS_OF_A_JOB: [&str; 4] =
    ["controller-uid", "job-name", "batch.kubernetes.io/controller-uid", "batch.kubernetes.io/job-name"];
/// The user chooses the keys of these maps, and an empty value counts.
const TEXT_MAPS: [&str; 6] = ["labels", "annotations", "nodeSelector", "matchLabels", "volumeAttributes", "options"];
const QUANTITY_MAPS: [&str; 3] = ["requests", "limits", "overhead"];

impl Object {
    /// The same for a manifest and for the object that `kubectl apply` makes of it, and different after a change that
    /// starts a rollout. `None` if the object has no Pod template.
    ///
    /// It has only 32 bits, so that it shows no more of the template than the label `pod-template-hash` does.
    pub fn template_fingerprint(&self) -> Option<String> {
        let object = self.value();
        let own = self.fingerprint_in(&object)?;
        let noted = object["metadata"]["annotations"][TEMPLATE_FINGERPRINT].as_str().and_then(|it| it.split_once('/'));
        // The annotation is out of date in a workload that was copied from a dump and then edited.
        Some(noted.filter(|(_, of_part)| *of_part == own).map_or(own, |(of_whole, _)| of_whole.to_owned()))
    }

    /// The fingerprint of the template in `object`, which is this object's JSON or a part of it.
    pub(crate) fn fingerprint_in(&self, object: &Value) -> Option<String> {
        let paths = ["/spec/jobTemplate/spec/template", "/spec/template"];
        let mut template = paths.iter().find_map(|path| object.pointer(path)).filter(|it| it.is_object())?.clone();
        let mut remove = |path, key| template.pointer_mut(path).and_then(Value::as_object_mut)?.remove(key);
        // `kubectl apply` leaves the annotation alone, unless the manifest sets it.
        if self.is_stored {
            remove("/metadata/annotations", RESTARTED_AT);
        }
        for label in LABELS_OF_A_JOB.into_iter().filter(|_| self.identity.kind == "Job") {
            remove("/metadata/labels", label);
        }
        if self.identity.kind == "ReplicaSet" {
            remove("/metadata/labels", "pod-template-hash");
        }
        reduce("template", &mut template);
        let mut hasher = Fnv::default();
        hasher.add(&template);
        Some(format!("{:08x}", hasher.0))
    }
}

/// Removes what the API server would add or drop. `field` names the value, or the list that it is in.
fn reduce(field: &str, value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(|item| reduce(field, item)),
        Value::Object(members) if TEXT_MAPS.contains(&field) => members.retain(|_, it| !it.is_null()),
        Value::Object(members) if QUANTITY_MAPS.contains(&field) => {
            members.retain(|_, it| !it.is_null());
            members.values_mut().for_each(reduce_quantity);
        }
        Value::Object(members) => {
            members.iter_mut().for_each(|(key, member)| reduce(key, member));
            members.retain(|key, member| !is_dropped(field, key, member) && !is_default(field, key, member));
            reduce_by_other_fields(field, members);
        }
        _ if ["sizeLimit", "divisor"].contains(&field) && *value != "0" => reduce_quantity(value),
        _ => {}
    }
}

/// `1024Mi` is stored as `1Gi`, but `1073741824` stays, and that difference rolls a StatefulSet out.
fn reduce_quantity(value: &mut Value) {
    let Ok(quantity) = Quantity::deserialize(&*value) else { return };
    let is_binary = value.as_str().is_some_and(|it| it.ends_with('i')) && quantity.thousandths() % 1_024_000 == 0;
    let mut hasher = Fnv::default();
    quantity.hash(&mut hasher);
    *value = format!("{}{}", hasher.0, if is_binary { "i" } else { "" }).into();
}

/// Go omits an empty value, unless the field is a pointer.
fn is_dropped(parent: &str, key: &str, value: &Value) -> bool {
    match value {
        Value::Null => true,
        Value::Array(items) => items.is_empty(),
        Value::Object(members) => {
            let is_always_there = match key {
                "resources" => parent != "spec",
                "securityContext" => parent == "spec",
                _ => key == "metadata",
            };
            members.is_empty() && (is_always_there || TEXT_MAPS.contains(&key) || QUANTITY_MAPS.contains(&key))
        }
        Value::String(text) => text.is_empty() && !["storageClassName", "runtimeClassName"].contains(&key),
        Value::Bool(is_set) => {
            let is_plain = ["hostNetwork", "hostPID", "hostIPC", "stdin", "stdinOnce", "tty"].contains(&key);
            !is_set && (is_plain || (key == "readOnly" && parent != "csi"))
        }
        Value::Number(_) => *value == 0 && (key == "hostPort" || is_of_a_probe(parent, key)),
    }
}

fn is_of_a_probe(parent: &str, key: &str) -> bool {
    parent.ends_with("Probe") && key != "terminationGracePeriodSeconds"
}

fn is_default(parent: &str, key: &str, value: &Value) -> bool {
    match (parent, key) {
        ("spec", "restartPolicy") => value == "Always",
        ("spec", "dnsPolicy") => value == "ClusterFirst",
        ("spec", "schedulerName") => value == "default-scheduler",
        ("spec", "terminationGracePeriodSeconds") => value == 30,
        ("spec", "volumeMode") => value == "Filesystem",
        (_, "terminationMessagePath") => value == "/dev/termination-log",
        (_, "terminationMessagePolicy") => value == "File",
        ("ports", "protocol") => value == "TCP",
        (_, "timeoutSeconds" | "successThreshold") => value == 1,
        (_, "periodSeconds") => value == 10,
        (_, "failureThreshold") => value == 3,
        ("httpGet", "path") => value == "/",
        ("httpGet", "scheme") => value == "HTTP",
        ("fieldRef", "apiVersion") => value == "v1",
        ("resourceFieldRef", "divisor") => value == "0",
        ("fileKeyRef", "optional") => value == false,
        (_, "defaultMode") => value == 0o644,
        ("serviceAccountToken", "expirationSeconds") => value == 3600,
        // A volume without a source is an emptyDir.
        ("volumes", "emptyDir") => value.as_object().is_some_and(Map::is_empty),
        ("iscsi", "iscsiInterface") => value == "default",
        ("azureDisk", "cachingMode") => value == "ReadWrite",
        ("azureDisk", "fsType") => value == "ext4",
        ("azureDisk", "kind") => value == "Shared",
        _ => false,
    }
}

/// Removes the defaults that depend on another field.
fn reduce_by_other_fields(field: &str, members: &mut Map<String, Value>) {
    for (image, policy) in [("image", "imagePullPolicy"), ("reference", "pullPolicy")] {
        let default = members.get(image).and_then(Value::as_str).map(default_pull_policy);
        if default.is_some() && members.get(policy).and_then(Value::as_str) == default {
            members.remove(policy);
        }
    }
    // The old name of the field, which the API server keeps equal to the new one.
    if let Some(account) = (field == "spec").then(|| members.remove("serviceAccount")).flatten() {
        members.entry("serviceAccountName").or_insert(account);
    }
}

fn default_pull_policy(image: &str) -> &'static str {
    let (name, digest) = image.split_once('@').unzip();
    let tag = name.unwrap_or(image).rsplit_once(':').map(|(_, tag)| tag).filter(|it| !it.contains('/'));
    if tag.map_or(digest.is_none(), |it| it == "latest") { "Always" } else { "IfNotPresent" }
}

/// FNV-1a. Dumps store its results, so it must not change.
struct Fnv(u32);

impl Default for Fnv {
    fn default() -> Self {
        Self(0x811c_9dc5)
    }
}

impl Fnv {
    fn add(&mut self, value: &Value) {
        match value {
            Value::Object(members) => {
                let mut members = Vec::from_iter(members);
                members.sort_by_key(|(key, _)| *key);
                self.write(b"{");
                for (key, member) in members {
                    self.write(key.as_bytes());
                    self.write(b":");
                    self.add(member);
                }
                self.write(b"}");
            }
            Value::Array(items) => {
                self.write(b"[");
                items.iter().for_each(|item| self.add(item));
                self.write(b"]");
            }
            scalar => self.write(format!("{scalar},").as_bytes()),
        }
    }
}

impl Hasher for Fnv {
    fn write(&mut self, bytes: &[u8]) {
        self.0 = bytes.iter().fold(self.0, |hash, byte| (hash ^ u32::from(*byte)).wrapping_mul(0x0100_0193));
    }

    /// The default depends on the processor's byte order.
    fn write_i128(&mut self, number: i128) {
        self.write(&number.to_le_bytes());
    }

    fn finish(&self) -> u64 {
        self.0.into()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::Origin;

    fn of_container(container: Value) -> String {
        let object = json!({"metadata": {"name": "web"}, "spec": {"template": {"spec": {"containers": [container]}}}});
        let object = Object::from_value(&object, ("apps/v1", "Deployment"), "shop", Origin::default()).unwrap();
        object.template_fingerprint().unwrap()
    }

    #[test]
    fn a_default_does_not_count_but_any_other_value_does() {
        let plain = of_container(json!({"image": "registry:5000/web"}));
        let stored = json!({"imagePullPolicy": "Always", "image": "registry:5000/web", "resources": {}, "args": []});
        assert_eq!(of_container(stored), plain);
        for (key, value) in [
            ("imagePullPolicy", json!("IfNotPresent")),
            ("args", json!([""])),
            ("securityContext", json!({})),
            ("restartPolicy", json!("Always")),
        ] {
            assert_ne!(of_container(json!({"image": "registry:5000/web", key: value})), plain, "{key}");
        }
    }

    #[test]
    fn quantities_count_as_they_are_stored() {
        let of = |amount: Value| of_container(json!({"resources": {"requests": {"memory": amount}}}));
        assert_eq!(of(json!(0.5)), of(json!("500m")));
        assert_eq!(of(json!("0.5Gi")), of(json!("512Mi")));
        assert_eq!(of(json!("0.1Gi")), of(json!("107374182400m")));
        assert_ne!(of(json!("1Gi")), of(json!(1 << 30)));
        assert_ne!(of(json!("2Ti")), of(json!("3Ti")));
    }
}
