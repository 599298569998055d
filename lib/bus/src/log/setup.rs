//! Creates and sizes the stream and its buckets.

use std::time::Duration;

use serde::de::IgnoredAny;
use serde_json::{Value, json};
use wakeline_schemas::PLUGIN_AGENT;
use wakeline_service::Backoff;
use wakeline_settings::{Compression, MaxBytes, Period};

use super::{LEASE_TTL, Log, LogError, Result, sizing::SMALLEST_TRIED};

/// The stream's metadata key for its identity.
pub(super) const ID: &str = "wakeline.io/id";
/// A body is stored before its event, and must not expire before it.
const BODY_MARGIN: Duration = Duration::from_secs(600);

#[derive(Debug, thiserror::Error)]
pub enum SetupError {
    #[error(transparent)]
    Log(#[from] LogError),
    #[error("these settings would lower {0}, which can erase history: run `wakeline init --shrink` if that is meant")]
    Shrinks(String),
    #[error("the stream {stream} cannot be Wakeline's log: {problem}. Change it, or set `log.stream` to another name")]
    Unsuitable { stream: String, problem: String },
    #[error("the stream {0} does not exist, and `log.manage` is false: create it, or let Wakeline do so")]
    Unmanaged(String),
}

impl Log {
    /// Creates what is missing and changes nothing that exists. Says whether it created the stream.
    pub async fn create_missing(&self) -> Result<bool, SetupError> {
        let stream = self.stream_name();
        let (mut config, created) = match self.stream_config(stream).await {
            Err(LogError::NoStream(_)) if !self.settings.manage => return Err(SetupError::Unmanaged(stream.into())),
            Err(LogError::NoStream(_)) => self.create_stream().await?,
            config => (config?, false),
        };
        self.check_suitable(&config)?;
        if created && self.settings.max_bytes.is_none() {
            self.bound_by_default(&mut config, false).await?;
        }
        if self.create_missing_buckets(&config).await? || created {
            self.bound_buckets(&config).await?;
        }
        Ok(created)
    }

    /// Like [`Self::create_missing`], waiting out an outage or a stream that someone else has yet to create.
    pub async fn create_missing_with_retry(&self) -> Result<(), SetupError> {
        let mut backoff = Backoff::default();
        loop {
            match self.create_missing().await {
                Ok(_) => return Ok(()),
                Err(error @ SetupError::Unsuitable { .. }) => return Err(error),
                Err(error) => backoff.after(error.to_string()).await,
            }
        }
    }

    /// Brings an existing stream in line with the settings, and names what changed.
    pub async fn resize(&self, may_shrink: bool) -> Result<Vec<String>, SetupError> {
        let mut config = self.stream_config(self.stream_name()).await?;
        let mut changes = Vec::new();
        let limits = if self.settings.manage { self.limits() } else { Vec::new() };
        for (setting, key, wanted) in limits.into_iter().filter(|(_, key, wanted)| config[key] != *wanted) {
            let change = format!("`log.{setting}` from {} to {}", shown(key, &config[key]), shown(key, &wanted));
            let extent = |limit: &Value| limit.as_i64().filter(|limit| *limit > 0).unwrap_or(i64::MAX);
            if extent(&wanted) < extent(&config[key]) && !may_shrink {
                return Err(SetupError::Shrinks(change));
            }
            changes.push((key, wanted, change));
        }
        if !changes.is_empty() {
            changes.iter().for_each(|(key, wanted, _)| config[key] = wanted.clone());
            config["duplicate_window"] = json!(self.duplicate_window().as_nanos());
            self.update_stream(&config).await?;
        }
        let mut changes: Vec<String> = changes.into_iter().map(|(.., change)| change).collect();
        if self.settings.manage && self.settings.max_bytes.is_none() {
            let before = shown("max_bytes", &config["max_bytes"]);
            self.bound_by_default(&mut config, may_shrink).await?;
            let after = shown("max_bytes", &config["max_bytes"]);
            changes.extend((before != after).then(|| format!("its bound from {before} to {after}")));
        }
        self.resize_buckets(&config).await?;
        self.bound_buckets(&config).await?;
        Ok(changes)
    }

    /// Setting, stream field and value.
    fn limits(&self) -> Vec<(&'static str, &'static str, Value)> {
        let settings = &self.settings;
        let compression = if settings.compression == Compression::S2 { "s2" } else { "none" };
        let mut limits = vec![
            ("retention", "max_age", json!(settings.retention.0.as_nanos())),
            ("compression", "compression", json!(compression)),
        ];
        let bytes = |limit| if let MaxBytes::Of(bytes) = limit { json!(bytes) } else { json!(-1) };
        limits.extend(settings.max_bytes.map(|limit| ("max_bytes", "max_bytes", bytes(limit))));
        limits.extend(settings.replicas.map(|count| ("replicas", "num_replicas", json!(count))));
        limits
    }

    fn duplicate_window(&self) -> Duration {
        self.settings.retention.0.min(Duration::from_secs(120))
    }

    // As plain JSON, so that an update keeps the fields of servers newer than this program.
    pub(super) async fn stream_config(&self, stream: &str) -> Result<Value> {
        Ok(self.api::<Value>(format!("STREAM.INFO.{stream}"), ()).await?["config"].take())
    }

    pub(super) async fn update_stream(&self, config: &Value) -> Result<IgnoredAny> {
        self.api(format!("STREAM.UPDATE.{}", config["name"].as_str().unwrap_or_default()), config).await
    }

    /// Gives the stream's configuration, and whether it was this call that made it.
    async fn create_stream(&self) -> Result<(Value, bool)> {
        let id = format!("{:032x}", fastrand::u128(..));
        let stream = self.stream_name();
        let mut config = json!({
            "name": stream,
            "description": "Wakeline's log of CloudEvents",
            "subjects": [self.prefixed(">")],
            "storage": "file",
            "deny_delete": true,
            "duplicate_window": self.duplicate_window().as_nanos(),
            "metadata": {ID: id},
        });
        self.limits().into_iter().for_each(|(_, key, value)| config[key] = value);
        let (config, _) = self.create(config).await?;
        let is_own = config["metadata"][ID] == id;
        Ok((config, is_own))
    }

    /// Where the account requires a bound and `config` has none, the stream starts with a small one, to be raised.
    /// Also says whether the server took this request, which it does not from a program that may only use the stream.
    async fn create(&self, mut config: Value) -> Result<(Value, bool)> {
        let stream = config["name"].as_str().unwrap_or_default().to_owned();
        let call = format!("STREAM.CREATE.{stream}");
        let mut created = self.api::<Value>(call.clone(), &config).await;
        if matches!(created, Err(LogError::NeedsBound)) && config["max_bytes"].is_null() {
            config["max_bytes"] = SMALLEST_TRIED.into();
            created = self.api(call, &config).await;
        }
        match created {
            Ok(mut info) => Ok((info["config"].take(), true)),
            // Another program may have created it a moment ago.
            Err(error) => Ok((self.stream_config(&stream).await.map_err(|_| error)?, false)),
        }
    }

    fn check_suitable(&self, config: &Value) -> Result<(), SetupError> {
        let wanted = self.prefixed(">");
        let mut subjects = config["subjects"].as_array().into_iter().flatten().filter_map(Value::as_str);
        let problem = if !subjects.any(|held| wakeline_schemas::Subject::covers(held, &wanted)) {
            format!("it does not hold the subjects {wanted}")
        } else if config["retention"] != "limits" {
            "it drops messages once they are read, where the log needs the retention policy `limits`".to_owned()
        } else if self.remote_api.is_some() && config["metadata"]["_nats.ver"].is_null() {
            // The connection shows only the nearest server's version. From 2.11, a stream names its own server's.
            "its server is older than 2.11, and would ignore the fence against repeats".to_owned()
        } else {
            return Ok(());
        };
        Err(SetupError::Unsuitable { stream: self.stream_name().to_owned(), problem })
    }

    /// The streams behind the two key-value buckets and the object store, in the form that NATS's clients expect.
    ///
    /// A rollup header would let whoever may write one key erase all others, so none takes it.
    fn buckets(&self, log: &Value) -> [Value; 3] {
        let key_value = |name: String, max_age: Duration| {
            json!({
                "name": format!("KV_{name}"),
                "subjects": [format!("$KV.{name}.>")],
                "max_age": max_age.as_nanos(),
                "max_msgs_per_subject": 1,
                "deny_delete": true,
            })
        };
        let mut state = key_value(self.state_bucket().name, Duration::ZERO);
        state["allow_msg_ttl"] = true.into();
        let name = self.bodies_name();
        let bodies = json!({
            "name": format!("OBJ_{name}"),
            "subjects": [format!("$O.{name}.C.>"), format!("$O.{name}.M.>")],
            "max_age": body_age(log).as_nanos(),
        });
        [state, key_value(self.lease_bucket().name, LEASE_TTL), bodies].map(|mut config| {
            config["storage"] = "file".into();
            config["discard"] = "new".into();
            config["allow_direct"] = true.into();
            config["allow_rollup_hdrs"] = false.into();
            config["num_replicas"] = log["num_replicas"].clone();
            config
        })
    }

    /// Says whether it created any.
    async fn create_missing_buckets(&self, log: &Value) -> Result<bool> {
        let buckets = self.buckets(log);
        let asked = buckets.iter().map(|config| self.is_missing(config["name"].as_str().unwrap_or_default()));
        let missing = futures::future::try_join_all(asked).await?;
        let mut has_created = false;
        for (config, _) in buckets.into_iter().zip(missing).filter(|(_, is_missing)| *is_missing) {
            has_created |= self.create(config).await?.1;
        }
        Ok(has_created)
    }

    pub(super) async fn is_missing(&self, stream: &str) -> Result<bool> {
        match self.stream_config(stream).await {
            Err(LogError::NoStream(_)) => Ok(true),
            found => found.map(|_| false),
        }
    }

    async fn resize_buckets(&self, log: &Value) -> Result<()> {
        for bucket in self.buckets(log) {
            let stream = bucket["name"].as_str().unwrap_or_default();
            let current = self.stream_config(stream).await?;
            let mut wanted = current.clone();
            for key in ["max_age", "num_replicas", "allow_rollup_hdrs"] {
                wanted[key] = bucket[key].clone();
            }
            // Older servers take this setting only for a new stream.
            if bucket["allow_msg_ttl"] == true
                && current["allow_msg_ttl"] != true
                && self.is_server_at_least([2, 11, 2])
            {
                wanted["allow_msg_ttl"] = true.into();
                // These heartbeats would never expire. An agent that runs writes its own again.
                let filter = self.state_bucket().subject(&format!("{PLUGIN_AGENT}.>"));
                let _: IgnoredAny = self.api(format!("STREAM.PURGE.{stream}"), json!({"filter": filter})).await?;
            }
            if wanted != current {
                self.update_stream(&wanted).await?;
            }
        }
        Ok(())
    }
}

fn body_age(log: &Value) -> Duration {
    log["max_age"].as_u64().filter(|age| *age > 0).map_or(Duration::ZERO, |age| Duration::from_nanos(age) + BODY_MARGIN)
}

fn shown(key: &str, limit: &Value) -> String {
    match (key, limit.as_u64().filter(|limit| *limit > 0)) {
        ("max_age", Some(age)) => Period(Duration::from_nanos(age)).to_string(),
        ("max_bytes", Some(size)) => bytesize::ByteSize(size).to_string(),
        ("max_age" | "max_bytes", None) => "no limit".to_owned(),
        _ => limit.to_string(),
    }
}
