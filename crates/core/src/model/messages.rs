//! Helpers for messages that quote untrusted text.

use std::fmt::{self, Display, Write};

use super::Invalid;

/// This is longer than any valid key with its value.
const MAX_CHARACTERS: usize = 400;

/// Prints untrusted text on one line, with a limited length. The API server drops a warning that has a control
/// character.
pub struct Plain<'a>(pub &'a str);

impl Display for Plain<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut characters = self.0.chars();
        for character in characters.by_ref().take(MAX_CHARACTERS) {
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

/// The entry of `known` that `word` is probably a misspelling of.
pub fn nearest<'k>(word: &str, known: &[&'k str]) -> Option<&'k str> {
    let word: String = word.chars().take(64).map(|character| character.to_ascii_lowercase()).collect();
    let distances = known.iter().map(|&name| (strsim::osa_distance(&word, &name.to_ascii_lowercase()), name));
    let (distance, name) = distances.min_by_key(|(distance, _)| *distance)?;
    (distance <= name.len() / 2).then_some(name)
}

/// Suggests a replacement for a word that is not in `known`.
pub fn suggestion(word: &str, known: &[&str]) -> String {
    match nearest(word, known) {
        Some(name) => format!("did you mean \"{name}\"?"),
        None => format!("use one of {}", known.join(", ")),
    }
}

/// Finds the choice whose name `word` is, in any letter case. `noun` is what to call a choice in the message.
pub fn parse_choice<T: Copy>(word: &str, noun: &str, choices: &[T], name: fn(T) -> &'static str) -> Result<T, Invalid> {
    choices.iter().copied().find(|&choice| name(choice).eq_ignore_ascii_case(word)).ok_or_else(|| {
        let names: Vec<_> = choices.iter().copied().map(name).collect();
        Invalid::new(format_args!("{} is not {noun}", Quoted(word)), suggestion(word, &names))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn foreign_text_stays_short_and_on_one_line() {
        assert_eq!(Quoted("a\n\u{1b}é").to_string(), r#""a\n\u{1b}é""#);
        assert_eq!(Plain(&"é".repeat(1000)).to_string().chars().count(), MAX_CHARACTERS + 3);
    }

    #[test]
    fn only_a_near_word_is_suggested() {
        assert_eq!(suggestion("Tolerance", &["name", "tolerations"]), "did you mean \"tolerations\"?");
        assert_eq!(suggestion("colour", &["name", "tolerations"]), "use one of name, tolerations");
    }
}
