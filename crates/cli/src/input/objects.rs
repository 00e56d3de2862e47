//! Finds the Kubernetes objects in one batch of a file.

use anyhow::{Result, bail};
use kube_yaml::{Batch, Compact, Outline, Piece};
use policy_cluster::{Kind, Name, Object, ObjectReader, Origin};
use serde_json::Value;

use super::dump::Place;
use super::files::{self, located};

/// The kind of an item that has none of its own, until the kind of its List has been read.
pub const KIND_TO_COME: Kind<'_> = ("", "item of a List");

/// A file that is being read.
#[derive(Clone, Copy)]
pub struct Source<'s> {
    pub name: Name,
    pub default_namespace: &'s str,
    /// The file's index among the files whose text is kept.
    pub index: Option<usize>,
}

#[derive(Default)]
pub struct Found {
    pub objects: Vec<Object>,
    /// One for each object, if the text is kept.
    pub places: Vec<Place>,
    pub warnings: Vec<String>,
    /// The objects that were skipped, because they lack apiVersion or kind.
    pub without_kind: Vec<Origin>,
}

pub fn find(batch: &Batch, source: Source<'_>) -> Result<Found> {
    let mut finder = Finder { source, reader: ObjectReader::new(source.default_namespace), found: Found::default() };
    let implied = batch.list.as_ref().and_then(|list| match &list.head {
        head if head.is_object() && (head["kind"].is_null() || head["apiVersion"].is_null()) => Some(KIND_TO_COME),
        head => kind_of_items(head),
    });
    batch.for_each(|piece, compact| match compact {
        Some(Compact { json, kind, .. }) if kind != Some("AdmissionReview") => {
            // An item in YAML reads as a list of one.
            let pointer = if batch.list.is_some() && !piece.is_json { "/0" } else { "" };
            let place = |file| Place { file, piece: piece.clone(), document: 0, pointer: pointer.to_owned() };
            finder.add(json, implied, finder.origin(piece.line, piece.index), place);
            Ok(())
        }
        _ => finder.add_slowly(batch, piece, implied),
    })?;
    Ok(Found { objects: finder.reader.finish(), ..finder.found })
}

/// The API version and kind that the items of a typed list, such as a PodList, may leave out.
pub fn kind_of_items(list: &Value) -> Option<Kind<'_>> {
    list["apiVersion"].as_str().zip(list["kind"].as_str()?.strip_suffix("List")).filter(|(_, kind)| !kind.is_empty())
}

struct Finder<'f> {
    source: Source<'f>,
    reader: ObjectReader,
    found: Found,
}

impl Finder<'_> {
    fn origin(&self, line: usize, index: Option<usize>) -> Origin {
        let counted = |number: usize| number.try_into().unwrap_or(u32::MAX);
        Origin { source: self.source.name, line: counted(line), item: index.map_or(0, |index| counted(index + 1)) }
    }

    fn add(
        &mut self,
        json: &str,
        implied: Option<Kind<'_>>,
        origin: Origin,
        place: impl FnOnce(usize) -> Place,
    ) -> Option<&mut Object> {
        let object = self.reader.read(json, implied, origin);
        match object {
            Some(_) => self.found.places.extend(self.source.index.map(place)),
            None => self.found.without_kind.push(origin),
        }
        object
    }

    fn add_slowly(&mut self, batch: &Batch, piece: &Piece, implied: Option<Kind<'_>>) -> Result<()> {
        let name = &self.source.name.as_str();
        for (index, document) in batch.documents(piece).map_err(|problem| located(name, &problem))?.iter().enumerate() {
            self.found.warnings.extend(files::surprises(document).map(|problem| located(name, problem).to_string()));
            let at = Cursor {
                value: &document.value,
                outline: Some(&document.outline),
                piece,
                document: index,
                pointer: String::new(),
                origin: self.origin(document.line, piece.index),
            };
            self.visit(&at, implied, None)?;
        }
        Ok(())
    }

    /// `request` is the admission request that the value is part of.
    fn visit(&mut self, at: &Cursor<'_>, implied: Option<Kind<'_>>, request: Option<&Value>) -> Result<()> {
        match at.value {
            Value::Null => Ok(()),
            Value::Array(items) => {
                (0..items.len()).try_for_each(|index| self.visit(&self.item(at, index), implied, request))
            }
            value if !value.is_object() => bail!(
                "{}: this is not a Kubernetes object: give manifests, or the output of `kubectl get -o yaml`",
                at.origin
            ),
            value if value["kind"] == "AdmissionReview" => self.visit(&at.member("request"), None, None),
            value if value["kind"].is_object() && value["operation"].is_string() => {
                self.visit(&at.member("object"), None, Some(value))
            }
            value if is_list(value) => self.visit(&at.member("items"), kind_of_items(value), request),
            value => {
                let place =
                    |file| Place { file, piece: at.piece.clone(), document: at.document, pointer: at.pointer.clone() };
                let object = self.add(&value.to_string(), implied, at.origin, place);
                if let Some((object, request)) = object.zip(request) {
                    object.request = Some(request.clone().into());
                    object.identity.namespace = request["namespace"].as_str().unwrap_or_default().into();
                }
                Ok(())
            }
        }
    }

    fn item<'v>(&self, list: &Cursor<'v>, index: usize) -> Cursor<'v> {
        let item = |index| list.outline.and_then(|outline| outline.item(index));
        let shares_line =
            |line| [index.wrapping_sub(1), index + 1].into_iter().filter_map(item).any(|other| other.line == line);
        let origin = match item(index) {
            Some(own) => self.origin(own.line, shares_line(own.line).then_some(index)),
            None => self.origin(list.origin.line as usize, Some(index)),
        };
        Cursor { value: &list.value[index], outline: item(index), pointer: list.below(index), origin, ..*list }
    }
}

fn is_list(value: &Value) -> bool {
    value["kind"].as_str().is_some_and(|kind| kind.ends_with("List")) && value["items"].is_array()
}

/// A value in a document.
struct Cursor<'v> {
    value: &'v Value,
    outline: Option<&'v Outline>,
    piece: &'v Piece,
    document: usize,
    pointer: String,
    origin: Origin,
}

impl Cursor<'_> {
    fn below(&self, step: impl std::fmt::Display) -> String {
        format!("{}/{step}", self.pointer)
    }

    fn member(&self, key: &str) -> Self {
        let outline = self.outline.and_then(|outline| Some(outline.member(key)?.1));
        Self { value: &self.value[key], outline, pointer: self.below(key), ..*self }
    }
}
