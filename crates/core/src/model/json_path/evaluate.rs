use std::cmp::Ordering;

use serde_json::Value;

use super::{Choice, Comparison, Condition, Operand, Step};
use crate::model::{Budget, Unreadable};

/// The budget cost of calling the library for one step of a path.
const STEPS_PER_CALL: usize = 60;
const STEPS_PER_VALUE: usize = 4;

pub(super) fn select<'v>(steps: &[Step<'_>], root: &'v Value, budget: &Budget) -> Result<Vec<&'v Value>, Unreadable> {
    let mut current = vec![root];
    for step in steps {
        let mut next = Vec::new();
        for value in current {
            match step {
                Step::Select { choice: Choice::Indexes(indexes), descends: false, .. } => {
                    budget.spend_each(indexes.len(), STEPS_PER_VALUE)?;
                    let items = value.as_array().map(Vec::as_slice).unwrap_or_default();
                    let place = |index| usize::try_from(index).ok().or(items.len().checked_add_signed(index));
                    next.extend(indexes.iter().filter_map(|&index| items.get(place(index)?)));
                }
                Step::Select { choice, descends, compiled } => {
                    budget.spend(STEPS_PER_CALL)?;
                    budget.spend_each(visits(choice, *descends, value), cost(choice))?;
                    next.extend(compiled.select(value).unwrap_or_default());
                }
                // As in jsonpath_lib, a filter tests the items of a list, and any other value itself.
                Step::Filter(condition) => {
                    for candidate in value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice) {
                        if condition.holds(candidate, budget)? {
                            next.push(candidate);
                        }
                    }
                }
            }
        }
        current = next;
    }
    Ok(current)
}

/// How many values the library may look at.
fn visits(choice: &Choice<'_>, descends: bool, value: &Value) -> usize {
    match value {
        Value::Array(items) if descends => 1 + items.iter().map(|item| visits(choice, true, item)).sum::<usize>(),
        Value::Object(map) if descends => 1 + map.values().map(|item| visits(choice, true, item)).sum::<usize>(),
        _ if matches!(choice, Choice::Keys(_)) => 1,
        Value::Array(items) => 1 + items.len(),
        Value::Object(map) => 1 + map.len(),
        _ => 1,
    }
}

/// The budget cost of visiting one value. Each key is hashed on every visit.
fn cost(choice: &Choice<'_>) -> usize {
    match choice {
        Choice::Keys(keys) => keys.iter().map(|key| 3 * STEPS_PER_VALUE + key.len() / 4).sum(),
        _ => 4 * STEPS_PER_VALUE,
    }
}

impl Condition<'_> {
    fn holds(&self, candidate: &Value, budget: &Budget) -> Result<bool, Unreadable> {
        budget.spend(2 * STEPS_PER_VALUE)?;
        match self {
            Self::Any(parts) | Self::All(parts) => {
                let deciding = matches!(self, Self::Any(_));
                for part in parts {
                    if part.holds(candidate, budget)? == deciding {
                        return Ok(deciding);
                    }
                }
                Ok(!deciding)
            }
            Self::Exists(steps) => Ok(!select(steps, candidate, budget)?.is_empty()),
            Self::Compare(left, comparison, right) => {
                let right = right.values(candidate, budget)?;
                for left in left.values(candidate, budget)? {
                    budget.spend_each(right.len(), STEPS_PER_VALUE + left.as_str().map_or(0, str::len) / 4)?;
                    if right.iter().filter_map(|right| order(left, right)).any(|order| comparison.accepts(order)) {
                        return Ok(true);
                    }
                }
                Ok(false)
            }
        }
    }
}

impl Operand<'_> {
    fn values<'v>(&'v self, candidate: &'v Value, budget: &Budget) -> Result<Vec<&'v Value>, Unreadable> {
        budget.spend(2 * STEPS_PER_VALUE)?;
        match self {
            Self::Relative(steps) => select(steps, candidate, budget),
            Self::Literal(value) => Ok(vec![value]),
        }
    }
}

/// Values of different types have no order, so every comparison between them is false.
fn order(left: &Value, right: &Value) -> Option<Ordering> {
    match (left, right) {
        (Value::String(left), Value::String(right)) => Some(left.cmp(right)),
        (Value::Bool(left), Value::Bool(right)) => Some(left.cmp(right)),
        _ => match left.as_i64().zip(right.as_i64()) {
            Some((left, right)) => Some(left.cmp(&right)),
            None => left.as_f64()?.partial_cmp(&right.as_f64()?),
        },
    }
}

impl Comparison {
    fn accepts(self, order: Ordering) -> bool {
        match self {
            Self::Equal => order.is_eq(),
            Self::NotEqual => order.is_ne(),
            Self::Less => order.is_lt(),
            Self::LessOrEqual => order.is_le(),
            Self::Greater => order.is_gt(),
            Self::GreaterOrEqual => order.is_ge(),
        }
    }
}
