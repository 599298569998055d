//! Compares an observation with its object's last event, and hands the changes to the fenced writer.

use std::{collections::BTreeSet, sync::Arc};

use async_nats::HeaderName;
use jiff::Timestamp;
use wakeline_bus::{
    current::{EXTENT_HEADER, UID_HEADER, VERSION_HEADER},
    log::{Latest, LogError, Publication, Result},
    writer::{Comparison, StoredAt, TopicWriter},
};
use wakeline_json::Fields;
use wakeline_redaction::restated;
use wakeline_schemas::{
    Change, ChangeData, ChangeId, Data, Envelope, Event, PatchOp, Topic, crds, escaping::attribute,
};
use wakeline_service::spans::begin_trace;

use super::{
    cache::Body,
    checkpoint::List,
    classify_change::{Observation, Step, Trigger, next_step},
    clean_object::CleanObject,
    filter::Extent,
    index::{Entry, LIST_HEADER, Version},
    managed_fields::{Fingerprints, Write},
    redacted_patch::{conceal_old, hidden_changes, previous_digests},
    text_diff::diff_text,
    watcher_context::Scope,
};

/// One observation of one object.
pub struct Job {
    pub key: Box<str>,
    pub observation: Observation,
    pub clean: Option<Box<CleanObject>>,
    pub seen_at: Timestamp,
}

impl Job {
    pub fn seen(scope: &Scope, trigger: Trigger, mut clean: Box<CleanObject>) -> Self {
        let (extent, failure) = scope.watch.filter.extent(&clean);
        if extent != Extent::Whole {
            clean.keep_only_metadata();
        }
        let observation = Observation {
            trigger,
            version: Version::of(&clean.version),
            uid: Some(Entry::hash_uid(&clean.uid)),
            passes: (extent != Extent::Nothing || failure.is_none()).then_some(extent != Extent::Nothing),
            metadata_only: extent != Extent::Whole,
        };
        scope.report_condition(&clean.reference, failure.filter(|_| trigger != Trigger::Deleted));
        Self { key: clean.reference.key().into(), observation, clean: Some(clean), seen_at: Timestamp::now() }
    }

    pub fn bytes(&self) -> usize {
        self.clean.as_ref().map_or(0, |clean| clean.data.object.bytes())
    }

    /// For an object that only the log knows.
    pub fn unseen(key: Box<str>, trigger: Trigger, version: Version) -> Self {
        let observation = Observation { trigger, version, uid: None, passes: Some(true), metadata_only: false };
        Self { key, observation, clean: None, seen_at: Timestamp::now() }
    }
}

pub struct Stored {
    pub entry: Entry,
    /// The object's previous event was gone from the log.
    pub log_dropped_state: bool,
}

/// `known` is what the index has for the object.
pub async fn store(scope: Arc<Scope>, job: &Job, known: Entry, list: List) -> Stored {
    let mut comparison = ObjectComparison { scope: &scope, job, list, known, previous: None, log_dropped_state: false };
    scope.shared.writer.write(scope.topic(&job.key), Some(known.fence), &mut comparison).await;
    Stored { entry: comparison.known, log_dropped_state: comparison.log_dropped_state }
}

struct ObjectComparison<'a> {
    scope: &'a Scope,
    job: &'a Job,
    list: List,
    known: Entry,
    /// The event at `known.sequence`, if it was read from the log.
    previous: Option<Event>,
    log_dropped_state: bool,
}

impl Comparison for ObjectComparison<'_> {
    fn set_last(&mut self, latest: Latest) {
        let (entry, event) = Entry::from_latest(latest);
        self.log_dropped_state |= self.known.present && entry.sequence < self.known.sequence;
        self.known = entry;
        self.previous = event;
    }

    async fn append_changes(&mut self, topic: &mut TopicWriter<'_>) -> Result<()> {
        while let Some(step) = next_step(&self.known, &self.job.observation, self.list.floor) {
            self.append_step(topic, step).await?;
            // What was just stored covers the observation, even in a stream whose sequences have restarted.
            self.list.floor = self.list.floor.min(self.known.sequence - 1);
        }
        Ok(())
    }
}

impl ObjectComparison<'_> {
    async fn append_step(&mut self, topic: &mut TopicWriter<'_>, mut step: Step) -> Result<()> {
        let shared = &self.scope.shared;
        let job = self.job;
        let cached = shared.cache.take(self.known.sequence);
        let Some(clean) = job.clean.as_deref().filter(|_| !step.republishes_previous) else {
            // Boxed, like all that reads the log here: it is rare, and would enlarge every event's future.
            return Box::pin(self.republish(topic, step)).await;
        };
        let managers = clean.managers();
        let mut patch = None;
        let mut manager = None;
        let mut is_uncompared = false;
        if step.change == Change::Updated {
            let previous = match cached {
                Some(Body { object, fingerprints }) => {
                    let has_same_fields = self.known.metadata_only == step.metadata_only;
                    Previous { object, fingerprints: Some(fingerprints), blanking: Vec::new(), has_same_fields }
                }
                None => {
                    let (data, blanking, _) = Box::pin(self.previous(&topic.topic)).await?;
                    let has_same_fields = data.omitted == clean.data.omitted;
                    Previous { object: Fields::of_value(&data.object), fingerprints: None, blanking, has_same_fields }
                }
            };
            let changes;
            (changes, is_uncompared) = self.changes(&previous.object, clean, step).await;
            if touches_only_status(&changes) {
                step.change = Change::StatusUpdated;
            }
            let write = Write {
                old: &previous.object,
                new: &clean.data.object,
                patch: &changes,
                old_fingerprints: previous.fingerprints.as_ref(),
                seen_at: job.seen_at,
            };
            manager = managers.writer(&write).filter(|_| previous.has_same_fields);
            patch = Some(previous.blanking.into_iter().chain(changes).collect());
        } else if step.change == Change::Created {
            manager = managers.creator();
        }
        // A difference between two lists may be the work of many.
        let manager = manager.filter(|_| !step.inferred).map(attribute);
        let attributes = Attributes { cluster_uid: shared.cluster_uid.clone(), manager, is_uncompared };
        let publication = self.prepare(topic, step, clean, patch, attributes);
        self.set_stored(topic.append(publication).await?, step, clean);
        // What is only listed is rarely updated, and would evict what is.
        if step.change.is_present() && step.change != Change::Listed {
            shared.cache.put(self.known.sequence, &clean.data.object, managers.fingerprints(job.seen_at));
        }
        Ok(())
    }

    /// The patch from the previous object, with the changes that redaction hides, and whether those are unknown.
    async fn changes(&self, previous: &Fields, clean: &CleanObject, step: Step) -> (Vec<PatchOp>, bool) {
        let mut changes = diff_text(previous, &clean.data.object);
        if clean.data.redacted.is_empty() {
            return (changes, false);
        }
        conceal_old(&mut changes, &clean.data.redacted);
        let digests = match self.scope.shared.cache.digests(&self.known) {
            None if hidden_changes(clean, &[], &changes).is_empty() => return (changes, false),
            None => Box::pin(previous_digests(self.scope, &self.known, clean, !step.inferred)).await,
            held => held,
        };
        let Some(digests) = digests else { return (changes, true) };
        changes.extend(hidden_changes(clean, &digests, &changes));
        (changes, false)
    }

    async fn republish(&mut self, topic: &mut TopicWriter<'_>, step: Step) -> Result<()> {
        let (previous, _, cluster_uid) = self.previous(&topic.topic).await?;
        let clean = CleanObject::of(previous);
        // It keeps its cluster's uid, so that after a rebuild no function takes its deletion for one in the new cluster.
        let publication = self.prepare(topic, step, &clean, None, Attributes { cluster_uid, ..Attributes::default() });
        self.set_stored(topic.append(publication).await?, step, &clean);
        Ok(())
    }

    fn set_stored(&mut self, stored: StoredAt, step: Step, clean: &CleanObject) {
        self.scope.note_own_event(step.change, stored.sequence);
        if clean.reference.group == crds::GROUP
            && [crds::FUNCTION, crds::CLUSTER_FUNCTION].contains(&&*clean.reference.kind)
            && step.change != Change::StatusUpdated
        {
            self.scope.shared.function_changed.notify_one();
        }
        let observed = self.job.observation.uid.filter(|_| !step.republishes_previous);
        let uid = observed.unwrap_or_else(|| Entry::hash_uid(&clean.uid));
        let entry = Entry::new(stored.sequence, step.change, uid, step.version, stored.time);
        self.known = Entry { metadata_only: step.metadata_only, is_own: true, ..entry };
        self.previous = None;
        // A state that is republished keeps its digests.
        if !(step.republishes_previous && step.change.is_present()) {
            self.scope.shared.cache.put_digests(&self.known, clean);
        }
    }

    /// The previous event's object under today's redaction, the patch that takes it there from what was stored, and its
    /// cluster's uid.
    async fn previous(&mut self, topic: &Topic) -> Result<(ChangeData, Vec<PatchOp>, Option<String>)> {
        let log = &self.scope.shared.log;
        let envelope = match self.previous.take() {
            Some(event) => event.envelope,
            None => {
                let message = log.message(self.known.sequence).await?.ok_or(LogError::NoMessage)?;
                let event = log.open_or_set_aside(&message).await?;
                event.filter(|event| event.topic() == topic).ok_or(LogError::NoMessage)?.envelope
            }
        };
        let Envelope { data: Data::Change(data), clusteruid, .. } = envelope else {
            return Err(LogError::NoMessage);
        };
        let mut object = data.object.into_value();
        let newly_blanked =
            if self.known.is_own { Vec::new() } else { self.scope.watch.redaction.apply_to_value(&mut object) };
        let patch = newly_blanked.iter().filter_map(|pointer| restated(&object, pointer)).collect();
        let redacted = data.redacted.into_iter().chain(newly_blanked).collect::<BTreeSet<_>>().into_iter().collect();
        let data = ChangeData { object: object.into(), patch: None, redacted, omitted: data.omitted };
        Ok((data, patch, clusteruid))
    }

    fn prepare(
        &self,
        topic: &TopicWriter<'_>,
        step: Step,
        clean: &CleanObject,
        patch: Option<Vec<PatchOp>>,
        Attributes { cluster_uid, manager, is_uncompared }: Attributes,
    ) -> Publication {
        let ChangeData { object, redacted, omitted, .. } = &clean.data;
        let data = ChangeData { object, patch, redacted: redacted.clone(), omitted: omitted.clone() };
        let subject = topic.topic.subject(step.change);
        let change = attribute(&[&clean.uid, &clean.version, <&str>::from(step.change)].join("."));
        let id = ChangeId { change, previous: (step.inferred || step.change == Change::Listed).then(|| topic.fence()) };
        let mut envelope =
            Envelope::new(&subject, id.into_text(), self.job.seen_at, data).about(&clean.reference, Some(&clean.uid));
        envelope.resourceversion = Some(attribute(&clean.version));
        envelope.clusteruid = cluster_uid;
        envelope.manager = manager;
        envelope.uncompared = is_uncompared.then(|| "true".to_owned());
        envelope.traceparent = Some(begin_trace(&subject));
        envelope.inferred = step.inferred.then(|| "true".to_owned());
        let uid = envelope.uid.clone().unwrap_or_default();
        let publication = topic
            .prepare(subject, envelope)
            .header(HeaderName::from_static(UID_HEADER), &uid)
            .header(HeaderName::from_static(VERSION_HEADER), &step.version.0.to_string())
            .header(HeaderName::from_static(LIST_HEADER), &self.list.id.to_string());
        if step.metadata_only {
            return publication.header(HeaderName::from_static(EXTENT_HEADER), "metadata");
        }
        publication
    }
}

#[derive(Default)]
struct Attributes {
    cluster_uid: Option<String>,
    manager: Option<String>,
    is_uncompared: bool,
}

struct Previous {
    object: Fields,
    /// The log does not hold them.
    fingerprints: Option<Fingerprints>,
    /// Takes what was stored to `object`, where redaction has changed since.
    blanking: Vec<PatchOp>,
    /// If it left out other fields than the next event does, the two differ where nobody wrote.
    has_same_fields: bool,
}

fn touches_only_status(patch: &[PatchOp]) -> bool {
    let mut paths = patch.iter().map(PatchOp::path).filter(|path| *path != "/metadata/resourceVersion").peekable();
    paths.peek().is_some() && paths.all(|path| path == "/status" || path.starts_with("/status/"))
}
