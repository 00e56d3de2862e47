//! The grammar that we accept. jsonpath_lib never sees the user's text, only single steps that are written here.

use serde_json::{Number, Value};

use super::{Choice, Comparison, Condition, JsonPath, Operand, Step};
use crate::model::Invalid;
use crate::model::messages::Quoted;

const MAX_BYTES: usize = 1024;
const MAX_NESTING: usize = 8;
const MAX_DESCENTS: usize = 2;

/// Longer symbols come first, so that `<=` is not read as `<`.
const COMPARISONS: [(&str, Comparison); 6] = [
    ("==", Comparison::Equal),
    ("!=", Comparison::NotEqual),
    ("<=", Comparison::LessOrEqual),
    (">=", Comparison::GreaterOrEqual),
    ("<", Comparison::Less),
    (">", Comparison::Greater),
];

/// The error says what to write instead.
type Parsed<T> = Result<T, &'static str>;

impl<'a> JsonPath<'a> {
    pub fn parse(text: &'a str) -> Result<Self, Invalid> {
        let mut parser = Parser { rest: text, nesting: 0, descents: 0 };
        parser.path().map(|steps| Self { text, steps }).map_err(|help| {
            let column = text.len() - parser.rest.len() + 1;
            let message = format_args!("{} is not a usable JSONPath", Quoted(text));
            Invalid::new(message, format_args!("at character {column}, {help}"))
        })
    }
}

struct Parser<'a> {
    rest: &'a str,
    /// The depth of filters and parentheses. It is above zero inside a filter.
    nesting: usize,
    descents: usize,
}

impl<'a> Parser<'a> {
    fn path(&mut self) -> Parsed<Vec<Step<'a>>> {
        if self.rest.len() > MAX_BYTES {
            return Err("the path is too long; shorten it to 1024 bytes");
        }
        self.expect("$", "start with $, as in $.spec.hostNetwork")?;
        let steps = self.steps()?;
        if self.rest.is_empty() {
            Ok(steps)
        } else {
            Err("continue with .key or [...]; write a key with dots as ['a.b/c']")
        }
    }

    fn steps(&mut self) -> Parsed<Vec<Step<'a>>> {
        let mut steps = Vec::new();
        loop {
            let descends = self.eat("..");
            self.descents += usize::from(descends);
            if self.descents > MAX_DESCENTS {
                return Err("use .. at most twice, because each .. multiplies the work");
            }
            let dotted = descends || self.eat(".");
            if self.eat("[") {
                if self.eat_spaced("?") {
                    if descends {
                        steps.push(select(Choice::All, true)?);
                    }
                    self.expect("(", "write a filter as [?(@.name == 'web')]")?;
                    steps.push(Step::Filter(self.parenthesised()?));
                } else {
                    steps.push(select(self.bracketed()?, descends)?);
                }
                self.expect("]", "close the bracket with ]")?;
            } else if !dotted {
                return Ok(steps);
            } else if self.eat("*") {
                steps.push(select(Choice::All, descends)?);
            } else {
                match self.take_while(|c| c.is_alphanumeric() || matches!(c, '-' | '_' | '/')) {
                    "" => return Err("put a key or * after the dot"),
                    key => steps.push(select(Choice::Keys(vec![key]), descends)?),
                }
            }
        }
    }

    fn bracketed(&mut self) -> Parsed<Choice<'a>> {
        if self.eat_spaced("*") {
            return Ok(Choice::All);
        }
        let choice = if self.rest.starts_with(['\'', '"']) {
            Choice::Keys(self.separated(",", Self::quoted)?)
        } else {
            self.positions()?
        };
        if choice.is_several() && self.nesting > 0 {
            return Err("name one key or index: unions and ranges are not allowed inside a filter");
        }
        Ok(choice)
    }

    fn positions(&mut self) -> Parsed<Choice<'a>> {
        const FORMS: &str = "write ['key'], [0], [0,1], [1:3], [*] or a filter";
        let text = self.take_while(|c| matches!(c, '0'..='9' | '-' | ',' | ':' | ' '));
        // The limit is half the range of `isize` in the Wasm module, so that the library's sums cannot overflow.
        let number =
            |part: &str| part.trim_ascii().parse().ok().filter(|n: &isize| n.unsigned_abs() < 1 << 30).ok_or(FORMS);
        if !text.contains(':') {
            return text.split(',').map(number).collect::<Parsed<_>>().map(Choice::Indexes);
        }
        let bound = |part: &str| {
            if part.trim_ascii().is_empty() { Ok(String::new()) } else { number(part).map(|n| n.to_string()) }
        };
        let parts = text.split(':').map(bound).collect::<Parsed<Vec<_>>>()?;
        match parts.as_slice() {
            [_, _, step] if step.starts_with(['0', '-']) => Err("give the slice a step above zero"),
            [_, _, _, _, ..] => Err(FORMS),
            _ => Ok(Choice::Slice(parts.join(":"))),
        }
    }

    /// The rest of a condition whose opening parenthesis has been read.
    fn parenthesised(&mut self) -> Parsed<Condition<'a>> {
        self.nesting += 1;
        if self.nesting > MAX_NESTING {
            return Err("nest filters and parentheses at most 8 deep");
        }
        let any = self.separated("||", |parser| parser.separated("&&", Self::test).map(Condition::All))?;
        self.expect(")", "compare with ==, !=, <, <=, > or >=, join with && or ||, and close with )")?;
        self.nesting -= 1;
        Ok(Condition::Any(any))
    }

    fn test(&mut self) -> Parsed<Condition<'a>> {
        if self.eat_spaced("(") {
            return self.parenthesised();
        }
        let left = self.operand()?;
        let comparison = COMPARISONS.into_iter().find(|(symbol, _)| self.eat_spaced(symbol));
        let right = comparison.map(|(_, comparison)| self.operand().map(|right| (comparison, right))).transpose()?;
        match (left, right) {
            (Operand::Relative(steps), None) => Ok(Condition::Exists(steps)),
            (Operand::Literal(_), None | Some((_, Operand::Literal(_)))) => {
                Err("the filter must test a field, such as @.name")
            }
            (left, Some((comparison, right))) => Ok(Condition::Compare(left, comparison, right)),
        }
    }

    fn operand(&mut self) -> Parsed<Operand<'a>> {
        if self.eat_spaced("@") {
            return self.steps().map(Operand::Relative);
        }
        if self.rest.starts_with(['\'', '"']) {
            return Ok(Operand::Literal(Value::String(self.quoted()?.replace("\\'", "'").replace("\\\"", "\""))));
        }
        match self.take_while(|c| c.is_ascii_alphanumeric() || matches!(c, '-' | '+' | '.')) {
            word if word.eq_ignore_ascii_case("true") => Ok(Operand::Literal(Value::Bool(true))),
            word if word.eq_ignore_ascii_case("false") => Ok(Operand::Literal(Value::Bool(false))),
            word => serde_json::from_str::<Number>(word)
                .map(|number| Operand::Literal(Value::Number(number)))
                .map_err(|_| "write @.key, a quoted string, a number, true or false; a filter cannot use $"),
        }
    }

    /// The text between quotes, with escaped quotes left as they are.
    fn quoted(&mut self) -> Parsed<&'a str> {
        let quote = ["'", "\""].into_iter().find(|quote| self.eat_spaced(quote)).ok_or("put the key in quotes")?;
        let mut escaped = false;
        let text = self.take_while(|c| std::mem::replace(&mut escaped, c == '\\') || !quote.starts_with(c));
        self.expect(quote, "close the quote")?;
        Ok(text)
    }

    fn separated<T>(&mut self, separator: &str, item: impl Fn(&mut Self) -> Parsed<T>) -> Parsed<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat_spaced(separator) {
            items.push(item(self)?);
        }
        Ok(items)
    }

    fn take_while(&mut self, mut wanted: impl FnMut(char) -> bool) -> &'a str {
        let end = self.rest.find(|c| !wanted(c)).unwrap_or(self.rest.len());
        let (taken, rest) = self.rest.split_at_checked(end).unwrap_or_default();
        self.rest = rest;
        taken
    }

    fn eat(&mut self, token: &str) -> bool {
        self.rest.strip_prefix(token).map(|rest| self.rest = rest).is_some()
    }

    fn eat_spaced(&mut self, token: &str) -> bool {
        self.rest = self.rest.trim_ascii_start();
        self.eat(token)
    }

    fn expect(&mut self, token: &str, help: &'static str) -> Parsed<()> {
        if self.eat_spaced(token) { Ok(()) } else { Err(help) }
    }
}

impl Choice<'_> {
    /// Whether this is a union or a range.
    fn is_several(&self) -> bool {
        match self {
            Self::Keys(keys) => keys.len() > 1,
            Self::Indexes(indexes) => indexes.len() > 1,
            Self::Slice(_) => true,
            Self::All => false,
        }
    }
}

fn select(choice: Choice<'_>, descends: bool) -> Parsed<Step<'_>> {
    let inside = match &choice {
        Choice::Keys(keys) if keys.iter().any(|key| key.contains(['\\', '\''])) => {
            return Err("name a key without a backslash or an apostrophe");
        }
        Choice::Keys(keys) => format!("'{}'", keys.join("','")),
        Choice::All => "*".to_owned(),
        // The library evaluates an index only after `..`, where only one index is allowed.
        Choice::Indexes(indexes) => indexes.first().map(isize::to_string).unwrap_or_default(),
        Choice::Slice(slice) => slice.clone(),
    };
    // After `..` the library reads unions and ranges as if there were no `..`, and a negative index as 0.
    if descends && (choice.is_several() || inside.starts_with('-')) {
        return Err("put one key, one index from 0 up, * or a filter after ..");
    }
    let text = format!("${}[{inside}]", if descends { ".." } else { "" });
    let compiled =
        jsonpath_lib::Compiled::compile(&text).map_err(|_| "write a slice as [from:to] or [from:to:step]")?;
    Ok(Step::Select { choice, descends, compiled })
}
