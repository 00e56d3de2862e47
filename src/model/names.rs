//! The API server's grammar for keys, values and names.

use super::wording::Quoted;

pub const MOST_NAME_BYTES: usize = 63;
const MOST_DOMAIN_BYTES: usize = 253;

pub fn check_key(key: &str) -> Result<(), String> {
    let valid = match cut(key, b'/') {
        Some((prefix, name)) => is_dns_subdomain(prefix) && is_name(name),
        None => is_name(key),
    };
    if valid {
        return Ok(());
    }
    Err(format!(
        "{} is not a valid key: use up to 63 letters, digits, '-', '_' and '.', with a letter or digit at each end, \
         after an optional lower-case prefix such as example.com/",
        Quoted(key)
    ))
}

pub fn check_value(value: &str) -> Result<(), String> {
    if value.is_empty() || is_name(value) {
        return Ok(());
    }
    Err(format!(
        "{} is not a valid value: use up to 63 letters, digits, '-', '_' and '.', with a letter or digit at each end",
        Quoted(value)
    ))
}

pub fn check_dns_label(name: &str) -> Result<(), String> {
    if name.len() <= MOST_NAME_BYTES && is_dns_part(name.as_bytes()) {
        return Ok(());
    }
    Err(format!(
        "{} is not a DNS label: use up to 63 lower-case letters, digits and '-', with a letter or digit at each end",
        Quoted(name)
    ))
}

pub fn is_dns_subdomain(name: &str) -> bool {
    name.len() <= MOST_DOMAIN_BYTES && name.as_bytes().split(|&byte| byte == b'.').all(is_dns_part)
}

/// Whether the key's prefix is `domain` or a subdomain of it.
pub fn is_in_domain(key: &str, domain: &str) -> bool {
    let above = cut(key, b'/').and_then(|(prefix, _)| prefix.strip_suffix(domain));
    above.is_some_and(|above| above.is_empty() || above.ends_with('.'))
}

/// `str::split_once` for an ASCII separator, without a set-up that costs more than a short search.
pub fn cut(text: &str, separator: u8) -> Option<(&str, &str)> {
    let at = text.bytes().position(|byte| byte == separator)?;
    Some((text.get(..at)?, text.get(at + 1..)?))
}

fn is_name(name: &str) -> bool {
    let inner = |byte: &u8| byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_' | b'.');
    name.len() <= MOST_NAME_BYTES && has_plain_ends(name.as_bytes()) && name.as_bytes().iter().all(inner)
}

fn is_dns_part(part: &[u8]) -> bool {
    has_plain_ends(part) && part.iter().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'))
}

fn has_plain_ends(text: &[u8]) -> bool {
    text.first().is_some_and(u8::is_ascii_alphanumeric) && text.last().is_some_and(u8::is_ascii_alphanumeric)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn keys_follow_the_api_server() {
        let longest = format!("{}/{}", "a".repeat(253), "B".repeat(63));
        for key in ["a", "CriticalAddonsOnly", "a.b-c.io/X_y.z", &longest] {
            assert_eq!(check_key(key), Ok(()), "{key}");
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
