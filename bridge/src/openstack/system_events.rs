//! Publishes a cloud's `synced`, `resumed` and `gap` events.

use jiff::Timestamp;
use wakeline_bus::{log::Result, writer::StoredAt};
use wakeline_schemas::{Event, Notice, OPENSTACK, Span, Synced, Topic};

use super::Shared;

/// What a `sys` event is about.
#[derive(Clone, Copy)]
pub enum Feed {
    Notifications,
    /// With the name of the API's collection.
    Polls(&'static str),
}

impl Shared<'_> {
    fn topic(&self, feed: Feed) -> Topic {
        let collection = if let Feed::Polls(collection) = feed { collection } else { "" };
        Topic::system(self.settings.name(), OPENSTACK, collection)
    }

    pub async fn last_synced(&self, feed: Feed) -> Result<Option<Event>> {
        Ok(self.log.latest(&self.topic(feed).subject(Notice::Synced).to_string()).await?.event())
    }

    /// Does nothing while `last` is far from expiring.
    pub async fn publish_synced(&self, feed: Feed, last: Option<Event>, synced: Synced) -> Result<()> {
        if self.writer.must_republish(last.map(|last| StoredAt { sequence: last.sequence, time: last.time })) {
            self.log.publish(self.log.notice(&self.topic(feed), Notice::Synced, None, synced)).await?;
        }
        Ok(())
    }

    /// Publishes a `gap` or `resumed` that ends now.
    pub async fn publish_span(&self, feed: Feed, what: Notice, from: Option<Timestamp>, reason: &str) -> Result<()> {
        let span = Span { from, to: Timestamp::now(), reason: reason.to_owned(), namespace: None };
        self.log.publish(self.log.notice(&self.topic(feed), what, None, span)).await.map(drop)
    }
}
