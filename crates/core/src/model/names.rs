//! The API server's grammar for keys, values and names.

use super::Invalid;
use super::messages::Quoted;

pub const MAX_NAME_BYTES: usize = 63;
pub const MAX_DOMAIN_BYTES: usize = 253;

const NAME_GRAMMAR: &str = "use up to 63 letters, digits, '-', '_' and '.', with a letter or digit at each end";

/// The key of a label, a taint or a toleration.
pub fn check_key(key: &str) -> Result<&str, Invalid> {
    let valid = match cut(key, b'/') {
        Some((prefix, name)) => is_dns_subdomain(prefix) && is_name(name),
        None => is_name(key),
    };
    if valid {
        return Ok(key);
    }
    Err(Invalid::new(
        format_args!("{} is not a valid key", Quoted(key)),
        format_args!("{NAME_GRAMMAR}, after an optional lower-case prefix such as example.com/"),
    ))
}

/// The value of a label, a taint or a toleration.
pub fn check_value(value: &str) -> Result<&str, Invalid> {
    if value.is_empty() || is_name(value) {
        return Ok(value);
    }
    Err(Invalid::new(format_args!("{} is not a valid value", Quoted(value)), NAME_GRAMMAR))
}

pub fn check_dns_label(name: &str) -> Result<&str, Invalid> {
    if name.len() <= MAX_NAME_BYTES && is_dns_part(name.as_bytes()) {
        return Ok(name);
    }
    Err(Invalid::new(
        format_args!("{} is not a DNS label", Quoted(name)),
        "use up to 63 lower-case letters, digits and '-', with a letter or digit at each end",
    ))
}

pub fn is_dns_subdomain(name: &str) -> bool {
    name.len() <= MAX_DOMAIN_BYTES && name.as_bytes().split(|&byte| byte == b'.').all(is_dns_part)
}

/// Whether the key's prefix is `domain` or a subdomain of it.
pub fn is_in_domain(key: &str, domain: &str) -> bool {
    let above = cut(key, b'/').and_then(|(prefix, _)| prefix.strip_suffix(domain));
    above.is_some_and(|above| above.is_empty() || above.ends_with('.'))
}

/// Whether the API server lets a kubelet set a label that is not one of Kubernetes' well-known ones.
pub fn can_kubelet_set(key: &str) -> bool {
    let within = |domains: [&str; 2]| domains.iter().any(|domain| is_in_domain(key, domain));
    !within(["kubernetes.io", "k8s.io"]) || within(["node.kubernetes.io", "kubelet.kubernetes.io"])
}

/// Like `str::split_once`, whose set-up costs more than the whole search in such short texts.
pub(crate) fn cut(text: &str, separator: u8) -> Option<(&str, &str)> {
    let at = memchr::memchr(separator, text.as_bytes())?;
    Some((text.get(..at)?, text.get(at + 1..)?))
}

fn is_name(name: &str) -> bool {
    let inner = |byte: &u8| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_' | b'.');
    name.len() <= MAX_NAME_BYTES && has_alphanumeric_ends(name.as_bytes()) && name.as_bytes().iter().all(inner)
}

fn is_dns_part(part: &[u8]) -> bool {
    has_alphanumeric_ends(part) && part.iter().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
}

fn has_alphanumeric_ends(text: &[u8]) -> bool {
    text.first().is_some_and(u8::is_ascii_alphanumeric) && text.last().is_some_and(u8::is_ascii_alphanumeric)
}

/// The first requirement of a selector's text, if it is written exactly as `key=value`.
pub(crate) fn leading_label(selector: &str) -> Option<(&str, &str)> {
    let word = |text: &str| {
        text.bytes().take_while(|byte| byte.is_ascii_alphanumeric() || matches!(byte, b'-'..=b'/' | b'_')).count()
    };
    let (key, rest) = selector.split_at_checked(word(selector))?;
    let rest = rest.strip_prefix('=')?;
    let (value, rest) = rest.split_at_checked(word(rest))?;
    matches!(rest.as_bytes(), [] | [b',', ..]).then_some((key, value))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_follow_the_api_server() {
        let longest = format!("{}/{}", "a".repeat(253), "B".repeat(63));
        for key in ["a", "CriticalAddonsOnly", "a.b-c.io/X_y.z", &longest] {
            assert_eq!(check_key(key), Ok(key), "{key}");
        }
        let (long_prefix, long_name) = (format!("a{longest}"), format!("{longest}b"));
        for key in
            ["", "/a", "a/", "a/b/c", "Example.com/a", "a..b/c", "-a", "a.", "a b", "é", &long_prefix, &long_name]
        {
            assert!(check_key(key).is_err(), "{key}");
        }
    }

    #[test]
    fn a_domain_includes_its_subdomains_only() {
        assert!(is_in_domain("k8s.io/a", "k8s.io") && is_in_domain("x.k8s.io/a", "k8s.io"));
        assert!(!is_in_domain("x-k8s.io/a", "k8s.io") && !is_in_domain("k8s.io", "k8s.io"));
    }
}
