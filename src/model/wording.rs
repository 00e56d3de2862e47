//! Helpers for messages that repeat what somebody else wrote.

use std::fmt::{self, Display, Write};

/// Longer than any valid key with its value.
const MOST_CHARACTERS: usize = 400;

/// Foreign text on one line and of bounded length. The API server drops a warning that has a control character.
pub struct Plain<'a>(pub &'a str);

impl Display for Plain<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut characters = self.0.chars();
        for character in characters.by_ref().take(MOST_CHARACTERS) {
            if character.is_control() {
                character.escape_default().fmt(f)?;
            } else {
                f.write_char(character)?;
            }
        }
        characters.next().map_or(Ok(()), |_| f.write_str("..."))
    }
}

/// `Plain`, in quotes.
pub struct Quoted<'a>(pub &'a str);

impl Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "\"{}\"", Plain(self.0))
    }
}

/// The way out of a word that is none of `known`: the nearest one, if any is near, and all of them.
pub fn suggestion(word: &str, known: &[&str]) -> String {
    let word: String = word.chars().take(64).map(|character| character.to_ascii_lowercase()).collect();
    let distances = known.iter().map(|name| (strsim::osa_distance(&word, &name.to_ascii_lowercase()), name));
    match distances.min_by_key(|(distance, _)| *distance) {
        Some((distance, name)) if distance <= name.len() / 2 => format!("did you mean \"{name}\"?"),
        _ => format!("use one of {}", known.join(", ")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn foreign_text_stays_short_and_on_one_line() {
        assert_eq!(Quoted("a\n\u{1b}é").to_string(), r#""a\n\u{1b}é""#);
        assert_eq!(Plain(&"é".repeat(1000)).to_string().chars().count(), MOST_CHARACTERS + 3);
    }

    #[test]
    fn only_a_near_word_is_suggested() {
        assert_eq!(suggestion("Tolerance", &["name", "tolerations"]), "did you mean \"tolerations\"?");
        assert_eq!(suggestion("colour", &["name", "tolerations"]), "use one of name, tolerations");
    }
}
