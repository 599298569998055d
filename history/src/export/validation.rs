//! Checks which messages are valid events that an archive can hold unchanged.

use std::borrow::Cow;

use serde::{Deserialize, de::IgnoredAny};
use serde_json::{Map, Value, json};
use wakeline_bus::log::{Log, Message};

use crate::archive::line::ATTRIBUTES;

pub enum Validity {
    Invalid,
    Valid,
    /// It spans lines, has attributes that the archive reserves, or has its body in the object store.
    NeedsRewrite {
        dataref: Option<String>,
    },
}

#[derive(Deserialize)]
struct Attributes<'a> {
    #[serde(borrow)]
    source: Cow<'a, str>,
    #[serde(borrow)]
    subject: Cow<'a, str>,
    #[serde(borrow)]
    r#type: Cow<'a, str>,
    dataref: Option<String>,
    #[serde(alias = "archivechain", alias = "archiveline", alias = "storedtime", alias = "natssubject")]
    sequence: Option<IgnoredAny>,
}

/// Types that only a later release knows are kept too.
pub fn validate(message: &Message) -> Validity {
    let text = simdutf8::basic::from_utf8(&message.payload).ok();
    let attributes = text.and_then(|text| serde_json::from_str::<Attributes<'_>>(text).ok());
    let Some(Attributes { source, subject, r#type, dataref, sequence }) = attributes else { return Validity::Invalid };
    if !message.checked_subject().is_ok_and(|own| own.check_attributes(&source, &subject, &r#type).is_ok()) {
        return Validity::Invalid;
    }
    let payload = message.payload.trim_ascii_end();
    let is_one_line = payload.starts_with(b"{") && memchr::memchr2(b'\n', b'\r', payload).is_none();
    if is_one_line && dataref.is_none() && sequence.is_none() {
        Validity::Valid
    } else {
        Validity::NeedsRewrite { dataref }
    }
}

impl Validity {
    /// The event on one line, with its oversize body.
    pub async fn event<'a>(self, log: &Log, message: &'a Message) -> anyhow::Result<Option<Cow<'a, [u8]>>> {
        let dataref = match self {
            Self::Invalid => return Ok(None),
            Self::Valid => return Ok(Some(message.payload.trim_ascii_end().into())),
            Self::NeedsRewrite { dataref } => dataref,
        };
        let Ok(mut event) = serde_json::from_slice::<Map<String, Value>>(&message.payload) else { return Ok(None) };
        event.retain(|name, _| !ATTRIBUTES.contains(&name.as_str()));
        if let Some(reference) = dataref {
            let body = Box::pin(log.body(&reference)).await?.and_then(|body| serde_json::from_slice(&body).ok());
            match body {
                Some(data) => {
                    event.retain(|name, _| !matches!(name.as_str(), "dataref" | "apiversion"));
                    event.insert("data".to_owned(), data);
                }
                // The attributes still say what happened to which object.
                None => {
                    let version = event.remove("data").map(|data| data["object"]["apiVersion"].clone());
                    event.extend(version.filter(Value::is_string).map(|version| ("apiversion".to_owned(), version)));
                }
            }
        }
        Ok(Some(json!(event).to_string().into_bytes().into()))
    }
}
