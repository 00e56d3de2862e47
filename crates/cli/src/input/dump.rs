//! Reads Kubernetes objects from files. Only the text and a small part of each object stay in memory.

use std::fs;
use std::path::PathBuf;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result, bail, ensure};
use kube_yaml::{Document, MAX_PIECE_BYTES, Outline, Piece, Pieces};
use policy_analysis::Progress;
use policy_cluster::{Object, Origin};
use rayon::prelude::*;
use serde_json::Value;

use crate::input::files::{self, MAX_BYTES, located};
use crate::output::{self, ProgressBar};

const PIECES_PER_TASK: usize = 64;
/// A List of at least this size is parsed item by item. A smaller List is parsed whole.
const MIN_BYTES_TO_CUT: usize = 64 << 10;
/// The memory limit for the parsed objects. Together with 1 GiB of text, it lets the command work in 2 GB.
const MAX_KEPT_BYTES: usize = 400 << 20;
/// The memory that an object needs in addition to its JSON, including its share of a report.
const BYTES_PER_OBJECT: usize = 1200;
/// A captured admission request is kept as a JSON tree, which is this many times larger than its text.
const BYTES_PER_REQUEST_BYTE: usize = 25;

#[derive(Default)]
pub struct Dump {
    pub files: Vec<DumpFile>,
    /// One place for each object, in the order of the objects.
    pub places: Vec<Place>,
}

pub struct DumpFile {
    pub name: String,
    pub pieces: Pieces,
    pub documents: Vec<Piece>,
}

/// The position of an object in the files.
#[derive(Clone)]
pub struct Place {
    pub file: usize,
    pub piece: Piece,
    /// The index of the document within the piece.
    pub document: usize,
    /// A JSON Pointer into that document.
    pub pointer: String,
}

impl Dump {
    /// Reads every object in the files, in order. Each item of a List counts as an object.
    pub fn read(paths: &[PathBuf], default_namespace: &str) -> Result<(Self, Vec<Object>)> {
        let paths = files::expand(paths)?;
        let known_bytes: u64 =
            paths.iter().filter_map(|path| fs::metadata(path).ok()).map(|metadata| metadata.len()).sum();
        ensure!(known_bytes <= MAX_BYTES, files::TOO_LARGE);
        let (mut dump, mut objects, mut left) = (Self::default(), Vec::new(), MAX_BYTES);
        let (kept_bytes, progress) = (AtomicUsize::new(0), ProgressBar::default());
        for (index, path) in paths.iter().enumerate() {
            let (name, text) = files::read_text(path, left)?;
            left = left.saturating_sub(text.len() as u64);
            progress.start(&format!("reading {name}"), text.len());
            let pieces = Pieces::new(text).map_err(|problem| located(&name, &problem))?;
            let documents = pieces.documents().map_err(|problem| located(&name, &problem))?;
            let file = DumpFile { name, pieces, documents };
            let reader = Reader { file: &file, index, default_namespace, kept_bytes: &kept_bytes, progress: &progress };
            let parsed = reader.whole_file()?;
            parsed.warnings.iter().for_each(output::warn);
            objects.extend(parsed.objects);
            dump.places.extend(parsed.places);
            dump.files.push(file);
        }
        if objects.is_empty() {
            output::warn(
                "there is no Kubernetes object in the input. If the input comes from another command, check whether \
                 that command failed. `diff` and `explain` can read the cluster instead, with --live",
            );
        }
        Ok((dump, objects))
    }

    /// Parses the document at `place` again.
    pub fn document(&self, place: &Place) -> Result<Document> {
        let file = &self.files[place.file];
        let documents = file.pieces.read(&place.piece).map_err(|problem| located(&file.name, &problem))?;
        documents.into_iter().nth(place.document).context("internal error: a document is missing from its file")
    }
}

#[derive(Default)]
struct Parsed {
    objects: Vec<Object>,
    places: Vec<Place>,
    warnings: Vec<String>,
}

impl Parsed {
    /// Parses the pieces in parallel. Returns the error that comes first in the file, whichever thread found it.
    fn in_each(pieces: &[Piece], read: impl Fn(usize, &Piece) -> Result<Self> + Sync) -> Result<Self> {
        let of_run = |(run, pieces): (usize, &[Piece])| {
            Self::join(pieces.iter().zip(run * PIECES_PER_TASK..).map(|(piece, index)| read(index, piece)))
        };
        Self::join(pieces.par_chunks(PIECES_PER_TASK).enumerate().map(of_run).collect::<Vec<_>>())
    }

    fn join(parts: impl IntoIterator<Item = Result<Self>>) -> Result<Self> {
        let mut all = Self::default();
        for part in parts {
            let Self { objects, places, warnings } = part?;
            all.objects.extend(objects);
            all.places.extend(places);
            all.warnings.extend(warnings);
        }
        Ok(all)
    }
}

/// The API version and kind that the items of a typed list may leave out.
type ImpliedKind<'v> = Option<(&'v str, &'v str)>;

/// Returns `None` if the value is not a List.
fn implied_by(list: &Value) -> Option<ImpliedKind<'_>> {
    let (api_version, kind) = list["apiVersion"].as_str().zip(list["kind"].as_str()?.strip_suffix("List"))?;
    Some((!kind.is_empty()).then_some((api_version, kind)))
}

struct Reader<'r> {
    file: &'r DumpFile,
    index: usize,
    default_namespace: &'r str,
    kept_bytes: &'r AtomicUsize,
    progress: &'r ProgressBar,
}

impl Reader<'_> {
    fn whole_file(&self) -> Result<Parsed> {
        let parsed = Parsed::in_each(&self.file.documents, |_, document| self.document(document));
        self.progress.finish();
        parsed
    }

    fn document(&self, document: &Piece) -> Result<Parsed> {
        let list = (document.span.len() >= MIN_BYTES_TO_CUT).then(|| self.file.pieces.items(document)).flatten();
        if let Some((head, items)) = &list
            && let Some(implied) = implied_by(head)
        {
            let read = |index: usize, item: &Piece| {
                let shares_line = [index.wrapping_sub(1), index + 1]
                    .iter()
                    .any(|other| items.get(*other).is_some_and(|it| it.line == item.line));
                self.piece(item, shares_line.then_some(index), implied)
            };
            let parsed = Parsed::in_each(items, read);
            // Items that fail to parse separately may parse together, for example if they share a YAML anchor.
            if parsed.is_ok() || document.span.len() > MAX_PIECE_BYTES {
                return parsed;
            }
        }
        self.piece(document, None, None)
    }

    fn piece(&self, piece: &Piece, item: Option<usize>, implied: ImpliedKind<'_>) -> Result<Parsed> {
        self.reserve_memory(0)?;
        let (name, mut parsed) = (&self.file.name, Parsed::default());
        let documents = self.file.pieces.read(piece).map_err(|problem| located(name, &problem))?;
        for (index, document) in documents.iter().enumerate() {
            parsed.warnings.extend(files::surprises(document).map(|problem| located(name, problem).to_string()));
            let place = Place { file: self.index, piece: piece.clone(), document: index, pointer: String::new() };
            let origin = origin(name, document.line, item);
            self.visit(
                Cursor { value: &document.value, outline: Some(&document.outline), file: name, place, origin },
                implied,
                &mut parsed,
            )?;
        }
        self.progress.advance_by(piece.span.len());
        Ok(parsed)
    }

    fn reserve_memory(&self, bytes: usize) -> Result<()> {
        let kept = self.kept_bytes.fetch_add(bytes, Ordering::Relaxed) + bytes;
        ensure!(
            kept <= MAX_KEPT_BYTES,
            "the objects would need over 400 MiB of memory in addition to their text: split the input, by namespace \
             for example"
        );
        Ok(())
    }

    fn visit<'v>(&self, at: Cursor<'v>, implied: ImpliedKind<'v>, parsed: &mut Parsed) -> Result<()> {
        let value = at.value;
        match value {
            Value::Null => return Ok(()),
            Value::Array(items) => {
                return (0..items.len()).try_for_each(|index| self.visit(at.item(index), implied, parsed));
            }
            Value::Object(_) => {}
            _ => bail!(
                "{}: this is not a Kubernetes object: give manifests, or the output of `kubectl get -o yaml`",
                at.origin
            ),
        }
        if value["kind"] == "AdmissionReview" {
            return self.visit(at.member("request"), None, parsed);
        }
        if value["kind"].is_object() && value["operation"].is_string() {
            let first = parsed.objects.len();
            self.visit(at.member("object"), None, parsed)?;
            for object in &mut parsed.objects[first..] {
                self.reserve_memory(value.to_string().len() * BYTES_PER_REQUEST_BYTE)?;
                object.request = Some(value.clone().into());
                object.identity.namespace = value["namespace"].as_str().unwrap_or_default().into();
            }
            return Ok(());
        }
        if let Some(implied) = implied_by(value).filter(|_| value["items"].is_array()) {
            return self.visit(at.member("items"), implied, parsed);
        }
        let Some(kind) = value["apiVersion"].as_str().zip(value["kind"].as_str()).or(implied) else {
            parsed.warnings.push(format!("{}: skipped an object that lacks apiVersion or kind", at.origin));
            return self.reserve_memory(BYTES_PER_OBJECT);
        };
        let mut value = value.clone();
        (value["apiVersion"], value["kind"]) = (kind.0.into(), kind.1.into());
        let Some(object) = Object::from_value(&value, kind, self.default_namespace, at.origin) else { return Ok(()) };
        self.reserve_memory(BYTES_PER_OBJECT)?;
        parsed.objects.push(object);
        parsed.places.push(at.place);
        Ok(())
    }
}

/// Formats `file:line`. An item that shares its line with another item also gets its number.
fn origin(file: &str, line: usize, item: Option<usize>) -> Origin {
    Origin { source: file.into(), line: line as u32, item: item.map_or(0, |index| index as u32 + 1) }
}

/// A value in a document.
struct Cursor<'v> {
    value: &'v Value,
    outline: Option<&'v Outline>,
    file: &'v str,
    place: Place,
    /// The file and line, for messages.
    origin: Origin,
}

impl Cursor<'_> {
    fn below(&self, step: impl std::fmt::Display) -> Place {
        Place { pointer: format!("{}/{step}", self.place.pointer), ..self.place.clone() }
    }

    fn member(&self, key: &str) -> Self {
        let outline = self.outline.and_then(|outline| Some(outline.member(key)?.1));
        Self { value: &self.value[key], outline, place: self.below(key), origin: self.origin, ..*self }
    }

    fn item(&self, index: usize) -> Self {
        let item = |index| self.outline.and_then(|outline| outline.item(index));
        let shares_line =
            |line| [index.wrapping_sub(1), index + 1].into_iter().filter_map(item).any(|other| other.line == line);
        let origin = match item(index) {
            Some(own) => origin(self.file, own.line, shares_line(own.line).then_some(index)),
            None => Origin { item: index as u32 + 1, ..self.origin },
        };
        Self { value: &self.value[index], outline: item(index), place: self.below(index), origin, ..*self }
    }
}
