//! Reads a stored message as an event, and says why when it is none.

use derive_more::Deref;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::{
    AuditData, Cause, Change, ChangeData, ChangeId, CloudChange, CloudData, DecodeError, Due, Envelope, Family, Notice,
    Object, Outcome, OutcomeData, Padding, PluginChange, PluginData, Resync, Retry, Span, Subject, Synced, Target,
    Topic, Verb, escaping::from_attribute,
};

/// In `omitted`: the event's oversize body was not fetched or is gone, so only what names the object is known.
pub const WHOLE_BODY: &str = "/";

/// An event's `data`, by the type of the event.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Data {
    Change(ChangeData),
    Cloud(Box<CloudData>),
    Audit(Box<AuditData>),
    Outcome(Box<OutcomeData>),
    Plugin(Box<PluginData>),
    Synced(Box<Synced>),
    Span(Span),
    Resync(Resync),
    Retry(Box<Retry>),
    Padding(Padding),
    Due(Due),
    Custom(Value),
}

/// A stored event whose attributes fit its subject. It derefs to those attributes.
#[derive(Clone, Debug, PartialEq, Deref)]
pub struct Event {
    /// Its place in the log.
    pub sequence: u64,
    pub subject: Subject,
    #[deref]
    pub envelope: Envelope<Data>,
}

impl Event {
    /// Reads `payload` as the event that `subject` promises.
    ///
    /// Until [`Self::restore_data`], the `data` of an event with a `dataref` only names its object.
    pub fn decode(sequence: u64, subject: Subject, payload: &[u8]) -> Result<Self, DecodeError> {
        fn read<D: DeserializeOwned>(payload: &[u8], wrap: fn(D) -> Data) -> Result<Envelope<Data>, DecodeError> {
            let mut envelope = serde_json::from_slice::<Envelope<Option<D>>>(payload)?;
            let data = match envelope.data.take() {
                Some(data) => data,
                None if envelope.dataref.is_some() => serde_json::from_value(data_from_attributes(&envelope))?,
                None => return Err(DecodeError::Mismatch("data")),
            };
            let mut data = wrap(data);
            if let (Data::Change(change), Some(_)) = (&mut data, &envelope.dataref) {
                change.omitted = vec![WHOLE_BODY.to_owned()];
            }
            Ok(envelope.with_data(|_| data))
        }
        let last = subject.last.as_str();
        let envelope = match subject.topic.family {
            Family::K8s if last.parse::<Change>().is_ok() => read(payload, Data::Change)?,
            Family::Openstack if last.parse::<CloudChange>().is_ok() => read(payload, Data::Cloud)?,
            Family::Audit if last.parse::<Verb>().is_ok() => read(payload, Data::Audit)?,
            Family::Fn if last.parse::<Outcome>().is_ok() => read(payload, Data::Outcome)?,
            Family::Plugin if last.parse::<PluginChange>().is_ok() => read(payload, Data::Plugin)?,
            Family::Sys => match last.parse().map_err(|_| DecodeError::Unknown)? {
                Notice::Synced => read(payload, Data::Synced)?,
                Notice::Resumed | Notice::Gap | Notice::Unwatched => read(payload, Data::Span)?,
                Notice::Resync => read(payload, Data::Resync)?,
                Notice::Retry => read(payload, Data::Retry)?,
                Notice::Padding => read(payload, Data::Padding)?,
                Notice::Due => read(payload, Data::Due)?,
            },
            Family::Custom => read(payload, Data::Custom)?,
            _ => return Err(DecodeError::Unknown),
        };
        let event = Self { sequence, subject, envelope };
        event.check()?;
        Ok(event)
    }

    /// Puts back the `data` that was stored apart under `dataref`.
    pub fn restore_data(&mut self, data: &[u8]) -> Result<(), DecodeError> {
        self.envelope.data = match self.envelope.data {
            Data::Cloud(_) => Data::Cloud(serde_json::from_slice(data)?),
            _ => Data::Change(serde_json::from_slice(data)?),
        };
        self.check()
    }

    fn check(&self) -> Result<(), DecodeError> {
        self.envelope.fits(&self.subject)?;
        let origin = &self.subject.topic.origin;
        let topic = match &self.envelope.data {
            Data::Change(data) => {
                let object = data.object.reference();
                self.envelope.names(&object)?;
                Topic::object(origin, &object)
            }
            Data::Cloud(data) => {
                self.envelope.names(&data.reference())?;
                data.topic(origin)
            }
            Data::Outcome(data) => Topic::outcome(origin, &data.function, &data.target.object),
            Data::Plugin(data) => data.topic(origin),
            Data::Audit(data) => data.topic(origin),
            _ => return Ok(()),
        };
        DecodeError::unless_all([("data", topic == self.subject.topic)])
    }

    pub fn topic(&self) -> &Topic {
        &self.subject.topic
    }

    /// What happened to the object, if this is a Kubernetes event.
    pub fn change(&self) -> Option<Change> {
        self.object().and_then(|_| self.subject.last.parse().ok())
    }

    /// The object of a Kubernetes event; for a deletion, as it last was.
    pub fn object(&self) -> Option<&Object> {
        let Data::Change(data) = &self.data else { return None };
        Some(&data.object)
    }

    /// The object, unless this event says that it is gone or no longer watched.
    pub fn present_object(&self) -> Option<&Object> {
        self.object().filter(|_| self.change().is_some_and(Change::is_present))
    }

    pub fn cloud(&self) -> Option<(CloudChange, &CloudData)> {
        let Data::Cloud(data) = &self.data else { return None };
        Some((self.subject.last.parse().ok()?, data))
    }

    pub fn audit(&self) -> Option<(Verb, &AuditData)> {
        let Data::Audit(data) = &self.data else { return None };
        Some((self.subject.last.parse().ok()?, data))
    }

    /// What changed, if this is an update of a Kubernetes object or a cloud's resource.
    pub fn patch(&self) -> Option<&[crate::PatchOp]> {
        match &self.envelope.data {
            Data::Change(data) => data.patch.as_deref(),
            Data::Cloud(data) => data.patch.as_deref(),
            _ => None,
        }
    }

    pub fn plugin(&self) -> Option<&PluginData> {
        let Data::Plugin(data) = &self.data else { return None };
        Some(data)
    }

    pub fn outcome(&self) -> Option<(Outcome, &OutcomeData)> {
        let Data::Outcome(data) = &self.data else { return None };
        Some((self.subject.last.parse().ok()?, data))
    }

    /// Whether it was worked out from a list, not watched.
    pub fn is_inferred(&self) -> bool {
        self.envelope.inferred.as_deref() == Some("true")
    }

    /// Whether this `listed` is the first event of a Kubernetes object, and no repeat.
    pub fn is_first_listing(&self) -> bool {
        self.change() == Some(Change::Listed) && ChangeId::parse(&self.id).previous == Some(0)
    }

    /// Whether it is a past event that was sent again.
    pub fn is_replayed(&self) -> bool {
        self.envelope.replayed.as_deref() == Some("true")
    }

    pub fn as_cause(&self) -> Cause {
        Cause { sequence: self.sequence, subject: self.subject.to_string() }
    }

    /// The event as it leaves Wakeline: with its place in the log, and with `data` in place of a `dataref`.
    pub fn outgoing(&self) -> Envelope<Data> {
        let sequence = Some(format!("{:020}", self.sequence));
        Envelope { sequence, dataref: None, apiversion: None, ..self.envelope.clone() }
    }
}

impl Target {
    /// The object that an event is about, or else the event itself.
    pub fn of_event(event: &Event) -> Self {
        let of_cloud = || event.cloud().map(|(_, data)| data.reference().into());
        event.object().map(Self::from).or_else(of_cloud).unwrap_or_else(|| Self::message(event.sequence))
    }
}

/// As much of an object's event as its attributes tell.
fn data_from_attributes<D>(envelope: &Envelope<D>) -> Value {
    let text = |attribute: &Option<String>| attribute.as_deref().map(|text| from_attribute(text).into_owned());
    if envelope.cluster.is_none() {
        let object = json!({"id": text(&envelope.name), "project_id": text(&envelope.namespace)});
        return json!({"service": envelope.subject.split('.').next(), "resource": text(&envelope.kind), "object": object});
    }
    let names = [
        ("name", &envelope.name),
        ("namespace", &envelope.namespace),
        ("uid", &envelope.uid),
        ("resourceVersion", &envelope.resourceversion),
    ];
    let metadata: Value = names.into_iter().filter_map(|(field, attribute)| Some((field, text(attribute)?))).collect();
    json!({"object": {"apiVersion": text(&envelope.apiversion), "kind": text(&envelope.kind), "metadata": metadata}})
}
