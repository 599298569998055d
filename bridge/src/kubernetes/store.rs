//! Stores the events of one sighting, each exactly once, whatever NATS or another replica does meanwhile.

use std::sync::Arc;

use async_nats::HeaderName;
use jiff::Timestamp;
use serde_json::Value;
use wakeline_bus::{
    Backoff,
    log::{Fence, LogError, Publication},
    program::{metrics::Counter, spans::new_traceparent},
};
use wakeline_schemas::{
    Change, ChangeData, Data, Envelope, Event, Object, PatchOp, Topic, diff::diff, text::attribute,
};

use super::{
    index::{Entry, UID_HEADER, VERSION_HEADER, Version},
    rules::{How, Sighting, Step, next_step},
    scope::Scope,
    snapshot::Snapshot,
};

static EVENTS: Counter<2> = Counter::new("bridge_events", "Changes stored", ["resource", "action"]);

/// One sighting of one object.
pub struct Job {
    pub key: Box<str>,
    pub sighting: Sighting,
    pub snapshot: Option<Snapshot>,
    pub seen_at: Timestamp,
}

impl Job {
    pub fn seen(scope: &Scope, how: How, snapshot: Snapshot) -> Self {
        let object = &snapshot.data.object;
        let (version, uid) = (Version::of(object.resource_version()), Some(Entry::hash_uid(object.uid())));
        let sighting = Sighting { how, version, uid, passes: scope.watch.filter.passes(object) };
        Self { key: object.reference().key().into(), sighting, snapshot: Some(snapshot), seen_at: Timestamp::now() }
    }

    /// For an object that only the log knows.
    pub fn unseen(key: Box<str>, how: How, version: Version) -> Self {
        let sighting = Sighting { how, version, uid: None, passes: true };
        Self { key, sighting, snapshot: None, seen_at: Timestamp::now() }
    }
}

pub struct Stored {
    pub entry: Entry,
    /// The object's previous event was gone from the log.
    pub overtaken: bool,
}

/// Never fails: it waits out outages, and decides again whenever the fence says that `known` was stale.
pub async fn store(scope: Arc<Scope>, job: &Job, known: Entry, mut floor: u64) -> Stored {
    let mut writer = Writer { topic: scope.topic(&job.key), scope: &scope, job, known, previous: None };
    let (mut backoff, mut stale, mut conflicts, mut overtaken) = (Backoff::default(), false, 0, false);
    loop {
        let attempt = if stale {
            writer.reload().await.map(|lost| overtaken |= lost)
        } else if let Some(step) = next_step(&writer.known, &job.sighting, floor) {
            // What was just stored covers the sighting, even in a stream that has begun its sequences anew.
            writer.take(step).await.map(|()| floor = floor.min(writer.known.sequence - 1))
        } else {
            return Stored { entry: writer.known, overtaken };
        };
        match attempt {
            Ok(()) => stale = false,
            Err(LogError::Fenced | LogError::NoMessage) => {
                (stale, conflicts) = (true, conflicts + 1);
                if conflicts > 2 {
                    backoff.wait().await;
                }
            }
            // If it was stored after all, the next try meets the fence.
            Err(error) => backoff.after(format!("cannot store an event of {}: {error}", scope.resource)).await,
        }
    }
}

struct Writer<'a> {
    scope: &'a Scope,
    job: &'a Job,
    topic: Topic,
    known: Entry,
    /// The event at `known.sequence`, once it was needed.
    previous: Option<Event>,
}

impl Writer<'_> {
    /// Says whether the log has lost the event that the index knew.
    async fn reload(&mut self) -> Result<bool, LogError> {
        let (entry, event) = Entry::from_latest(self.scope.term.log.latest(&self.topic.filter()).await?);
        let lost = self.known.present && entry.sequence < self.known.sequence;
        (self.known, self.previous) = (entry, event);
        Ok(lost)
    }

    async fn take(&mut self, step: Step) -> Result<(), LogError> {
        let (change, data, origin) = self.content(step).await?;
        let uid = attribute(data.object.uid());
        let publication = self.publication(step, change, data, origin);
        let publication = publication
            .header(HeaderName::from_static(UID_HEADER), &uid)
            .header(HeaderName::from_static(VERSION_HEADER), &step.version.0.to_string());
        let term = &self.scope.term;
        term.lease.confirmed().await;
        let sequence = term.log.publish(&publication).await?;
        EVENTS.add([&self.scope.resource, change.into()], 1);
        // What is only listed is mostly at rest, and would push out what changes.
        if change.is_present() && change != Change::Listed && publication.is_whole() {
            term.cache.put(sequence, &publication.payload);
        }
        self.known = Entry::new(sequence, change, &uid, step.version, Timestamp::now());
        Ok(())
    }

    async fn content(&mut self, step: Step) -> Result<(Change, ChangeData, Origin), LogError> {
        let snapshot = self.job.snapshot.as_ref().filter(|_| !step.repeats_previous);
        let Some(snapshot) = snapshot else {
            let (previous, _, mut origin) = self.previous().await?;
            origin.manager = origin.manager.filter(|_| step.change == Change::Listed);
            return Ok((step.change, previous, origin));
        };
        let (mut change, mut data) = (step.change, snapshot.data.clone());
        if change == Change::Updated {
            let (previous, mut patch, _) = self.previous().await?;
            let changes = diff(&previous.object, &data.object);
            if touches_only_status(&changes) {
                change = Change::StatusUpdated;
            }
            patch.extend(changes);
            data.patch = Some(patch);
        } else if !change.is_present() {
            self.scope.term.cache.take(self.known.sequence);
        }
        let manager = snapshot.manager(change).map(attribute);
        Ok((change, data, Origin { cluster_uid: self.scope.term.cluster_uid.clone(), manager }))
    }

    /// The previous event's object under today's redaction, and the patch that takes it there from what was stored.
    async fn previous(&mut self) -> Result<(ChangeData, Vec<PatchOp>, Origin), LogError> {
        let (term, sequence) = (&self.scope.term, self.known.sequence);
        let cached = || serde_json::from_slice::<Envelope<ChangeData>>(&term.cache.take(sequence)?).ok();
        let envelope = match self
            .previous
            .take()
            .map(|event| event.envelope)
            .or_else(|| Some(cached()?.with_data(Data::Change)))
        {
            Some(envelope) => envelope,
            None => {
                let message = term.log.message(sequence).await?.ok_or(LogError::NoMessage)?;
                let event = term.log.open_or_set_aside(&message).await?;
                event.filter(|event| *event.topic() == self.topic).ok_or(LogError::NoMessage)?.envelope
            }
        };
        let Envelope { data: Data::Change(data), clusteruid, manager, .. } = envelope else {
            return Err(LogError::NoMessage);
        };
        let mut object = data.object.into_value();
        let newly_blanked = self.scope.watch.redactor.apply(&mut object);
        let blank = |path: &String| {
            let value = object.pointer(path).cloned().unwrap_or(Value::Null);
            PatchOp::Replace { path: path.clone(), old: value.clone(), value }
        };
        let patch = newly_blanked.iter().map(blank).collect();
        let redacted = [data.redacted, newly_blanked].concat();
        let data = ChangeData { object: object.into(), patch: None, redacted, omitted: data.omitted };
        Ok((data, patch, Origin { cluster_uid: clusteruid, manager }))
    }

    fn publication(&self, step: Step, change: Change, data: ChangeData, origin: Origin) -> Publication {
        let (subject, object) = (self.topic.subject(change), data.object.clone());
        let mut envelope =
            Envelope::new(&subject, self.id(step, change, &object), self.job.seen_at, data).about_state(&object);
        (envelope.clusteruid, envelope.manager) = (origin.cluster_uid, origin.manager);
        envelope.traceparent = Some(new_traceparent());
        envelope.inferred = step.inferred.then(|| "true".to_owned());
        let largest = self.scope.term.log_state.borrow().largest_message;
        self.scope.term.log.prepare(subject, envelope, Fence::After(self.known.fence), largest)
    }

    /// A uid and a version name a watched change. What is listed or inferred can recur, so its place is added.
    fn id(&self, step: Step, change: Change, object: &Object) -> String {
        let id = attribute(&format!("{}.{}.{change}", object.uid(), object.resource_version()));
        if step.inferred || change == Change::Listed { format!("{id}.{}", self.known.fence) } else { id }
    }
}

/// Attributes that stay with an object's state when it is said again. An object of a cluster that was since rebuilt
/// keeps that cluster's uid, so that no function takes its deletion for one in the new cluster.
struct Origin {
    cluster_uid: Option<String>,
    manager: Option<String>,
}

fn touches_only_status(patch: &[PatchOp]) -> bool {
    let mut paths = patch.iter().map(PatchOp::path).filter(|path| *path != "/metadata/resourceVersion").peekable();
    paths.peek().is_some() && paths.all(|path| path == "/status" || path.starts_with("/status/"))
}
