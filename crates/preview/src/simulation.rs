//! Sending the inputs through the real module, with their Namespaces and Pods as the cluster.

use std::collections::HashMap;
use std::io::{self, IsTerminal};
use std::sync::Arc;
use std::thread;

use anyhow::{Context, Result, ensure};
use policy_host::{Grant, Lookups, Objects, Policy, Review};
use serde_json::{Value, json};

use crate::cli::Inputs;
use crate::files::{self, TextFile};
use crate::manifests::{self, Manifest};
use crate::settings;
use crate::terminal::{self, Page, Progress, RED, YELLOW};

pub struct Simulation {
    pub settings: Value,
    pub files: Vec<TextFile>,
    pub manifests: Vec<Manifest>,
    policy: Policy,
    excluded_namespaces: Vec<String>,
    new_nodes: bool,
    /// Places in `manifests`. A request is shown only what it could ask for, so that its cost does not grow with the input.
    namespaces: HashMap<String, usize>,
    pods_by_node: HashMap<String, Vec<usize>>,
}

impl Simulation {
    pub fn new(policy: Policy, inputs: &Inputs) -> Result<Self> {
        ensure!(
            !inputs.files.is_empty() || !io::stdin().is_terminal(),
            "no input: name files or folders, or pipe manifests in"
        );
        let paths = if inputs.files.is_empty() { &["-".into()][..] } else { &inputs.files };
        let from_stdin = paths.iter().chain([&inputs.settings]).filter(|path| files::is_stdin(path)).count();
        ensure!(from_stdin <= 1, "standard input can be read only once: put the settings or the manifests in a file");
        let settings::Loaded { settings, excluded_namespaces } = settings::load(&inputs.settings, &policy)?;
        let files = files::read_all(paths)?;
        for file in &files {
            file.traps().for_each(|trap| terminal::warn(format_args!("{}:{}: {}", file.name, trap.line, trap.message)));
        }
        let manifests = manifests::find(&files, &inputs.namespace)?;
        if manifests.is_empty() {
            terminal::warn("there is no Kubernetes object among the inputs; did the command that gives them fail?");
        }
        let (new_nodes, namespaces, pods_by_node) = (inputs.new_nodes, HashMap::new(), HashMap::new());
        let simulation =
            Self { settings, files, manifests, policy, excluded_namespaces, new_nodes, namespaces, pods_by_node };
        let simulation = simulation.indexed();
        let acts_at_registration = !simulation.settings["nodes"]["removeTaints"].is_null();
        if acts_at_registration && simulation.manifests.iter().any(|manifest| simulation.is_existing_node(manifest)) {
            terminal::warn(
                "removeTaints acts only as a node registers; add --new-nodes to see that for nodes that exist",
            );
        }
        Ok(simulation)
    }

    fn indexed(mut self) -> Self {
        for (index, manifest) in self.manifests.iter().enumerate() {
            if manifest.is_core("Namespace") {
                self.namespaces.insert(manifest.identity.name.clone(), index);
            } else if let Some(node) =
                self.object(manifest)["spec"]["nodeName"].as_str().filter(|_| manifest.is_core("Pod"))
            {
                self.pods_by_node.entry(node.to_owned()).or_default().push(index);
            }
        }
        self
    }

    pub fn object(&self, manifest: &Manifest) -> &Value {
        self.pointed(manifest, &manifest.place.pointer)
    }

    fn pointed(&self, manifest: &Manifest, pointer: &str) -> &Value {
        let document = &self.files[manifest.place.file].documents[manifest.place.document];
        document.value.pointer(pointer).expect("the pointer was made from this document")
    }

    /// The file and line of the object's document and, in a list, its place.
    pub fn location(&self, manifest: &Manifest) -> String {
        let file = &self.files[manifest.place.file];
        let index = manifest.place.pointer.rsplit('/').find_map(|step| step.parse::<usize>().ok());
        let item = index.map(|index| format!(", item {}", index + 1)).unwrap_or_default();
        format!("{}:{}{item}", file.name, file.documents[manifest.place.document].line)
    }

    pub fn is_existing_node(&self, manifest: &Manifest) -> bool {
        manifest.is_core("Node") && manifests::is_stored(self.object(manifest)) && !self.new_nodes
    }

    /// A captured request as it is; an empty write to a Node that exists; and the creation of anything else.
    pub fn request(&self, manifest: &Manifest) -> Value {
        if let Some(pointer) = &manifest.request_pointer {
            return self.pointed(manifest, pointer).clone();
        }
        let object = self.object(manifest);
        let is_update = self.is_existing_node(manifest);
        let (group, version) = manifest.group_and_version();
        let kind = &manifest.identity.kind;
        let mut request = json!({
            "uid": "policy-preview",
            "kind": {"group": group, "version": version, "kind": kind},
            "name": manifest.identity.name,
            "namespace": manifest.identity.namespace,
            "operation": if is_update { "UPDATE" } else { "CREATE" },
            "userInfo": {"username": "policy-preview", "groups": ["system:authenticated"]},
        });
        request["object"] = object.clone();
        if is_update {
            request["oldObject"] = object.clone();
        }
        request
    }

    /// A Node's Pods, or anything else's Namespace, with what the API server would have filled in.
    pub fn visible_to(&self, manifest: &Manifest) -> Objects {
        let places = if manifest.is_core("Node") {
            self.pods_by_node.get(&manifest.identity.name).map(Vec::as_slice)
        } else {
            self.namespaces.get(&manifest.identity.namespace).map(std::slice::from_ref)
        };
        let stored = |&index: &usize| {
            let manifest = &self.manifests[index];
            let mut object = self.object(manifest).clone();
            let filled = match manifest.identity.namespace.as_str() {
                "" => json!({"labels": {"kubernetes.io/metadata.name": manifest.identity.name}}),
                namespace => json!({"namespace": namespace}),
            };
            json_patch::merge(
                &mut object,
                &json!({"apiVersion": "v1", "kind": manifest.identity.kind, "metadata": filled}),
            );
            object
        };
        Objects(places.unwrap_or_default().iter().map(stored).collect())
    }

    pub fn review(&self, manifest: &Manifest, request: &Value) -> Result<Review> {
        if self.excluded_namespaces.contains(&manifest.identity.namespace) {
            return Ok(Review::default());
        }
        let lookups = Lookups::new(Arc::new(self.visible_to(manifest)), Grant::namespaces_and_pods());
        let review = self.policy.review(request, &self.settings, &lookups);
        let mut review = review.with_context(|| format!("{}: {}", self.location(manifest), manifest.identity))?;
        if let Some(mutated) = &mut review.mutated_object {
            keep_key_order(mutated, &request["object"]);
        }
        for message in review.warnings.iter_mut().chain(&mut review.rejection) {
            *message = message.replace("Host error: cannot find", "the inputs must include");
        }
        Ok(review)
    }

    /// One review for each of `manifests`.
    pub fn review_all(&self) -> Result<Vec<Review>> {
        in_parallel("running the policy", &self.manifests, |manifest| self.review(manifest, &self.request(manifest)))
    }

    /// Adds the warnings, then the rejections.
    pub fn list_messages(&self, reviews: &[Review], page: &mut Page) {
        let reviewed = || self.manifests.iter().zip(reviews);
        let about = |manifest: &Manifest| format!("{} ({})", manifest.identity, self.location(manifest));
        for (manifest, review) in reviewed() {
            review
                .warnings
                .iter()
                .for_each(|warning| page.line(YELLOW, format_args!("warning: {}: {warning}", about(manifest))));
        }
        for (manifest, review) in reviewed() {
            review
                .rejection
                .iter()
                .for_each(|reason| page.line(RED, format_args!("rejected: {}: {reason}", about(manifest))));
        }
    }
}

/// Maps `items` on every core, keeping their order.
pub fn in_parallel<T: Sync, R: Send>(
    activity: &str,
    items: &[T],
    work: impl Fn(&T) -> Result<R> + Sync,
) -> Result<Vec<R>> {
    let progress = Progress::new(activity, items.len());
    let share = items.len().div_ceil(thread::available_parallelism().map_or(1, usize::from)).max(1);
    let run = |part: &[T]| part.iter().map(|item| work(item).inspect(|_| progress.advance(1))).collect::<Vec<_>>();
    thread::scope(|scope| {
        let workers: Vec<_> = items.chunks(share).map(|part| scope.spawn(|| run(part))).collect();
        workers.into_iter().flat_map(|worker| worker.join().expect("a worker panicked")).collect()
    })
}

/// The module writes changed keys last. People expect them where they were.
fn keep_key_order(mutated: &mut Value, original: &Value) {
    match (mutated, original) {
        (Value::Object(mutated), Value::Object(original)) => {
            let mut ordered = serde_json::Map::new();
            for (key, before) in original {
                if let Some(after) = mutated.get_mut(key) {
                    keep_key_order(after, before);
                    ordered.insert(key.clone(), after.take());
                }
            }
            ordered.extend(std::mem::take(mutated).into_iter().filter(|(key, _)| !original.contains_key(key)));
            *mutated = ordered;
        }
        // Only where nothing was added or removed do the items pair up.
        (Value::Array(mutated), Value::Array(original)) if mutated.len() == original.len() => {
            mutated.iter_mut().zip(original).for_each(|(after, before)| keep_key_order(after, before));
        }
        _ => {}
    }
}
