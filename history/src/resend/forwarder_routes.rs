//! Makes the HTTP requests that the forwarder's routes would make of past events.

use std::collections::{BTreeMap, HashMap};

use jiff::Timestamp;
use wakeline_forwarder::{Group, Payload, Route, SentKeys, Variables, overrides};
use wakeline_schemas::{Event, Family, Topic};

use super::{Endpoint, Progress};
use crate::{Events, History};

/// The families of events that any of the routes can match. `prefix` is the log's.
pub fn families_of(routes: &[&Route], prefix: &str) -> Vec<Family> {
    let subjects = || routes.iter().flat_map(|route| &route.subjects);
    let is_first_token = |first: &str| subjects().any(|subject| subject.starts_with(&format!("{prefix}.{first}")));
    Family::ALL.into_iter().filter(|family| [family.into(), "*", ">"].into_iter().any(is_first_token)).collect()
}

/// What one route has collected.
#[derive(Default)]
struct Windows {
    sent: SentKeys,
    /// By the window's end and the key, each with its first event.
    open: BTreeMap<(Timestamp, String), (Event, Group)>,
    /// The sequence of each open window's first event.
    firsts: BTreeMap<Timestamp, u64>,
}

impl Windows {
    /// The variables of the event's message, unless it has none of its own.
    fn add(&mut self, route: &Route, event: &Event, variables: Variables) -> Result<Option<Variables>, String> {
        if let Some(window) = &route.group {
            let place = (window.end_after(event.time), window.key_of(&variables)?);
            self.firsts.entry(place.0).or_insert(event.sequence);
            self.open.entry(place).or_insert_with(|| (event.clone(), Group::default())).1.add(&variables);
            return Ok(None);
        }
        if let Some(window) = &route.deduplicate {
            let key = window.key_of(&variables)?;
            if self.sent.has(window, &key, event.time) {
                return Ok(None);
            }
            self.sent.add(window, &key, event.time);
        }
        Ok(Some(variables))
    }

    fn close_until(&mut self, time: Timestamp) -> Vec<(Event, Result<Variables, String>)> {
        self.firsts.retain(|end, _| *end > time);
        let closed = self.open.extract_if(.., |(end, _), _| *end <= time);
        closed.filter_map(|((_, key), (first, group))| Some((first, Ok(group.into_variables(&key)?)))).collect()
    }
}

/// Sends each message to its route's endpoint. `show` gets the failures, and the messages of routes without one.
pub async fn through_routes(
    history: &History,
    mut events: Events<'_>,
    routes: &[(&Route, Option<Endpoint>)],
    prefix: &str,
    progress: &mut Progress,
    mut show: impl FnMut(&Route, &Event, &Result<Payload, String>) -> std::io::Result<()>,
) -> anyhow::Result<()> {
    let extensions = overrides()?;
    let mut namespaces = HashMap::<Topic, Vec<Event>>::new();
    if routes.iter().any(|(route, _)| route.reads_namespaces()) {
        for event in history.store.all(["k8s.*.core.namespace._.*.*".to_owned()]).await? {
            namespaces.entry(event.topic().clone()).or_default().push(event);
        }
    }
    let mut windows: Vec<Windows> = routes.iter().map(|_| Windows::default()).collect();
    loop {
        let mut event = events.next().await?.map(|(event, _)| event);
        if event.as_ref().is_some_and(|event| event.sequence <= progress.last) {
            continue;
        }
        for ((route, endpoint), windows) in routes.iter().zip(&mut windows) {
            let mut due = windows.close_until(event.as_ref().map_or(Timestamp::MAX, |event| event.time));
            if let Some(event) = event.as_mut().filter(|event| route.matches(&format!("{prefix}.{}", event.subject))) {
                event.envelope.replayed = endpoint.is_some().then(|| "true".to_owned());
                let states = route.namespace_topic(event).and_then(|topic| namespaces.get(&topic));
                let namespace =
                    states.and_then(|all| all.iter().rfind(|state| state.sequence <= event.sequence).or(all.first()));
                let wanted = Variables::of(route, event, namespace.and_then(Event::object), &extensions).transpose();
                let own = wanted.and_then(|found| found.and_then(|found| windows.add(route, event, found)).transpose());
                due.extend(own.map(|variables| (event.clone(), variables)));
            }
            for (event, variables) in due {
                match (variables.and_then(|variables| Payload::new(route, &variables)), endpoint) {
                    (Ok(payload), Some(endpoint)) => progress.send(endpoint.send(payload)).await?,
                    (payload, _) => show(route, &event, &payload)?,
                }
            }
        }
        let Some(event) = event else { return Ok(()) };
        // An event in an open window is not sent yet.
        let unsent = windows.iter().flat_map(|windows| windows.firsts.values()).min();
        progress.last = unsent.map_or(event.sequence, |first| first - 1);
    }
}
