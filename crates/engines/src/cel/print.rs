//! An expression as text, in lines that a person can read.

use std::fmt;

use pretty::RcDoc;

use super::{Expr, Local, Node};

/// With the indentation of YAML, a line stays within 120 columns.
const WIDTH: usize = 112;
/// A one-line expression has less room, because YAML puts it after its key and in quotes.
const WIDTH_OF_ONE_LINE: usize = 100;
const INDENT: isize = 2;

type Doc = RcDoc<'static>;

/// The types that are known without the API server's type checker.
#[derive(PartialEq)]
enum Type {
    Bool,
    Int,
    Text,
    Operation,
    List(Box<Type>),
    Map(Box<Type>),
    Unknown,
}

fn type_of(expr: &Expr) -> Type {
    let holding =
        |inner: Type, wrap: fn(Box<Type>) -> Type| if inner == Type::Unknown { inner } else { wrap(inner.into()) };
    match &*expr.0 {
        Node::Bool(_) | Node::Not(_) | Node::All(_) | Node::Any(_) | Node::Loop { function: "exists" | "all", .. } => {
            Type::Bool
        }
        Node::Binary(_, "==" | "!=" | "<" | ">" | ">=" | "in", _) => Type::Bool,
        Node::Int(_) => Type::Int,
        Node::Text(_) => Type::Text,
        Node::Call { function: "string", .. } => Type::Text,
        Node::Operation(_) => Type::Operation,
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
        let document = Printer::default().expr(self, Level::Choice);
        let text = document.pretty(WIDTH).to_string();
        if text.contains('\n') { f.write_str(&text) } else { document.render_fmt(WIDTH_OF_ONE_LINE, f) }
    }
}

#[derive(Default)]
struct Printer {
    scope: Vec<Local>,
    is_inlined: bool,
    prints_only_paths: bool,
}

fn word(text: impl Into<String>) -> Doc {
    Doc::text(text.into())
}

/// `head` stays on the line of the opening bracket. If the items do not fit there, they fill the following lines.
fn bracketed([open, close]: [&str; 2], head: &str, items: Vec<Doc>) -> Doc {
    let first_break = if head.is_empty() { Doc::line_() } else { Doc::line() };
    word(format!("{open}{head}")).append(first_break.append(filled(items)).nest(INDENT)).append(word(close)).group()
}

/// Joins the items with commas. An item that does not fit on the rest of a line starts a new line.
fn filled(items: Vec<Doc>) -> Doc {
    let after_comma = |(index, item): (usize, Doc)| {
        if index == 0 { item } else { word(",").append(Doc::line().append(item).group()) }
    };
    Doc::concat(items.into_iter().enumerate().map(after_comma))
}

/// Whether the only item has its own brackets. They then open on the same line as the outer brackets.
fn has_own_brackets(items: &[Expr]) -> bool {
    matches!(items, [only] if matches!(*only.0, Node::Map(_) | Node::Operation(_)))
}

/// Prints the parts on one line if they fit. Otherwise each operator starts a new line.
fn chained(operator: &str, parts: Vec<Doc>) -> Doc {
    let parts = parts.into_iter().map(|part| part.nest(INDENT));
    Doc::intersperse(parts, Doc::line().append(word(format!("{operator} ")))).group()
}

impl Printer {
    fn expr(&mut self, expr: &Expr, at_least: Level) -> Doc {
        if level(&expr.0) < at_least {
            return self.between("(", expr, ")");
        }
        match &*expr.0 {
            Node::Null => word("null"),
            Node::Bool(flag) => word(flag.to_string()),
            Node::Int(number) => word(number.to_string()),
            Node::Text(text) => word(quoted(text)),
            Node::OptionalKey(key) => word(format!("?{}", quoted(key))),
            Node::Global(name) => word(*name),
            // The prefix keeps a loop variable from shadowing the inlined variable.
            Node::Variable(name) if self.is_inlined => word(format!("the_{name}")),
            Node::Variable(name) => word(format!("variables.{name}")),
            Node::Inlined(name, value, body) => {
                self.is_inlined = true;
                let value = self.between("[dyn(", value, &format!(")].map(the_{name},"));
                value.append(Doc::hardline()).append(self.expr(body, Level::Choice)).append(")[0]")
            }
            Node::Local(local) => word(self.name_of(*local)),
            Node::List(items) if items.is_empty() => word("[]"),
            Node::List(items) if has_own_brackets(items) => {
                word("[").append(self.expr(&items[0], Level::Choice)).append("]")
            }
            Node::List(items) => {
                let is_mixed = items.len() > 1 && common_type(items.iter()) == Type::Unknown;
                bracketed(["[", "]"], "", items.iter().map(|item| self.item(item, is_mixed)).collect())
            }
            Node::Map(members) => {
                // A map with optional members is read from an object, so its values are dynamic already.
                let is_dynamic = members.iter().any(|(key, _)| matches!(*key.0, Node::OptionalKey(_)));
                let is_mixed = members.len() > 1 && type_of(expr) == Type::Unknown && !is_dynamic;
                let member = |(key, value): &(Expr, Expr)| {
                    self.expr(key, Level::Any).append(": ").append(self.item(value, is_mixed))
                };
                bracketed(["{", "}"], "", members.iter().map(member).collect())
            }
            Node::Operation(fields) if self.prints_only_paths => self.expr(&fields[1].1, at_least),
            Node::Operation(fields) => {
                let field =
                    |(name, value): &(&str, Expr)| word(format!("{name}: ")).append(self.expr(value, Level::Choice));
                bracketed(["JSONPatch{", "}"], "", fields.iter().map(field).collect())
            }
            Node::Paths(patch) => {
                self.prints_only_paths = true;
                self.expr(patch, at_least)
            }
            Node::Field(of, name) => self.expr(of, Level::Member).append(format!(".{name}")),
            Node::OptionalField(of, name) => self.expr(of, Level::Member).append(format!(".?{name}")),
            Node::Index(of, index) => self.expr(of, Level::Member).append(self.between("[", index, "]")),
            Node::OptionalIndex(of, key) => self.expr(of, Level::Member).append(self.between("[?", key, "]")),
            Node::Call { target, function, arguments } => {
                let target = target.as_ref().map_or_else(Doc::nil, |it| self.expr(it, Level::Member).append("."));
                let arguments = filled(self.all(arguments, Level::Choice));
                target.append(format!("{function}(")).append(arguments.nest(INDENT)).append(")")
            }
            Node::Loop { range, function, locals, arguments } => {
                let range = self.expr(range, Level::Member);
                self.scope.extend(locals);
                let names: Vec<_> = locals.iter().map(|local| self.name_of(*local) + ",").collect();
                let (open, head, printed) =
                    (format!(".{function}("), names.join(" "), self.all(arguments, Level::Choice));
                self.scope.truncate(self.scope.len() - locals.len());
                range.append(match has_own_brackets(arguments) {
                    true => word(format!("{open}{head} ")).append(filled(printed)).append(")"),
                    false => bracketed([&open, ")"], &head, printed),
                })
            }
            Node::Not(inner) => word("!").append(self.expr(inner, Level::Member)),
            Node::Binary(_, "+", _) => chained("+", self.all(&terms_of(expr), Level::Unary)),
            Node::Binary(left, symbol, right) => {
                let right = self.expr(right, if *symbol == "-" { Level::Unary } else { Level::Sum });
                self.expr(left, Level::Sum).append(format!(" {symbol} ")).append(right)
            }
            Node::All(parts) => chained("&&", self.all(parts, Level::All)),
            Node::Any(parts) => chained("||", self.all(parts, Level::Any)),
            Node::Choice(test, yes, no) => {
                let branch = |sign, value: Doc| Doc::line().append(word(sign)).append(value.nest(INDENT));
                let [test, yes] = [test, yes].map(|part| self.expr(part, Level::Any));
                test.append(branch("? ", yes)).append(branch(": ", self.expr(no, Level::Choice))).group()
            }
        }
    }

    fn all(&mut self, parts: &[Expr], at_least: Level) -> Vec<Doc> {
        parts.iter().map(|part| self.expr(part, at_least)).collect()
    }

    /// The API server refuses a literal whose items have several types.
    fn item(&mut self, item: &Expr, is_mixed: bool) -> Doc {
        if is_mixed { self.between("dyn(", item, ")") } else { self.expr(item, Level::Choice) }
    }

    fn between(&mut self, open: &str, expr: &Expr, close: &str) -> Doc {
        word(open).append(self.expr(expr, Level::Choice).nest(1)).append(word(close))
    }

    fn name_of(&self, local: Local) -> String {
        let outer = self.scope.iter().take_while(|outer| outer.id != local.id);
        match outer.filter(|outer| outer.hint == local.hint).count() {
            0 => local.hint.to_owned(),
            same_name => format!("{}{}", local.hint, same_name + 1),
        }
    }
}

/// `a`, `b` and `c` of `(a + b) + c`.
fn terms_of(sum: &Expr) -> Vec<Expr> {
    match &*sum.0 {
        Node::Binary(left, "+", right) => [terms_of(left), vec![right.clone()]].concat(),
        _ => vec![sum.clone()],
    }
}

/// Also escapes `{{`, `${` and `$(`, because tools such as Kyverno, Helm and Flux substitute variables there.
fn quoted(text: &str) -> String {
    let (mut quoted, mut previous) = (String::from("'"), ' ');
    for character in text.chars() {
        match character {
            '\'' | '\\' => quoted.extend(['\\', character]),
            '{' | '(' if previous == '$' || (previous, character) == ('{', '{') => {
                quoted += &format!("\\u{:04x}", u32::from(character));
            }
            ' '..='~' => quoted.push(character),
            _ => quoted += &format!("\\U{:08x}", u32::from(character)),
        }
        previous = character;
    }
    quoted + "'"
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
    fn a_long_expression_breaks_before_its_operators() {
        let [a, b] = ["a", "b"].map(|letter| Expr::from(letter.repeat(60)));
        let printed = global("list").exists("t", |it| it.is(a).or(it.is(b))).to_string();
        assert_eq!(printed, format!("list.exists(t,\n  t == '{}'\n  || t == '{}')", "a".repeat(60), "b".repeat(60)));
    }

    #[test]
    fn only_a_mixed_literal_is_made_dynamic() {
        assert_eq!(list(["a", "b"]).to_string(), "['a', 'b']");
        assert_eq!(list([Expr::from("a"), 1.into()]).to_string(), "[dyn('a'), dyn(1)]");
    }
}
