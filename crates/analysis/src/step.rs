//! One piece of advice, with the command that carries it out.

use policy_cluster::Identity;

use crate::shell_word;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, serde::Serialize)]
pub struct Step {
    pub text: String,
    pub command: Option<String>,
}

impl Step {
    pub fn new(text: impl ToString) -> Self {
        Self { text: text.to_string(), command: None }
    }

    pub fn kubectl(self, words: &[&str]) -> Self {
        Self { command: Some(command(words)), ..self }
    }

    pub fn on(self, verb: &str, object: &Identity, rest: &[&str]) -> Self {
        Self { command: Some(command_on(verb, object, rest)), ..self }
    }

    pub fn deleting_pod(self, pod: &Identity, flags: &[&str]) -> Self {
        self.on("delete", pod, &[flags, &[NO_WAIT]].concat())
    }
}

/// A kubectl command, with each word quoted for a shell.
fn command(words: &[&str]) -> String {
    Vec::from_iter(["kubectl"].iter().chain(words).map(|word| shell_word(word))).join(" ")
}

/// A kubectl command on one object. `verb` is such as `rollout restart`, and `rest` comes after the object.
pub fn command_on(verb: &str, object: &Identity, rest: &[&str]) -> String {
    let name = format!("{}/{}", object.kind.to_lowercase(), object.name);
    let namespace = ["-n", &object.namespace].into_iter().filter(|_| !object.namespace.is_empty());
    command(&Vec::from_iter(verb.split(' ').chain([name.as_str()]).chain(namespace).chain(rest.iter().copied())))
}

/// kubectl can miss that a Pod is gone if a StatefulSet reuses the name at once, and then waits for ever.
pub const NO_WAIT: &str = "--wait=false";
