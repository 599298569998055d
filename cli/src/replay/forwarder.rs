//! `wakeline replay forwarder`: the messages that the routes would make of past events.

use std::borrow::Cow;

use anstyle::AnsiColor;
use anyhow::{Context, ensure};
use serde_json::{Map, Value, json};
use wakeline_forwarder::{Fault, Forwarder, Payload, Route, Sources};
use wakeline_history::{
    Selection, describe,
    resend::{families_of, through_routes},
};
use wakeline_redaction::{MARKER, Rules};
use wakeline_schemas::{Event, Target};
use wakeline_settings::Settings;

use super::Arguments;
use crate::{
    arguments::misuse,
    output::{self, Names, Output, count},
};

const MAX_SHOWN_CHARS: usize = 2000;

/// Prints them, or with --to-url sends them there.
pub async fn run(settings: &Settings, arguments: &Arguments, output: Output) -> anyhow::Result<()> {
    let Arguments { differences, flags, destination, .. } = arguments;
    ensure!(!differences, misuse("deliveries leave no outcome to compare with: leave out --differences"));
    let forwarder = Forwarder::load(settings)?.filter(|forwarder| !forwarder.routes.is_empty());
    let forwarder =
        forwarder.context("the settings have no routes: give --config a file with [[functions.forwarder.routes]]")?;
    let url = destination.url()?;
    ensure!(url.is_some() || !destination.is_given(), misuse("a route's messages go over HTTP: use --to-url"));
    let chosen = destination.routes(Some(&forwarder))?;
    let mut routes = Vec::new();
    for &route in &chosen {
        let endpoint = url.clone().map(|url| destination.endpoint(url, Some(route))?.with_credentials_of(route));
        routes.push((route, endpoint.transpose()?));
    }
    let mistakes = forwarder.problems(&Sources::new(settings, [])).into_iter();
    mistakes.filter(|problem| problem.fault == Fault::Misspelt).for_each(|problem| output::note(problem.to_string()));

    let history =
        if flags.has_filters() { flags.open(settings).await? } else { flags.source.open_unchecked(settings).await? };
    let mut filter = flags.filter()?;
    let mut selection = history.select(flags.query(&history, settings, None)).await?;
    if !flags.has_filters() {
        // A route's subjects name its clusters.
        selection = Selection::of_cluster("*");
        filter.sources = families_of(&chosen, &settings.log.prefix);
    }
    let events = history.events(&selection, &filter);
    let mut progress = destination.progress(settings);
    let mut messages = 0;
    let mut failures = 0;
    let mut names = Names::default();
    let show = |route: &Route, event: &Event, payload: &Result<Payload, String>| {
        messages += u64::from(payload.is_ok());
        failures += u64::from(payload.is_err());
        history.store.progress.suspend(|| match output {
            Output::Name => names.print(&Target::of_event(event).object),
            _ => print(route, event, payload, output),
        })
    };
    through_routes(&history, events, &routes, &settings.log.prefix, &mut progress, show).await?;
    history.store.progress.finish_and_clear();
    if url.is_some() {
        output::note(progress.summary());
        ensure!(failures == 0, "{} could not be made", count(failures, "message"));
    } else if output.is_text() {
        let summary = format!("{} and {}.", count(messages, "message"), count(failures, "dead letter"));
        output::line(format!("{summary} Nothing was sent."))?;
    }
    output::limitations(&history.limitations(&selection, filter.since, filter.until));
    Ok(())
}

/// Some receivers take their key only in the body. What the event adds to that is redacted already.
fn without_credentials<'a>(route: &Route, body: &'a str) -> serde_json::Result<Cow<'a, str>> {
    // In a map, since a body may be one text.
    let mut written = json!({"body": route.body.as_ref().map(|body| body.written())});
    let pointers = Rules::default().apply_to_value(&mut written);
    if pointers.is_empty() {
        return Ok(body.into());
    }
    let mut shown = json!({"body": serde_json::from_str::<Value>(body)?});
    for pointer in pointers {
        // Where a key is the secret, its pointer names nothing in the body, so the map around it goes.
        let mut pointer = &*pointer;
        while shown.pointer(pointer).is_none() {
            pointer = pointer.rsplit_once('/').map_or("", |(parent, _)| parent);
        }
        shown.pointer_mut(pointer).into_iter().for_each(|value| *value = MARKER.into());
    }
    Ok(shown["body"].to_string().into())
}

/// Without the route's URL and its own headers, which may be secret.
fn print(route: &Route, event: &Event, payload: &Result<Payload, String>, output: Output) -> std::io::Result<()> {
    if output == Output::Json {
        let mut line = json!({"route": &*route.name, "time": event.time, "cause": event.as_cause()});
        match payload {
            Ok(Payload { headers, body }) => {
                let headers = headers.iter().map(|(name, value)| (name.to_string(), json!(value.to_str().ok())));
                line["headers"] = headers.collect::<Map<_, _>>().into();
                line["body"] = serde_json::from_str::<Value>(&without_credentials(route, body)?)?;
            }
            Err(reason) => line["failure"] = reason.as_str().into(),
        }
        return output::json(line);
    }
    output::line(format!("{}  {}  {}", describe::full_time(event.time), route.name, event.subject))?;
    match payload {
        Ok(payload) => {
            let body = without_credentials(route, &payload.body)?;
            output::line(format!("    {}", output.shortened(&body, MAX_SHOWN_CHARS)))
        }
        Err(reason) => output::styled(AnsiColor::Red.on_default(), &format!("    dead letter: {reason}")),
    }
}
