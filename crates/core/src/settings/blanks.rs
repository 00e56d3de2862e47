//! Keys and list items that were left empty, such as `namespaces:`. YAML reads those as `null`.
//!
//! The module reads `null` as absent, because installed settings may have it. In settings that a user has just typed,
//! a `null` is refused wherever its absence would select more than the user may have meant.

use serde_json::Value;

use super::{Diagnostic, Key, Path, Settings, Shape, Step, Syntax};
use crate::model::Effect;

/// The keys that select Pods or Nodes. None of them, and nothing under them, may be left empty.
const SELECTING_KEYS: [&str; 8] =
    ["match", "exclude", "allow", "toleratedBy", "readyWhen", "nodeSelector", "requireNodes", "preferNodes"];
const MATCH_TYPES: [&str; 5] = ["PodMatch", "NodeMatch", "Readiness", "ReadyWhen", "PodQuery"];

impl Key {
    /// Whether typed settings must give this key a value, if they have the key.
    pub fn needs_value(&self) -> bool {
        SELECTING_KEYS.contains(&self.name) || MATCH_TYPES.contains(&self.declared_by)
    }
}

impl Syntax {
    /// The fields of a toleration or a taint that stand for "any" when they are absent.
    pub fn fields_that_need_a_value(self) -> &'static [&'static str] {
        match self {
            Self::Toleration => &["key", "effect"],
            Self::ReservedTaint => &["value"],
            Self::RemovedTaint => &["effect"],
            _ => &[],
        }
    }
}

impl Settings<'_> {
    /// The errors for what was left empty in settings that a user has typed.
    pub fn refuse_blanks(written: &Value) -> Vec<Diagnostic> {
        let mut blanks = Blanks(Vec::new());
        blanks.find(written, &Self::shape(), &Path::default());
        blanks.0
    }

    /// Removes every `null` from installed settings. They keep their meaning, and can then be used as typed settings.
    pub fn remove_blanks(written: &mut Value) {
        match written {
            Value::Array(items) => {
                items.retain(|item| !item.is_null());
                items.iter_mut().for_each(Self::remove_blanks);
            }
            Value::Object(members) => {
                members.retain(|_, member| !member.is_null());
                members.values_mut().for_each(Self::remove_blanks);
            }
            _ => {}
        }
    }
}

struct Blanks(Vec<Diagnostic>);

impl Blanks {
    fn find(&mut self, value: &Value, shape: &Shape, path: &Path) {
        match shape {
            Shape::NotEmpty(inner) | Shape::Required(inner) => self.find(value, inner, path),
            Shape::List { item: shape, .. } if value.is_array() => {
                self.each_item(value, path, |blanks, item, path| blanks.find(item, shape, path));
            }
            Shape::List { item, .. } => self.find(value, item, &path.clone().index(0)),
            Shape::Map { keys, .. } => {
                for (key, member) in keys.iter().filter_map(|key| Some((key, value.get(key.name)?))) {
                    let path = path.clone().key(key.name);
                    if member.is_null() && key.needs_value() {
                        self.refuse_key(path, absence_of(key.name));
                    } else {
                        self.find(member, &key.shape, &path);
                    }
                }
            }
            Shape::Value(Syntax::Selector(_) | Syntax::Alternatives | Syntax::LabelMap | Syntax::GateLabels) => {
                self.find_in_labels(value, path);
            }
            Shape::Value(syntax) => self.find_in_fields(value, *syntax, path),
            Shape::Choice(_) => {}
        }
    }

    fn each_item(&mut self, list: &Value, path: &Path, visit: impl Fn(&mut Self, &Value, &Path)) {
        for (index, item) in list.as_array().into_iter().flatten().enumerate() {
            let path = path.clone().index(index);
            if item.is_null() {
                self.0.push(Diagnostic::error(path, &"is an empty item", &"fill the item in, or remove it"));
            } else {
                visit(self, item, &path);
            }
        }
    }

    /// In a selector or a map of labels. Only an expression's `values` may be empty, which `Exists` asks for.
    fn find_in_labels(&mut self, value: &Value, path: &Path) {
        self.each_item(value, path, Self::find_in_labels);
        let is_expression = path.0.iter().any(|step| matches!(step, Step::Key(key) if key == "matchExpressions"));
        for (key, member) in value.as_object().into_iter().flatten() {
            let path = path.clone().key(key);
            match member {
                Value::Null if is_expression => {}
                Value::Null if ["matchLabels", "matchExpressions", "anyOf"].contains(&key.as_str()) => {
                    self.refuse_key(path, absence_of(key));
                }
                Value::Null => {
                    let help = "give the key a value, write \"\" for the empty value, or remove the key";
                    self.0.push(Diagnostic::error(path, &"has no value, so it would be ignored", &help));
                }
                _ => self.find_in_labels(member, &path),
            }
        }
    }

    /// In a toleration or a taint, whose fields may be in any letter case.
    fn find_in_fields(&mut self, value: &Value, syntax: Syntax, path: &Path) {
        let fields = || value.as_object().into_iter().flatten();
        let evicts = fields().any(|(name, text)| {
            name.eq_ignore_ascii_case("effect")
                && text.as_str().is_some_and(|text| Effect::parse(text.trim_ascii()) == Ok(Effect::NoExecute))
        });
        for (name, _) in fields().filter(|(_, field)| field.is_null()) {
            if let Some(field) = syntax.fields_that_need_a_value().iter().find(|it| it.eq_ignore_ascii_case(name)) {
                self.refuse_key(path.clone().key(name), &format!("it would stand for every {field}"));
            } else if syntax == Syntax::Toleration && evicts && name.eq_ignore_ascii_case("tolerationSeconds") {
                self.refuse_key(path.clone().key(name), "the taint would be tolerated for ever");
            }
        }
    }

    fn refuse_key(&mut self, path: Path, outcome: &str) {
        let message = format_args!("has no value, so {outcome}");
        self.0.push(Diagnostic::error(path, &message, &"give the key a value, or remove the key"));
    }
}

/// What the module does when this key is absent.
fn absence_of(key: &str) -> &'static str {
    match key {
        "match" => "it would match everything",
        "namespaces" => "it would match every namespace, kube-system included",
        "exclude" => "it would exclude nothing",
        "allow" | "toleratedBy" => "it could mean every Pod or no Pod",
        _ => "it would be ignored, and would limit nothing",
    }
}
