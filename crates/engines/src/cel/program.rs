use std::collections::{HashMap, HashSet};

use super::{Expr, Local, Node};

/// A policy's `variables`. The API server evaluates each at most once, and only when it is used.
#[derive(Default)]
pub struct Program {
    variables: Vec<(String, Expr)>,
    /// Maps the text of each named expression to the reference to its variable.
    by_text: HashMap<String, Expr>,
    /// After [`Self::repeat_for`]: the list, and the index into it.
    repeated: Option<(Expr, Local)>,
    /// Each inlined variable adds a level of nesting, so an inlined program must not have variables for each rule.
    pub will_be_inlined: bool,
}

impl Program {
    /// Defines a variable and returns a reference to it. An expression that already has a variable keeps that variable.
    pub fn define(&mut self, name: &str, expr: Expr) -> Expr {
        if expr.as_bool().is_some() || expr.is_empty_list() || self.by_text.values().any(|it| *it == expr) {
            return expr;
        }
        let text = expr.to_string();
        self.by_text.get(&text).cloned().unwrap_or_else(|| {
            let reference = self.add(name, expr);
            self.by_text.insert(text, reference.clone());
            reference
        })
    }

    /// Like `define`, for a value that belongs to one entry of the settings. It never reuses another entry's variable.
    pub fn define_part(&mut self, name: &str, expr: Expr) -> Expr {
        if self.will_be_inlined || expr.as_bool().is_some() || expr.is_empty_list() {
            expr
        } else {
            self.add(name, expr)
        }
    }

    /// Like `define`, for a value that covers all the items. This call ends [`Self::repeat_for`].
    pub fn define_for_all(&mut self, name: &str, expr: Expr) -> Expr {
        self.repeated = None;
        self.add(name, expr)
    }

    fn add(&mut self, name: &str, expr: Expr) -> Expr {
        let mut names = std::iter::once(name.to_owned()).chain((2..).map(|number| format!("{name}{number}")));
        let name = names.find(|name| self.variables.iter().all(|(taken, _)| taken != name)).unwrap_or_default();
        let variable = Expr::from(Node::Variable(name.clone()));
        self.variables.push((name, self.for_each(expr)));
        self.repeated.as_ref().map_or(variable.clone(), |(_, index)| variable.at(*index))
    }

    /// Makes each later variable a list with one value for each of `items`. Returns the current item.
    ///
    /// CEL has no functions, so this is how one program serves all the templates of a custom resource.
    pub fn repeat_for(&mut self, items: &Expr) -> Expr {
        let index = Local::new("n");
        self.repeated = Some((items.clone(), index));
        items.at(index)
    }

    /// Concatenates the lists that `expr` gives for all the items.
    pub fn concatenated(&self, expr: Expr) -> Expr {
        if self.repeated.is_some() && !expr.is_empty_list() {
            super::lists::flattened(&self.for_each(expr))
        } else {
            expr
        }
    }

    /// Whether `test` holds for some item.
    pub fn in_any_template(&self, test: Expr) -> Expr {
        if self.repeated.is_some() { Expr::from(true).is_in(self.for_each(test)) } else { test }
    }

    fn for_each(&self, expr: Expr) -> Expr {
        match &self.repeated {
            Some((items, index)) => items.looped("transformList", vec![*index, Local::new("each")], vec![expr]),
            None => expr,
        }
    }

    /// Inlines the variables into `root`. An inlined variable is evaluated even if it is not used.
    pub fn inlined(&self, root: &Expr) -> Expr {
        let variables = self.needed_by([root]).into_iter();
        variables.rfold(root.clone(), |body, (name, value)| Node::Inlined(name, value, body).into())
    }

    /// The variables that `roots` need. Each variable comes after the variables that it uses.
    pub fn needed_by<'e>(&self, roots: impl IntoIterator<Item = &'e Expr>) -> Vec<(String, Expr)> {
        fn note(expr: &Expr, used: &mut HashSet<String>) {
            expr.visit(&mut |node| {
                if let Node::Variable(name) = node {
                    used.insert(name.clone());
                }
            });
        }
        let (mut used, mut needed) = (HashSet::new(), Vec::new());
        roots.into_iter().for_each(|root| note(root, &mut used));
        for (name, expr) in self.variables.iter().rev() {
            if used.contains(name) {
                note(expr, &mut used);
                needed.push((name.clone(), expr.clone()));
            }
        }
        needed.reverse();
        needed
    }
}
