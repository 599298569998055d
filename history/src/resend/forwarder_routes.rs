//! Makes the HTTP requests that the forwarder's routes would make of past events.

use wakeline_forwarder::{Payload, Route, overrides};
use wakeline_schemas::{Event, Family};

use super::{Endpoint, Progress};
use crate::Events;

/// The families of events that any of the routes can match. `prefix` is the log's.
pub fn families_of(routes: &[&Route], prefix: &str) -> Vec<Family> {
    let subjects = || routes.iter().flat_map(|route| &route.subjects);
    let is_first_token = |first: &str| subjects().any(|subject| subject.starts_with(&format!("{prefix}.{first}")));
    Family::ALL.into_iter().filter(|family| [family.into(), "*", ">"].into_iter().any(is_first_token)).collect()
}

/// Sends each message to its route's endpoint. `show` gets the failures, and the messages of routes without one.
pub async fn through_routes(
    mut events: Events<'_>,
    routes: &[(&Route, Option<Endpoint>)],
    prefix: &str,
    progress: &mut Progress,
    mut show: impl FnMut(&Route, &Event, &Result<Payload, String>) -> std::io::Result<()>,
) -> anyhow::Result<()> {
    let extensions = overrides()?;

    while let Some((mut event, _)) = events.next().await? {
        if event.sequence <= progress.last {
            continue;
        }
        let subject = format!("{prefix}.{}", event.subject);
        for (route, endpoint) in routes.iter().filter(|(route, _)| route.matches(&subject)) {
            event.envelope.replayed = endpoint.is_some().then(|| "true".to_owned());
            let Some(payload) = Payload::new(route, &event, &extensions).transpose() else { continue };
            match (payload, endpoint) {
                (Ok(payload), Some(endpoint)) => progress.send(endpoint.send(payload)).await?,
                (payload, _) => show(route, &event, &payload)?,
            }
        }
        progress.last = event.sequence;
    }
    Ok(())
}
