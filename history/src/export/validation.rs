//! Checks which messages are valid events that an archive can hold unchanged.

use std::borrow::Cow;

use serde_json::{Map, Value, json};
use wakeline_bus::log::{Log, Message};
use wakeline_json::Cursor;

use crate::archive::line::ATTRIBUTES;

pub enum Validity {
    Invalid,
    Valid,
    /// It spans lines, has attributes that the archive reserves, or has its body in the object store.
    NeedsRewrite {
        dataref: Option<String>,
    },
}

#[derive(Default)]
struct Attributes<'a> {
    source: Cow<'a, str>,
    subject: Cow<'a, str>,
    r#type: Cow<'a, str>,
    dataref: Option<String>,
    has_reserved: bool,
}

impl<'a> Attributes<'a> {
    /// Also checks that all of it is JSON.
    fn read(payload: &'a [u8]) -> Option<Self> {
        let mut this = Self::default();
        let mut seen = [false; 4];
        let mut cursor = Cursor::new(simdutf8::basic::from_utf8(payload).ok()?);
        cursor.members(|key, cursor| {
            // Of a repeated attribute, another reader might take the one that was not checked.
            if let Some(index) = ["source", "subject", "type", "dataref"].iter().position(|name| *name == key) {
                (!std::mem::replace(&mut seen[index], true)).then_some(())?;
            }
            match &*key {
                "source" => this.source = cursor.text()?,
                "subject" => this.subject = cursor.text()?,
                "type" => this.r#type = cursor.text()?,
                "dataref" => this.dataref = serde_json::from_str(cursor.skip()?).ok()?,
                other => {
                    this.has_reserved |= ATTRIBUTES.contains(&other);
                    cursor.skip()?;
                }
            }
            Some(())
        })?;
        cursor.end().map(|()| this)
    }
}

/// Types that only a later release knows are kept too.
pub fn validate(message: &Message) -> Validity {
    let Some(Attributes { source, subject, r#type, dataref, has_reserved }) = Attributes::read(&message.payload) else {
        return Validity::Invalid;
    };
    if !message.checked_subject().is_ok_and(|own| own.check_attributes(&source, &subject, &r#type).is_ok()) {
        return Validity::Invalid;
    }
    let payload = message.payload.trim_ascii_end();
    let is_one_line = payload.starts_with(b"{") && memchr::memchr2(b'\n', b'\r', payload).is_none();
    if is_one_line && dataref.is_none() && !has_reserved { Validity::Valid } else { Validity::NeedsRewrite { dataref } }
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

#[test]
fn a_repeated_attribute_or_a_broken_body_is_no_event() {
    let is_valid = |more: &str| {
        let payload = format!(r#"{{{more}"source":"/wakeline/sys/a","subject":"b.c","type":"io.wakeline.sys.gap"}}"#);
        let (subject, payload) = ("sys.a.b.c.gap".to_owned(), payload.into());
        let message = Message { sequence: 1, subject, time: Default::default(), headers: Default::default(), payload };
        matches!(validate(&message), Validity::Valid)
    };
    assert!(is_valid(r#""data":{"type":1},"#));
    assert!(!is_valid(r#""type":"io.wakeline.k8s.deleted","#) && !is_valid(r#""data":{"a"},"#));
}
