//! A toleration as `kubectl describe` prints it: `key=value:Effect op=Exists for 300s`.

use std::fmt;

use super::{Operator, Toleration};
use crate::model::messages::{Plain, Quoted};
use crate::model::{Duration, Invalid, Taint, names};

const ANY_KEY: &str = "op=Exists";

impl<'a> Toleration<'a> {
    pub fn parse(text: &'a str) -> Result<Self, Invalid> {
        let mut words = text.split_ascii_whitespace().peekable();
        let malformed = || {
            let forms = "key=value:Effect, key:Effect, key, :Effect or op=Exists, then optionally \"for 300s\"";
            Invalid::new(format_args!("{} is not a toleration", Quoted(text)), format_args!("write {forms}"))
        };
        let head = words.next().ok_or_else(malformed)?;
        let operator = words.next_if(|word| named_operator(word).is_some()).and_then(named_operator);
        let duration = match (words.next(), words.next(), words.next()) {
            (None, ..) => Ok(None),
            (Some(word), Some(length), None) if word.eq_ignore_ascii_case("for") => Duration::parse(length).map(Some),
            _ => return Err(malformed()),
        };
        let seconds = duration.as_ref().ok().copied().flatten().map(|duration| duration.seconds);
        let toleration = if operator.is_none() && head.eq_ignore_ascii_case(ANY_KEY) {
            Self { seconds, ..Self::exists("", None) }
        } else {
            let Taint { key, value, effect } = Taint::split(head);
            let implied = if value.is_some() { Operator::Equal } else { Operator::Exists };
            let operator = operator.map_or(implied, Operator::parse_or_unknown);
            Self { key, operator, value: value.unwrap_or_default(), effect, seconds }
        };
        Invalid::all([toleration.checked().err(), duration.err()]).map(|()| toleration)
    }
}

fn named_operator(word: &str) -> Option<&str> {
    names::cut(word, b'=').filter(|(name, _)| name.eq_ignore_ascii_case("op")).map(|(_, operator)| operator)
}

impl fmt::Display for Toleration<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let implies_exists = self.operator == Operator::Exists && self.value.is_empty();
        let value = (!implies_exists).then_some(self.value);
        let head = Taint { key: self.key, value, effect: self.effect }.to_string();
        f.write_str(if head.is_empty() { ANY_KEY } else { &head })?;
        // The key "op" with the value "Exists" must not read as the wildcard.
        let implies_equal = self.operator == Operator::Equal && !head.eq_ignore_ascii_case(ANY_KEY);
        if !implies_exists && !implies_equal {
            write!(f, " op={}", Plain(self.operator.as_str()))?;
        }
        self.seconds.map_or(Ok(()), |seconds| write!(f, " for {seconds}s"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn typed_forms_print_canonically() {
        for (typed, printed) in [
            (" a=b:noschedule ", "a=b:NoSchedule"),
            ("a=:NoSchedule", "a=:NoSchedule"),
            ("a op=Exists", "a"),
            (":NoExecute op=exists for 5m", ":NoExecute for 300s"),
            ("OP=EXISTS", "op=Exists"),
            ("op=Exists op=Equal", "op=Exists op=Equal"),
            ("sla=-950:NoSchedule op=gt", "sla=-950:NoSchedule op=Gt"),
        ] {
            assert_eq!(Toleration::parse(typed).unwrap().to_string(), printed);
        }
    }

    #[test]
    fn every_fault_is_reported() {
        let faults = Toleration::parse("a/b/c=-d:NoShedule for ever").unwrap_err().0;
        let messages: Vec<_> = faults.iter().map(|fault| fault.message.rsplit(' ').next().unwrap()).collect();
        assert_eq!(messages, ["key", "value", "effect", "duration"]);
    }

    #[test]
    fn what_the_api_server_would_refuse_is_refused() {
        for (text, way_out) in [
            ("", "key=value:Effect"),
            ("a = b", "key=value:Effect"),
            ("=b", "Exists"),
            ("a=b op=Exists", "Equal"),
            ("a for 5s", "NoExecute"),
            ("a:NoExecute for 5", "90s"),
            ("a=05 op=Lt", "whole number"),
            ("a:NoSchedul", "NoSchedule"),
            ("a=b/c", "valid value"),
        ] {
            assert!(Toleration::parse(text).unwrap_err().to_string().contains(way_out), "{text}");
        }
    }
}
