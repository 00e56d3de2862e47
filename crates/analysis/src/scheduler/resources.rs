//! What a Pod asks for, and whether a node has it.

use std::collections::BTreeMap;

use serde_json::{Map, Value};

use super::pod::{Container, ContainerStatus, Pod, Resources, Spec};
use super::{Cause, Host};

/// The resource that limits the number of Pods on a node.
pub const PODS: &str = "pods";

/// By resource: thousandths of a CPU, and whole units of anything else.
#[derive(Clone, Debug, Default)]
pub struct Amounts(BTreeMap<String, i128>);

impl Amounts {
    pub fn read(quantities: &Map<String, Value>) -> Self {
        let amount = |(name, quantity): (&String, &Value)| {
            Some((name.clone(), read_quantity(quantity, if name == "cpu" { 3 } else { 0 })?))
        };
        Self(quantities.iter().filter_map(amount).collect())
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, i128)> {
        self.0.iter().map(|(name, amount)| (name.as_str(), *amount))
    }

    pub fn get(&self, name: &str) -> i128 {
        self.given(name).unwrap_or_default()
    }

    pub fn given(&self, name: &str) -> Option<i128> {
        self.0.get(name).copied()
    }

    pub fn subtract(&mut self, other: &Self) {
        self.combine(other, i128::saturating_sub);
    }

    pub fn add(&mut self, other: &Self) {
        self.combine(other, i128::saturating_add);
    }

    fn combine(&mut self, other: &Self, how: fn(i128, i128) -> i128) {
        for (name, amount) in &other.0 {
            self.0.insert(name.clone(), how(self.get(name), *amount));
        }
    }
}

/// Such as the size of a volume.
pub(super) fn whole_units(quantity: &Value) -> Option<i128> {
    read_quantity(quantity, 0)
}

/// A quantity may be a JSON string or a JSON number.
fn read_quantity(quantity: &Value, scale: i32) -> Option<i128> {
    parse(&quantity.as_str().map_or_else(|| quantity.to_string(), str::to_owned), scale)
}

/// A quantity times ten to the power `scale`, rounded up as Kubernetes does.
fn parse(text: &str, scale: i32) -> Option<i128> {
    let text = text.trim().trim_start_matches('+');
    let (number, suffix) = text.split_at(text.find(|c: char| !c.is_ascii_digit() && c != '.').unwrap_or(text.len()));
    let (whole, fraction) = number.split_once('.').unwrap_or((number, ""));
    let binary = ["Ki", "Mi", "Gi", "Ti", "Pi", "Ei"].iter().zip(1..).find(|(it, _)| **it == suffix);
    let decimal =
        ["n", "u", "m", "", "k", "M", "G", "T", "P", "E"].iter().zip((-9..).step_by(3)).find(|(it, _)| **it == suffix);
    let (factor, exponent) = match (binary, decimal) {
        (Some((_, power)), _) => (1_i128 << (10 * power), 0),
        (_, Some((_, exponent))) => (1, exponent),
        _ => (1, suffix.strip_prefix(['e', 'E'])?.parse::<i16>().ok()?.into()),
    };
    let digits = format!("{whole}{fraction}").parse::<i128>().ok()?.saturating_mul(factor);
    let exponent: i32 = exponent + scale - i32::try_from(fraction.len()).ok()?;
    let power = 10_i128.saturating_pow(exponent.unsigned_abs());
    Some(if exponent >= 0 { digits.saturating_mul(power) } else { digits.saturating_add(power - 1) / power })
}

/// As Kubernetes writes a quantity.
pub fn show(name: &str, amount: i128) -> String {
    let is_bytes = name == "memory" || name == "ephemeral-storage" || name.starts_with("hugepages-");
    match amount {
        _ if name == "cpu" && amount % 1000 == 0 => (amount / 1000).to_string(),
        _ if name == "cpu" => format!("{amount}m"),
        1.. if is_bytes && amount % (1 << 30) == 0 => format!("{}Gi", amount >> 30),
        1048576.. if is_bytes => format!("{}Mi", amount >> 20),
        _ => amount.to_string(),
    }
}

/// A limit without a request becomes the request, when a template becomes a Pod.
fn asked(resources: Option<&Resources>) -> Amounts {
    let maps = resources.into_iter().flat_map(|it| [&it.limits, &it.requests]).flatten();
    Amounts(maps.flat_map(|quantities| Amounts::read(quantities).0).collect())
}

/// The most that the Pod needs at one time: while it runs, or while an init container runs.
///
/// A container that is being resized counts with the larger of its spec and its status.
pub(super) fn requests(spec: &Spec, statuses: &[ContainerStatus]) -> Amounts {
    let of = |container: &Container| {
        let mut amounts = asked(container.resources.as_ref());
        for status in statuses.iter().filter(|status| status.name == container.name) {
            let actual = status.resources.as_ref().and_then(|it| it.requests.as_ref());
            for held in actual.into_iter().chain(&status.allocated_resources) {
                amounts.combine(&Amounts::read(held), i128::max);
            }
        }
        amounts
    };
    let (mut sidecars, mut starting) = (Amounts::default(), Amounts::default());
    for container in spec.init_containers.iter().flatten() {
        let mut now = of(container);
        now.add(&sidecars);
        starting.combine(&now, i128::max);
        if container.is_sidecar() {
            sidecars = now;
        }
    }
    let mut total = sidecars;
    spec.containers.iter().flatten().for_each(|container| total.add(&of(container)));
    total.combine(&starting, i128::max);
    let of_pod = spec.resources.iter().flat_map(|it| &it.requests);
    of_pod.for_each(|requests| total.0.extend(Amounts::read(requests).0));
    spec.overhead.iter().for_each(|overhead| total.add(&Amounts::read(overhead)));
    total
}

/// A resource for which `is_device` is true comes from a ResourceSlice, and not from the node's `allocatable`.
pub(super) fn causes(pod: &Pod, host: &Host<'_>, is_device: impl Fn(&str) -> bool) -> Vec<Cause> {
    let Some(allocatable) = &host.allocatable else { return Vec::new() };
    let slots = allocatable.given(PODS);
    let full = slots.filter(|&slots| usize::try_from(slots).is_ok_and(|slots| host.bound_pods.len() >= slots));
    let is_short = |&(name, amount): &(&str, i128)| {
        amount > 0 && amount > allocatable.get(name) - host.used.get(name) && !is_device(name)
    };
    let short = pod.requests.iter().filter(is_short).map(|(name, amount)| {
        let (whole, mut limits) = (allocatable.get(name), Amounts::default());
        let containers = pod.spec.containers.iter().flatten();
        containers
            .filter_map(|it| it.resources.as_ref()?.limits.as_ref())
            .for_each(|it| limits.add(&Amounts::read(it)));
        Cause::TooLittle {
            resource: name.to_owned(),
            requested: show(name, amount),
            is_limit: limits.get(name) == amount && !name.contains('/'),
            allocatable: (amount > whole).then(|| show(name, whole)),
        }
    });
    full.map(|slots| Cause::NoPodSlot { slots }).into_iter().chain(short).collect()
}

#[cfg(test)]
mod tests {
    use super::parse;

    #[test]
    fn quantities_are_read_as_kubernetes_reads_them() {
        let cpus = ["2", "250m", "0.5", ".1", "1e3", "1500u", "+1k"].map(|text| parse(text, 3).unwrap());
        assert_eq!(cpus, [2000, 250, 500, 100, 1_000_000, 2, 1_000_000]);
        let bytes = ["1Ki", "1.5Gi", "1M", "1E", "100m", "12e-1"].map(|text| parse(text, 0).unwrap());
        assert_eq!(bytes, [1024, 1_610_612_736, 1_000_000, 1_000_000_000_000_000_000, 1, 2]);
        assert_eq!(["", "Gi", "1GB", "-1"].map(|text| parse(text, 0)), [None; 4]);
    }
}
