//! From documents to Kubernetes objects.

use anyhow::{Result, bail};
use kube_yaml::Outline;
use policy_analysis::Object;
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

/// Every object in the files, in order, with lists opened; and the place of each.
pub fn find<'v>(files: &'v [TextFile], default_namespace: &str) -> Result<(Vec<Object<'v>>, Vec<Place>)> {
    let mut found = Found { default_namespace, objects: Vec::new(), places: Vec::new() };
    for (file_index, file) in files.iter().enumerate() {
        for (index, document) in file.documents.iter().enumerate() {
            let place = Place { file: file_index, document: index, pointer: String::new() };
            let origin = format!("{}:{}", file.name, document.line);
            found.visit(
                Cursor { value: &document.value, outline: Some(&document.outline), file, place, origin },
                None,
            )?;
        }
    }
    Ok((found.objects, found.places))
}

/// A value in a document.
struct Cursor<'v> {
    value: &'v Value,
    outline: Option<&'v Outline>,
    file: &'v TextFile,
    place: Place,
    /// The file and line, for messages.
    origin: String,
}

impl Cursor<'_> {
    fn member(&self, key: &str) -> Self {
        Self {
            value: &self.value[key],
            outline: self.outline.and_then(|outline| Some(outline.member(key)?.1)),
            place: Place { pointer: format!("{}/{key}", self.place.pointer), ..self.place },
            origin: self.origin.clone(),
            ..*self
        }
    }

    /// An item that has no line of its own is told by its number.
    fn item(&self, index: usize) -> Self {
        let item = |index| self.outline.and_then(|outline| outline.item(index));
        let shares_line =
            |line| [index.wrapping_sub(1), index + 1].into_iter().filter_map(item).any(|other| other.line == line);
        let origin = match item(index) {
            Some(own) if shares_line(own.line) => format!("{}:{}, item {}", self.file.name, own.line, index + 1),
            Some(own) => format!("{}:{}", self.file.name, own.line),
            None => format!("{}, item {}", self.origin, index + 1),
        };
        let place = Place { pointer: format!("{}/{index}", self.place.pointer), ..self.place };
        Self { value: &self.value[index], outline: item(index), place, origin, ..*self }
    }
}

struct Found<'n, 'v> {
    default_namespace: &'n str,
    objects: Vec<Object<'v>>,
    places: Vec<Place>,
}

impl<'v> Found<'_, 'v> {
    /// `implied` is the API version and kind that the items of a typed list may leave out.
    fn visit(&mut self, at: Cursor<'v>, implied: Option<(&'v str, &'v str)>) -> Result<()> {
        let value = at.value;
        match value {
            Value::Null => return Ok(()),
            Value::Array(items) => return (0..items.len()).try_for_each(|index| self.visit(at.item(index), implied)),
            Value::Object(_) => {}
            _ => bail!(
                "{}: this is not a Kubernetes object: give manifests, or what kubectl get -o yaml prints",
                at.origin
            ),
        }
        if value["kind"] == "AdmissionReview" {
            return self.visit(at.member("request"), None);
        }
        if value["kind"].is_object() && value["operation"].is_string() {
            let first = self.objects.len();
            self.visit(at.member("object"), None)?;
            for object in &mut self.objects[first..] {
                object.request = Some(value);
                object.identity.namespace = value["namespace"].as_str().unwrap_or_default().to_owned();
            }
            return Ok(());
        }
        match value["apiVersion"].as_str().zip(value["kind"].as_str()).or(implied) {
            Some((api_version, kind)) if kind.ends_with("List") && value["items"].is_array() => {
                let item_kind = kind.strip_suffix("List").filter(|kind| !kind.is_empty());
                self.visit(at.member("items"), item_kind.map(|kind| (api_version, kind)))?;
            }
            Some((api_version, kind)) => {
                self.objects.push(Object::new(value, api_version, kind, self.default_namespace, at.origin));
                self.places.push(at.place);
            }
            None => terminal::warn(format_args!("{}: passed over an object without apiVersion and kind", at.origin)),
        }
        Ok(())
    }
}
