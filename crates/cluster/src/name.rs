//! A short text that is stored once for the whole process.

use std::fmt;
use std::ops::Deref;
use std::sync::LazyLock;

use serde::de::Visitor;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::Intern;

/// Cheap to copy, to compare for equality and to hash. Names are sorted by their text.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Name(Intern<Box<str>>);

static EMPTY: LazyLock<Name> = LazyLock::new(|| name(""));

pub fn name(text: &str) -> Name {
    Name(Intern::from_ref(text))
}

impl Name {
    pub fn as_str(&self) -> &'static str {
        self.0.as_ref()
    }

    /// As for a `str`. The blanket `ToOwned` would give another `Name`.
    pub fn to_owned(self) -> String {
        self.as_str().to_owned()
    }
}

impl Default for Name {
    fn default() -> Self {
        *EMPTY
    }
}

impl Deref for Name {
    type Target = str;

    fn deref(&self) -> &str {
        self.as_str()
    }
}

impl AsRef<str> for Name {
    fn as_ref(&self) -> &str {
        self.as_str()
    }
}

macro_rules! as_text {
    ($($text:ty),*) => {$(
        impl From<$text> for Name {
            fn from(text: $text) -> Self {
                name(&text)
            }
        }

        impl PartialEq<$text> for Name {
            fn eq(&self, text: &$text) -> bool {
                self[..] == text[..]
            }
        }

        impl PartialEq<Name> for $text {
            fn eq(&self, name: &Name) -> bool {
                self[..] == name[..]
            }
        }
    )*};
}

as_text!(&str, &&str, String, &String);

impl PartialEq<str> for Name {
    fn eq(&self, text: &str) -> bool {
        self.as_str() == text
    }
}

impl PartialEq<Name> for str {
    fn eq(&self, name: &Name) -> bool {
        self == name.as_str()
    }
}

impl From<Name> for &'static str {
    fn from(name: Name) -> Self {
        name.as_str()
    }
}

impl From<Name> for String {
    fn from(name: Name) -> Self {
        name.as_str().to_owned()
    }
}

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(f)
    }
}

impl fmt::Debug for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.as_str().fmt(f)
    }
}

impl Serialize for Name {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self)
    }
}

impl<'de> Deserialize<'de> for Name {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_str(NameVisitor)
    }
}

struct NameVisitor;

impl Visitor<'_> for NameVisitor {
    type Value = Name;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a string")
    }

    fn visit_str<E>(self, text: &str) -> Result<Name, E> {
        Ok(name(text))
    }
}
