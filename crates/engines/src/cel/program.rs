use std::collections::HashSet;

use super::{Expr, Local, Node};

/// A policy's `variables`. The API server evaluates each at most once, and only when it is used.
#[derive(Default)]
pub struct Program {
    variables: Vec<(String, Expr)>,
    /// After [`Self::repeat_for`]: the list, and the index into it.
    repeated: Option<(Expr, Local)>,
}

impl Program {
    /// Names an expression, and gives what stands for it. A number makes the name unique.
    pub fn define(&mut self, name: &str, expr: Expr) -> Expr {
        if expr.as_bool().is_some() || expr.is_empty_list() || matches!(*expr.0, Node::Variable(_)) {
            return expr;
        }
        let name = format!("{name}{}", self.variables.len());
        let variable = Expr::from(Node::Variable(name.clone()));
        let (value, stand_in) = match self.repeated {
            Some((_, index)) => (self.for_each(expr), variable.at(index)),
            None => (expr, variable),
        };
        self.variables.push((name, value));
        stand_in
    }

    /// From here on, each variable is a list with one value for each of `items`. Gives the item at hand.
    ///
    /// CEL has no functions, so this is how one program serves all the templates of a custom resource.
    pub fn repeat_for(&mut self, items: &Expr) -> Expr {
        let index = Local::new("n");
        self.repeated = Some((items.clone(), index));
        items.at(index)
    }

    /// All the lists that `expr` gives, one for each item, as one list.
    pub fn concatenated(&self, expr: Expr) -> Expr {
        if self.repeated.is_some() { super::lists::flattened(&self.for_each(expr)) } else { expr }
    }

    fn for_each(&self, expr: Expr) -> Expr {
        match &self.repeated {
            Some((items, index)) => items.looped("transformList", vec![*index, Local::new("each")], vec![expr]),
            None => expr,
        }
    }

    /// `root` with its variables inside it, where each is evaluated whether or not it is used.
    pub fn inlined(&self, root: &Expr) -> Expr {
        let variables = self.needed_by([root]).into_iter();
        variables.rfold(root.clone(), |body, (name, value)| Node::Inlined(name, value, body).into())
    }

    /// The variables that `roots` need, each after those that it uses.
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
