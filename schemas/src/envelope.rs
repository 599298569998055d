//! The CloudEvents attributes around an event's `data`, written straight as structured JSON.

use jiff::Timestamp;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    DecodeError, Object, ObjectRef, Subject,
    escaping::{attribute, from_attribute},
};

/// The `Content-Type` header of every message in the log.
pub const CONTENT_TYPE: &str = "application/cloudevents+json";

/// The versioned id of a schema: an event's `dataschema`.
pub fn schema_id(name: &str) -> String {
    ["https://wakeline.io/schemas/v1/", name, ".json"].concat()
}

/// Declares the envelope, so that each optional attribute is one line and [`Envelope::with_data`] cannot forget one.
macro_rules! envelope {
    ($($(#[$doc:meta])* $name:ident,)*) => {
        /// A CloudEvent 1.0 as Wakeline writes it.
        #[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
        #[schemars(bound = "D: JsonSchema")]
        pub struct Envelope<D> {
            pub specversion: String,
            /// Derived from the change, so the same from any replica.
            pub id: String,
            /// `/wakeline/<first token>/<cluster or cloud>`
            pub source: String,
            /// `io.wakeline.<first token>.<last token>`
            pub r#type: String,
            /// The NATS subject's tokens between the cluster and the last.
            pub subject: String,
            pub time: Timestamp,
            $(
                $(#[$doc])*
                #[serde(default, skip_serializing_if = "Option::is_none")]
                pub $name: Option<String>,
            )*
            /// Absent where `dataref` is set.
            #[schemars(with = "Option<D>")]
            pub data: D,
        }

        impl<D> Envelope<D> {
            fn bare(subject: &Subject, id: String, time: Timestamp, data: D) -> Self {
                let source = subject.source();
                let r#type = subject.event_type();
                let subject = subject.topic.key.clone();
                Self { specversion: "1.0".to_owned(), id, source, r#type, subject, time, data, $($name: None,)* }
            }

            /// The same attributes around other data.
            pub fn with_data<T>(self, convert: impl FnOnce(D) -> T) -> Envelope<T> {
                let Self { specversion, id, source, r#type, subject, time, data, $($name,)* } = self;
                Envelope { specversion, id, source, r#type, subject, time, data: convert(data), $($name,)* }
            }
        }
    };
}

envelope! {
    datacontenttype,
    /// The versioned id of the JSON Schema of `data`.
    dataschema,
    /// The same as `subject`.
    partitionkey,
    cluster,
    /// The uid of the namespace `kube-system`.
    clusteruid,
    /// Empty for the core group.
    apigroup,
    kind,
    namespace,
    name,
    uid,
    resourceversion,
    /// A hint from `managedFields` at who wrote.
    manager,
    /// `"true"` when worked out from a list, not watched.
    inferred,
    /// `"true"` on an update for which the bridge could not find out whether a redacted value changed.
    uncompared,
    /// On outcomes and emitted events, the `id` of the causing event.
    causationid,
    /// On emitted events, the functions whose events led to this one, oldest first and joined by spaces.
    chain,
    /// The W3C context of the trace that a change begins. Its outcomes repeat it.
    traceparent,
    /// Where `data` is, if it was too large for a message.
    dataref,
    /// With `dataref`: the object's `apiVersion`.
    apiversion,
    /// Added on the way out: the log's sequence, zero-padded.
    sequence,
    /// Added on the way out: `"true"` when sent again.
    replayed,
    /// Added by queries: the user who made the change.
    authid,
    /// Added by queries, with `authid`: `user`, `service_account`, `system` or `unauthenticated`.
    authtype,
    /// Added by queries: whether that user is `sure` or `likely`.
    authmatch,
}

impl Envelope<crate::OutcomeData> {
    /// An outcome of this moment, with the attributes that name its target.
    #[expect(clippy::disallowed_methods, reason = "an outcome is stamped when it is made")]
    pub fn of_outcome(subject: &Subject, id: String, data: crate::OutcomeData, clusteruid: Option<String>) -> Self {
        let target = data.target.clone();
        let envelope = Self::new(subject, id, Timestamp::now(), data).about(&target.object, target.uid.as_deref());
        Self { clusteruid, ..envelope }
    }
}

impl<D> Envelope<D> {
    /// An event with the attributes that follow from its subject.
    pub fn new(subject: &Subject, id: String, time: Timestamp, data: D) -> Self {
        let mut envelope = Self::bare(subject, id, time, data);
        envelope.datacontenttype = Some("application/json".to_owned());
        envelope.dataschema = Some(schema_id(&envelope.r#type));
        envelope.partitionkey = Some(subject.topic.key.clone());
        envelope.cluster = (!subject.topic.is_of_a_cloud()).then(|| subject.topic.origin.clone());
        envelope
    }

    /// Sets the attributes that name an object.
    pub fn about(mut self, object: &ObjectRef, uid: Option<&str>) -> Self {
        self.apigroup = Some(attribute(&object.group));
        self.kind = Some(attribute(&object.kind));
        self.namespace = object.namespace.as_deref().map(attribute);
        self.name = Some(attribute(&object.name));
        self.uid = uid.map(attribute);
        self
    }

    /// Sets the attributes that name one state of an object.
    pub fn about_state(self, object: &Object) -> Self {
        let mut envelope = self.about(&object.reference(), Some(object.uid()));
        envelope.resourceversion = Some(attribute(object.resource_version()));
        envelope
    }

    pub(crate) fn fits(&self, subject: &Subject) -> Result<(), DecodeError> {
        let agrees = |found: &Option<String>, wanted: &str| found.as_deref().is_none_or(|found| found == wanted);
        DecodeError::unless_all([("specversion", self.specversion == "1.0"), ("id", !self.id.is_empty())])?;
        subject.check_attributes(&self.source, &self.subject, &self.r#type)?;
        DecodeError::unless_all([
            ("partitionkey", agrees(&self.partitionkey, &subject.topic.key)),
            ("cluster", agrees(&self.cluster, &subject.topic.origin)),
        ])
    }

    pub(crate) fn names(&self, object: &ObjectRef) -> Result<(), DecodeError> {
        let agrees =
            |found: &Option<String>, wanted: &str| from_attribute(found.as_deref().unwrap_or_default()) == wanted;
        DecodeError::unless_all([
            ("apigroup", agrees(&self.apigroup, &object.group)),
            ("kind", agrees(&self.kind, &object.kind)),
            ("namespace", agrees(&self.namespace, object.namespace.as_deref().unwrap_or_default())),
            ("name", agrees(&self.name, &object.name)),
        ])
    }
}
