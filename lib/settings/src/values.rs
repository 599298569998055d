//! Small setting values that are checked as they load.

use std::{path::PathBuf, str::FromStr, time::Duration};

use derive_more::{Deref, Display};
use schemars::JsonSchema;
use secrecy::{ExposeSecret, SecretString};
use serde::{Deserialize, Deserializer, de::Error};
use serde_json::Value;
use smart_default::SmartDefault;
use wakeline_schemas::token;

use super::{SettingsError, read_text};

/// Lets a type with `FromStr` be a setting that is written as text.
#[macro_export]
macro_rules! text_setting {
    ($type:ty, $description:literal) => {
        impl<'de> ::serde::Deserialize<'de> for $type {
            fn deserialize<D: ::serde::Deserializer<'de>>(deserializer: D) -> ::std::result::Result<Self, D::Error> {
                use ::serde::de::Error;
                // YAML users leave `true` and `1` unquoted. Fractions are not taken, since `1.10` would lose its zero.
                match ::serde_json::Value::deserialize(deserializer)? {
                    ::serde_json::Value::String(text) => text.parse(),
                    whole if whole.is_boolean() || whole.is_u64() => whole.to_string().parse(),
                    _ => return Err(D::Error::custom(concat!("expected text in quotes: ", $description))),
                }
                .map_err(D::Error::custom)
            }
        }

        impl ::schemars::JsonSchema for $type {
            fn schema_name() -> ::std::borrow::Cow<'static, str> {
                stringify!($type).into()
            }

            fn json_schema(_: &mut ::schemars::SchemaGenerator) -> ::schemars::Schema {
                ::schemars::json_schema!({"type": "string", "description": $description})
            }
        }
    };
}

/// The name of a cluster, a function or a namespace.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Display, Deref, SmartDefault)]
#[deref(forward)]
pub struct DnsLabel(#[default("default")] String);
text_setting!(DnsLabel, "a DNS label, such as `prod-1`");

impl FromStr for DnsLabel {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if !token::is_dns_label(text) {
            return Err(format!("{text:?} is not a DNS label: use up to 63 lower-case letters, digits and inner `-`"));
        }
        Ok(Self(text.to_owned()))
    }
}

/// A length of time, of at most a hundred years.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Display)]
#[display("{}", humantime::format_duration(*_0))]
pub struct Period(pub Duration);
text_setting!(Period, "a time with its unit, such as `30s`, `2h` or `7d`");

impl Period {
    pub const fn from_secs(seconds: u64) -> Self {
        Self(Duration::from_secs(seconds))
    }
}

impl FromStr for Period {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.trim().ends_with('M') {
            return Err(format!("{text:?} could be minutes or months: write `m` or `months`"));
        }
        match humantime::parse_duration(&text.trim().to_lowercase()) {
            Ok(time) if time.as_secs() <= 100 * 366 * 86_400 => Ok(Self(time)),
            Ok(_) => Err(format!("{text:?} is over the limit of 100 years")),
            Err(_) => Err(format!("{text:?} is not a time: write a number with its unit, such as `30s`, `2h` or `7d`")),
        }
    }
}

/// A number of bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Size(pub u64);
text_setting!(Size, "a size, such as `512MiB` or `10GB`");

impl FromStr for Size {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().parse::<bytesize::ByteSize>() {
            Ok(size) if i64::try_from(size.0).is_ok() => Ok(Self(size.0)),
            _ => Err(format!("{text:?} is not a size: write it like `512MiB` or `10GB`")),
        }
    }
}

/// So many in any stretch of this length.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Display)]
#[display("{count} in {per}")]
pub struct Rate {
    pub count: usize,
    pub per: Period,
}
text_setting!(Rate, "a count and a time, such as `20/10m`");

impl Rate {
    const MOST: usize = 10_000;

    pub const fn new(count: usize, seconds: u64) -> Self {
        Self { count, per: Period::from_secs(seconds) }
    }
}

impl FromStr for Rate {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let misread = || format!("{text:?} is not a rate: write 1 to {} and a time, such as `20/10m`", Self::MOST);
        let (count, per) = text.split_once('/').ok_or_else(misread)?;
        let count = count.trim().parse().ok().filter(|count| (1..=Self::MOST).contains(count)).ok_or_else(misread)?;
        let per = per.trim();
        let per: Period = if per.starts_with(char::is_alphabetic) { format!("1{per}").parse() } else { per.parse() }?;
        if per.0.is_zero() { Err(misread()) } else { Ok(Self { count, per }) }
    }
}

/// A text that cannot be printed or serialised by accident, and is wiped when it is dropped.
#[derive(Clone, Debug, JsonSchema)]
#[schemars(description = "", extend("writeOnly" = true))]
pub struct Secret(#[schemars(with = "String")] SecretString);

impl Secret {
    pub fn new(text: String) -> Self {
        Self(text.into())
    }

    pub fn expose(&self) -> &str {
        self.0.expose_secret()
    }

    /// The setting `key`, or the text of the file that `<key>_file` names, which is read afresh.
    pub fn either(key: &str, value: &Option<Self>, file: &Option<PathBuf>) -> Result<Option<Self>, SettingsError> {
        let text = match (value, file) {
            (Some(_), Some(_)) => return Err(SettingsError::at(key, "set it or its `_file` form, not both")),
            (Some(value), None) => value.expose().to_owned(),
            (None, Some(file)) => read_text(file)?,
            (None, None) => return Ok(None),
        };
        match text.trim() {
            "" => Err(SettingsError::at(key, "it is empty: give it a long random value")),
            text => Ok(Some(Self::new(text.to_owned()))),
        }
    }
}

impl<'de> Deserialize<'de> for Secret {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        match Value::deserialize(deserializer)? {
            Value::String(text) => Ok(Self::new(text)),
            _ => Err(D::Error::custom("expected text: put the value in quotes")),
        }
    }
}

/// PEM files.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ClientTls {
    /// Takes the place of the system's certificate authorities.
    pub ca_file: Option<PathBuf>,
    /// A client certificate.
    pub cert_file: Option<PathBuf>,
    pub key_file: Option<PathBuf>,
}

pub(super) fn is_http(address: &str) -> bool {
    url::Url::parse(address).is_ok_and(|url| ["http", "https"].contains(&url.scheme()))
}
