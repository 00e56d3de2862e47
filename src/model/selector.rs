//! Label selectors, also used over annotations and node conditions.

use std::fmt;

use k8s_openapi::api::core::v1::NodeSelectorRequirement;

use super::names::{self, cut};
use super::wording::{Plain, Quoted, suggestion};

/// What a selector reads, which decides the values that it may name.
#[derive(Clone, Copy, PartialEq)]
pub enum Subject {
    Labels,
    Annotations,
    Conditions,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Relation {
    In,
    NotIn,
    Exists,
    DoesNotExist,
}

impl Relation {
    const ALL: [Self; 4] = [Self::In, Self::NotIn, Self::Exists, Self::DoesNotExist];

    pub fn parse(text: &str) -> Result<Self, String> {
        Self::ALL.into_iter().find(|relation| relation.as_str().eq_ignore_ascii_case(text)).ok_or_else(|| {
            format!("{} is not a selector operator: {}", Quoted(text), suggestion(text, &Self::ALL.map(Self::as_str)))
        })
    }

    pub fn from_wire(text: &str) -> Option<Self> {
        Self::ALL.into_iter().find(|relation| relation.as_str() == text)
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::In => "In",
            Self::NotIn => "NotIn",
            Self::Exists => "Exists",
            Self::DoesNotExist => "DoesNotExist",
        }
    }
}

#[derive(Clone, Debug, PartialEq)]
pub struct Requirement<'a> {
    pub key: &'a str,
    pub relation: Relation,
    pub values: Vec<&'a str>,
}

impl<'a> Requirement<'a> {
    pub fn new(key: &'a str, relation: Relation, mut values: Vec<&'a str>, subject: Subject) -> Result<Self, String> {
        // The API server lower-cases an annotation's key before it checks it.
        if subject != Subject::Annotations || names::check_key(&key.to_ascii_lowercase()).is_err() {
            names::check_key(key)?;
        }
        match (relation, values.is_empty()) {
            (Relation::In | Relation::NotIn, true) => return Err(format!("{} needs at least one value", Quoted(key))),
            (Relation::Exists | Relation::DoesNotExist, false) => {
                return Err(format!("{} takes no values: remove them, or use In or NotIn", relation.as_str()));
            }
            _ => {}
        }
        for value in &mut values {
            match subject {
                Subject::Labels => names::check_value(value)?,
                Subject::Annotations => {}
                Subject::Conditions => *value = condition_status(value)?,
            }
        }
        Ok(Self { key, relation, values })
    }

    fn parse(text: &'a str, subject: Subject) -> Result<Self, String> {
        let malformed = || {
            let forms = "a=b, a!=b, a in (x,y), a notin (x), a or !a";
            format!("{} is not a selector: write {forms}, joined by commas", Quoted(text))
        };
        let (key, relation, values) = if let Some((head, set)) = cut(text, b'(') {
            let (key, word) = head.trim_ascii_end().rsplit_once([' ', '\t']).ok_or_else(malformed)?;
            let relation = Relation::parse(word)
                .ok()
                .filter(|it| matches!(it, Relation::In | Relation::NotIn))
                .ok_or_else(malformed)?;
            let set = set.strip_suffix(')').ok_or_else(malformed)?.trim_ascii();
            (key, relation, if set.is_empty() { Vec::new() } else { set.split(',').map(str::trim_ascii).collect() })
        } else if let Some((key, value)) = cut(text, b'=') {
            match key.strip_suffix('!') {
                Some(key) => (key, Relation::NotIn, vec![value.trim_ascii()]),
                None => (key, Relation::In, vec![value.strip_prefix('=').unwrap_or(value).trim_ascii()]),
            }
        } else {
            match (text.strip_prefix('!'), subject) {
                (None, Subject::Conditions) => (text, Relation::In, vec!["True"]),
                (Some(key), Subject::Conditions) => (key, Relation::NotIn, vec!["True"]),
                (None, _) => (text, Relation::Exists, Vec::new()),
                (Some(key), _) => (key, Relation::DoesNotExist, Vec::new()),
            }
        };
        let key = key.trim_ascii();
        if key.is_empty() || (subject == Subject::Annotations && !values.iter().copied().all(fits_in_text)) {
            return Err(malformed());
        }
        Self::new(key, relation, values, subject)
    }

    /// `found` is the subject's value for this requirement's key.
    pub fn holds(&self, found: Option<&str>) -> bool {
        let listed = || found.is_some_and(|value| self.values.contains(&value));
        match self.relation {
            Relation::In => listed(),
            Relation::NotIn => !listed(),
            Relation::Exists => found.is_some(),
            Relation::DoesNotExist => found.is_none(),
        }
    }

    /// The steps that one comparison with this requirement can take.
    pub fn cost(&self) -> usize {
        2 + self.key.len() / 4 + self.values.iter().map(|value| 1 + value.len() / 4).sum::<usize>()
    }

    pub fn to_api(&self) -> NodeSelectorRequirement {
        NodeSelectorRequirement {
            key: self.key.to_owned(),
            operator: self.relation.as_str().to_owned(),
            values: (!self.values.is_empty()).then(|| self.values.iter().map(|&value| value.to_owned()).collect()),
        }
    }
}

/// Other annotation values need the map form.
fn fits_in_text(value: &str) -> bool {
    !value.contains(|character: char| character.is_control() || "(),=".contains(character))
}

fn condition_status(text: &str) -> Result<&'static str, String> {
    let status = ["True", "False", "Unknown"].into_iter().find(|status| status.eq_ignore_ascii_case(text));
    status.ok_or_else(|| format!("{} is not a condition's status: use True, False or Unknown", Quoted(text)))
}

impl fmt::Display for Requirement<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let key = Plain(self.key);
        let (equals, member) = match self.relation {
            Relation::Exists => return write!(f, "{key}"),
            Relation::DoesNotExist => return write!(f, "!{key}"),
            Relation::In => ("=", "in"),
            Relation::NotIn => ("!=", "notin"),
        };
        match self.values.as_slice() {
            [value] => write!(f, "{key}{equals}{value}"),
            values => write!(f, "{key} {member} ({})", values.join(",")),
        }
    }
}

/// Requirements that must all hold. With none, it selects everything.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Selector<'a>(pub Vec<Requirement<'a>>);

impl<'a> Selector<'a> {
    /// kubectl's text form.
    pub fn parse(text: &'a str, subject: Subject) -> Result<Self, String> {
        let mut requirements = Vec::new();
        let mut rest = Some(text).filter(|text| !text.trim_ascii().is_empty());
        while let Some(text) = rest {
            let mut in_set = false;
            let comma = text.bytes().position(|byte| {
                in_set = byte == b'(' || (in_set && byte != b')');
                byte == b',' && !in_set
            });
            let requirement = comma.and_then(|at| text.get(..at)).unwrap_or(text);
            requirements.push(Requirement::parse(requirement.trim_ascii(), subject)?);
            rest = comma.and_then(|at| text.get(at + 1..));
        }
        Ok(Self(requirements))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn first_unmet<'v>(&self, value_of: impl Fn(&str) -> Option<&'v str>) -> Option<&Requirement<'a>> {
        self.0.iter().find(|requirement| !requirement.holds(value_of(requirement.key)))
    }

    /// The steps that matching can take, look-ups in a sorted map included.
    pub fn cost(&self) -> usize {
        self.0.iter().map(|requirement| 8 * requirement.cost()).sum()
    }
}

impl fmt::Display for Selector<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.iter().map(Requirement::to_string).collect::<Vec<_>>().join(","))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn typed_forms_print_canonically() {
        for (typed, subject, printed) in [
            ("a == b , c != d", Subject::Labels, "a=b,c!=d"),
            ("a in ( y , x ),b notin(z), ! c, d, e=", Subject::Labels, "a in (y,x),b!=z,!c,d,e="),
            ("A.io/url=https://a.io/b", Subject::Annotations, "A.io/url=https://a.io/b"),
            ("Ready, !KernelDeadlock, Disk=false", Subject::Conditions, "Ready=True,KernelDeadlock!=True,Disk=False"),
        ] {
            assert_eq!(Selector::parse(typed, subject).unwrap().to_string(), printed);
        }
    }

    #[test]
    fn malformed_text_is_refused() {
        for text in [
            "a,",
            ",a",
            "a in ()",
            "a in (x",
            "a (x)",
            "a on (x)",
            "a exists ()",
            "a in x",
            "!a=b",
            "=b",
            "a=b=c",
            "a>1",
            "!",
        ] {
            assert!(Selector::parse(text, Subject::Labels).is_err(), "{text}");
        }
        assert!(Selector::parse("Ready=Yes", Subject::Conditions).is_err());
    }

    #[test]
    fn negations_hold_for_a_missing_key() {
        let unmet = |text| Selector::parse(text, Subject::Labels).unwrap().first_unmet(|_| None).is_some();
        assert!(!unmet("a!=b,a notin (x,y),!a"));
        assert!(unmet("a") && unmet("a="));
    }
}
