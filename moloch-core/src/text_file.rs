//! The small TOML files that people copy about: each starts by saying what it is and in which version.

use serde::{Serialize, de::DeserializeOwned};

use crate::{Error, Result};

const VERSION: i64 = 1;

pub(crate) fn write(what: &str, body: &impl Serialize) -> String {
    let body = zeroize::Zeroizing::new(toml::to_string_pretty(body).expect("these files hold only what TOML can"));
    format!("moloch = \"{what}\"\nversion = {VERSION}\n{}", *body)
}

/// Errors name the line and never quote it, since it may hold a secret.
pub(crate) fn parse<T: DeserializeOwned>(what: &str, text: &str) -> Result<T> {
    let invalid = |error: toml::de::Error| {
        let line = error.span().map(|span| text.bytes().take(span.start).filter(|byte| *byte == b'\n').count() + 1);
        let place = line.map_or(String::new(), |line| format!("line {line}: "));
        Error::Input(format!("not a {what} file: {place}{}", error.message()))
    };
    let mut table: toml::Table = text.parse().map_err(invalid)?;
    match (table.remove("moloch"), table.remove("version").and_then(|version| version.as_integer())) {
        (Some(toml::Value::String(kind)), _) if kind != what => {
            Err(Error::Input(format!("this is a {kind:?} file, not a {what} file")))
        }
        (Some(_), Some(VERSION)) => table.try_into().map_err(invalid),
        (Some(_), Some(version)) => {
            Err(Error::Input(format!("this {what} file has version {version}: it needs a newer moloch")))
        }
        _ => Err(Error::Input(format!("not a {what} file: it does not start with moloch = \"{what}\" and a version"))),
    }
}
