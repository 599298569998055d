//! `[bridge.openstack]`: which cloud is followed, and how.

use std::path::PathBuf;

use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::json;
use smart_default::SmartDefault;
use url::Url;
use wakeline_schemas::Sensitive;

use super::{ClientTls, DnsLabel, Period, Secret, Settings, SettingsError, errors, read_text};
use crate::transport_url;

const WORKERS: &str = "openstack-workers";

#[derive(Clone, Debug, Deserialize, JsonSchema, SmartDefault)]
#[serde(default, deny_unknown_fields)]
pub struct OpenstackSettings {
    /// An entry of `clouds.yaml`. By default `OS_CLOUD`, or else the other `OS_*` variables.
    pub cloud: Option<String>,
    /// The cloud's name in subjects, which stands for one region. By default `cloud`.
    pub name: Option<DnsLabel>,
    /// Takes the place of the entry's `region_name`.
    pub region: Option<String>,
    /// The broker that carries the notifications: an AMQP URL, or the services' `transport_url` with its hosts. Several
    /// brokers or vhosts are parted by spaces or lines.
    pub amqp: Option<Secret>,
    pub amqp_file: Option<PathBuf>,
    /// For `amqps://`.
    pub tls: ClientTls,
    /// The exchanges that the services publish on. Those that do not exist are waited for.
    #[default(["nova", "neutron", "openstack", "cinder", "glance", "keystone"].map(str::to_owned).into())]
    pub exchanges: Vec<String>,
    /// The services' `topics`. Each is bound as `<topic>.*`.
    #[default(["notifications", "versioned_notifications"].map(str::to_owned).into())]
    pub topics: Vec<String>,
    /// The bridge's own queue, whose name must begin with `wakeline`. By default `wakeline.<name>`.
    pub queue: Option<String>,
    /// The type of a queue that does not exist yet.
    #[default(QueueType::Quorum)]
    pub queue_type: QueueType,
    /// How often the bindings are made again. Notifications on a new exchange are missed for at most this long.
    #[default(Period::from_secs(10))]
    pub rebind: Period,
    /// The pause between lists. By default 10 seconds without a broker. With a broker and a `cloud`, the default is to
    /// look only for missed deletions, every 5 minutes.
    pub poll: Option<Period>,
    /// What is polled. By default all four.
    #[default(vec![Polled::Servers, Polled::Ports, Polled::Floatingips, Polled::Volumes])]
    pub resources: Vec<Polled>,
    /// Poll every project, which takes an administrator.
    pub all_projects: bool,
    /// Metadata keys whose values are blanked, besides those that suggest a credential. A `*` at the end matches any rest.
    pub redact_metadata: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum QueueType {
    Quorum,
    Classic,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Polled {
    Servers,
    Ports,
    Floatingips,
    Volumes,
}

impl OpenstackSettings {
    /// The cloud's name in subjects.
    pub fn name(&self) -> &str {
        self.name.as_deref().or(self.cloud.as_deref()).unwrap_or_default()
    }

    pub fn queue(&self) -> String {
        self.queue.clone().unwrap_or_else(|| format!("wakeline.{}", self.name()))
    }

    pub fn has_broker(&self) -> bool {
        self.amqp.is_some() || self.amqp_file.is_some()
    }

    /// The pause between lists, if it polls.
    pub fn polling(&self) -> Option<Period> {
        self.poll.or((!self.has_broker()).then_some(Period::from_secs(10)))
    }

    /// Each broker as the URLs of its hosts. Reads `amqp_file` afresh, so that a rotated password is picked up.
    pub fn brokers(&self) -> Result<Vec<Sensitive<Vec<Url>>>, SettingsError> {
        let text = match (&self.amqp, &self.amqp_file) {
            (Some(_), Some(_)) => {
                return Err(SettingsError::at("bridge.openstack.amqp", "give this or `amqp_file`, not both"));
            }
            (Some(text), None) => text.expose().to_owned(),
            (None, Some(file)) => read_text(file)?,
            (None, None) => return Ok(Vec::new()),
        };
        let has_tls = self.tls != ClientTls::default();
        // A line of `nova.conf` may be pasted whole.
        let urls = text.split_whitespace().map(|word| word.trim_start_matches("transport_url").trim_start_matches('='));
        let brokers =
            urls.filter(|url| !url.is_empty()).map(|url| transport_url::hosts(url, has_tls).map(Sensitive::from));
        brokers.collect::<Option<Vec<_>>>().filter(|brokers| !brokers.is_empty()).ok_or_else(|| {
            let forms = "`amqp://user:password@host:5672/vhost`, `amqps://…` or `rabbit://user:password@host1,user:password@host2/vhost`";
            SettingsError::at("bridge.openstack.amqp", format!("write {forms}, and percent-encode the password"))
        })
    }

    pub(super) fn validate(&self) -> Result<(), SettingsError> {
        let is_plain = |name: &String| {
            (1..=200).contains(&name.len()) && name.bytes().all(|b| b.is_ascii_alphanumeric() || b"-_.".contains(&b))
        };
        let are_plain = |names: &[String]| !names.is_empty() && names.iter().all(is_plain);
        let name = "give the cloud a name for subjects: up to 63 lower-case letters, digits and `-`";
        let names = "list names of letters, digits, `-`, `_` and `.`; a wildcard would catch RPC calls";
        let queue = "use a plain name that begins with `wakeline`, so that it is no other reader's";
        let problems = [
            ("name", self.name().parse::<DnsLabel>().is_err(), name),
            ("exchanges", !are_plain(&self.exchanges), names),
            ("topics", !are_plain(&self.topics), names),
            ("queue", !is_plain(&self.queue()) || !self.queue().starts_with("wakeline"), queue),
            ("poll", self.poll.is_some_and(|poll| poll < Period::from_secs(1)), "use one second or more"),
            ("rebind", self.rebind < Period::from_secs(1), "use one second or more"),
        ];
        SettingsError::first_of("bridge.openstack", &problems)?;
        // Only the bridge need have the file.
        if self.amqp.is_some() { self.brokers().map(drop) } else { Ok(()) }
    }
}

impl Settings {
    /// The workers need their cloud's events. So it is polled if nothing else is said, and they learn its name.
    pub(super) fn share_cloud_with_workers(&mut self) -> Result<(), SettingsError> {
        let Some((_, table)) = self.functions.iter_mut().find(|(name, _)| ***name == *WORKERS) else { return Ok(()) };
        let table = table.get_or_insert_default();
        let source = match &mut self.bridge.openstack {
            Some(source) => source,
            absent => {
                let login = json!({"cloud": table.get("cloud"), "region": table.get("region"),
                    "name": table.get("name"), "resources": ["servers"]});
                let source: OpenstackSettings = errors::extract(&format!("functions.{WORKERS}"), login)?;
                if source.name().parse::<DnsLabel>().is_err() {
                    let remedy = "set `cloud`, and also `name` unless that is a DNS label such as `prod-1`";
                    return Err(SettingsError::at(format!("functions.{WORKERS}"), remedy));
                }
                absent.insert(source)
            }
        };
        table.entry("name").or_insert_with(|| source.name().into());
        for (key, value) in [("cloud", &source.cloud), ("region", &source.region)] {
            if let Some(value) = value {
                table.entry(key).or_insert_with(|| value.as_str().into());
            }
        }
        Ok(())
    }
}
