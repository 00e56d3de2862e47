//! Resource names and amounts.

use super::names;
use crate::json::Json;

/// Whether a quantity such as `"500m"`, `"1e3"` or `2` is above zero. The suffix cannot change the answer.
pub fn is_positive(quantity: Json<'_>) -> bool {
    let text = if quantity.is_number() { quantity.raw() } else { quantity.as_str().unwrap_or_default().trim() };
    let mantissa = text.strip_prefix('+').unwrap_or(text).bytes();
    mantissa.take_while(|byte| matches!(byte, b'0'..=b'9' | b'.')).any(|byte| byte > b'0')
}

/// Whether the ExtendedResourceToleration plugin would add a toleration for this resource.
pub fn is_extended(resource: &str) -> bool {
    resource.contains('/')
        && !resource.contains("kubernetes.io/")
        && !resource.starts_with("requests.")
        && names::check_key(resource).is_ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_mantissa_decides() {
        let arena = bumpalo::Bump::new();
        let positive = |text| is_positive(Json::parse(text, &arena).unwrap());
        assert!([r#""1""#, r#""0.001""#, r#""+500m""#, r#""1e-3""#, "2"].into_iter().all(positive));
        assert!(![r#""0""#, r#""0.0Gi""#, r#""0e5""#, r#""-1""#, r#""""#, "0", "true"].into_iter().any(positive));
    }

    #[test]
    fn extended_resources_are_outside_kubernetes_own_names() {
        assert!(is_extended("nvidia.com/gpu"));
        assert!(!["cpu", "x.kubernetes.io/y", "requests.a.com/b", "a/b c"].into_iter().any(is_extended));
    }
}
