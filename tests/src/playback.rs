//! Plays back lists and watches of ConfigMaps, faster and more of them than etcd could. The real server answers the rest.

use std::{
    convert::Infallible,
    path::{Path, PathBuf},
    sync::{
        Arc, LazyLock,
        atomic::{AtomicU64, Ordering},
    },
};

use axum::{Router, body::Body, routing::get};
use futures::StreamExt;
use http::Uri;
use serde_json::json;
use tokio::sync::watch;

use crate::{Proxy, synthetic};

/// An object of 2 KB and one of 5 KB, with `@` for its number.
static MODELS: LazyLock<[String; 2]> = LazyLock::new(|| {
    [0, 3300].map(|padding| {
        let mut object = json!(synthetic::config_map("c-@", "played", 0));
        object["metadata"]["resourceVersion"] = "@".into();
        object["data"]["padding"] = "x".repeat(padding).into();
        object.to_string()
    })
});

#[derive(Clone, Copy)]
enum Cue {
    Create(u64),
    Expire,
}

pub struct Playback {
    proxy: Proxy,
    cues: watch::Sender<Cue>,
    watches: Arc<AtomicU64>,
}

impl Playback {
    /// A list has so many `objects`, of 5 KB.
    pub async fn start(upstream: &Path, objects: u64) -> Self {
        let cues = watch::Sender::new(Cue::Expire);
        let watches = Arc::<AtomicU64>::default();
        let sender = cues.clone();
        let counter = watches.clone();
        let answer = move |uri: Uri| {
            let number = |name| number_in_query(&uri, name);
            std::future::ready(match number("limit=") {
                Some(limit) => page(number("continue=").unwrap_or(0), limit, objects).into(),
                None => {
                    counter.fetch_add(1, Ordering::Relaxed);
                    lines(sender.subscribe(), objects)
                }
            })
        };
        Self {
            proxy: Proxy::with(upstream, Router::new().route("/api/v1/configmaps", get(answer))).await,
            cues,
            watches,
        }
    }

    pub fn kubeconfig(&self) -> PathBuf {
        self.proxy.kubeconfig()
    }

    /// How many were opened.
    pub fn watches(&self) -> u64 {
        self.watches.load(Ordering::Relaxed)
    }

    /// The open watch gets so many new objects, of 2 KB.
    pub fn create(&self, count: u64) {
        self.cues.send_replace(Cue::Create(count));
    }

    /// The open watch is told that it is too old.
    pub fn expire(&self) {
        self.cues.send_replace(Cue::Expire);
    }
}

/// `name` ends with its equals sign.
pub(crate) fn number_in_query(uri: &Uri, name: &str) -> Option<u64> {
    uri.query()?.split('&').find_map(|pair| pair.strip_prefix(name)?.parse().ok())
}

fn page(after: u64, limit: u64, objects: u64) -> String {
    let end = objects.min(after + limit);
    let items: Vec<String> = (after + 1..=end).map(|number| MODELS[1].replace('@', &number.to_string())).collect();
    let metadata = json!({"resourceVersion": (objects + 1).to_string(), "continue": if end < objects { end.to_string() } else { String::new() }});
    format!(r#"{{"apiVersion":"v1","kind":"ConfigMapList","metadata":{metadata},"items":[{}]}}"#, items.join(","))
}

fn lines(cues: watch::Receiver<Cue>, objects: u64) -> Body {
    let cues = futures::stream::unfold(cues, |mut cues| async move {
        cues.changed().await.ok()?;
        let cue = *cues.borrow();
        Some((cue, cues))
    });
    let lines = cues.flat_map(move |cue| match cue {
        Cue::Expire => {
            futures::stream::iter([r#"{"type":"ERROR","object":{"kind":"Status","code":410}}"#.to_owned() + "\n"])
                .boxed()
        }
        Cue::Create(count) => futures::stream::iter(objects + 2..objects + 2 + count)
            .map(|number| {
                format!("{{\"type\":\"ADDED\",\"object\":{}}}\n", MODELS[0].replace('@', &number.to_string()))
            })
            .ready_chunks(16)
            .map(|lines| lines.concat())
            .boxed(),
    });
    Body::from_stream(lines.map(Ok::<_, Infallible>))
}
