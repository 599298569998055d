//! `wakeline replay --to-subject` and `--to-url`

use anyhow::Context;
use reqwest::header::{HeaderName, HeaderValue};
use url::Url;
use wakeline_forwarder::{Forwarder, Route, Text};
use wakeline_history::resend::{Endpoint, Progress, Sender, signing_route};
use wakeline_runtime::Loaded;
use wakeline_settings::{DnsLabel, Rate, Settings};

use crate::{arguments::EventFlags, output};

#[derive(clap::Args)]
#[command(next_help_heading = "Sending again")]
pub struct Destination {
    /// Publish the events here, outside the log. A last token `>` is replaced by each event's own subject
    #[arg(long, value_name = "SUBJECT", value_parser = parse_subject, conflicts_with = "to_url")]
    to_subject: Option<String>,
    /// POST the events here, as structured CloudEvents. They are signed if a route with this URL has a `signing_key`
    // Parsed later, like `header`, since clap's errors repeat a value that may be secret.
    #[arg(long, value_name = "URL")]
    to_url: Option<String>,
    /// A header for --to-url, with its value from this environment variable
    #[arg(long, value_name = "NAME=VARIABLE", requires = "to_url")]
    header: Vec<String>,
    /// Sign for --to-url as a route does, with the key in this environment variable
    #[arg(long, value_name = "VARIABLE", requires = "to_url")]
    signing_key: Option<String>,
    /// Sign with the key of this route of the forwarder. With `forwarder`, replay only this route
    #[arg(long, value_name = "NAME")]
    pub route: Option<DnsLabel>,
    /// At most so many in that time, such as `100/1s`
    #[arg(long)]
    rate: Option<Rate>,
    /// Leave out the events up to this sequence, to go on after an error
    #[arg(long, value_name = "SEQUENCE", default_value_t, hide_default_value = true)]
    after: u64,
}

fn parse_subject(text: &str) -> Result<String, &'static str> {
    let is_plain =
        |token: &str| !token.is_empty() && token.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_=".contains(&b));
    let is_valid = text.len() <= 1024 && text.strip_suffix(".>").unwrap_or(text).split('.').all(is_plain);
    is_valid
        .then(|| text.to_owned())
        .ok_or("use letters, digits, `-` and `_`, joined by dots, and perhaps `.>` at the end")
}

fn parse_header(text: &str) -> anyhow::Result<(HeaderName, HeaderValue)> {
    let (name, variable) = text.split_once('=').context("write --header like `Authorization=MY_TOKEN`")?;
    let value = Text::Variable { env: variable.to_owned() }.read().context("--header")?;
    let name = name.parse().ok().context("--header: that is no header's name")?;
    Ok((name, value.parse().ok().context("--header: the value must be one line")?))
}

impl Destination {
    pub fn is_given(&self) -> bool {
        self.to_subject.is_some() || self.to_url.is_some()
    }

    pub fn url(&self) -> anyhow::Result<Option<Url>> {
        let Some(text) = &self.to_url else { return Ok(None) };
        let url = text.trim().parse::<Url>().ok().filter(|url| ["http", "https"].contains(&url.scheme()));
        url.context("--to-url must begin with http:// or https://").map(Some)
    }

    /// The route that --route names, or else all.
    pub fn routes<'a>(&self, forwarder: Option<&'a Forwarder>) -> anyhow::Result<Vec<&'a Route>> {
        let all = forwarder.map(|forwarder| &forwarder.routes[..]).unwrap_or_default();
        let Some(name) = &self.route else { return Ok(all.iter().collect()) };
        let names = || all.iter().map(|route| &*route.name).collect::<Vec<_>>().join(", ");
        let named = all.iter().find(|route| route.name == *name);
        Ok(vec![named.with_context(|| format!("the settings have no route {name}; their routes are [{}]", names()))?])
    }

    pub fn endpoint(&self, url: Url, route: Option<&Route>) -> anyhow::Result<Endpoint> {
        let key =
            self.signing_key.clone().map(|env| Text::Variable { env }.read().context("--signing-key")).transpose()?;
        let headers = self.header.iter().map(|header| parse_header(header)).collect::<anyhow::Result<_>>()?;
        Endpoint::new(url, headers, key, route)
    }

    pub fn progress(&self, settings: &Settings) -> Progress {
        Progress::new(self.rate, self.after, settings.dry_run)
    }

    async fn sender(&self, settings: &Settings) -> anyhow::Result<Sender<'_>> {
        let Some(url) = self.url()? else {
            return Sender::to_subject(settings, self.to_subject.as_deref().unwrap_or_default()).await;
        };
        let forwarder = Forwarder::load(settings)?;
        let routes = self.routes(forwarder.as_ref())?;
        let route = if self.route.is_some() { routes.first().copied() } else { signing_route(&routes, &url) };
        if route.is_none() && self.signing_key.is_none() && routes.iter().any(|route| route.signing_key.is_some()) {
            output::note(
                "No route with a `signing_key` has this URL, so nothing is signed. Pass --route or --signing-key.",
            );
        }
        Ok(Sender::Http(self.endpoint(url, route)?.into()))
    }

    pub async fn send(&self, settings: &Settings, flags: &EventFlags, function: Option<&Loaded>) -> anyhow::Result<()> {
        let history = flags.open(settings).await?;
        let filter = flags.filter()?;
        let selection = history.select(flags.query(&history, settings, None)).await?;
        let subjects =
            function.map(|function| function.wake_filters(&selection.cluster, &history.catalog(&selection.cluster)));
        let sender = self.sender(settings).await?;
        let mut progress = self.progress(settings);
        sender.send_all(history.events(&selection, &filter), subjects.as_deref(), &mut progress).await?;
        history.store.progress.finish_and_clear();
        output::note(progress.summary());
        output::limitations(&history.limitations(&selection, filter.since, filter.until));
        Ok(())
    }
}
