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
    pub answer: Answer,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    Status(u16),
    /// With this `Retry-After`.
    Later(u16, String),
    /// 200, with this body.
    Json(Value),
    Never,
}

type Rule = Box<dyn FnMut(&Value) -> Answer + Send>;

impl Received {
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).expect("the body is JSON")
    }

    pub fn header(&self, name: &str) -> &str {
        self.headers.get(name).and_then(|value| value.to_str().ok()).unwrap_or_default()
    }
}

#[derive(Default)]
struct Recording {
    requests: Vec<Received>,
    answers: VecDeque<u16>,
    rule: Option<Rule>,
}

pub struct Receiver {
    port: u16,
    state: Arc<Mutex<Recording>>,
}

impl Receiver {
    pub async fn start() -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.expect("a port");
        let state = Arc::<Mutex<Recording>>::default();
        let port = listener.local_addr().expect("an address").port();
        let shared = state.clone();
        let note = move |headers: HeaderMap, body: Bytes| {
            let mut state = shared.lock().expect("no panic");
            let answer = match (state.answers.pop_front(), &mut state.rule) {
                (Some(429), _) => Answer::Later(429, "2".to_owned()),
                (Some(status), _) => Answer::Status(status),
                (None, Some(rule)) => rule(&serde_json::from_slice(&body).expect("the body is JSON")),
                (None, None) => Answer::Status(202),
            };
            state.requests.push(Received { headers, body, time: Instant::now(), answer: answer.clone() });
            async move {
                let (status, wait, body) = match answer {
                    Answer::Status(status) => (status, None, String::new()),
                    Answer::Later(status, wait) => (status, Some([(header::RETRY_AFTER, wait)]), String::new()),
                    Answer::Json(body) => (200, None, body.to_string()),
                    Answer::Never => std::future::pending().await,
                };
                (StatusCode::from_u16(status).expect("a status"), wait, body)
            }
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

    /// Answers each request by its body, in place of 202.
    pub fn answer_by(&self, rule: impl FnMut(&Value) -> Answer + Send + 'static) {
        self.state.lock().expect("no panic").rule = Some(Box::new(rule));
    }

    pub fn count(&self) -> usize {
        self.state.lock().expect("no panic").requests.len()
    }

    pub fn requests(&self) -> Vec<Received> {
        self.state.lock().expect("no panic").requests.clone()
    }
}
