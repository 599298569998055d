//! `meta.schedule`: the times at which every watched object is reconciled.

use croner::Cron;
use jiff::{Timestamp, tz::TimeZone};
use wakeline_runtime::{Error, Result};

use crate::meta::invalid;

#[derive(Clone)]
pub struct Schedule {
    crons: Vec<Cron>,
    zone: TimeZone,
}

fn cron(text: &str) -> Result<Cron, String> {
    let remedy = "write five fields, such as `0 19 * * mon-fri`";
    // A sixth field would be seconds.
    if text.split_whitespace().count() > 5 {
        return Err(format!("{text:?} has too many fields: {remedy}"));
    }
    text.parse().map_err(|error| format!("{text:?} is not a cron schedule ({error}): {remedy}"))
}

impl Schedule {
    pub fn parse(crons: Vec<String>, zone: Option<String>) -> Result<Self> {
        let unknown = |_| invalid("timeZone", "write it like `Europe/Berlin`");
        let zone = zone.map_or(Ok(TimeZone::UTC), |name| TimeZone::get(&name).map_err(unknown))?;
        let crons = crons.iter().map(|text| cron(text).map_err(|problem| invalid("schedule", problem)));
        Ok(Self { crons: crons.collect::<Result<_>>()?, zone })
    }

    pub fn next_after(&self, time: Timestamp) -> Option<Timestamp> {
        let time = whole_second(time).to_zoned(self.zone.clone());
        self.crons
            .iter()
            .filter_map(|cron| cron.find_next_occurrence(&time, false).ok())
            .map(|next| next.timestamp())
            .min()
    }

    /// The latest time of `text` in this schedule's zone that is not after `now`.
    pub fn last(&self, text: &str, now: Timestamp) -> Result<Option<Timestamp>> {
        let now = whole_second(now).to_zoned(self.zone.clone());
        Ok(cron(text).map_err(Error::Refusal)?.find_previous_occurrence(&now, true).ok().map(|last| last.timestamp()))
    }
}

fn whole_second(time: Timestamp) -> Timestamp {
    Timestamp::from_second(time.as_second()).unwrap_or(time)
}
