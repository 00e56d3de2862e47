//! Declaring a map of settings: each key once, with its type and the form in which it is written.

use std::marker::PhantomData;

use serde_json::Value;

use super::reader::{Field, Members, Scope};
use super::{Key, Shape};
use crate::json::Json;

/// One way to write a value.
pub(super) trait Form<'a> {
    type Value;

    /// Reads a field that is present. On a problem, this reports the problem at the field and returns `None`.
    fn read(&self, field: &Field<'a, '_>) -> Option<Self::Value>;

    fn write(&self, value: &Self::Value) -> Value;

    fn shape(&self) -> Shape;

    /// For a required key, an example of what to add when the key is missing.
    fn required(&self) -> Option<&'static str> {
        None
    }

    fn read_if_present(&self, field: &Field<'a, '_>) -> Option<Self::Value> {
        if field.is_present() { self.read(field) } else { None }
    }
}

/// The methods that `keys!` generates for a struct.
pub(super) trait Keys<'a>: Default {
    const TYPE_NAME: &'static str;

    fn names() -> Vec<&'static str>;

    fn keys() -> Vec<Key>;

    fn read_keys(members: &mut Members<'a, '_>) -> Self;

    /// Leaves out each key that has its default.
    fn write_keys(&self, out: &mut serde_json::Map<String, Value>);

    fn has_only_defaults(&self) -> bool;
}

/// The hooks that a settings struct may add to its generated methods.
pub(super) trait Map<'a>: Keys<'a> {
    /// Whether this map can affect a request of this scope. If it cannot, the map is not read.
    fn is_needed(_json: Json<'a>, _scope: Scope<'_>) -> bool {
        true
    }

    /// Runs when the keys have been read: sets the other fields, and checks the keys against each other.
    fn finish(&mut self, _field: &Field<'a, '_>) {}
}

pub(super) struct MapForm<M>(PhantomData<M>);

/// The form of a struct that `keys!` has declared.
pub(super) fn map<M>() -> MapForm<M> {
    MapForm(PhantomData)
}

impl<'a, M: Map<'a>> Form<'a> for MapForm<M> {
    type Value = M;

    fn read(&self, field: &Field<'a, '_>) -> Option<M> {
        if !field.json().is_none_or(|json| M::is_needed(json, field.scope())) {
            return None;
        }
        let mut members = field.members()?;
        let mut value = M::read_keys(&mut members);
        members.refuse_unknown_keys(M::names);
        value.finish(field);
        Some(value)
    }

    fn write(&self, value: &M) -> Value {
        let mut out = serde_json::Map::new();
        value.write_keys(&mut out);
        out.into()
    }

    fn shape(&self) -> Shape {
        Shape::Map { name: M::TYPE_NAME, keys: M::keys() }
    }
}

/// Declares a struct of settings. Each line is `"key" => field: Type as form;`. To override the type's default, put `,
/// default value` before the semicolon.
///
/// `includes field: Type;` at the start adds all the keys of another struct. `with { field: Type }` at the end adds
/// fields that are not keys.
macro_rules! keys {
    (
        $(#[$meta:meta])*
        pub struct $name:ident<'a> {
            $(includes $inner:ident: $inner_type:ty;)?
            $($key:literal => $(#[$field_meta:meta])* $field:ident: $type:ty as $form:expr $(, default $default:expr)?;)*
        }
        $(with { $($(#[$extra_meta:meta])* $extra:ident: $extra_type:ty),* $(,)? })?
    ) => {
        $(#[$meta])*
        #[derive(Clone, Debug, PartialEq)]
        pub struct $name<'a> {
            $(pub $inner: $inner_type,)?
            $($(#[$field_meta])* pub $field: $type,)*
            $($($(#[$extra_meta])* pub $extra: $extra_type,)*)?
        }

        impl<'a> Default for $name<'a> {
            fn default() -> Self {
                Self {
                    $($inner: Default::default(),)?
                    $($field: keys!(@default $type $(, $default)?),)*
                    $($($extra: Default::default(),)*)?
                }
            }
        }

        impl<'a> $crate::settings::keys::Keys<'a> for $name<'a> {
            const TYPE_NAME: &'static str = stringify!($name);

            fn names() -> Vec<&'static str> {
                [$(<$inner_type>::names().as_slice(),)? [$($key),*].as_slice()].concat()
            }

            fn keys() -> Vec<$crate::settings::Key> {
                let mut keys = Vec::new();
                $(keys.extend(<$inner_type>::keys());)?
                $(
                    let (form, default) = ($form, keys!(@default $type $(, $default)?));
                    let default = $crate::settings::keys::Form::write(&form, &default);
                    let shape = $crate::settings::keys::Form::shape(&form);
                    keys.extend([$crate::settings::Key { name: $key, shape, declared_by: Self::TYPE_NAME, default }]);
                )*
                keys
            }

            fn read_keys(members: &mut $crate::settings::reader::Members<'a, '_>) -> Self {
                Self {
                    $($inner: <$inner_type>::read_keys(members),)?
                    $($field: members.read($key, &$form).unwrap_or_else(|| keys!(@default $type $(, $default)?)),)*
                    $($($extra: Default::default(),)*)?
                }
            }

            fn write_keys(&self, out: &mut serde_json::Map<String, serde_json::Value>) {
                $(self.$inner.write_keys(out);)?
                $(
                    let form = $form;
                    let is_required = $crate::settings::keys::Form::required(&form).is_some();
                    if is_required || self.$field != keys!(@default $type $(, $default)?) {
                        out.insert($key.to_owned(), $crate::settings::keys::Form::write(&form, &self.$field));
                    }
                )*
            }

            fn has_only_defaults(&self) -> bool {
                $(self.$inner.has_only_defaults() &&)? $(self.$field == keys!(@default $type $(, $default)?))&&*
            }
        }
    };
    (@default $type:ty) => { <$type>::default() };
    (@default $type:ty, $default:expr) => { $default };
}

pub(super) use keys;
