//! From documents to Kubernetes objects.

use std::fmt;

use anyhow::{Result, bail};
use serde_json::Value;

use crate::files::TextFile;
use crate::terminal;

/// Where an object stands in the inputs.
#[derive(Clone)]
pub struct Place {
    pub file: usize,
    pub document: usize,
    /// A JSON Pointer into the document.
    pub pointer: String,
}

pub struct Manifest {
    pub place: Place,
    pub identity: Identity,
    pub api_version: String,
    /// For a captured admission request, the pointer to it.
    pub request_pointer: Option<String>,
}

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize)]
pub struct Identity {
    pub namespace: String,
    pub kind: String,
    pub name: String,
}

impl fmt::Display for Identity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let slash = if self.namespace.is_empty() { "" } else { "/" };
        write!(f, "{} {}{slash}{}", self.kind, self.namespace, self.name)
    }
}

impl Manifest {
    pub fn is_core(&self, kind: &str) -> bool {
        self.identity.kind == kind && self.api_version == "v1"
    }

    /// The API group and version.
    pub fn group_and_version(&self) -> (&str, &str) {
        self.api_version.split_once('/').unwrap_or(("", &self.api_version))
    }
}

/// Every object in the files, in order, with lists opened.
pub fn find(files: &[TextFile], default_namespace: &str) -> Result<Vec<Manifest>> {
    let mut manifests = Vec::new();
    for (file_index, file) in files.iter().enumerate() {
        for (index, document) in file.documents.iter().enumerate() {
            let location = format!("{}:{}", file.name, document.line);
            let mut finder = Finder { default_namespace, location, manifests: &mut manifests };
            finder.visit(&document.value, Place { file: file_index, document: index, pointer: String::new() }, None)?;
        }
    }
    Ok(manifests)
}

struct Finder<'a> {
    default_namespace: &'a str,
    location: String,
    manifests: &'a mut Vec<Manifest>,
}

impl Finder<'_> {
    /// `implied` is the API version and kind that the items of a typed list may leave out.
    fn visit(&mut self, value: &Value, place: Place, implied: Option<(&str, &str)>) -> Result<()> {
        let below = |step: &str| Place { pointer: format!("{}/{step}", place.pointer), ..place.clone() };
        if let Some(items) = value.as_array() {
            return items
                .iter()
                .enumerate()
                .try_for_each(|(at, item)| self.visit(item, below(&at.to_string()), implied));
        }
        if value.is_null() {
            return Ok(());
        }
        if !value.is_object() {
            bail!(
                "{}: this is not a Kubernetes object: give manifests, or what kubectl get -o yaml prints",
                self.location
            );
        }
        if value["kind"] == "AdmissionReview" {
            return self.visit(&value["request"], below("request"), None);
        }
        if value["kind"].is_object() && value["operation"].is_string() {
            let first = self.manifests.len();
            self.visit(&value["object"], below("object"), None)?;
            for manifest in &mut self.manifests[first..] {
                manifest.request_pointer = Some(place.pointer.clone());
                manifest.identity.namespace = value["namespace"].as_str().unwrap_or_default().to_owned();
            }
            return Ok(());
        }
        match value["apiVersion"].as_str().zip(value["kind"].as_str()).or(implied) {
            Some((api_version, kind)) if kind.ends_with("List") && value["items"].is_array() => {
                let item_kind = kind.strip_suffix("List").filter(|kind| !kind.is_empty());
                self.visit(&value["items"], below("items"), item_kind.map(|kind| (api_version, kind)))?;
            }
            Some((api_version, kind)) => self.manifests.push(self.manifest(value, place, api_version, kind)),
            None => {
                terminal::warn(format_args!("{}: passed over an object without apiVersion and kind", self.location))
            }
        }
        Ok(())
    }

    fn manifest(&self, object: &Value, place: Place, api_version: &str, kind: &str) -> Manifest {
        let text = |key| object["metadata"][key].as_str().filter(|text| !text.is_empty());
        let namespace = match (api_version, kind) {
            ("v1", "Node" | "Namespace") => "",
            _ => text("namespace").unwrap_or(self.default_namespace),
        };
        let name = text("name").or(text("generateName")).unwrap_or_default();
        let identity = Identity { namespace: namespace.into(), kind: kind.into(), name: name.into() };
        Manifest { place, identity, api_version: api_version.into(), request_pointer: None }
    }
}

/// Whether the object comes from a cluster.
pub fn is_stored(object: &Value) -> bool {
    ["uid", "resourceVersion", "creationTimestamp"].iter().any(|key| !object["metadata"][key].is_null())
}
