//! The table of settings. One row gives a field of the spec, its flag and its key in a config file.

use std::ffi::OsStr;

use serde_json::Value;

use super::Config;
use super::written::Written;
use crate::record::values::Parsed;

pub struct Setting {
    /// With dashes.
    pub name: String,
    pub alias: Option<&'static str>,
    pub help: &'static str,
    pub heading: &'static str,
    pub value_name: &'static str,
    pub arity: Arity,
    pub choices: Vec<&'static str>,
    /// Its value when it is given without one.
    pub bare: Option<&'static str>,
    /// A switch that it turns off, and that turns it off.
    pub opposite: Option<&'static str>,
    /// The switch that `false` turns on, where its absence may mean either.
    pub denial: Option<&'static str>,
    /// A setting that would win over it. A later source that gives only this one clears that.
    pub rival: Option<&'static str>,
    /// What joins the keys and values of a table to make its items.
    pub pairs: Option<&'static str>,
    pub place: Place,
    pub is_hidden: bool,
    pub is_separated: bool,
    pub is_secret: bool,
    /// A further use of its flag replaces its list. Other lists add up.
    pub last_list_wins: bool,
    pub access: Access,
}

pub struct Access {
    pub put: fn(&mut Config, &OsStr) -> Parsed<()>,
    pub clear: fn(&mut Config),
    /// Absent unless it was given.
    pub written: fn(&Config) -> Option<Value>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Arity {
    Switch,
    One,
    Several,
    AnyNumber,
}

/// Whether a value depends on the folder in which it is read.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Place {
    Anywhere,
    /// Relative to `result-dir`.
    AmongResults,
    Path,
    PathOrHubName,
}

impl Setting {
    pub fn new<H: Holder>(
        field: &str,
        help: &'static str,
        heading: &'static str,
        value_name: &'static str,
        access: Access,
    ) -> Self {
        let (alias, choices, bare, opposite, denial, rival, pairs, is_hidden, is_separated) =
            Default::default();
        let (name, help) = (field.replace('_', "-"), help.trim());
        // Any field of a JSON object may be a key.
        let is_secret = value_name == "JSON";
        let (arity, place) = (H::ARITY, H::Item::PLACE);
        Self {
            name,
            alias,
            help,
            heading,
            value_name,
            arity,
            choices,
            bare,
            opposite,
            denial,
            rival,
            pairs,
            place,
            is_hidden,
            is_separated,
            is_secret,
            last_list_wins: false,
            access,
        }
    }

    pub fn alias(self, alias: &'static str) -> Self {
        Self { alias: Some(alias), ..self }
    }

    pub fn choices(self, choices: &[&'static str]) -> Self {
        Self { choices: choices.to_vec(), ..self }
    }

    pub fn bare(self, value: &'static str) -> Self {
        Self { bare: Some(value), ..self }
    }

    pub fn opposite(self, name: &'static str) -> Self {
        Self { opposite: Some(name), ..self }
    }

    pub fn denial(self, name: &'static str) -> Self {
        Self { denial: Some(name), ..self }
    }

    pub fn rival(self, name: &'static str) -> Self {
        Self { rival: Some(name), ..self }
    }

    pub fn pairs(self, joint: &'static str) -> Self {
        Self { pairs: Some(joint), ..self }
    }

    pub fn place(self, place: Place) -> Self {
        Self { place, ..self }
    }

    pub fn may_be_empty(self) -> Self {
        Self { arity: Arity::AnyNumber, ..self }
    }

    pub fn hidden(self) -> Self {
        Self { is_hidden: true, ..self }
    }

    /// Commas separate its items too.
    pub fn separated(self) -> Self {
        Self { is_separated: true, ..self }
    }

    /// No message repeats its value.
    pub fn secret(self) -> Self {
        Self { is_secret: true, ..self }
    }

    pub fn last_list_wins(self) -> Self {
        Self { last_list_wins: true, ..self }
    }

    /// Whether a sweep may vary it.
    pub fn is_axis(&self) -> bool {
        ["max-concurrency", "request-rate", "num-prompts"].contains(&&*self.name)
            || self.name.ends_with("-len")
    }
}

/// The type of a field. Its default means that the setting was not given.
pub trait Holder: Default {
    type Item: Written;
    const ARITY: Arity;

    fn put(&mut self, item: Self::Item);
    fn written(&self) -> Option<Value>;
}

impl Holder for bool {
    type Item = bool;
    const ARITY: Arity = Arity::Switch;

    fn put(&mut self, is_on: bool) {
        *self = is_on;
    }

    fn written(&self) -> Option<Value> {
        self.then_some(true.into())
    }
}

impl<T: Written> Holder for Option<T> {
    type Item = T;
    const ARITY: Arity = Arity::One;

    fn put(&mut self, item: T) {
        *self = Some(item);
    }

    fn written(&self) -> Option<Value> {
        self.as_ref().map(T::write)
    }
}

impl<T: Written> Holder for Vec<T> {
    type Item = T;
    const ARITY: Arity = Arity::Several;

    fn put(&mut self, item: T) {
        self.push(item);
    }

    fn written(&self) -> Option<Value> {
        (!self.is_empty()).then(|| self.iter().map(T::write).collect())
    }
}

/// Each group is `Type in its.place.in.the.spec, "Heading"`. Each row is its help, then
/// `field: bool` or `field: Holder<T> = "VALUE_NAME" parser`, then any methods of [`Setting`].
macro_rules! settings {
    ($($group:ident in $($place:ident).+, $heading:literal {$(
        $(#[doc = $help:literal])*
        $field:ident: $holder:ty $(= $value_name:literal $parse:path)? $(, $method:ident($($argument:expr)?))*;
    )*})*) => {$(
        #[derive(Clone, Default)]
        pub struct $group {
            $(pub $field: $holder,)*
        }

        impl $group {
            pub fn settings() -> Vec<super::Setting> {
                use super::table::{Access, Holder};
                fn of(spec: &super::Config) -> &$group {
                    &spec.$($place).+
                }
                fn of_mut(spec: &mut super::Config) -> &mut $group {
                    &mut spec.$($place).+
                }
                vec![$(
                    super::Setting::new::<$holder>(
                        stringify!($field),
                        concat!($($help),*),
                        $heading,
                        concat!($($value_name)?),
                        Access {
                            put: |spec, text| {
                                let item = super::written::Written::read(text, settings!(@parser $($parse)?));
                                item.map(|item| of_mut(spec).$field.put(item))
                            },
                            clear: |spec| of_mut(spec).$field = Default::default(),
                            written: |spec| of(spec).$field.written(),
                        },
                    )$(.$method($($argument)?))*,
                )*]
            }
        }
    )*};
    (@parser) => { crate::record::values::switch };
    (@parser $parse:path) => { $parse };
}
pub(super) use settings;
