//! Reads the Kubernetes objects of files while they stream in, on all processors.

use std::collections::BTreeMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Mutex;

use anyhow::{Context, Result, bail, ensure};
use kube_yaml::{Batch, Batches};
use policy_analysis::Progress;
use policy_cluster::dump::is_marker;
use policy_cluster::{Object, ObjectReader};
use rayon::prelude::*;
use serde_json::Value;

use super::dump::{Dump, DumpFile};
use super::files::{self, located};
use super::objects::{self, Found, KIND_TO_COME, Source};
use crate::output::{self, ProgressBar};

/// The manifests of a forecast. An object that kubectl would refuse is an error, because it may be a workload.
pub fn read_manifests(files: &[PathBuf], default_namespace: &str) -> Result<Vec<Object>> {
    let mut objects = Vec::new();
    for path in files {
        let source = Source { name: files::name_of(path).into(), default_namespace, index: None };
        let mut collector = Collector { source, all: Found::default(), list_start: None, file: None };
        read_file(path, &mut collector)?;
        if let Some(origin) = collector.all.without_kind.first() {
            bail!(
                "{origin}: this has no apiVersion or no kind: correct it, or leave the file out if it is no manifest"
            );
        }
        collector.all.warnings.iter().for_each(output::warn);
        objects.append(&mut collector.all.objects);
    }
    ensure!(
        !objects.is_empty(),
        "the manifests of -f have no objects, so there is nothing to apply. If they come from another command, \
         check whether it failed"
    );
    match objects.iter().find(|it| is_marker(it)) {
        Some(marker) => bail!("{} is a dump of a cluster, not a manifest: name it with --dump", marker.origin.source),
        None => Ok(objects),
    }
}

/// Like `load`, but also keeps the text, and where each object is in it.
pub fn read_with_text(paths: &[PathBuf], default_namespace: &str) -> Result<(Vec<Object>, Dump)> {
    let mut dump = Dump::default();
    Ok((load(paths, default_namespace, Some(&mut dump))?, dump))
}

/// Every object in the files, in order. Each item of a List counts as an object.
pub(super) fn load(paths: &[PathBuf], default_namespace: &str, mut dump: Option<&mut Dump>) -> Result<Vec<Object>> {
    let mut objects = Vec::new();
    for path in files::expand(paths)? {
        let name = files::name_of(&path);
        let source =
            Source { name: name.as_str().into(), default_namespace, index: dump.as_ref().map(|dump| dump.files.len()) };
        let mut file = dump.as_ref().map(|dump| DumpFile::after(dump, name));
        let mut collector = Collector { source, all: Found::default(), list_start: None, file: file.as_mut() };
        read_file(&path, &mut collector)?;
        let Found { objects: mut own, places, warnings, without_kind } = collector.all;
        without_kind
            .iter()
            .for_each(|it| output::warn(format_args!("{it}: skipped an object that lacks apiVersion or kind")));
        warnings.iter().for_each(output::warn);
        // A copy of a large dump's objects would double their memory.
        if objects.is_empty() {
            objects = own
        } else {
            objects.append(&mut own)
        }
        if let Some((dump, file)) = dump.as_mut().zip(file) {
            dump.files.push(file);
            dump.places.extend(places);
        }
    }
    if objects.is_empty() {
        output::warn(
            "there is no Kubernetes object in the input. If the input comes from another command, check whether \
             that command failed. `diff` and `explain` can read the cluster instead, with --live",
        );
    }
    Ok(objects)
}

fn read_file(path: &Path, collector: &mut Collector<'_>) -> Result<()> {
    let (source, progress) = (collector.source, ProgressBar::default());
    let batches = Batches::new(files::open(path).with_context(|| format!("cannot read {}", source.name))?);
    // The size of a pipe is not known, so it gets no bar.
    let size = fs::metadata(path).map_or(0, |metadata| metadata.len() as usize);
    progress.start(&format!("reading {}", source.name), size);
    let read = in_parallel(
        batches,
        |batch| {
            let batch = batch.map_err(|problem| located(&source.name, &problem))?;
            Ok((objects::find(&batch, source)?, batch))
        },
        |(found, batch)| {
            if size > 0 {
                progress.advance_by(batch.text.len());
            }
            collector.add(found, &batch)
        },
    );
    progress.finish();
    read
}

/// Works on the items on all processors, and calls `take` with the results in the order of the items. So the error is
/// the first one, whichever thread found it.
fn in_parallel<I: Send, T: Send>(
    items: impl Iterator<Item = I> + Send,
    work: impl Fn(I) -> Result<T> + Sync,
    take: impl FnMut(T) -> Result<()> + Send,
) -> Result<()> {
    let queue = Mutex::new((take, 0, BTreeMap::new()));
    items.enumerate().par_bridge().try_for_each(|(number, item)| {
        let result = work(item);
        let (take, next, early) = &mut *queue.lock().expect("no thread panics while it holds the mutex");
        early.insert(number, result);
        while let Some(result) = early.remove(next) {
            result.and_then(&mut *take)?;
            *next += 1;
        }
        Ok(())
    })
}

/// Joins what the batches of one file hold.
struct Collector<'c> {
    source: Source<'c>,
    all: Found,
    /// The index of the first object of the List that is being read.
    list_start: Option<usize>,
    file: Option<&'c mut DumpFile>,
}

impl Collector<'_> {
    fn add(&mut self, mut found: Found, batch: &Batch) -> Result<()> {
        let start = self.list_start.take().unwrap_or(self.all.objects.len());
        self.all.objects.append(&mut found.objects);
        self.all.places.append(&mut found.places);
        self.all.warnings.append(&mut found.warnings);
        self.all.without_kind.append(&mut found.without_kind);
        match &batch.list {
            Some(list) if list.whole.is_some() => self.give_kinds(start, &list.head),
            Some(_) => self.list_start = Some(start),
            None => {}
        }
        self.file.as_mut().map_or(Ok(()), |file| file.append(batch))
    }

    /// Reads the items again that had to wait for their List's kind. If that says nothing of them, they are skipped.
    fn give_kinds(&mut self, start: usize, list: &Value) {
        let Found { objects, places, without_kind, .. } = &mut self.all;
        let is_waiting = |object: &Object| object.identity.kind == KIND_TO_COME.1;
        let (kind, mut reader) = (objects::kind_of_items(list), ObjectReader::new(self.source.default_namespace));
        let (mut read, mut has_skipped) = (Vec::new(), false);
        for (index, object) in objects.iter().enumerate().skip(start).filter(|(_, object)| is_waiting(object)) {
            if reader.read(&object.json(), kind, object.origin).is_some() {
                read.push(index);
            } else {
                has_skipped = true;
                without_kind.push(object.origin);
            }
        }
        read.into_iter().zip(reader.finish()).for_each(|(index, object)| objects[index] = object);
        if has_skipped {
            let mut waiting = objects.iter().map(is_waiting);
            places.retain(|_| waiting.next() == Some(false));
            objects.retain(|object| !is_waiting(object));
        }
    }
}
