//! Label selectors, also used over annotations and node conditions.

use std::fmt;

use k8s_openapi::api::core::v1::NodeSelectorRequirement;

use super::Invalid;
use super::messages::{Plain, Quoted, parse_choice};
use super::names::{self, cut};

/// What a selector reads, which decides the values and operators that it may have.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Subject {
    Labels,
    Annotations,
    Conditions,
    /// A node's labels, in a Pod's affinity. Only there can numbers be compared.
    NodeAffinity,
}

impl Subject {
    pub fn relations(self) -> &'static [Relation] {
        use Relation::{DoesNotExist, Exists, Gt, In, Lt, NotIn};
        match self {
            Self::NodeAffinity => &[In, NotIn, Exists, DoesNotExist, Gt, Lt],
            _ => &[In, NotIn, Exists, DoesNotExist],
        }
    }
}

/// The operator of a selector's requirement.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Relation {
    In,
    NotIn,
    Exists,
    DoesNotExist,
    Gt,
    Lt,
}

impl Relation {
    pub fn parse(text: &str, subject: Subject) -> Result<Self, Invalid> {
        parse_choice(text, "a selector operator", subject.relations(), Self::as_str)
    }

    pub fn from_wire(text: &str) -> Option<Self> {
        Subject::NodeAffinity.relations().iter().copied().find(|relation| relation.as_str() == text)
    }

    pub fn as_str(self) -> &'static str {
        match self {
            Self::In => "In",
            Self::NotIn => "NotIn",
            Self::Exists => "Exists",
            Self::DoesNotExist => "DoesNotExist",
            Self::Gt => "Gt",
            Self::Lt => "Lt",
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
    /// Refuses a requirement that the API server would refuse.
    pub fn new(key: &'a str, relation: Relation, mut values: Vec<&'a str>, subject: Subject) -> Result<Self, Invalid> {
        // The API server lower-cases an annotation's key before it checks it.
        let is_annotation = || subject == Subject::Annotations && names::check_key(&key.to_ascii_lowercase()).is_ok();
        let key_fault = names::check_key(key).err().filter(|_| !is_annotation());
        Invalid::all([key_fault, check_values(key, relation, &mut values, subject).err()])?;
        Ok(Self { key, relation, values })
    }

    fn parse(text: &'a str, subject: Subject) -> Result<Self, Invalid> {
        let malformed = || {
            let forms = "write a=b, a!=b, a in (x,y), a notin (x), a or !a, joined by commas";
            Invalid::new(format_args!("{} is not a selector", Quoted(text)), forms)
        };
        let (key, relation, values) = if let Some((head, set)) = cut(text, b'(') {
            let (key, word) = head.trim_ascii_end().rsplit_once([' ', '\t']).ok_or_else(malformed)?;
            let relation = Relation::parse(word, subject)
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
        } else if let Some((key, limit)) = cut(text, b'>') {
            (key, Relation::Gt, vec![limit.trim_ascii()])
        } else if let Some((key, limit)) = cut(text, b'<') {
            (key, Relation::Lt, vec![limit.trim_ascii()])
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
        let number = |text: &str| text.parse::<i64>().ok();
        let numbers = || Some((number(found?)?, number(self.values.first()?)?));
        match self.relation {
            Relation::Gt => numbers().is_some_and(|(found, limit)| found > limit),
            Relation::Lt => numbers().is_some_and(|(found, limit)| found < limit),
            Relation::In => listed(),
            Relation::NotIn => !listed(),
            Relation::Exists => found.is_some(),
            Relation::DoesNotExist => found.is_none(),
        }
    }

    /// The most budget steps that one comparison with this requirement can take.
    pub(crate) fn cost(&self) -> usize {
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

/// Checks the values, and rewrites each condition status to its canonical spelling.
fn check_values(key: &str, relation: Relation, values: &mut [&str], subject: Subject) -> Result<(), Invalid> {
    let name = relation.as_str();
    match (relation, &*values) {
        (Relation::In | Relation::NotIn, []) => {
            Err(Invalid::new(format_args!("{} needs at least one value", Quoted(key)), "add a value, or use Exists"))
        }
        (Relation::Exists | Relation::DoesNotExist, [_, ..]) => {
            Err(Invalid::new(format_args!("{name} takes no values"), "remove the values, or use In or NotIn"))
        }
        (Relation::Gt | Relation::Lt, _) if subject != Subject::NodeAffinity => Err(Invalid::new(
            format_args!("{} is compared with {name}, which only requireNodes and preferNodes can do", Quoted(key)),
            "list the values instead, for example: cores in (8,16)",
        )),
        // The number must also be a label value, which has no sign.
        (Relation::Gt | Relation::Lt, [limit]) if limit.parse::<i64>().is_ok() && names::check_value(limit).is_ok() => {
            Ok(())
        }
        (Relation::Gt | Relation::Lt, _) => Err(Invalid::new(
            format_args!("{name} needs one whole number without a sign, not {}", Quoted(&values.join(","))),
            "write it like cores>8",
        )),
        _ => values.iter_mut().try_for_each(|value| match subject {
            Subject::Labels | Subject::NodeAffinity => names::check_value(value).map(drop),
            Subject::Annotations => Ok(()),
            Subject::Conditions => condition_status(value).map(|status| *value = status),
        }),
    }
}

/// Whether an annotation value can be written in the text form. Any other value needs the map form.
fn fits_in_text(value: &str) -> bool {
    !value.contains(|character: char| character.is_control() || "(),=".contains(character))
}

fn condition_status(text: &str) -> Result<&'static str, Invalid> {
    let status = ["True", "False", "Unknown"].into_iter().find(|status| status.eq_ignore_ascii_case(text));
    status.ok_or_else(|| {
        Invalid::new(format_args!("{} is not a condition's status", Quoted(text)), "use True, False or Unknown")
    })
}

impl fmt::Display for Requirement<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let key = Plain(self.key);
        let (equals, member) = match self.relation {
            Relation::Exists => return write!(f, "{key}"),
            Relation::DoesNotExist => return write!(f, "!{key}"),
            Relation::Gt => return write!(f, "{key}>{}", self.values.join(",")),
            Relation::Lt => return write!(f, "{key}<{}", self.values.join(",")),
            Relation::In => ("=", "in"),
            Relation::NotIn => ("!=", "notin"),
        };
        match self.values.as_slice() {
            [value] => write!(f, "{key}{equals}{value}"),
            values => write!(f, "{key} {member} ({})", values.join(",")),
        }
    }
}

/// Requirements that must all be met. An empty selector selects everything.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Selector<'a>(pub Vec<Requirement<'a>>);

impl<'a> Selector<'a> {
    /// Parses kubectl's text form.
    pub fn parse(text: &'a str, subject: Subject) -> Result<Self, Invalid> {
        let (mut requirements, mut faults) = (Vec::new(), Vec::new());
        let mut rest = Some(text).filter(|text| !text.trim_ascii().is_empty());
        while let Some(text) = rest {
            let mut in_set = false;
            let comma = text.bytes().position(|byte| {
                in_set = byte == b'(' || (in_set && byte != b')');
                byte == b',' && !in_set
            });
            let requirement = comma.and_then(|at| text.get(..at)).unwrap_or(text);
            match Requirement::parse(requirement.trim_ascii(), subject) {
                Ok(requirement) => requirements.push(requirement),
                Err(mut invalid) => faults.append(&mut invalid.0),
            }
            rest = comma.and_then(|at| text.get(at + 1..));
        }
        if faults.is_empty() { Ok(Self(requirements)) } else { Err(Invalid(faults)) }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn first_unmet<'v>(&self, value_of: impl Fn(&str) -> Option<&'v str>) -> Option<&Requirement<'a>> {
        self.0.iter().find(|requirement| !requirement.holds(value_of(requirement.key)))
    }

    /// The most budget steps that matching can take, including the look-ups in a sorted map.
    pub(crate) fn cost(&self) -> usize {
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
            ("a > 3, b<07", Subject::NodeAffinity, "a>3,b<07"),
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
        for text in ["a>", "a>-1", "a>1.5", "a>=1", "a<1<2", "a>9223372036854775808"] {
            assert!(Selector::parse(text, Subject::NodeAffinity).is_err(), "{text}");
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
