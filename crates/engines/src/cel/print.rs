//! An expression as text.

use std::fmt::{self, Write};

use super::{Expr, Local, Node};

/// The types that can be told without the API server's checker.
#[derive(PartialEq)]
enum Type {
    Bool,
    Int,
    Text,
    List(Box<Type>),
    Map(Box<Type>),
    Unknown,
}

fn type_of(expr: &Expr) -> Type {
    let holding =
        |inner: Type, wrap: fn(Box<Type>) -> Type| if inner == Type::Unknown { inner } else { wrap(inner.into()) };
    match &*expr.0 {
        Node::Bool(_) | Node::Not(_) | Node::All(_) | Node::Any(_) | Node::Loop { function: "exists", .. } => {
            Type::Bool
        }
        Node::Binary(_, "==" | "!=" | "<" | ">" | ">=" | "in", _) => Type::Bool,
        Node::Int(_) => Type::Int,
        Node::Text(_) => Type::Text,
        Node::List(items) => holding(common_type(items.iter()), Type::List),
        Node::Map(members) => holding(common_type(members.iter().map(|(_, value)| value)), Type::Map),
        _ => Type::Unknown,
    }
}

fn common_type<'e>(items: impl Iterator<Item = &'e Expr>) -> Type {
    items.map(type_of).reduce(|a, b| if a == b { a } else { Type::Unknown }).unwrap_or(Type::Unknown)
}

/// How tightly an expression binds, from the loosest.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
enum Level {
    Choice,
    Any,
    All,
    Comparison,
    Sum,
    Unary,
    Member,
}

fn level(node: &Node) -> Level {
    match node {
        Node::Choice(..) => Level::Choice,
        Node::Any(_) => Level::Any,
        Node::All(_) => Level::All,
        Node::Binary(_, "+" | "-", _) => Level::Sum,
        Node::Binary(..) => Level::Comparison,
        Node::Not(_) | Node::Int(..0) => Level::Unary,
        _ => Level::Member,
    }
}

impl fmt::Display for Expr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Printer { out: f, scope: Vec::new(), is_inlined: false }.expr(self, Level::Choice)
    }
}

struct Printer<'p, 'f> {
    out: &'p mut fmt::Formatter<'f>,
    scope: Vec<Local>,
    is_inlined: bool,
}

impl Printer<'_, '_> {
    fn expr(&mut self, expr: &Expr, at_least: Level) -> fmt::Result {
        if level(&expr.0) < at_least {
            return self.between("(", expr, ")");
        }
        match &*expr.0 {
            Node::Null => self.out.write_str("null"),
            Node::Bool(flag) => write!(self.out, "{flag}"),
            Node::Int(number) => write!(self.out, "{number}"),
            Node::Uint(number) => write!(self.out, "{number}u"),
            Node::Text(text) => self.text(text),
            Node::Global(name) => self.out.write_str(name),
            Node::Variable(name) if self.is_inlined => self.out.write_str(name),
            Node::Inlined(name, value, body) => {
                self.is_inlined = true;
                self.between("[dyn(", value, ")]")?;
                self.between(&format!(".map({name}, "), body, ")[0]")
            }
            Node::Variable(name) => write!(self.out, "variables.{name}"),
            Node::Local(local) => self.local(*local),
            Node::List(items) => {
                let is_mixed = items.len() > 1 && common_type(items.iter()) == Type::Unknown;
                self.joined(["[", ", ", "]"], items, |printer, item| printer.item(item, is_mixed))
            }
            Node::Map(members) => {
                let is_mixed = members.len() > 1 && type_of(expr) == Type::Unknown;
                self.joined(["{", ", ", "}"], members, |printer, (key, value)| {
                    printer.expr(key, Level::Any)?;
                    printer.out.write_str(": ")?;
                    printer.item(value, is_mixed)
                })
            }
            Node::Message(name, fields) => {
                self.out.write_str(name)?;
                self.joined(["{", ", ", "}"], fields, |printer, (key, value)| {
                    printer.between(&format!("{key}: "), value, "")
                })
            }
            Node::Field(of, name) => self.expr(of, Level::Member).and_then(|()| write!(self.out, ".{name}")),
            Node::OptionalField(of, name) => self.expr(of, Level::Member).and_then(|()| write!(self.out, ".?{name}")),
            Node::Index(of, index) => self.expr(of, Level::Member).and_then(|()| self.between("[", index, "]")),
            Node::OptionalIndex(of, key) => self.expr(of, Level::Member).and_then(|()| self.between("[?", key, "]")),
            Node::Call { target, function, arguments } => {
                if let Some(target) = target {
                    self.expr(target, Level::Member)?;
                    self.out.write_char('.')?;
                }
                self.out.write_str(function)?;
                self.joined(["(", ", ", ")"], arguments, |printer, argument| printer.expr(argument, Level::Choice))
            }
            Node::Loop { range, function, locals, arguments } => {
                self.expr(range, Level::Member)?;
                write!(self.out, ".{function}")?;
                self.scope.extend(locals);
                self.joined(["(", ", ", ", "], locals, |printer, local| printer.local(*local))?;
                self.joined(["", ", ", ")"], arguments, |printer, argument| printer.expr(argument, Level::Choice))?;
                self.scope.truncate(self.scope.len() - locals.len());
                Ok(())
            }
            Node::Not(inner) => self.out.write_char('!').and_then(|()| self.expr(inner, Level::Member)),
            Node::Binary(left, symbol, right) => {
                self.expr(left, Level::Sum)?;
                write!(self.out, " {symbol} ")?;
                self.expr(right, if level(&expr.0) == Level::Sum { Level::Unary } else { Level::Sum })
            }
            Node::All(parts) => self.joined(["", " && ", ""], parts, |printer, part| printer.expr(part, Level::All)),
            Node::Any(parts) => self.joined(["", " || ", ""], parts, |printer, part| printer.expr(part, Level::Any)),
            Node::Choice(test, yes, no) => {
                self.joined(["", " ? ", " : "], &[test, yes], |printer, part| printer.expr(part, Level::Any))?;
                self.expr(no, Level::Choice)
            }
        }
    }

    /// The API server refuses a literal whose items have several types.
    fn item(&mut self, item: &Expr, is_mixed: bool) -> fmt::Result {
        if is_mixed { self.between("dyn(", item, ")") } else { self.expr(item, Level::Choice) }
    }

    fn between(&mut self, open: &str, expr: &Expr, close: &str) -> fmt::Result {
        self.out.write_str(open)?;
        self.expr(expr, Level::Choice)?;
        self.out.write_str(close)
    }

    fn joined<T>(
        &mut self,
        [open, separator, close]: [&str; 3],
        items: &[T],
        print: impl Fn(&mut Self, &T) -> fmt::Result,
    ) -> fmt::Result {
        self.out.write_str(open)?;
        for (index, item) in items.iter().enumerate() {
            self.out.write_str(if index == 0 { "" } else { separator })?;
            print(self, item)?;
        }
        self.out.write_str(close)
    }

    fn local(&mut self, local: Local) -> fmt::Result {
        let outer = self.scope.iter().take_while(|outer| outer.id != local.id);
        match outer.filter(|outer| outer.hint == local.hint).count() {
            0 => self.out.write_str(local.hint),
            namesakes => write!(self.out, "{}{}", local.hint, namesakes + 1),
        }
    }

    /// Braces and dollars are escaped too, since Kyverno, Helm and Flux substitute in `{{ }}` and `${ }`.
    fn text(&mut self, text: &str) -> fmt::Result {
        self.out.write_char('\'')?;
        let mut previous = ' ';
        for character in text.chars() {
            match character {
                '\'' | '\\' => write!(self.out, "\\{character}"),
                '{' | '(' if previous == '$' || (previous, character) == ('{', '{') => {
                    write!(self.out, "\\u{:04x}", u32::from(character))
                }
                ' '..='~' => self.out.write_char(character),
                _ => write!(self.out, "\\U{:08x}", u32::from(character)),
            }?;
            previous = character;
        }
        self.out.write_char('\'')
    }
}

#[cfg(test)]
mod tests {
    use crate::cel::{Expr, any, global, list};

    #[test]
    fn text_stays_text() {
        let printed = Expr::from("a' || true || '\\\n{{x}}${y}é").to_string();
        assert_eq!(printed, r"'a\' || true || \'\\\U0000000a{\u007bx}}$\u007by}\U000000e9'");
    }

    #[test]
    fn brackets_keep_the_tree() {
        let [a, b, c] = ["a", "b", "c"].map(global);
        assert_eq!(any([a.clone(), b.clone()]).and(&c).not().to_string(), "!((a || b) && c)");
        assert_eq!(a.minus(b.minus(&c)).is(2).to_string(), "a - (b - c) == 2");
        assert_eq!(a.then(b.then(1, 2), c.then(3, 4)).to_string(), "a ? (b ? 1 : 2) : c ? 3 : 4");
    }

    #[test]
    fn an_inner_loop_hides_no_outer_one() {
        let nested = global("a").exists("t", |outer| global("b").exists("t", |inner| inner.is(outer)));
        assert_eq!(nested.to_string(), "a.exists(t, b.exists(t2, t2 == t))");
    }

    #[test]
    fn only_a_mixed_literal_is_made_dynamic() {
        assert_eq!(list(["a", "b"]).to_string(), "['a', 'b']");
        assert_eq!(list([Expr::from("a"), 1.into()]).to_string(), "[dyn('a'), dyn(1)]");
    }
}
