//! An HTTP receiver that notes each request, and answers as it is told.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex},
    time::Instant,
};

use axum::{Router, body::Bytes};
use http::{HeaderMap, StatusCode, header};
use serde_json::Value;

#[derive(Clone, Debug)]
pub struct Received {
    pub headers: HeaderMap,
    pub body: Bytes,
    pub time: Instant,
}

impl Received {
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).expect("the body is JSON")
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
    }
}

#[derive(Default)]
struct State {
    requests: Vec<Received>,
    answers: VecDeque<u16>,
}

pub struct Receiver {
    port: u16,
    state: Arc<Mutex<State>>,
}

impl Receiver {
    pub async fn start() -> Self {
        let (listener, state) =
            (tokio::net::TcpListener::bind("127.0.0.1:0").await.expect("a port"), Arc::<Mutex<State>>::default());
        let (port, shared) = (listener.local_addr().expect("an address").port(), state.clone());
        let note = move |headers: HeaderMap, body: Bytes| {
            let mut state = shared.lock().expect("no panic");
            state.requests.push(Received { headers, body, time: Instant::now() });
            let status = StatusCode::from_u16(state.answers.pop_front().unwrap_or(202)).expect("a status");
            std::future::ready((status, (status == 429).then_some([(header::RETRY_AFTER, "2")]), ()))
        };
        tokio::spawn(axum::serve(listener, Router::new().fallback(note)).into_future());
        Self { port, state }
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    /// The next statuses, and after them 202. A 429 asks for two seconds.
    pub fn answer(&self, statuses: impl IntoIterator<Item = u16>) {
        self.state.lock().expect("no panic").answers = statuses.into_iter().collect();
    }

    pub fn count(&self) -> usize {
        self.state.lock().expect("no panic").requests.len()
    }

    pub fn requests(&self) -> Vec<Received> {
        self.state.lock().expect("no panic").requests.clone()
    }
}
