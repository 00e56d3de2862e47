//! Replacements for `flatten`, `sortBy`, `distinct` and `merge`. Kubernetes 1.34 refuses them in a new expression.

use super::{Expr, call, list};

pub fn flattened(lists: &Expr) -> Expr {
    // Joining and splitting strings is the only way to build a list that is longer than its input.
    lists.bind("lists", |lists| {
        let positions = lists.select("inner", |outer, inner| {
            let position = |index: &Expr| call("string", [outer]).plus(":").plus(call("string", [index])).plus(",");
            (true.into(), inner.select("item", |index, _| (true.into(), position(index))).method("join", []))
        });
        let positions =
            positions.method("join", []).method("split", [",".into()]).filter("place", |position| position.is_not(""));
        let pairs = positions.map("place", |position| position.method("split", [":".into()]));
        pairs.map("pair", |pair| lists.at(call("int", [&pair.at(0)])).at(call("int", [&pair.at(1)])))
    })
}

/// For each position in the sorted list, the index of the item whose rank is that position.
pub fn order_of(ranks: &Expr) -> Expr {
    ranks.bind("ranks", |ranks| ranks.select("rank", |position, _| (true.into(), index_of(ranks, position))))
}

/// Keeps only the first item for each `key`.
pub fn distinct_by(items: &Expr, key: impl Fn(&Expr) -> Expr) -> Expr {
    items.bind("items", |items| {
        let keys = items.map("item", &key);
        keys.bind("keys", |keys| items.select("item", |at, item| (index_of(keys, &key(item)).is(at), item.clone())))
    })
}

pub fn sorted_set(texts: &Expr) -> Expr {
    distinct_by(texts, Expr::clone).bind("set", |set| {
        let ranks = set.map("text", |text| set.filter("other", |other| other.below(text)).size());
        order_of(&ranks).map("at", |index| set.at(index))
    })
}

pub fn index_of(items: &Expr, item: &Expr) -> Expr {
    items.method("indexOf", [item.clone()])
}

/// A copy of `map` in which `key` has `value`.
pub fn with_member(map: &Expr, key: &str, value: &Expr) -> Expr {
    map.bind("base", |map| {
        let keys = map.filter("key", |other| other.is_not(key)).plus(list([key]));
        keys.to_map("key", |other| (other.clone(), other.is(key).then(call("dyn", [value]), map.at(other))))
    })
}
