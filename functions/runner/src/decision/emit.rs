//! `ctx.emit` and `console.log`: events on `custom.<cluster>.<function>.<topic>`.

use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use wakeline_bus::log::{Fence, Log, LogError};
use wakeline_runtime::Result;
use wakeline_schemas::{Effect, Envelope, Family, GroupKind, ObjectRef, Outcome, Step, Topic, token};

use super::{
    conceal::shown,
    planner::{Planner, mistake},
};

/// The topic of what a script prints.
pub const LOG_TOPIC: &str = "log";
const LARGEST_DATA: usize = 64 << 10;
/// So many functions in a row may answer an emitted event with another.
const LONGEST_CHAIN: usize = 8;

#[derive(Serialize, Deserialize)]
pub struct Emission {
    pub cluster: String,
    pub topic: String,
    pub data: Value,
    pub id: String,
    pub cause: String,
    pub about: Option<ObjectRef>,
    /// The functions that led to it, this one too.
    pub chain: Vec<String>,
}

impl Effect for Emission {
    fn describe(&self) -> (String, Value) {
        ("emit".to_owned(), json!({"topic": self.topic, "data": self.data}))
    }
}

impl Emission {
    pub async fn publish(self, log: &Log, function: &str) -> Result<(), LogError> {
        let subject = Topic::new(Family::Custom, &self.cluster, &[function]).subject(&self.topic);
        let mut envelope = Envelope::new(&subject, self.id, Timestamp::now(), self.data);
        if let Some(object) = &self.about {
            envelope = envelope.about(object, None);
        }
        envelope.dataschema = None;
        envelope.causationid = Some(self.cause);
        envelope.chain = Some(self.chain.join(" "));
        log.publish(log.prepare(subject, envelope, Fence::Id, None)).await.map(drop)
    }
}

impl Planner<'_, '_> {
    pub(super) fn emission(&self, topic: String, data: Value, id: String) -> Emission {
        let earlier = self.event.chain.iter().flat_map(|chain| chain.split(' '));
        Emission {
            cluster: self.reads.view.cluster().to_owned(),
            topic,
            data: shown(&data, false),
            id,
            cause: self.event.id.clone(),
            about: self.event.object().map(|object| object.reference()),
            chain: earlier.chain([self.reads.function()]).map(str::to_owned).collect(),
        }
    }

    /// `reconcile` is called many times for one state, so it emits the same data for one object once within the retention.
    pub(super) async fn emit(&mut self, topic: String, data: Value) -> Result<()> {
        if !token::is_dns_label(&topic) || topic == LOG_TOPIC {
            return mistake(format!("a topic is one word of a-z, 0-9 and `-`, and is not `{LOG_TOPIC}`"));
        }
        let data = if data.is_null() { json!({}) } else { data };
        if data.to_string().len() > LARGEST_DATA {
            return mistake(format!("an event's data may have {} KiB", LARGEST_DATA >> 10));
        }
        let object = self.event.object();
        let occasion = object.filter(|_| self.owner.is_some()).map_or(self.event.id.as_str(), |object| object.uid());
        let id = token::digest(json!([self.reads.function(), topic, occasion, shown(&data, false)]).to_string());
        let target = GroupKind::new("wakeline", "event")
            .named(self.reads.namespace.as_deref(), &format!("{topic}-{}", &id[..12]));
        let emission = self.emission(topic, data, id);
        // In a loop, each further event would multiply the next round.
        let is_loop = emission.chain.iter().filter(|name| *name == self.reads.function()).count() > 1;
        self.emitted += 1;
        if emission.chain.len() > LONGEST_CHAIN || (is_loop && self.emitted > 1) {
            let names = Vec::from_iter(std::collections::BTreeSet::from_iter(emission.chain)).join(", ");
            return mistake(format!(
                "these functions answer each other's events without end: {names}. Change one of them"
            ));
        }
        let last =
            self.reads.view.latest(&Topic::outcome(self.reads.view.cluster(), self.reads.function(), &target)).await?;
        let is_done =
            last.is_some_and(|last| matches!(last.outcome(), Some((Outcome::Applied | Outcome::Resolved, _))));
        if !is_done && self.plan.steps.iter().all(|step| step.target.object != target) {
            let reason = format!("Emits `{}`.", emission.topic);
            self.plan.push(Step::external(target, emission, reason));
        }
        Ok(())
    }
}
