//! Checks the running routes against the log. A mistake gets a log line, a metric and a `refused` outcome.

use std::time::Duration;

use wakeline_bus::log::Log;
use wakeline_service::{metrics::Gauge, retry};
use wakeline_settings::Settings;

use crate::{
    route::Route,
    sender::Sender,
    validation::{self, Fault, Problem, Sources},
};

static MISTAKES: Gauge<1> = Gauge::new("forwarder_route_mistakes", "What `wakeline check --live` refuses", ["route"]);

/// Time for a bridge that started together with the forwarder to publish what it watches.
const FIRST_INTERVAL: Duration = Duration::from_secs(10);
const MAX_INTERVAL: Duration = Duration::from_secs(300);

/// For ever. Each mistake is reported once while it stays true.
pub async fn run(settings: &Settings, log: &Log, routes: &[Route], senders: &[Sender<'_>]) -> ! {
    let mut sources = Sources::new(settings, []);
    let mut interval = FIRST_INTERVAL;
    let mut reported: Vec<Problem> = Vec::new();
    loop {
        let earlier = std::mem::take(&mut reported);
        for sender in senders {
            let mut problems = validation::problems(sender.route, &sources);
            // Without the log, what the functions make the bridge watch is unknown.
            problems.retain(|problem| sources.has_read_log() || problem.fault == Fault::Misspelt);
            MISTAKES.set([&sender.route.name], problems.len() as u64);
            for problem in problems.iter().filter(|problem| !earlier.contains(problem)) {
                tracing::error!("{problem}");
                sender.publish_mistake(problem.text.clone()).await;
            }
            reported.extend(problems);
        }
        tokio::time::sleep(interval).await;
        interval = MAX_INTERVAL.min(interval * 2);
        let read = || async {
            let mut sources = Sources::new(settings, []);
            sources.read_log(log, routes).await.map(|()| sources)
        };
        sources = retry(read).await;
    }
}
