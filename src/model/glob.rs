use super::{Effort, Unreadable};

/// A name in which `*` stands for any run of characters. Matching never backtracks.
#[derive(Clone, Copy, Debug)]
pub struct Glob<'a> {
    pattern: &'a str,
    wild: bool,
}

impl<'a> Glob<'a> {
    pub fn new(pattern: &'a str) -> Self {
        Self { pattern, wild: pattern.bytes().any(|byte| byte == b'*') }
    }

    pub fn matches(self, name: &str) -> bool {
        if !self.wild {
            return self.pattern == name;
        }
        let mut parts = self.pattern.split('*');
        let (first, last) = (parts.next().unwrap_or_default(), parts.next_back().unwrap_or_default());
        let middle = name.strip_prefix(first).and_then(|rest| rest.strip_suffix(last));
        middle.and_then(|middle| parts.try_fold(middle, |rest, part| Some(rest.split_once(part)?.1))).is_some()
    }

    pub fn matches_in_any_case(self, name: &str) -> bool {
        if !self.wild {
            return self.pattern.eq_ignore_ascii_case(name);
        }
        Glob::new(&self.pattern.to_ascii_lowercase()).matches(&name.to_ascii_lowercase())
    }

    /// The steps that matching `name` can take.
    pub fn cost(self, name: &str) -> usize {
        if self.wild { 4 * self.pattern.len() + name.len() } else { 1 + self.pattern.len() / 4 }
    }

    pub fn any_matches(globs: &[Self], name: &str, effort: &Effort) -> Result<bool, Unreadable> {
        for glob in globs {
            effort.spend(glob.cost(name))?;
            if glob.matches(name) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    pub fn is_exactly(self, name: &str) -> bool {
        self.pattern.eq_ignore_ascii_case(name)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_star_stands_for_any_run() {
        for (pattern, name, expected) in [
            ("kube-*", "kube-", true),
            ("*", "", true),
            ("a*b*c", "abbc", true),
            ("a**c", "ac", true),
            ("*-a-*", "x-a-y", true),
            ("a*a", "a", false),
            ("a*b*b", "ab", false),
            ("kube", "kube-system", false),
        ] {
            assert_eq!(Glob::new(pattern).matches(name), expected, "{pattern} on {name}");
        }
        assert!(Glob::new("*SET").matches_in_any_case("DaemonSet"));
    }
}
