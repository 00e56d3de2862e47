//! JSONPath, with jsonpath_lib kept behind this module.
//!
//! The library only evaluates one step of a path (a key, `*`, a slice or `..`) on one value at a time, so that the work
//! can be counted. Parsing, filters and indexes are implemented here. The library's filters can panic, take quadratic
//! time, and get `||`, `&&` and nested keys wrong. Its indexes find items in maps, and before the start of a list.
//! `library_tests.rs` compares our results with the library's wherever the library is right.

pub(crate) mod document;
mod evaluate;
#[cfg(test)]
mod library_tests;
mod parse;

use std::fmt;

pub(crate) use document::Document;
use serde_json::Value;

#[derive(Clone, Debug)]
pub struct JsonPath<'a> {
    pub text: &'a str,
    steps: Vec<Step<'a>>,
}

#[derive(Clone, Debug)]
enum Step<'a> {
    /// `descends` stands for `..`, which selects at any depth.
    Select {
        choice: Choice<'a>,
        descends: bool,
        compiled: jsonpath_lib::Compiled,
    },
    Filter(Condition<'a>),
}

#[derive(Clone, Debug)]
enum Choice<'a> {
    Keys(Vec<&'a str>),
    All,
    /// A negative index counts from the end.
    Indexes(Vec<isize>),
    /// A slice, written in the library's syntax.
    Slice(String),
}

#[derive(Clone, Debug)]
enum Condition<'a> {
    Any(Vec<Condition<'a>>),
    All(Vec<Condition<'a>>),
    Exists(Vec<Step<'a>>),
    Compare(Operand<'a>, Comparison, Operand<'a>),
}

#[derive(Clone, Debug)]
enum Operand<'a> {
    Relative(Vec<Step<'a>>),
    Literal(Value),
}

#[derive(Clone, Copy, Debug)]
enum Comparison {
    Equal,
    NotEqual,
    Less,
    LessOrEqual,
    Greater,
    GreaterOrEqual,
}

impl<'a> JsonPath<'a> {
    /// The path as a list of keys, with `None` for `*`. Returns `None` if the path has any other kind of step.
    pub fn as_keys(&self) -> Option<Vec<Option<&'a str>>> {
        let key = |step: &Step<'a>| match step {
            Step::Select { choice: Choice::All, descends: false, .. } => Some(None),
            _ => step.only_key().map(Some),
        };
        self.steps.iter().map(key).collect()
    }

    /// Whether the path, or a filter in it, can reach `field` and names the field's last key explicitly.
    pub fn names(&self, field: &[&str]) -> bool {
        names(&self.steps, field)
    }

    /// Whether the path stays within these members of the object, such as `metadata` and `spec`.
    pub fn stays_within(&self, members: &[&str]) -> bool {
        self.steps.first().and_then(Step::only_key).is_some_and(|key| members.contains(&key))
    }

    /// Finds a key such as `nvidia.com/gpu` that was written after a dot, so that its own dots split it into several
    /// keys.
    pub(crate) fn split_key(&self) -> Option<String> {
        split_key(&self.steps)
    }
}

impl PartialEq for JsonPath<'_> {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl fmt::Display for JsonPath<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.text)
    }
}

impl<'a> Step<'a> {
    fn only_key(&self) -> Option<&'a str> {
        match self {
            Self::Select { choice: Choice::Keys(keys), descends: false, .. } if keys.len() == 1 => {
                keys.first().copied()
            }
            _ => None,
        }
    }
}

/// The maps whose keys are often domain names with a path.
const KEYED_BY_DOMAIN: [&str; 7] =
    ["labels", "annotations", "nodeSelector", "limits", "requests", "allocatable", "capacity"];

fn split_key(steps: &[Step<'_>]) -> Option<String> {
    let is_map = |step: &Step<'_>| match step {
        Step::Select { choice: Choice::Keys(keys), .. } => keys.iter().any(|key| KEYED_BY_DOMAIN.contains(key)),
        _ => false,
    };
    let after_map = steps.iter().skip_while(|step| !is_map(step)).skip(1);
    let parts: Vec<_> = after_map.map_while(Step::only_key).collect();
    if parts.len() > 1 {
        return Some(parts.join("."));
    }
    steps.iter().find_map(|step| match step {
        Step::Filter(condition) => condition.paths().into_iter().find_map(split_key),
        Step::Select { .. } => None,
    })
}

fn names(steps: &[Step<'_>], field: &[&str]) -> bool {
    let Some((step, later)) = steps.split_first() else { return false };
    match step {
        Step::Filter(condition) => condition.paths().iter().any(|path| names(path, field)) || names(later, field),
        Step::Select { choice, descends, .. } => {
            let reach = if *descends { field.len() } else { 1 };
            field.iter().enumerate().take(reach).any(|(depth, key)| {
                let below = field.get(depth + 1..).unwrap_or_default();
                match choice {
                    Choice::Keys(keys) => keys.contains(key) && (below.is_empty() || names(later, below)),
                    Choice::All => names(later, below),
                    Choice::Indexes(_) | Choice::Slice(_) => false,
                }
            })
        }
    }
}

impl<'a> Condition<'a> {
    /// The paths starting at `@` that the condition reads.
    fn paths(&self) -> Vec<&[Step<'a>]> {
        match self {
            Self::Any(parts) | Self::All(parts) => parts.iter().flat_map(Self::paths).collect(),
            Self::Exists(steps) => vec![steps],
            Self::Compare(left, _, right) => {
                let relative = [left, right].into_iter().filter_map(|side| match side {
                    Operand::Relative(steps) => Some(steps.as_slice()),
                    Operand::Literal(_) => None,
                });
                relative.collect()
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use bumpalo::Bump;

    use super::*;
    use crate::json::Json;
    use crate::model::Budget;

    const POD: &str = r#"{"metadata": {"labels": {"a.b/c": "x"}}, "spec": {"hostPID": false, "priority": 5, "containers": [
        {"name": "web", "args": ["-v"], "resources": {"limits": {"cpu": "2"}}, "env": [{"name": "MODE"}]},
        {"name": "it's", "image": "it's"}
    ], "tolerations": [{"key": "k"}]}}"#;

    #[test]
    fn a_path_holds_when_it_selects_something_true() {
        let arena = Bump::new();
        let document = Document::new(Json::parse(POD, &arena).unwrap(), vec![vec!["spec", "tolerations"]]);
        for (text, expected) in [
            ("$", true),
            ("$.metadata.labels['a.b/c']", true),
            ("$.spec.hostPID", false),
            ("$.spec['hostPID','priority']", true),
            ("$.spec.containers[-1].image", true),
            ("$.spec.containers[-3]", false),
            ("$.spec[0].name", false),
            ("$.spec.containers[1:].args", false),
            ("$.spec.containers[0, 1].args", true),
            ("$.spec.containers[::2].image", false),
            ("$..cpu", true),
            ("$..key", false),
            ("$..[?(@.name == 'MODE')]", true),
            ("$.spec[?(@.priority >= 5 && @.hostPID == false)]", true),
            ("$.spec[?(4.5 > @.priority)]", false),
            ("$.spec[?(@.priority == '5')]", false),
            ("$.spec.containers[?(@.name == 'db' || @.name == 'web')]", true),
            ("$.spec.containers[?(@.name == 'web' && @.image)]", false),
            ("$.spec.containers[?(@.x && @.y || @.image)]", true),
            ("$.spec.containers[?(@.x && (@.y || @.image))]", false),
            ("$.spec.containers[?(@.resources.limits['cpu'] == '2')].name", true),
            ("$.spec.containers[?(@.args[0] == \"-v\")]", true),
            ("$.spec.containers[?(@.env[?(@.name == 'MODE')])]", true),
            ("$.spec.containers[*].args[?(@ == '-v')]", true),
            ("$.spec.containers[?(@.name == @.image)].args", false),
            (r"$.spec.containers[?(@.name == 'it\'s')]", true),
            ("$.spec.containers[?(@.missing != 'x')]", false),
        ] {
            let path = JsonPath::parse(text).unwrap_or_else(|error| panic!("{error}"));
            assert_eq!(document.holds(&path, &Budget::default()), Ok(expected), "{text}");
        }
    }

    #[test]
    fn what_could_panic_or_explode_is_refused() {
        #[rustfmt::skip]
        let refused = [
            "", "spec", "{.spec}", "$.", "$..", "$.a b", "$.a]", "$[", "$[]", "$[a]", "$[::0]", "$[1:2:-1]", "$[99999999999]",
            "$[?()]", "$[?(@.a == )]", "$[?(@.a = 1)]", "$[?(1 == 1)]", "$[?(@.a == $.b)]", "$[?(@['a','b'])]",
            "$[?(@[0:1])]", "$[?(@[0,1])]", "$[?(@.a == 1e999)]", "$[?(@.a =~ /x/)]", r"$.a\.b", "$..a..b..c",
        ];
        for text in refused {
            assert!(JsonPath::parse(text).is_err(), "{text}");
        }
        assert!(JsonPath::parse(&format!("$[?({}@{})]", "(".repeat(50), ")".repeat(50))).is_err());
        assert!(JsonPath::parse(&format!("${}", ".a".repeat(1000))).is_err());
    }

    #[test]
    fn a_field_is_named_only_by_its_own_key() {
        for (text, expected) in [
            ("$.spec.tolerations[0].key", true),
            ("$['spec']['x','tolerations']", true),
            ("$.*.tolerations", true),
            ("$..tolerations", true),
            ("$.spec[?(@.x || @.tolerations)]", true),
            ("$[?(@.spec.tolerations[0].key == 'a')]", true),
            ("$.spec.*", false),
            ("$..effect", false),
            ("$.metadata.labels.tolerations", false),
            ("$.spec.containers[?(@.name == 'tolerations')]", false),
        ] {
            assert_eq!(JsonPath::parse(text).unwrap().names(&["spec", "tolerations"]), expected, "{text}");
        }
    }
}
